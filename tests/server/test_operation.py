import asyncio
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from starlette.applications import Starlette

from mcpbridge import (
    Context,
    JWTAuth,
    MCPToolset,
    SSEServerInfo,
    StreamableHttpServerInfo,
    TokenAuth,
    ToolInvocationError,
    ToolServer,
    Toolset,
    tool,
)
from mcpbridge.server import health
from mcpbridge.server.http_listener import bind
from tests.support.issuer import Issuer
from tests.support.processes import CLI, ROOT, eventually, free_port, listener, run
from tests.support.serving import serving
from tests.support.wire import HTTP, failed, post, text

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
WAYS = [
    (kind, path, era)
    for kind, path in ((StreamableHttpServerInfo, "/mcp"), (SSEServerInfo, "/sse"))
    for era in ("auto", "legacy")
]


@tool
def confirm(context: Context) -> str:
    return context.elicit("Sure?").action


class Probed(Toolset):
    checks = 0
    closed = False

    async def health(self):
        self.checks += 1
        await asyncio.sleep(0.05)
        return {"database": {"ok": False, "error": "it is full"}}

    def close(self):
        self.closed = True


def test_health_follows_an_upstream_down_and_up_again(monkeypatch):
    monkeypatch.setattr(health, "FRESH_SECONDS", 0)
    port = free_port()
    upstream = MCPToolset(StreamableHttpServerInfo(f"http://127.0.0.1:{port}/mcp"), name="tracker")
    with ExitStack() as first:
        first.enter_context(serving([confirm], http={"port": port}))
        with serving(upstream) as base:
            report = HTTP.get(f"{base}/health").json()
            assert (report["status"], report["upstreams"]["tracker"]["tools"]) == ("ok", 1)
            first.close()
            report = HTTP.get(f"{base}/health").json()
            assert report["status"] == "degraded"
            assert "tracker" in report["upstreams"]["tracker"]["error"]
            with serving([confirm], http={"port": port}):
                assert eventually(lambda: HTTP.get(f"{base}/health").json()["status"] == "ok")


def test_health_gives_detail_only_to_a_caller_who_may_use_everything(monkeypatch):
    monkeypatch.setenv("ALL", "token-for-all")
    monkeypatch.setenv("SOME", "token-for-some")
    with serving(Probed(), auth=[TokenAuth("ALL"), TokenAuth("SOME", allow={"tools": ["a*"]})]) as base:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer token-for-some"}):
            assert HTTP.get(f"{base}/health", headers=headers).json() == {"status": "degraded"}
        assert "it is full" in HTTP.get(f"{base}/health", headers={"Authorization": "Bearer token-for-all"}).text


def test_health_shares_one_check_and_hides_detail_from_proxied_callers(monkeypatch):
    monkeypatch.setattr(health, "FRESH_SECONDS", 60)
    with serving(probed := Probed()) as base, ThreadPoolExecutor(8) as pool:
        assert all("it is full" in each.text for each in pool.map(HTTP.get, [f"{base}/health"] * 24))
        assert HTTP.get(f"{base}/health", headers={"X-Forwarded-For": "192.0.2.1"}).json() == {"status": "degraded"}
    assert probed.checks == 1


def test_sigterm_lets_http_calls_finish_within_the_deadline(tmp_path, connect):
    (target := tmp_path / "slow.py").write_text(SLOW_TOOLS)
    port, go = free_port(), tmp_path / "go"
    base = f"http://127.0.0.1:{port}"
    command = [*CLI, "serve", target, "--transport", "http", "--port", port, "--shutdown-seconds", 1.5]
    with listener(command, port, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(12) as pool:
        tools = [connect(kind(base + path), protocol=era)["wait"] for kind, path, era in WAYS]
        for each in tools:  # so that the next calls take the fast path, where there is one
            each.invoke(started=str(target), until=str(target))
        quick, stuck = (
            [
                pool.submit(
                    each.invoke, started=str(tmp_path / f"started-{until}-{index}"), until=str(tmp_path / until)
                )
                for index, each in enumerate(tools)
            ]
            for until in ("go", "never")
        )
        assert eventually(lambda: len(list(tmp_path.glob("started-*"))) == 8)
        server.send_signal(signal.SIGTERM)
        assert eventually(lambda: HTTP.get(f"{base}/health").status_code == 503)
        assert post(f"{base}/mcp", "tools/list").status_code == 503
        go.touch()
        assert [call.result(5) for call in quick] == ["finished"] * 4
        assert server.wait(5) == 0
        assert all(isinstance(call.exception(5), ToolInvocationError) for call in stuck)
        assert server.stderr.read().splitlines() == [f"Serving mcpbridge at {base}/mcp"]


def test_sigterm_lets_stdio_calls_finish_within_the_deadline(tmp_path, serve):
    wire = serve(SLOW_TOOLS, "--shutdown-seconds", "1")
    for until in ("never", "go"):
        arguments = {"started": str(tmp_path / f"started-{until}"), "until": str(tmp_path / until)}
        wire.send("tools/call", name="wait", arguments=arguments)
        assert eventually((tmp_path / f"started-{until}").exists)
    wire.process.send_signal(signal.SIGTERM)
    assert eventually(lambda: failed(wire.call("wait", started=str(tmp_path / "late"), until=str(tmp_path))))
    (tmp_path / "go").touch()
    assert text(wire.receive()) == "finished"
    assert wire.process.wait(5) == 0
    assert wire.stderr == ""


@contextmanager
def hosted(app, port=0):
    with bind("127.0.0.1", port) as socket:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[socket]], daemon=True)
        thread.start()
        try:
            assert eventually(lambda: server.started)
            yield f"http://127.0.0.1:{socket.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)


@pytest.mark.parametrize(("framework", "lifespan"), [("starlette", False), ("fastapi", True)])
def test_the_app_mounts_under_a_path(framework, lifespan):
    from fastapi import FastAPI

    app = ToolServer([confirm, probed := Probed()]).asgi_app()
    outer = {"starlette": Starlette, "fastapi": FastAPI}[framework](lifespan=app.lifespan if lifespan else None)
    outer.mount("/team/tools", app)
    with hosted(outer) as base:
        for kind, path, era in WAYS:
            endpoint = kind(f"{base}/team/tools{path}")
            with MCPToolset(endpoint, protocol=era, elicitation_callback=lambda question: True) as tools:
                assert tools["confirm"].invoke() == "accept"
        assert HTTP.get(f"{base}/team/tools/health").json()["status"] == "degraded"
    assert probed.closed


def test_a_mounted_app_leads_a_client_to_its_issuer(monkeypatch, tmp_path):
    from mcpbridge.client.login import log_in

    monkeypatch.setenv("MCPBRIDGE_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("webbrowser.open", lambda address: HTTP.get(address, follow_redirects=True))
    port, outer = free_port(), Starlette()
    endpoint = StreamableHttpServerInfo(f"http://127.0.0.1:{port}/team/mcp")
    with Issuer() as issuer:
        outer.mount("/team", ToolServer([confirm], auth=JWTAuth(issuer.url, endpoint.url)).asgi_app())
        with hosted(outer, port):
            asyncio.run(log_in(endpoint))
            with MCPToolset(endpoint) as tools:
                assert "confirm" in tools


def test_one_trace_spans_caller_gateway_and_upstream():
    # In a process of its own, since a tracer provider cannot be taken away again.
    traced = run(sys.executable, "-m", "tests.support.traced", cwd=ROOT)
    assert traced.returncode == 0, traced.stderr
    traces = json.loads(traced.stdout)
    assert len(traces) == 12
    for upstream, chain in traces:
        hops = [f"MCP send tools/call {upstream}", f"tools/call {upstream}", "MCP send tools/call work"]
        assert chain == ["caller", *hops, "tools/call work", "inside the tool"]
