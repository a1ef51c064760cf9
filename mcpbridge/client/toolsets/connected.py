"""A toolset behind a connection: opening it, listing and calling through it, and closing it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from mcpbridge.client import lock as locks
from mcpbridge.client.catalog import Catalog
from mcpbridge.client.connection.connection import Connection
from mcpbridge.client.connection.options import Options
from mcpbridge.client.endpoints import ServerInfo
from mcpbridge.client.in_memory import InMemoryServerInfo
from mcpbridge.client.remote import RemoteResource
from mcpbridge.client.selection import Selection
from mcpbridge.core.callers import Audience, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ConfigError, MCPBridgeError, describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.concurrency import can_wait_for, gather, is_held_up, run_blocking
from mcpbridge.protocol import sdk
from mcpbridge.protocol.memory import refuse_skipping_auth
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.toolset import Item, Toolset

if TYPE_CHECKING:
    from mcpbridge.client.connection.exchange import Exchange
    from mcpbridge.client.connection.session import Session

logger = get_logger("mcpbridge.client")
T = TypeVar("T")
_LEAST_TTL_MS = 1000


class ConnectedToolset(Toolset):
    """`MCPToolset` sets the attributes below, and explains them."""

    server_info: ServerInfo
    name: str
    selection: Selection
    connection_timeout: float
    invocation_timeout: float | None
    progress_extends_timeout: bool
    lock: str | None
    on_demand: bool
    idle_timeout: float | None
    _given_name: str | None

    def _start_cold(self, options: Options) -> None:
        self.catalog: Catalog = Catalog(self)
        self.connection: Connection = Connection(options, self.catalog)
        self._needs_caller = self.server_info.is_per_caller or self.server_info.has_connection_per_caller
        if isinstance(self.server_info, InMemoryServerInfo):
            self.wrapped_server = self.server_info.server
        self._warm = False
        self._requests: set[object] = set()
        """Under way, sent or not. Unlike a count, a set is safe to change from any thread."""
        self._idle_timer: asyncio.TimerHandle | None = None
        self.last_used = 0.0

    @property
    def instructions(self) -> str | None:
        return self.catalog.instructions

    @property
    def is_app(self) -> bool:
        return bool(self.catalog.app_tools)

    @property
    def lists_tasks(self) -> bool:
        return self.catalog.lists_tasks

    def hides_app_tool(self, name: str) -> bool:
        return name in self.catalog.app_tools and name not in self.catalog.items.get("tools", ())

    @property
    def judges_arguments(self) -> bool:
        """Whether the server is sent even the arguments that its schema forbids."""
        return False

    def carried_extensions(self) -> Json:
        return self.catalog.extensions

    def subscribe(self, uri: str, callback: Callable[[str], Any]) -> Callable[[], None]:
        """The sync variant of `subscribe_async`."""
        return run_blocking(self.subscribe_async(uri, callback))

    async def subscribe_async(self, uri: str, callback: Callable[[str], Any]) -> Callable[[], None]:
        """Call `callback(uri)` whenever the resource at `uri` changes, even after a reconnection.

        Returns:
            A function that ends the subscription.
        """
        connection = self.connection

        async def follow() -> None:
            session = await connection.session()
            try:
                async with asyncio.timeout(self.invocation_timeout):
                    await self.catalog.follow(session, uri, callback)
            except Exception as error:
                raise MCPBridgeError(f"Cannot subscribe to {uri} on {self.name}: {describe(error)}") from None

        def stop() -> None:
            connection.loop.call_soon_threadsafe(self.catalog.unfollow, uri, callback)

        await self._ensure_warm()
        await self._on_connection(follow)
        return stop

    async def lock_entry(self) -> Json:
        """What a lock file would hold for this server, freshly listed."""

        async def fetch() -> Json:
            return await self.catalog.lock_entry(await self.connection.session())

        masked: Json = locks.without_secrets(await self._on_connection(fetch))
        return masked

    def loaded(self) -> Iterator[Item]:
        return (item for items in self.catalog.items.values() for item in items.values())

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        """Resources and prompts are listed only when they are wanted, and afresh, since few servers announce them."""

        async def fetch() -> None:
            session = self.connection.live
            if kind == "tools":
                if session is not None and self.catalog.has_expired():
                    self.catalog.list_changed(session, kind)
            elif not self.on_demand and (session is None or name is None or kind not in self.catalog.items):
                with suppress(MCPBridgeError):  # what was listed before still stands
                    session = await self.connection.session()
                    self.catalog.list_changed(session, kind)
            if session is not None:
                await self.catalog.refreshed(session, kind)

        await self._ensure_warm()
        if kind not in self.catalog.items or not is_held_up(self.connection.loop):
            await self._on_connection(fetch)

    def load_if_cold(self) -> None:
        super().load_if_cold()
        # A program reads its tools over and over, so not every reading may cost a listing.
        if self.catalog.has_expired(least_ms=_LEAST_TTL_MS) and can_wait_for(self.connection.loop):
            run_blocking(self.ensure_listed("tools"), self.connection.loop)

    def claim_resource(self, uri: str) -> Resource | None:
        session = self.connection.current
        if session is not None and "resources" not in session.capabilities:
            return None
        return RemoteResource(self, {"uri": uri, "name": uri})

    @property
    def skips_auth(self) -> bool:
        return isinstance(self.server_info, InMemoryServerInfo) and self.server_info.skips_auth

    def serve_to(self, audience: Audience) -> None:
        if self.skips_auth:
            refuse_skipping_auth(self.name, audience)
        if audience.is_shared and self.connection.is_in_memory and self.connection.options.protocol == "legacy":
            logger.warning("All callers share one session with the server %r, and so its session state.", self.name)
        self.connection.options.audience = audience

    def offer_elicitation(self) -> None:
        self.connection.options.offers_elicitation = True

    async def health(self) -> dict[str, Json]:
        report = await self._health_report()
        tools, withheld = len(self.catalog.items.get("tools", ())), sorted(self.catalog.withheld)
        return {self.name: {**report, "tools": tools, "withheld": withheld}}

    async def _health_report(self) -> Json:
        sdk.load()
        from mcpbridge.client.toolsets.health import health_of

        return await health_of(self.connection, may_sleep=bool(self.on_demand or self.idle_timeout))

    async def _on_connection(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run what is no call, such as a listing."""
        return await self.connection.run(work())

    async def request(
        self,
        method: str,
        params: Json,
        context: Context | None = None,
        repeatable: bool = False,
        guard: Callable[[Session], Awaitable[None]] | None = None,
    ) -> Json:
        context = context or Context()
        timeout, extends = self.invocation_timeout, self.progress_extends_timeout
        if context.channel.timeout is not None:
            timeout = None
        exchange = _exchange()(self.connection, method, params, context, timeout, repeatable, guard, extends)
        if self._needs_caller:
            await self._add_credentials(exchange)
        self._requests.add(mine := object())
        try:
            if not self._warm:
                await self.connection.run(self.read_lock())
            result = await exchange.run()
            if result.get("resultType") != "task" or context.channel.upstream_tasks == "always":
                return result
            from mcpbridge.client.tasks.waiting import finish_call

            return await finish_call(exchange, result)
        finally:
            self._end_request(mine)

    async def _add_credentials(self, exchange: Exchange) -> None:
        """Where one session serves all callers, as with a REST API, each call carries its own caller's."""
        caller, seconds = exchange.context.caller, self.connection_timeout
        exchange.credentials = await self.server_info.credentials_for(caller, server=self.name, seconds=seconds)

    def _end_request(self, request: object) -> None:
        self._requests.discard(request)
        if self.idle_timeout:
            self.last_used = time.monotonic()
            self.connection.loop.call_soon_threadsafe(self._restart_idle_timer)

    @property
    def is_busy(self) -> bool:
        session = self.connection.live
        return bool(self._requests or (session and session.in_flight.count))

    async def fill_in(self, fixed: Mapping[str, Any]) -> Json:
        """A tool's fixed arguments, with their references filled in."""
        endpoint = self.server_info.bound_to(self.connection.options.variables)
        filled: Json = endpoint.resolve_setting("fixed_arguments", fixed)
        return filled

    async def admit(self, session: Session, name: str) -> None:
        await self.catalog.admit(session, name)

    def blocking_loop(self) -> asyncio.AbstractEventLoop | None:
        """Where a sync call runs: on the connection's own loop, which saves a hop, unless that may have stopped."""
        return None if self.connection.is_in_memory else self.connection.loop

    def _is_idle(self) -> bool:
        return not self.is_busy

    def _restart_idle_timer(self) -> None:
        def stop_if_idle() -> None:
            session = self.connection.live
            if session is not None and self._is_idle():
                self.connection.retire(session)
            elif self.connection.in_use:  # busy, or still starting for a call that has given up
                self._restart_idle_timer()

        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if self.idle_timeout:
            self._idle_timer = self.connection.loop.call_later(self.idle_timeout, stop_if_idle)

    def is_cold(self) -> bool:
        return not self._warm

    async def _ensure_warm(self) -> None:
        if self.is_cold():
            await self._open()

    async def _open(self) -> None:
        async def connect() -> None:
            await self.read_lock()
            if not self.on_demand:
                await self.connection.session()
                self._restart_idle_timer()
            self._warm = True
            if self.connection.is_in_memory:  # `resources` and `prompts` block, so on its loop they could not ask it
                await gather([self.ensure_listed("resources"), self.ensure_listed("prompts")])

        if self.is_cold():
            await self._on_connection(connect)

    async def read_lock(self, *, again: bool = False) -> None:
        catalog = self.catalog
        if self.lock is not None and (again or catalog.locked is None or not self.connection.in_use):
            servers = locks.read_lock(self.lock)
            unnamed = next(iter(servers.values())) if len(servers) == 1 and not self._given_name else None
            entry = servers.get(self.name, unnamed)
            catalog.locked = entry or {"tools": {}}
            if session := self.connection.live:
                catalog.list_changed(session, "tools")
                await catalog.refreshed(session, "tools")
            elif self.on_demand and entry is not None:
                catalog.set_from_lock(entry)
        if self.on_demand and "tools" not in catalog.items:
            raise ConfigError(
                f"{self.name} starts on demand, so its tools are listed from a lock file, and none holds them. "
                "Run `mcpbridge lock CONFIG`, or call write_lock(path) and pass lock=path."
            )

    async def _follow_new_lock(self) -> None:
        await self.read_lock(again=True)

    async def _shut(self) -> None:
        async def disconnect() -> None:
            self._warm = False
            if self._idle_timer is not None:
                self._idle_timer.cancel()
            await self.connection.close()

        if self._warm or self.connection.in_use:
            await self.connection.run(disconnect())

    def single_tool_data(self, name: str, offered_as: str) -> Json:
        raise NotImplementedError


@cache
def _exchange() -> type[Exchange]:
    """It needs the SDK, which a gateway loads only after its first listing."""
    sdk.load()
    from mcpbridge.client.connection.exchange import Exchange

    return Exchange
