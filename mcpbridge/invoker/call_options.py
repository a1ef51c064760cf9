"""A call's own timeout and progress callback."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcpbridge.core.callers import Channel
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.runtime.callbacks import tell
from mcpbridge.core.runtime.concurrency import running_loop
from mcpbridge.tools.callers.channels import Overlay, with_channel

ProgressCallback = Callable[[float, float | None, str | None], Any]


def with_options(context: Context, timeout: float | None, progress_callback: ProgressCallback | None) -> Context:
    """They go on the channel, so that they hold whatever a middleware makes of the call."""
    is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
    if timeout is not None and not (is_number and 0 < timeout < math.inf):
        raise ValueError(f"A call's timeout must be a positive number of seconds, not {timeout!r}.")
    if progress_callback is not None and not callable(progress_callback):
        raise TypeError("A call's progress_callback must be a function of progress, total and message.")
    channel = Overlay(context.channel)
    if progress_callback is not None:
        channel = _Reporting(context.channel, progress_callback)
    if timeout is not None:
        channel.timeout = timeout
    return with_channel(context, channel)


class _Reporting(Overlay):
    """Also tells a callback of progress, on the loop that runs the call."""

    wants_progress = True

    def __init__(self, beneath: Channel, callback: ProgressCallback) -> None:
        super().__init__(beneath)
        self._callback, self._loop = callback, asyncio.get_running_loop()

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.beneath.progress(progress, total, message)
        self._report(progress, total, message)

    def relay(self, method: str, params: Json) -> None:
        self.beneath.relay(method, params)
        if method == "notifications/progress":
            self._report(params["progress"], params.get("total"), params.get("message"))

    def _report(self, *report: Any) -> None:
        if running_loop() is self._loop:
            tell(self._callback, *report)
        else:
            with suppress(RuntimeError):  # an abandoned thread has outlived the loop
                self._loop.call_soon_threadsafe(tell, self._callback, *report)
