"""Worker threads for blocking code.

They are daemons, unlike an executor's, so a tool that never returns cannot keep the process alive.
"""

import asyncio
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from mcpbridge.core.runtime.system import after_fork

T = TypeVar("T")
_IDLE_SECONDS = 30
_Outcome = tuple[Any, BaseException | None]
_Job = tuple[asyncio.Future[_Outcome], contextvars.Context, Callable[[], Any]]


class _Workers:
    """Grows until no job waits for a thread, and shrinks when idle."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._spare = 0
        self._finished: dict[asyncio.AbstractEventLoop, deque[tuple[asyncio.Future[_Outcome], _Outcome]]] = {}

    def submit(self, job: _Job) -> None:
        with self._lock:
            if self._spare:
                self._spare -= 1
            else:
                threading.Thread(target=self._work, name="mcpbridge-worker", daemon=True).start()
            self._jobs.put(job)

    def _work(self) -> None:
        while True:
            try:
                self._run(*self._jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._spare:
                        self._spare -= 1
                        return

    def _run(self, future: asyncio.Future[_Outcome], context: contextvars.Context, work: Callable[[], Any]) -> None:
        outcome: _Outcome
        try:
            outcome = (None if future.cancelled() else context.run(work), None)
        except BaseException as error:
            outcome = (None, error)
        loop = future.get_loop()
        with self._lock:
            self._spare += 1
            batch = self._finished.setdefault(loop, deque())
            batch.append((future, outcome))
            first = len(batch) == 1
        if first:  # one wake-up delivers all that finish before the loop gets to it
            try:
                loop.call_soon_threadsafe(self._deliver, loop)
            except RuntimeError:  # the loop has closed
                self._finished.pop(loop, None)

    def _deliver(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            batch = self._finished.pop(loop)
        for future, outcome in batch:
            with suppress(asyncio.InvalidStateError):
                future.set_result(outcome)


_workers = _Workers()
after_fork(lambda: _Workers.__init__(_workers))


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` on a worker thread. Cancellation returns at once and leaves the thread to finish alone."""
    future: asyncio.Future[_Outcome] = asyncio.get_running_loop().create_future()
    _workers.submit((future, contextvars.copy_context(), work))
    value, error = await future
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


async def call_either(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's callback, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    result = await in_thread(lambda: function(*arguments))
    return await result if asyncio.iscoroutine(result) else result
