"""The shipped configs/nginx.conf, with only its ports changed, in front of two replicas."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from mcpbridge import MCPToolset, SSEServerInfo, StreamableHttpServerInfo, ToolInvocationError
from tests.deploy.task_callers import TASK_TOOLS, TaskCaller, Work
from tests.support import workshop
from tests.support.processes import CLI, ROOT, eventually, free_port, listener
from tests.support.redis_server import redis_server
from tests.support.wire import HTTP, INITIALIZE, envelope, post, text

pytestmark = [pytest.mark.nginx, pytest.mark.timeout(240)]

TOOLS = """
import asyncio, os, pathlib
from typing import Annotated
from pydantic import Field
from mcpbridge import Context, tool

@tool
def where() -> str:
    return os.environ["REPLICA"]

@tool
def ask(context: Context) -> str:
    return f"{context.elicit('Sure?').action} {os.environ['REPLICA']}"

@tool
def echo(text: str) -> str:
    return text

@tool
def route(tenant_id: Annotated[str, Field(json_schema_extra={"x-mcp-header": "tenant_id"})]) -> str:
    return tenant_id

@tool
async def wait(log: str, until: str, context: Context) -> str:
    with open(log, "a") as file:
        file.write(os.environ["REPLICA"])
    context.progress(1)
    while not pathlib.Path(until).exists():
        await asyncio.sleep(0.01)
    return "finished"
"""
TOKEN = "a-made-up-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
WAYS = [("/mcp", "auto"), ("/mcp", "legacy"), ("/sse", "auto"), ("/sse", "legacy")]


class Site:
    def __init__(self, url, replicas):
        self.url, self.replicas = url, replicas

    def call(self, name, **params):
        return post(f"{self.url}/mcp", "tools/call", {"name": name, **params}, BEARER)

    def where(self):
        return text(self.call("where").json())

    def caller(self, path="/mcp", protocol="auto", **options):
        kind = SSEServerInfo if path == "/sse" else StreamableHttpServerInfo
        return MCPToolset(kind(self.url + path, token=TOKEN), protocol=protocol, invocation_timeout=60, **options)


@contextmanager
def deployed(*flags, servers=None, **more_config):
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert nginx, "nginx is not installed. Run `make nginx`."
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # started by root, nginx's workers are another user
        (folder / "tools.py").write_text(TOOLS)
        config = {"local": ["tools.py"], "mcpServers": servers or {}, "auth": {"tokens": [{"env": "TOKEN"}]}}
        (folder / "gateway.json").write_text(json.dumps(config | more_config))
        shipped, replicas = (ROOT / "configs" / "nginx.conf").read_text(), {}
        shared = {"TOKEN": TOKEN, "MCPBRIDGE_STATE_KEYS": secrets.token_hex(32)}
        for name, shipped_port in (("a", 8001), ("b", 8002)):
            port = free_port()
            shipped = shipped.replace(f"127.0.0.1:{shipped_port}", f"127.0.0.1:{port}")
            command = [*CLI, "serve", folder / "gateway.json", "--transport", "http", "--port", port, *flags]
            replicas[name] = stack.enter_context(listener(command, port, env={**shared, "REPLICA": name}))
        port = free_port()
        (folder / "nginx.conf").write_text(shipped.replace("127.0.0.1:8080", f"127.0.0.1:{port}"))
        command = [nginx, "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off;"]
        stack.enter_context(listener(command, port, stdin=subprocess.DEVNULL))
        yield Site(f"http://127.0.0.1:{port}", replicas)


@pytest.fixture(scope="module")
def site():
    old = {"command": sys.executable, "args": ["-m", "mcpbridge", "serve", workshop.__file__], "protocol": "legacy"}
    with deployed(servers={"legacy": old}) as site:
        yield site


def test_modern_calls_spread_over_the_replicas(site):
    assert {site.where() for _ in range(4)} == {"a", "b"}


def test_a_question_from_one_replica_is_answered_at_the_other(site):
    meta = envelope({"elicitation": {}})
    asked = site.call("ask", _meta=meta).json()["result"]
    answers = {key: {"action": "accept"} for key in asked["inputRequests"]}
    again = {"_meta": meta, "requestState": asked["requestState"], "inputResponses": answers}
    assert {text(site.call("ask", **again).json()) for _ in range(4)} == {"accept a", "accept b"}


@pytest.mark.parametrize(("path", "protocol"), WAYS[1:])
def test_a_session_stays_on_its_replica(site, path, protocol):
    with site.caller(path, protocol, elicitation_callback=lambda question: True) as tools:
        home, session = tools["where"].invoke(), tools.connection.current
        assert {tools["ask"].invoke() for _ in range(4)} == {f"accept {home}"}
        assert tools.connection.current is session


def test_a_call_that_waits_for_an_answer_in_one_replica_is_resumed_there(site):
    with site.caller(elicitation_callback=lambda question: {"word": "yes"}) as tools:
        assert eventually(lambda: "legacy__interview" in tools, 60)
        assert [tools["legacy__interview"].invoke(tag="t") for _ in range(4)] == ["yes+yes"] * 4


@pytest.mark.parametrize(("path", "protocol"), WAYS)
def test_progress_arrives_while_the_call_runs_and_8_mb_cross_both_ways(site, tmp_path, path, protocol):
    go, large = tmp_path / "go", "x" * 8_000_000
    with site.caller(path, protocol, progress_callback=lambda *step: go.touch()) as tools:
        assert tools["wait"].invoke(log=os.devnull, until=str(go)) == "finished"
        assert tools["echo"].invoke(text=large) == large


def test_an_arguments_header_may_have_an_underscore(site):
    assert "Mcp-Param-tenant_id" in site.call("route", arguments={"tenant_id": "blue"}).text  # refused without it
    with site.caller() as tools:
        assert tools["route"].invoke(tenant_id="blue") == "blue"


def test_refusals_and_the_public_address_pass_through(site):
    refused = post(f"{site.url}/mcp", "tools/list")
    assert refused.status_code == 401
    assert f'resource_metadata="{site.url}/' in refused.headers["WWW-Authenticate"]
    assert list(HTTP.get(f"{site.url}/health").json()) == ["status"]
    assert "legacy" in HTTP.get(f"{site.url}/health", headers=BEARER).json()["upstreams"]
    assert "max_message_bytes" in site.call("echo", arguments={"text": "x" * 32 * 1024 * 1024}).text


def test_calls_go_on_when_a_replica_is_killed_and_none_runs_twice(tmp_path):
    log = tmp_path / "log"
    with deployed() as site, ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        callers = [stack.enter_context(site.caller(*way)) for way in WAYS]
        home = callers[1]["where"].invoke()
        doomed = pool.submit(callers[1]["wait"].invoke, log=str(log), until=str(tmp_path / "never"))
        assert eventually(lambda: log.exists() and log.read_text(), 60)
        site.replicas.pop(home).kill()
        assert isinstance(doomed.exception(60), ToolInvocationError)
        assert "may have run" in str(doomed.exception())
        (survivor,) = site.replicas
        assert {site.where() for _ in range(10)} == {survivor}
        assert eventually(lambda: not any(each.connection.live for each in callers[2:]), 60)
        assert {each["where"].invoke() for each in callers for _ in range(3)} == {survivor}
    assert log.read_text() == home


def test_no_task_runs_twice_and_nobody_hangs_when_a_replica_is_killed(tmp_path):
    works = [Work(tmp_path / str(number)) for number in range(12)]
    with ExitStack() as stack:
        pool, redis = stack.enter_context(ThreadPoolExecutor(4)), stack.enter_context(redis_server())
        site = stack.enter_context(deployed(local=[str(TASK_TOOLS)], tasks={"redis": redis.url, "lost_after": 3}))
        polling = TaskCaller(site.url, TOKEN)
        tasks = {work: polling.begin("job", folder=work.folder) for work in works[:8]}
        callers = [stack.enter_context(site.caller()) for _ in works[8:]]
        waiting = {}
        for work, caller in zip(works[8:], callers, strict=True):
            waiting[work] = pool.submit(caller["job"].invoke, folder=work.folder)
            assert eventually(lambda work=work: work.log("runs"), 60)
        assert eventually(lambda: all(work.log("runs") for work in works), 60)
        homes = {work: work.log("runs") for work in works}
        assert {homes[work] for work in tasks} == {"a", "b"}

        doomed = homes[works[-1]]
        site.replicas[doomed].kill()
        site.replicas[doomed].wait(60)
        for work in works:
            work.finish()
        for work, task in tasks.items():
            if homes[work] == doomed:
                assert "may have run" in polling.until(task, status="failed")["error"]["message"]
            else:
                assert polling.outcome(task).endswith(f"finished on {homes[work]}")
        for work, call in waiting.items():
            if homes[work] == doomed:
                assert "may have run" in str(call.exception(60))
            else:
                assert call.result(60).endswith(f"finished on {homes[work]}")
    assert {work: work.log("runs") for work in works} == homes


def test_a_replica_that_is_stopped_finishes_its_call_and_costs_nobody_another(tmp_path):
    log, go, served, stop = tmp_path / "log", tmp_path / "go", [], threading.Event()

    def keep_calling():
        while not stop.is_set():
            served.append(site.where())

    with deployed("--shutdown-seconds", 120) as site, site.caller() as tools, ThreadPoolExecutor(2) as pool:
        call = pool.submit(tools["wait"].invoke, log=str(log), until=str(go))
        traffic = pool.submit(keep_calling)
        try:
            assert eventually(lambda: log.exists() and log.read_text(), 60)
            leaving = site.replicas.pop(log.read_text())
            leaving.terminate()
            assert eventually(lambda: traffic.done() or served[-10:] == [*site.replicas] * 10, 60)
        finally:
            stop.set()
            go.touch()
        traffic.result()
        assert (call.result(60), leaving.wait(60)) == ("finished", 0)
        assert {site.where() for _ in range(4)} == set(site.replicas)


def test_full_replicas_refuse_a_new_session_and_keep_serving_their_own():
    with deployed("--max-sessions", 1) as site, site.caller(protocol="legacy") as tools:
        home = tools["where"].invoke()
        answers = [HTTP.post(f"{site.url}/mcp", json=INITIALIZE, headers=BEARER) for _ in range(3)]
        assert answers[-1].status_code == httpx.codes.SERVICE_UNAVAILABLE
        assert "max_sessions" in answers[-1].text
        assert tools["where"].invoke() == home
        assert {site.where() for _ in range(4)} == {"a", "b"}
