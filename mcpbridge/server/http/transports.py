"""Streamable HTTP and SSE on the SDK's transports, behind our limits."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from mcpbridge.core.content import Json
from mcpbridge.server.batches import BATCH_VERSION, batch_fault
from mcpbridge.server.handlers import ON_SESSION, Handlers
from mcpbridge.server.http.batches import serve_batch
from mcpbridge.server.http.body import Unreadable, read_message
from mcpbridge.server.http.fast_path import HttpFastPath
from mcpbridge.server.http.host_check import refusal
from mcpbridge.server.http.shutdown import STOPPING, OpenRequests, quiet_session_ends
from mcpbridge.server.http.sse import SseSessions


class HttpTransports:
    """`streamable`, `sse_stream` and `sse_message` are ASGI apps."""

    def __init__(self, handlers: Handlers) -> None:
        self._handlers, self._service, self._limits = handlers, handlers.service, handlers.service.limits
        # Our own checks come first, since the SDK's refusals do not name their limit.
        self._manager = StreamableHTTPSessionManager(
            handlers,
            max_request_body_size=self._limits.max_message_bytes,
            max_sessions=self._limits.max_sessions,
            session_idle_timeout=self._limits.session_idle_seconds,
        )
        self._sse, self._fast_path, self._requests = SseSessions(handlers), HttpFastPath(handlers), OpenRequests()
        self._sessions = 0
        self._stopping: asyncio.Task[None] | None = None
        self.streamable = partial(self._requests.serve, self._streamable)
        self.sse_stream = partial(self._requests.serve, self._sse_stream)
        self.sse_message = partial(self._requests.serve, self._sse.message)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving it in good order lets the calls in flight finish, within the deadline."""
        async with AsyncExitStack() as stack:
            stack.enter_context(quiet_session_ends())
            await stack.enter_async_context(self._manager.run())
            try:
                yield
                await self.shut_down()
            finally:
                self._service.draining = True
                await self._requests.end()

    def shut_down(self) -> "asyncio.Task[None]":
        """Refuse new calls, let those in flight finish, and end every stream. It happens once."""

        async def wind_down() -> None:
            deadline = time.monotonic() + self._limits.shutdown_seconds
            await self._service.drain(self._limits.shutdown_seconds)
            self._handlers.end_listening()
            await self._requests.flush(deadline)
            await self._requests.end()

        self._stopping = self._stopping or asyncio.create_task(wind_down())
        return self._stopping

    async def _streamable(self, scope: Scope, receive: Receive, send: Send) -> None:
        message: Json | list[Any] = {}
        if scope["method"] == "POST":
            try:
                message, receive = await read_message(scope, receive, self._limits)
            except Unreadable as error:
                await error.response()(scope, receive, send)
                return
        if isinstance(message, list):
            version = Headers(scope=scope).get("mcp-protocol-version", BATCH_VERSION)  # which had no such header
            if fault := batch_fault(message, version, self._limits):
                await refusal(400, fault)(scope, receive, send)
            else:
                await serve_batch(self._streamable, message, scope, receive, send)
        else:
            await self._serve_message(message, scope, receive, send)

    async def _serve_message(self, message: Json, scope: Scope, receive: Receive, send: Send) -> None:
        method = message.get("method")
        if self._service.draining and (scope["method"] == "GET" or (method is not None and "id" in message)):
            await refusal(503, STOPPING, message.get("id"))(scope, receive, send)
        elif method == "initialize":
            await self._open_session(message, scope, receive, send)
        elif method == "notifications/cancelled" or scope["method"] == "DELETE":

            async def cancel_if_accepted(event: Message) -> None:
                if event["type"] == "http.response.start" and event["status"] < 300:
                    self._fast_path.cancel(scope, message or None)
                await send(event)

            await self._manager.handle_request(scope, receive, cancel_if_accepted)
        elif method != "tools/call" or not await self._fast_path.serve(message, scope, receive, send):
            await self._manager.handle_request(scope, receive, send)

    async def _open_session(self, message: Json, scope: Scope, receive: Receive, send: Send) -> None:
        if self._is_full():
            await refusal(503, self._limits.refusal("max_sessions"), message.get("id"))(scope, receive, send)
            return
        with ExitStack() as reservation:

            def on_session(life: AsyncExitStack) -> None:
                life.enter_context(self._place())
                reservation.close()

            reservation.enter_context(self._place())
            await self._manager.handle_request({**scope, ON_SESSION: on_session}, receive, send)

    async def _sse_stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "GET":
            refused = refusal(405, "This is the SSE endpoint, which takes GET. Streamable HTTP is at /mcp.")
        elif self._service.draining:
            refused = refusal(503, STOPPING)
        elif self._is_full():
            refused = refusal(503, self._limits.refusal("max_sessions"))
        else:
            with self._place():
                await self._sse.stream(scope, receive, send)
            return
        await refused(scope, receive, send)

    def _is_full(self) -> bool:
        return self._sessions >= self._limits.max_sessions

    @contextmanager
    def _place(self) -> Iterator[None]:
        self._sessions += 1
        try:
            yield
        finally:
            self._sessions -= 1
