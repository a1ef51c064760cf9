"""Past each limit the refusal names it, memory stays bounded and other callers go on. test_stdio.py has stdio's."""

import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import reduce

import httpx_sse
import psutil
import pytest

from mcpbridge import (
    Limits,
    MCPToolset,
    SSEServerInfo,
    StdioServerInfo,
    StreamableHttpServerInfo,
    Tool,
    ToolInvocationError,
    tool,
)
from tests.support import workshop
from tests.support.processes import CLI, eventually, free_port, listener
from tests.support.serving import serving
from tests.support.wire import HTTP, INITIALIZE, envelope, post, text

WAYS = [("/mcp", "auto"), ("/mcp", "legacy"), ("/sse", "auto"), ("/sse", "legacy")]
MEGABYTE = 1024 * 1024
take = Tool("take", "Takes anything.", {"type": "object"}, lambda **arguments: "taken")


def caller(base, path, protocol, **options):
    kind = SSEServerInfo if path == "/sse" else StreamableHttpServerInfo
    return MCPToolset(kind(base + path), protocol=protocol, **options)


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth - 2), [])  # the arguments themselves are one level


class Hold:
    def __init__(self):
        self.held, self.release = [], threading.Event()

        @tool
        def hold() -> str:
            self.held.append(1)
            assert self.release.wait(60)
            return "released"

        self.tool = hold


@pytest.fixture(scope="module")
def small():
    hold = Hold()
    with serving([take, hold.tool], limits=Limits(max_message_bytes=100_000, max_depth=20, max_calls=3)) as base:
        yield base, hold


@pytest.fixture
def hold(small):
    hold = small[1]
    hold.held.clear()
    hold.release.clear()
    yield hold
    hold.release.set()


@pytest.mark.parametrize("way", WAYS, ids="-".join)
def test_a_large_or_deep_call_is_refused_by_name_and_costs_its_connection_nothing(small, hold, way):
    past = [("x" * 300_000, "100000 .max_message_bytes"), *((nested(n), "20 .max_depth") for n in (21, 220))]
    with caller(small[0], *way) as tools, ThreadPoolExecutor(1) as pool:
        sibling = pool.submit(tools["hold"].invoke)
        assert eventually(lambda: hold.held)
        for value, limit in past:
            with pytest.raises(ToolInvocationError, match=f"The limit is {limit}"):
                tools["take"].invoke(value=value)
        assert tools["take"].invoke(value=nested(20), filler="x" * 99_000) == "taken"
        hold.release.set()
        assert sibling.result() == "released"


@pytest.mark.parametrize("way", WAYS, ids="-".join)
def test_a_large_answer_from_an_upstream_is_refused_by_name_and_the_next_call_works(way):
    with serving([workshop.big]) as base, caller(base, *way, max_message_bytes=100_000) as tools:
        with pytest.raises(ToolInvocationError, match="max_message_bytes"):
            tools["big"].invoke(size=300_000)
        assert tools["big"].invoke(size=1) == "x"


def test_calls_past_the_limit_are_refused_by_name_while_the_others_finish(small, hold):
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        callers = [stack.enter_context(caller(small[0], *way)) for way in WAYS]
        for tools in callers:  # so that the next take the fast path
            tools["take"].invoke()
        calls = [pool.submit(tools["hold"].invoke) for tools in callers[:3]]
        assert eventually(lambda: len(hold.held) == 3)
        for tools in callers:
            with pytest.raises(ToolInvocationError, match=r"3 \(max_calls, --max-calls\)"):
                tools["take"].invoke()
        assert post(f"{small[0]}/mcp", "tools/list").json()["result"]["tools"]
        hold.release.set()
        assert [call.result() for call in calls] == ["released"] * 3
        assert [tools["take"].invoke() for tools in callers] == ["taken"] * 4


def test_on_sse_a_refusal_finds_its_request_by_an_id_at_the_end_and_an_answer_is_not_answered(small):
    large = {"name": "take", "arguments": {"value": "x" * 300_000}}
    with httpx_sse.connect_sse(HTTP, "GET", f"{small[0]}/sse") as source:
        events = source.iter_sse()
        url = small[0] + next(events).data
        assert HTTP.post(url, json={"jsonrpc": "2.0", "id": 6, "result": large}).status_code == 413
        assert HTTP.post(url, json={"method": "tools/call", "params": large, "jsonrpc": "2.0", "id": 7}).is_success
        refused = next(events).json()
        assert (refused["id"], "max_message_bytes" in refused["error"]["message"]) == (7, True)


def test_subscription_streams_past_the_limit_are_refused_until_one_closes():
    wanted = {"notifications": {"toolsListChanged": True}}
    listen = {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": {"_meta": envelope(), **wanted}}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "subscriptions/listen"}

    def opens():
        with HTTP.stream("POST", f"{base}/mcp", json=listen, headers=headers) as response:
            return "acknowledged" in next(line for line in response.iter_lines() if "{" in line)

    with serving([take], limits=Limits(max_sessions=1)) as base:
        with caller(base, "/mcp", "auto") as tools:
            assert "1 (max_sessions" in post(f"{base}/mcp", "subscriptions/listen", wanted).text
            assert tools["take"].invoke() == "taken"
        assert eventually(opens)


@pytest.mark.parametrize("limit", [{"max_calls": 0}, {"max_depth": 151}, {"shutdown_seconds": float("nan")}])
def test_a_limit_that_cannot_hold_is_named(limit):
    with pytest.raises(ValueError, match=next(iter(limit))):
        Limits(**limit)


@pytest.mark.slow
def test_memory_stays_bounded_under_floods_past_the_limits():
    port = free_port()
    base = f"http://127.0.0.1:{port}"
    command = [*CLI, "serve", workshop.__file__, "--transport", "http", "--port", port, "--max-sessions", 20]

    def large_call():
        yield b'{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"echo","arguments":{"text":"'
        for _ in range(300):
            yield b"x" * MEGABYTE
            peak.append(process.memory_info().rss)
        yield b'"}}}'

    def add():
        return text(post(f"{base}/mcp", "tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}}).json())

    with listener(command, port) as server, httpx_sse.connect_sse(HTTP, "GET", f"{base}/sse") as source:
        process, events = psutil.Process(server.pid), source.iter_sse()
        assert add() == "3"
        peak = [process.memory_info().rss]
        assert "33554432 (max_message_bytes" in HTTP.post(f"{base}/mcp", content=large_call()).text
        HTTP.post(base + next(events).data, content=large_call())
        assert "33554432 (max_message_bytes" in json.loads(next(events).data)["error"]["message"]
        statuses = [HTTP.post(f"{base}/mcp", json=INITIALIZE).status_code for _ in range(300)]
        assert statuses == [200] * 19 + [503] * 281
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n{")
            assert add() == "3"
        assert max(*peak, process.memory_info().rss) - peak[0] < 100 * MEGABYTE


@pytest.mark.slow
@pytest.mark.parametrize("upstream", [("stdio", "auto"), ("stdio", "legacy"), *WAYS], ids="-".join)
def test_8_mb_cross_a_gateway_both_ways_on_every_transport_in_both_eras(upstream):
    large = "é" + "x" * 8_000_000
    with ExitStack() as stack:
        if upstream[0] == "stdio":
            endpoint = StdioServerInfo(sys.executable, [*CLI[1:], "serve", workshop.__file__])
            relayed = MCPToolset(endpoint, protocol=upstream[1])
        else:
            relayed = caller(stack.enter_context(serving([workshop.echo])), *upstream)
        gateway = stack.enter_context(serving(relayed))
        for way in WAYS:
            with caller(gateway, *way) as tools:
                assert tools["echo"].invoke(text=large) == large
