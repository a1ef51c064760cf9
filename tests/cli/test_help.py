"""--help, shell completion, and how quickly a command starts."""

import inspect
import json
import re
import sys
from pathlib import Path

import pytest

from mcpbridge.cli.main import app
from tests.support.homes import home  # noqa: F401
from tests.support.processes import cli, run
from tests.support.versions import needs

COMMANDS = {each.name: each.callback for each in app.registered_commands}


@pytest.fixture
def _files():
    Path("t.py").write_text("from mcpbridge import tool\n@tool\ndef t() -> str: return ''\n")
    for name in ("c.json", "client.json"):
        Path(name).write_text(json.dumps({"mcpServers": {"time": {"command": "x"}, "git": {"command": "y"}}}))


@pytest.mark.parametrize("columns", ["50", "80"])
@needs("typer", "0.27", "shows TEXT and INTEGER for an option's value")
def test_help_has_whole_sentences_and_no_python(command, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    overview = " ".join(command("--help")[1].split())
    for name, function in COMMANDS.items():
        assert f"{name} {inspect.getdoc(function).splitlines()[0]}" in overview
        code, shown, _ = command(name, "--help")
        assert code == 0 and not re.search(r"<(str|int|float|path)\b|\b(TEXT|INTEGER|FLOAT|None)\b|x[<>]=|\w{", shown)
        assert not re.search(r"[a-z]\.\.\.", shown)


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.usefixtures("_files")
def test_bash_completes_commands_clients_servers_and_flags():
    script = """
        PATH="$0:$PATH"; mcpbridge --install-completion >&2; source ~/.bashrc
        for line in "$@"; do
            COMP_WORDS=($line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _mcpbridge_completion mcpbridge
            echo "${COMPREPLY[*]}"
        done
    """
    lines = ["mcpbridge ej", "mcpbridge import cl", "mcpbridge disable c.json t", "mcpbridge lock --o"]
    done = run("bash", "-c", script, Path(sys.executable).parent, *lines)
    assert done.stdout.splitlines() == ["eject", "claude-desktop claude-code", "time", "--only"], done.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(
    "line",
    [
        "add c.json new --no-check -- x",
        "remove c.json git",
        "disable c.json git",
        "enable c.json git",
        "import cursor new.yaml --no-check --config-path client.json",
        "eject cursor c.json",
        "install cursor c.json --no-check",
        "uninstall cursor git --force --config-path client.json",
        "pack c.json",
        "list t.py --json",
        "call t.py t",
        "doctor t.py",
    ],
)
def test_a_command_that_talks_to_no_server_does_not_import_the_sdk(line):
    done = cli(*line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert (done.returncode, "mcpbridge" in imported, "mcp" in imported) == (0, True, False)
