"""Which source each served name and URI belongs to. The first in the config wins, and keeps it for good."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

from mcpbridge.core.callers import Kind
from mcpbridge.core.names import default_prefix, safe_name
from mcpbridge.core.text import printable
from mcpbridge.gateway.routing.sources import Source, logger
from mcpbridge.protocol import apps
from mcpbridge.protocol.uris import match_resource
from mcpbridge.tools.changes import ChangeFeed
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item

_SCHEME = "mcpbridge://"
_PAGE_SCHEME = f"{apps.SCHEME}mcpbridge/"
_SCHEMES = (_SCHEME, _PAGE_SCHEME)
_MOST_LINKS = 10_000
_LONGEST_LINK = 2048
_MOST_UNLISTED_OWNERS = 100_000
_CHAINS = ""  # no source has this name
_Key = tuple[Kind, str]


def uri_prefix(source: str, uri: str) -> str:
    """Any URI of a source's can be read with this before it. An App's page must stay under `ui://`."""
    scheme = _PAGE_SCHEME if apps.is_page(uri) else _SCHEME
    return f"{scheme}{quote(source, safe='', errors='replace')}/"


def prefixed_by(uri: str) -> str | None:
    for scheme in _SCHEMES:
        if uri.startswith(scheme):
            return unquote(uri.removeprefix(scheme).partition("/")[0])
    return None


class NameRegistry:
    """Safe from any thread."""

    def __init__(self, changes: ChangeFeed) -> None:
        self._changes = changes
        self._owners: dict[_Key, str] = {}
        self._links: dict[str, str] = {}
        """Who gave each URI that went out unchanged in a result."""
        self._served: list[Item] = []
        self._source_of: dict[int, str] = {}
        self._aliases: dict[tuple[object, ...], tuple[Item, Item]] = {}
        self._revision = -1
        self._lock = threading.RLock()
        self.holds_back = False

    def reserve(self, name: str) -> str | None:
        """Keep a name for a chain. Returns the source that has it, if it is too late for that."""
        return self._owners.setdefault(("tools", name), _CHAINS) or None

    def served(self, sources: Sequence[Source]) -> list[Item]:
        """All that `sources` offer, each under a name of its own. An unchanged item stays the same object."""
        if self._revision != self._changes.revision:
            with self._lock:
                revision = self._changes.revision
                self._rebuild(sources)
                self._revision = revision
        return self._served

    def _rebuild(self, sources: Sequence[Source]) -> None:
        served: dict[_Key, Item] = {}
        aliases: dict[tuple[object, ...], tuple[Item, Item]] = {}
        source_of, self.holds_back = {}, False
        for position, source in enumerate(sources):
            awaited = [each for each in sources[:position] if each.starting or each.listings]
            for item in source.toolset.loaded():
                kind, own = _key(item)
                name = self._name_for(item, kind, own, source, awaited)
                if name is None or (kind, name) in served or (source.starting and source.server is None):
                    continue
                shown = item
                pages = self._moved_pages(item, source, awaited)
                if name != own or pages:
                    key = (id(item), name, *pages)
                    aliases[key] = self._aliases.get(key) or (item, _as_served(item, name, pages))
                    shown = aliases[key][1]
                served[kind, name], source_of[id(shown)] = shown, source.name
        self._served, self._source_of, self._aliases = list(served.values()), source_of, aliases
        if len(self._owners) > len(served) + _MOST_UNLISTED_OWNERS:  # a server whose resources come and go
            self._owners = {key: who for key, who in self._owners.items() if key[0] != "resources" or key in served}

    def _name_for(self, item: Item, kind: Kind, own: str, source: Source, awaited: list[Source]) -> str | None:
        """None while a source before this one may yet want the name."""
        if isinstance(item, Resource):
            # Templates that differ only in their variables' names match the same URIs.
            key: _Key = (kind, re.sub(r"\{([+#./;?&]?)[^{}]*\}", r"{\1}", own) if item.is_template else own)
            if key not in self._owners:
                if any(each.listings and not each.overdue for each in awaited):
                    self.holds_back = True
                    return None
                self._owners[key] = next((who for who in self._linkers(item) if who != source.name), source.name)
            is_its_own = self._owners[key] == source.name and not own.startswith(_SCHEMES)
            return own if is_its_own else uri_prefix(source.name, own) + own
        for name in _names_to_try(kind, own, source):
            if (kind, name) not in self._owners:
                if any(_may_want(each, kind, name, source) for each in awaited):
                    self.holds_back = True
                    return None
                self._owners[kind, name] = source.name
                if (first := self._owners.get((kind, own), source.name)) != source.name:
                    told = f"[{source.name}] The name {own!r} belongs to {first or 'a chain'}. It is served as {name!r}"
                    logger.warning("%s; choose another with rename or prefix.", printable(told))
            if self._owners[kind, name] == source.name:
                return name
        return None

    def _moved_pages(self, item: Item, source: Source, awaited: list[Source]) -> dict[str, str]:
        """The served address of each page that a tool names, where that is not the page's own."""
        moved = {}
        for uri in apps.pages_of(item.meta) if isinstance(item, Tool) else ():
            key: _Key = ("resources", uri)
            # While an earlier source may yet want the address, the prefixed one serves.
            if not any(_is_unknown(earlier) and not earlier.overdue for earlier in awaited):
                self._owners.setdefault(key, source.name)
            if self._owners.get(key) != source.name or uri.startswith(_SCHEMES):
                moved[uri] = uri_prefix(source.name, uri) + uri
        return moved

    def _linkers(self, resource: Resource) -> Iterator[str]:
        """Whose links a newly listed resource would capture."""
        if resource.is_template:
            yield from (who for uri, who in self._links.items() if match_resource([resource], uri))
        elif resource.uri in self._links:
            yield self._links[resource.uri]

    def link(self, source: Source, uri: str, sources: Sequence[Source]) -> str:
        """The URI under which a caller reaches what `source` calls `uri`."""
        if uri.startswith("data:") or not source.has_resources:
            return uri  # it was never the server's to read
        if re.match(r"(?i)https?://", uri) and not match_resource(source.toolset.loaded(), uri):
            with self._lock:
                self._remember(uri, source)
            return uri  # a caller may fetch it from the web, which it could not do behind a prefix
        with self._lock:
            owner = self.reader_of(uri, sources)
            is_free = owner in (None, source.name) and not uri.startswith(_SCHEMES)
            is_alone = [each for each in sources if each.has_resources] == [source]
            if is_free and (self._remember(uri, source) or owner or is_alone):
                return uri
        return uri_prefix(source.name, uri) + uri

    def reader_of(self, uri: str, sources: Sequence[Source]) -> str | None:
        """The source that a caller reaches under `uri`, if that is settled."""
        with self._lock:
            listed = match_resource(self.served(sources), uri)
            return self._source_of[id(listed[0])] if listed else self.owner_of_uri(uri)

    def _remember(self, uri: str, source: Source) -> bool:
        if has_room := len(self._links) < _MOST_LINKS and len(uri) <= _LONGEST_LINK:
            self._links.setdefault(uri, source.name)
        return has_room

    def owner_of_uri(self, uri: str) -> str | None:
        return self._links.get(uri) or self._owners.get(("resources", uri))


class CallersNames(NameRegistry):
    """For the sources that are one caller's alone. What a shared source has stays its own, and it hears of none."""

    def __init__(self, changes: ChangeFeed, shared: NameRegistry, sources: Callable[[], Sequence[Source]]) -> None:
        super().__init__(changes)
        self._shared, self._shared_sources = shared, sources

    def _rebuild(self, sources: Sequence[Source]) -> None:
        self._shared.served(self._shared_sources())
        self._owners.update(self._shared._owners)
        super()._rebuild(sources)

    def reader_of(self, uri: str, sources: Sequence[Source]) -> str | None:
        return self._shared.reader_of(uri, self._shared_sources()) or super().reader_of(uri, sources)

    def owner_of_uri(self, uri: str) -> str | None:
        return self._shared.owner_of_uri(uri) or super().owner_of_uri(uri)


def _is_unknown(source: Source) -> bool:
    """Whether nothing tells yet what tools it has."""
    return source.starting and "tools" not in source.remembered


def _may_want(earlier: Source, kind: Kind, name: str, later: Source) -> bool:
    if not (earlier.starting or (kind == "prompts" and earlier.listings)) or not earlier.could_offer(name):
        return False
    if kind in earlier.remembered:  # it has taken the names that it had
        return False
    if earlier.server is None:  # a local file's names are known at once, unless it loads them when it warms up
        return not earlier.overdue and earlier.toolset.is_cold()
    if kind == "tools" and (locked := earlier.server.catalog.locked) is not None:
        return name in map(earlier.server.selection.tool_name, locked["tools"])
    # A server without a prefix could have any name, but one that hangs must not cost every other its tools.
    return not earlier.overdue or bool(earlier.prefix) or not later.prefix


def _names_to_try(kind: Kind, own: str, source: Source) -> Iterator[str]:
    mend = safe_name if kind == "tools" else str
    yield mend(own)
    prefixed = mend(default_prefix(source.name if source.server else "local") + own.removeprefix(source.prefix))
    if all(_key(other) != (kind, prefixed) for other in source.toolset.loaded()):
        yield prefixed
    yield safe_name(f"{source.name}.{own}")


def _key(item: Item) -> _Key:
    if isinstance(item, Resource):
        return "resources", item.uri
    return "prompts" if isinstance(item, Prompt) else "tools", item.name


def _as_served(item: Any, name: str, pages: dict[str, str]) -> Any:
    if isinstance(item, Resource):
        return item.replaced(uri=name, uri_prefix=name.removesuffix(item.uri))
    if not isinstance(item, Tool):
        return item.replaced(name=name)
    tool = item.renamed(name)
    if pages and tool.meta is not None:
        tool.meta = apps.with_pages(tool.meta, lambda uri: pages.get(uri, uri))
    return tool
