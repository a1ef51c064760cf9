"""The fast path over Streamable HTTP, for calls that have nothing to say before their result. See `FastPath`."""

import asyncio
import time
from collections.abc import Hashable
from contextlib import suppress

from mcp.shared.dispatcher import as_request_id, coerce_request_id
from mcp.shared.inbound import x_mcp_header_map
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from mcpbridge.core.content import Json
from mcpbridge.protocol.framing import dumps, error_message
from mcpbridge.server.channel import Peer, Request, WireChannel
from mcpbridge.server.fast_path import FastPath, is_traced
from mcpbridge.server.handlers import CALLER, ON_CHECKED, Handlers
from mcpbridge.tools.tool import Tool

_CHECKED_SECONDS = 30.0  # then the SDK sees a call again, which keeps its session from expiring as idle
_MOST_CHECKED = 4096
_WATCH_AFTER_SECONDS = 0.02
_PING_SECONDS = 15.0
_REQUEST_CANCELLED = -32800
EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class HttpFastPath:
    def __init__(self, handlers: Handlers) -> None:
        self._handlers, self._invoker = handlers, handlers.service.invoker
        self._fast_path: dict[Hashable, tuple[FastPath, Tool, float]] = {}
        self._calls: dict[tuple[str | None, int | str], _Call] = {}

    async def serve(self, message: Json, scope: Scope, receive: Receive, send: Send) -> bool:
        """Answer a `tools/call` if the SDK has checked one with the very same headers and verified caller."""
        params = message.get("params")
        name = params.get("name") if type(params) is dict else None
        if type(name) is not str or self._invoker.middlewares:
            return False
        key = (name, *(header for header in scope["headers"] if header[0] != b"content-length"))
        fast_path, tool, until = self._fast_path.get(key) or (None, None, 0.0)
        if (
            fast_path is None
            or until < time.monotonic()
            or fast_path.peer.closed
            or (CALLER in scope and scope[CALLER] != fast_path.peer.verified)
            or tool is not self._invoker.find(name, fast_path.peer.caller)
            or not fast_path.covers(message)
        ):
            scope[ON_CHECKED] = lambda request, peer: self._remember(key, name, request, peer)
            return False
        call = _Call(receive, send, cancel_on_disconnect=fast_path.peer.modern)
        if fast_path.peer.modern:
            await call.run(fast_path, message)
            return True
        self._calls[place := (_session_of(scope), coerce_request_id(message["id"]))] = call
        try:
            await call.run(fast_path, message)
        finally:
            self._calls.pop(place, None)
        return True

    def _remember(self, key: Hashable, name: str, request: Request, peer: Peer) -> None:
        tool = self._invoker.find(name, peer.caller)
        if tool is not None and not tool.uses_context and not is_traced() and not x_mcp_header_map(tool.parameters):
            if len(self._fast_path) >= _MOST_CHECKED:
                self._fast_path.clear()
            seconds = min(_CHECKED_SECONDS, self._handlers.service.limits.session_idle_seconds / 2)
            self._fast_path[key] = (FastPath(self._handlers, request, peer), tool, time.monotonic() + seconds)

    def cancel(self, scope: Scope, notification: Json | None) -> None:
        """After the SDK has accepted a cancellation, or with None the end of a session."""
        session, params = _session_of(scope), (notification or {}).get("params")
        cancelled = as_request_id(params.get("requestId")) if isinstance(params, dict) else None
        for (owner, request_id), call in self._calls.items():
            named = cancelled is not None and request_id == coerce_request_id(cancelled)
            if owner == session and (notification is None or named):
                call.cancel()


class _Call:
    """A quick call costs no second task. A slower one gets a watcher, for disconnection and to keep proxies patient."""

    def __init__(self, receive: Receive, send: Send, *, cancel_on_disconnect: bool) -> None:
        self._receive, self._send, self._cancel_on_disconnect = receive, send, cancel_on_disconnect
        self._task = asyncio.current_task()
        self._watcher: asyncio.Task[None] | None = None
        self._streaming = self._cancelled = self._finished = False

    def cancel(self) -> None:
        if self._task is not None and not self._cancelled and not self._finished:
            self._cancelled = True
            self._task.cancel()

    async def run(self, fast_path: FastPath, message: Json) -> None:
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._start_watching)
        try:
            body = await fast_path.answer(
                message["id"], message["params"], WireChannel(fast_path.peer, {}, lambda *_: None)
            )
        except asyncio.CancelledError:
            if not self._cancelled or self._task is None or self._task.uncancel():
                raise
            body = dumps(error_message(message["id"], _REQUEST_CANCELLED, "Request cancelled"))
        finally:
            self._finished = True
            timer.cancel()
            if self._watcher is not None:
                self._watcher.cancel()
        if self._streaming:
            body = b"event: message\r\ndata: " + body + b"\r\n\r\n"
        else:
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    while (await self._receive())["type"] != "http.disconnect":
                        pass
                if self._cancel_on_disconnect:
                    self.cancel()
                return
            if not self._streaming:
                self._streaming = True
                await self._send({"type": "http.response.start", "status": 200, "headers": EVENT_STREAM})
            await self._send({"type": "http.response.body", "body": b": ping\r\n\r\n", "more_body": True})


def _session_of(scope: Scope) -> str | None:
    return Headers(scope=scope).get("mcp-session-id")
