"""One server among several."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcpbridge.client import lock
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.core.callers import Audience, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.serialization import generate_qualified_class_name
from mcpbridge.gateway.routing.per_caller_upstream import PerCallerUpstream


class Upstream(PerCallerUpstream):
    """An MCPToolset whose links can be rewritten, and which can be taken out of service."""

    relink: Callable[[list[Json]], Awaitable[None]] | None = None
    """Given each object with a `uri` in a tool's or a prompt's result, to change in place."""
    _held = 0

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
        if not await self._is_ready_to_list(is_wanted=name is not None):
            return
        if self.connection.live:
            await super().ensure_listed(kind, name)
        elif kind not in self.catalog.items and not self.removed:
            await super().ensure_listed(kind, name)
            self.connection.loop.call_soon_threadsafe(self._restart_idle_timer)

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
