"""The way back from a running call to the caller on the wire."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.shared.message import ServerMessageMetadata
from pydantic import BaseModel, ConfigDict, ValidationError

from mcpbridge.core.callers import LOG_LEVELS, Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError, describe
from mcpbridge.core.input_requests import Question
from mcpbridge.core.replay import Replay
from mcpbridge.core.runtime.concurrency import running_loop
from mcpbridge.tools.outputs import json_value, text_of

Request = ServerRequestContext[Any, Any]
ANSWER_SECONDS = 600.0
_MOST_UNSENT = 1000
RawNotification = types.Notification[dict[str, Any], str]
_RawRequest = types.Request[dict[str, Any], str]


class _RawResult(BaseModel):
    model_config = ConfigDict(extra="allow")


@dataclass(eq=False)
class Peer:
    """A caller as the protocol describes it: a session before 2026-07-28, and one request's envelope since."""

    session: ServerSession
    connection: object
    modern: bool
    caller: Caller
    capabilities: Json
    log_level: str | None
    closed: bool = False
    subscriptions: dict[str, Callable[[], None]] = field(default_factory=dict)


class WireChannel(Channel):
    """`send(method, params)` is called on the loop, and must not block."""

    _has_steps = _has_chunks = False
    _reached: float = 0
    _request_id: types.RequestId | None = None

    def __init__(self, peer: Peer, token: Any, send: Callable[[str, Json], None]) -> None:
        self.peer, self._token, self._send = peer, token, send
        self.caller, self.capabilities, self.session = peer.caller, peer.capabilities, peer.connection
        self._session, self.log_level = peer.session, peer.log_level
        self.wants_progress = token is not None
        self._loop = asyncio.get_running_loop()
        self.ended = False
        if peer.modern and peer.capabilities:
            self.replay = Replay()

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        if self._token is not None:
            self._has_steps = True
            self._advance(progress, total, message)

    def chunk(self, value: Any) -> None:
        """MCP has no partial results, so each chunk is progress: a whole step, unless the tool counts its own."""
        if self._token is not None:
            self._has_chunks = True
            self._advance(self._reached if self._has_steps else self._reached + 1, None, text_of(value))

    def _advance(self, progress: float, total: float | None, message: str | None) -> None:
        if self._has_chunks and progress <= self._reached:  # chunks and steps share one number, which must rise
            progress = math.nextafter(self._reached, math.inf)
        self._reached = progress
        params = {"progressToken": self._token, "progress": progress, "total": total, "message": message}
        self._notify("notifications/progress", {key: value for key, value in params.items() if value is not None})

    def log(self, level: str, data: Any, logger: str | None) -> None:
        if self.log_level is not None and LOG_LEVELS.index(level) >= LOG_LEVELS.index(self.log_level):
            self._notify(
                "notifications/message", {"level": level, "data": data, **({"logger": logger} if logger else {})}
            )

    def _notify(self, method: str, params: Json) -> None:
        if running_loop() is self._loop:
            self._send_unless_ended(method, json_value(params))
        else:
            with suppress(RuntimeError):  # an abandoned thread has outlived the server
                self._loop.call_soon_threadsafe(self._send_unless_ended, method, json_value(params))

    def _send_unless_ended(self, method: str, params: Json) -> None:
        if not self.ended:
            self._send(method, params)

    async def ask(self, question: Question) -> Json:
        request: Any = _RawRequest(method=question.method, params=json_value(question.params))
        metadata = ServerMessageMetadata(related_request_id=self._request_id)
        try:
            reply = await self._session.send_request(request, _RawResult, ANSWER_SECONDS, metadata)
        except (MCPError, ValidationError) as error:
            reason = "its answer is malformed" if isinstance(error, ValidationError) else describe(error)
            raise ToolInvocationError(f"The caller did not answer the question: {reason}.") from None
        return reply.model_dump()


class SessionChannel(WireChannel):
    """Sends through the SDK, in order. If the caller stops reading, the oldest news is dropped."""

    def __init__(self, peer: Peer, request: Request) -> None:
        super().__init__(peer, (request.meta or {}).get("progress_token"), self._enqueue)
        self._session, self._request_id = request.session, request.request_id
        self._unsent: deque[Any] = deque(maxlen=_MOST_UNSENT)
        self._sending: asyncio.Task[None] | None = None

    def _enqueue(self, method: str, params: Json) -> None:
        self._unsent.append(RawNotification(method=method, params=params))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._unsent:
            await self._session.send_notification(self._unsent.popleft(), self._request_id)

    async def flush(self) -> None:
        if self._sending is not None:
            await asyncio.shield(self._sending)

    async def ask(self, question: Question) -> Json:
        await self.flush()
        return await super().ask(question)

    def end(self) -> None:
        self.ended = True
        if self._sending is not None:
            self._sending.cancel()
