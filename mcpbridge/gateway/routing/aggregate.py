"""A config's servers and local files as one Toolset, in which a source that fails costs only what is its own."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from mcpbridge.core.callers import KINDS, Caller, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MCPConnectionError
from mcpbridge.core.names import default_prefix
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.gateway.routing.names import NameRegistry, prefixed_by, uri_prefix
from mcpbridge.gateway.routing.sources import Source
from mcpbridge.protocol.uris import match_resource
from mcpbridge.tools.lifecycle import close_once
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset

_RETRY_AFTER_SECONDS = 2.0


def instructions_of(sources: Sequence[Source], caller: Caller) -> str | None:
    told = [(each.name, text) for each in sources if (text := each.toolset.instructions) and _is_for(caller, each)]
    if len(sources) == 1 and told:
        return told[0][1]
    return "\n\n".join(f"# {name}\n\n{text}" for name, text in told) or None


def _is_for(caller: Caller, source: Source) -> bool:
    """Its instructions name its tools, so they are not for one who may use none."""
    if caller.allowed is None:
        return True
    tools = [item for item in source.toolset.loaded() if isinstance(item, Tool)]
    if tools:
        return any(tool.usable_by(caller) for tool in tools)
    return any(caller.may_use_any(kind, source.prefix) for kind in KINDS)


class AggregateToolset(Toolset):
    patience: float | None = None
    """How long a listing waits for a slow source. None is until it has listed or failed."""

    def __init__(self, sources: Sequence[Source] = ()) -> None:
        super().__init__()
        self.names = NameRegistry(self.change_feed)
        self.wanted: set[Kind] = set()
        """The kinds that are listed only on request, and have been asked for."""
        self.sources: list[Source] = []
        self._stop_listening: list[Callable[[], object]] = []
        self.set_sources(sources)

    def set_sources(self, sources: Sequence[Source]) -> None:
        for stop in self._stop_listening:
            stop()
        self._stop_listening = [each.toolset.change_feed.listen(partial(self._on_change, each)) for each in sources]
        for source in sources:
            if source.server is not None:
                source.server.relink = partial(self._relink, source)
        self.sources = list(sources)
        self.change_feed.lists_changed()

    def _on_change(self, source: Source, uri: str | None) -> None:
        if uri is None:
            self.change_feed.lists_changed()
            return
        # Only under the URIs that lead to this source: another may have the same one.
        self.change_feed.resource_updated(uri_prefix(source.name, uri) + uri)
        if self.names.reader_of(uri, self.sources) in (None, source.name):
            self.change_feed.resource_updated(uri)

    @property
    def all_are_up(self) -> bool:
        """Whether all their tools are known, which those that are per caller never are."""
        return not any(source.starting or source.error or source.toolset.is_per_caller for source in self.sources)

    def reserve(self, chains: Sequence[str], sources: Sequence[Source]) -> None:
        """Raises ConfigError if a chain's name is, or has been, a tool's."""
        known = {item.name: each.name for each in sources for item in each.toolset.loaded() if isinstance(item, Tool)}
        for name in chains:
            if owner := known.get(name) or self.names.reserve(name):
                raise ConfigError(f"pipelines.{name}: a tool of {owner} has that name. Rename one of them.")

    def loaded(self) -> Iterator[Item]:
        return iter(self.names.served(self.sources))

    @property
    def instructions(self) -> str | None:
        return self.instructions_for(Caller())

    def instructions_for(self, caller: Caller) -> str | None:
        return instructions_of(self.sources, caller)

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        if name is not None and kind != "resources":
            await self._wait_for_name(kind, name)
        elif name is not None and (source := self._named(prefixed_by(name))):
            await self._started(source)
        else:
            listed = None
            while listed != self.sources:  # a reload meanwhile brings sources that have yet to start
                await self._list(kind, name, listed := self.sources)

    def needed_for(self, kind: Kind, names: Sequence[str]) -> list[Source]:
        """The sources that must start before it is known whose these names are."""
        if kind == "resources":
            named = [self._named(prefixed_by(uri)) for uri in names]
            return [each for each in self.sources if None in named or each in named]
        for source in self.sources:
            fallback = default_prefix(source.name if source.server else "local")
            if fallback != source.prefix and any(name.startswith(fallback) for name in names):
                return list(self.sources)  # a tool gets such a name only when another source has its own
        return [each for each in self.sources if any(map(each.could_offer, names))]

    async def _wait_for_name(self, kind: Kind, name: str) -> None:
        """Waits for the sources that could have it, however slow, and for no others."""
        cls = Tool if kind == "tools" else Prompt
        tried: set[Source] = set()
        while not any(isinstance(item, cls) and item.name == name for item in self.loaded()):
            could = [each for each in self.sources if each.could_offer(name)]  # afresh, as a reload may replace them
            source = next((each for each in could if each not in tried), None)
            if source is None:
                return
            tried.add(source)
            if source.prefix or not any(each.prefix for each in could):
                await self._started(source)
            await self._list(kind, name, [source])

    async def _started(self, source: Source) -> None:
        """Being asked for by name is a reason to try a failed server again."""
        is_due = source.error and source.prefix and time.monotonic() - source.failed_at > _RETRY_AFTER_SECONDS
        if source.starting or is_due:
            await source.start()

    async def _list(self, kind: Kind, name: str | None, sources: Sequence[Source]) -> None:
        counted = kind != "tools"
        unfinished = set(sources)

        def finish(source: Source) -> None:
            unfinished.remove(source)
            source.listings -= counted
            if counted and self.names.holds_back:
                self.change_feed.lists_changed()

        async def list_one(source: Source) -> None:
            if source.starting and not source.overdue:
                await self._wait_for_start(source, kind)
            if not source.starting and source.error is None:
                with suppress(Exception):  # what it listed before still stands
                    await source.toolset.ensure_listed(kind, name)
            finish(source)

        if counted and len(sources) == len(self.sources):
            self.wanted.add(kind)
        for source in sources:
            source.listings += counted
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.patience):
                    await gather([list_one(source) for source in sources])
        finally:
            for source in list(unfinished):
                finish(source)

    async def _wait_for_start(self, source: Source, kind: Kind) -> None:
        await source.start()

    def why_missing(self, name: str) -> str | None:
        """Without the cause, which may quote a server's stderr, or the text that the lock keeps from a model."""
        for source in self.sources:
            server = source.server
            if server and name in map(server.selection.tool_name, server.catalog.withheld):
                return "It is new or has changed since the lock file was written, and the user has yet to approve it."
            if source.error and source.prefix and source.could_offer(name):
                return f"Its server, {source.name}, is down. `mcpbridge doctor` tells why."
        error = self.missing_caller()
        return None if error is None else str(error)

    def upstream_for(self, name: str) -> str | None:
        servers = [each for each in self.sources if each.prefix and each.could_offer(name)]
        return max(servers, key=lambda each: len(each.prefix)).name if servers else None

    def claim_resource(self, uri: str) -> Resource | None:
        if source := self._named(prefixed_by(uri)):
            prefix = uri_prefix(source.name, uri)
            own = uri.removeprefix(prefix)
            listed = match_resource(source.toolset.loaded(), own)
            found = listed[0] if listed and not listed[1] else source.toolset.claim_resource(own)
            return found and found.replaced(uri=uri, uri_prefix=prefix)
        if owner := self.names.owner_of_uri(uri):
            able = [each for each in self.sources if each.name == owner]
        else:
            able = [each for each in self.sources if each.has_resources]
        return able[0].toolset.claim_resource(uri) if len(able) == 1 else None

    async def _relink(self, source: Source, links: list[Json]) -> None:
        if "resources" not in self.wanted and source.has_resources and self._has_rivals_for_uris():
            await self.ensure_listed("resources")
        for link in links:
            link["uri"] = self.names.link(source, link["uri"], self.sources)

    def _has_rivals_for_uris(self) -> bool:
        return len(self.sources) > 1

    async def health(self) -> dict[str, Json]:
        async def health_of(source: Source) -> dict[str, Json]:
            if source.starting:
                return {source.name: {"ok": False, "state": "starting", "tools": 0}}
            if source.error is not None and not (source.server and source.server.connection.live):
                return {source.name: {"ok": False, "state": "down", "error": source.error, "tools": 0}}
            return await source.toolset.health()

        reports = await gather([health_of(source) for source in self.sources])
        return {name: report for each in reports for name, report in each.items()}

    def _named(self, name: str | None) -> Source | None:
        return next((source for source in self.sources if source.name == name), None)

    def _parts(self) -> list[Toolset]:
        return [source.toolset for source in self.sources]

    def is_cold(self) -> bool:
        return any(source.starting for source in self.sources)

    async def _open(self) -> None:
        starting = [source for source in self.sources if source.starting]
        await gather([source.start() for source in starting])
        if starting and all(source.error for source in self.sources):
            errors = "\n".join(str(source.error) for source in self.sources)
            self._forget_starts()
            raise MCPConnectionError(errors)
        for source in starting:
            source.report()

    async def _shut(self) -> None:
        try:
            await gather([close_once(source.toolset) for source in self.sources])
        finally:
            self._forget_starts()

    def _forget_starts(self) -> None:
        for source in self.sources:
            source.starting, source.overdue = not source.broken, False

    def __repr__(self) -> str:
        return f"AggregateToolset({[source.name for source in self.sources]})"
