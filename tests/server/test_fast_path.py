"""Streams and sessions over HTTP, and the connections to a server that answers in streams."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpbridge import Context, Limits, MCPToolset, StreamableHttpServerInfo, tool
from mcpbridge.server import channel
from mcpbridge.server.fast_path import FastPath
from mcpbridge.server.http.connections import HttpConnection
from tests.support.serving import serving
from tests.support.wire import HTTP, envelope, events_of, open_session, post, text

BURST = 3000
NUMBERS = [str(number) for number in range(BURST)]
began, ended = threading.Event(), threading.Event()


@tool
async def chunks(count: int = BURST):
    for number in range(count):
        yield str(number)


@tool
def logs(context: Context) -> str:
    for number in NUMBERS:
        context.log(number)
    return "".join(NUMBERS)


@tool
async def wait(seconds: float) -> str:
    began.set()
    try:
        await asyncio.sleep(seconds)
    finally:
        ended.set()
    return "waited"


@pytest.fixture(scope="module")
def url():
    with serving([chunks, logs, wait]) as url:
        yield f"{url}/mcp"


def call(name, meta=None, **arguments):
    params = {"name": name, "arguments": arguments, "_meta": {"progressToken": 1, **(meta or {})}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def said(messages):
    return [each["params"].get("message") or each["params"]["data"] for each in messages]


@pytest.mark.parametrize("path", ["fast", pytest.param("sdk", marks=pytest.mark.slow)])
@pytest.mark.parametrize("modern", [False, True], ids=["old", "new"])
@pytest.mark.parametrize("name", ["chunks", "logs"])
def test_a_prompt_reader_gets_the_whole_of_a_burst(url, name, modern, path, monkeypatch):
    if path == "sdk":
        monkeypatch.setattr(FastPath, "admit", lambda *_: None)
    if modern:
        message = call(name, {**envelope(), "io.modelcontextprotocol/logLevel": "debug"})
        response = post(url, "tools/call", message["params"])
    else:
        response = HTTP.post(url, json=call(name), headers=open_session(url))
    *notifications, reply = events_of(response)
    assert said(notifications) == NUMBERS
    assert text(reply) == "".join(NUMBERS)


def test_past_the_limit_notifications_are_dropped_and_the_answer_is_not(url, monkeypatch):
    monkeypatch.setattr(channel, "_MOST_UNSENT_BYTES", 10_000)
    *notifications, reply = events_of(HTTP.post(url, json=call("chunks"), headers=open_session(url)))
    assert 10 < len(notifications) < 100
    assert text(reply) == "".join(NUMBERS)


@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_only_its_own_session_ends_a_call(url, how):
    def end(session):
        if how == "delete":
            return HTTP.delete(url, headers=session)
        message = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "1"}}
        return HTTP.post(url, json=message, headers=session)

    began.clear(), ended.clear()
    own, other = open_session(url), open_session(url)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(HTTP.post, url, json=call("wait", seconds=20), headers=own)
        assert began.wait(10)
        assert end(other).is_success
        assert not ended.wait(0.05)
        assert end(own).is_success
        assert running.result().json()["error"]["code"] == -32800
    assert HTTP.post(url, json=call("wait", seconds=0), headers=own).status_code == (404 if how == "delete" else 200)


@pytest.mark.slow
def test_a_session_expires_when_idle_and_not_during_a_call():
    with serving([wait], limits=Limits(session_idle_seconds=1, max_sessions=1)) as base:
        url = f"{base}/mcp"
        session = open_session(url)
        for seconds in (1.5, 0):
            assert text(HTTP.post(url, json=call("wait", seconds=seconds), headers=session).json()) == "waited"
        time.sleep(1.5)
        assert HTTP.post(url, json=call("wait", seconds=0), headers=session).status_code == 404
        assert open_session(url)  # its place is free again


def test_an_answer_in_a_stream_does_not_cost_the_client_its_connection(url, monkeypatch):
    def noting(self, transport):
        opened.append(self)
        connection_made(self, transport)

    opened, connection_made = [], HttpConnection.connection_made
    monkeypatch.setattr(HttpConnection, "connection_made", noting)
    monkeypatch.setattr(FastPath, "admit", lambda *_: None)  # the SDK answers a session in streams
    with MCPToolset(StreamableHttpServerInfo(url), protocol="legacy") as tools:
        assert [tools["chunks"].invoke(count=2) for _ in range(20)] == ["01"] * 20
    assert len(opened) < 10
