"""A user's lifespan, entered and left in a task of its own, as task groups and cancel scopes demand."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.concurrency import run_on, wait_shared

logger = get_logger("mcpbridge.server")
Lifespan = Callable[[], AbstractAsyncContextManager[Mapping[str, Any] | None]]


def checked_lifespan(lifespan: Any) -> Lifespan:
    """Raises TypeError unless it can be called with no arguments. An async generator needs no decorator."""
    try:
        inspect.signature(lifespan).bind()
    except (TypeError, ValueError):
        raise TypeError(
            "lifespan must be a function with no arguments that gives an async context manager. "
            "Pass the function itself, and leave out the server parameter that other libraries give it."
        ) from None
    checked: Lifespan = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
    return checked


class RunningLifespan:
    """It starts at once, on the running loop. Its methods are safe from any loop."""

    def __init__(self, lifespan: Lifespan) -> None:
        self._values: Future[Mapping[str, Any]] = Future()
        self._ending = asyncio.Event()
        self._task = asyncio.create_task(self._live(lifespan), context=contextvars.Context())
        self.loop = self._task.get_loop()

    async def values(self) -> Mapping[str, Any]:
        """What it yields.

        Raises:
            ConfigError: It failed, or yields something that is no mapping.
        """
        return await wait_shared(self._values)

    async def end(self, seconds: float) -> None:
        """Let it finish, and cancel it if that takes longer than `seconds`."""
        if not self._task.done():
            await run_on(self.loop, self._end(seconds))

    async def _end(self, seconds: float) -> None:
        self._ending.set()
        if not self._values.done():
            self._task.cancel()
        await asyncio.wait([self._task], timeout=seconds)
        if not self._task.done():
            logger.warning("The lifespan did not end within %g s (shutdown_seconds), and is cancelled.", seconds)
            self._task.cancel()

    async def _live(self, lifespan: Lifespan) -> None:
        try:
            async with lifespan() as values:
                if not isinstance(values, Mapping | None):
                    self._fail(f'The lifespan must yield a mapping, as in {{"db": db}}, not {type(values).__name__}.')
                    return
                self._values.set_result(dict(values or {}))
                with suppress(asyncio.CancelledError):  # or code after a bare `yield` would not run
                    await self._ending.wait()
        except (Exception, SystemExit) as error:
            if self._values.done():
                logger.error("The lifespan failed: %s", describe(error), exc_info=error)
            else:
                self._fail(f"The lifespan failed to start: {describe(error)}", error)
        finally:
            if not self._values.done():
                self._fail("The server stopped before its lifespan had started.")

    def _fail(self, reason: str, cause: BaseException | None = None) -> None:
        error = ConfigError(reason)
        error.__cause__ = cause
        self._values.set_exception(error)
