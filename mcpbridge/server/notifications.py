"""Telling callers of every protocol version that a list or a resource has changed."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp.server import subscriptions as events
from mcp.shared.subscriptions import event_to_notification

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.server.channel import Peer
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset

_EVENTS: dict[type, events.ServerEvent] = {
    Tool: events.ToolsListChanged(),
    Resource: events.ResourcesListChanged(),
    Prompt: events.PromptsListChanged(),
}
_GATHER_SECONDS = 0.02


@dataclass(eq=False)
class Listener:
    """A session or a subscription stream. To the SDK it is a bus that has only what its caller may hear."""

    caller: Caller
    """With the rights that they have now."""
    notifier: "Notifier"

    async def publish(self, event: events.ServerEvent) -> None:
        await self.notifier.bus.publish(event)

    def subscribe(self, listener: Callable[[events.ServerEvent], None]) -> Callable[[], None]:
        def if_allowed(event: events.ServerEvent) -> None:
            if not isinstance(event, events.ResourceUpdated) or self.caller.may_use("resources", event.uri):
                listener(event)

        return self.notifier.bus.subscribe(if_allowed)


class Notifier:
    def __init__(self, tools: Toolset) -> None:
        self._tools = tools
        self.bus = events.InMemorySubscriptionBus()
        self.sessions: set[Peer] = set()
        """Callers from before 2026-07-28. Newer ones listen on the bus."""
        self._admitted: dict[Peer, ExitStack] = {}
        self._listeners: set[Listener] = set()
        self._listed: dict[type, list[Any]] = {}
        self._pending: set[str | None] = set()
        self._sending: dict[object, tuple[asyncio.Task[None], dict[events.ServerEvent, None]]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def on_change(uri: str | None) -> None:
            if uri not in self._pending:
                self._pending.add(uri)
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(loop.call_later, _GATHER_SECONDS, self._announce, uri)

        self._listed = self._snapshot()
        stop = self._tools.change_feed.listen(on_change)
        try:
            yield
        finally:
            stop()
            for task, _ in self._sending.values():
                task.cancel()

    @contextmanager
    def for_caller(self, caller: Caller) -> Iterator[Listener]:
        """Where callers are offered different things, it has a notifier that tells only of theirs."""
        with ExitStack() as stack:
            notifier = self
            if caller.name and self._tools.is_per_caller:
                notifier = Notifier(self._tools.for_caller(caller))
                stack.enter_context(notifier.running())
            listener = Listener(caller, notifier)
            self._listeners.add(listener)
            stack.callback(self._listeners.remove, listener)
            yield listener

    def follow_rights(self, as_now: Callable[[Caller], Caller | None]) -> None:
        """Have callers whose rights have changed list again, and tell them no more of resources that are closed."""
        for listener in self._listeners:
            caller, now = listener.caller, as_now(listener.caller)
            if now is not None and (now.allowed, now.denied) != (caller.allowed, caller.denied):
                listener.caller = now
                listener.notifier._queue(list(_EVENTS.values()), None)
        for peer in self._admitted:
            if peer.subscriptions and (now := as_now(peer.caller)) is not None:
                for uri in [each for each in peer.subscriptions if not now.may_use("resources", each)]:
                    peer.subscriptions.pop(uri)()

    def admit(self, peer: Peer, caller: Caller) -> None:
        """Tell it of changes from now on. What happened before its handshake ended is no news to it."""
        stack = self._admitted[peer] = ExitStack()
        notifier = stack.enter_context(self.for_caller(caller)).notifier
        notifier._announce(None)
        notifier.sessions.add(peer)
        stack.callback(notifier.sessions.discard, peer)

    def announce_changes_since(self, offered: Sequence[object]) -> None:
        """For a caller whose handshake ended before this began to listen. `offered` is what there was then."""
        self._listed = _by_kind(offered)
        self._announce(None)

    def dismiss(self, peer: Peer) -> None:
        if peer in self._admitted:
            self._admitted.pop(peer).close()

    def _snapshot(self) -> dict[type, list[Any]]:
        return _by_kind(list(self._tools.loaded()))

    def _announce(self, uri: str | None) -> None:
        self._pending.discard(uri)
        if uri is None:
            before, self._listed = self._listed, self._snapshot()
            unsent_events = [
                _EVENTS[cls] for cls in _EVENTS if list(map(id, before[cls])) != list(map(id, self._listed[cls]))
            ]
        else:
            unsent_events = [events.ResourceUpdated(uri)]
        self._queue(unsent_events, uri)

    def _queue(self, unsent_events: list[events.ServerEvent], uri: str | None) -> None:
        for listener in (None, *(peer for peer in self.sessions if uri is None or uri in peer.subscriptions)):
            if unsent_events and listener not in self._sending:
                self._sending[listener] = (asyncio.create_task(self._send(listener)), {})
            for event in unsent_events:
                self._sending[listener][1][event] = None

    async def _send(self, peer: Peer | None) -> None:
        """One task for each listener, with repeats merged, so that one who stops reading holds up nobody."""
        unsent = self._sending[peer][1]
        try:
            while unsent:
                del unsent[event := next(iter(unsent))]
                if peer is None:
                    await self.bus.publish(event)
                elif peer.session is not None:
                    await peer.session.send_notification(_notification(event))
        finally:
            del self._sending[peer]


def _by_kind(items: Sequence[object]) -> dict[type, list[Any]]:
    return {cls: [item for item in items if isinstance(item, cls)] for cls in _EVENTS}


def _notification(event: events.ServerEvent) -> Any:
    params = {"uri": event.uri} if isinstance(event, events.ResourceUpdated) else None
    return types.Notification[Json | None, str](method=event_to_notification(event, {}).method, params=params)
