import json
import sys
from pathlib import Path

import pytest

from mcpbridge import ConfigError, SSEServerInfo, StdioServerInfo, StreamableHttpServerInfo
from mcpbridge.config.reader import read_config
from mcpbridge.gateway.entries import build_servers
from mcpbridge.gateway.middleware import build_middlewares

URL = "http://127.0.0.1:9/mcp"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("SHADE", "dark blue")

    def write_and_read(document, name="config.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return read_config(path)

    return write_and_read


def resolved(config):
    assert config.warnings == []
    return {name: each.server_info.resolve() for name, each in build_servers(config).items()}


def test_claude_desktop(read, tmp_path):
    entry = {"command": "npx", "args": ["-y", "pkg"], "env": {"PASSWORD": "pa$$word$SHADE"}}
    config = read({"mcpServers": {"a": entry}, "globalShortcut": "", "locale": "en", "preferences": {}})
    seen = resolved(config)["a"]
    assert ({key: seen[key] for key in entry}, Path(seen["cwd"])) == (entry, tmp_path)


def test_claude_code(read):
    kinds = {kind: {"type": kind, "url": "${BASE:-http://h}/${SHADE}"} for kind in ("http", "streamable-http", "sse")}
    metadata = "https://login.example/.well-known/oauth-authorization-server/team"
    oauth = {"url": URL, "oauth": {"clientId": "me", "callbackPort": 8123, "authServerMetadataUrl": metadata}}
    config = read({"mcpServers": {**kinds, "o": oauth, "ide": {"type": "ws", "url": "ws://h"}}}, ".mcp.json")
    endpoints = [each.server_info for each in build_servers(config).values()]
    assert list(map(type, endpoints[:3])) == [StreamableHttpServerInfo, StreamableHttpServerInfo, SSEServerInfo]
    assert (endpoints[0].resolve()["url"], endpoints[0].sse_fallback) == ("http://h/dark blue", False)
    assert (endpoints[3].auth.client_id, endpoints[3].auth.redirect_uri) == ("me", "http://localhost:8123/callback")
    assert endpoints[3].auth.issuer == "https://login.example/team"
    assert list(config.refused) == ["ide"]


@pytest.mark.parametrize("section", [{"auth": {"CLIENT_ID": "me"}}, {"oauth": {"clientId": "me"}}])
def test_a_client_id_without_its_issuer_costs_only_that_server(read, section):
    config = read({"mcpServers": {"a": {"url": URL, **section}, "b": {"url": URL}}})
    assert list(build_servers(config)) == ["b"]
    assert config.warnings[0].startswith('mcpServers.a is not served: it has an OAuth client id. Add "issuer"')


def test_an_unfinished_sign_in_costs_only_that_server(read):
    auth = {"type": "client_credentials", "issuer": "https://h", "client_id": None, "client_secret": "${S}"}
    config = read({"mcpServers": {"a": {"url": URL, "auth": auth}, "b": {"url": URL}}})
    assert (list(config.servers), config.refused) == (["b"], {"a": "mcpServers.a.auth.client_id is missing."})


def test_cursor(read, tmp_path):
    (tmp_path / ".env").write_text("TINT=pale\n")
    arguments = ["${env:SHADE}", "${userHome}", "${workspaceFolder}${/}x", "${workspaceFolderBasename}", "${TINT}"]
    servers = {
        "a": {"command": "x", "args": arguments, "envFile": ".env"},
        "line": {"command": 'npx -y "my pkg" ${env:SHADE}'},
        "b": {"url": URL, "auth": {"CLIENT_ID": "me", "issuer": "https://login.example"}},
    }
    seen = resolved(read({"mcpServers": servers}, ".cursor/mcp.json"))
    assert seen["a"]["args"] == ["dark blue", str(Path.home()), str(tmp_path / "x"), tmp_path.name, "pale"]
    assert (seen["line"]["command"], seen["line"]["args"]) == ("npx", ["-y", "my pkg", "dark blue"])
    assert seen["b"]["sse_fallback"]


@pytest.mark.parametrize("in_settings", [False, True])
def test_vs_code(read, tmp_path, monkeypatch, in_settings):
    entry = {"type": "stdio", "command": "x", "args": ["${input:api-key}", "${input:zone}"], "cwd": "sub", "dev": {}}
    inputs = [{"id": "api-key", "password": True}, {"id": "zone", "default": "eu"}]
    document = {"inputs": inputs, "servers": {"a": {**entry, "env": {"GONE": None}}}}
    place = ({"mcp": document}, ".vscode/settings.json") if in_settings else (document, ".vscode/mcp.json")
    assert "Set MCPBRIDGE_INPUT_API_KEY" in read(*place).warnings[0]
    monkeypatch.setenv("MCPBRIDGE_INPUT_API_KEY", "k")
    seen = resolved(read(*place))["a"]
    assert (seen["args"], Path(seen["cwd"]), seen["env"]) == (["k", "eu"], tmp_path / "sub", {})


def test_windsurf(read):
    config = read({"mcpServers": {"a": {"serverUrl": URL, "headers": {"X": "${env:SHADE}"}, "disabledTools": ["t"]}}})
    assert (resolved(config)["a"]["headers"], config.servers["a"].exclude) == ({"X": "dark blue"}, ["t"])


def test_zed(read):
    servers = {
        "old": {"command": {"path": "x", "args": ["1"], "env": None}, "settings": {}},
        "new": {"source": "custom", "command": "y", "args": []},
        "off": {"command": "z", "enabled": False},
        "extension": {"source": "extension", "settings": {}},
    }
    config = read({"theme": "One", "context_servers": servers}, "settings.json")
    assert {name: each.server_info.label for name, each in build_servers(config).items()} == {"old": "x 1", "new": "y"}
    assert list(config.refused) == ["extension"]


def test_codex(read):
    text = """
        model = "o"
        [mcp_servers.a]
        command = "x"
        env_vars = ["SHADE", "NOT_SET"]
        startup_timeout_sec = 20
        tool_timeout_sec = 90
        enabled_tools = ["t"]
        [mcp_servers.b]
        url = "http://h"
        bearer_token_env_var = "SHADE"
        http_headers = { A = "1" }
        env_http_headers = { B = "SHADE" }
        startup_timeout_ms = 1500
    """
    config = read(text, "config.toml")
    seen, a, b = resolved(config), config.servers["a"], config.servers["b"]
    assert seen["a"]["env"] == {"SHADE": "dark blue", "NOT_SET": None}
    assert (seen["b"]["token"], seen["b"]["headers"]) == ("dark blue", {"A": "1", "B": "dark blue"})
    assert (a.connection_timeout, a.invocation_timeout, a.include, b.connection_timeout) == (20, 90, ["t"], 1.5)


def test_gemini_cli(read):
    servers = {
        "a": {
            "command": "x",
            "args": ["$SHADE/${SHADE}", "5$"],
            "timeout": 600000,
            "trust": False,
            "excludeTools": ["t"],
        },
        "b": {"httpUrl": URL, "oauth": {"enabled": False}},
        "off": {"url": URL},
    }
    config = read({"mcpServers": servers, "mcp": {"excluded": ["off"]}}, ".gemini/settings.json")
    seen = resolved(config)
    assert (list(seen), seen["a"]["args"], seen["b"]["sse_fallback"]) == (
        ["a", "b"],
        ["dark blue/dark blue", "5$"],
        False,
    )
    assert (config.servers["a"].invocation_timeout, config.servers["a"].exclude) == (600, ["t"])


def test_a_secret_from_a_variable_stays_out_of_the_endpoint(read, monkeypatch):
    monkeypatch.setenv("TOKEN", "marker-from-a-variable")
    config = read({"mcpServers": {"a": {"command": "x", "env": {"TOKEN": "${env:TOKEN}", "KEY": "literal-marker"}}}})
    endpoint = build_servers(config)["a"].server_info
    assert isinstance(endpoint, StdioServerInfo)
    assert endpoint.env["TOKEN"] == "${TOKEN}"
    assert "marker" not in repr(config) + repr(endpoint)


def test_a_relative_path_behind_a_variable_starts_beside_the_file(read, tmp_path):
    servers = {"a": {"command": "x", "cwd": "${NOT_SET:-data}"}, "b": {"command": "x", "cwd": "${HOME}/data"}}
    seen = resolved(read({"mcpServers": servers}))
    assert [Path(each["cwd"]) for each in seen.values()] == [tmp_path / "data", Path.home() / "data"]


def test_likely_misspellings_get_the_near_name(read):
    entry = {"command": "x", "exlude": [], "readonly": True, "autoApprove": [], "description": "", "args": ["$TOKEN"]}
    warnings = read({"mcpServers": {"a": entry}, "pipeline": {}, "theme": ""}).warnings
    assert [each.rpartition(" ")[2] for each in warnings] == ["'pipelines'?", "'exclude'?", "'read_only'?", "${NAME}."]


@pytest.mark.parametrize(
    ("entry", "told"),
    [
        ("npx", "a must be a mapping"),
        ({"comand": "x"}, "a needs a command or a url. Is 'comand' misspelled"),
        ({"type": "http", "command": "x"}, "a needs a url"),
        ({"command": "x", "url": URL}, "both a command and a url"),
        ({"url": "localhost:80"}, r"a\.url must start with http"),
        ({"url": URL, "type": "htp"}, "Did you mean 'http'"),
        ({"url": URL, "serverUrl": "http://other"}, "both url and serverUrl"),
        ({"command": "x", "args": "-y pkg"}, r"a\.args must be a list"),
        ({"command": "x", "args": ["-y", {}]}, r"a\.args\[1\] must be text"),
        ({"command": "x", "tool_timeout_sec": -1}, r"a\.tool_timeout_sec must be greater than 0"),
        ({"command": "x", "disabled": "later"}, r"a\.disabled must be true or false"),
    ],
)
def test_a_wrong_entry_is_named_by_its_key_path(read, entry, told):
    with pytest.raises(ConfigError, match=told):
        read({"mcpServers": {"a": entry}})


@pytest.mark.parametrize(
    ("middleware", "told"),
    [
        (["aproval"], r"middleware\[0\]\.aproval is not a known key. Did you mean 'approval'"),
        (["audit", {"approval": {"tool": ["x"]}}], r"middleware\[1\]\.approval\.tool .* Did you mean 'tools'"),
        (["rate_limit"], r"rate_limit\.calls is missing"),
        ([{"rate_limit": {"calls": 0}}], r"middleware\[0\]: RateLimit: calls must be"),
        ([{"approval": None, "tools": ["x"]}], "one name with its options under it"),
    ],
)
def test_a_mistake_in_middleware_is_an_error_since_it_would_drop_a_guard(read, middleware, told):
    with pytest.raises(ConfigError, match=told):
        build_middlewares(read({"middleware": middleware}))


@pytest.mark.parametrize(
    "command",
    [["mcpbridge"], [sys.executable, "-m", "mcpbridge"], ["uvx", "--from", "x", "mcpbridge@latest", "--debug"]],
)
def test_an_entry_that_serves_its_own_file_is_refused(read, tmp_path, command):
    def entry(file):
        return {"command": command[0], "args": [*command[1:], "serve", "--watch", file]}

    (tmp_path / "other.json").touch()
    config = read({"mcpServers": {"itself": entry("./config.json"), "other": entry("other.json")}})
    assert list(config.servers) == ["other"]
    assert "mcpServers.itself is not served: it is this gateway itself" in config.warnings[0]
