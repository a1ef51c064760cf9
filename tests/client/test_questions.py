"""Questions from an old server that names no call, where more than one call could have asked."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from mcpbridge import (
    Context,
    MCPToolset,
    SSEServerInfo,
    StdioServerInfo,
    StreamableHttpServerInfo,
    ToolInvocationError,
    tool,
)
from mcpbridge.client.connection import server_requests as turns
from tests.support.processes import eventually
from tests.support.serving import serving
from tests.support.teams import team  # noqa: F401
from tests.support.wire import envelope, post

DEAF_SERVER = """
import json, pathlib, sys, threading, time

def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\\n")
    sys.stdout.flush()

def ask(call_id, tag, until):
    pathlib.Path(tag).touch()
    while not pathlib.Path(until).exists():
        time.sleep(0.01)
    form = {"message": tag, "requestedSchema": {"type": "object", "properties": {}}}
    send(id=json.dumps([call_id, tag]), method="elicitation/create", params=form)

for message in map(json.loads, sys.stdin):
    match message.get("method"):
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "deaf", "version": "1"}}
            send(id=message["id"], result={"protocolVersion": "2025-11-25", **about})
        case "tools/list":
            send(id=message["id"], result={"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]})
        case "tools/call":
            threading.Thread(target=ask, args=[message["id"]], kwargs=message["params"]["arguments"]).start()
        case "notifications/cancelled":  # it goes on regardless
            pathlib.Path(__file__).with_name("cancelled").touch()
        case None:
            call_id, tag = json.loads(message["id"])
            pathlib.Path(tag + ".answered").touch()
            outcome = message["result"]["action"] if "result" in message else message["error"]["message"]
            send(id=call_id, result={"content": [{"type": "text", "text": outcome}]})
"""


class Upstream:
    def __init__(self):
        self.began, self.ended, self.release = [], [], threading.Event()

        @tool
        async def moody(tag: str, ask: bool, wait: bool, ctx: Context) -> str:
            self.began.append(tag)
            try:
                while wait and not self.release.is_set():
                    await asyncio.sleep(0.01)
                return (await ctx.elicit_async(tag)).action if ask else "quiet"
            finally:
                self.ended.append(tag)

        self.tools = [moody]


@contextmanager
def relayed():
    upstream = Upstream()
    with (
        serving(upstream.tools) as behind,
        serving(MCPToolset(SSEServerInfo(f"{behind}/sse"), protocol="legacy")) as url,
    ):
        yield upstream, f"{url}/mcp"


async def call(url, tag, asked, *, ask=False, wait=False):
    def accept(question):
        asked.append((tag, question.params["message"]))
        return True

    async with MCPToolset(StreamableHttpServerInfo(url), elicitation_callback=accept) as tools:
        return await tools["moody"].invoke_async(tag=tag, ask=ask, wait=wait)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def test_a_question_waits_until_other_callers_calls_are_ruled_out():
    async def main():
        await call(url, "first", asked)
        bystander = asyncio.create_task(call(url, "bystander", asked, wait=True))
        await until(lambda: "bystander" in upstream.began)
        asker = asyncio.create_task(call(url, "asker", asked, ask=True))
        await until(lambda: "asker" in upstream.began)
        await asyncio.sleep(0.1)
        assert asked == []
        upstream.release.set()
        return await bystander, await asker

    asked = []
    with relayed() as (upstream, url):
        assert asyncio.run(main()) == ("quiet", "accept")
    assert asked == [("asker", "asker")]


def test_questions_that_cannot_be_told_apart_are_refused_and_then_take_turns(monkeypatch):
    async def both():
        calls = [asyncio.create_task(call(url, tag, asked, ask=True, wait=True)) for tag in "ab"]
        await until(lambda: {"a", "b"} <= set(upstream.began))
        upstream.release.set()
        return await asyncio.gather(*calls, return_exceptions=True)

    monkeypatch.setattr(turns, "_ATTRIBUTION_WAIT", 0.2)
    asked = []
    with relayed() as (upstream, url):
        asyncio.run(call(url, "first", asked))
        assert any("does not say whose it is" in str(outcome) for outcome in asyncio.run(both()))
        assert asyncio.run(both()) == ["accept", "accept"]
    assert all(caller == question for caller, question in asked)


def test_a_cancelled_call_is_still_a_suspect():
    async def main():
        await call(url, "first", asked)
        gone = asyncio.create_task(call(url, "gone", asked, wait=True))
        await until(lambda: "gone" in upstream.began)
        gone.cancel()
        await until(lambda: "gone" in upstream.ended)
        await call(url, "asker", asked, ask=True)

    asked = []
    with relayed() as (upstream, url), pytest.raises(ToolInvocationError, match="does not say whose it is"):
        asyncio.run(main())
    assert asked == []


@pytest.mark.slow
def test_a_late_question_from_a_cancelled_call_reaches_nobody_and_the_next_call_works(monkeypatch, tmp_path):
    def accept(question):
        asked.append(question.params["message"])
        return True

    def ask(tools, tag, until):
        return tools["ask"].invoke(tag=str(tmp_path / tag), until=str(tmp_path / until))

    monkeypatch.setattr(turns, "_ABANDONED_SECONDS", 0)
    (script := tmp_path / "deaf.py").write_text(DEAF_SERVER)
    asked, upstream = [], MCPToolset(StdioServerInfo(sys.executable, [script]), protocol="legacy")
    with serving(upstream) as base, ThreadPoolExecutor(1) as pool:
        endpoint = StreamableHttpServerInfo(f"{base}/mcp")
        with MCPToolset(endpoint, elicitation_callback=accept) as tools:

            async def give_up():
                call = tools["ask"].invoke_async(tag=str(tmp_path / "gone"), until=str(tmp_path / "bystander"))
                task = asyncio.create_task(call)
                await until((tmp_path / "gone").exists)
                task.cancel()
                await until((tmp_path / "cancelled").exists)

            asyncio.run(give_up())
            bystander = pool.submit(ask, tools, "bystander", "gone.answered")
            assert "renewed" in bystander.result(30)
            assert ask(tools, "next", "next") == "accept"
    assert asked == [str(tmp_path / "next")]


@pytest.mark.slow
def test_on_a_callers_own_connection_their_cancelled_call_costs_them_nothing(team, tmp_path):  # noqa: F811
    def ask(tag, until):
        return tools["own__ask"].invoke_async(tag=str(tmp_path / tag), until=str(tmp_path / until))

    async def main():
        gone = asyncio.create_task(ask("gone", "end"))
        await until((tmp_path / "gone").exists)
        gone.cancel()
        await until((tmp_path / "cancelled").exists)
        return await ask("next", "next")

    (script := tmp_path / "deaf.py").write_text(DEAF_SERVER)
    team.start({"own": {"command": sys.executable, "args": [str(script)], "protocol": "legacy", "per_caller": True}})
    tools = team.client("ada", elicitation_callback=lambda question: True)
    try:
        assert asyncio.run(main()) == "accept"
    finally:
        (tmp_path / "end").touch()


def test_a_session_that_is_renewed_as_a_call_sets_out_still_carries_that_call(monkeypatch):
    def renew_and_begin(router, call, begin=turns.ServerRequestRouter.begin):
        router._reconnect()
        begin(router, call)

    with relayed() as (upstream, url):
        monkeypatch.setattr(turns.ServerRequestRouter, "begin", renew_and_begin)
        assert asyncio.run(call(url, "only", [], ask=True)) == "accept"
    assert upstream.began == ["only"]


def test_parked_calls_past_the_limit_are_refused_and_cancelled_upstream(monkeypatch):
    monkeypatch.setattr(turns, "MOST_PARKED", 2)
    upstream = Upstream()

    def park(tag):
        arguments = {"tag": tag, "ask": True, "wait": False}
        params = {"name": "moody", "arguments": arguments, "_meta": envelope({"elicitation": {}})}
        return post(f"{url}/mcp", "tools/call", params).text

    with (
        serving(upstream.tools) as behind,
        serving(MCPToolset(StreamableHttpServerInfo(f"{behind}/mcp"), protocol="legacy")) as url,
    ):
        assert all("input_required" in park(tag) for tag in "ab")
        assert "The limit is 2" in park("c")
        assert eventually(lambda: upstream.ended == ["c"])


def test_a_parked_call_is_sealed_expires_and_is_cancelled_upstream(monkeypatch):
    monkeypatch.setattr(turns, "PARKED_SECONDS", 0.3)
    params = {
        "name": "moody",
        "arguments": {"tag": "t", "ask": True, "wait": False},
        "_meta": envelope({"elicitation": {}}),
    }
    with relayed() as (upstream, url):
        asked = post(url, "tools/call", params).json()["result"]
        assert "parked" not in asked["requestState"]
        assert eventually(lambda: upstream.ended == ["t"])
        again = {**params, "inputResponses": {"question": {"action": "accept"}}, "requestState": asked["requestState"]}
        assert "no longer waiting" in post(url, "tools/call", again).json()["result"]["content"][0]["text"]
        forged = {**again, "arguments": {**params["arguments"], "tag": "other"}}
        assert post(url, "tools/call", forged).json()["error"]["code"] == -32602
    assert upstream.began == ["t"]
