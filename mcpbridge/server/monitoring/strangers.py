"""Recording the requests that are turned away at the door, at a rate that fills no disk."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Callable
from typing import Literal

from starlette.types import Scope

from mcpbridge.core.callers import Caller
from mcpbridge.core.text import shorten
from mcpbridge.invoker.recording.events import CallEvent

Cause = Literal["token", "scope", "keys_unavailable", "host"]
CAUSES: tuple[Cause, ...] = ("token", "scope", "keys_unavailable", "host")
WINDOW_SECONDS = 60.0
MOST_FROM_AN_ADDRESS = 10
MOST_IN_ALL = 60


class Strangers:
    """In each window, the first few get a record each, and the rest one between them."""

    def __init__(self, record: Callable[[CallEvent], None]) -> None:
        self._record = record
        self.counts: dict[Cause, int] = dict.fromkeys(CAUSES, 0)
        self._recorded: Counter[str | None] = Counter()
        self._unrecorded = 0
        self._window: asyncio.TimerHandle | None = None

    def refused(self, scope: Scope, cause: Cause, reason: str, caller: Caller | None = None) -> None:
        """`reason` must not quote the token. `caller` is whom a token that fell short has verified."""
        self.counts[cause] += 1
        if self._window is None:
            loop = asyncio.get_running_loop()
            self._window = loop.call_later(WINDOW_SECONDS, self.end_window, context=contextvars.Context())
        client = scope.get("client")
        address = shorten(str(client[0]), 64) if client else None  # a trusted proxy passes on whatever it is told
        if self._recorded[address] >= MOST_FROM_AN_ADDRESS or self._recorded.total() >= MOST_IN_ALL:
            self._unrecorded += 1
            return
        self._recorded[address] += 1
        self._record(CallEvent(None, caller or Caller(), None, "refused", reason, details={"address": address}))

    def end_window(self) -> None:
        if self._window is not None:
            self._window.cancel()
        count, self._unrecorded, self._window = self._unrecorded, 0, None
        self._recorded.clear()
        if count:
            reason = "More requests were turned away for their token, host or origin than get a record each."
            self._record(CallEvent(None, Caller(), None, "refused", reason, details={"count": count}))
