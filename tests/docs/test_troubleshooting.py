"""Each heading of the troubleshooting guide quotes an error, which is provoked here."""

import re
import socket
import sys

import pytest

from tests.docs.pages import DOCS, prose
from tests.support.processes import CLI, cli, free_port, listener, run

pytestmark = pytest.mark.slow

IMPORTS = "from mcpbridge import *\n"
FILES = {
    "missing.py": "import no_such_package",
    "plain.py": "def f(): pass",
    "untyped.py": f"{IMPORTS}@tool\ndef f(x): pass",
    "socket_tool.py": f"{IMPORTS}import socket\n@tool\ndef f(x: socket.socket): pass",
    "awkward.py": f"""{IMPORTS}import os, time
@tool
def slow(): time.sleep(30)
@tool
def die(): os._exit(1)
@tool
def ask(context: Context): context.elicit("Sure?")
@tool
async def remember(context: Context): return len(context.session)
""",
    "stateless.py": f"{IMPORTS}from typing import *\n@tool\ndef f(x: Annotated[int, FromState('x')]): pass",
    "failing.py": f"{IMPORTS}def lifespan(): 1 / 0\nserver = ToolServer([], lifespan=lifespan)",
    "moved.py": f"{IMPORTS}from mcp.server.mcpserver import Context\n@tool\ndef f(context: Context): pass",
    "taken.json": '{"mcpServers": {"awkward": {"command": "other"}}}',
    "unset.yaml": "mcpServers: {a: {command: '${NOT_SET}'}}",
    "approval.yaml": "{local: [awkward.py], middleware: [approval]}",
    "bare.yaml": "mcpServers: {a: {command: a, args: [${HOME}]}}",
    "backslash.json": r'{"mcpServers": {"a": {"command": "C:\Users"}}}',
    "locked.json": '{"mcpServers": {"a": {"url": "URL/mcp"}}}',
    "locked.json.lock": '{"version": 2, "servers": {}}',
}
COMMANDS = {
    "No module named": ["list", "missing.py"],
    "holds no tools": ["list", "plain.py"],
    "has no type": ["list", "untyped.py"],
    "has no JSON Schema": ["list", "socket_tool.py"],
    "was not found on PATH": ["list", "no-such-server --stdio"],
    "exited with code": ["list", "sh -c false"],
    "did not answer within": ["list", "sleep 30", "--timeout", "1"],
    "is not set": ["list", "unset.yaml"],
    "Nothing was written": ["install", "cursor", "missing.py", "--config-path", "mcp.json"],
    "mcpbridge cannot fill": ["list", "moved.py"],
    "The lifespan failed to start": ["list", "failing.py"],
    "which has no value": ["serve", "stateless.py"],
    "has a different entry named": ["install", "cursor", "awkward.py", "--config-path", "taken.json"],
    "Claude Desktop cannot pass variables on": [
        *("install", "claude-desktop", "URL/mcp", "--token-env", "A_TOKEN", "--config-path", "mcp.json")
    ],
    "cannot be reached": ["list", "CLOSED/mcp"],
    "HTTP 401": ["list", "GUARDED/mcp"],
    "HTTP 404": ["list", "URL/api"],
    "There is no tool named": ["call", "awkward.py", "other"],
    "Withheld the tool": ["list", "locked.json"],
    "timed out after": ["call", "URL/mcp", "slow", "--timeout", "4"],
    "lost its connection and may have run": ["call", f"'{sys.executable}' -m mcpbridge serve awkward.py", "die"],
    "needs approval, and this caller cannot be asked": ["call", "approval.yaml", "slow"],
    "does not support elicitation": ["call", "awkward.py", "ask"],
    "needs context.session, and has none": ["call", "URL/mcp", "remember"],
    "Anyone who can reach": ["serve", "awkward.py", "--transport", "http", "--host", "0.0.0.0", "--port", "PORT"],
    "is in use": ["serve", "awkward.py", "--transport", "http", "--port", "PORT"],
    "Allow it with --allow-host": ["list", "URL/mcp", "--header", "Host: app.example"],
    "Allow it with --allow-origin": ["list", "URL/mcp", "--header", "Origin: https://app.example"],
    "needs quotes": ["list", "bare.yaml"],
    "this backslash starts no escape": ["list", "backslash.json"],
}
STATEMENTS = {
    "is async": "remember.invoke()",
    "Duplicate names": "list(Toolset([slow, slow]))",
    "Cannot save a literal credential": "MCPToolset('https://a.example/mcp', token='made-up').to_dict()",
    "pass allowed_modules": "from_dict(slow.to_dict())",
}
ELSEWHERE = {"certificate is not trusted"}  # tests/client/test_offices.py has the private authority


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """The folder of FILES, and a function that fills in the addresses of its servers."""
    folder, port, guarded = tmp_path_factory.mktemp("troubles"), free_port(), free_port()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = {"URL": port, "GUARDED": guarded, "CLOSED": closed.getsockname()[1]}
        names = {"PORT": str(port), **{name: f"http://127.0.0.1:{each}" for name, each in ports.items()}}

        def filled(text):
            return re.sub(rf"\b({'|'.join(names)})\b", lambda found: names[found[0]], text)

        for name, text in FILES.items():
            (folder / name).write_text(filled(text))
        serve = [*CLI, "serve", folder / "awkward.py", "--transport", "http", "--port"]
        with (
            listener([*serve, port], port),
            listener([*serve, guarded, "--token-env", "T"], guarded, env={"T": "x" * 32}),
        ):
            yield folder, filled


def test_every_heading_is_provoked():
    headings = re.findall(r"^### (.*)", prose(DOCS / "guides" / "troubleshooting.md"), re.MULTILINE)
    assert sorted(headings) == sorted([*COMMANDS, *STATEMENTS, *ELSEWHERE])


@pytest.mark.parametrize("heading", COMMANDS)
def test_a_command_says_it(heading, stage):
    folder, filled = stage
    assert heading in cli(*map(filled, COMMANDS[heading]), cwd=folder, input="", env={"A_TOKEN": "made-up"}).stderr


@pytest.mark.parametrize("heading", STATEMENTS)
def test_python_says_it(heading, stage):
    done = run(sys.executable, "-c", f"from awkward import *; {STATEMENTS[heading]}", cwd=stage[0])
    assert heading in done.stderr.splitlines()[-1]
