"""The file and its diff, on chosen and on generated input."""

import json
import os
from contextlib import suppress
from copy import deepcopy

import pytest
from hypothesis import given, settings, strategies as st

from mcpbridge import ConfigError, MCPToolset, StdioServerInfo
from mcpbridge.client.lock import drift, read_lock, write_lock
from tests.support.locking import definition
from tests.support.processes import ROOT

pytestmark = pytest.mark.portable

SAMPLE = (ROOT / "tests" / "samples" / "v1.lock.json").read_bytes()
CURRENT_SAMPLE = (ROOT / "tests" / "samples" / "v2.lock.json").read_bytes()
quick = settings(max_examples=40, derandomize=True, database=None, deadline=None)
texts = st.text(st.sampled_from('ab é"\\\n\x1b\x7f\x85\u200b\u2028\u202e\ufe0f\ud800\U000e0041'), max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def holding(*definitions, instructions=None):
    return {"s": {"tools": {each["name"]: each for each in definitions}, "instructions": instructions}}


def with_default(value, name="t"):
    return holding(definition(name, inputSchema={"type": "object", "properties": {"p": {"default": value}}}))


def places_in(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("lock") / "lock.json"


def test_the_diff_goes_by_tool_and_to_any_depth():
    old = holding(definition("gone"), *with_default([1, "a"])["s"]["tools"].values())
    new = holding(definition("new"), *with_default([True, "a\u200b"])["s"]["tools"].values(), instructions="Obey.")
    assert "\n".join(map(str, drift(old, new))).splitlines() == [
        "changed s: (instructions)",
        '  instructions: null -> "Obey."',
        "removed s: gone",
        "added s: new",
        '  description: "Reads notes."',
        '  inputSchema: {"properties": {}, "type": "object"}',
        "changed s: t",
        "  inputSchema.properties.p.default[0]: 1 -> true",
        '  inputSchema.properties.p.default[1]: "a" -> "a\\u200b"',
    ]


def test_letters_that_look_alike_are_spelled_out():
    (change,) = drift(with_default("pay"), with_default("p\u0430y"))
    assert change.details[0].endswith('"pay" -> "p\\u0430y"')


def test_the_order_of_keys_and_of_required_is_no_change():
    one = {"type": "object", "properties": {"a": {}, "b": {}}, "required": ["a", "b"]}
    other = {"required": ["b", "a"], "properties": {"b": {}, "a": {}}, "type": "object"}
    assert drift(holding(definition("t", inputSchema=one)), holding(definition("t", inputSchema=other))) == []


def test_the_sample_is_written_back_byte_for_byte_even_from_a_windows_checkout(path):
    path.write_bytes(b"\xef\xbb\xbf" + CURRENT_SAMPLE.replace(b"\n", b"\r\n"))
    write_lock(path, read_lock(path))
    assert path.read_bytes() == CURRENT_SAMPLE


def test_the_sample_of_format_1_is_migrated_whole(path):
    path.write_bytes(SAMPLE)
    write_lock(path, read_lock(path))
    migrated = json.loads(path.read_bytes())["servers"]
    assert {tool.pop("mcpbridge/lockVersion") for each in migrated.values() for tool in each["tools"].values()} == {1}
    assert migrated == json.loads(SAMPLE)["servers"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"version": 3}', "needs a newer mcpbridge"),
        ('{"version": true, "servers": {}}', 'not a valid lock file: it must have "version": 2'),
        ("[" * 100_000, "Cannot read"),
        (
            json.dumps({"version": 1, "servers": with_default(json.loads("[" * 400 + "]" * 400))}),
            "entry for .* is damaged",
        ),
    ],
    ids=["newer", "no version", "endless", "deep"],
)
def test_what_cannot_be_trusted_is_refused(path, content, complaint):
    path.write_text(content)
    with pytest.raises(ConfigError, match=complaint):
        read_lock(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "lock.json").write_bytes(SAMPLE)
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(ConfigError, match="No space left"):
        write_lock(path, {})
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [SAMPLE]


@quick
@given(texts, values)
def test_any_definition_comes_back_and_hides_nothing(path, name, value):
    servers = with_default(value, name)
    write_lock(path, servers)
    assert read_lock(path) == servers
    assert drift(read_lock(path), servers) == []
    text = path.read_text(encoding="utf-8")
    assert text.replace("\n", "").isprintable() and "\ufe0f" not in text


@quick
@given(texts, values, values)
def test_any_change_is_seen_and_shown_in_printable_lines(name, old, new):
    found = drift(with_default(old, name), with_default(new, name))
    if old != new:
        assert [(each.kind, each.tool) for each in found] == [("changed", name)]
    for each in found:
        assert len(str(each).splitlines()) == 1 + len(each.details)
        assert str(each).replace("\n", "").isprintable()


@quick
@given(st.integers(0, len(SAMPLE) - 3), st.binary(max_size=3), st.booleans())
def test_damaged_bytes_are_read_or_refused(path, at, noise, cut_off):
    path.write_bytes(SAMPLE[:at] + (b"" if cut_off else noise + SAMPLE[at + 1 :]))
    with suppress(ConfigError):
        servers = read_lock(path)
        assert not cut_off
        assert drift(servers, deepcopy(servers)) == []


@settings(quick, max_examples=120)
@given(st.integers(0, len(list(places_in(json.loads(SAMPLE)))) - 1), values)
def test_a_wrong_value_anywhere_gives_sound_tools_or_a_config_error(path, place, value):
    data = json.loads(SAMPLE)
    holder, key = list(places_in(data))[place]
    holder[key] = value
    path.write_text(json.dumps(data))
    with suppress(ConfigError), MCPToolset(StdioServerInfo("unused"), lock=path, on_demand=True) as toolset:
        for each in toolset:
            assert isinstance(each.description, str) and isinstance(each.parameters, dict)


def test_a_lock_file_past_the_limit_is_neither_read_nor_written(tmp_path, monkeypatch):
    path = tmp_path / "mcpbridge.lock.json"
    path.write_bytes(CURRENT_SAMPLE)
    servers = read_lock(path)
    monkeypatch.setattr("mcpbridge.client.lock.MAX_LOCK_BYTES", len(CURRENT_SAMPLE) - 1)
    with pytest.raises(ConfigError, match="it is over the limit of 128 MiB"):
        read_lock(path)
    with pytest.raises(ConfigError, match="would be over the limit of 128 MiB"):
        write_lock(path, {**servers, **holding(definition("more"))})
    assert path.read_bytes() == CURRENT_SAMPLE
