"""Streamable HTTP and SSE on the SDK's transports, behind our limits."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.dispatcher import as_request_id, coerce_request_id
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.server.batches import BATCH_VERSION, batch_fault
from mcpbridge.server.fast_path import FastPath
from mcpbridge.server.handlers import CALLER, Handlers
from mcpbridge.server.http.batches import serve_batch
from mcpbridge.server.http.body import Unreadable, read_message
from mcpbridge.server.http.host_check import refusal
from mcpbridge.server.http.reply import Reply
from mcpbridge.server.http.routing_headers import MirrorCheck, is_modern, routing_of
from mcpbridge.server.http.sessions import HttpSessions
from mcpbridge.server.http.shutdown import STOPPING, OpenRequests, quiet_session_ends
from mcpbridge.server.http.sse import SseSessions


class HttpTransports:
    """`streamable`, `sse_stream` and `sse_message` are ASGI apps."""

    def __init__(self, handlers: Handlers) -> None:
        self._handlers, self._service, self._limits = handlers, handlers.service, handlers.service.limits
        # It gets every request that belongs to no session of ours, and so never keeps one.
        self._manager = StreamableHTTPSessionManager(handlers, max_request_body_size=self._limits.max_message_bytes)
        self._sessions, self._sse, self._requests = HttpSessions(handlers), SseSessions(handlers), OpenRequests()
        self._fast_path, self._mirror_check = FastPath(handlers), MirrorCheck(handlers)
        self._places = 0
        self._stopping: asyncio.Task[None] | None = None
        self.streamable = partial(self._requests.serve, self._streamable)
        self.sse_stream = partial(self._requests.serve, self._sse_stream)
        self.sse_message = partial(self._requests.serve, self._sse.message)

    @property
    def open_sessions(self) -> int:
        return self._places

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving it in good order lets the calls in flight finish, within the deadline."""
        async with AsyncExitStack() as stack:
            stack.enter_context(quiet_session_ends())
            await stack.enter_async_context(self._manager.run())
            await stack.enter_async_context(self._sessions.running())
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

    async def end_where(self, is_to_end: Callable[[Any], bool]) -> None:
        """End the requests, streams and sessions of each token that it is true of. It is given None for no token."""
        await self._requests.end_where(is_to_end)
        await self._sessions.end_where(is_to_end)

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
            self._record_stopping(message, scope)
            await refusal(503, STOPPING, message.get("id"))(scope, receive, send)
        elif not await self._serve_on_fast_path(message, scope, receive, send):
            await self._pass_to_sdk(message, scope, receive, send)

    def _record_stopping(self, message: Json, scope: Scope) -> None:
        params = message.get("params")
        if message.get("method") == "tools/call" and isinstance(params, dict) and isinstance(params.get("name"), str):
            caller = scope.get(CALLER) or Caller()
            self._service.record_turned_away(str(message["id"]), params, caller, ToolRefusedError(STOPPING))

    async def _serve_on_fast_path(self, message: Json, scope: Scope, receive: Receive, send: Send) -> bool:
        routing = routing_of(scope)
        if routing is None:
            return False
        headers = Headers(raw=scope["headers"])
        if routing.is_modern:
            peer = self._fast_path.admit(message, None, scope.get(CALLER), headers)
            if peer is None or not self._mirror_check.passes(message, routing, headers):
                return False
            await Reply(peer, receive, send).run(self._fast_path, message)
            return True
        session = self._sessions.find(routing.session_id, scope)
        if session is None:
            return False
        peer = self._fast_path.admit(message, session.connection, scope.get(CALLER), headers)
        if peer is None:
            return False
        reply, request_id = Reply(peer, receive, send), coerce_request_id(message["id"])
        session.connection.calls[request_id] = reply.cancel
        try:
            with session:
                await reply.run(self._fast_path, message)
        finally:
            session.connection.calls.pop(request_id, None)
        return True

    async def _pass_to_sdk(self, message: Json, scope: Scope, receive: Receive, send: Send) -> None:
        headers, method = Headers(scope=scope), message.get("method")
        session_id, stands_alone = headers.get("mcp-session-id"), is_modern(headers.get("mcp-protocol-version"))
        session = None if stands_alone else self._sessions.find(session_id, scope)
        if session is not None:
            status = await session.handle(scope, receive, send)
            params = message.get("params")
            if session.transport.is_terminated:
                await self._sessions.end(session)
            elif method == "notifications/cancelled" and status == 202 and isinstance(params, dict):
                cancelled = as_request_id(params.get("requestId"))
                if cancelled is not None:
                    session.connection.cancel(coerce_request_id(cancelled))
        elif stands_alone or session_id is not None or method != "initialize":
            await self._manager.handle_request(scope, receive, send)
        elif self._is_full():
            await refusal(503, self._limits.refusal("max_sessions"), message.get("id"))(scope, receive, send)
        else:
            await self._sessions.open(self._place(), scope, receive, send)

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
        return self._places >= self._limits.max_sessions

    @contextmanager
    def _place(self) -> Iterator[None]:
        self._places += 1
        try:
            yield
        finally:
            self._places -= 1
