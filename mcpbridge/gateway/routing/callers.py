"""A config's sources as one caller sees them, where some have a connection for each caller."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from mcpbridge.client.toolsets.per_caller import PerCallerToolset
from mcpbridge.core.callers import Caller, Kind
from mcpbridge.core.errors import MCPBridgeError
from mcpbridge.core.runtime.concurrency import gather, mark_retrieved
from mcpbridge.core.text import printable
from mcpbridge.gateway.routing.aggregate import AggregateToolset, instructions_of
from mcpbridge.gateway.routing.names import CallersNames, prefixed_by
from mcpbridge.gateway.routing.sources import Source, cause_of, logger
from mcpbridge.tools.callers.identity import RecentCallers
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset, key_of

T = TypeVar("T", bound=Item)


class PerCallerAggregate(AggregateToolset):
    """It offers what is shared. Each caller's view adds the sources that are theirs alone."""

    def __init__(self, sources: Sequence[Source] = ()) -> None:
        self._by_caller: RecentCallers[_OwnSources] = RecentCallers()
        super().__init__(sources)

    def copy_for(self, caller: Caller) -> Toolset:  # type: ignore[override]  # its sources and names are not copied
        own = self._by_caller.lasting(caller, lambda caller: _OwnSources(self, caller))
        own.follow(caller)
        return CallersSources(self, own, caller)

    async def disconnect_where(self, is_meant: Callable[[Caller], bool]) -> None:
        """End those callers' connections and processes now, with their calls in flight."""
        await gather([each.disconnect_where(is_meant) for each in _with_pools(self._in_service())])

    async def follow_env_files(self) -> None:
        """Apply what has changed in callers' env files, without waiting for their next call."""
        await gather([each.server.follow_env_files() for each in self.sources if each.server is not None])

    def _in_service(self) -> list[Toolset]:
        return self._parts()


def _with_pools(toolsets: Iterable[object]) -> Iterator[PerCallerToolset]:
    for each in toolsets:
        if isinstance(each, PerCallerToolset):
            yield each
        elif isinstance(each, AggregateToolset):
            yield from _with_pools(source.toolset for source in each.sources)
        elif isinstance(each, Toolset):
            yield from _with_pools(each.members)


class _OwnSources(AggregateToolset):
    """One caller's, under the names that the shared ones have left. Nothing supervises them: a use starts them."""

    def __init__(self, shared: AggregateToolset, caller: Caller) -> None:
        super().__init__()
        self._shared, self._caller = shared, caller
        self.names = CallersNames(self.change_feed, shared.names, lambda: shared.sources)
        shared.change_feed.link(self.change_feed)
        self._listings: dict[tuple[Source, Kind], asyncio.Task[None]] = {}
        self._logged: dict[str, str] = {}
        self.was_listed = False

    def follow(self, caller: Caller) -> None:
        """Take on the config's sources as they are now."""
        kept = {id(each.toolset): each for each in self.sources}
        sources = []
        for source in self._shared.sources:
            if source.toolset.is_per_caller and not source.broken and (source.server or not source.starting):
                own = source.toolset.as_seen_by(caller)
                sources.append(kept.get(id(own)) or Source(source.name, own, starting=False))
        if sources != self.sources:
            self.set_sources(sources)
            self.was_listed = False

    async def list_one(self, source: Source, kind: Kind, name: str | None = None) -> None:
        """Raises MCPBridgeError if the caller cannot reach it. That is logged once."""
        try:
            await source.toolset.ensure_listed(kind, name)
        except MCPBridgeError as error:
            cause = str(error).partition("\n")[0]
            if self._logged.get(source.name) != cause:
                self._logged[source.name] = cause
                told = f"[{source.name}] For {self._caller.name}: {cause_of(str(error), source.name)}"
                logger.warning("%s", printable(told))
            raise
        self._logged.pop(source.name, None)

    async def list_in_time(self, source: Source, kind: Kind) -> None:
        """One that fails costs only what is its own. One that is slow goes on starting, and is announced."""
        if self._shared.patience is None:
            with suppress(MCPBridgeError):
                await self.list_one(source, kind)
            return
        task = self._listings.get((source, kind))
        if task is None:
            task = self._listings[source, kind] = asyncio.create_task(self.list_one(source, kind))
            task.add_done_callback(mark_retrieved)
            task.add_done_callback(lambda _: self._listings.pop((source, kind)))
        await asyncio.wait([task], timeout=self._shared.patience)

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        """For a link in a result, which must start nothing: what runs is listed, and so are the shared sources."""
        running = [each for each in self.sources if each.server is None or each.server.connection.live]
        await gather([self._shared.ensure_listed(kind, name), *(self.list_in_time(each, kind) for each in running)])
        self.wanted.add(kind)

    def _has_rivals_for_uris(self) -> bool:
        return len(self._shared.sources) > 1


class CallersSources(Toolset):
    """All that is shared, and then what is the caller's alone, which can take no name from the rest."""

    def __init__(self, shared: AggregateToolset, own: _OwnSources, caller: Caller) -> None:
        super().__init__()
        self._shared, self._own, self._caller = shared, own, caller
        self.members.extend([shared, own])

    @property
    def is_per_caller(self) -> bool:
        return False

    def missing_caller(self) -> None:
        return None

    @property
    def instructions(self) -> str | None:
        return self.instructions_for(self._caller)

    def instructions_for(self, caller: Caller) -> str | None:
        own = {source.name: source for source in self._own.sources}
        return instructions_of([own.get(source.name, source) for source in self._shared.sources], caller)

    def why_missing(self, name: str) -> str | None:
        reason = self._own.why_missing(name) or self._shared.why_missing(name)
        return None if reason == str(self._shared.missing_caller()) else reason

    def loaded(self) -> Iterator[Item]:
        return _joined(self._shared.loaded(), self._own.loaded())

    def unlisted(self) -> Iterator[Tool]:
        return _joined(self._shared.unlisted(), self._own.unlisted())

    def claim_resource(self, uri: str) -> Resource | None:
        owner = prefixed_by(uri) or self._own.names.owner_of_uri(uri)
        if owner is None:
            able = [source.name for source in (*self._shared.sources, *self._own.sources) if source.has_resources]
            if len(set(able)) != 1:
                return None
            owner = able[0]
        is_own = any(source.name == owner for source in self._own.sources)
        return (self._own if is_own else self._shared).claim_resource(uri)

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        """Only the sources that could have what is wanted are started. One that is asked for tells why it fails."""
        sources = self._of_use(kind)
        if name is None or (kind == "resources" and prefixed_by(name) is None):
            listings = [self._own.list_in_time(each, kind) for each in sources]
            await gather([self._shared.ensure_listed(kind, name), *listings])
            self._own.was_listed |= kind == "tools"
            return
        await self._shared.ensure_listed(kind, name)
        if kind == "resources":
            sources = [each for each in sources if each.name == prefixed_by(name)]
        elif (kind[:-1], name) in map(key_of, self._shared.loaded()):
            return
        else:  # whether a tool is read-only is not known before it is listed
            may_use = self._caller.may_use(kind, name, read_only=True)
            sources = [each for each in sources if may_use and each.could_offer(name)]
        await gather([self._own.list_one(each, kind, name) for each in sources])

    async def ensure_described(self) -> None:
        listings = [self._own.list_in_time(each, "tools") for each in self._of_use("tools")]
        await gather([self._shared.ensure_described(), *listings])

    def _of_use(self, kind: Kind) -> list[Source]:
        """Nothing is started for a caller who may use none of it."""
        return [each for each in self._own.sources if self._caller.may_use_any(kind, each.prefix)]

    def is_cold(self) -> bool:
        return self._shared.is_cold() or not self._own.was_listed

    async def _open(self) -> None:
        await super()._open()
        if not self._own.was_listed:
            await self.ensure_listed("tools")


def _joined(shared: Iterable[T], own: Iterable[T]) -> Iterator[T]:
    """A Python file's toolset has what is shared in each caller's view too."""
    items = {key_of(item): item for item in shared}
    for item in own:
        items.setdefault(key_of(item), item)
    return iter(items.values())
