"""What the commands print and exit with. They run in this process; tests/interop runs them for real."""

import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from mcpbridge.cli import doctor, install, lock
from tests.support.homes import home  # noqa: F401
from tests.support.locking import Changing, definition


@pytest.fixture
def run():
    app = typer.Typer()
    for command in (doctor.doctor, lock.lock, install.install, install.uninstall):
        app.command()(command)

    def invoke(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return result.exit_code, result.stdout

    return invoke


def write(**servers):
    Path("c.json").write_text(json.dumps({"mcpServers": servers}))


def test_doctor_exits_1_only_if_a_server_is_broken(run, rogue):
    assert run("doctor") == (0, "No client's file was found. Name a target.\n")
    write(**{"noisy\x1b[2J": rogue.entry("--banner")})
    code, shown = run("doctor", "c.json")
    assert code == 0 and shown.startswith("warning  noisy\\x1b[2J  stdio  2025-11-25  ")
    assert shown.endswith("0 ok, 1 with warnings, 0 broken\n")
    write(gone={"command": "no-such-program"})
    code, shown = run("doctor", "c.json", "--json")
    (report,) = json.loads(shown)["servers"]
    assert (code, report["status"], report["findings"][0]["kind"]) == (1, "broken", "connection")


def test_check_exits_1_with_a_diff_until_the_change_is_approved(run, rogue, tmp_path):
    server = Changing(tmp_path)
    write(s=rogue.entry(*server.flags))
    assert run("lock", "c.json") == (0, "Locked 13 tools of 1 server in c.json.lock.\n")
    server.offer(definition("notes", "Reads notes.\u202e"))
    diff = 'changed s: notes\n  description: "Reads notes." -> "Reads notes.\\u202e"\n'
    for arguments, expected in [(("--check",), 1), ((), 0)]:
        code, shown = run("lock", *arguments, "c.json")
        assert code == expected and shown.startswith(diff)
    assert run("lock", "--check", "c.json") == (0, "No change: 13 tools of 1 server, as in c.json.lock.\n")


def test_install_and_uninstall_say_what_they_did(run):
    Path("t.py").touch()
    flags = ["vscode", "t.py", "--config-path", ".vscode/mcp.json"]
    adding = ["install", *flags, "--no-check", "--search", "--pin", "read_*", "--env", "KEY"]
    code, diff = run(*adding, "--dry-run")
    assert code == 0 and '+        "--pin=read_*"' in diff and not Path(".vscode").exists()
    path = Path.cwd() / ".vscode/mcp.json"
    assert run(*adding)[1].splitlines()[:2] == [f"Added 't' to {path}", "Set KEY where VS Code is started."]
    assert run(*adding)[1].startswith("Nothing changed")
    assert run("uninstall", *flags)[1].splitlines()[:2] == [
        f"Removed 't' from {path}",
        "The old file is kept as mcp.json.1.bak.",
    ]
