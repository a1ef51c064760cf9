"""One server among several."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcpbridge.client import lock
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.client.toolsets.variables import UnusableVariables
from mcpbridge.core.callers import Audience, Caller, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError, ToolInvocationError
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.core.serialization import generate_qualified_class_name
from mcpbridge.core.text import printable
from mcpbridge.gateway.routing import stand_ins

if TYPE_CHECKING:
    from mcpbridge.client.connection.session import Session

logger = get_logger("mcpbridge.gateway")


class Upstream(MCPToolset):
    """An MCPToolset whose links can be rewritten, and which can be taken out of service."""

    relink: Callable[[list[Json]], Awaitable[None]] | None = None
    """Given each object with a `uri` in a tool's or a prompt's result, to change in place."""
    removed = False
    _held = 0
    _names: stand_ins.ToolNames | None = None
    """In a caller's copy, what the server listed for them. In the original, what it listed for all."""
    _unusable: str | None = None
    """Why a caller's copy has only stand-ins."""

    @property
    def judges_arguments(self) -> bool:
        """Many servers take more than their schemas say. A schema that the user has locked is enforced."""
        return self.connection.options.audience is not None and self.lock is None

    async def request(self, method: str, *arguments: Any, **options: Any) -> Json:
        if self.removed:  # or a late call would start a process that nobody ends
            raise ToolInvocationError(f"The call did not run: {self.name} has been stopped or replaced. Call again.")
        result = await super().request(method, *arguments, **options)
        if self.relink is not None and (links := _links(result)):
            await self.relink(links)
        return result

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        """A listing does not wake a server that has given it before."""
        if self.is_per_caller:
            return  # each caller's copy lists for itself
        if self._original is not None:
            if self.removed or not await self._has_variables(is_wanted=name is not None):
                return
            await self._ensure_warm()
        if self.connection.live:
            await super().ensure_listed(kind, name)
        elif kind not in self.catalog.items and not self.removed:
            await super().ensure_listed(kind, name)
            self.connection.loop.call_soon_threadsafe(self._restart_idle_timer)

    def is_cold(self) -> bool:
        """Unlike a program's, a caller's copy keeps its listing while it is stopped."""
        return not self._warm and not self.is_per_caller

    def _dedicate_to(self, caller: Caller) -> None:
        super()._dedicate_to(caller)
        self._names, self.catalog.on_listed = None, self._share_names

    def _share_names(self, session: "Session", method: str, listing: list[Json]) -> None:
        if method != "tools/list" or self._original is None:
            return
        self._names, self._unusable = stand_ins.names_in(listing), None
        copies = self._original._callers_own()
        common = stand_ins.common_to([each._names for each in copies if each._names is not None])
        if common != self._original._names:
            self._original._names = common
            for each in copies:
                each._offer_stand_ins()

    def _offer_stand_ins(self) -> None:
        if self._unusable is None or self._original is None:
            return
        if self.catalog.locked is not None:
            self.catalog.set_from_lock(self.catalog.locked)
        else:
            definitions = stand_ins.stand_ins(self._original._names or {}, self._unusable)
            self.catalog.set_tools(definitions, None, filtered=True)

    async def _has_variables(self, *, is_wanted: bool) -> bool:
        """A caller who lacks one is offered the same names as the rest. Asking for another tells them why."""

        async def stand_in(reason: str) -> None:
            if reason != self._unusable:
                logger.warning("[%s] %s", printable(self.name), printable(reason))
                self._unusable, self._warm = reason, False
                self.catalog.forget()
                await self.read_lock()
                self._offer_stand_ins()

        try:
            await self._renew_credentials()
        except UnusableVariables as error:
            await self.connection.run(stand_in(str(error)))
            if is_wanted:
                raise
            return False
        self._unusable = None
        return True

    async def follow_env_files(self) -> None:
        """End each connection whose caller's variables have changed, and list for whoever has gained them."""

        async def follow(own: Upstream, caller: Caller) -> None:
            before, could_not = own.connection.options.variables, own._unusable is not None
            with suppress(MCPBridgeError):  # their next use will tell them
                if not await own._has_variables(is_wanted=False):
                    return
                now = own.connection.options.variables
                changed = (
                    [name for name, value in now.values.items() if before is None or before.values[name] != value]
                    if now
                    else []
                )
                if changed:
                    told = f"[{self.name}] The env file of {caller.name} has a new {' and '.join(changed)}."
                    logger.info("%s", printable(told))
                if could_not:
                    await own.ensure_listed("tools")

        stale = [each for each in self._callers_own() if each._variables is not None and each._variables.is_stale]
        await gather([follow(each, each._caller) for each in stale if each._caller is not None])

    async def _shut(self) -> None:
        for each in self._callers_own():
            each.removed = self.removed
        self._unusable = None
        await super()._shut()

    async def lock_entry(self) -> Json:
        """All that a gateway may be told, whoever calls it: the server is listed with every capability and with none.

        This ends its connection, so it is not for a server that is in service.
        """
        entries = []
        for audience in (Audience(), None):
            if (audience is None) != (self.connection.options.audience is None):
                await self.close_async()
                self.connection.options.audience = audience
            entries.append(await super().lock_entry())
        return lock.with_variants(*entries)

    def relock(self, path: Path, entry: Json | None) -> None:
        """Hold the running server against a new lock. Calls wait for that. Only on the connection's loop."""
        self.lock, self.catalog.locked = str(path), entry or {"tools": {}}
        self.connection.options.names_caller = False
        if session := self.connection.live:
            self.catalog.list_changed(session, "tools")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Count a call as in flight while it has yet to be sent, as when it waits for approval."""
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1

    @property
    def is_busy(self) -> bool:
        return bool(self._held) or super().is_busy

    def to_dict(self) -> Json:
        return {**super().to_dict(), "type": generate_qualified_class_name(MCPToolset)}


def _links(result: Json) -> list[Json]:
    blocks = result.get("content") or [each.get("content") for each in result.get("messages") or ()]
    links = []
    for block in blocks:
        if (kind := block.get("type")) in ("resource", "resource_link"):
            links.append(block["resource"] if kind == "resource" else block)
    return links
