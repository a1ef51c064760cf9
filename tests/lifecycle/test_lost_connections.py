"""Servers that die, freeze or hang up. Each test is also a check that nothing is logged about it."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from mcpbridge import ToolConnectionError, ToolInvocationError, ToolTimeoutError
from tests.lifecycle.upstreams import over
from tests.support.processes import eventually
from tests.support.serving import serving
from tests.support.wire import envelope, post

pytestmark = pytest.mark.slow


def failure_of(work, cut):
    """The first call's answer is cut, or the request after it."""
    for number in range(2):
        try:
            work.invoke(token=str(number), cut=cut)
        except ToolInvocationError as error:
            return error
    raise AssertionError("No call failed.")


def answers(work):
    with suppress(ToolInvocationError):
        return work.invoke(token="again") == "again"


@pytest.mark.parametrize("fault", ["answer", "request"])
def test_a_cut_message_is_a_lost_connection_and_the_next_call_works(connect, upstream, fault):
    work = connect(upstream.endpoint, invocation_timeout=10)["work"]
    failure = failure_of(work, fault)
    assert isinstance(failure, ToolConnectionError) and "may have run" in str(failure)
    assert work.invoke(token="next") == "next"
    assert len(upstream.ran()) == len(set(upstream.ran()))


def test_closing_after_the_server_has_gone_is_quiet(connect, upstream):
    tools = connect(upstream.endpoint, eager_connect=True)
    upstream.end()
    tools.close()
    assert not upstream.processes()


@over("http legacy")
def test_a_call_is_not_sent_again_because_its_answer_could_not_be_resumed(connect, upstream):
    begun = threading.Event()
    work = connect(upstream.endpoint, progress_callback=lambda *_: begun.set())["work"]
    with ThreadPoolExecutor() as pool:
        call = pool.submit(work.invoke, token="once", seconds=60)
        assert begun.wait(30)
        upstream.end()
        with pytest.raises(ToolConnectionError, match="may have run"):
            call.result(30)


@over("http legacy", "sse legacy")
def test_a_frozen_server_holds_no_caller_past_its_deadline(connect, upstream):
    work = connect(upstream.endpoint, invocation_timeout=0.2)["work"]
    upstream.freeze()
    started = time.monotonic()
    for token in "abc":
        with pytest.raises(ToolTimeoutError):
            work.invoke(token=token)
    assert time.monotonic() - started < 5  # what the SDK would wait for each cancellation
    upstream.thaw()
    assert eventually(lambda: answers(work))


@over("http legacy", "sse legacy")
def test_a_session_that_takes_no_more_messages_is_given_up(connect, upstream):
    tools = connect(upstream.endpoint, connection_timeout=3, invocation_timeout=0.2, eager_connect=True)
    upstream.freeze()
    for token in "ab":
        with pytest.raises(ToolTimeoutError):
            tools["work"].invoke(token=token)
    assert eventually(lambda: tools.connection.live is None, 20)
    upstream.thaw()
    assert eventually(lambda: answers(tools["work"]), 20)


@over("http legacy", "http modern")
@pytest.mark.parametrize("progress_callback", [None, lambda *_: None], ids=["before its answer began", "mid-stream"])
def test_a_cancelled_call_that_is_never_answered_keeps_no_socket(connect, upstream, progress_callback):
    work = connect(upstream.endpoint, progress_callback=progress_callback)["work"]
    before = len(upstream.connections())

    async def main():
        calls = [asyncio.create_task(work.invoke_async(token=str(n), seconds=60)) for n in range(10)]
        assert await asyncio.to_thread(eventually, lambda: len(upstream.ran()) == len(calls))

    asyncio.run(main())
    assert eventually(lambda: len(upstream.ran()) == 20)
    assert eventually(lambda: len(upstream.connections()) <= before + 2)
    assert work.invoke(token="next") == "next"


def test_an_answer_past_the_limit_fails_only_its_call(connect, upstream):
    work = connect(upstream.endpoint, max_message_bytes=100_000, retry=["work"])["work"]
    with pytest.raises(ToolInvocationError, match="over the limit of 100000 bytes"):
        work.invoke(token="big", padding=1_000_000)
    assert work.invoke(token="next") == "next"
    assert upstream.ran() == ["big", "next"]


@over("stdio legacy")
def test_a_question_can_be_answered_after_its_session_was_retired(connect, upstream):
    async def answer(question):
        await tools.connection.run(retire())
        return {"token": "answered"}

    async def retire():
        tools.connection.retire(tools.connection.live)

    tools = connect(upstream.endpoint, elicitation_callback=answer)
    assert tools["ask"].invoke(token="a") == "answered"
    assert eventually(lambda: not upstream.connections())


@over("stdio legacy")
def test_a_vanished_callers_question_does_not_hold_up_a_tool_that_is_yet_to_be_called(connect, upstream):
    def call(name):
        params = {"name": name, "arguments": {"token": name}, "_meta": envelope({"elicitation": {"form": {}}})}
        return post(f"{url}/mcp", "tools/call", params).json()["result"]

    with serving(connect(upstream.endpoint, invocation_timeout=10)) as url:
        assert call("ask")["resultType"] == "input_required"
        assert call("work")["content"][0]["text"] == "work"


@over("stdio legacy")
def test_a_cancelled_call_beside_a_first_question_does_not_make_its_tool_take_turns(connect, upstream):
    def call(name, **more):
        meta = envelope({"elicitation": {"form": {}}})
        params = {"name": name, "arguments": {"token": name, **more}, "_meta": meta}
        return post(f"{url}/mcp", "tools/call", params).json()["result"]

    with serving(connect(upstream.endpoint, invocation_timeout=3)) as url:
        call("work")
        assert "timed out" in call("work", seconds=60)["content"][0]["text"]
        call("ask")  # refused, since the cancelled call could be its source
        assert call("work")["content"][0]["text"] == "work"


def test_a_cancellation_reaches_the_server(connect, upstream):
    work = connect(upstream.endpoint)["work"]

    async def main():
        call = asyncio.create_task(work.invoke_async(token="long", seconds=60))
        assert await asyncio.to_thread(upstream.runs, "long")
        call.cancel()

    asyncio.run(main())
    assert upstream.runs("long cancelled")
