"""A task's status messages, as the progress of the call that waits for it."""

import math
from collections.abc import Callable
from typing import Any

from mcpbridge.client.connection.results import mend_progress
from mcpbridge.core.callers import Channel
from mcpbridge.core.content import Json
from mcpbridge.core.runtime.callbacks import tell
from mcpbridge.tasks.designs import without_related_task


class TaskProgress:
    """Each new message is one step. A 2025-11-25 server may send progress too, whose numbers then lead.

    It is used on the connection's loop, where a `progress_callback` runs.
    """

    def __init__(self, channel: Channel, callback: Callable[..., Any] | None) -> None:
        self._channel, self._callback = channel, callback
        self._reached: float = -1
        self._total: float | None = None
        self._has_numbers = False
        self._message: str | None = None

    def take_notification(self, method: str, params: Json) -> None:
        if method != "notifications/progress":
            self.take_status(params)
        elif mend_progress(params):
            self._has_numbers, self._total = True, params.get("total")
            self._report(without_related_task(params))

    def take_status(self, task: Json) -> None:
        message = task.get("statusMessage")
        if task.get("status") not in ("working", "input_required") or not isinstance(message, str):
            return
        if not message or message == self._message:
            return
        params: Json = {"progress": self._reached if self._has_numbers else self._reached + 1, "message": message}
        if self._total is not None:
            params["total"] = self._total
        self._report(params)

    def _report(self, params: Json) -> None:
        if params["progress"] <= self._reached:  # the number must rise
            params["progress"] = math.nextafter(self._reached, math.inf)
        self._reached, self._message = params["progress"], params.get("message", self._message)
        self._channel.relay("notifications/progress", params)
        if self._callback is not None:
            tell(self._callback, params["progress"], params.get("total"), params.get("message"))
