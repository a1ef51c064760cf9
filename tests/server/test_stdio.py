import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import workshop
from tests.support.processes import CLI, PATIENCE, eventually
from tests.support.wire import Wire, envelope, failed, text

pytestmark = pytest.mark.portable
WORKSHOP = Path(workshop.__file__)


@pytest.fixture(scope="module", params=[False, True], ids=["old", "new"])
def wire(request):
    limits = ["--max-message-bytes", 100_000, "--max-calls", 80, "--max-depth", 20]
    with Wire([*CLI, "serve", WORKSHOP, *limits], modern=request.param) as wire:
        yield wire


def test_results_are_text_plus_structured_content(wire):
    reply = wire.call("add", a=1, b="2")
    assert (text(reply), reply["result"]["structuredContent"]) == ("3", {"result": 3})
    assert "structuredContent" not in wire.call("echo", text="[1]")["result"]
    assert ["outputSchema" in wire.tools()[name] for name in ("add", "echo", "everything")] == [True, False, False]


def test_failures_are_results_and_an_unknown_tool_is_a_protocol_error(wire):
    assert text(wire.call("add", a="one", b=2)) == """Invalid arguments for 'add': a: "one" is not of type "integer\""""
    assert text(wire.call("fail")) == "Tool 'fail' failed: OSError: the disk is full"
    assert wire.call("ad")["error"] == {"code": -32602, "message": "There is no tool named 'ad'. Did you mean 'add'?"}


def test_blocking_tools_overlap_up_to_the_limit_and_stall_nobody(wire):
    started = time.monotonic()
    for _ in range(79):
        wire.send("tools/call", name="nap", arguments={"seconds": 1})
    assert text(wire.call("add", a=1, b=1)) == "2"
    wire.send("tools/call", name="nap", arguments={"seconds": 1})
    assert "80 (max_calls, --max-calls)" in wire.call("add", a=1, b=1)["error"]["message"]
    assert [text(wire.receive()) for _ in range(80)] == ["up"] * 80
    assert time.monotonic() - started < 5


def test_messages_past_a_limit_are_refused_by_name_and_the_next_is_served(wire):
    too_large = wire.call("echo", text="x" * 300_000)
    assert (too_large["id"], "max_message_bytes" in too_large["error"]["message"]) == (wire.last_id, True)
    for depth in (30, 5000):
        wire.write_raw(
            b'{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"echo","_meta":%s,"arguments":{"a":%s}}}\n'
            % (json.dumps(envelope() if wire.modern else {}).encode(), b"[" * depth + b"]" * depth)
        )
        assert "The limit is 20 (max_depth" in wire.receive()["error"]["message"]
    assert text(wire.call("add", a=1, b=1)) == "2"


def test_garbage_is_survived_and_answered_where_it_has_an_id(wire):
    wire.write_raw(b'\n\r\nhello\n[]\n7\n\xff\xfe\n{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"na\n')
    assert (wire.receive()["id"], text(wire.call("add", a=1, b=1))) == ("a", "2")


def test_a_session_hears_only_the_log_levels_that_it_asks_for(wire):
    wire.heard.clear()
    if wire.modern:
        wire.call("work")
        wire.request("tools/call", name="work", _meta={"io.modelcontextprotocol/logLevel": "warning"})
    else:
        wire.request("logging/setLevel", level="warning")
        wire.call("work")
    assert [each["params"]["data"] for each in wire.heard] == ["loud"]


def test_stdout_carries_only_the_protocol_and_tools_live_once(serve):
    wire = serve("""
        import atexit, os, subprocess, sys
        from mcpbridge import Toolset
        print("loading", flush=True)
        atexit.register(print, "leaving")

        @tool
        def noisy() -> str:
            print("working")
            os.write(1, b"raw")
            subprocess.run([sys.executable, "-c", "import sys; print('child', sys.stdin.read())"])
            return "done"

        @tool
        def leave() -> str:
            raise SystemExit(2)

        class Lazy(Toolset):
            def warm_up(self):
                print("warming")
                self.tools = [noisy.renamed("late")]
            def close(self):
                print("closing")
        lazy = Lazy()
    """)
    assert failed(wire.call("leave"))
    assert [text(wire.call(name)) for name in ("noisy", "late")] == ["done", "done"]
    wire.process.stdin.close()
    assert (wire.process.stdout.read(), wire.process.wait()) == (b"", 0)
    assert [wire.stderr.count(word) for word in ("loading", "warming", "child", "closing", "leaving")] == [
        1,
        1,
        2,
        1,
        1,
    ]


@pytest.mark.parametrize(
    "body",
    [
        "def hang() -> str: print('began'); time.sleep(60)",
        "async def hang() -> str: print('began'); time.sleep(60)",
        "async def hang() -> str: print('began'); await asyncio.to_thread(time.sleep, 60)",
    ],
    ids=["thread", "loop", "executor"],
)
@pytest.mark.slow
def test_end_of_input_ends_the_process_during_a_blocked_call(serve, body):
    wire = serve(f"import asyncio, time\n@tool\n{body}")
    wire.send("tools/call", name="hang")
    assert eventually(lambda: "began" in wire.stderr)
    wire.process.stdin.close()
    assert (wire.process.wait(10 * PATIENCE), wire.stderr.splitlines()) == (0, ["began"])


@pytest.mark.posix
@pytest.mark.slow
def test_ctrl_c_lets_a_call_finish_and_prints_nothing(serve):
    wire = serve(WORKSHOP)
    wire.send("tools/call", name="nap", arguments={"seconds": 0.5})
    wire.call("add", a=1, b=1)
    wire.process.send_signal(signal.SIGINT)
    assert (text(wire.receive()), wire.process.wait(10), wire.stderr) == ("up", 0, "")


def test_files_can_stand_in_for_both_pipes(tmp_path):
    params = {"name": "add", "arguments": {"a": 1, "b": 2}, "_meta": envelope()}
    (tmp_path / "in").write_text(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
    with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as sink:
        subprocess.run([*CLI, "serve", WORKSHOP], stdin=source, stdout=sink, timeout=60, check=True)
    assert text(json.loads((tmp_path / "out").read_text())) == "3"
