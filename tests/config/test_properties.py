"""Any config gives the right value or a ConfigError."""

import json
from contextlib import suppress
from pathlib import Path

from hypothesis import HealthCheck, given, settings, strategies as st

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
    *("client_id", "scopes", "servers", "allowed"),
]
words = st.sampled_from(["", "x", "http://h", "sse", "a b '", "${X}", "${input:", "~nobody/x", "\0", "\ud800", "serve"])
scalars = st.none() | st.booleans() | st.sampled_from([0, -1, 7, 10**400, 1.5, float("nan"), float("inf")]) | words
ODD = "aA1 $;&|`'\"\\{}*/#\n\t\u00e9\u200b\U0001f600"
keys = st.sampled_from(KEYS)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=3)
dollars = st.lists(st.sampled_from(["$", "{", "}", "${", "A", "env:", ":-", " ", "\n", "é", "userHome"])).map("".join)


def load(document):
    with suppress(ConfigError):
        config = config_of(document, PATH)
        assert list(build_servers(config)) == [name for name, each in config.servers.items() if not each.disabled]
        assert len(build_middlewares(config)) == len(config.middleware)


@settings(quick, max_examples=200)
@given(st.sampled_from([{}, {"command": "x"}, {"url": "http://h"}]), st.dictionaries(keys, values, max_size=2))
def test_any_entry_loads_or_is_refused(base, more):
    load({"mcpServers": {"a": {**base, **more}}})


@quick
@given(st.sampled_from(["local", "middleware", "pipelines", "auth", "mcp", "inputs", "servers"]), values)
def test_any_section_loads_or_is_refused(section, value):
    load({section: value})


@quick
@given(
    st.sampled_from(SAMPLES),
    st.integers(0, 500),
    st.integers(0, 3),
    st.text("{}[]:,\"'\\&*!#%|>?-\t\n\0 1e", max_size=3),
)
def test_a_damaged_sample_loads_or_is_refused(sample, at, cut, typed):
    text = sample.read_text()[:700]
    with suppress(ConfigError):
        load(parse_document(text[:at] + typed + text[at + cut :], sample))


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
