import asyncio
import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from httpx_sse import connect_sse

from mcpbridge import (
    ConfigError,
    Context,
    Limits,
    MCPToolset,
    SSEServerInfo,
    State,
    StreamableHttpServerInfo,
    load_toolset,
    tool,
)
from mcpbridge.server.http import reply
from tests.support import workshop
from tests.support.processes import eventually
from tests.support.serving import serving
from tests.support.wire import HTTP, INITIALIZE, envelope, post, text

ADD = {"name": "add", "arguments": {"a": 1, "b": 2}}


@pytest.fixture(scope="module")
def url():
    allowed = {"allowed_hosts": ["*.team.example"], "allowed_origins": ["https://app.example"]}
    with serving(load_toolset(workshop.__file__), http=allowed, limits=Limits(max_message_bytes=100_000)) as url:
        yield url


def test_it_listens_on_loopback_and_both_spellings_answer_without_a_redirect(url):
    assert url.startswith("http://127.0.0.1:")
    assert [text(post(url + path, "tools/call", ADD).json()) for path in ("/mcp", "/mcp/")] == ["3", "3"]
    assert "/mcp" in HTTP.get(url).json()["error"]["message"]


@pytest.mark.parametrize("path", ["/mcp", "/sse", "/messages/"])
@pytest.mark.parametrize(
    ("header", "status", "flag"),
    [
        ({"Host": "other.example"}, 421, "--allow-host"),
        ({"Host": "localhost.other.example"}, 421, "--allow-host"),
        ({"Origin": "https://other.example"}, 403, "--allow-origin"),
        ({"Origin": "null"}, 403, "--allow-origin"),
    ],
)
def test_a_foreign_host_or_origin_is_refused_with_the_flag_that_allows_it(url, path, header, status, flag):
    response = HTTP.request("GET" if path == "/sse" else "POST", url + path, headers=header)
    assert (response.status_code, flag in response.text) == (status, True)


def test_allowed_hosts_and_origins_are_served(url):
    response = post(f"{url}/mcp", "tools/call", ADD, {"Host": "mcp.team.example:443", "Origin": "https://app.example"})
    assert (text(response.json()), response.headers["Access-Control-Allow-Origin"]) == ("3", "https://app.example")


def test_the_sse_stream_is_readable_by_an_independent_client(url):
    with httpx.Client(base_url=url) as client, connect_sse(client, "GET", "/sse") as source:
        events = source.iter_sse()
        endpoint = next(events)
        assert endpoint.event == "endpoint"
        client.post(endpoint.data, json=INITIALIZE)
        assert next(events).json()["result"]["capabilities"]["tools"] == {"listChanged": True}
        client.post(endpoint.data, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        client.post(endpoint.data, json={"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": ADD})
        answer = next(events)
        assert (answer.event, text(answer.json())) == ("message", "3")


@pytest.mark.parametrize("path", ["/mcp", "/messages/"])
def test_a_large_or_deep_body_is_refused_by_the_limits_name(url, path):
    assert "max_message_bytes" in HTTP.post(url + path, content=b" " * 100_001).text
    assert "max_message_bytes" in HTTP.post(url + path, content=(b" " * 1000 for _ in range(101))).text
    assert "max_depth" in HTTP.post(url + path, content=b"[" * 5000).text


def test_a_declared_gigabyte_is_refused_before_it_is_sent(url):
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=5) as connection:
        connection.sendall(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000000\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_sessions_past_the_limit_are_refused_while_others_go_on():
    with serving([workshop.add], limits=Limits(max_sessions=2)) as url:
        old = MCPToolset(StreamableHttpServerInfo(f"{url}/mcp"), protocol="legacy")
        with old, MCPToolset(SSEServerInfo(f"{url}/sse")):
            for refused in (HTTP.post(f"{url}/mcp", json=INITIALIZE), HTTP.get(f"{url}/sse")):
                assert (refused.status_code, "2 (max_sessions" in refused.text) == (503, True)
            assert old["add"].invoke(a=1, b=2) == 3
        assert eventually(lambda: HTTP.post(f"{url}/mcp", json=INITIALIZE).status_code == 200)


def test_a_message_that_arrives_as_its_session_ends_is_no_fault(caplog):
    def body():
        yield b'{"jsonrpc":"2.0","id":1,'
        source.response.close()
        yield b'"method":"ping"}'

    with serving([workshop.add]) as url, ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            with connect_sse(HTTP, "GET", f"{url}/sse") as source:
                events = source.iter_sse()
                sent = HTTP.post(url + next(events).data, content=body(), headers={"Content-Type": "application/json"})
                assert sent.status_code in (202, 404)
            session = {"Mcp-Session-Id": HTTP.post(f"{url}/mcp", json=INITIALIZE).headers["Mcp-Session-Id"]}
            pings = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in range(3)]
            racing = [pool.submit(HTTP.post, f"{url}/mcp", json=ping, headers=session) for ping in pings]
            assert HTTP.delete(f"{url}/mcp", headers=session).status_code == 200
            assert {each.result().status_code for each in racing} <= {200, 404, 500}
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR] == []


def test_a_slow_call_on_the_fast_path_keeps_its_connection_busy(url, monkeypatch):
    monkeypatch.setattr(reply, "_PING_SECONDS", 0.05)
    post(f"{url}/mcp", "tools/call", {"name": "nap", "arguments": {"seconds": 0}})
    response = post(f"{url}/mcp", "tools/call", {"name": "nap", "arguments": {"seconds": 0.4}})
    assert response.text.startswith(": ping")
    assert text(json.loads(response.text.rpartition("data: ")[2])) == "up"


@pytest.mark.parametrize("first", [0, 0.5, 1])
def test_progress_rises_when_a_tool_both_streams_and_counts(first):
    @tool
    def both(context: Context):
        for step in (first, 2, 3):
            context.progress(step, 3)
            yield from "ab"

    with serving([both]) as url:
        answer = post(f"{url}/mcp", "tools/call", {"name": "both", "_meta": {**envelope(), "progressToken": 1}})
    news = [json.loads(line[5:])["params"] for line in answer.text.splitlines() if "notifications/progress" in line]
    numbers = [each["progress"] for each in news]
    assert (len(numbers), numbers) == (9, sorted(set(numbers)))
    assert [each["progress"] for each in news if "total" in each] == pytest.approx([first, 2, 3])


def test_sync_tools_never_run_on_the_event_loop():
    @tool
    def where() -> bool:
        return asyncio._get_running_loop() is None and threading.current_thread().daemon

    with serving([where]) as url:
        assert [text(post(f"{url}/mcp", "tools/call", {"name": "where"}).json()) for _ in range(2)] == ["true"] * 2


@tool(inputs_from_state={"basket": "items"})
def put(item: str, items: list) -> list:
    items.append(item)
    return items


def test_each_call_gets_a_fresh_copy_of_the_state():
    with serving([put], state=State({"basket": ["egg"]})) as url:
        calls = [{"name": "put", "arguments": {"item": item, "items": ["forged"]}} for item in "ab"]
        assert [text(post(f"{url}/mcp", "tools/call", each).json()) for each in calls] == ['["egg","a"]', '["egg","b"]']


def test_a_required_hidden_parameter_without_a_value_fails_at_start():
    with pytest.raises(ConfigError, match="State key 'basket', which has no value"), serving([put]):
        pass
