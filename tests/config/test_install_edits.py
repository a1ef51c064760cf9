"""One entry changes, and every other character stays."""

import json
import re

import pytest
from hypothesis import given, settings, strategies as st

from mcpbridge.config.edits import json_text, toml_text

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
    assert json_text.with_entry(COMMENTED, "servers", "new", ENTRY) == expected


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
    edited = json_text.with_entry(text, "servers", "new", ENTRY)
    assert json_text.parse(edited)["servers"]["new"] == ENTRY
    assert edited.count("\n") == edited.count(newline)
    assert json_text.without_entry(edited, "servers", "new") == text


@pytest.mark.parametrize("text", ["", " \n", "// only this", "{}", '{"servers": null}', '{"a": {"servers": {}}}'])
def test_the_section_is_made_if_it_is_missing(text):
    assert json_text.parse(json_text.with_entry(text, "servers", "new", ENTRY))["servers"] == {"new": ENTRY}


def test_a_repeated_name_is_removed_wholly():
    assert json_text.without_entry('{"s": {"a": 1, "b": 2, "a": 3}}', "s", "a") == '{"s": { "b": 2}}'


gaps = st.lists(st.sampled_from([" ", "\n", "\r\n\t", '/* c"}, */', "// c,{\n"]), max_size=2).map("".join)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(gaps, gaps, gaps), max_size=3), st.booleans(), gaps, st.sampled_from("0123"))
def test_any_layout_keeps_its_other_entries_and_its_comments(members, trailing_comma, end, name):
    written = [f'{before}"{index}": ["//"]{after}' for index, (before, after, _) in enumerate(members)]
    text = '{"s": {' + ",".join(written) + "," * (trailing_comma and bool(members)) + end + "}}"
    others = {str(index): ["//"] for index in range(len(members)) if str(index) != name}
    for edited, expected in [
        (json_text.with_entry(text, "s", name, ENTRY), {**others, name: ENTRY}),
        (json_text.without_entry(text, "s", name), others),
    ]:
        assert json_text.parse(edited) == {"s": expected}
        assert re.findall(r"/[*/] c.{2}", edited) == re.findall(r"/[*/] c.{2}", text)


def test_a_large_file_changes_only_at_the_entry():
    text = json.dumps({"history": [{"said": "a // b"}] * 5000, "servers": {}}, indent=2)
    assert json_text.with_entry(text, "servers", "new", 1) == text.replace("{}", '{\n    "new": 1\n  }')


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
    edited = toml_text.with_entry(text, "mcp_servers", "new", entry)
    assert edited.startswith(text)
    assert toml_text.parse(edited)["mcp_servers"]["new"] == entry
    assert toml_text.without_entry(edited, "mcp_servers", "new") == text


def test_the_comment_above_the_next_table_outlives_an_entry():
    start, end = TOML.index("[mcp_servers.first]"), TOML.index("# About")
    assert toml_text.without_entry(TOML, "mcp_servers", "first") == TOML[:start] + TOML[end:]


def test_an_inline_table_stays_inline():
    edited = toml_text.with_entry("mcp_servers = {a = {url = 'u'}} # c\n", "mcp_servers", "new", {"env": {"A": "1"}})
    assert toml_text.parse(edited) == {"mcp_servers": {"a": {"url": "u"}, "new": {"env": {"A": "1"}}}}
    assert edited.endswith("# c\n")
