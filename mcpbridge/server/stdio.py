"""Serving one caller whose messages come as lines: over stdin and stdout, or in memory."""

import asyncio
import os
from typing import Any

import mcp_types as types
from mcp.server.runner import serve_dual_era_loop
from mcp.shared.dispatcher import as_request_id, coerce_request_id
from pydantic_core import from_json

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.protocol.framing import (
    END_BYTES,
    Inbox,
    Outbox,
    dumps,
    error_message,
    line_of,
    salvage_id,
    typed_message,
)
from mcpbridge.protocol.memory import MemoryLink
from mcpbridge.server.audience import StdioAudience
from mcpbridge.server.batches import Batches, batch_fault
from mcpbridge.server.channel import Peer, WireChannel, has_room
from mcpbridge.server.early.stdio import LAST_ANSWERS_WAIT, EarlyStdio
from mcpbridge.server.fast_path import NO_META, FastPath
from mcpbridge.server.handlers import Handlers
from mcpbridge.server.state.connection import Connection

_REPEATED = os.urandom(16).hex()  # an id that no caller has


class LineConnection:
    """A subclass carries the lines."""

    def __init__(self, handlers: Handlers, audience: StdioAudience, connection: Connection) -> None:
        self._audience, self._connection = audience, connection
        self._handlers, self._limits = handlers, handlers.service.limits
        self._loop = asyncio.get_running_loop()
        self.ended = asyncio.Event()
        self._inbox = Inbox()
        self._fast_path, self._calls = FastPath(handlers), connection.calls
        self._with_sdk: set[int | str] = set()
        self._batches = Batches(self._write)

    def _write(self, line: bytes) -> None:
        raise NotImplementedError

    def _stop(self) -> None:
        """Read no more, and send what can still be sent."""
        raise NotImplementedError

    @property
    def _backlog(self) -> int:
        """The bytes that were written and have yet to be read."""
        return 0

    async def serve(self) -> None:
        """Runs until it is cancelled."""
        try:
            outbox = Outbox(self._send_for_sdk)
            await serve_dual_era_loop(self._handlers, self._inbox, outbox, lifespan_state=self._connection)
        finally:
            self._audience.end()
            self._connection.close()
            self._stop()

    async def finish(self) -> None:
        """Give quick requests that came just before the end of input their answers."""
        if not self._with_sdk:
            self._audience.stop_waiting()
        deadline = self._loop.time() + LAST_ANSWERS_WAIT
        while (self._calls or self._with_sdk or self._backlog) and self._loop.time() < deadline:
            await asyncio.sleep(0.005)

    def _on_line(self, line: bytes) -> None:
        try:
            message = from_json(line)
        except ValueError as error:
            if b'"method"' in line and (request_id := salvage_id(line)) is not None:
                self._refuse(request_id, types.PARSE_ERROR, self._limits.parse_refusal(error))
            return
        if type(message) is list:
            self._on_batch(message)
            return
        if type(message) is not dict:
            return
        connection = self._connection
        peer = self._fast_path.admit(message, connection, connection.verified, connection.headers)
        if peer is None:
            self._pass_to_sdk(message, message.get("method"))
        else:
            key = coerce_request_id(message["id"])
            self._calls[key] = self._loop.create_task(self._run(key, message, peer)).cancel

    def _on_batch(self, messages: list[Any]) -> None:
        version = next((peer.version for peer in self._handlers.notifier.sessions), None)
        if fault := batch_fault(messages, version, self._limits):
            if any(isinstance(each, dict) and "id" in each for each in messages):  # else nobody waits
                self._refuse(None, types.INVALID_REQUEST, fault)
            return
        self._batches.expect(messages)
        for message in messages:
            self._pass_to_sdk(message, message.get("method"))

    async def _run(self, key: int | str, message: Json, peer: Peer) -> None:
        channel = WireChannel(peer, message.get("params", NO_META).get("_meta", NO_META), self._notify)
        answer, _ = await self._fast_path.answer(message, channel)
        if self._calls.pop(key, None) is not None or not asyncio.current_task().cancelling():  # type: ignore[union-attr]
            self._write(answer + b"\n")

    def _pass_to_sdk(self, message: Any, method: Any) -> None:
        try:
            typed = typed_message(message)
        except ValueError:
            if method is not None and "id" in message:
                self._refuse(as_request_id(message["id"]), types.INVALID_REQUEST, "Invalid request")
            return
        if isinstance(typed, types.JSONRPCRequest):
            if method == "initialize" and self._connection.peer is not None:
                self._connection.version = None  # it begins again
            if method != "subscriptions/listen":
                self._with_sdk.add(coerce_request_id(typed.id))
        elif method == "notifications/cancelled":
            params = message.get("params") or {}
            cancelled = as_request_id(params.get("requestId"))
            if cancelled is not None:
                self._audience.note_cancelled(str(cancelled), params.get("reason"))
                key = coerce_request_id(cancelled)
                self._with_sdk.discard(key)
                self._batches.take(key, None)
                self._connection.cancel(key)
        self._inbox.put(typed)

    def _on_too_long(self, ends: bytes) -> None:
        self._refuse(salvage_id(ends), types.INVALID_REQUEST, self._limits.refusal("max_message_bytes"))

    def _refuse(self, request_id: int | str | None, code: int, reason: str) -> None:
        self._answer(request_id, dumps(error_message(request_id, code, reason)) + b"\n")

    def _answer(self, request_id: int | str | None, line: bytes) -> None:
        if request_id is None or not self._batches.take(coerce_request_id(request_id), line):
            self._write(line)

    def _send_for_sdk(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError) and message.id is not None:
            self._with_sdk.discard(coerce_request_id(message.id))
            self._answer(message.id, line_of(message))
        elif not isinstance(message, types.JSONRPCNotification) or has_room(message.method, self._backlog):
            self._write(line_of(message))

    def _notify(self, method: str, params: Json) -> None:
        if has_room(method, self._backlog):
            self._write(dumps({"jsonrpc": "2.0", "method": method, "params": params}) + b"\n")


class StdioConnection(LineConnection):
    """It takes over from `early`, which has answered the first requests."""

    def __init__(self, handlers: Handlers, audience: StdioAudience, early: EarlyStdio) -> None:
        super().__init__(handlers, audience, Connection())
        self._early, self._reader, self._writer, self.ended = early, early.reader, early.writer, early.ended
        self._repeated = asyncio.Event()

    async def take_over(self) -> None:
        """Bring the SDK to where the caller is, and then go on with the lines that have waited. Needs `serve`."""
        answers = self._early.answers
        for message in answers.to_repeat:
            if "id" in message:
                self._repeated.clear()
                self._inbox.put(typed_message({**message, "id": _REPEATED}))
                await self._repeated.wait()
            else:
                self._inbox.put(typed_message(message))
        if answers.offered is not None:
            self._handlers.notifier.announce_changes_since(answers.offered)
        self._early.hand_over(self._on_line, self._on_too_long)

    def _answer(self, request_id: int | str | None, line: bytes) -> None:
        if request_id == _REPEATED:
            self._repeated.set()  # the caller has had this answer
        else:
            super()._answer(request_id, line)

    @property
    def _backlog(self) -> int:
        return self._writer.backlog

    def _stop(self) -> None:
        self._early.close()

    def _write(self, line: bytes) -> None:
        self._writer.write(line)
        if self._writer.backlog > self._limits.max_message_bytes:
            self._reader.pause()  # take no more work until the answers have been read


class MemoryConnection(LineConnection):
    """For a client in the same process."""

    def __init__(self, handlers: Handlers, audience: StdioAudience, link: MemoryLink, caller: Caller) -> None:
        super().__init__(handlers, audience, Connection(caller, link.headers))
        self._link = link
        self._reading = self._loop.create_task(self._read())

    async def _read(self) -> None:
        async for line in self._link.lines():
            if len(line) > self._limits.max_message_bytes:
                self._on_too_long(line[:END_BYTES] + line[-END_BYTES:])
            else:
                self._on_line(line)
        self.ended.set()

    def _write(self, line: bytes) -> None:
        self._link.write(line)

    def _stop(self) -> None:
        self._reading.cancel()
