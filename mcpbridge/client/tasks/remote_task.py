"""One task on a server, and the requests about it. None of them starts anything, so each may be sent again."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND

from mcpbridge.client.connection.exchange import Exchange
from mcpbridge.client.connection.session import Session
from mcpbridge.client.endpoints import HttpServerInfo
from mcpbridge.core.callers import Channel
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError, ToolConnectionError, ToolInvocationError, ToolTimeoutError, describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.protocol.errors import RemoteError

logger = get_logger("mcpbridge.client")
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 2.0
_GLANCE_SECONDS = 5.0
_cancellations: set[asyncio.Task[None]] = set()


class UnknownTask(ToolInvocationError):
    """The server does not know the task. `reason` is what it said."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class RemoteTask:
    """`call` is the request that made it, or one like that. It supplies the connection, the caller and the limits."""

    def __init__(self, call: Exchange, task_id: str) -> None:
        self.call, self.id, self.connection = call, task_id, call.connection
        self.what = f"{call.params['name']!r} on {call.connection.options.name}"
        self.is_modern = True
        """Which design the server spoke when it was last asked."""
        self._closings = call.connection.closings
        self._process = None if self._is_over_http else call.session
        """The session whose process has the task."""
        # The caller's `_meta` was for its call, and a poll can ask the caller nothing.
        self._channel = Channel()
        self._channel.capabilities = call.context.channel.capabilities
        self._channel.extensions = call.context.channel.extensions

    @contextmanager
    def keeping_its_process(self) -> Iterator[None]:
        """A session that is retired meanwhile stays open, as it does for a request in flight."""

        def count(step: int) -> None:
            if self._process is not None:
                self._process.in_flight.count += step

        loop = self.connection.loop
        loop.call_soon_threadsafe(count, 1)
        try:
            yield
        finally:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(count, -1)

    async def get(self) -> Json:
        """The task as it stands.

        Raises:
            UnknownTask: The server has forgotten it, or never knew it.
            ToolConnectionError: The server stayed out of reach for `connection_timeout`.
        """
        return await self._persist("tasks/get", {})

    async def glance(self) -> Json | None:
        """As `get`, in one short try. None if that fails."""
        try:
            return await self.send("tasks/get", {}, Context(channel=self._channel), _GLANCE_SECONDS)
        except ToolInvocationError:
            return None

    async def update(self, answers: Json) -> None:
        await self._persist("tasks/update", {"inputResponses": answers})

    async def cancel(self) -> None:
        """A task that has ended is left as it is."""
        try:
            await self._persist("tasks/cancel", {})
        except (UnknownTask, RemoteError) as error:
            # 2025-11-25 refuses to cancel a task that has ended, in the same way as one that it does not know.
            if not has_ended(await self.get()):
                raise ToolInvocationError(f"The task of {self.what} cannot be cancelled: {error.reason}") from None

    async def send(self, method: str, params: Json, context: Context, timeout: float | None) -> Json:
        """One try."""
        self.require_open()
        if self.call.after_answers is not None:  # a task may outlast its caller's token
            await self.call.after_answers()
            self.require_open()
        return await self._exchange(method, params, context, timeout).run()

    def _exchange(self, method: str, params: Json, context: Context, timeout: float | None) -> Exchange:
        return replace(
            self.call,
            method=method,
            params={"taskId": self.id, **params},
            context=context,
            timeout=timeout,
            repeatable=False,
            guard=self._note_design,
            progress_extends_timeout=False,
            timeout_setting=None,
            subject=self.what,
            session=self._process,
        )

    async def _note_design(self, session: Session) -> None:
        self.is_modern = session.modern

    def require_open(self) -> None:
        if self._closings != self.connection.closings:
            raise ToolConnectionError(f"{self.what} may have partly run: the toolset was closed.")

    async def _persist(self, method: str, params: Json) -> Json:
        patience = self.connection.options.timeout
        give_up_at, pause = time.monotonic() + patience, _FIRST_RETRY_SECONDS
        while True:
            try:
                return await self.send(method, params, Context(channel=self._channel), patience)
            except RemoteError as error:
                if error.code in (INVALID_PARAMS, METHOD_NOT_FOUND) and method != "tasks/update":
                    raise self._unknown(error) from None
                if error.code != INTERNAL_ERROR and error.retry_after is None:  # those two may pass
                    raise
                failure: ToolInvocationError = error
            except (ToolConnectionError, ToolTimeoutError) as error:
                self.require_open()
                failure = error
            wait = max(pause, _seconds(failure.retry_after))
            if time.monotonic() + wait > give_up_at:
                raise ToolConnectionError(
                    f"The task of {self.what} could not be reached within {patience:g} s (connection_timeout). "
                    f"It may still be running, and was not started again. The last try: {failure}"
                ) from failure
            await asyncio.sleep(wait)
            pause = min(pause * 2, _LONGEST_RETRY_SECONDS)

    def _unknown(self, error: RemoteError) -> UnknownTask:
        if not self._is_over_http:
            why = "A server on stdio or in memory loses its tasks with its process, unless it stores them elsewhere."
        elif not self.is_modern:
            why = "It may have expired. A 2025-11-25 server may also keep a task for the session that started it."
        else:
            why = "It may have expired, be another caller's, or have ended with the server's process."
        return UnknownTask(
            f"The server does not know the task of {self.what}. {why} The tool may have run, and was not started "
            f"again. The server said: {error.reason}",
            error.reason,
        )

    @property
    def _is_over_http(self) -> bool:
        return isinstance(self.connection.options.endpoint, HttpServerInfo)

    async def cancel_on(self, session: Session) -> None:
        """For a session that is closing."""
        await session.tasks.request("required", "tasks/cancel", {"taskId": self.id}, None, None, "")

    def abandon(self, then: Callable[[], object]) -> None:
        """Cancel it in the background, since whoever waited has gone. `then` runs on the connection's loop."""

        async def cancel() -> None:
            try:
                is_running = self._process is not None and not self._process.lost.is_set()
                # No process is started only to be told of a task that ended with the one before it.
                if self._closings == self.connection.closings and (self._is_over_http or is_running):
                    exchange = self._exchange("tasks/cancel", {}, Context(), self.connection.options.timeout)
                    exchange.repeatable = True
                    await exchange.run()
            except MCPBridgeError as error:
                logger.debug("The task of %s was not cancelled: %s", self.what, describe(error))
            finally:
                then()

        def start() -> None:
            task = asyncio.create_task(cancel())
            _cancellations.add(task)
            task.add_done_callback(_cancellations.discard)

        with suppress(RuntimeError):  # the loop has closed
            self.connection.loop.call_soon_threadsafe(start, context=contextvars.Context())


def has_ended(task: Json) -> bool:
    return task["status"] in ("completed", "failed", "cancelled")


def _seconds(retry_after: str | None) -> float:
    return float(retry_after) if retry_after and retry_after.replace(".", "", 1).isdecimal() else 0
