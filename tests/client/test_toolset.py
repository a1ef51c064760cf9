import asyncio
import json
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpbridge import (
    ImageContent,
    MCPConnectionError,
    MCPTool,
    MCPToolNotFoundError,
    MCPToolset,
    SSEServerInfo,
    State,
    StdioServerInfo,
    StreamableHttpServerInfo,
    ToolArgumentError,
    ToolCall,
    ToolConnectionError,
    ToolInvocationError,
    ToolInvoker,
    ToolServer,
    ToolTimeoutError,
    from_dict,
    tool,
)
from tests.support.processes import alive, eventually, free_port


@tool
def local() -> str:
    return "here"


def through_json(saved):
    return from_dict(json.loads(json.dumps(saved.to_dict())), allowed_modules=["builtins"])


def test_nothing_starts_before_warm_up(connect, rogue):
    tools = connect()
    both = tools + local
    assert tools and both and repr(tools) and repr(both)
    through_json(tools)
    ToolInvoker(both), ToolServer(both)
    assert rogue.events("start") == []


def test_racing_threads_and_tasks_start_one_server(connect, rogue):
    tools = connect("--slow-start", 0.2)

    async def race():
        await asyncio.gather(*(tools.warm_up_async() for _ in range(5)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: asyncio.run(race()) if n % 2 else tools.warm_up(), range(8)))
    assert len(rogue.events("start")) == 1


def test_reading_warms_up_and_reads_every_page(connect):
    assert len(connect("--page", 5)) == 12


def test_the_saved_form_is_the_endpoint_and_options_only(connect):
    tools = connect(exclude=["crash"], prefix="r", rename={"add": "plus"}, outputs_to_string={"add": {"handler": repr}})
    before = tools.to_dict()
    tools.warm_up()
    assert tools.to_dict() == before
    assert "picture" not in json.dumps(before)
    with through_json(tools) as restored:
        assert restored.to_dict() == before
        assert restored["r__plus"].invoke(a=1, b=2) == "3"
        assert "r__crash" not in restored


def test_loading_never_connects_even_if_the_original_did(connect, rogue):
    tools = connect(eager_connect=True)
    assert through_json(tools).to_dict() == tools.to_dict()
    assert len(rogue.events("start")) == 1


def test_a_failed_warm_up_can_be_retried(connect, rogue, monkeypatch):
    tools = connect(rogue.endpoint(env={"COLOUR": "${LATE_COLOUR}"}))
    with pytest.raises(MCPConnectionError, match="LATE_COLOUR is not set"):
        tools.warm_up()
    monkeypatch.setenv("LATE_COLOUR", "red; $(id)")
    assert tools["env"].invoke(name="COLOUR") == "red; $(id)"


def test_a_server_that_exits_is_reported_with_its_code_and_stderr(connect):
    with pytest.raises(MCPConnectionError, match=r"(?s)exited with code 37.*WEATHER_KEY is not set"):
        connect("--die-on-start").warm_up()


def test_a_server_that_hangs_is_reported_and_ended(connect, rogue):
    with pytest.raises(MCPConnectionError, match=r"did not answer within 0\.5 s.*connection_timeout"):
        connect("--slow-start", 30, connection_timeout=0.5).warm_up()
    assert not rogue.running()


@pytest.mark.parametrize(
    ("endpoint", "cause"),
    [
        (StdioServerInfo("no-such-program"), "'no-such-program' was not found on PATH"),
        (StdioServerInfo("npx -y thing"), "Put its arguments in args"),
        (StdioServerInfo(__file__), "is not executable"),
        (StdioServerInfo(sys.executable, cwd="/no/such/folder"), "working folder /no/such/folder does not exist"),
        (StdioServerInfo(sys.executable, ["a\0b"]), "cannot be started"),
    ],
)
def test_a_program_that_cannot_start_is_explained(connect, endpoint, cause):
    with pytest.raises(MCPConnectionError, match=cause):
        connect(endpoint).warm_up()


@pytest.mark.parametrize("kind", [StreamableHttpServerInfo, SSEServerInfo])
def test_http_failures_name_the_status_or_the_refusal(connect, rogue, kind):
    port = free_port()
    tools = connect(kind(f"http://127.0.0.1:{port}/mcp"))
    with pytest.raises(MCPConnectionError, match="cannot be reached"):
        tools.warm_up()
    rogue.http(port, "--status", 401)
    with pytest.raises(MCPConnectionError, match="HTTP 401 Unauthorized"):
        tools.warm_up()


def test_a_missing_named_tool_suggests_a_near_one(connect, rogue):
    with pytest.raises(MCPToolNotFoundError, match="Did you mean 'echo'"):
        connect(tool_names=["ecko"]).warm_up()
    assert not rogue.running()


def test_duplicate_names_among_lazy_parts_are_raised_at_warm_up(connect):
    both = connect() + connect()
    with pytest.raises(ValueError, match="Duplicate names"):
        both.warm_up()


def test_the_parts_of_a_sum_warm_up_together(connect):
    parts = [connect("--slow-start", 1, prefix=f"p{n}") for n in range(4)]
    started = time.monotonic()
    assert len(parts[0] + parts[1:]) == 48
    assert time.monotonic() - started < 3.5


def test_results_are_plain_values(connect):
    tools = connect("--banner")
    assert tools["echo"].invoke(text="hi") == "hi"
    assert tools["structured"].invoke() == {"n": 3}
    assert isinstance(tools["picture"].invoke()[0], ImageContent)
    assert tools["flood"].invoke() == "flooded"
    with pytest.raises(ToolInvocationError, match="the disk is full"):
        tools["fail"].invoke()


def test_bad_arguments_never_reach_the_server(connect, rogue):
    tools = connect()
    with pytest.raises(ToolArgumentError, match='"b" is a required property'):
        tools["add"].invoke(a=1)
    assert tools["add"].invoke(a="1", b=2) == "3"
    assert rogue.events("call") == ["add"]


def test_bad_definitions_cost_only_themselves(connect, caplog):
    odd = [
        {"name": "typo", "inputSchema": {"type": "object", "properties": {"x": {"type": "strnig"}}}},
        {"name": 7, "inputSchema": {"type": "object"}},
        {"name": "list_root", "inputSchema": {"type": "array"}},
        "nonsense",
        {"name": "echo", "inputSchema": {"type": "object"}},
        {"name": "bare"},
        {"name": "old", "inputSchema": {"type": "object", "properties": {"p": {"items": [{"type": "integer"}]}}}},
        {"name": "loop", "inputSchema": {"type": "object", "properties": {"p": {"$ref": "#/properties/p"}}}},
        {"name": "outside", "inputSchema": {"type": "object", "properties": {"p": {"$ref": "http://127.0.0.1:1/s"}}}},
    ]
    tools = connect("--extra", json.dumps(odd))
    assert [each.name for each in tools][12:] == ["bare", "old", "loop", "outside"]
    assert [json.loads(tools[name].invoke(p=[1]))[1] for name in ("old", "loop", "outside")] == [{"p": [1]}] * 3
    assert len([each for each in caplog.messages if "Skipped the tool" in each]) == 5


def test_a_crash_fails_that_call_once_and_the_next_reconnects(connect, rogue):
    tools = connect()
    with pytest.raises(ToolConnectionError, match="may have run: it exited with code 7"):
        tools["crash"].invoke()
    assert tools["echo"].invoke(text="back") == "back"
    assert rogue.events("call").count("crash") == 1


def test_only_a_tool_named_for_retry_is_sent_again(connect, rogue):
    with pytest.raises(ToolConnectionError):
        connect(retry=["crash"])["crash"].invoke()
    assert rogue.events("call") == ["crash"] * 3


def test_a_crash_loop_backs_off(connect):
    tools, started = connect("--die-on-start"), time.monotonic()
    for _ in range(5):
        with pytest.raises(MCPConnectionError):
            tools.warm_up()
    assert time.monotonic() - started > 0.1 + 0.2 + 0.4


def test_a_server_killed_while_idle_is_restarted_and_its_children_end(connect, rogue):
    echo = connect("--child")["echo"]
    server, child = rogue.running()
    os.kill(server, signal.SIGKILL)
    assert eventually(lambda: not alive(child))
    assert echo.invoke(text="back") == "back"


def test_an_http_restart_is_invisible_to_concurrent_calls(connect, rogue):
    port = free_port()
    first = rogue.http(port)
    echo = connect(StreamableHttpServerInfo(f"http://127.0.0.1:{port}/mcp"))["echo"]
    first.kill()
    first.wait()
    with pytest.raises(ToolConnectionError, match="did not run: it cannot be reached"):
        echo.invoke(text="lost")
    rogue.http(port)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: echo.invoke(text=text), "abcd")) == list("abcd")
    assert rogue.events("call") == ["echo"] * 4


def test_a_call_cut_off_over_http_is_not_repeated(connect, rogue):
    port = free_port()
    rogue.http(port)
    with pytest.raises(ToolConnectionError, match="may have run"):
        connect(StreamableHttpServerInfo(f"http://127.0.0.1:{port}/mcp"))["crash"].invoke()
    assert rogue.events("call") == ["crash"]


def test_a_timeout_and_a_cancellation_reach_the_server(connect, rogue):
    sleep = connect(invocation_timeout=0.5)["sleep"]
    with pytest.raises(ToolTimeoutError, match=r"timed out after 0\.5 s"):
        sleep.invoke(seconds=20)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(sleep.invoke_async(seconds=20), 0.2))
    assert eventually(lambda: len(rogue.events("cancel")) == 2)
    assert sleep.invoke(seconds=0) == "awake"


def test_async_calls_overlap_without_a_thread_each(connect, rogue):
    sleep, threads = connect()["sleep"], threading.active_count()

    async def main():
        calls = asyncio.gather(*(sleep.invoke_async(seconds=1) for _ in range(100)))
        await asyncio.sleep(0.5)
        assert threading.active_count() <= threads + 2
        assert sleep.invoke(seconds=0) == "awake"
        return await calls

    assert asyncio.run(asyncio.wait_for(main(), 20)) == ["awake"] * 100
    assert len(rogue.events("start")) == 1


def test_a_changed_list_reaches_sums_and_invokers(connect):
    tools = connect()
    both = tools + local
    invoker = ToolInvoker(both)
    invoker.invoke([ToolCall("1", "grow")])
    assert eventually(lambda: "grown" in both)
    assert not invoker.invoke([ToolCall("2", "grown")])[0].is_error


@pytest.mark.parametrize("flag", ["--child", "--stubborn"])
def test_close_ends_the_whole_tree_and_use_reconnects(connect, rogue, flag):
    tools = connect(flag)
    echo = tools["echo"]
    tools.close()
    assert not rogue.running()
    assert echo.invoke(text="again") == "again"


def test_close_ends_a_child_that_left_the_process_group(connect, rogue, tmp_path):
    script = (
        "import os, subprocess, sys\n"
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)'], start_new_session=True)\n"
        f"open({str(rogue.log)!r}, 'a').write(f'child {{child.pid}}\\n')\n"
        "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    )
    with connect(StdioServerInfo(sys.executable, ["-c", script, *rogue.entry()["args"]])):
        assert len(rogue.running()) == 2
    assert not rogue.running()


def test_close_ends_a_warm_up_and_a_call_that_are_waiting(connect, rogue):
    starting, running = connect("--slow-start", 30), connect()
    with ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(starting.warm_up), pool.submit(running["sleep"].invoke, seconds=30)]
        assert eventually(lambda: len(rogue.running()) == 2 and rogue.events("call"))
        starting.close(), running.close()
        assert ["was closed" in str(each.exception(10)) for each in waits] == [True, True]
    assert not rogue.running()


def test_options_shape_what_a_model_sees(connect, caplog):
    tools = connect(
        include=["add", "ec*", "envv"],
        descriptions={"echo": "Say it."},
        fixed_arguments={"add": {"b": 10}},
        inputs_from_state={"echo": {"motto": "text"}},
        outputs_to_state={"add": {"sum": {}}},
    )
    state = State({"motto": "onward"})
    calls = [ToolCall("1", "add", {"a": 1, "b": 99}), ToolCall("2", "echo", {"text": "mine"}), ToolCall("3", "crash")]
    assert [each.text[:8] for each in ToolInvoker(tools).invoke(calls, state)] == ["11", "onward", "There is"]
    assert [list(each.parameters["properties"]) for each in tools] == [["a"], []]
    assert (state["sum"], tools["echo"].description) == ("11", "Say it.")
    assert "'envv', which matches no tool. Did you mean 'env'?" in caplog.text


def test_a_mapping_that_names_no_parameter_fails_the_warm_up(connect):
    with pytest.raises(ValueError, match="'txet', which does not exist"):
        connect(inputs_from_state={"echo": {"motto": "txet"}}).warm_up()


def test_a_misspelled_option_is_refused(rogue):
    with pytest.raises(TypeError, match="Did you mean 'exclude'"):
        MCPToolset(rogue.endpoint(), exlcude=["crash"])


def test_a_single_tool_is_lazy_and_saved_as_an_endpoint(connect, rogue):
    single = through_json(MCPTool("echo", rogue.endpoint(), "Mine."))
    ToolInvoker([single]), repr(single)
    assert rogue.events("start") == []
    with single:
        assert (single.description, single.parameters["required"]) == ("Mine.", ["text"])
        assert ToolInvoker([single]).invoke([ToolCall("1", "echo", {"text": "hi"})])[0].text == "hi"
    with through_json(connect(prefix="r", fixed_arguments={"add": {"b": 5}})["r__add"]) as picked:
        assert (picked.name, picked.invoke(a=1)) == ("r__add", "6")


def test_stderr_is_logged_under_the_servers_name(connect, caplog):
    with caplog.at_level(logging.INFO, "mcpbridge"), pytest.raises(MCPConnectionError):
        connect("--die-on-start", name="weather").warm_up()
    assert "[weather] WEATHER_KEY is not set" in caplog.messages
