"""Questions from an old server that names no call, where more than one call could have asked."""

import asyncio
import threading
from contextlib import contextmanager

import pytest

from mcpbridge import Context, MCPToolset, SSEServerInfo, StreamableHttpServerInfo, ToolInvocationError, tool
from mcpbridge.client import turns
from tests.support.processes import eventually
from tests.support.serving import serving
from tests.support.wire import envelope, post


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
