"""Desktop clients' own files, read by each client's rules. No server is started."""

import json
from pathlib import Path

import pytest

from mcpbridge import ConfigError
from mcpbridge.client.http_address import url_and_headers
from mcpbridge.config.clients import GEMINI
from mcpbridge.config.reader import read_config
from mcpbridge.config.variables import Variables
from mcpbridge.gateway.entries import build_servers

pytestmark = pytest.mark.portable

URL = "http://127.0.0.1:9/mcp"
GOOD = {"command": "x"}
SECRET = "hunter2-marker"


@pytest.fixture
def write(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name in ("UNSET", "GEMINI_CLI_HOME", "CLAUDE_PLUGIN_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SHADE", "blue")

    def write(name, document):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return path

    return write


@pytest.fixture
def read(write):
    return lambda name, entries, **more: read_config(write(name, {"mcpServers": entries, **more}))


def resolved(config, name="a"):
    return build_servers(config)[name].server_info.resolve()


CLIENTS_FILES = [
    *("claude_desktop_config.json", ".mcp.json", ".claude.json", ".cursor/mcp.json", ".vscode/mcp.json"),
    *("Code/User/mcp.json", "mcp_config.json", "zed/settings.json", "Zed/settings.json", ".gemini/settings.json"),
    *(".roo/mcp.json", "cline_mcp_settings.json", ".kiro/settings/mcp.json"),
]
WRONG = [
    (SECRET, "must be a mapping"),
    (None, "must be a mapping"),
    ({"type": "http", "url": ""}, "placeholder"),
    ({"url": "YOUR_URL"}, "must start with http"),
    ({"command": ["npx", SECRET]}, "command must be text"),
    ({"command": "x", "timeout": "60"}, "timeout must be a number"),
    ({"command": "x", "timeout": -5}, "timeout must be greater than 0"),
    ({"url": URL, "type": "carrier-pigeon"}, "must be stdio, http or sse"),
    ({"url": URL, "auth": {"type": "bearer", "token": SECRET}}, "oauth or client_credentials"),
    ({"url": URL, "oauth": {"clientSecret": SECRET}}, "needs its client_id"),
]


@pytest.mark.parametrize("name", CLIENTS_FILES)
def test_in_a_clients_file_a_wrong_entry_costs_only_itself(read, name):
    wrong = {f"wrong{index}": entry for index, (entry, _) in enumerate(WRONG)}
    config = read(name, {**wrong, "good": GOOD})
    assert list(build_servers(config)) == ["good"]
    assert list(config.refused) == config.broken == list(wrong)
    for key, warning, (_, told) in zip(wrong, config.warnings, WRONG, strict=True):
        assert warning.startswith(f"mcpServers.{key} is not served: ")
        assert told in warning and told in config.refused[key]
    assert SECRET not in repr(config)


@pytest.mark.parametrize(("entry", "told"), WRONG)
@pytest.mark.parametrize(("name", "more"), [("tools.json", {}), (".vscode/ours.json", {}), ("mcp.json", {"local": []})])
def test_our_own_file_stays_strict(read, name, more, entry, told):
    with pytest.raises(ConfigError, match=told):
        read(name, {"a": entry, "good": GOOD}, **more)


@pytest.mark.parametrize("name", ["claude_desktop_config.JSON", ".mcp.JSON", ".cursor/mcp.Json"])
def test_a_clients_file_is_known_whatever_the_case_of_its_extension(read, name):
    config = read(name, {"good": GOOD, "wrong": None})
    assert (config.is_clients_file, list(config.servers), config.broken) == (True, ["good"], ["wrong"])


def test_a_repeated_name_or_key_costs_only_that_entry(write):
    text = '{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}, "b": {"command": "x", "command": "y"}, '
    config = read_config(write(".mcp.json", text + '"": {"command": "x"}, "good": {"command": "x"}}}'))
    assert (list(config.servers), config.broken) == (["good"], ["a", "b", ""])


def test_a_file_for_two_clients_is_read_as_its_own_client_does(read):
    config = read(".vscode/mcp.json", {"a": {"command": "theirs"}}, servers={"a": {"command": "mine"}})
    assert (config.servers["a"].command, config.warnings) == ("mine", [])
    assert list(read("mcp.json", {"a": GOOD}, servers={"a": GOOD}).servers) == ["a"]


def test_a_wrong_entry_that_is_switched_off_is_no_fault(read):
    config = read(".roo/mcp.json", {"a": {"url": "", "disabled": True}})
    assert (list(config.refused), config.broken, config.warnings) == (["a"], [], [])


@pytest.mark.parametrize("name", [".mcp.json", "ours.json"])
@pytest.mark.parametrize(
    ("entry", "told"),
    [
        ({**GOOD, "sandboxEnabled": True}, "sandbox (sandboxEnabled)"),
        ({**GOOD, "sandbox": {"filesystem": {"allowWrite": []}}}, "sandbox (sandbox)"),
        ({**GOOD, "experimental_environment": "remote"}, "another environment"),
        ({**GOOD, "env_vars": [{"name": "A", "source": "remote"}]}, "remote environment"),
        ({"url": URL, "headersHelper": f"echo {SECRET}"}, "(headersHelper)"),
        ({"url": URL, "http_headers_helper": "x"}, "(http_headers_helper)"),
        ({"url": URL, "auth": "chatgpt"}, "ChatGPT login"),
        ({"url": URL, "oauth": {"client_id": "x"}}, 'Add "issuer"'),
        ({"url": URL, "authProviderType": "google_credentials"}, "Google credentials"),
        ({"type": "http", "url": "unix:///run/x.sock#/mcp"}, "a socket or a named pipe"),
        ({"type": "http", "url": "pipe:///pipe/x"}, "a socket or a named pipe"),
    ],
)
def test_what_only_its_client_can_start_is_named_and_not_served(read, name, entry, told):
    config = read(name, {"a": entry, "good": {**GOOD, "sandboxEnabled": False, "sandbox": {"network": {}}}})
    assert (list(config.servers), list(config.refused), config.broken) == (["good"], ["a"], [])
    assert told in config.warnings[0] and SECRET not in config.warnings[0]


@pytest.mark.parametrize("setting", [{"tools": {"sandbox": "docker"}}, {"sandbox": True}])
def test_geminis_sandbox_holds_for_each_command(read, setting):
    config = read(".gemini/settings.json", {"a": GOOD, "remote": {"httpUrl": URL}}, **setting)
    assert list(config.servers) == ["remote"]
    assert "sandbox" in config.refused["a"]


@pytest.mark.parametrize(
    ("more", "key"),
    [
        ({"alwaysAllow": ["t"]}, "alwaysAllow"),
        ({"trust": True}, "trust"),
        ({"default_tools_approval_mode": "prompt"}, "default_tools_approval_mode"),
        ({"tools": {"t": {"approval_mode": "prompt"}}}, "tools"),
        ({"allowedTools": []}, "allowedTools"),
        ({"blockedDomains": [SECRET]}, "blockedDomains"),
        ({"oauth_resource": "https://h"}, "oauth_resource"),
        ({"oauth": {"audiences": ["x"]}}, "oauth.audiences"),
    ],
)
def test_a_key_about_access_that_is_not_applied_is_named(read, more, key):
    config = read(".mcp.json", {"a": {"url": URL, "autoApprove": [], "note": "x", "watchPaths": ["y"], **more}})
    (warning,) = config.warnings
    assert warning.startswith(f"mcpServers.a.{key} is not applied.") and SECRET not in warning
    assert list(config.servers) == ["a"]


@pytest.mark.parametrize(
    ("name", "more", "key"),
    [
        (".gemini/settings.json", {"tools": {"exclude": ["erase"]}}, "tools.exclude"),
        ("zed/settings.json", {"agent": {"profiles": {"p": {"enable_all_context_servers": False}}}}, "agent.profiles"),
    ],
)
def test_a_files_rules_on_tools_are_named(read, name, more, key):
    assert read(name, {"a": GOOD}, **more).warnings[0].startswith(f"{key} may limit")


def test_a_list_under_tools_is_an_allow_list(read):
    servers = read("mcp-config.json", {"a": {**GOOD, "tools": ["read"]}, "b": {**GOOD, "tools": ["*"]}}).servers
    assert (servers["a"].include, servers["b"].include) == (["read"], None)


def test_a_plugins_file(write, tmp_path):
    servers = {"auth": {"command": "${CLAUDE_PLUGIN_ROOT}/run"}, "b": {"type": "http", "url": ""}}
    config = read_config(write("plugin/.mcp.json", {"$schema": "x", **servers}))
    assert Path(resolved(config, "auth")["command"]) == tmp_path / "plugin" / "run"
    assert (config.auth, list(config.refused)) == (None, ["b"])


@pytest.mark.parametrize("name", [".mcp.json", ".mcp.JSON"])
def test_claude_codes_settings_beside_a_projects_file(write, read, name):
    write(".claude/settings.local.json", {"disabledMcpjsonServers": ["b"], "permissions": {"deny": ["mcp__a__rm"]}})
    config = read(name, {"a": GOOD, "b": GOOD})
    assert list(build_servers(config)) == ["a"]
    assert config.warnings[0].startswith("permissions.deny in .claude/settings.local.json may limit")


def test_claude_code_switches_servers_off_by_project(read, write, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    projects = {
        str(tmp_path / "here"): {"disabledMcpServers": ["a"], "disabledMcpjsonServers": ["b"]},
        str(tmp_path / "there"): {"disabledMcpServers": ["c"]},
    }
    users = read_config(write(".claude.json", {"mcpServers": {"a": GOOD, "d": GOOD}, "projects": projects}))
    assert list(build_servers(users)) == ["a", "d"]
    assert [each.split(" (")[0] for each in users.warnings] == ["a is switched off for some projects"]
    assert list(build_servers(read("here/.mcp.json", {"a": GOOD, "b": GOOD, "c": GOOD}))) == ["c"]


def test_codex(write):
    text = """
        [mcp_servers.a]
        command = "x"
        env_vars = ["UNSET", {name = "SHADE", source = "local"}]
        [mcp_servers.b]
        url = "http://h"
        http_headers = { Kept = "1" }
        env_http_headers = { Set = "SHADE", Unset = "UNSET", Kept = "UNSET" }
        [mcp_servers.c]
        url = "http://h"
        scopes = ["read"]
    """
    config = read_config(write("anywhere/config.toml", text))
    assert (config.is_clients_file, config.warnings) == (True, [])
    assert resolved(config)["env"] == {"UNSET": None, "SHADE": "blue"}
    assert url_and_headers(resolved(config, "b"))[1] == {"Kept": "1", "Set": "blue"}
    assert build_servers(config)["c"].server_info.auth.scopes == ["read"]


@pytest.mark.parametrize(
    ("settings", "served"),
    [
        ({"mcp": {"allowed": []}}, ["One", "two"]),
        ({"mcp": {"allowed": [" one"]}}, ["One"]),
        ({"mcp": {"allowed": ["one"], "excluded": ["ONE"]}}, []),
        ({"excludeMCPServers": ["two"]}, ["One"]),
        ({"admin": {"mcp": {"enabled": False}}}, []),
    ],
)
def test_geminis_lists(read, settings, served):
    assert list(build_servers(read(".gemini/settings.json", {"One": GOOD, "two": GOOD}, **settings))) == served


@pytest.mark.parametrize("folder", ["project", "home"])
def test_geminis_enablement_file(write, read, folder):
    write(f"{folder}/.gemini/mcp-server-enablement.json", {"one": {"enabled": False}, "two": {"enabled": True}})
    assert list(build_servers(read("project/.gemini/settings.json", {"One": GOOD, "two": GOOD}))) == ["two"]
    write(f"{folder}/.gemini/mcp-server-enablement.json", "{ broken")
    assert "mcp-server-enablement.json, line 1" in read("project/.gemini/settings.json", {"One": GOOD}).warnings[0]


def test_an_unset_variable_is_empty_only_in_geminis_own_file(read):
    entry = {"command": "x", "env": {"A": "<$UNSET${UNSET}$SHADE>"}, "trust": False}
    config = read(".gemini/settings.json", {"a": entry})
    assert resolved(config)["env"] == {"A": "<blue>"}
    assert "UNSET, which is not set" in config.warnings[0]
    with pytest.raises(ConfigError, match="UNSET is not set"):
        resolved(read("copy.json", {"a": entry}))
    assert resolved(read(".cursor/mcp.json", {"a": {**entry, "env": {"A": "a$SHADE"}}}))["env"] == {"A": "a$SHADE"}


@pytest.mark.parametrize(("platform", "read_as"), [("win32", "${SHADE:-} 5%"), ("linux", "%SHADE% 5%")])
def test_geminis_percent_signs_are_variables_only_on_windows(tmp_path, platform, read_as):
    entry = {"env": {"A": "%SHADE% 5%"}, "url": "http://h/%C3%A9"}
    translated = Variables(tmp_path, {}, True, print, GEMINI, platform).translated_entry(entry, "a")
    assert translated == {**entry, "env": {"A": read_as}}


def test_a_client_that_fills_in_no_variable_leaves_it_to_the_server(read, monkeypatch):
    monkeypatch.setenv("HEADER", "ours")
    entry = {"command": "x", "args": ["A:${HEADER}", "${UNSET}", "${SHADE}"], "env": {"HEADER": "its own"}}
    config = read("claude_desktop_config.json", {"a": entry})
    assert resolved(config)["args"] == ["A:${HEADER}", "${UNSET}", "blue"]
    (warning,) = config.warnings
    assert "${UNSET}, which is not set" in warning


@pytest.mark.parametrize(
    ("name", "timeout", "seconds", "warns"),
    [
        (".roo/mcp.json", 1800, 1800, False),
        ("cline_mcp_settings.json", 3600, 3600, False),
        (".gemini/settings.json", 1800, 1.8, False),
        (".gemini/settings.json", 600, 0.6, True),
        (".cursor/mcp.json", 1800, 1.8, True),
        ("ours.json", 1800, 1.8, True),
        ("ours.json", 60, 60, False),
        ("ours.json", 60_000, 60, False),
        ("ours.json", 0, None, False),
    ],
)
def test_the_unit_of_timeout(read, name, timeout, seconds, warns):
    config = read(name, {"a": {**GOOD, "timeout": timeout}})
    assert config.servers["a"].invocation_timeout == seconds
    assert [f"write invocation_timeout: {timeout}." in each for each in config.warnings] == [True] * warns


def test_an_entry_without_a_timeout_can_be_told_from_one_with_it(read):
    servers = read(".mcp.json", {"a": GOOD, "b": {**GOOD, "invocation_timeout": 600}}).servers
    assert ["invocation_timeout" in each.model_fields_set for each in servers.values()] == [False, True]


@pytest.mark.parametrize(("name", "folder"), [(".roo/mcp.json", ""), (".roo/ours.json", ".roo"), ("zed/x.json", "zed")])
def test_a_projects_servers_start_in_the_project(read, tmp_path, name, folder):
    assert Path(resolved(read(name, {"a": GOOD}))["cwd"]) == tmp_path / folder
