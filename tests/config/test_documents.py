import json
import re
import sys
import time

import pytest

from mcpbridge import ConfigError
from mcpbridge.config.reader import read_config

pytestmark = pytest.mark.portable

SECRET = "hunter2-marker"
CLEAN = {
    "c.json": '{\n "mcpServers": {\n  "a": {"command": "x", "env": {"V": "3.10", "ON": "true", "N": "7"}}\n }\n}\n',
    "c.yaml": 'mcpServers:\n  a:\n    command: x\n    env: {V: "3.10", "ON": "true", N: "7"}\n',
    "c.toml": '[mcpServers.a]\ncommand = "x"\nenv = { V = "3.10", ON = "true", N = "7" }\n',
}


def read(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(folder / name)


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace('"3.10"', "3.10").replace('"true"', "true").replace('"7"', "7"),
        lambda text: ("// mine\n/* {" + "} */" if text[0] == "{" else "# mine\n") + text.replace("}}\n", ",},},\n"),
    ],
    ids=["byte-order mark", "CRLF", "unquoted values", "comments and trailing commas"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, save):
    config = read(tmp_path, name, save(CLEAN[name]))
    assert config.servers["a"].env == {"V": "3.10", "ON": "true", "N": "7"}
    assert config.warnings == []


def test_yaml_leaves_what_looks_like_another_type_as_written(tmp_path):
    words = ["no", "on", "007", "0x1F", "1e3", "2024-01-02", "12:30", "1_000", "="]
    config = read(tmp_path, "c.yml", "mcpServers:\n  2048:\n    command: x\n    args:\n    - " + "\n    - ".join(words))
    assert config.servers["2048"].args == words


def test_yaml_anchors_share_settings(tmp_path):
    text = "x-base: &base {command: x, args: [1]}\nmcpServers:\n  a: *base\n  b: {<<: *base, args: [2]}\n"
    assert [(each.command, each.args) for each in read(tmp_path, "c.yaml", text).servers.values()] == [
        ("x", ["1"]),
        ("x", ["2"]),
    ]


def test_comment_marks_inside_text_stay(tmp_path):
    text = '{"mcpServers": {"a": {"url": "http://h/*x*/,}"}}}'
    assert read(tmp_path, "c.json", text).servers["a"].url == "http://h/*x*/,}"


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("c.json", f'{{"mcpServers": {{"a": {{\n"token": "{SECRET}" "url": 1}}}}}}', "line 2"),
        ("c.json", '{"mcpServers": {"a": {\n\n"command": "C:\\Users\\x"}}}', "line 3.*double each backslash"),
        ("c.json", '{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', r"mcpServers\.a is there twice"),
        ("c.json", '{"mcpServers": {}, "mcpServers": {}}', "mcpServers is there twice"),
        ("c.json", '{"mcpServers": {"a": {"url": "http://h"}}, "servers": {"a": {}}}', "have one name"),
        ("c.json", "[]", "must hold a mapping"),
        ("c.json", "[" * 100_000, "nested too deeply"),
        ("c.json", b'{\n"caf\xe9": 1}', "line 2.*UTF-8"),
        ("c.yaml", f"mcpServers:\n  a: {{token: {SECRET}}}\n  a: {{token: {SECRET}}}\n", "line 3.*'a' is there twice"),
        ("c.yaml", f"mcpServers:\n  a:\n    token: *{SECRET}\n", "line 3"),
        ("c.yaml", f"mcpServers:\n  a:\n    token: !{SECRET}\n", "line 3.*quotes"),
        ("c.yaml", f"mcpServers:\n  a:\n\ttoken: {SECRET}\n", "line 3.*this is a tab"),
        ("c.json", f'{{"token": \u201c{SECRET}\u201d}}', "curly quotes"),
        ("c.yaml", "mcpServers:\n  a:\n    args: [-y, ${HOME}/x]\n", r"line 3.*\$\{NAME\} needs quotes"),
        ("c.yaml", f"mcpServers:\n  a: {{command: x, env: {{KEY={SECRET}}}}}\n", r"mcpServers\.a\.env\.KEY="),
        ("c.yaml", "a: !!python/object/apply:os.getcwd []\nmcpServers: 1", "mcpServers must be a mapping"),
        ("c.yaml", "a: &a [*a]", "nested too deeply"),
        ("c.toml", f"[mcp_servers.a]\ntoken = {SECRET}\n", "line 2"),
        ("c.toml", "[mcp_servers.a]\n[mcp_servers.a]\n", "line 2.*twice"),
    ],
    ids=range(19),
)
def test_a_broken_file_gives_the_place_and_no_secret(tmp_path, name, text, told):
    with pytest.raises(ConfigError, match=told) as raised:
        read(tmp_path, name, text)
    assert name in str(raised.value)
    assert SECRET not in str(raised.value)


def test_aliases_that_multiply_are_refused(tmp_path):
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 12)]
    with pytest.raises(ConfigError, match="more than 200000 values"):
        read(tmp_path, "c.yaml", "\n".join(["k0: &k0 x", *levels]))


def test_a_large_file_with_a_clients_own_oddities_loads_quickly(tmp_path):
    history = json.dumps([{"display": "cut in mid-emoji \ud83d " + "word " * 200, "n": n} for n in range(8000)])
    text = f'{{"theme": 1, "theme": 2, "history": {history}, // mine\n"mcpServers": {{"a": {{"command": "x"}}}}}}'
    started = time.process_time()
    assert list(read(tmp_path, ".claude.json", text).servers) == ["a"]
    assert time.process_time() - started < 2


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "servers.yaml").touch()
    with pytest.raises(ConfigError, match=r"Did you mean 'servers\.yaml'"):
        read_config(tmp_path / "servers.yml")


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    ("paste", "told"),
    [
        (lambda text: f"```\n{text}```\n", "line 1.*Remove the ``` lines"),
        (lambda text: re.sub(r'(command"?:|command =) ', "\\1\u00a0", text), "no-break space"),
        (lambda text: re.sub(r"(?m)^ +|^(?=command)", lambda found: "\u00a0" * (len(found[0]) or 1), text), "no-break"),
    ],
    ids=["code fence", "no-break space", "no-break indentation"],
)
def test_what_pasting_leaves_behind_is_named(tmp_path, name, paste, told):
    with pytest.raises(ConfigError, match=told):
        read(tmp_path, name, paste(CLEAN[name]))


@pytest.mark.parametrize("entry", ["\n    url:\u00a0http://127.0.0.1:9/marker", " {url:\u00a0marker}"])
def test_a_no_break_space_that_leaves_valid_yaml_is_named(tmp_path, entry):
    with pytest.raises(ConfigError, match=r"mcpServers\.a .* no-break space after 'url:'") as failure:
        read(tmp_path, "c.yaml", f"mcpServers:\n  a:{entry}\n")
    assert "marker" not in str(failure.value)


def test_a_no_break_space_in_prose_stays(tmp_path):
    text = "mcpServers:\n  a:\n    command: x\n    descriptions:\n      read: Note:\u00a0slow\n"
    assert read(tmp_path, "c.yaml", text).servers["a"].descriptions == {"read": "Note:\u00a0slow"}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{/* a\nb */ "a": 1 "b": 2}', "line 2, column 13: expecting a comma"),
        ('{"a": 1,\n /* open', "line 2, column 2: this comment is never closed"),
        ('{"a": [,]}', "line 1, column 8"),
        ('{"a": [1,,]}', "line 1, column 9" if sys.version_info >= (3, 13) else "line 1, column 1[01]"),
        ('{"a": "x\n}', "line 1, column 9: the quotes are not closed"),
    ],
)
def test_a_json_error_counts_comments_in_its_position(tmp_path, text, told):
    with pytest.raises(ConfigError, match=told):
        read(tmp_path, "c.json", text)


@pytest.mark.parametrize("unit", ["/* ", '\\"', '"\\', "[", "[ ", ", ", "/"])
def test_a_large_broken_json_file_is_refused_quickly(tmp_path, unit):
    started = time.process_time()
    with pytest.raises(ConfigError):
        read(tmp_path, "c.json", "{" + unit * 500_000)
    assert time.process_time() - started < 2


def test_a_json5_file_that_is_json_with_comments_loads(tmp_path):
    text = '// mine\u2028\n{"mcpServers": {"a": {"command": "x\u2028//y",},},}'
    assert read(tmp_path, "c.json5", text).servers["a"].command == "x\u2028//y"


@pytest.mark.parametrize(
    "member", ["a: 1", "'a': 1", '"a": 0x1F', '"a": .5', '"a": +1', '"a": "x\\\ny"', '// c\u2028"local": "t.py"\n']
)
def test_json5s_own_syntax_is_refused_by_name(tmp_path, member):
    with pytest.raises(ConfigError, match="Of JSON5's own syntax, only comments and trailing commas are read"):
        read(tmp_path, "c.json5", f"{{{member}}}")
