"""Streamable HTTP and SSE on the SDK's transports, behind our limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import mcp_types as types
from mcp.server.runner import serve_dual_era_loop
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic_core import from_json
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from mcpbridge.core.content import Json
from mcpbridge.protocol.framing import salvage_id
from mcpbridge.server.handlers import Handlers
from mcpbridge.server.http_guard import refusal
from mcpbridge.server.http_shortcut import HttpShortcut


class HttpTransports:
    """Each method is an ASGI app."""

    def __init__(self, handlers: Handlers) -> None:
        self._handlers, self._service, self._limits = handlers, handlers.service, handlers.service.limits
        size = self._limits.max_message_bytes
        self._manager = StreamableHTTPSessionManager(handlers, max_request_body_size=size, max_sessions=None)
        self._sse = SseServerTransport("/messages/", max_request_body_size=size)
        self._shortcut = HttpShortcut(handlers)
        self._sse_streams: set[anyio.CancelScope] = set()
        self._opening = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._manager.run():
            try:
                yield
            finally:
                self._handlers.end_listening()
                for stream in self._sse_streams:
                    stream.cancel()
                await asyncio.sleep(0.05)  # the last answers are still on their way out

    async def streamable(self, scope: Scope, receive: Receive, send: Send) -> None:
        message: Json | None = None
        if scope["method"] == "POST":
            if (read := await self._read(scope, receive, send)) is None:
                return
            message, body = read
            if message.get("method") == "tools/call" and await self._shortcut.serve(message, scope, receive, send):
                return
            receive = _replaying(body, receive)
        method = (message or {}).get("method")
        if method == "initialize" and self._is_full():
            await refusal(503, self._limits.refusal("max_sessions"), (message or {}).get("id"))(scope, receive, send)
        elif method == "notifications/cancelled" or scope["method"] == "DELETE":

            async def cancel_if_accepted(event: Message) -> None:
                if event["type"] == "http.response.start" and event["status"] < 300:
                    self._shortcut.cancel(scope, message)
                await send(event)

            await self._manager.handle_request(scope, receive, cancel_if_accepted)
        else:
            self._opening += method == "initialize"
            try:
                await self._manager.handle_request(scope, receive, send)
            finally:
                self._opening -= method == "initialize"

    async def sse_stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "GET":
            await refusal(405, "This is the SSE endpoint, which takes GET. Streamable HTTP is at /mcp.")(
                scope, receive, send
            )
            return
        if self._is_full():
            await refusal(503, self._limits.refusal("max_sessions"))(scope, receive, send)
            return
        with anyio.CancelScope() as stream:
            self._sse_streams.add(stream)
            try:
                async with self._sse.connect_sse(scope, receive, send) as (read, write):
                    await serve_dual_era_loop(self._handlers, read, write, lifespan_state={})
            finally:
                self._sse_streams.discard(stream)
        if stream.cancelled_caught:
            await send({"type": "http.response.body", "body": b""})

    async def sse_message(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (read := await self._read(scope, receive, send)) is not None:
            await self._sse.handle_post_message(scope, _replaying(read[1], receive), send)

    def _is_full(self) -> bool:
        sessions = sum(1 for peer in self._handlers.announcer.sessions if getattr(peer.connection, "session_id", None))
        return sessions + self._opening + len(self._sse_streams) >= self._limits.max_sessions

    async def _read(self, scope: Scope, receive: Receive, send: Send) -> tuple[Json, bytes] | None:
        """A request's message and body, or None once it has been refused."""
        limit, chunks = self._limits.max_message_bytes, []
        declared = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
        size, more = 0, declared <= limit
        while more and size <= limit:
            event = await receive()
            if event["type"] == "http.disconnect":
                await Response(status_code=400)(scope, receive, send)
                return None
            chunks.append(event.get("body", b""))
            size, more = size + len(chunks[-1]), event.get("more_body", False)
        if max(size, declared) > limit:
            refused = refusal(413, self._limits.refusal("max_message_bytes"))
        else:
            body = b"".join(chunks)
            try:
                parsed: Any = from_json(body)
            except ValueError as error:
                refused = refusal(400, self._limits.parse_refusal(error), salvage_id(body), types.PARSE_ERROR)
            else:
                message = parsed if type(parsed) is dict else {}
                if not self._service.draining or "method" not in message or "id" not in message:
                    return message, body
                refused = refusal(503, "The server is shutting down. The request did not run.", salvage_id(body))
        await refused(scope, receive, send)
        return None


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [body]

    async def replay() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await receive()

    return replay
