"""Any config gives the right value or a ConfigError."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings, strategies as st

from mcpbridge import ConfigError
from mcpbridge.config.documents import parse_document
from mcpbridge.config.models import ServerEntry
from mcpbridge.config.reader import config_of
from mcpbridge.config.variables import Variables, literal
from mcpbridge.core.secrets.credentials import expand
from mcpbridge.gateway.entries import build_servers
from mcpbridge.gateway.middleware import build_middlewares
from tests.support.processes import ROOT

quick = settings(derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=HealthCheck)
PATH = Path("/nowhere/config.json")
SAMPLES = sorted(path for kind in ("*.yaml", "*.toml", "claude*.json") for path in (ROOT / "configs").glob(kind))
KEYS = [
    *(field.alias or name for name, field in ServerEntry.model_fields.items()),
    *("path", "serverUrl", "httpUrl", "enabled", "timeout", "startup_timeout_ms", "env_http_headers", "oauth"),
    *("excludeTools", "bearer_token_env_var", "transport", "settings", "tools", "audit", "retry", "calls", "id"),
    *("client_id", "scopes", "servers", "allowed", "use", "name", "sandbox", "issuer", "client_secret", "steps"),
]
words = st.sampled_from(["", "x", "http://h", "sse", "a b '", "${X}", "${input:", "~nobody/x", "\0", "\ud800", "serve"])
scalars = st.none() | st.booleans() | st.sampled_from([0, -1, 7, 10**400, 1.5, float("nan"), float("inf")]) | words
ODD = "aA1 $;&|`'\"\\{}*/#\n\t\u00e9\u200b\U0001f600"
keys = st.sampled_from(KEYS)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=3)
dollars = st.lists(st.sampled_from(["$", "{", "}", "${", "A", "env:", ":-", " ", "\n", "é", "userHome"])).map("".join)


GOOD = {"command": "good"}
# For each key, values as a file may have them, with the field and the value that they must give.
RIGHT = {
    "include": [("a*", "include", ["a*"]), ([], "include", [])],
    "excludeTools": [(["a", "b"], "exclude", ["a", "b"])],
    "env": [({"A": 1, "B": True, "C": None}, "env", {"A": "1", "B": "true"})],
    "env_vars": [(["A", {"name": "B"}], "env_vars", ["A", "B"])],
    "timeout": [(7, "invocation_timeout", 7), (70_000, "invocation_timeout", 70), (0, "invocation_timeout", None)],
    "startup_timeout_ms": [(1500, "connection_timeout", 1.5)],
    "readOnly": [(True, "read_only", True), (None, "read_only", False)],
    "enabled": [(False, "disabled", True), (True, "disabled", False)],
    "bearer_token_env_var": [("T", "token", "${T}")],
}
right = st.fixed_dictionaries({}, optional={key: st.sampled_from(cases) for key, cases in RIGHT.items()})
endpoints = st.sampled_from([{"command": "x"}, {"url": "http://h"}])


def load(document, path=PATH):
    """The config, once all of it has been built."""
    config = config_of(document, path)
    entries = {**config.servers, **config.apis}
    assert list(build_servers(config)) == [name for name, each in entries.items() if not each.disabled]
    assert len(build_middlewares(config)) == len(config.middleware)
    return config


@quick
@given(endpoints, right)
def test_any_right_entry_loads_with_its_values(endpoint, cases):
    written = {key: value for key, (value, _, _) in cases.items()}
    entry = load({"mcpServers": {"a": {**endpoint, **written}}}).servers["a"]
    expected = endpoint | {field: value for _, field, value in cases.values()}
    assert {field: getattr(entry, field) for field in expected} == expected


@settings(quick, max_examples=150)
@given(endpoints | st.just({}), st.dictionaries(keys.filter(lambda key: key != "not_secret"), values, max_size=2))
def test_any_entry_is_refused_by_name_and_in_a_clients_file_alone(endpoint, more):
    document = {"mcpServers": {"a": {**endpoint, **more}, "good": GOOD}}
    theirs = load(document, PATH.with_name(".mcp.json"))
    assert theirs.servers["good"].command == "good"
    assert ("a" in theirs.servers) != ("a" in theirs.refused)
    try:
        ours = load(document)
    except ConfigError as error:
        assert "mcpServers.a" in str(error) and "a" in theirs.refused
    else:
        assert (list(ours.servers), ours.broken) == (list(theirs.servers), theirs.broken)


@quick
@given(st.sampled_from(["local", "middleware", "pipelines", "auth", "mcp", "inputs", "servers"]), values)
@example("middleware", ["audit"])
@example("local", "x")
def test_any_section_loads_beside_a_server_or_is_refused_by_name(section, value):
    try:
        config = load({"mcpServers": {"good": GOOD}, section: value})
    except ConfigError as error:
        assert str(error).startswith(f"{PATH}: {section}")
        assert value not in (None, ["audit"]) or section in ("pipelines", "servers")
        assert section != "inputs"
    else:
        assert config.servers["good"].command == "good"


@pytest.fixture
def team_data(monkeypatch, tmp_path):
    monkeypatch.setenv("TEAM_DATA", str(tmp_path))


@settings(quick, max_examples=50)
@given(
    st.sampled_from(SAMPLES),
    st.integers(0, 2000),
    st.integers(0, 3),
    st.text("{}[]:,\"'\\&*!#%|>?-\t\n\0 1e", max_size=3),
)
def test_damage_to_a_sample_is_refused_or_read_and_in_a_comment_changes_nothing(team_data, sample, at, cut, typed):
    text, path = sample.read_text(), PATH.with_suffix(sample.suffix)
    whole = load(parse_document(text, path), path)
    assert whole.servers or whole.local or whole.apis
    comment = ("// " if sample.suffix == ".json" else "# ") + typed.replace("\n", "").replace("\0", "")
    assert load(parse_document(f"{comment}\n{text}", path), path) == whole
    at %= len(text)
    try:
        load(parse_document(text[:at] + typed + text[at + cut :], path), path)
    except ConfigError as error:
        assert str(error).startswith(str(path))
        assert typed != text[at : at + cut]


@quick
@given(st.text(ODD), st.sampled_from(["${A}", "${env:A}", "$A", "${env:A:-d}"]) | st.just("${A:-d}"))
def test_a_variables_value_arrives_whole_and_is_not_read_again(value, written):
    value = f"/{value}${{B}}"
    translated = Variables(PATH.parent, {}, True, print).translated(f"<{written}>", "")
    assert expand(translated, {"A": value, "B": "no"}) == f"<{value}>"


@settings(quick, max_examples=300)
@given(dollars)
def test_a_folders_name_is_never_taken_for_a_variable(name):
    assert expand(literal(name), {"A": "no"}) == name
    translated = Variables(Path(f"/{name}"), {}, False, print).translated("${workspaceFolder}", "")
    assert expand(translated, {"A": "no"}) == str(Path(f"/{name}"))


@quick
@given(st.lists(st.text(ODD.replace("$", "")) | st.integers() | st.booleans(), max_size=4))
def test_arguments_arrive_as_written(arguments):
    document = parse_document(json.dumps({"servers": {"a": {"command": "x", "args": arguments}}}), PATH)
    arrived = build_servers(config_of(document, PATH))["a"].server_info.resolve()["args"]
    assert arrived == [each if isinstance(each, str) else json.dumps(each) for each in arguments]
