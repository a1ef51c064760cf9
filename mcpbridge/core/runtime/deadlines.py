"""A limit on time that is cheap enough to put around every call."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context
from time import monotonic
from typing import Self
from weakref import WeakValueDictionary


class Deadline:
    """Like `asyncio.timeout`, in a plain `with`. It can also start again, and stand still.

    Raises:
        TimeoutError: The block took longer than `seconds`, and was cancelled.
    """

    __slots__ = ("_cancelling", "_has_expired", "_pauses", "_seconds", "_task", "_timer")

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._pauses, self._has_expired = seconds, 0, False
        self._timer: _SharedTimer | None = None

    def __enter__(self) -> Self:
        if self._seconds is not None:
            task = asyncio.current_task()
            assert task is not None
            self._task, self._cancelling = task, task.cancelling()
            self._timer = _timer_for(task.get_loop(), self._seconds)
            self._timer.add(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.due.pop(self, None)
            if self._has_expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
                raise TimeoutError from error

    def expire(self) -> None:
        self._has_expired = True
        self._task.cancel()

    def restart(self) -> None:
        if self._timer is not None and not self._has_expired:
            self._timer.due.pop(self, None)
            if not self._pauses:
                self._timer.add(self)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Afterwards the block has its whole time again."""
        self._pauses += 1
        self.restart()
        try:
            yield
        finally:
            self._pauses -= 1
            self.restart()


class _SharedTimer:
    """Deadlines of one length fall due in the order in which they began, so the loop needs to time only the first."""

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self._loop, self._seconds = loop, seconds
        self.due: dict[Deadline, float] = {}
        self._is_set = False

    def add(self, deadline: Deadline) -> None:
        self.due[deadline] = monotonic() + self._seconds
        if not self._is_set:
            self._set(self._seconds)

    def _set(self, seconds: float) -> None:
        self._is_set = True
        self._loop.call_later(seconds, self._ring, context=Context())  # it outlives the call, so holds nothing of it

    def _ring(self) -> None:
        self._is_set, now = False, monotonic()
        for deadline, due in list(self.due.items()):
            if due > now:
                self._set(max(due - now, _TICK))
                return
            del self.due[deadline]
            deadline.expire()


_TICK = 0.001  # which is as finely as uvloop counts
_timers: WeakValueDictionary[tuple[int, float], _SharedTimer] = WeakValueDictionary()


def _timer_for(loop: asyncio.AbstractEventLoop, seconds: float) -> _SharedTimer:
    timer = _timers.get((id(loop), seconds))
    if timer is None:
        timer = _timers[id(loop), seconds] = _SharedTimer(loop, seconds)
    return timer
