"""A config file, made ready for a ToolServer, and kept in step with the file."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mcpbridge.chains.toolset import build_chains
from mcpbridge.client.lock import Servers
from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.config.reader import read_config
from mcpbridge.config.recursion import ITSELF, SERVING_VARIABLE, filled, refuse_nesting, serving_mark
from mcpbridge.core.callers import Kind
from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.runtime.addresses import is_loopback
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.gateway.auth import auth_providers
from mcpbridge.gateway.config_toolset import require_content
from mcpbridge.gateway.entries import build_local, build_server, current_lock
from mcpbridge.gateway.middleware import build_middlewares
from mcpbridge.gateway.routing.sources import Source, logger
from mcpbridge.gateway.routing.supervisor import SupervisedToolset
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.gateway.watch import edits, fingerprint
from mcpbridge.invoker.composition import through
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.tools.toolset import Toolset

if TYPE_CHECKING:
    from mcpbridge.server.auth.providers import Auth


def open_gateway(path: str | os.PathLike[str], *, watch: bool = False, **defaults: Any) -> "Gateway":
    """Read a config and import its local files. Its servers start when `tools` is warmed up.

    With `watch`, edits to the file or its lock file are applied as they are saved. `defaults` are `MCPToolset`'s
    options, for each server that does not set them itself.

    Raises:
        ConfigError: The file or its lock file is broken, or a gateway on the same file started this process.
    """
    return Gateway(path, watch, defaults)


class Gateway:
    """Pass `tools`, `middlewares` and `auth` to a ToolServer."""

    def __init__(self, path: str | os.PathLike[str], watch: bool, defaults: dict[str, Any]) -> None:
        self._seen = fingerprint(path)  # before reading, so that no edit falls in between
        self.config = config = read_config(path)
        refuse_nesting(config.path)
        self._watch, self._defaults = watch, defaults
        self._aggregate = SupervisedToolset()
        self.tools = _GatewayTools(self._aggregate, self._on_start)
        self._entries: dict[Source, ServerEntry] = {}
        self._lock: Servers | None = None
        self._current: Sequence[ScopedMiddleware] = ()
        self._port: int | None = None
        self._apply(config, self._import_local(config), Config())
        self.middlewares: Sequence[Middleware] = [self._through_current] if watch else self._current

    @property
    def auth(self) -> "list[Auth] | None":
        """The config's ways in over HTTP, or None if it admits everyone. Raises ConfigError if they are wrong."""
        try:
            return auth_providers(self.config)
        except ConfigError as error:
            raise ConfigError(f"{self.config.path}: {error}") from None

    def listening_at(self, url: str) -> None:
        """Tell the gateway its own address, so that it refuses an entry with that URL."""
        self._port = urlsplit(url).port
        self._aggregate.set_sources([each for each in self._aggregate.sources if not self._is_own_url(each)])

    async def reload(self) -> bool:
        """Apply the file as it is now. If it is broken, say why and change nothing."""
        before = self.config
        try:
            config = await in_thread(lambda: read_config(before.path))
            self._apply(config, await in_thread(lambda: self._import_local(config)), before)
        except ConfigError as error:
            logger.error("The edit is not applied, and the last good config keeps running. %s", error)
            return False
        if config.auth != before.auth:
            logger.warning("%s: the change to auth takes effect only after a restart.", config.path.name)
        return True

    def _import_local(self, config: Config) -> list[Source]:
        kept = {each.name: each for each in self._aggregate.sources if each.server is None and not each.broken}
        sources = []
        for written in dict.fromkeys(config.local):
            try:
                sources.append(kept.get(written) or Source(written, build_local(written, config.base)))
            except ConfigError as error:
                sources.append(Source(written, Toolset(), starting=False, error=describe(error), broken=True))
        return sources

    def _apply(self, config: Config, local: list[Source], before: Config) -> None:
        """All that can fail comes before the first change."""
        for warning in config.warnings:
            if warning not in before.warnings:
                logger.warning("%s: %s", config.path.name, warning)
        require_content(config)
        lock = current_lock(config)
        if lock is None and self._lock is not None:
            raise ConfigError(f"The lock file {config.lock_path} is gone. Restore it, or restart to serve without it.")
        # One that is unchanged keeps its state, such as the calls that a rate limit has counted.
        middlewares = [next((old for old in self._current if old == new), new) for new in build_middlewares(config)]
        entries = {
            self._source_for(name, entry, config, lock): entry
            for name, entry in config.servers.items()
            if not entry.disabled
        }
        try:
            chains = None if config.pipelines == before.pipelines else build_chains(config.pipelines, self._aggregate)
            self._aggregate.reserve(list(config.pipelines), local)
        except ConfigError as error:
            raise ConfigError(f"{config.path}: {error}") from None

        for source in entries:
            if source in self._entries and source.server and lock != self._lock:
                source.server.relock(config.lock_path, (lock or {}).get(source.name))
        sources = [*local, *(each for each in entries if not self._is_own_url(each))]
        is_news = sources != self._aggregate.sources or chains or lock != self._lock or middlewares != self._current
        self.config, self._entries, self._lock, self._current = config, entries, lock, middlewares
        self._aggregate.set_sources(sources)
        if chains is not None:
            self.tools.set_chains(chains)
        if self._aggregate.running and is_news:
            logger.info("Applied the changes to %s.", config.path.name)
            self._aggregate.spawn(self._review())

    def _source_for(self, name: str, entry: ServerEntry, config: Config, lock: Servers | None) -> Source:
        """The running one if nothing about it has changed."""
        same_lock = (lock is None, (lock or {}).get(name)) == (self._lock is None, (self._lock or {}).get(name))
        for source, known in self._entries.items():
            is_same = source.name == name and known.model_dump() == entry.model_dump()
            if is_same and source.server and (same_lock or source.server.connection.live):
                return source
        marked = entry.model_copy(update={"env": {**entry.env, SERVING_VARIABLE: serving_mark(config.path)}})
        server = build_server(name, marked, config.base, None if lock is None else config.lock_path, **self._defaults)
        for old in self._entries:
            if old.name == name and old.server:
                server.take_over(old.server)
        return Source(name, server)

    def _is_own_url(self, source: Source) -> bool:
        written = getattr(source.server and source.server.server_info, "url", None)
        try:
            url = urlsplit(filled(written or ""))
            is_own = self._port is not None and url.port == self._port and is_loopback(url.hostname or "")
        except ValueError:
            return False
        if is_own:
            logger.warning("%s: %s is not served: %s", self.config.path.name, source.name, ITSELF)
        return is_own

    async def _through_current(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        server = getattr(call.tool, "toolset", None)
        with server.held() if isinstance(server, Upstream) else nullcontext():
            return await through(self._current, call_next, call)

    def _on_start(self) -> None:
        self._aggregate.spawn(self._review())
        if self._watch:
            self._aggregate.spawn(self._follow_edits())

    async def _review(self) -> None:
        """Tell of the chains and middleware that name a tool which no server has."""
        config = self.config
        await self.tools.chains.ensure_listed("tools")
        await self._aggregate.first_starts()
        if config is self.config:
            self._aggregate.warn_of_unmatched(self._current, config.pipelines)

    async def _follow_edits(self) -> None:
        async for self._seen in edits(self.config.path, self._seen):  # noqa: B020
            await self.reload()


class _GatewayTools(Toolset):
    def __init__(self, aggregate: SupervisedToolset, on_start: Callable[[], None]) -> None:
        self._aggregate, self._on_start, self.chains = aggregate, on_start, Toolset()
        super().__init__([aggregate, self.chains])

    def set_chains(self, chains: Toolset) -> None:
        self.chains = self.members[1] = chains

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        """A listing must not wait for a chain's slow server, as a call to the chain does."""
        if name is not None:
            await self.chains.ensure_listed(kind, name)
            if any(getattr(chain, "name", None) == name for chain in self.chains.loaded()):
                return
        await self._aggregate.ensure_listed(kind, name)

    async def _open(self) -> None:
        if not self._aggregate.running:
            await self._aggregate.warm_up_async()
            self._on_start()
