"""Calling a program's callback without waiting for it."""

import asyncio
from collections.abc import Callable
from typing import Any

from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import get_logger

logger = get_logger("mcpbridge")
_running: set[asyncio.Future[Any]] = set()


def tell(callback: Callable[..., Any], *arguments: Any) -> None:
    """Deliver a notification, in order. A callback's failure is logged and costs the call nothing."""

    def log_failure(done: asyncio.Future[Any]) -> None:
        _running.discard(done)
        error = None if done.cancelled() else done.exception()
        if error is not None:
            logger.warning("A callback failed: %s", describe(error))

    try:
        work = callback(*arguments)
        if asyncio.iscoroutine(work):
            task = asyncio.ensure_future(work)
            _running.add(task)
            task.add_done_callback(log_failure)
    except Exception as error:
        logger.warning("A callback failed: %s", describe(error))
