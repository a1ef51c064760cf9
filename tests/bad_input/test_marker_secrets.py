"""A marker in each place of a config where a secret can go, then every command at its most talkative."""

import json
import sys

import pytest

from tests.support.processes import cli, free_port

pytestmark = pytest.mark.slow
TELLTALE = """
import os, sys
from mcpbridge import Tool

ALL = " ".join([*sys.argv, *os.environ.values()])
print(ALL, file=sys.stderr)

def fail(**arguments):
    raise ValueError(f"{ALL} {arguments}")

tell = Tool("tell", "Tells.", {"type": "object", "properties": {"api_key": {"type": "string"}}}, fail)
"""
SERVE = "from mcpbridge import ToolServer; from telltale import tell; ToolServer([tell]).run()"
ENVIRONMENT = {"FROM_SHELL": "marker-shell", "HEADER": "marker-header", "MCPBRIDGE_STATE_KEYS": "marker-state" * 4}


def secrets(script):
    return {
        "command": sys.executable,
        "args": ["-c", script, "--password", "marker-flag", "--token=marker-joined", "pg://me:marker-dsn@db/app"],
        "env": {"API_KEY": "marker-literal", "A": "${FROM_SHELL}", "B_TOKEN": "${UNSET:-marker-default}"},
        "envFile": "secrets.env",
        "cwd": ".",
    }


def unreachable():
    return {
        "url": f"http://me:marker-userinfo@127.0.0.1:{free_port()}/mcp?api_key=marker-query",
        "headers": {"X-Api-Key": "marker-key", "Authorization": "Bearer ${HEADER}"},
    }


def write_config(folder, **more):
    (folder / "telltale.py").write_text(TELLTALE)
    (folder / "secrets.env").write_text("FILE_TOKEN=marker-file\n")
    servers = {"up": {**secrets(SERVE), "fixed_arguments": {"tell": {"api_key": "marker-fixed"}}}, **more}
    audit = {"audit": {"path": "audit.jsonl", "arguments": True}}
    (folder / "c.json").write_text(json.dumps({"mcpServers": servers, "middleware": [audit]}))


def assert_keeps_quiet(folder, *arguments, said):
    done = cli(*arguments, "--debug", cwd=folder, env={**ENVIRONMENT, "HOME": str(folder)})
    written = [path for path in folder.iterdir() if path.is_file() and path.name not in ("c.json", "secrets.env")]
    output = done.stdout + done.stderr + "".join(path.read_text() for path in written)
    assert said in output
    assert [word for word in output.split() if "marker-" in word] == []


@pytest.mark.parametrize("command", ["list", "list --json", "doctor", "doctor --json", "lock"])
def test_failing_servers_give_no_secret_away(command, tmp_path):
    write_config(tmp_path, dies=secrets("import telltale; exit(3)"), away=unreachable())
    assert_keeps_quiet(tmp_path, *command.split(), "c.json", said="code 3")


def test_a_failing_call_and_the_files_that_we_write_give_no_secret_away(tmp_path):
    write_config(tmp_path)
    assert_keeps_quiet(tmp_path, "call", "c.json", "up__tell", said='"outcome"')
    assert_keeps_quiet(tmp_path, "lock", "c.json", said="Tells.")
    assert_keeps_quiet(tmp_path, "install", "cursor", "c.json", "--config-path", "mcp.json", said="mcpServers")


def test_a_gateways_answers_and_log_give_no_secret_away(serve, tmp_path):
    write_config(tmp_path, dies=secrets("import telltale; exit(3)"), away=unreachable())
    wire = serve(tmp_path / "c.json", "--debug", env=ENVIRONMENT)
    answers = json.dumps([wire.call(name) for name in ("up__tell", "dies__tell", "away__tell")] + [wire.tools()])
    assert "***" in answers
    assert [word for word in (answers + wire.stderr).split() if "marker-" in word] == []
