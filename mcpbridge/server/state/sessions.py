"""Whose `context.session` a call gets."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from mcpbridge.core.callers import Audience
from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.core.state import CallerSessions, SessionValues
from mcpbridge.server.audience import MemoryAudience
from mcpbridge.server.limits import Limits
from mcpbridge.tools.callers.identity import identity_of

if TYPE_CHECKING:
    from mcpbridge.server.channel import Peer


class Sessions:
    def __init__(self, limits: Limits, audience: Audience) -> None:
        self._audience = audience
        self._by_connection: WeakKeyDictionary[object, SessionValues] = WeakKeyDictionary()
        self._by_caller = CallerSessions(limits.max_sessions, limits.session_idle_seconds)

    def of(self, peer: Peer) -> SessionValues:
        """Its connection's, or else its verified caller's.

        Raises:
            ToolRefusedError: It has neither, its connection carries many callers, or there are too many sessions.
        """
        if isinstance(self._audience, MemoryAudience) and self._audience.is_shared:
            raise ToolRefusedError(
                "This call needs context.session, and all the outer server's callers would share one. "
                "Put the ToolServer itself in the outer server's list, and not an MCPToolset of it."
            )
        if peer.is_connected:
            return self._by_connection.setdefault(peer.connection, SessionValues())
        if peer.caller.name is None:
            raise ToolRefusedError(
                "This call needs context.session, and has none: over HTTP, protocol 2026-07-28 has no sessions, so "
                "one belongs to a verified caller. Give the server auth, or connect with an earlier protocol version."
            )
        return self._by_caller.of(identity_of(peer.caller))

    def end(self, peer: Peer) -> None:
        self._by_connection.pop(peer.connection, None)
