"""Roots for an older server whose one caller speaks 2026-07-28, or is one of a gateway's many.

Such a server asks when it likes, often as it starts, but such a caller can be asked only within a call. So the
server's request waits, the next call fetches the roots, and the server has them before that call is sent.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcpbridge.core.content import Json

_FRESH_SECONDS = 30.0  # that caller announces no change, so it is asked again
_ASKS_AGAIN_SECONDS = 2.0
_TAKES_EFFECT_SECONDS = 0.1  # a server checks its new folders in the background, and says nothing when it is done


class DeferredRoots:
    def __init__(self, announce_change: Callable[[], None], ping: Callable[[], Awaitable[object]]) -> None:
        self._announce_change, self._ping = announce_change, ping
        self._roots: Json | None = None
        self._fetched_at = 0.0
        self._wanted = False
        self._waiting = 0
        self._arrived, self._taken = asyncio.Event(), asyncio.Event()
        self._handing_over = asyncio.Lock()

    @property
    def are_due(self) -> bool:
        """Whether the next call should fetch them."""
        if self._roots is None:
            return self._wanted
        return self._wanted and time.monotonic() - self._fetched_at > _FRESH_SECONDS

    @property
    def are_known(self) -> bool:
        return self._roots is not None

    def expire(self) -> None:
        """The caller's roots may be others now."""
        self._fetched_at = float("-inf")

    def remember(self, roots: Json) -> None:
        self._roots, self._fetched_at = roots, time.monotonic()
        self._arrived.set()

    async def for_server(self, is_holding_up: Callable[[], bool]) -> Json | None:
        """The answer to the server's request. None if the server seems to do nothing else until it has one."""
        self._wanted = True
        self._waiting += 1
        try:
            while self._roots is None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._arrived.wait(), _ASKS_AGAIN_SECONDS)
                if self._roots is None and is_holding_up():
                    return None
        finally:
            self._waiting -= 1
        self._taken.set()
        return self._roots

    async def hand_over(self, roots: Json) -> None:
        """Returns when the server has had time to take them."""
        async with self._handing_over:
            have_changed = roots != self._roots
            self.remember(roots)
            if not have_changed:
                return
            self._taken.clear()
            if not self._waiting:
                self._announce_change()
            with suppress(Exception):  # the call that follows will tell what is wrong with the server
                async with asyncio.timeout(_ASKS_AGAIN_SECONDS):
                    await self._taken.wait()
                    await self._ping()
            await asyncio.sleep(_TAKES_EFFECT_SECONDS)
