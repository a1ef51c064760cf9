"""The one caller of a server on stdio, as the servers behind it meet that caller."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from mcpbridge.core.callers import Audience, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.runtime.concurrency import wait_shared
from mcpbridge.protocol import hops
from mcpbridge.protocol.memory import MemoryLink

if TYPE_CHECKING:
    from mcpbridge.server.channel import SoleChannel

_MOST_REASONS = 256


class StdioAudience(Audience):
    """What it inherits is safe from any loop. The rest is for the server's own."""

    def __init__(self) -> None:
        self._declared: Future[Channel | None] = Future()
        self._introduced: Future[Channel | None] = Future()
        self._channel: SoleChannel | None = None
        self.is_awaited = False
        """Whether a server behind this one waits to meet the caller."""
        self._chosen_level: str | None = None
        self._roots_listeners: dict[object, Callable[[], object]] = {}
        self._level_listeners: dict[object, Callable[[str], object]] = {}
        self._cancel_reasons: dict[str, str] = {}

    @property
    def is_shared(self) -> bool:
        return False

    async def sole_caller(self) -> Channel | None:
        self.is_awaited = True
        return await wait_shared(self._introduced)

    async def sole_caller_as_declared(self) -> Channel | None:
        return await wait_shared(self._declared)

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

    def note_declared(self, capabilities: Json, client_info: Json | None) -> None:
        """What the caller's first request says, where that is answered before there is a way back to the caller."""
        declared = Channel()
        declared.capabilities = hops.callers_capabilities(capabilities)
        declared.extensions, declared.client_info = hops.callers_extensions(capabilities), client_info
        self._declare(declared)

    def introduce(self, channel: "SoleChannel") -> None:
        """The caller's first request tells what it can do."""
        if self.is_waiting:
            self._channel = channel
            self._declare(channel)
            self._introduced.set_result(channel)

    def _declare(self, channel: Channel | None) -> None:
        if not self._declared.done():
            self._declared.set_result(channel)

    def stop_waiting(self) -> None:
        """No caller is coming. The servers start without one, so that what is wrong with them is still told."""
        if self.is_waiting:
            self._declare(None)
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
