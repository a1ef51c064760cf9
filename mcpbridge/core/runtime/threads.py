"""Worker threads for blocking code.

They are daemons, unlike an executor's, so a tool that never returns cannot keep the process alive.
"""

import asyncio
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.core.runtime.system import after_fork

T = TypeVar("T")
_IDLE_SECONDS = 30
MOST_ABANDONED_EACH = 64
MOST_ABANDONED = 1024
_Outcome = tuple[Any, BaseException | None]
_Job = tuple[asyncio.Future[_Outcome], contextvars.Context, Callable[[], Any]]


class _Workers:
    """Grows until no job waits for a thread, and shrinks when idle."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._spare = 0
        self._finished: dict[asyncio.AbstractEventLoop, deque[tuple[asyncio.Future[_Outcome], _Outcome]]] = {}
        self._unfinished: set[asyncio.Future[_Outcome]] = set()
        self._abandoned: dict[asyncio.Future[_Outcome], Hashable] = {}
        """The jobs that run on though nobody waits for them, and whose function each is."""

    def submit(self, job: _Job) -> None:
        with self._lock:
            if self._spare:
                self._spare -= 1
            else:
                threading.Thread(target=self._work, name="mcpbridge-worker", daemon=True).start()
            self._unfinished.add(job[0])
            self._jobs.put(job)

    def abandon(self, future: asyncio.Future[_Outcome], function: Callable[..., Any]) -> None:
        with self._lock:
            if future in self._unfinished:
                self._abandoned[future] = _identity_of(function)

    def refuse_if_stuck(self, function: Callable[..., Any]) -> None:
        """Each function has its own limit, so that one which hangs stops no other."""
        if len(self._abandoned) < MOST_ABANDONED_EACH:
            return
        with self._lock:
            owners = list(self._abandoned.values())
        own = owners.count(_identity_of(function))
        if own >= MOST_ABANDONED_EACH:
            stuck = f"{own} earlier calls of the same function"
        elif len(owners) >= MOST_ABANDONED:
            stuck = f"{len(owners)} earlier calls of sync functions"
        else:
            return
        raise ToolRefusedError(
            f"The call was not run: {stuck} timed out or were cancelled, and their threads are still running. "
            "Calls run again once some end. A sync function should give its own I/O a timeout."
        )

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
            self._unfinished.discard(future)
            self._abandoned.pop(future, None)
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


def _identity_of(function: Callable[..., Any]) -> Hashable:
    """A method or a partial may be made anew for each call, and a callable object may have no hash."""
    while isinstance(function, partial):
        function = function.func
    return function if inspect.ismethod(function) else id(function)


_workers = _Workers()
after_fork(lambda: _Workers.__init__(_workers))


async def in_thread(work: Callable[[], T], *, calling: Callable[..., Any] | None = None) -> T:
    """Run `work` on a worker thread. Cancellation returns at once and leaves the thread to finish alone.

    Args:
        calling: The user's function that `work` calls, which may never return.

    Raises:
        ToolRefusedError: Too many threads have been left in such functions.
    """
    if calling is not None:
        _workers.refuse_if_stuck(calling)
    future: asyncio.Future[_Outcome] = asyncio.get_running_loop().create_future()
    _workers.submit((future, contextvars.copy_context(), work))
    try:
        value, error = await future
    except asyncio.CancelledError:
        if calling is not None:
            _workers.abandon(future, calling)
        raise
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


async def call_either(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's callback, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    result = await in_thread(lambda: function(*arguments), calling=function)
    return await result if asyncio.iscoroutine(result) else result
