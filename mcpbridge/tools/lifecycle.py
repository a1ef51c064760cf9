"""Warming up and closing, for our objects and for anyone's that have methods of those names."""

import asyncio
from concurrent.futures import Future
from typing import Any, Self
from weakref import finalize

from mcpbridge.core.concurrency import mark_retrieved, run_blocking, wait_shared
from mcpbridge.core.threads import call_either, in_thread

_warming: dict[int, Future[None]] = {}  # by id: a user's object may be unhashable or frozen
_tasks: set[asyncio.Task[None]] = set()


class Lifecycle:
    """`warm_up` and `close` with their async twins. A subclass overrides either twin, and the other follows."""

    def warm_up(self) -> None:
        """Get ready to be called. Doing it again changes nothing."""
        run_blocking(self._open() if self._overrides("warm_up") else self.warm_up_async())

    async def warm_up_async(self) -> None:
        if self._overrides("warm_up") and not self._overrides("warm_up_async"):
            await in_thread(self.warm_up)
        await self._open()

    def close(self) -> None:
        """Let go of what `warm_up` took. Using the object again warms it up again."""
        run_blocking(self._shut() if self._overrides("close") else self.close_async())

    async def close_async(self) -> None:
        try:
            if self._overrides("close") and not self._overrides("close_async"):
                await in_thread(self.close)
        finally:
            await self._shut()

    async def _open(self) -> None:
        """Our own classes warm up here. It must be idempotent."""

    async def _shut(self) -> None:
        """Our own classes close here. It must be idempotent."""

    def _overrides(self, method: str) -> bool:
        return method in vars(self) or getattr(type(self), method) is not getattr(Lifecycle, method)

    def _has_own_warm_up(self) -> bool:
        return self._overrides("warm_up") or self._overrides("warm_up_async")

    def __enter__(self) -> Self:
        run_blocking(self.__aenter__())
        return self

    def __exit__(self, *error: object) -> None:
        run_blocking(self.__aexit__())

    async def __aenter__(self) -> Self:
        try:
            await warm_up_once(self)
        except BaseException:
            await close_once(self)
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await close_once(self)


async def warm_up_once(target: Any) -> None:
    """Warm `target` up unless that has been done since it was closed. Racing callers share one attempt."""
    if isinstance(target, Lifecycle) and not target._has_own_warm_up():
        if type(target)._open is not Lifecycle._open:
            await target._open()
        return
    if not _has(target, "warm_up"):
        return
    mine: Future[None] = Future()
    attempt = _warming.setdefault(id(target), mine)
    if attempt is mine:
        # In a task of its own, so that the first caller's cancellation does not fail the others.
        task = asyncio.create_task(_attempt(target, mine))
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        task.add_done_callback(mark_retrieved)
    if not attempt.done() or attempt.exception():
        await wait_shared(attempt)
    if attempt is not mine and isinstance(target, Lifecycle):
        await target._open()  # it may have gained members since


def warm_up_began(target: Any) -> bool:
    return id(target) in _warming


async def close_once(target: Any) -> None:
    """Close `target`, so that the next `warm_up_once` runs again."""
    _warming.pop(id(target), None)
    if _has(target, "close"):
        await _call(target, "close")


async def _attempt(target: Any, outcome: Future[None]) -> None:
    try:
        await _call(target, "warm_up")
    except BaseException as error:
        _warming.pop(id(target), None)
        outcome.set_exception(error)
    else:
        if hasattr(type(target), "__weakref__"):
            finalize(target, _warming.pop, id(target), None)
        else:
            outcome.owner = target  # type: ignore[attr-defined]  # kept alive, so that its id is not reused
        outcome.set_result(None)


def _has(target: Any, method: str) -> bool:
    return hasattr(target, method) or hasattr(target, f"{method}_async")


async def _call(target: Any, method: str) -> None:
    # Another framework's twins prepare different things, such as a sync and an async client, so both run.
    if hasattr(target, method) and not isinstance(target, Lifecycle):
        await call_either(getattr(target, method))
    if hasattr(target, f"{method}_async"):
        await getattr(target, f"{method}_async")()
