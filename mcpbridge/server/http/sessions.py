"""The sessions of Streamable HTTP before 2026-07-28. The SDK's transport serves each; the table of them is ours.

The SDK's own table would not tell a handler which session it serves, nor the fast path whether one is still open.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, Self
from uuid import uuid4

import anyio
from anyio.abc import TaskStatus
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser, authorization_context
from mcp.server.runner import serve_loop
from mcp.server.streamable_http import StreamableHTTPServerTransport
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCNotification, JSONRPCRequest
from starlette.types import Message, Receive, Scope, Send

from mcpbridge.core.redaction import get_logger
from mcpbridge.protocol.framing import Stream, line_of
from mcpbridge.server.handlers import Handlers
from mcpbridge.server.http.reply import asking
from mcpbridge.server.http.shutdown import VERIFIED
from mcpbridge.server.state.connection import Connection

logger = get_logger("mcpbridge.server")


class HttpSession:
    """It is in use inside a `with` block, and expires after `session_idle_seconds` outside any."""

    def __init__(self, opening: Scope) -> None:
        self.id, self.owner, self.opened_with = uuid4().hex, owner_of(opening), opening.get(VERIFIED)
        self.connection = Connection()
        self.transport = StreamableHTTPServerTransport(self.id)
        self._requests, self._used_at = 0, time.monotonic()

    def __enter__(self) -> Self:
        self._requests += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._requests -= 1
        self._used_at = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._requests else time.monotonic() - self._used_at

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> int | None:
        """Have the SDK serve one request. Returns the status that it answered with."""
        status = None

        async def note_status(event: Message) -> None:
            nonlocal status
            status = event.get("status", status)
            await send(event)

        with self:
            await self.transport.handle_request(scope, receive, note_status)
        return status


class HttpSessions:
    def __init__(self, handlers: Handlers) -> None:
        self._handlers, self._idle_limit = handlers, handlers.service.limits.session_idle_seconds
        self._open: dict[str | None, HttpSession] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            try:
                yield
            finally:
                self._tasks.cancel_scope.cancel()

    def find(self, session_id: str | None, scope: Scope) -> HttpSession | None:
        """To anyone but the caller who opened it, a session does not exist."""
        session = self._open.get(session_id)
        if session is None or session.transport.is_terminated or session.owner != owner_of(scope):
            return None
        return session

    async def open(self, place: AbstractContextManager[None], scope: Scope, receive: Receive, send: Send) -> None:
        """Serve an `initialize` in a new session, which holds `place` for as long as it lasts."""
        session, status = HttpSession(scope), None
        try:
            session.connection.on_end.enter_context(place)
            self._open[session.id] = session
            await self._tasks.start(self._serve, session)
            status = await session.handle(scope, receive, send)
        finally:
            if status is None or status >= 400 or session.connection.peer is None:
                await self.end(session)

    async def end(self, session: HttpSession) -> None:
        self._open.pop(session.id, None)
        session.connection.close()
        if not session.transport.is_terminated:
            with anyio.CancelScope(shield=True):
                await session.transport.terminate()

    async def end_where(self, is_to_end: Callable[[Any], bool]) -> None:
        """End the sessions that it is true of, given the `VERIFIED` of the request that opened each."""
        for session in [each for each in self._open.values() if is_to_end(each.opened_with)]:
            await self.end(session)

    async def _serve(self, session: HttpSession, *, task_status: TaskStatus[None]) -> None:
        try:
            async with session.transport.connect() as (read, write), anyio.create_task_group() as tasks:
                task_status.started()
                tasks.start_soon(self._expire, session)
                outgoing = _Outgoing(write)
                await serve_loop(self._handlers, read, outgoing, lifespan_state=session.connection)
                tasks.cancel_scope.cancel()
        except Exception:
            logger.exception("A session has failed.")
        finally:
            await self.end(session)

    async def _expire(self, session: HttpSession) -> None:
        while (left := self._idle_limit - session.idle_seconds) > 0:
            await anyio.sleep(left)
        await self.end(session)


class _Outgoing(Stream):
    """What the SDK sends in a session. It does not know the streams of calls on the fast path."""

    def __init__(self, to_transport: Any) -> None:
        self._to_transport = to_transport

    async def send(self, item: SessionMessage, /) -> None:
        reply = asking.get()
        if (
            reply is not None
            and not reply.is_finished
            and isinstance(item.message, JSONRPCRequest | JSONRPCNotification)
        ):
            reply.push(line_of(item.message).rstrip())
        else:
            await self._to_transport.send(item)

    async def aclose(self) -> None:
        await self._to_transport.aclose()


def owner_of(scope: Scope) -> object:
    user = scope.get("user")
    return authorization_context(user) if isinstance(user, AuthenticatedUser) else None
