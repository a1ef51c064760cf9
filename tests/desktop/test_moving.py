"""import and eject: nothing of the user's is lost, or changes its meaning."""

import json
import os
import re
import stat
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest

from mcpbridge import ConfigError
from mcpbridge.config import jsonc
from mcpbridge.config.edits import file as edited_file
from mcpbridge.config.reader import read_config
from mcpbridge.desktop import importing
from mcpbridge.desktop.clients import client_named
from mcpbridge.desktop.ejecting import eject_servers
from mcpbridge.desktop.servers import switch_server
from mcpbridge.gateway.entries import build_servers
from tests.support.homes import home  # noqa: F401

import_servers = partial(importing.import_servers, check=False)
GENERATED = "a1B2c3D4e5F6g7H8i9J0marker"
SERVERS = {
    "plain": {"command": "npx", "args": ["-y", "some-server"], "env": {}},
    "in env": {"command": "x", "env": {"TOKEN": "env-marker", "LEVEL": "debug", "INNOCENT": GENERATED}},
    "in-args": {"command": "x", "args": ["--api-key", "arg-marker", "postgres://me:url-marker@127.0.0.1/db"]},
    "approved": {"command": "x", "args": [], "autoApprove": ["read"], "description": "mine", "timeout": 90},
    "off": {"command": "y", "disabled": True, "env": {"TOKEN": "off-marker"}},
    "remote": {"url": f"http://127.0.0.1:1/s/{GENERATED}/mcp", "headers": {"Authorization": "Bearer web-marker"}},
}


def write(client, servers, path=None, **others):
    known = client_named(client)
    path = Path(path).absolute() if path else known.config_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({**others, known.key: servers}, indent=2))
    return path


def servers_in(path):
    data = (tomllib.loads if path.suffix == ".toml" else jsonc.loads)(path.read_text(encoding="utf-8"))
    return next(data[key] for key in ("mcpServers", "servers", "mcp_servers") if key in data)


def started(config, name):
    """What the gateway would start, with every variable filled in."""
    return build_servers(read_config(config))[name].server_info.resolve()


def everything(change):
    return "\n".join([change.summary, change.diff, *change.notes])


@pytest.mark.parametrize("config", ["servers.yaml", "servers.json", "servers.toml"])
@pytest.mark.parametrize("client", ["claude-desktop", "cursor"])
def test_servers_go_behind_the_gateway_and_come_back_as_they_were(client, config):
    path = write(client, SERVERS, theme="dark")
    before = json.loads(path.read_text())
    change = import_servers(client, config)
    assert list(servers_in(path)) == ["servers"]
    assert list(read_config(config).servers) == list(SERVERS)
    assert started(config, "in env")["env"] == SERVERS["in env"]["env"]
    assert started(config, "in-args")["args"] == SERVERS["in-args"]["args"]
    remote = started(config, "remote")
    assert {"url": remote["url"], "headers": remote["headers"]} == SERVERS["remote"]
    assert "autoApprove, description" in everything(change)
    assert "marker" not in everything(change)
    holders = [each for each in Path.home().parent.rglob("*") if each.is_file() and b"marker" in each.read_bytes()]
    assert {each.suffix for each in holders} == {".env", ".bak"}
    assert os.name == "nt" or {stat.S_IMODE(each.stat().st_mode) for each in holders} == {0o600}
    assert "still holds them in clear" in everything(change)
    assert "marker" not in everything(eject_servers(client, config))
    assert json.loads(path.read_text()) == before
    written = Path(config).read_bytes()
    import_servers(client, config)
    assert (Path(config).read_bytes(), list(servers_in(path))) == (written, ["servers"])
    assert import_servers(client, config).summary.startswith("Nothing changed")


def test_a_dry_run_writes_nothing_and_shows_no_secret():
    path = write("cursor", SERVERS)
    before = sorted(Path.home().parent.rglob("*")), path.read_bytes()
    change = import_servers("cursor", "new/servers.yaml", dry_run=True)
    assert "+  plain:" in change.diff and '-    "plain": {' in change.diff and "marker" not in everything(change)
    assert (sorted(Path.home().parent.rglob("*")), path.read_bytes()) == before


def test_a_second_client_merges_in_and_each_gets_its_own_back():
    def github(token):
        return {"command": "github", "env": {"TOKEN": token}}

    desktops = {"time": {"command": "time"}, "github": github("home-token")}
    cursors = {"clock": {"command": "time", "autoApprove": ["now"]}, "github": github("work-token")}
    write("claude-desktop", desktops)
    path = write("cursor", cursors)
    import_servers("claude-desktop", "servers.yaml")
    assert "called 'github-cursor'" in everything(import_servers("cursor", "servers.yaml"))
    assert list(read_config("servers.yaml").servers) == ["time", "github", "github-cursor"]
    tokens = [started("servers.yaml", name)["env"]["TOKEN"] for name in ("github", "github-cursor")]
    assert tokens == ["home-token", "work-token"]
    eject_servers("cursor", "servers.yaml")
    assert servers_in(path) == {**cursors, "github-2": github("home-token")}


def test_one_server_under_two_names_stays_two():
    path = write("cursor", twins := {"a": {"command": "x"}, "b": {"command": "x"}})
    for _ in range(2):
        import_servers("cursor", "servers.yaml")
        assert list(read_config("servers.yaml").servers) == ["a", "b"]
        eject_servers("cursor", "servers.yaml")
        assert servers_in(path) == twins


def test_a_server_runs_in_the_folder_that_its_client_would_start_it_in(tmp_path, monkeypatch):
    write("claude-code", {"here": {"command": "x", "args": ["."]}, "below": {"command": "x", "cwd": "src"}})
    import_servers("claude-code", config := tmp_path / "kept" / "servers.yaml")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert [Path(started(config, name)["cwd"]) for name in ("here", "below")] == [Path.cwd(), Path.cwd() / "src"]


def test_a_projects_paths_variables_and_inputs_keep_their_meaning(tmp_path, monkeypatch):
    Path(".env").write_text("FROM_FILE=1")
    env = {"A": "${env:SHELL_TOKEN}", "B": "${input:api-key}"}
    servers = {"s": {"command": "x", "args": ["${workspaceFolder}/data", "rel.py"], "env": env, "envFile": ".env"}}
    path = write("vscode", servers, ".vscode/mcp.json", inputs=[{"id": "api-key", "password": True}])
    config, project = tmp_path / "kept" / "servers.yaml", Path.cwd()
    import_servers("vscode", config, config_path=path)
    passed_on = {"MCPBRIDGE_INPUT_API_KEY": "${input:api-key}", "SHELL_TOKEN": "${env:SHELL_TOKEN}"}
    assert servers_in(path)["servers"]["env"] == passed_on
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHELL_TOKEN", "one")
    monkeypatch.setenv("MCPBRIDGE_INPUT_API_KEY", "two")
    run = started(config, "s")
    assert (Path(run["cwd"]), Path(run["env_file"])) == (project, project / ".env")
    assert (run["args"], run["env"]) == ([f"{project}/data", "rel.py"], {"A": "one", "B": "two"})
    eject_servers("vscode", config, config_path=path)
    assert servers_in(path) == servers


def test_what_a_client_passes_on_as_text_stays_text(monkeypatch):
    monkeypatch.setenv("AUTH", "the shell's")
    arguments = ["${env:AUTH}", "${workspaceFolder}", "$${AUTH}"]
    write("claude-desktop", {"s": {"command": "x", "args": arguments, "env": {"NOTE": "${AUTH}"}}})
    import_servers("claude-desktop", "servers.yaml")
    run = started("servers.yaml", "s")
    assert (run["args"], run["env"]) == (arguments, {"NOTE": "${AUTH}"})


def test_mcp_remote_still_fills_in_its_own_header():
    entry = {"command": "npx", "args": ["--header", "Authorization:${AUTH}"], "env": {"AUTH": "Bearer own-marker"}}
    path = write("claude-desktop", {"s": entry})
    import_servers("claude-desktop", "servers.yaml")
    run = started("servers.yaml", "s")
    assert (run["args"], run["env"]) == (entry["args"], entry["env"])
    eject_servers("claude-desktop", "servers.yaml")
    assert servers_in(path) == {"s": entry}


def test_what_cannot_be_served_stays_and_is_named():
    staying = {
        "confined": ({"command": "x", "sandboxEnabled": True}, "sandbox"),
        "socket": ({"type": "ws", "url": "ws://127.0.0.1"}, "transport"),
        "mistake": ({"args": []}, "needs a command"),
        "per-project": ({"command": "x", "args": ["${workspaceFolder}"]}, "changes with the project"),
        "editors": ({"command": "${config:python}"}, "only its editor"),
        "guarded": ({"command": "x", "default_tools_approval_mode": "prompt"}, "would not apply"),
        "defaulted": ({"command": "x", "env": {"TOKEN": "${T:-default-marker}"}}, "variable of its own"),
    }
    entries = {name: entry for name, (entry, _) in staying.items()}
    path = write("vscode", {**entries, "fine": {"command": "x"}})
    change = import_servers("vscode", "servers.yaml", name="all")
    assert {**servers_in(path), "all": None} == {**entries, "all": None}
    for name, (_, reason) in staying.items():
        assert [note for note in change.notes if note.startswith(f"{name} stays") and reason in note]
    assert "marker" not in everything(change)


@pytest.mark.slow
def test_a_server_that_does_not_start_stays(mirror):
    path = write("cursor", {"good": mirror(), "bad": {"command": "no-such-program"}})
    change = importing.import_servers("cursor", "servers.yaml")
    assert (list(servers_in(path)), list(read_config("servers.yaml").servers)) == (["bad", "servers"], ["good"])
    assert "no-such-program" in change.notes[0]


CODEX = """\
# mine
model = "o9"

[mcp_servers.docs]
command = "docs"
env_vars = ["LEVEL"]
startup_timeout_sec = 20
disabled_tools = ["delete"]

[mcp_servers.web]
url = "http://127.0.0.1:1/mcp"
bearer_token_env_var = "WEB_TOKEN"

# About the profile.
[profile]
x = 1
"""


def test_an_entry_that_was_changed_is_translated_back():
    (path := client_named("codex").config_path()).parent.mkdir()
    path.write_text(CODEX)
    import_servers("codex", "servers.yaml")
    assert servers_in(path)["servers"]["env_vars"] == ["LEVEL", "WEB_TOKEN"]
    for name in ("docs", "web"):
        switch_server("servers.yaml", name, enabled=False)
    eject_servers("codex", "servers.yaml")
    before = tomllib.loads(CODEX)["mcp_servers"]
    assert servers_in(path) == {name: {**entry, "enabled": False} for name, entry in before.items()}
    assert "# mine" in path.read_text() and "# About the profile.\n[profile]" in path.read_text()


def test_a_secret_that_was_replaced_comes_back_new():
    path = write("cursor", {"s": {"command": "x", "env": {"TOKEN": "old-token"}}})
    import_servers("cursor", "servers.yaml")
    Path("servers.private/s.env").write_text("TOKEN=new-token\nMORE=1\n")
    eject_servers("cursor", "servers.yaml")
    assert servers_in(path)["s"] == {"command": "x", "env": {"TOKEN": "new-token", "MORE": "1"}}


OURS = """\
local: [tools.py]
mcpServers:
  script: {command: python, args: [tools.py, "${LEVEL:-3}"], read_only: true}
  needy: {command: x, env: {KEY: "${SHELL_KEY}"}}
  web: {url: "http://127.0.0.1:1/mcp", token: "${SHELL_KEY}"}
  off: {command: x, disabled: true}
pipelines:
  both: {description: d, steps: {one: {tool: script__a}}}
middleware: [approval]
"""


def test_eject_names_what_cannot_go_back(monkeypatch):
    monkeypatch.setenv("SHELL_KEY", "shell-marker")
    Path("tools.py").touch()
    Path("ours.yaml").write_text(OURS)
    path = client_named("claude-desktop").config_path()
    said = everything(eject_servers("claude-desktop", "ours.yaml"))
    assert servers_in(path) == {"script": {"command": "python", "args": [str(Path.cwd() / "tools.py"), "3"]}}
    for part in (
        "without read_only",
        "needy cannot",
        "web cannot",
        "off cannot",
        "tools.py cannot",
        ": both",
        "approval",
    ):
        assert part in said
    assert "marker" not in everything(eject_servers("claude-desktop", "ours.yaml", write_secrets=True))
    assert servers_in(path)["needy"]["env"] == {"KEY": "shell-marker"}
    eject_servers("claude-code", "ours.yaml")
    assert servers_in(client_named("claude-code").config_path())["web"] == {
        "type": "http",
        "url": "http://127.0.0.1:1/mcp",
        "headers": {"Authorization": "Bearer ${SHELL_KEY}"},
    }


def test_another_clients_secret_stays_out_of_a_projects_file():
    write("cursor", {"s": {"command": "x", "env": {"TOKEN": "cursor-marker"}}, "t": {"command": "y"}})
    import_servers("cursor", "servers.yaml")
    assert "--write-secrets" in everything(eject_servers("claude-code", "servers.yaml", config_path=".mcp.json"))
    assert list(servers_in(Path(".mcp.json"))) == ["t"]


@pytest.mark.parametrize("failing", ["servers.yaml", "mcp.json.1.bak", "mcp.json"])
def test_no_server_is_lost_whichever_write_fails(monkeypatch, failing):
    path = write("cursor", SERVERS)
    before, replace_file = path.read_bytes(), edited_file.replace_file

    def replace(target, *arguments, **options):
        if target.name == failing:
            raise OSError(28, "No space left on device")
        replace_file(target, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(edited_file, "replace_file", replace)
        with pytest.raises(ConfigError, match="No space left"):
            import_servers("cursor", "servers.yaml")
    assert [each.read_bytes() for each in path.parent.iterdir()] == [before]
    import_servers("cursor", "servers.yaml")
    assert list(read_config("servers.yaml").servers) == list(SERVERS)
    assert len(list(Path("servers.private").glob("*.env"))) == 4


def test_a_server_may_have_the_gateways_name():
    path = write("cursor", servers := {"servers": {"command": "x"}})
    import_servers("cursor", "servers.yaml")
    assert servers_in(path)["servers"]["command"] == sys.executable
    eject_servers("cursor", "servers.yaml")
    assert servers_in(path) == servers


def test_mistakes_are_named():
    path = write("cursor", {"a": {"command": "x"}})
    Path("broken.yaml").write_text("mcpServers:\n  b: {}\n")
    for arguments, complaint in [
        (("codex", "servers.yaml"), "has no file"),
        (("cursor", path), "client's own file"),
        (("cursor", "servers.txt"), "JSON, YAML or TOML"),
        (("cursor", "broken.yaml"), "needs a command"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            import_servers(*arguments)
    assert list(servers_in(path)) == ["a"]


AS_PEOPLE_WRITE_THEM = {
    "vscode": """\
{
\t// mine
\t"servers": {
\t\t// the clock
\t\t"time": {
\t\t\t"type": "stdio",
\t\t\t"command": "time", // pinned
\t\t\t"args": ["--zone", "UTC"]
\t\t},
\t\t/* for work */
\t\t"db": {"type":"stdio", "command":"db", "env":{"TOKEN":"db-marker"}},
\t},
\t"inputs": []
}""",
    "codex": """\
model = "o9"
notes = '''
[mcp_servers.in_a_string]
'''

# the clock
[mcp_servers.time]
command = 'time'  # pinned
args = [
  "--zone", "UTC",
]

# for work
[mcp_servers.db]
command = "db"

[mcp_servers.db.env]
TOKEN = "db-marker"

# About the profile.
[profile]
x = 1
""",
}


def write_text(client, text):
    path = client_named(client).config_path()
    path.parent.mkdir(parents=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("client", AS_PEOPLE_WRITE_THEM)
def test_comments_and_layout_come_back_byte_for_byte(client, newline):
    path = write_text(client, before := AS_PEOPLE_WRITE_THEM[client].replace("\n", newline))
    import_servers(client, "servers.yaml")
    moved = path.read_text()
    assert "the clock" in moved and "marker" not in Path("servers.private/imported.json").read_text()
    assert '\n\t\t\t"command"' in moved or moved.index("mcpbridge") < moved.index("# About the profile.")
    eject_servers(client, "servers.yaml")
    assert path.read_bytes().decode() == before


@pytest.mark.parametrize("client", AS_PEOPLE_WRITE_THEM)
def test_the_old_layout_never_undoes_a_change(client):
    path = write_text(client, AS_PEOPLE_WRITE_THEM[client])
    import_servers(client, config := Path("servers.yaml"))
    config.write_text(config.read_text().replace("UTC", "CET"))
    Path("servers.private/db.env").write_text("TOKEN='with \"quotes\"'\n")
    eject_servers(client, config)
    servers = servers_in(path)
    assert (servers["time"]["args"], servers["db"]["env"]) == (["--zone", "CET"], {"TOKEN": 'with "quotes"'})
    assert re.search(r"the clock\n.*time(.*\n)+.*for work.*\n.*db", path.read_text())
