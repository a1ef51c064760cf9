"""The HTTP response to a request on the fast path: plain JSON, or an event stream once there is more to say."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar

import mcp_types as types
from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS
from starlette.types import Receive, Send

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import Question
from mcpbridge.protocol.framing import dumps, error_message
from mcpbridge.server.channel import Peer, WireChannel, has_room
from mcpbridge.server.fast_path import NO_META, FastPath

_WATCH_AFTER_SECONDS = 0.02
_PING_SECONDS = 15.0
_REQUEST_CANCELLED = -32800
_BAD_REQUEST_ONLY_IF_MALFORMED = (types.PARSE_ERROR, types.INVALID_REQUEST, types.INVALID_PARAMS)
EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]
asking: ContextVar["Reply | None"] = ContextVar("asking", default=None)
"""Set while a call has the SDK send an input request, which belongs on that call's stream."""


def event(message: bytes) -> bytes:
    return b"event: message\r\ndata: %b\r\n\r\n" % message


class Reply:
    """A quick and silent call costs no other task. Any other gets one to write and one to watch for disconnection."""

    _has_spoken = _is_cancelled = is_finished = False
    _unsent_bytes = 0
    _writer: "asyncio.Task[None] | None" = None

    def __init__(self, peer: Peer, receive: Receive, send: Send) -> None:
        self._peer, self._receive, self._send = peer, receive, send
        self._task = asyncio.current_task()
        self._unsent: list[bytes] = []

    def cancel(self) -> None:
        if self._task is not None and not self._is_cancelled and not self.is_finished:
            self._is_cancelled = True
            self._task.cancel()

    async def run(self, fast_path: FastPath, message: Json) -> None:
        channel = _ReplyChannel(self._peer, message.get("params", NO_META).get("_meta", NO_META), self._notify)
        channel.reply = self
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._start_tasks)
        try:
            try:
                body, code = await fast_path.answer(message, channel)
            except asyncio.CancelledError:
                if not self._is_cancelled or self._task is None or self._task.uncancel():
                    raise
                body, code = dumps(error_message(message["id"], _REQUEST_CANCELLED, "Request cancelled")), None
            finally:
                self.is_finished = True
                timer.cancel()
            if self._has_spoken:
                self.push(body)
                await self._writer  # type: ignore[misc]  # which `push` has started
                return
        finally:
            if self._writer is not None:
                self._writer.cancel()
                self._watcher.cancel()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        status = 200 if code is None else self._status_of(code)
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    def _status_of(self, code: int) -> int:
        if not self._peer.modern or code in _BAD_REQUEST_ONLY_IF_MALFORMED:
            return 200
        return ERROR_CODE_HTTP_STATUS.get(code, 200)

    def push(self, message: bytes) -> None:
        """Send it as an event, after those before it. It never blocks."""
        self._start_tasks()
        self._has_spoken = True
        self._unsent.append(event(message))
        self._unsent_bytes += len(self._unsent[-1])
        self._more.set()

    def _notify(self, method: str, params: Json) -> None:
        if has_room(method, self._unsent_bytes):
            self.push(dumps({"jsonrpc": "2.0", "method": method, "params": params}))

    def _start_tasks(self) -> None:
        if self._writer is None:
            self._more = asyncio.Event()
            self._writer, self._watcher = asyncio.create_task(self._write()), asyncio.create_task(self._watch())

    async def _write(self) -> None:
        with suppress(OSError):  # how some ASGI servers say that the caller has gone
            await self._wait_for_more()
            await self._send({"type": "http.response.start", "status": 200, "headers": EVENT_STREAM})
            while True:
                events, is_last = b"".join(self._unsent), self.is_finished
                self._unsent.clear()
                self._more.clear()
                body = events or b": ping\r\n\r\n"  # which keeps proxies patient
                await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})
                self._unsent_bytes -= len(events)
                if is_last:
                    return
                await self._wait_for_more()

    async def _wait_for_more(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PING_SECONDS):
                await self._more.wait()
        self._has_spoken = True

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if self._peer.modern:  # earlier versions cancel by a notification alone
            self.cancel()


class _ReplyChannel(WireChannel):
    reply: Reply

    async def _ask(self, question: Question) -> Json:
        token = asking.set(self.reply)
        try:
            return await super()._ask(question)
        finally:
            asking.reset(token)
