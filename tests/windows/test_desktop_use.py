"""What a desktop user on Windows does, from start to end."""

import json
import os
import subprocess
import sys
import time
import venv

import psutil
import pytest

from mcpbridge import MCPBridgeError, MCPToolset, StdioServerInfo, StreamableHttpServerInfo
from tests.support.processes import CLI, cli, eventually, free_port, listener
from tests.support.rogue import ROGUE
from tests.support.wire import Wire, text

pytestmark = pytest.mark.windows


@pytest.fixture
def launcher(tmp_path):
    folder = tmp_path / "Program Files (x86)"
    folder.mkdir()
    (folder / "launch.cmd").write_text(f'@echo off\n"{sys.executable}" %*\n')
    return folder / "launch.cmd"


def test_a_cmd_launcher_is_found_without_its_extension_and_its_tree_ends(launcher, rogue):
    path = f"{launcher.parent};{os.environ['PATH']}"
    endpoint = StdioServerInfo("launch", rogue.entry("--child", "--stubborn")["args"], env={"Path": path})
    with MCPToolset(endpoint) as tools:
        assert tools["echo"].invoke(text="héllo 世界\n") == "héllo 世界\n"
        assert tools["env"].invoke(name="PATH") == path
        assert len(rogue.running()) == 2
    assert eventually(lambda: not rogue.running())


def test_an_argument_stays_text_through_a_cmd_launcher(launcher, rogue):
    described = {"name": "query", "description": 'postgres://db?a=1&b=^2 "|" <c>', "inputSchema": {"type": "object"}}
    with MCPToolset(StdioServerInfo(str(launcher), rogue.entry("--extra", json.dumps([described]))["args"])) as tools:
        assert tools["query"].description == described["description"]


def test_an_argument_that_cannot_stay_text_is_refused_without_being_shown(launcher, rogue):
    endpoint = StdioServerInfo(str(launcher), rogue.entry("--extra", "first line\nsecond line")["args"])
    with pytest.raises(MCPBridgeError, match=r"argument 5 has a line break, which launch\.cmd cannot") as refusal:
        MCPToolset(endpoint, name="db").warm_up()
    assert "second line" not in str(refusal.value)
    assert not rogue.events("start")


@pytest.mark.parametrize("ending", ["TerminateProcess", "end of input"])
def test_no_upstream_outlives_the_gateway(serve, rogue, ending):
    wire = serve({"mcpServers": {"a": rogue.entry("--child", "--stubborn")}})
    assert text(wire.call("a__echo", text="x")) == "x"
    assert len(rogue.running()) == 2
    if ending == "TerminateProcess":  # how desktop clients stop a server
        wire.process.terminate()
    else:
        wire.process.stdin.close()
    wire.process.wait(60)
    assert eventually(lambda: not rogue.running())


def test_no_server_outlives_a_program_that_imports_us_and_is_killed(rogue):
    source = f"""if True:
        import sys
        from mcpbridge import MCPToolset, StdioServerInfo
        tools = MCPToolset(StdioServerInfo(**{rogue.entry("--child", "--stubborn")!r}), eager_connect=True)
        sys.stdin.read()
    """
    with subprocess.Popen([sys.executable, "-c", source], stdin=subprocess.PIPE) as program:
        assert eventually(lambda: len(rogue.running()) == 2, 30)
        program.kill()
        assert eventually(lambda: not rogue.running())


def test_a_crash_that_leaves_a_child_on_the_pipes_stalls_no_other_server(tmp_path, connect):
    wrapper = tmp_path / "server.py"
    wrapper.write_text(
        "import runpy, subprocess, sys\n"
        "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(90)'], stdout=1, stderr=2)\n"
        f"runpy.run_path({ROGUE!r}, run_name='__main__')\n"
    )
    healthy, sick = connect(eager_connect=True), connect(StdioServerInfo(sys.executable, [str(wrapper)]))
    with pytest.raises(MCPBridgeError, match="exited with code 7"):
        sick["crash"].invoke()
    started = time.monotonic()
    sick.close()
    assert healthy["echo"].invoke(text="x") == "x"
    assert time.monotonic() - started < 30


def test_a_tool_prints_any_text_and_its_child_reads_no_input(serve):
    wire = serve("""
        import subprocess, sys
        @tool
        def run() -> str:
            print("noise ✓")
            subprocess.run([sys.executable, "-c", "import sys; print(sys.stdin.read(), 'child')"])
            return "é"
    """)
    assert text(wire.call("run")) == "é"
    assert wire.stderr.split() == ["noise", "✓", "child"]


def test_a_tool_imports_a_native_module_during_a_call(serve):
    """Loading a library looks at the standard input, and would wait for a read that is pending there."""
    wire = serve("""
        @tool
        def late() -> int:
            import sqlite3, ctypes, lzma
            return 3
    """)
    assert text(wire.call("late")) == "3"


def test_every_stream_of_a_command_takes_any_script(tmp_path):
    source = 'import mcpbridge\n@mcpbridge.tool\ndef w() -> str:\n    "天气 ☀"\n    print("雨")\n    return "晴 ☀"\n'
    (tmp_path / "t.py").write_text(source, "utf-8")
    assert "天气 ☀" in cli("list", "t.py", cwd=tmp_path).stdout
    assert "天气 ☀" in str(json.loads(cli("list", "t.py", "--json", cwd=tmp_path).stdout))
    called = cli("call", "t.py", "w", cwd=tmp_path)
    assert (called.stdout, called.stderr) == ("晴 ☀\n", "雨\n")
    assert "雪.py" in cli("list", "雪.py", cwd=tmp_path).stderr


def test_http_serves(tmp_path):
    (tmp_path / "t.py").write_text('from mcpbridge import tool\n@tool\ndef w() -> str:\n    return "ok"\n')
    port = free_port()
    with (
        listener([*CLI, "serve", "t.py", "--transport", "http", "--port", port], port, cwd=tmp_path),
        MCPToolset(StreamableHttpServerInfo(f"http://127.0.0.1:{port}/mcp")) as tools,
    ):
        assert tools["w"].invoke() == "ok"


def test_lock_then_install_then_start_the_entry(tmp_path, rogue):
    folder = tmp_path / "Мои документы"
    folder.mkdir()
    (folder / "c.json").write_text(json.dumps({"mcpServers": {"a": rogue.entry()}}))
    client = folder / "claude_desktop_config.json"
    client.write_bytes(b'\xef\xbb\xbf{\r\n  "mcpServers": {}\r\n}\r\n')
    for command in (["lock", "c.json"], ["install", "claude-desktop", "c.json", "--config-path", client]):
        done = cli(*command, cwd=folder)
        assert done.returncode == 0, done.stdout + done.stderr
    (entry,) = json.loads(client.read_bytes())["mcpServers"].values()
    with Wire([entry["command"], *entry["args"]]) as wire:
        assert text(wire.call("a__echo", text="x")) == "x"


def test_a_gateway_does_not_take_its_virtualenvs_launcher_for_another_gateway(tmp_path, rogue):
    venv.create(tmp_path / "venv", system_site_packages=True)
    (tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"a": rogue.entry("--stubborn")}}))
    with Wire([tmp_path / "venv/Scripts/python.exe", *CLI[1:], "serve", tmp_path / "c.json"]) as wire:
        assert text(wire.call("a__echo", text="x")) == "x"
        assert len(psutil.Process(wire.process.pid).children(recursive=True)) >= 2
        wire.process.terminate()
        assert eventually(lambda: not rogue.running())
