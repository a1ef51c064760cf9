"""A server on stdio answers its first requests before the SDK has loaded, and the SDK takes over without a seam."""

import json
import re
import signal
import sys
import textwrap

import pytest

from tests.support import workshop
from tests.support.gateways import gated
from tests.support.processes import CLI, alive, eventually, run
from tests.support.wire import HELLO, Wire, envelope, text

pytestmark = pytest.mark.portable

HEAVY = {
    *("mcp", "mcp_types", "httpx2", "starlette", "uvicorn", "uvloop", "opentelemetry", "jwt", "cryptography"),
    *("jsonschema", "rich", "redis", "docket", "yaml", "ruamel", "tomlkit"),
}
TOOLS = """
import sys
from mcpbridge import Context, ToolServer, Toolset, tool

@tool
async def add(a: int, b: int) -> int:
    return a + b
"""
LIST = ("tools/list", {})
ADD = ("tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}})


def lines(*requests, modern=False):
    """A whole conversation, from the handshake on. The ids count from 0."""
    hello = ("server/discover", {}) if modern else ("initialize", HELLO)
    messages = [
        {"id": number, "method": method, "params": {**params, "_meta": envelope()} if modern else params}
        for number, (method, params) in enumerate([hello, *requests])
    ]
    if not modern:
        messages.insert(1, {"method": "notifications/initialized"})
    return "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)


def replies(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def heavy_imports(stderr):
    """From `python -X importtime`: each heavy package, with the chain of modules that brought it in."""
    found = re.findall(r"^import time:.*\|( +)(\S+)$", stderr, re.MULTILINE)
    assert found
    chains, above = {}, []
    for indent, module in reversed(found):
        above = [*above[: len(indent) // 2], module]
        if module in HEAVY:
            chains[module] = " > ".join(above)
    return chains


@pytest.fixture
def script(tmp_path):
    """The command for a script that has the tool `add`."""

    def write(source):
        (tmp_path / "script.py").write_text(TOOLS + textwrap.dedent(source), "utf-8")
        return [sys.executable, tmp_path / "script.py"]

    return write


@pytest.mark.parametrize("modern", [False, True], ids=["old", "new"])
def test_nothing_heavy_is_imported_to_list_a_files_tools(modern):
    listings = [LIST, ("prompts/list", {}), ("resources/list", {})]
    done = run(
        sys.executable, "-Ximporttime", *CLI[1:], "serve", workshop.__file__, input=lines(*listings, modern=modern)
    )
    assert heavy_imports(done.stderr) == {}
    assert [reply["id"] for reply in replies(done) if "result" in reply] == [0, 1, 2, 3]


def test_nor_for_a_script_with_a_lifespan_that_prints(script):
    python, path = script("""
        async def lifespan():
            print("opened")
            yield
            print("closed")

        ToolServer([add], lifespan=lifespan).run()
    """)
    done = run(python, "-Ximporttime", path, input=lines(LIST))
    assert heavy_imports(done.stderr) == {}
    assert replies(done)[1]["result"]["tools"][0]["name"] == "add"
    assert re.findall("^(opened|closed)$", done.stderr, re.MULTILINE) == ["opened", "closed"]


@pytest.mark.slow
def test_nor_for_a_gateway_that_remembers_its_servers_and_starts_them_meanwhile(mirror, tmp_path):
    gate, config = tmp_path / "gate", tmp_path / "config.json"
    config.write_text(json.dumps({"mcpServers": {"a": gated(mirror(hello={"instructions": "Mind."}), gate)}}))
    gate.touch()
    with Wire([*CLI, "serve", config]) as first:
        assert eventually(lambda: "a__seen" in first.tools())
        before = [first.handshake["result"], first.request("tools/list")["result"]]
    gate.unlink()
    done = run(sys.executable, "-Ximporttime", *CLI[1:], "serve", config, input=lines(LIST))
    assert heavy_imports(done.stderr).keys() <= {"uvloop"}, heavy_imports(done.stderr)  # which a gateway runs on
    assert [reply["result"] for reply in replies(done)] == before

    with Wire([*CLI, "serve", config]) as third:
        assert "a__seen" in third.tools()
        gate.touch()
        assert "result" in third.call("a__seen")


@pytest.mark.slow
def test_a_server_is_started_once_before_the_sdk_loads_and_ended_if_the_caller_leaves(script, tmp_path):
    started = tmp_path / "started"
    code = f"import os, time; print(os.getpid(), file=open({str(started)!r}, 'a'), flush=True); time.sleep(60)"
    command = script(f"""
        import os, time
        from mcpbridge import MCPToolset, StdioServerInfo

        class SlowSDK:
            def find_spec(self, name, *_):
                while name == "mcp" and not os.path.exists({str(started)!r}):
                    time.sleep(0.01)

        sys.meta_path.insert(0, SlowSDK())
        ToolServer([MCPToolset(StdioServerInfo(sys.executable, ["-c", {code!r}]))]).run()
    """)
    assert run(*command, input=lines()).returncode == 0
    [pid] = started.read_text().split()
    assert eventually(lambda: not alive(pid))


@pytest.mark.parametrize("modern", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["old", "new"])
def test_all_that_is_sent_at_once_is_answered_once_and_in_order(modern):
    requests = [LIST, *[ADD] * 900]  # more than one read takes
    answers = replies(run(*CLI, "serve", workshop.__file__, input=lines(*requests, modern=modern)))
    assert [reply["id"] for reply in answers] == list(range(len(requests) + 1))
    assert answers[1]["result"]["tools"] and text(answers[-1]) == "3"


@pytest.mark.slow
def test_the_sdk_knows_all_that_was_said_before_it_loaded():
    with Wire([*CLI, "serve", workshop.__file__], capabilities={"elicitation": {}}, version="2025-03-26") as wire:
        assert wire.request("logging/setLevel", level="error")["result"] == {}
        wire.last_id = 0  # the handshake's id again
        assert text(wire.call("work")) == "worked"
        assert [each["params"]["data"] for each in wire.heard] == ["loud"]
        wire.write_raw(b'[{"jsonrpc": "2.0", "id": 7, "method": "ping"}]\n')  # only that version has batches
        assert wire.read() == [{"jsonrpc": "2.0", "id": 7, "result": {}}]
        wire.send("tools/call", name="interview", arguments={"tag": "t"})
        assert wire.read()["method"] == "elicitation/create"


@pytest.mark.slow
def test_an_early_request_settles_the_protocol_version():
    with Wire([*CLI, "serve", workshop.__file__], modern=True) as wire:
        wire.modern = False
        assert wire.request("initialize", **HELLO)["error"]["code"] == -32022


@pytest.mark.slow
def test_the_sdk_loads_while_the_caller_is_silent_and_tells_what_changed_meanwhile(script):
    command = script("""
        class ChangeWhileLoading:
            def find_spec(self, name, *_):
                if name == "mcp":
                    tools.add(tool(name="late")(lambda: 1))

        sys.meta_path.insert(0, ChangeWhileLoading())
        tools = Toolset([add])
        ToolServer(tools).run()
    """)
    with Wire(command) as wire:
        assert wire.read() == {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
        assert list(wire.tools()) == ["add", "late"] and wire.heard == []


@pytest.mark.slow
def test_an_sdk_that_loads_slowly_is_not_taken_for_a_stuck_tool(script):
    command = script("""
        import time
        from mcpbridge.server import main_loop

        class SlowSDK:
            def find_spec(self, name, *_):
                if name == "mcp":
                    time.sleep(2)

        main_loop._STUCK_SECONDS = 1
        sys.meta_path.insert(0, SlowSDK())
        ToolServer([add]).run()
    """)
    assert text(replies(run(*command, input=lines(ADD)))[1]) == "3"


@pytest.mark.slow
def test_nor_does_it_use_up_the_time_that_a_gateway_gives_its_servers(script, mirror, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"mcpServers": {"a": mirror(hello={"instructions": "Mind."})}}))
    command = script(f"""
        import time
        from mcpbridge import open_gateway

        class SlowSDK:
            def find_spec(self, name, *_):
                if name == "mcp_types":
                    time.sleep(5)

        sys.meta_path.insert(0, SlowSDK())
        ToolServer(open_gateway({str(config)!r}).tools).run()
    """)
    with Wire(command) as wire:
        assert wire.handshake["result"]["instructions"] == "Mind." and "a__seen" in wire.tools()


@pytest.mark.slow
def test_a_slow_lifespan_is_waited_for_while_the_sdk_loads(script):
    command = script("""
        import asyncio

        async def lifespan():
            while "mcpbridge.server.stdio" not in sys.modules:
                await asyncio.sleep(0.01)
            yield

        ToolServer([add], lifespan=lifespan).run()
    """)
    assert [reply["id"] for reply in replies(run(*command, input=lines(LIST, ADD)))] == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "told"), [("lifespan=lifespan", "no database"), ("state_keys=['short']", "MCPBRIDGE_STATE_KEYS")]
)
def test_a_server_that_cannot_start_answers_nothing(script, options, told):
    command = script(f"""
        async def lifespan():
            raise OSError("no database")
            yield

        ToolServer([add], {options}).run()
    """)
    done = run(*command, input=lines(LIST))
    assert (done.returncode, done.stdout) == (1, "") and told in done.stderr


@pytest.mark.slow
def test_a_listing_that_the_protocol_does_not_allow_is_refused_as_later(script):
    command = script("""
        add.annotations = {"readOnlyHint": [1]}
        ToolServer([add]).run()
    """)
    assert replies(run(*command, input=lines(LIST)))[1]["error"]["message"] == "Handler returned an invalid result"


@pytest.mark.slow
def test_a_traced_server_has_a_span_for_each_request(script):
    command = script("""
        async def lifespan():
            from opentelemetry import trace
            from opentelemetry.sdk.trace import TracerProvider, export

            provider = TracerProvider()
            exporter = export.ConsoleSpanExporter(formatter=lambda span: f"span {span.name}\\n")
            provider.add_span_processor(export.SimpleSpanProcessor(exporter))
            trace.set_tracer_provider(provider)
            yield

        ToolServer([add], lifespan=lifespan).run()
    """)
    spans = re.findall(r"^span (\S+)", run(*command, input=lines(LIST)).stderr, re.MULTILINE)
    assert (spans.count("initialize"), spans.count("tools/list")) == (1, 1)


@pytest.mark.slow
@pytest.mark.posix
def test_a_signal_while_the_sdk_loads_ends_the_server_cleanly(script):
    command = script(f"""
        import os

        class SignalWhileLoading:
            def find_spec(self, name, *_):
                if name == "mcp":
                    os.kill(os.getpid(), {int(signal.SIGTERM)})

        async def lifespan():
            yield
            print("closed")

        sys.meta_path.insert(0, SignalWhileLoading())
        ToolServer([add], lifespan=lifespan).run()
    """)
    with Wire(command) as wire:
        assert wire.process.wait(30) == 0
        assert (wire.stderr, wire.process.stdout.read()) == ("closed\n", b"")
