"""Closing from anywhere, in any order, and going on afterwards."""

import asyncio
import itertools
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from mcpbridge import (
    ComponentTool,
    MCPBridgeError,
    MCPToolset,
    ToolCall,
    ToolConnectionError,
    ToolInvocationError,
    ToolInvoker,
    tool,
)
from tests.lifecycle.upstreams import over
from tests.support.processes import PATIENCE, eventually

pytestmark = pytest.mark.slow

CLOSERS = {
    "thread": lambda target: target.close(),
    "loop": lambda target: asyncio.run(target.close_async()),
}


@pytest.mark.parametrize("closer", CLOSERS)
def test_closing_from_elsewhere_ends_a_call_for_good(connect, upstream, closer):
    tools = connect(upstream.endpoint, retry=["work"])
    with ThreadPoolExecutor() as pool:
        call = pool.submit(tools["work"].invoke, token="long", seconds=5)
        assert upstream.runs("long")
        pool.submit(CLOSERS[closer], tools).result(30)
        with pytest.raises(ToolConnectionError, match="the toolset was closed"):
            call.result(30)
    assert upstream.ran().count("long") == 1
    assert eventually(lambda: not upstream.connections())


@over("stdio legacy", "stdio modern")
def test_an_answer_given_after_a_close_starts_no_server(connect, upstream):
    async def answer(question):
        await tools.close_async()
        return {"token": "late"}

    tools = connect(upstream.endpoint, elicitation_callback=answer)
    with pytest.raises(ToolInvocationError, match="may have partly run"):
        tools["ask"].invoke(token="a")
    assert not upstream.connections()


def test_one_task_opens_and_another_closes(connect, upstream):
    tools = connect(upstream.endpoint)

    async def main():
        await asyncio.create_task(tools.warm_up_async())
        assert await asyncio.create_task(tools["work"].invoke_async(token="a")) == "a"
        await asyncio.gather(tools.close_async(), tools.close_async())

    asyncio.run(main())
    assert eventually(lambda: not upstream.connections())


@over("stdio modern", "http legacy")
def test_parts_sums_and_invokers_close_in_any_order(connect, upstream):
    first, second = (connect(upstream.endpoint, prefix=prefix) for prefix in "ab")
    invoker = ToolInvoker(both := first + second)
    calls = [ToolCall(name, f"{name}__work", {"token": name}) for name in "ab"]
    for order in itertools.permutations([first, second, both, invoker]):
        assert [each.text for each in invoker.invoke(calls)] == ["a", "b"]
        for each in order:
            each.close()
        assert eventually(lambda: not upstream.connections())


def test_calls_warm_ups_and_closes_may_race(connect, upstream):
    tools = connect(upstream.endpoint)
    work = tools["work"]

    def act(number):
        chance = random.Random(number).random()
        with suppress(MCPBridgeError):
            if chance < 0.15:
                CLOSERS["thread" if number % 2 else "loop"](tools)
            elif chance < 0.3:
                tools.warm_up()
            else:
                assert work.invoke(token=str(number), seconds=chance / 50) == str(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(act, range(200 // PATIENCE), timeout=80 * PATIENCE))
    assert work.invoke(token="last") == "last"
    tools.close()
    assert len(upstream.ran()) == len(set(upstream.ran()))
    assert eventually(lambda: not upstream.connections())


@over("stdio modern")
def test_a_cancelled_close_still_ends_the_server(connect, upstream):
    tools = connect(upstream.endpoint, eager_connect=True)

    async def main():
        closing = asyncio.create_task(tools.close_async())
        while tools.connection.live:
            await asyncio.sleep(0)
        closing.cancel()

    asyncio.run(main())
    assert eventually(lambda: not upstream.connections())


@over("stdio modern")
@pytest.mark.parametrize("blocking", [MCPToolset.close, lambda tools: ToolInvoker(tools).close()])
def test_a_blocking_close_in_a_callback_is_refused_instead_of_hanging(upstream, blocking):
    refusals = []

    def on_progress(*_):
        try:
            blocking(tools)
        except RuntimeError as error:
            refusals.append(str(error))

    with MCPToolset(upstream.endpoint, progress_callback=on_progress) as tools:
        assert tools["work"].invoke(token="a", seconds=0.05) == "a"
        assert eventually(lambda: refusals) and "_async variant" in refusals[0]


@over("stdio modern")
def test_a_callback_may_close_its_toolset_by_awaiting(connect, upstream):
    async def on_progress(*_):
        await tools.close_async()

    tools = connect(upstream.endpoint, progress_callback=on_progress)
    with pytest.raises(ToolConnectionError, match="the toolset was closed"):
        tools["work"].invoke(token="a", seconds=60)
    assert eventually(lambda: not upstream.connections())


def test_what_was_closed_during_its_warm_up_is_not_left_open():
    begun, may_finish = threading.Event(), threading.Event()

    class Model:
        is_open = False

        def warm_up(self):
            begun.set()
            self.is_open = may_finish.wait(30)

        def close(self):
            self.is_open = False

        def run(self) -> dict:
            return {"open": self.is_open}

    wrapped = ComponentTool(model := Model())
    with ThreadPoolExecutor() as pool:
        warming = pool.submit(wrapped.warm_up)
        assert begun.wait(30)
        wrapped.close()
        may_finish.set()
        with pytest.raises(MCPBridgeError, match="closed during its warm-up"):
            warming.result(30)
    assert not model.is_open
    assert wrapped.invoke() == {"open": True}


def test_several_event_loops_in_turn_share_one_connection(connect, upstream):
    @tool
    def here(token: str) -> str:
        return token

    tools = connect(upstream.endpoint)
    invoker = ToolInvoker(tools + here, max_concurrency=2)

    async def main(number):
        calls = [ToolCall(str(n), name, {"token": f"{number}.{n}"}) for n, name in enumerate(["work", "here"] * 3)]
        assert [each.text for each in await invoker.invoke_async(calls)] == [f"{number}.{n}" for n in range(6)]
        left_running = asyncio.create_task(tools["work"].invoke_async(token=f"left {number}", seconds=60))
        assert await asyncio.to_thread(upstream.runs, f"left {number}") and not left_running.done()
        return tools.connection.live

    assert len({asyncio.run(main(number)) for number in range(3)}) == 1
    assert all(upstream.runs(f"left {number} cancelled") for number in range(3))


def test_a_loop_that_ends_during_warm_up_leaves_it_to_the_next(connect, rogue):
    tools = connect("--slow-start", 0.3)

    async def leave_early():
        warming = asyncio.create_task(tools.warm_up_async())
        assert await asyncio.to_thread(eventually, rogue.running)
        return warming

    asyncio.run(leave_early())
    asyncio.run(tools.warm_up_async())
    assert tools["echo"].invoke(text="a") == "a"
    assert len(rogue.events("start")) == 1


def test_an_exit_from_a_stray_task_does_not_stop_later_calls():
    strays = []

    async def leave():
        sys.exit(3)

    @tool
    async def careless() -> str:
        strays.append(asyncio.create_task(leave()))
        return "started"

    assert ToolInvoker([careless]).invoke([ToolCall("1", "careless")])[0].text == "started"
    assert eventually(strays[0].done) and isinstance(strays.pop().exception(), SystemExit)
    assert ToolInvoker([careless]).invoke([]) == []
