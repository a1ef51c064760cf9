"""The SSE transport: one stream from the server, and a POST for each message to it."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

import anyio
import mcp_types as types
from mcp.server.runner import serve_dual_era_loop
from mcp.server.sse import SseServerTransport
from mcp.shared.message import SessionMessage
from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from mcpbridge.server.batches import BATCH_VERSION, batch_fault
from mcpbridge.server.handlers import Handlers
from mcpbridge.server.http.batches import serve_batch
from mcpbridge.server.http.body import Unreadable, read_message
from mcpbridge.server.http.host_check import refusal
from mcpbridge.server.http.sessions import owner_of
from mcpbridge.server.state.connection import Connection


class SseSessions:
    def __init__(self, handlers: Handlers) -> None:
        self._handlers, self._limits = handlers, handlers.service.limits
        self._transport = SseServerTransport("/messages/", max_request_body_size=self._limits.max_message_bytes)
        self._streams: dict[str, tuple[object, Any]] = {}
        """Each session's owner and the way to write to it."""

    async def stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        session_id = ""

        async def note_session_id(event: Message) -> None:  # the SDK tells it to the caller alone
            nonlocal session_id
            if not session_id and (found := re.search(rb"session_id=(\w+)", event.get("body", b""))):
                session_id = found[1].decode()
                self._streams[session_id] = (owner_of(scope), write)
            await send(event)

        try:
            async with _until_gone(receive) as wait, self._transport.connect_sse(scope, wait, note_session_id) as pair:
                read, write = pair
                with closing(Connection()) as connection:
                    await serve_dual_era_loop(self._handlers, read, write, lifespan_state=connection)
        finally:
            self._streams.pop(session_id, None)

    async def message(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Clients give up a session whose POST is refused, so a request's refusal goes on its stream."""
        owner, write = self._streams.get(QueryParams(scope["query_string"]).get("session_id", ""), (None, None))
        is_own = write is not None and owner == owner_of(scope)
        try:
            message, receive = await read_message(scope, receive, self._limits, skim=is_own)
        except Unreadable as error:
            if write is None or not is_own or error.request_id is None:
                await error.response()(scope, receive, send)
                return
            await Response("Accepted", 202)(scope, receive, send)
            reason = types.ErrorData(code=error.code, message=str(error))
            await write.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=error.request_id, error=reason)))
            return
        if not isinstance(message, list):
            await self._transport.handle_post_message(scope, receive, send)
        elif fault := batch_fault(message, BATCH_VERSION, self._limits):  # a POST here does not tell its version
            await refusal(400, fault)(scope, receive, send)
        else:
            await serve_batch(self._transport.handle_post_message, message, scope, receive, send)


@asynccontextmanager
async def _until_gone(receive: Receive) -> AsyncIterator[Receive]:
    """Turn cancellation into a disconnection, the only ending after which the SDK closes its streams."""
    gone = anyio.Event()

    async def watch() -> None:
        try:
            while (await receive())["type"] != "http.disconnect":
                pass
        finally:
            gone.set()

    async def wait() -> Message:
        await gone.wait()
        return {"type": "http.disconnect"}

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        with anyio.CancelScope(shield=True):
            yield wait
        tasks.cancel_scope.cancel()
