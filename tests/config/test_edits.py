"""One entry changes, and every other character stays."""

import errno
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from mcpbridge import ConfigError
from mcpbridge.config import jsonc
from mcpbridge.config.documents import parse_document
from mcpbridge.config.edits import json_text, toml_text, yaml_text
from mcpbridge.config.edits.file import EditedFile
from mcpbridge.config.edits.secrets import Extraction, env_file_text
from mcpbridge.core.runtime import files
from mcpbridge.core.secrets.credentials import expand, read_env_file

pytestmark = pytest.mark.portable

ENTRY = {"command": "py", "args": ["é"]}
COMMENTED = """\
// top
{
\t"theme": 1.50, /* } */
\t"servers": {
\t\t// "old": {"command": "gone"},
\t\t"other": {"url": "http://127.0.0.1//x", "note": ",]"} // mine
\t}
}
"""


def test_an_entry_takes_the_files_indentation_and_leaves_comments_where_they_were():
    added = '\t\t"new": {\n\t\t\t"command": "py",\n\t\t\t"args": [\n\t\t\t\t"é"\n\t\t\t]\n\t\t}\n'
    expected = COMMENTED.replace('"} // mine\n', '"}, // mine\n' + added)
    assert json_text.with_value(COMMENTED, ["servers", "new"], ENTRY) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        COMMENTED,
        COMMENTED.replace("} // mine", "}, // mine"),
        '{\n    "servers": {}\n}',
        '{"servers": {"a": {}}, "b": 1}\n',
        '{\n  "servers": {\n    // none yet\n  }\n}\n',
    ],
)
def test_removing_what_was_added_restores_a_json_file(text, newline):
    text = text.replace("\n", newline)
    edited = json_text.with_value(text, ["servers", "new"], ENTRY)
    assert jsonc.loads(edited)["servers"]["new"] == ENTRY
    assert edited.count("\n") == edited.count(newline)
    assert json_text.without_value(edited, ["servers", "new"]) == text


@pytest.mark.parametrize("text", ["", " \n", "// only this", "{}", '{"servers": null}', '{"a": {"servers": {}}}'])
def test_the_section_is_made_if_it_is_missing(text):
    assert jsonc.loads(json_text.with_value(text, ["servers", "new"], ENTRY))["servers"] == {"new": ENTRY}


def test_a_repeated_name_is_removed_wholly():
    assert json_text.without_value('{"s": {"a": 1, "b": 2, "a": 3}}', ["s", "a"]) == '{"s": { "b": 2}}'


gaps = st.lists(st.sampled_from([" ", "\n", "\r\n\t", '/* c"}, */', "// c,{\n"]), max_size=2).map("".join)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(gaps, gaps, gaps), max_size=3), st.booleans(), gaps, st.sampled_from("0123"))
def test_any_layout_keeps_its_other_entries_and_its_comments(members, trailing_comma, end, name):
    written = [f'{before}"{index}": ["//"]{after}' for index, (before, after, _) in enumerate(members)]
    text = '{"s": {' + ",".join(written) + "," * (trailing_comma and bool(members)) + end + "}}"
    others = {str(index): ["//"] for index in range(len(members)) if str(index) != name}
    for edited, expected in [
        (json_text.with_value(text, ["s", name], ENTRY), {**others, name: ENTRY}),
        (json_text.without_value(text, ["s", name]), others),
    ]:
        assert jsonc.loads(edited) == {"s": expected}
        assert re.findall(r"/[*/] c.{2}", edited) == re.findall(r"/[*/] c.{2}", text)


def test_a_large_file_changes_only_at_the_entry():
    text = json.dumps({"history": [{"said": "a // b"}] * 5000, "servers": {}}, indent=2)
    assert json_text.with_value(text, ["servers", "new"], 1) == text.replace("{}", '{\n    "new": 1\n  }')


TOML = """\
# top
model = 'o9'   # aligned

[mcp_servers.first]
command = "a"

[mcp_servers.first.env]
A = "1"

# About the profile.
[profile]
x = 1

[mcp_servers."last one"]
command = "a"
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", [TOML, "", "# only this\n", "mcp_servers.a.command = 'x'\n", "[mcp_servers]\n"])
def test_removing_what_was_added_restores_a_toml_file(text, newline):
    text, entry = text.replace("\n", newline), {**ENTRY, "env": {"A": "b\nc"}}
    edited = toml_text.with_value(text, ["mcp_servers", "new"], entry)
    assert edited.startswith(text)
    assert tomllib.loads(edited)["mcp_servers"]["new"] == entry
    assert toml_text.without_value(edited, ["mcp_servers", "new"]) == text


def test_the_comment_above_the_next_table_outlives_an_entry():
    start, end = TOML.index("[mcp_servers.first]"), TOML.index("# About")
    assert toml_text.without_value(TOML, ["mcp_servers", "first"]) == TOML[:start] + TOML[end:]


def test_an_inline_table_stays_inline():
    edited = toml_text.with_value("mcp_servers = {a = {url = 'u'}} # c\n", ["mcp_servers", "new"], {"env": {"A": "1"}})
    assert tomllib.loads(edited) == {"mcp_servers": {"a": {"url": "u"}, "new": {"env": {"A": "1"}}}}
    assert edited.endswith("# c\n")


def test_a_switch_goes_under_its_tables_header():
    path = ["mcp_servers", "first", "enabled"]
    edited = toml_text.with_value(TOML, path, False)
    assert edited == TOML.replace("first]\n", "first]\nenabled = false\n")
    assert toml_text.with_value(edited, path, True) == edited.replace("false", "true")
    assert toml_text.without_value(edited, path) == TOML


YAML = """\
# top
x-shared: &shared {read_only: true}
servers:   # mine
    # about first
    first:
        <<: *shared
        args:
        - one   # aligned
        - |
          two
        # cwd: /old

    # about second
    second: {url: 'http://127.0.0.1/#x'}  # flow
    third:
        env:

# about local
local: [a.py]
"""
YAML_LAYOUTS = [
    YAML,
    "servers:\n  a: {}",
    "servers:  # none yet\nlocal: []\n",
    "---\nservers:\n  a: >\n    folded\n\n...\n",
    '{"servers": {"a": {"args": [1]}}}\n',
    "servers: {\n  a: 1, # one\n  b: 2,\n}\n",
    "servers:\n  é😀: [ü]  # 😀\n",
]


def test_a_yaml_entry_takes_the_files_indentation_and_comes_before_the_next_sections_comment():
    added = '    new:\n        command: py\n        args: ["é"]\n'
    assert yaml_text.with_value(YAML, ["servers", "new"], ENTRY) == YAML.replace("env:\n", "env:\n" + added)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", YAML_LAYOUTS)
def test_removing_what_was_added_restores_a_yaml_file(text, newline, tmp_path):
    (path := tmp_path / "c.yaml").write_bytes(text.replace("\n", newline).encode())
    file = EditedFile(path)
    file.set(["servers", "new"], ENTRY)
    assert file.data["servers"]["new"] == ENTRY
    assert file.text.count("\n") == file.text.count(newline)
    file.remove(["servers", "new"])
    assert not file.is_changed


@pytest.mark.parametrize("name", ["first", "second", "third"])
def test_a_yaml_switch_and_a_removal_leave_the_comments_of_others(name, tmp_path):
    (path := tmp_path / "c.yaml").write_bytes(YAML.encode())
    file = EditedFile(path)
    file.set(["servers", name, "disabled"], True)
    assert re.findall("# .*", file.text) == re.findall("# .*", YAML)
    file.remove(["servers", name, "disabled"])
    assert file.text == YAML
    file.remove(["servers", name])
    assert all(each in file.text for each in ("# top", "# mine", "# about first", "# about second", "# about local"))


@pytest.mark.parametrize("suffix", [".yaml", ".toml", ".json"])
@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(st.text(max_size=8) | st.sampled_from(["no", "1.10", "a: b", "#c", "~", "\x85\u2028", "${X}", "-y", "1e3"]))
def test_any_text_stays_text(suffix, text):
    file = EditedFile(Path(f"missing{suffix}"))
    file.set(["servers", text], {"args": [text], "env": {text: text}})
    assert parse_document(file.text, file.path) == {"servers": {text: {"args": [text], "env": {text: text}}}}


def test_an_edit_that_would_reach_another_entry_is_refused(tmp_path):
    (path := tmp_path / "c.yaml").write_text("servers:\n  a: &a {command: x}\n  b: *a\n")
    file = EditedFile(path)
    for edit in (lambda: file.remove(["servers", "a"]), lambda: file.set(["servers", "a", "disabled"], True)):
        with pytest.raises(ConfigError, match="Edit it by hand"):
            edit()
    assert not file.is_changed


@pytest.mark.parametrize("failing_write", [0, 1])
def test_a_full_disk_leaves_the_file_and_no_backup(tmp_path, monkeypatch, failing_write):
    (path := tmp_path / "c.json").write_text("{}")
    writes = iter(range(2))

    def fsync(_):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    file = EditedFile(path)
    file.set(["a"], 1)
    with pytest.raises(ConfigError, match="No space left"):
        file.save(backup=True)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("c.json", "{}")]


def test_an_edit_waits_for_another_process_and_not_for_a_dead_one(tmp_path, monkeypatch):
    code = "import sys, pathlib, mcpbridge.core.runtime.files as f\n"
    code += "with f.editing(pathlib.Path(sys.argv[1])): print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code, str(tmp_path / "c.json")], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with monkeypatch.context() as patch:
            patch.setattr(files, "_LOCK_SECONDS", 0.1)
            with pytest.raises(ConfigError, match="another mcpbridge"), files.editing(tmp_path / "c.json"):
                pass
        holder.kill()
    with files.editing(tmp_path / "c.json"):
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("secret", ["plain-1", "a b#c'd\"e\\n", "x${HOME}y$", "line\r\nline", "p", " é "])
def test_a_secret_reads_back_from_its_env_file(secret, tmp_path):
    written = secret.replace("${", "$${")
    extraction = Extraction("db")
    settings = {"args": ["--password", written], "env": extraction.from_environment({"DB_PASSWORD": written})}
    settings = extraction.from_settings(settings)
    (path := tmp_path / "db.env").write_bytes(env_file_text(extraction.values).encode())
    texts = [settings["args"][1], settings["env"]["DB_PASSWORD"]]
    assert all("${DB_PASSWORD" in text for text in texts)
    assert [expand(text, read_env_file(str(path))) for text in texts] == [secret, secret]
