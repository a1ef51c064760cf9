"""Crossing between sync and async code. All logic is written async; sync methods are shells over `run_blocking`."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Coroutine, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio

from mcpbridge.core.errors import root_cause
from mcpbridge.core.runtime.system import after_fork, new_event_loop, wait_for

T = TypeVar("T")

_loops: dict[str, asyncio.AbstractEventLoop] = {}
_loops_lock = threading.Lock()
_this_thread = threading.local()
_held_up: ContextVar[tuple[list[asyncio.AbstractEventLoop], ...]] = ContextVar("held_up_loops", default=())
"""The loops whose threads wait for the running code. Each list is emptied when its wait ends."""


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """The event loop of that name, on a daemon thread that starts at first use."""
    with _loops_lock:
        if name not in _loops:
            _loops[name] = loop = new_event_loop()

            def run() -> None:
                _this_thread.loop_name = name
                while True:
                    with suppress(SystemExit, KeyboardInterrupt):  # one task's exit must not strand all later calls
                        loop.run_forever()

            threading.Thread(target=run, name=f"mcpbridge-{name}", daemon=True).start()
        return _loops[name]


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def run_blocking(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Run `work` on another thread's loop and wait. Ctrl-C cancels it.

    The default loop lasts as long as the process, so an async tool's clients stay usable from call to call.
    """
    # An async tool that makes a blocking call holds up its own loop, so that call gets the next loop down.
    loop = loop or background_loop(f"{getattr(_this_thread, 'loop_name', 'sync')}-calls")
    if (here := running_loop()) is None:
        return _result(_submit(work, loop))
    token = _held_up.set((*_held_up.get(), waiting := [here]))
    try:
        return _result(_submit(work, loop))
    finally:
        waiting.clear()
        _held_up.reset(token)


def is_held_up(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether that loop's thread is blocked until the running code ends."""
    return any(loop in waiting for waiting in _held_up.get())


def can_wait_for(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether `loop` is another thread's, and would get to work that is handed to it."""
    return loop is not running_loop() and loop.is_running() and not is_held_up(loop)


def _submit(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> "concurrent.futures.Future[T]":
    if is_held_up(loop):
        work.close()
        raise RuntimeError("This call would block the event loop that has to run it. Await its _async variant instead.")
    return asyncio.run_coroutine_threadsafe(work, loop)


def _result(future: "concurrent.futures.Future[T]") -> T:
    try:
        return wait_for(future)
    except BaseException:
        future.cancel()
        raise


def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
    """Await `work` on `loop`, from any loop. Cancellation follows it there."""
    return work if loop is running_loop() else asyncio.wrap_future(_submit(work, loop))


async def wait_shared(future: "concurrent.futures.Future[T]") -> T:
    """Await a future that others wait for too: leaving early does not cancel it."""
    wrapped = asyncio.wrap_future(future)
    wrapped.add_done_callback(mark_retrieved)
    return await asyncio.shield(wrapped)


def mark_retrieved(future: "asyncio.Future[Any]") -> None:
    """Keep asyncio from logging a failure that nobody was left to wait for."""
    if not future.cancelled():
        future.exception()


async def gather(works: Iterable[Awaitable[T]]) -> list[T]:
    """Run all to their end, then return the results in order or raise the first failure, never a group.

    A failure does not cancel the others: work with side effects is not cut off for a sibling's sake.
    """
    pending = list(works)
    if len(pending) <= 1:  # needs no task group, whose backend is slow to import
        return [await work for work in pending]
    results: list[Any] = [None] * len(pending)
    failures: dict[int, BaseException] = {}

    async def run(index: int) -> None:
        try:
            results[index] = await pending[index]
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            failures[index] = error

    async with anyio.create_task_group() as group:
        for index in range(len(pending)):
            group.start_soon(run, index)
    if failures:
        raise root_cause(failures[min(failures)])
    return results


def _forget_loops() -> None:
    global _loops_lock
    _inherited.extend(_loops.values())
    _loops.clear()
    _loops_lock = threading.Lock()


_inherited: list[asyncio.AbstractEventLoop] = []  # never collected: closing them would disturb the parent's
after_fork(_forget_loops)
