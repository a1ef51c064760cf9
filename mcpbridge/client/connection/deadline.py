"""The time that a server has for one round trip."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Deadline:
    """Like `asyncio.timeout`, but it can start again, and it stands still while the server waits for a person."""

    __slots__ = ("_pauses", "_seconds", "_timeout")

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._pauses = seconds, 0
        self._timeout: asyncio.Timeout | None = None

    async def __aenter__(self) -> Self:
        if self._seconds is not None:
            self._timeout = await asyncio.timeout(self._seconds).__aenter__()
        return self

    async def __aexit__(self, *error: Any) -> None:
        timeout, self._timeout = self._timeout, None
        if timeout is not None:
            await timeout.__aexit__(*error)

    def restart(self) -> None:
        if self._timeout is None or self._seconds is None or self._timeout.expired():
            return
        if self._pauses:
            self._timeout.reschedule(None)
        else:
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Afterwards the server has its whole time again, as in a new round trip."""
        self._pauses += 1
        self.restart()
        try:
            yield
        finally:
            self._pauses -= 1
            self.restart()
