"""A middleware's place between what a tool streams and its caller."""

import inspect
from collections.abc import Callable
from typing import Any

from mcpbridge.core.callers import Channel
from mcpbridge.core.content import Json
from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.tools.callers.channels import Overlay
from mcpbridge.tools.outputs import text_of

logger = get_logger("mcpbridge.invoker")


class MappedChannel(Overlay):
    """Another channel, with each chunk passed through `change`. So is progress text: a remote tool's chunks."""

    def __init__(self, channel: Channel, change: Callable[[Any], Any]) -> None:
        if not callable(change) or inspect.iscoroutinefunction(change):
            raise TypeError("map_chunks takes a plain function of one chunk. It cannot be async.")
        super().__init__(channel)
        self._change = change
        self.wants_progress = True

    def chunk(self, value: Any) -> None:
        changed = self._changed(value)
        if changed is not None or value is None:
            self.beneath.chunk(changed)

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.beneath.progress(progress, total, self._changed_text(message))

    def relay(self, method: str, params: Json) -> None:
        if method == "notifications/progress" and "message" in params:
            params = dict(params)
            message = self._changed_text(params.pop("message"))
            if message is not None:
                params["message"] = message
        self.beneath.relay(method, params)

    def _changed_text(self, message: str | None) -> str | None:
        changed = self._changed(message)
        return None if changed is None else text_of(changed)

    def _changed(self, value: Any) -> Any:
        if value is None:
            return None
        try:
            return self._change(value)
        except Exception as error:  # a broken redactor lets nothing through, and a connection's loop goes on
            logger.warning("A chunk was left out, because a middleware failed on it: %s", describe(error))
            return None
