"""A config file, made ready for a ToolServer, and kept in step with the file."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import urlsplit

from mcpbridge.chains.toolset import build_chains
from mcpbridge.client.options import ToolsetOptions
from mcpbridge.config.models import Config
from mcpbridge.config.reader import read_config
from mcpbridge.config.recursion import ITSELF, SERVING_VARIABLE, filled, refuse_nesting, serving_mark
from mcpbridge.core.callers import Audience, Kind
from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.runtime.addresses import is_loopback
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.core.text import printable
from mcpbridge.gateway.auth import Provider
from mcpbridge.gateway.building import Built, build, warn_of_unmatched, warn_of_unused_tasks
from mcpbridge.gateway.middleware import CurrentMiddleware
from mcpbridge.gateway.python.reloading import UNEDITED, UsersCode
from mcpbridge.gateway.recipes import BuildOptions
from mcpbridge.gateway.reloading.changes import Changes
from mcpbridge.gateway.reloading.env_files import EnvFiles
from mcpbridge.gateway.reloading.live_auth import LiveAuth
from mcpbridge.gateway.routing.known_callers import serve_one_user
from mcpbridge.gateway.routing.sources import Source, logger
from mcpbridge.gateway.routing.supervisor import SupervisedToolset
from mcpbridge.gateway.search import as_configured
from mcpbridge.gateway.watch import config_fingerprint, edits, stays
from mcpbridge.invoker.messages import Middleware
from mcpbridge.tools.toolset import Toolset

if TYPE_CHECKING:
    from mcpbridge.server.auth.providers import JWTAuth, TokenAuth

_ENV_FILES_SECONDS = 0.5


def open_gateway(path: str | os.PathLike[str], *, watch: bool = False, **defaults: Unpack[ToolsetOptions]) -> "Gateway":
    """Read a config and import its local files. Its servers start when `tools` is warmed up.

    Args:
        path: The config file.
        watch: Apply edits to the file, its lock file, its env files and its Python code as they are saved.
        invocation_timeout: As for `MCPToolset`. Without it, a call ends only after ten minutes with no result and no
            progress.
        defaults: As for `MCPToolset`. They apply to each server that does not set them itself.

    Returns:
        A `Gateway`, whose `tools`, `middlewares`, `auth` and `tasks` go to a `ToolServer`.

    Raises:
        ConfigError: The file or its lock file is broken, or a gateway on the same file started this process.
    """
    return Gateway(path, watch, defaults)


class Gateway:
    """What `open_gateway` gives. Pass its `tools`, `middlewares`, `auth` and `tasks` to a `ToolServer`."""

    tools: Toolset
    """All that the config serves, as one `Toolset`. Warming it up starts the servers."""
    middlewares: Sequence[Middleware]
    """The config's middleware. With `watch`, it follows edits to the file."""

    def __init__(self, path: str | os.PathLike[str], watch: bool, defaults: Mapping[str, Any]) -> None:
        self._code = UsersCode()
        # Before reading, so that no edit falls in between.
        self._seen: object = (config_fingerprint(path), UNEDITED, UNEDITED)
        config = read_config(path)
        refuse_nesting(config.path)
        self._watch, self._auth, self._env_files = watch, LiveAuth(), EnvFiles()
        self._env_files.follow(config)
        self._options = BuildOptions(defaults, {SERVING_VARIABLE: serving_mark(config.path)}, must_stay_up=True)
        self._aggregate = SupervisedToolset()
        self._tools = _GatewayTools(self._aggregate, self._on_start, self._on_served)
        self._built = Built()
        self._port: int | None = None
        self._prepare: Callable[[list[Toolset], Config], object] = lambda *_: None
        self._apply(build(config, self._options))
        self.tools = as_configured(self._tools, config)
        current = CurrentMiddleware(lambda: self._built.middlewares)
        self.middlewares = [current] if watch else self._built.middlewares

    @property
    def config(self) -> Config:
        return self._built.config

    @property
    def auth(self) -> "list[TokenAuth | JWTAuth] | None":
        """The config's ways in over HTTP, or None if it admits everyone. Raises ConfigError if they are wrong."""
        try:
            return self._auth.hand_out(self.config)
        except ConfigError as error:
            raise ConfigError(f"{self.config.path}: {error}") from None

    @property
    def tasks(self) -> Mapping[str, Any]:
        """The config's `tasks`, which say how long calls are served."""
        return dict(self.config.tasks or {})

    def listening_at(self, url: str) -> None:
        """Tell the gateway its own address, so that it refuses an entry with that URL."""
        self._port = urlsplit(url).port
        self._aggregate.set_sources([each for each in self._aggregate.sources if not self._is_own_url(each)])

    def serve_one_user(self, caller: str | None = None) -> None:
        """For stdio, before it starts: give each server that is per caller one connection.

        Args:
            caller: The token's holder or JWT's subject whose `${caller:NAME}` and `${caller.name}` the servers get.

        Raises:
            ConfigError: The config has no caller of that name.
        """
        self._prepare = partial(serve_one_user, name=caller)
        self._prepare([each.toolset for each in self._built.sources], self.config)
        self._aggregate.change_feed.lists_changed()

    async def reload(self) -> bool:
        """Apply the file as it is now. If it is broken, say why, and apply nothing but the revoking of tokens."""
        return await self._reload(self._fingerprint())

    async def _reload(self, seen: object) -> bool:
        """`seen` is how the files were at rest. What is read after another save has begun may be half of it."""
        before, changes = self._built, Changes()
        options = replace(self._options, code_version=self._code.fingerprint()) if self._watch else self._options
        try:
            config = await in_thread(lambda: read_config(before.config.path))
            self._env_files.follow(config)
            providers = self._auth.after_edit(config)
            if self._is_edited_since(seen):
                return False  # it is read again when it has come to rest
            changes.note_config(before.config, config)
            changes.note_auth(self._auth.providers, providers)
            if self._watch and changes.guards_gone and not await stays(self._fingerprint, seen):
                return False  # it is still being written, and is read again when it has come to rest
            with self._code.imported_afresh() if options != self._options else nullcontext():
                self._apply(await in_thread(lambda: build(config, options, before)))
        except (Exception, SystemExit) as error:  # users' code has run, and may raise anything
            logger.error("The edit is not applied, and the last good config keeps running. %s", describe(error))
            await self._revoke_despite_fault(seen)
            return False
        await self._apply_auth(providers)
        changes.note_sources(before, self._built)
        if options != self._options:
            changes.made.append("imported the code again")
        self._options = options
        name = config.path.name
        if changes.made:
            logger.info("Applied the changes to %s: %s.", name, printable("; ".join(changes.made)))
        if changes.guards_gone:
            logger.warning("%s: the edit removed a guard: %s.", name, printable("; ".join(changes.guards_gone)))
        for section in ("search", "tasks"):
            if getattr(config, section) != getattr(before.config, section):
                logger.warning("%s: the change to %s takes effect only after a restart.", name, section)
        if config.auth != before.config.auth and not self._auth.is_in_use:
            logger.warning("%s: auth has changed, and this server does not check it. It is for HTTP.", name)
        return True

    def _is_edited_since(self, seen: object) -> bool:
        return self._watch and self._fingerprint() != seen

    async def _revoke_despite_fault(self, seen: object) -> None:
        if not self._auth.providers or not self._auth.is_in_use:
            return
        providers, changes = self._auth.after_broken_edit(self.config), Changes()
        if self._is_edited_since(seen):
            return
        changes.note_auth(self._auth.providers, providers)
        await self._apply_auth(providers)
        done = f"Applied all the same: {'; '.join(changes.made)}" if changes.made else "No token is revoked"
        logger.warning("%s. Any other change to auth waits until the file is mended.", printable(done))

    async def _apply_auth(self, providers: list[Provider]) -> None:
        is_revoked = await self._auth.apply(providers)
        if self._aggregate.running:  # in the background, since a process may take its time to end
            self._aggregate.spawn(self._aggregate.disconnect_where(is_revoked))

    def _apply(self, built: Built) -> None:
        """All that can fail comes before the first change."""
        before, config = self._built, built.config
        chains = None
        try:
            if config.pipelines != before.config.pipelines:
                chains = build_chains(config.pipelines, self._aggregate)
            self._aggregate.reserve(list(config.pipelines), [each for each in built.sources if each.server is None])
        except ConfigError as error:
            raise ConfigError(f"{config.path}: {error}") from None
        self._prepare([each.toolset for each in built.sources], config)

        if built.lock != before.lock:
            for source in built.sources:
                if source.server is not None and source in before.sources:
                    source.server.relock(config.lock_path, (built.lock or {}).get(source.name))
        sources = [each for each in built.sources if not self._is_own_url(each)]
        is_unchanged = (
            sources == self._aggregate.sources
            and chains is None
            and built.lock == before.lock
            and built.middlewares == before.middlewares
        )
        self._built = built
        self._aggregate.set_sources(sources)
        if chains is not None:
            self._tools.set_chains(chains)
        if self._aggregate.running and not is_unchanged:
            self._aggregate.spawn(self._review())

    def _is_own_url(self, source: Source) -> bool:
        if source.server is None:
            return False
        written = getattr(source.server.server_info, "url", None)
        try:
            url = urlsplit(filled(written or ""))
            is_own = self._port is not None and url.port == self._port and is_loopback(url.hostname or "")
        except ValueError:
            return False
        if is_own:
            logger.warning("%s: %s is not served: %s", self.config.path.name, source.name, ITSELF)
        return is_own

    def _on_served(self, audience: Audience) -> None:
        self._auth.control = audience.auth_control or self._auth.control
        warn_of_unused_tasks(self.config, audience)

    def _on_start(self) -> None:
        self._aggregate.spawn(self._review())
        if self._watch:
            self._aggregate.spawn(self._follow_edits())
            self._aggregate.spawn(self._follow_callers_files())

    async def _review(self) -> None:
        """Tell of the chains and middleware that name a tool which no server has."""
        config = self.config
        await self._tools.chains.ensure_listed("tools")
        await self._aggregate.first_starts()
        if config is self.config:
            warn_of_unmatched(self._built.middlewares, self._aggregate, config.pipelines)

    def _fingerprint(self) -> object:
        return config_fingerprint(self.config.path), self._code.fingerprint(), self._env_files.fingerprint()

    async def _follow_edits(self) -> None:
        async for self._seen in edits(self._fingerprint, self._seen):  # noqa: B020
            await self._reload(self._seen)

    async def _follow_callers_files(self) -> None:
        while True:
            await asyncio.sleep(_ENV_FILES_SECONDS)
            await self._aggregate.follow_env_files()


class _GatewayTools(Toolset):
    def __init__(
        self, aggregate: SupervisedToolset, on_start: Callable[[], None], on_served: Callable[[Audience], None]
    ) -> None:
        self._aggregate, self._on_start, self.chains = aggregate, on_start, Toolset()
        self._on_served = on_served
        super().__init__([aggregate, self.chains])

    def serve_to(self, audience: Audience) -> None:
        self._on_served(audience)
        super().serve_to(audience)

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
        if self._is_copy:
            await super()._open()
        elif not self._aggregate.running:
            await self._aggregate.warm_up_async()
            self._on_start()
