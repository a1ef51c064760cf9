"""Deadlines share timers, and each still keeps its own time."""

import asyncio
import gc
import time
import weakref

import pytest

from mcpbridge.core.runtime.deadlines import Deadline


async def seconds_until_timeout(limit, after=0):
    await asyncio.sleep(after)
    began = time.monotonic()
    with pytest.raises(TimeoutError), Deadline(limit):
        await asyncio.sleep(20)
    assert not asyncio.current_task().cancelling()
    return time.monotonic() - began


def test_none_falls_due_with_an_earlier_one():
    async def main():
        with Deadline(0.05):  # it sets the timer, and ends in time
            pass
        return await asyncio.gather(*(seconds_until_timeout(0.05, after) for after in (0.01, 0.03, 0.12)))

    assert all(0.05 <= each < 10 for each in asyncio.run(main()))


def test_a_cancellation_and_an_outer_deadline_pass_through():
    async def inner():
        with Deadline(10):
            await asyncio.sleep(20)

    async def main():
        task = asyncio.create_task(inner())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        with pytest.raises(TimeoutError), Deadline(0.01):
            await inner()

    asyncio.run(main())


def test_it_stands_still_while_paused_and_then_runs_again():
    async def main():
        with Deadline(0.02) as deadline:
            with deadline.paused():
                await asyncio.sleep(0.06)
            survived.append(True)
            await asyncio.sleep(20)

    survived = []
    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert survived


def test_a_timer_does_not_keep_a_closed_loop_alive():
    async def main():
        with Deadline(1000):
            return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(main())
    gc.collect()
    assert loop() is None
