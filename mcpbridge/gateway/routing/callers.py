"""A config's sources as one caller sees them, where a Python file has a toolset that is per caller."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from mcpbridge.core.callers import Caller, Kind
from mcpbridge.core.errors import MCPBridgeError
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.core.text import printable
from mcpbridge.gateway.routing.sources import Source, logger
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset, key_of

T = TypeVar("T", bound=Item)


class CallersSources(Toolset):
    """All that is shared, and then what is the caller's alone, which can take no name from the rest."""

    def __init__(self, shared: Toolset, sources: Sequence[Source], caller: Caller) -> None:
        super().__init__()
        self._shared = shared
        self._own = {
            source: source.toolset.as_seen_by(caller)
            for source in sources
            if source.toolset.is_per_caller and not source.starting and source.error is None
        }
        self.members.extend([shared, *self._own.values()])

    @property
    def is_per_caller(self) -> bool:
        return False

    def missing_caller(self) -> None:
        return None

    def why_missing(self, name: str) -> str | None:
        reason = self._shared.why_missing(name)
        return None if reason == str(self._shared.missing_caller()) else reason

    def loaded(self) -> Iterator[Item]:
        return self._joined(self._shared.loaded(), (item for own in self._own.values() for item in own.loaded()))

    def unlisted(self) -> Iterator[Tool]:
        return self._joined(self._shared.unlisted(), (tool for own in self._own.values() for tool in own.unlisted()))

    def _joined(self, shared: Iterable[T], own: Iterable[T]) -> Iterator[T]:
        items = {key_of(item): item for item in shared}
        # The aggregate may offer these under other names.
        everyones = {id(item) for source in self._own for item in source.toolset.loaded()}
        for item in own:
            if id(item) not in everyones:
                items.setdefault(key_of(item), item)
        return iter(items.values())

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        async def list_own(source: Source) -> None:
            try:
                await self._own[source].ensure_listed(kind, name)
            except MCPBridgeError as error:
                if name is not None:
                    raise
                logger.warning("[%s] %s", printable(source.name), printable(str(error)))  # it costs only its own

        await gather([self._shared.ensure_listed(kind, name), *map(list_own, self._own)])
