"""Acting on a toolset's changes from the event loop that uses it."""

import asyncio
import contextvars
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcpbridge.tools.changes import ChangeFeed

_SETTLE_SECONDS = 0.25  # lets a handshake go first, and makes one of the changes that come together


class ChangeFollower:
    """Calls `act` on the running loop soon, and again soon after each change of the lists, while that loop lives."""

    def __init__(self, feed: ChangeFeed, act: Callable[[], object]) -> None:
        self._loop, self._act = asyncio.get_running_loop(), act
        self._is_due = self._is_stopped = False
        self._stop_listening = feed.listen(self._on_change)
        self._on_change(None)

    def stop(self) -> None:
        self._is_stopped = True
        self._stop_listening()

    def _on_change(self, uri: str | None) -> None:
        if uri is None and not self._is_due:
            self._is_due = True
            loop = self._loop
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(loop.call_later, _SETTLE_SECONDS, self._run, context=contextvars.Context())

    def _run(self) -> None:
        self._is_due = False
        if not self._is_stopped:
            self._act()

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        return None  # a copy of a toolset follows its own feed once it is warmed up
