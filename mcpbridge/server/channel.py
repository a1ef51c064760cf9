"""The way back from a running call to the caller on the wire."""

import asyncio
import json
import math
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import Headers

from mcpbridge.core.callers import LOG_LEVELS, Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError, describe
from mcpbridge.core.input_requests import Question
from mcpbridge.core.replay import Replay
from mcpbridge.core.runtime.concurrency import run_on, running_loop
from mcpbridge.core.secrets.credentials import names_a_credential
from mcpbridge.core.state import SessionValues
from mcpbridge.protocol import hops
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.protocol.framing import dumps
from mcpbridge.tasks.designs import declares_extension
from mcpbridge.tools.outputs import json_value, text_of

Request = ServerRequestContext[Any, Any]
ANSWER_SECONDS = 600.0
_MOST_UNSENT_BYTES = 16 * 1024 * 1024
_PROGRESS, _LOG = "notifications/progress", "notifications/message"
_ELICITATION_COMPLETE = "notifications/elicitation/complete"
RawNotification = types.Notification[dict[str, Any], str]
_RawRequest = types.Request[dict[str, Any], str]


def has_room(method: str, unsent_bytes: int) -> bool:
    """A caller who falls far behind in reading loses progress and logs, and never anything else."""
    return unsent_bytes < _MOST_UNSENT_BYTES or method not in (_PROGRESS, _LOG)


class _RawResult(BaseModel):
    model_config = ConfigDict(extra="allow")


@dataclass(eq=False)
class Peer:
    """A caller as the protocol describes it: a session before 2026-07-28, and one request's envelope since."""

    session: ServerSession | None
    """The SDK's way to send to it outside a request. 2026-07-28 has none."""
    connection: object
    version: str
    caller: Caller
    declared: Json
    """Its capabilities, as it sent them."""
    log_level: str | None
    session_values: Callable[["Peer"], SessionValues]
    verified: Caller | None = None
    """The caller as authorization gave it."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Those of the latest request, credentials included."""
    is_connected: bool = True
    """False over 2026-07-28 HTTP, where each request stands alone."""
    closed: bool = False
    roots_version: object = None
    """Replaced when a session says that its roots have changed."""
    subscriptions: dict[str, Callable[[], None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.modern = self.version in MODERN_PROTOCOL_VERSIONS
        self.capabilities = hops.callers_capabilities(self.declared)
        self.extensions = hops.callers_extensions(self.declared)
        self.takes_tasks = self.modern and declares_extension(self.declared)


class WireChannel(Channel):
    """`send(method, params)` is called on the loop, and must not block."""

    upstream_tasks = "required"  # a plain call brings progress and logs that a task would not
    _has_steps = _has_chunks = False
    _reached: float = 0
    _request_id: types.RequestId | None = None

    def __init__(self, peer: Peer, meta: Json, send: Callable[[str, Json], None]) -> None:
        self.peer, self._token, self._send = peer, meta.get("progressToken"), send
        self.caller, self.session, self._headers = peer.caller, peer.connection, peer.headers
        self.capabilities, self.extensions = peer.capabilities, peer.extensions
        self._session, self.log_level = peer.session, peer.log_level
        self.roots_version = peer.roots_version or peer.caller.client
        self.wants_progress = self._token is not None
        if not hops.REQUEST_META.issuperset(meta):
            self.meta = {key: value for key, value in meta.items() if key not in hops.REQUEST_META}
        self._loop = asyncio.get_running_loop()
        self.ended = False
        if peer.modern and peer.capabilities:
            self.replay = Replay()

    @property
    def is_modern(self) -> bool:
        return self.peer.modern

    def session_values(self) -> SessionValues:
        return self.peer.session_values(self.peer)

    def headers(self) -> Mapping[str, str]:
        kept = [(name, value) for name, value in self._headers.items() if not _is_credential(name)]
        return Headers(raw=[(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in kept])

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.relay(_PROGRESS, {"progress": progress, "total": total, "message": message})

    def chunk(self, value: Any) -> None:
        """MCP has no partial results, so each chunk is progress: a whole step, unless the tool counts its own."""
        if self._token is not None:
            self._has_chunks = True
            reached = self._reached if self._has_steps else self._reached + 1
            self._advance({"progress": reached, "message": text_of(value)})

    def _advance(self, params: Json) -> None:
        progress = params["progress"]
        if self._has_chunks and progress <= self._reached:  # chunks and steps share one number, which must rise
            progress = math.nextafter(self._reached, math.inf)
        self._reached = progress
        given = {key: value for key, value in params.items() if value is not None}
        self._notify(_PROGRESS, {**given, "progressToken": self._token, "progress": progress})

    def log(self, level: str, data: Any, logger: str | None) -> None:
        params = {"level": level, "data": data}
        self.relay(_LOG, {**params, "logger": logger} if logger else params)

    def relay(self, method: str, params: Json) -> None:
        if method == _PROGRESS:
            if self._token is not None:
                self._has_steps = True
                self._advance(params)
        elif method == _LOG:
            if self.log_level is not None and LOG_LEVELS.index(params["level"]) >= LOG_LEVELS.index(self.log_level):
                self._notify(method, params)
        elif method != _ELICITATION_COMPLETE:
            self._notify(method, params)
        elif self.peer.session is not None:  # it may come after the call has ended, so it goes to the session
            notification: Any = RawNotification(method=method, params=json_value(params))
            with suppress(RuntimeError):  # the loop has closed
                asyncio.run_coroutine_threadsafe(self.peer.session.send_notification(notification), self._loop)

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
        return await run_on(self._loop, self._ask(question))  # a tool may run on its toolset's loop

    async def _ask(self, question: Question) -> Json:
        if self._session is None:
            raise question.refusal()
        params = json_value(question.params)
        if question.method == "elicitation/create" and params.get("mode") == "url":
            params.setdefault("elicitationId", secrets.token_urlsafe())  # 2026-07-28 has none; older callers need one
        request: Any = _RawRequest(method=question.method, params=params)
        metadata = ServerMessageMetadata(related_request_id=self._request_id)
        try:
            reply = await self._session.send_request(request, _RawResult, ANSWER_SECONDS, metadata)
        except ValidationError:
            raise ToolInvocationError("The caller did not answer the input request: its answer is malformed.") from None
        except MCPError as error:
            message = f"The caller did not answer the input request: {describe(error)}."
            if type(error) is MCPError:  # its own error, which a server that asked may act on
                raise RemoteError(message, error.code, error.data, error.message) from None
            raise ToolInvocationError(message) from None
        return reply.model_dump()


def _is_credential(header: str) -> bool:
    if header == "idempotency-key":
        return False
    return header in ("authorization", "cookie", "mcp-session-id") or "jwt" in header or names_a_credential(header)


class SessionChannel(WireChannel):
    """Sends through the SDK, in order."""

    _session: ServerSession

    def __init__(self, peer: Peer, request: Request) -> None:
        super().__init__(peer, (request.params or {}).get("_meta") or {}, self._enqueue)
        self._session, self._request_id = request.session, request.request_id
        self._unsent: deque[tuple[str, bytes]] = deque()
        self._unsent_bytes = 0
        self._sending: asyncio.Task[None] | None = None

    def _enqueue(self, method: str, params: Json) -> None:
        if has_room(method, self._unsent_bytes):
            self._unsent.append((method, dumps(params)))
            self._unsent_bytes += len(self._unsent[-1][1])
            if self._sending is None or self._sending.done():
                self._sending = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._unsent:
            method, params = self._unsent.popleft()
            self._unsent_bytes -= len(params)
            notification: Any = RawNotification(method=method, params=json.loads(params))
            await self._session.send_notification(notification, self._request_id)

    async def flush(self) -> None:
        if self._sending is not None:
            await asyncio.shield(self._sending)

    async def _ask(self, question: Question) -> Json:
        await self.flush()
        return await super()._ask(question)

    def end(self) -> None:
        self.ended = True
        if self._sending is not None:
            self._sending.cancel()


class SoleChannel(SessionChannel):
    """The way to the caller outside any call. Nothing is sent before its handshake is over."""

    def __init__(self, peer: Peer, request: Request) -> None:
        super().__init__(peer, replace(request, params=None, request_id=None))
        params = request.params or {}
        info = params["_meta"].get(types.CLIENT_INFO_META_KEY) if peer.modern else params.get("clientInfo")
        if isinstance(info, dict) and all(isinstance(info.get(key), str) for key in ("name", "version")):
            self.client_info = info
        self.initialized = asyncio.Event()
        if peer.modern:
            self.log_level = None
            self.ended = True  # 2026-07-28 has no way to it outside a call

    async def _send_all(self) -> None:
        await self.initialized.wait()
        await super()._send_all()

    async def _ask(self, question: Question) -> Json:
        await self.initialized.wait()
        return await super()._ask(question)
