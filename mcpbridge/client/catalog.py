"""What a server offers now: its listings, kept current, filtered, and held against the lock."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from mcpbridge.client import lock
from mcpbridge.client.connection.connection import Rejected
from mcpbridge.client.remote import RemotePrompt, RemoteResource, RemoteSource, RemoteTool
from mcpbridge.core.callers import Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPToolNotFoundError, ToolInvocationError, describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.callbacks import tell
from mcpbridge.core.schema.validation import dialect_of
from mcpbridge.core.text import printable, shorten, suggest
from mcpbridge.protocol import apps, hops
from mcpbridge.tasks.designs import task_support

if TYPE_CHECKING:
    from mcpbridge.client.connection.session import Session

logger = get_logger("mcpbridge.client")
Updated = Callable[[str], Any]
_NAMED_FIELDS = {"title", "description", "inputSchema", "outputSchema", "annotations", "icons", "execution"}


class Catalog:
    """Changed only on the connection's loop. Readers on other threads see whole listings, old or new."""

    def __init__(self, toolset: RemoteSource) -> None:
        self._toolset = toolset
        self.items: dict[Kind, dict[str, Any]] = {}
        """By kind, then by the server's own name or URI. A kind is absent until it has been listed."""
        self.offered: dict[str, Json] = {}
        """The definitions that pass the filters, whatever the lock says."""
        self.withheld: dict[str, str] = {}
        self.locked: Json | None = None
        self.instructions: str | None = None
        self.extensions: Json = {}
        """The server's, as far as we can carry them."""
        self.lists_tasks = False
        """Whether any of the server's tools, offered or not, says that it may be a task."""
        self.has_unlisted_tasks = False
        """Whether the server may answer any call with a task. Each tool is then offered as one that may be."""
        self.app_tools: set[str] = set()
        """If it is an MCP App, the names of all its tools, offered or not."""
        self.on_listed: Callable[[Session, str, list[Json]], None] = lambda *_: None
        """Told each listing, with its method, as the server gave it."""
        self.warnings: list[str] = []
        self._ttl_ms: float | None = None
        self._listed_at = 0.0
        self._stale: set[Kind] = set()
        self._refreshes: dict[tuple[Session, Kind], asyncio.Task[None]] = {}
        self._followers: dict[str, list[Updated]] = {}
        self._unfollow: dict[str, Callable[[], object]] = {}

    async def session_opened(self, session: Session) -> None:
        definitions = await self._listed(session, "tools/list")
        self.extensions = hops.servers_extensions(session.capabilities)
        self.has_unlisted_tasks = session.tasks.are_unlisted
        try:
            self.set_tools(definitions, session.instructions, first="tools" not in self.items)
        except (ValueError, MCPToolNotFoundError) as error:
            raise Rejected from error
        for warning in session.tasks.warnings(self.offered):
            self._warn(warning)
        for kind in self.items.keys() - {"tools"}:
            self.list_changed(session, kind)
        for uri in self._followers:
            session.spawn(self._subscribe(session, uri))

    def list_changed(self, session: Session, kind: Kind) -> None:
        self._stale.add(kind)
        key = (session, kind)
        running = self._refreshes.get(key)
        if not session.version or (running is not None and not running.done()):
            return

        def forget(task: asyncio.Task[None]) -> None:
            if self._refreshes.get(key) is task:
                del self._refreshes[key]

        self._refreshes[key] = session.spawn(self._refresh(session, kind))
        self._refreshes[key].add_done_callback(forget)

    async def refreshed(self, session: Session, kind: Kind) -> None:
        if task := self._refreshes.get((session, kind)):
            await asyncio.wait([task])

    async def _refresh(self, session: Session, kind: Kind) -> None:
        pause = 0.0
        while kind in self._stale:
            await asyncio.sleep(pause)  # a server that answers each listing with a change must not spin us
            pause = min(pause * 2 + 0.01, 1)
            self._stale.discard(kind)
            try:
                async with asyncio.timeout(session.options.timeout):
                    await self._load(session, kind)
            except Exception as error:
                if self._toolset.connection.current is not None or not session.lost.is_set():  # else it was closed
                    self._warn(f"Cannot list its {kind}: {describe(error)}")
                if kind == "tools":  # reopening lists them before any call can run
                    self._toolset.connection.retire(session)

    async def _load(self, session: Session, kind: Kind) -> None:
        if kind == "tools":
            self.set_tools(await self._listed(session, "tools/list"), session.instructions)
        elif kind == "prompts":
            self.set_prompts(await self._listed(session, "prompts/list"))
        else:
            listed = await self._listed(session, "resources/list")
            self.set_resources([*listed, *await self._listed(session, "resources/templates/list")])

    async def _listed(self, session: Session, method: str) -> list[Json]:
        listing = await session.list_all(method)
        for warning in listing.warnings:
            self._warn(warning)
        if method == "tools/list":
            self._note_lifetime(session, listing.ttl_ms)
        self.on_listed(session, method, listing)
        return listing

    def _note_lifetime(self, session: Session, ttl_ms: float | None) -> None:
        # Zero is the SDK's default. A server that also announces its changes means no more by it.
        announces = session.capabilities.get("tools", {}).get("listChanged")
        self._ttl_ms = None if ttl_ms == 0 and announces else ttl_ms
        self._listed_at = time.monotonic()

    def has_expired(self, *, least_ms: float = 0) -> bool:
        """Whether the listing of tools has outlived its `ttlMs`, and `least_ms` too."""
        return self._ttl_ms is not None and (time.monotonic() - self._listed_at) * 1000 >= max(self._ttl_ms, least_ms)

    def set_prompts(self, definitions: list[Json]) -> None:
        self._set("prompts", {each["name"]: each for each in definitions}, RemotePrompt)

    def set_resources(self, definitions: list[Json]) -> None:
        self._set("resources", {each.get("uriTemplate") or each["uri"]: each for each in definitions}, RemoteResource)

    def set_from_lock(self, entry: Json) -> None:
        """Offer what the lock file says, for a server that has not been started."""
        self.extensions = entry.get("extensions", {})
        definitions = [lock.definition_of(each) for each in entry["tools"].values()]
        self.set_tools(definitions, entry.get("instructions"), first=True, filtered=True)
        self.app_tools.update(entry.get("appTools", ()))
        if "pages" in entry and "resources" not in self.items:
            self.set_resources(entry["pages"])

    async def lock_entry(self, session: Session) -> Json:
        """What a lock file would hold for this server."""
        await self.refreshed(session, "tools")
        tools = {name: lock.definition_of(each) for name, each in self.offered.items()}
        entry: Json = {"tools": tools, "instructions": session.instructions}
        if self.extensions:
            entry["extensions"] = self.extensions
        if self.app_tools:
            entry["appTools"] = sorted(self.app_tools)
            self.list_changed(session, "resources")
            await self.refreshed(session, "resources")
            listed = self.items.get("resources", {}).values()
            entry["pages"] = [each.definition for each in listed if apps.is_page(each.definition.get("uri"))]
        return entry

    def forget(self) -> None:
        """Offer nothing, as before the first listing."""
        self.items, self.offered, self.withheld, self.instructions, self.extensions = {}, {}, {}, None, {}
        self.app_tools = set()
        self._toolset.change_feed.lists_changed()

    def set_tools(
        self, definitions: list[Json], instructions: str | None, *, first: bool = False, filtered: bool = False
    ) -> None:
        """On the `first` listing, options that do not fit the server are errors. Later they cost only that tool."""
        selection, names = self._toolset.selection, [each["name"] for each in definitions]
        if first and (missing := [name for name in selection.tool_names or () if name not in names]):
            raise MCPToolNotFoundError(
                f"{self._toolset.name} has no tool named {missing[0]!r}.{suggest(missing[0], names)} "
                f"It has: {shorten(', '.join(names), 500) or 'none'}."
            )
        for warning in () if filtered else selection.unmatched(names):  # a lock file lacks what was excluded
            self._warn(warning)
        offered: dict[str, Json] = {}
        taken: set[str] = set()
        for definition in filter(selection.offers, definitions):
            name = selection.tool_name(definition["name"])
            definition = self._with_valid_output_schema(definition)
            fault = "another tool has that name." if name in taken else self._fault(definition)
            if fault:
                self._warn(f"Skipped the tool {definition['name']!r}: {fault}")
            else:
                offered[definition["name"]] = definition
                taken.add(name)
                for warning in selection.misfits(definition):
                    self._warn(warning)
        self.offered = offered
        self.lists_tasks = any(task_support(each) in ("optional", "required") for each in definitions)
        self.app_tools = set(names) if any(apps.pages_of(each.get("_meta")) for each in definitions) else set()
        approved, withheld = {}, {}
        for name, definition in offered.items():
            definition, reason = self._held_to_lock(definition)
            if reason is None:
                approved[name] = definition
            else:
                withheld[name] = reason
                self._warn(f"Withheld the tool {name!r}: {reason}")
        self.withheld = withheld
        if self.locked is not None and not lock.approves_instructions(self.locked, instructions):
            self._warn("Withheld its instructions, which differ from the lock file.")
            instructions = None
        self.instructions = instructions
        self._set("tools", approved, partial(RemoteTool, may_be_task=self.has_unlisted_tasks), first)

    def _fault(self, definition: Json) -> str | None:
        error = self._schema_error(definition, "inputSchema")
        if error is not None:
            return f"its inputSchema is not a valid JSON Schema: {error}"
        return None if definition["name"] else "it has no name."

    def _with_valid_output_schema(self, definition: Json) -> Json:
        error = self._schema_error(definition, "outputSchema")
        if error is None:
            return definition
        self._warn(f"Ignored the outputSchema of {definition['name']!r}: it is not a valid JSON Schema: {error}")
        return {key: value for key, value in definition.items() if key != "outputSchema"}

    def _schema_error(self, definition: Json, key: str) -> ValueError | None:
        if key in definition and self.offered.get(definition["name"]) != definition:
            try:
                dialect_of(definition[key])
            except ValueError as error:
                return error
        return None

    def _held_to_lock(self, definition: Json) -> tuple[Json, str | None]:
        """The definition to offer, and why it must be withheld, if it must."""
        if self.locked is None:
            return definition, None
        entry = self.locked["tools"].get(definition["name"])
        if entry is None:
            return definition, f"it is not in the lock file. {lock.HOW_TO_APPROVE}"
        approved, changes = lock.review(entry, definition)
        if changes:
            # Only where it changed: the new text, and even the name of a new field, is what a model must not read.
            places = {re.split(r"[:.\[]", change)[0] for change in changes} & _NAMED_FIELDS
            where = " and ".join(sorted(places)) or "definition"
            return definition, f"its {where} changed since the lock file was written. {lock.HOW_TO_APPROVE}"
        if approved != definition:
            self._warn("Left out fields that the lock file is too old to hold. Run `mcpbridge lock CONFIG`.")
        return approved, None

    def _set(self, kind: Kind, definitions: dict[str, Json], make: Callable[..., Any], strict: bool = False) -> None:
        known, items = self.items.get(kind, {}), {}
        for name, definition in definitions.items():
            try:
                unchanged = name in known and known[name].definition == definition
                if unchanged and kind == "tools":
                    unchanged = known[name].may_be_task == self.has_unlisted_tasks
                items[name] = known[name] if unchanged else make(self._toolset, definition)
            except ValueError as error:
                if strict:
                    raise
                self._warn(f"Skipped {name!r}: {error}")
        self.items = {**self.items, kind: items}
        if list(map(id, items.values())) != list(map(id, known.values())):
            self._toolset.change_feed.lists_changed()

    async def admit(self, session: Session, name: str) -> None:
        """Refuse a call to a tool that the latest listing does not offer."""
        if self.locked is not None:
            await self.refreshed(session, "tools")
            if session is not self._toolset.connection.current:
                raise ToolInvocationError(f"Tool {name!r} did not run: it cannot be checked against the lock file.")
        if name not in self.items["tools"]:
            reason = self.withheld.get(name, "the server no longer offers it.")
            raise ToolInvocationError(f"Tool {name!r} on {self._toolset.name} did not run: {reason}")

    @property
    def has_followers(self) -> bool:
        return bool(self._followers)

    async def follow(self, session: Session, uri: str, callback: Updated) -> None:
        followers = self._followers.setdefault(uri, [])
        followers.append(callback)
        try:
            if len(followers) == 1:
                await self._subscribe(session, uri)
        except BaseException:
            self.unfollow(uri, callback)
            raise

    async def _subscribe(self, session: Session, uri: str) -> None:
        self._unfollow[uri] = await session.follow(uri)

    def unfollow(self, uri: str, callback: Updated) -> None:
        followers = self._followers.get(uri, [])
        if callback in followers:
            followers.remove(callback)
            if not followers:
                del self._followers[uri]
                self._unfollow.pop(uri, lambda: None)()

    def take_over(self, old: Catalog) -> None:
        """Keep up the subscriptions of the catalog that this one replaces. Only before it connects."""
        self._followers, self._unfollow = old._followers, old._unfollow

    def resource_updated(self, uri: str) -> None:
        self._toolset.change_feed.resource_updated(uri)
        for callback in list(self._followers.get(uri, ())):
            tell(callback, uri)

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings = [*self.warnings[-999:], warning]
            logger.warning("[%s] %s", self._toolset.name, printable(warning))
