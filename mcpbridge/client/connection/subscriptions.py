"""The streams on which a 2026-07-28 server sends notifications."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY

from mcpbridge.core.content import Json

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_STABLE_SECONDS = 10.0


class Subscriptions:
    """`listen(params, request_id)` sends `subscriptions/listen`, and returns when that stream has ended."""

    def __init__(self, listen: Callable[[Json, str], Awaitable[object]]) -> None:
        self._listen = listen
        self._numbers = itertools.count(1)
        self._on_acknowledged: dict[str, Callable[[], None]] = {}

    async def keep_open(self, wanted: Json, began: asyncio.Event, catch_up: Callable[[], object]) -> None:
        """Sets `began` after the first try. Nothing is replayed, so `catch_up` runs after each gap."""

        def on_acknowledged() -> None:
            if began.is_set():
                catch_up()
            began.set()

        delay, clock = 0.1, asyncio.get_running_loop().time
        while True:
            request_id, opened_at = f"listen-{next(self._numbers)}", clock()
            self._on_acknowledged[request_id] = on_acknowledged
            try:
                with suppress(Exception):
                    await self._listen({"notifications": wanted}, request_id)
            finally:
                del self._on_acknowledged[request_id]
            began.set()
            if clock() - opened_at > _STABLE_SECONDS:
                delay = 0.1
            await asyncio.sleep(delay)
            delay = min(delay * 2, 10)

    def is_open(self, request_id: object) -> bool:
        return isinstance(request_id, str) and request_id in self._on_acknowledged

    def acknowledge(self, params: Json) -> None:
        meta = params.get("_meta")
        if isinstance(meta, dict) and self.is_open(meta.get(SUBSCRIPTION_ID_META_KEY)):
            self._on_acknowledged[meta[SUBSCRIPTION_ID_META_KEY]]()
