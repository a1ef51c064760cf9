"""The one caller of a server on stdio, as the servers behind it meet that caller."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from mcp_types import CLIENT_INFO_META_KEY

from mcpbridge.core.callers import Audience, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import Question
from mcpbridge.core.runtime.concurrency import wait_shared
from mcpbridge.protocol.memory import MemoryLink
from mcpbridge.server.channel import Peer, Request, SessionChannel

_MOST_REASONS = 256


class StdioAudience(Audience):
    """What it inherits is safe from any loop. The rest is for the server's own."""

    def __init__(self) -> None:
        self._introduced: Future[Channel | None] = Future()
        self._channel: _ConnectionChannel | None = None
        self._chosen_level: str | None = None
        self._roots_listeners: dict[object, Callable[[], object]] = {}
        self._level_listeners: dict[object, Callable[[str], object]] = {}
        self._cancel_reasons: dict[str, str] = {}

    @property
    def is_shared(self) -> bool:
        return False

    async def sole_caller(self) -> Channel | None:
        return await wait_shared(self._introduced)

    def on_roots_changed(self, listener: Callable[[], object]) -> Callable[[], object]:
        key = object()
        self._roots_listeners[key] = listener
        return lambda: self._roots_listeners.pop(key, None)

    def follow_log_level(self, listener: Callable[[str], object]) -> Callable[[], object]:
        key = object()
        self._level_listeners[key] = listener
        if self._chosen_level is not None:
            listener(self._chosen_level)
        return lambda: self._level_listeners.pop(key, None)

    def cancel_reason(self, call_id: str) -> str | None:
        return self._cancel_reasons.get(call_id)

    @property
    def is_waiting(self) -> bool:
        return not self._introduced.done()

    def introduce(self, peer: Peer, request: Request) -> None:
        """The caller's first request tells what it can do."""
        if self.is_waiting:
            self._channel = _ConnectionChannel(peer, request)
            self._introduced.set_result(self._channel)

    def stop_waiting(self) -> None:
        """No caller is coming. The servers start without one, so that what is wrong with them is still told."""
        if self.is_waiting:
            self._introduced.set_result(None)

    def note_initialized(self) -> None:
        if self._channel is not None:
            self._channel.initialized.set()

    def note_roots_changed(self) -> None:
        for listener in list(self._roots_listeners.values()):
            listener()

    def note_log_level(self, level: str) -> None:
        self._chosen_level = level
        if self._channel is not None:
            self._channel.log_level = level
        for listener in list(self._level_listeners.values()):
            listener(level)

    def note_cancelled(self, call_id: str, reason: object) -> None:
        if isinstance(reason, str):
            self._cancel_reasons[call_id] = reason
            if len(self._cancel_reasons) > _MOST_REASONS:
                del self._cancel_reasons[next(iter(self._cancel_reasons))]

    def end(self) -> None:
        if self._channel is not None:
            self._channel.end()


class MemoryAudience(StdioAudience):
    """One client in this process, which may itself be served to many."""

    def __init__(self, link: MemoryLink) -> None:
        super().__init__()
        self._link = link

    @property
    def is_shared(self) -> bool:
        served_to = self._link.served_to()
        return served_to is not None and served_to.is_shared


class _ConnectionChannel(SessionChannel):
    """The way to the caller outside any call. Nothing is sent before its handshake is over."""

    def __init__(self, peer: Peer, request: Request) -> None:
        super().__init__(peer, replace(request, params=None, request_id=None))
        params = request.params or {}
        info = params["_meta"].get(CLIENT_INFO_META_KEY) if peer.modern else params.get("clientInfo")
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
