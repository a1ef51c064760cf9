import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from starlette.applications import Starlette

from mcpbridge import (
    Context,
    JWTAuth,
    MCPToolset,
    SSEServerInfo,
    StreamableHttpServerInfo,
    TokenAuth,
    ToolServer,
    Toolset,
    tool,
)
from mcpbridge.server.http import health
from tests.deploy.hosting import hosted
from tests.support.issuer import Issuer
from tests.support.processes import ROOT, eventually, free_port, run
from tests.support.serving import serving
from tests.support.wire import HTTP, envelope, post, text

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
    from mcpbridge.client.oauth.login import log_in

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


def test_state_keys_rotate_and_a_replica_without_the_key_refuses():
    old, new = "o" * 32, "n" * 32
    params = {"name": "confirm", "_meta": envelope({"elicitation": {}})}

    def call(keys, **more):
        with serving([confirm], state_keys=keys) as base:
            return post(f"{base}/mcp", "tools/call", {**params, **more}).json()

    asked = call([old, new])["result"]
    answers = {key: {"action": "accept"} for key in asked["inputRequests"]}
    again = {"requestState": asked["requestState"], "inputResponses": answers}
    assert text(call([new, old], **again)) == "accept"
    assert "requestState" in call([new], **again)["error"]["message"]


@pytest.mark.slow
def test_one_trace_spans_caller_gateway_and_upstream():
    # In a process of its own, since a tracer provider cannot be taken away again.
    traced = run(sys.executable, "-m", "tests.support.traced", cwd=ROOT)
    assert traced.returncode == 0, traced.stderr
    traces = json.loads(traced.stdout)
    assert len(traces) == 4 * 5 * 2
    for upstream, chain in traces:
        hops = [f"MCP send tools/call {upstream}", f"tools/call {upstream}", "MCP send tools/call work"]
        assert chain == ["caller", *hops, "tools/call work", "inside the tool"]
