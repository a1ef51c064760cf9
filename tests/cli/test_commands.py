import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import workshop
from tests.support.processes import CLI, cli, free_port, run
from tests.support.systems import WINDOWS


def line(rogue, *flags):
    return shlex.join([sys.executable, *rogue.entry(*flags)["args"]])


def test_list_shows_tools_resources_and_prompts(command):
    code, out, _ = command("list", workshop.__file__)
    assert code == 0
    assert all(part in out for part in ("a: integer", "Add.", "notes://by-number/{number}", "tone?"))
    listing = json.loads(command("list", "tests.support.workshop:add", "--json")[1])
    assert [each["inputSchema"] for each in listing["tools"]] == [workshop.add.parameters]


def test_list_tells_a_list_of_either_from_either_or_a_list(command, tmp_path):
    (file := tmp_path / "mixed.py").write_text(
        "from mcpbridge import tool\n@tool\ndef mix(a: list[int | str], b: int | list[str]): ..."
    )
    out = command("list", file)[1]
    assert "a: (integer | string)[]" in out and "b: integer | string[]" in out


def test_call_reads_values_by_the_schema(command, rogue):
    assert command("call", workshop.__file__, "add", "a=1", "b=2") == (0, "3\n", "")
    assert command("call", workshop.__file__, "echo", "text=007=[1]")[1] == "007=[1]\n"
    assert json.loads(command("call", line(rogue), "add", '{"a": 1}', "b=2", "--json")[1])["content"][0]["text"] == "3"
    assert not rogue.running()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ad"], "Did you mean 'add'?"),
        (["add", "a=1"], '"b" is a required property'),
        (["add", "1"], "Argument 1 has no name"),
        (["add", "{broken"], "not valid JSON"),
        (["add", '{"a": NaN}'], "not valid JSON"),
        (["add", "a=1", "a=2"], "given twice"),
        (["fail", "--json"], "the disk is full"),
    ],
)
def test_a_failed_call_exits_non_zero_with_its_cause(command, arguments, cause):
    code, _, err = command("call", workshop.__file__, *arguments)
    assert (code, cause in err, "Traceback" in err) == (1, True, False)


def test_a_servers_text_is_printed_as_text(command, rogue):
    tricky = "[bold]\x1b[2J\x1b]0;title\x07 :smile: \u202e[/nope]"
    target = line(
        rogue, "--extra", json.dumps([{"name": "t", "description": tricky, "inputSchema": {"type": "object"}}])
    )
    for arguments in (["list", target], ["call", target, "echo", f"text={tricky}"]):
        assert {"[bold]\\x1b[2J\\x1b]0;title\\x07", ":smile:", "\\u202e[/nope]"} <= set(command(*arguments)[1].split())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "There is no file"),
        ("x = 1", "holds no tools"),
        ("x = 1\ny = 1 / 0", "line 2: y = 1 / 0"),
        ("def broken(:", "line 1: def broken(:"),
        ("import no_such_package", "Install it for the Python that runs mcpbridge"),
        ("import sys\nsys.exit()", "SystemExit"),
        ("from mcpbridge import tool\n@tool\ndef f(x): ...", "'x' of 'f' has no type"),
    ],
)
def test_a_file_that_cannot_be_served_is_explained(command, tmp_path, source, cause):
    if source:
        (tmp_path / "mine.py").write_text(source)
    code, out, err = command("list", tmp_path / "mine.py")
    assert (code, out, cause in err, "Traceback" in err) == (1, "", True, False)


def test_a_file_imports_its_neighbours_whatever_it_is_called_and_however_it_was_saved(tmp_path):
    (tmp_path / "neighbour.py").write_text("WORD = 'né'", encoding="utf-8")
    source = "import json, neighbour, mcpbridge\nprint('noise')\n"
    source += "@mcpbridge.tool\ndef f() -> str: return json.dumps(neighbour.WORD)"
    (tmp_path / "json.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    assert cli("call", tmp_path / "json.py", "f", cwd="/").stdout == '"n\\u00e9"\n'


def test_a_server_that_cannot_be_used_is_explained(command, rogue):
    rogue.http(port := free_port(), "--status", 401)
    seconds = 10 if WINDOWS else 1  # enough for a server to start
    causes = {
        "no-such-program --flag": "was not found on PATH",
        line(rogue, "--die-on-start"): "exited with code 37",
        line(rogue, "--slow-start", 60): f"did not answer within {seconds} s",
        line(rogue, "--page", "${NO_SUCH_VARIABLE}"): "NO_SUCH_VARIABLE is not set",
        f"http://127.0.0.1:{port}/mcp": "HTTP 401",
    }
    for target, cause in causes.items():
        code, _, err = command("list", target, "--timeout", seconds)
        assert (code, cause in err) == (1, True), err


def test_the_timeout_holds_for_a_python_files_tool(command, tmp_path):
    (file := tmp_path / "naps.py").write_text(
        "import asyncio\nfrom mcpbridge import tool\n@tool\nasync def nap(): await asyncio.sleep(30)"
    )
    code, _, err = command("call", file, "nap", "--timeout", 0.1)
    assert code == 1 and "timed out after 0.1 s" in err


@pytest.mark.parametrize(
    ("target", "flags", "is_warned"),
    [
        ("own.py", ["--timeout", 5], True),
        ("own.py", [], False),
        ("server.py", ["--timeout", 5], True),
        ("sdk.py", ["--timeout", 5], False),
        ("local.yaml", ["--timeout", 5], True),
    ],
)
def test_serve_says_which_tools_the_timeout_cannot_limit(tmp_path, target, flags, is_warned):
    own = "from mcpbridge import ToolServer, tool\n@tool\ndef one(): return 1\n"
    files = {
        "own.py": own,
        "server.py": own + "server = ToolServer([one])",
        "sdk.py": "from mcp.server import MCPServer\nserver = MCPServer('s')\n@server.tool()\ndef one(): return 1",
        "local.yaml": "local: [own.py]",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = cli("serve", target, *flags, cwd=tmp_path, input="")
    assert (done.returncode, "--timeout does not limit" in done.stderr) == (0, is_warned), done.stderr


def test_a_port_in_use_is_explained_and_the_traceback_comes_on_request():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", workshop.__file__, "--transport", "http", "--port", taken.getsockname()[1])
    assert (done.returncode, done.stderr.count("\n"), "is in use" in done.stderr) == (1, 1, True)
    assert "Traceback" in cli("list", "missing.py", "--debug").stderr


@pytest.mark.posix
def test_a_slow_start_shows_a_spinner_on_a_terminal(rogue):
    ours, theirs = os.openpty()
    shown = b""
    arguments = [*CLI, "list", line(rogue, "--slow-start", 1)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"Starting..." in shown


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["-m", "mcpbridge", "--help"], {"mcp", "pydantic", "asyncio"}), (["-c", "from mcpbridge import tool"], {"mcp"})],
)
def test_light_uses_do_not_import_the_sdk(arguments, unwanted):
    done = run(sys.executable, "-X", "importtime", *arguments)
    imported = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert (done.returncode, "mcpbridge" in imported, imported & unwanted) == (0, True, set())


def test_serving_a_python_file_does_not_import_the_configs_models(tmp_path):
    (tmp_path / "one.py").write_text("from mcpbridge import tool\n@tool\ndef one() -> int: return 1\n")
    done = run(sys.executable, "-X", "importtime", "-m", "mcpbridge", "serve", tmp_path / "one.py", input="")
    imported = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert done.returncode == 0 and "mcpbridge.server.server" in imported
    assert imported.isdisjoint({"mcpbridge.config.models", "mcpbridge.core.schema.sections"})
