"""SIGTERM, and `stop`, which it calls."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from mcpbridge import (
    Limits,
    MCPToolset,
    SSEServerInfo,
    StreamableHttpServerInfo,
    ToolInvocationError,
    ToolServer,
    Toolset,
    tool,
)
from tests.support.processes import CLI, eventually, free_port, listener
from tests.support.serving import serving
from tests.support.wire import HTTP, envelope, failed, post, text

SLOW_TOOLS = """
import asyncio, pathlib
from mcpbridge import tool

@tool
async def wait(started: str, until: str) -> str:
    pathlib.Path(started).touch()
    while not pathlib.Path(until).exists():
        await asyncio.sleep(0.01)
    return "finished"
"""
MOUNTED = """
from fastapi import FastAPI
from mcpbridge import Limits, ToolServer

tools = ToolServer([wait], limits=Limits(shutdown_seconds=60)).asgi_app()
app = FastAPI(lifespan={lifespan})
app.mount("/tools", tools)

@app.middleware("http")
async def passing(request, call_next):
    return await call_next(request)
"""
WAYS = [
    (kind, path, era)
    for kind, path in ((StreamableHttpServerInfo, "/mcp"), (SSEServerInfo, "/sse"))
    for era in ("auto", "legacy")
]


class Held:
    def __init__(self, seconds):
        self.began, self.ended, self.release = [], [], threading.Event()

        @tool
        async def hold(size: int) -> str:
            self.began.append(size)
            try:
                while not self.release.is_set():
                    await asyncio.sleep(0.01)
                return "x" * size
            finally:
                self.ended.append(size)

        self.server = ToolServer([hold], limits=Limits(shutdown_seconds=seconds))

    def stop(self, base):
        self.server.stop()
        assert eventually(lambda: HTTP.get(f"{base}/health").status_code == 503)


def test_new_calls_are_refused_while_those_in_flight_deliver_large_answers():
    held = Held(60)
    with serving(held.server) as base, ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        tools = [stack.enter_context(MCPToolset(kind(base + path), protocol=era))["hold"] for kind, path, era in WAYS]
        calls = [pool.submit(each.invoke, size=8_000_000) for each in tools]
        assert eventually(lambda: len(held.began) == 4)
        held.stop(base)
        for each in tools:
            with pytest.raises(ToolInvocationError, match="shutting down"):
                each.invoke(size=1)
        assert HTTP.get(f"{base}/sse").status_code == 503
        held.release.set()
        assert [len(call.result()) for call in calls] == [8_000_000] * 4


def test_a_request_while_the_tools_close_is_refused_and_starts_nothing():
    class Slow(Toolset):
        def warm_up(self):
            seen.append("warmed")

        def close(self):
            seen.append(HTTP.delete(f"{base}/mcp").status_code)

    seen = []
    with serving(Slow()) as base:
        pass
    assert seen == ["warmed", 503]


def test_at_the_deadline_calls_are_cancelled_and_their_callers_told(caplog):
    held = Held(0.1)
    with serving(held.server) as base, ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        tools = [stack.enter_context(MCPToolset(kind(base + path), protocol=era))["hold"] for kind, path, era in WAYS]
        calls = []
        for count in (4, 8):  # the second of each takes the fast path
            calls += [pool.submit(each.invoke, size=1) for each in tools]
            assert eventually(lambda count=count: len(held.began) == count)
        held.server.stop()
        for call in calls:
            with pytest.raises(ToolInvocationError, match=r"may have (partly )?run"):
                call.result(20)
    assert len(held.ended) == 8
    assert [
        each.getMessage() for each in caplog.records if each.name.startswith("uvicorn.e") and each.levelno > 20
    ] == []


@pytest.mark.slow
def test_a_caller_who_reads_slowly_still_gets_the_whole_answer():
    held, size = Held(60), 20_000_000
    params = {"name": "hold", "arguments": {"size": size}, "_meta": envelope()}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    request = (
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAccept: application/json, text/event-stream\r\n"
        "Content-Type: application/json\r\nMCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\n"
        f"Mcp-Name: hold\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    with serving(held.server) as base, socket.create_connection(("127.0.0.1", int(base.rpartition(":")[2]))) as slow:
        slow.sendall(request.encode())
        assert eventually(lambda: held.began)
        held.stop(base)
        held.release.set()
        time.sleep(3)  # the slowness under test
        assert b"".join(iter(lambda: slow.recv(1 << 20), b"")).count(b"x") >= size


@pytest.mark.slow
def test_sigterm_lets_http_calls_finish_within_the_deadline(tmp_path, connect):
    (target := tmp_path / "slow.py").write_text(SLOW_TOOLS)
    port, go = free_port(), tmp_path / "go"
    base = f"http://127.0.0.1:{port}"
    command = [*CLI, "serve", target, "--transport", "http", "--port", port, "--shutdown-seconds", 5]
    with listener(command, port, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(12) as pool:
        tools = [connect(kind(base + path), protocol=era)["wait"] for kind, path, era in WAYS]
        for each in tools:  # so that the next calls take the fast path, where there is one
            each.invoke(started=str(target), until=str(target))
        quick, stuck = (
            [
                pool.submit(each.invoke, started=str(tmp_path / f"started-{until}-{n}"), until=str(tmp_path / until))
                for n, each in enumerate(tools)
            ]
            for until in ("go", "never")
        )
        assert eventually(lambda: len(list(tmp_path.glob("started-*"))) == 8)
        server.send_signal(signal.SIGTERM)
        assert eventually(lambda: HTTP.get(f"{base}/health").status_code == 503)
        assert post(f"{base}/mcp", "tools/list").status_code == 503
        go.touch()
        assert [call.result(20) for call in quick] == ["finished"] * 4
        assert server.wait(20) == 0
        assert all(isinstance(call.exception(20), ToolInvocationError) for call in stuck)
        entries = [line.partition(" ")[2] for line in server.stderr.read().splitlines()]
        assert entries == [f"INFO Serving mcpbridge at {base}/mcp"]


@pytest.mark.slow
@pytest.mark.parametrize(("lifespan", "ending"), [("tools.lifespan", signal.SIGTERM), ("None", signal.SIGINT)])
def test_mounted_under_uvicorn_a_signal_lets_calls_finish_and_ends_the_host(tmp_path, connect, lifespan, ending):
    (tmp_path / "site_app.py").write_text(SLOW_TOOLS + MOUNTED.format(lifespan=lifespan))
    port, go = free_port(), tmp_path / "go"
    base = f"http://127.0.0.1:{port}/tools"
    command = [sys.executable, "-m", "uvicorn", "site_app:app", "--port", port, "--log-level", "warning"]
    with listener(command, port, cwd=tmp_path, stderr=subprocess.PIPE) as host, ThreadPoolExecutor(4) as pool:
        tools = [connect(kind(base + path), protocol=era)["wait"] for kind, path, era in WAYS]
        calls = [
            pool.submit(each.invoke, started=str(tmp_path / f"started-{n}"), until=str(go))
            for n, each in enumerate(tools)
        ]
        assert eventually(lambda: len(list(tmp_path.glob("started-*"))) == 4)
        host.send_signal(ending)
        assert eventually(lambda: HTTP.get(f"{base}/health").status_code == 503)
        time.sleep(1)  # the host's event streams look for a signal twice a second
        go.touch()
        assert [call.result(20) for call in calls] == ["finished"] * 4
        assert host.communicate(timeout=20)[1] == b""


@pytest.mark.slow
def test_sigterm_lets_stdio_calls_finish_within_the_deadline(tmp_path, serve):
    wire = serve(SLOW_TOOLS, "--shutdown-seconds", "4")
    for until in ("never", "go"):
        arguments = {"started": str(tmp_path / f"started-{until}"), "until": str(tmp_path / until)}
        wire.send("tools/call", name="wait", arguments=arguments)
        assert eventually((tmp_path / f"started-{until}").exists)
    wire.process.send_signal(signal.SIGTERM)
    assert eventually(lambda: failed(wire.call("wait", started=str(tmp_path / "late"), until=str(tmp_path))))
    (tmp_path / "go").touch()
    assert text(wire.receive()) == "finished"
    assert wire.process.wait(20) == 0
    assert wire.stderr == ""
