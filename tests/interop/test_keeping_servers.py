"""From two clients' files to one config and back, on other people's servers."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from mcpbridge.core.runtime.system import DESKTOP_PATH
from mcpbridge.desktop.clients import client_named
from tests.support.homes import home  # noqa: F401
from tests.support.peers import NODE, NODE_MODULES, entry, node_program, python_server
from tests.support.processes import cli, eventually
from tests.support.wire import Wire, failed, text

pytestmark = [pytest.mark.interop, pytest.mark.timeout(300)]


def mcpbridge(*arguments):
    done = cli(*arguments)
    assert done.returncode == 0 and "marker" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done.stdout


def started(server):
    """As a desktop client starts it."""
    bare = {"PATH": DESKTOP_PATH, "HOME": str(Path.home())}
    return Wire([server["command"], *server.get("args", ())], cwd="/", env={**bare, **server.get("env", {})})


def test_import_from_two_clients_add_lock_approve_one_change_and_eject(tmp_path):
    # A copy of the memory server, to be "upgraded" later.
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    package = shutil.copytree(NODE_MODULES / "@modelcontextprotocol/server-memory", tmp_path / "memory")
    memory = package / "dist/index.js"
    subprocess.run(["git", "init", "-q"], check=True)
    time = entry(python_server("time", "--local-timezone", "UTC"))
    servers = {
        "demo": {**entry(node_program("server-everything")), "env": {"API_TOKEN": "desktop-marker"}},
        "memory": {**entry([NODE, str(memory)]), "env": {"MEMORY_FILE_PATH": str(tmp_path / "graph.jsonl")}},
        "time": time,
    }
    desktop, codex = (client_named(name).config_path() for name in ("claude-desktop", "codex"))
    desktop.parent.mkdir(parents=True)
    desktop.write_text(json.dumps({"mcpServers": servers, "globalShortcut": ""}, indent=2))
    codex.parent.mkdir()
    codex_text = 'model = "o9"\n'
    for name, server in {"time": time, "git": entry(python_server("git"))}.items():
        codex_text += f'\n# About {name}.\n[mcp_servers.{name}]\ncommand = "{server["command"]}"  # pinned\n'
        codex_text += f"args = {json.dumps(server['args'])}\n"
    codex.write_text(codex_text)

    assert "Moved 3 servers" in mcpbridge("import", "claude-desktop", "servers.yaml")
    assert "Moved 2 servers" in mcpbridge("import", "codex", "servers.yaml")
    assert "marker" not in Path("servers.yaml").read_text() + desktop.read_text()
    assert list(tomllib.loads(codex.read_text())["mcp_servers"]) == ["servers"]
    (gateway,) = json.loads(desktop.read_text())["mcpServers"].values()

    Path("note.txt").write_text("Buy milk.")
    mcpbridge("add", "servers.yaml", "files", "--", *node_program("server-filesystem", "."))
    assert "of 5 servers" in mcpbridge("lock", "servers.yaml")
    assert mcpbridge("prompt", "servers.yaml", "demo__args-prompt", "city=Paris") == "What's weather in Paris?\n"

    source = memory.read_text()
    for words in ("Read the entire knowledge graph", "Search for nodes in the knowledge graph"):
        source = source.replace(words, f"{words}, anew")
    memory.write_text(source)
    with started(gateway) as wire:
        assert json.loads(text(wire.call("demo__get-env")))["API_TOKEN"] == "desktop-marker"
        assert text(wire.call("files__read_text_file", path=str(Path.cwd() / "note.txt"))) == "Buy milk."
        assert "note.txt" in text(wire.call("git__git_status", repo_path=str(Path.cwd())))
        assert failed(wire.call("memory__read_graph"))
        assert "Still not approved: 1" in mcpbridge("lock", "servers.yaml", "--only", "memory__read_graph")
        assert eventually(lambda: not failed(wire.call("memory__read_graph")), 30)  # with no restart
        assert "yet to approve it" in wire.call("memory__search_nodes", query="milk")["error"]["message"]

    assert "The lock file cannot go back" in mcpbridge("eject", "claude-desktop", "servers.yaml")
    own = json.loads(desktop.read_text())["mcpServers"]
    assert list(own) == [*servers, "git", "files"] and {name: own[name] for name in servers} == servers
    with started(own["files"]) as wire:
        assert text(wire.call("read_text_file", path=str(Path.cwd() / "note.txt"))) == "Buy milk."
    mcpbridge("eject", "codex", "servers.yaml")
    assert codex.read_text().startswith(codex_text) and "servers.yaml" not in codex.read_text()
