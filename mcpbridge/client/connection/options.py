"""A connection's settings."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from mcpbridge.client.callbacks import Callbacks
from mcpbridge.client.credentials import CallerCredentials
from mcpbridge.client.endpoints import ServerInfo
from mcpbridge.core.callers import Audience
from mcpbridge.core.content import Json
from mcpbridge.core.secrets.personal import CallerVariables
from mcpbridge.protocol.framing import MAX_MESSAGE_BYTES

ProtocolMode = Literal["auto", "legacy"]


@dataclass
class Options:
    """All that opening a session takes."""

    endpoint: ServerInfo
    name: str
    timeout: float = 30
    protocol: ProtocolMode = "auto"
    max_message_bytes: int = MAX_MESSAGE_BYTES
    callbacks: Callbacks = field(default_factory=Callbacks)
    audience: Audience | None = None
    """Set when the toolset is served. Callers may then answer the server's input requests."""
    offers_elicitation: bool = False
    """Set when an invoker pauses for the server's questions."""
    names_caller: bool = True
    """Whether the server is told a sole caller's name in place of ours."""
    relay_roots: bool = True
    credentials: CallerCredentials | None = None
    """On one caller's own connection, their latest. Each HTTP request takes them as it is sent."""
    variables: CallerVariables | None = None
    """On one caller's own connection, the latest values for `${caller:NAME}`. A session keeps those it began with."""
    unusable_variables: str | None = None
    """Why there are no such values, for a call that was already waiting to connect."""
    caller_name: str | None = None
    """On one caller's own connection, whose it is."""
    take_slot: Callable[[], Awaitable[Callable[[], object]]] | None = None
    """In a pool, waits until there is room for a session, and returns the way to say that it has ended."""

    def relayed(self, capabilities: Json) -> Json:
        """Those of a caller's capabilities that the server may use."""
        return capabilities if self.relay_roots else {key: each for key, each in capabilities.items() if key != "roots"}
