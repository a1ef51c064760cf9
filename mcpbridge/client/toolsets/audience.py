"""One of many callers, as the server that is theirs alone meets them."""

from collections.abc import Callable

from mcpbridge.core.callers import Audience, Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import CAPABILITY_OF
from mcpbridge.core.replay import Replay


class OwnAudience(Audience):
    """The server is told what that caller can do. They may have several clients, so each is asked within its call."""

    def __init__(self, everyone: Audience, caller: Caller) -> None:
        self._everyone, self._caller = everyone, caller

    @property
    def is_shared(self) -> bool:
        return self._everyone.is_shared

    async def sole_caller(self) -> Channel | None:
        declared = self._everyone.capabilities_of(self._caller)
        if declared is None:
            return None
        channel = Channel()
        channel.caller, channel.replay = self._caller, Replay()
        channel.capabilities = {name: each for name, each in declared.items() if name in CAPABILITY_OF.values()}
        channel.extensions = {name: each for name, each in declared.items() if name not in channel.capabilities}
        return channel

    def has_outgrown(self, told: Json, relayed: Callable[[Json], Json]) -> bool:
        """Whether the caller has come with a client that can answer more than a server was `told` at its start."""
        declared = relayed(self._everyone.capabilities_of(self._caller) or {})
        return any(
            name not in told or declared[name].keys() - told[name].keys()
            for name in declared.keys() & CAPABILITY_OF.values()
        )
