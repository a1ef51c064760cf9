"""A connection, a session and a listing for each caller."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

from mcpbridge.client.credentials import no_caller
from mcpbridge.client.endpoints import StdioServerInfo
from mcpbridge.client.toolsets.audience import OwnAudience
from mcpbridge.client.toolsets.connected import ConnectedToolset
from mcpbridge.client.toolsets.pool import IDLE_SECONDS, Pool
from mcpbridge.client.toolsets.variables import UnusableVariables, VariablesReader
from mcpbridge.client.toolsets.view import ServerView
from mcpbridge.core.callers import Audience, Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError, ToolConnectionError
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.core.secrets import settings
from mcpbridge.core.secrets.personal import CallerVariables
from mcpbridge.tools.callers.identity import require_same

if TYPE_CHECKING:
    from mcpbridge.client.connection.exchange import Exchange

T = TypeVar("T")
_HANDOVER_SECONDS = 2.5


class PerCallerToolset(ConnectedToolset):
    """With a pool, it never connects itself: each caller has a copy of it that does. With none, it adds nothing."""

    _pool: Pool[Any] | None = None
    _caller: Caller | None = None
    """Whose it is, in a copy."""
    _original: Self | None = None
    _variables: VariablesReader | None = None
    _roots_version: object = None
    _slots = 0

    @property
    def taken_from_callers(self) -> list[str]:
        """The variables that each caller has to have, and "caller.name" if their name is used."""
        taken = [*self.server_info.taken_from_callers, *settings.taken_from_callers(self.selection.fixed_arguments)]
        return list(dict.fromkeys(taken))

    def _start_pool(self, limit: int) -> None:
        self._pool, self._needs_caller = Pool(limit), True

    def for_caller(self, caller: Caller) -> ServerView:
        return ServerView(self, caller)

    def disconnect(self, caller: Caller) -> None:
        """End the connections of everyone with the name of `caller`, and their calls in flight.

        Use it when a user logs out or loses access. Their next use connects and lists again. Where all callers share
        one connection, it does nothing.
        """
        run_blocking(self.disconnect_async(caller))

    async def disconnect_async(self, caller: Caller) -> None:
        """The async variant of `disconnect`."""
        if not isinstance(caller, Caller):
            raise TypeError("disconnect takes a Caller: write disconnect(Caller(name)).")
        await self.disconnect_where(lambda each: each.name == caller.name)

    async def disconnect_where(self, is_meant: Callable[[Caller], bool]) -> None:
        """As `disconnect`, for each caller that `is_meant`."""

        async def end(own: Self) -> None:
            await own._shut()
            if own.connection.live is None:  # or else they have connected again meanwhile
                own.catalog.forget()

        theirs = [each for each in self._callers_own() if each._caller and is_meant(each._caller)]
        await gather([self.connection.run(end(each)) for each in theirs])

    @property
    def is_per_caller(self) -> bool:
        return self._pool is not None and self._caller is None

    def missing_caller(self) -> Exception | None:
        return no_caller(self.name) if self.is_per_caller else None

    def as_seen_by(self, caller: Caller) -> Self:
        if self._pool is None or self._caller is not None or not caller.name:
            return self
        own: Self = self._pool.member(caller, self.copy_for)
        return own

    def copy_for(self, caller: Caller) -> Self:
        """The same options, with a connection and a listing that are that caller's alone."""
        own = super().copy_for(caller)
        own._original = self
        own._dedicate_to(caller)
        return own

    def _dedicate_to(self, caller: Caller) -> None:
        original = self.connection
        self.idle_timeout = self.idle_timeout or IDLE_SECONDS
        self._start_cold(replace(original.options, take_slot=self._take_slot, caller_name=caller.name))
        self.connection.host_loop = original.host_loop
        self.serve_only(caller)
        if original.options.audience is not None:
            self.serve_to(original.options.audience)

    def serve_only(self, caller: Caller) -> None:
        """Have one connection, as that caller, for whoever uses this. Only before the first use."""
        self._caller, self._needs_caller = caller, True
        if taken := self.taken_from_callers:
            self._variables = VariablesReader(self.name, caller, taken, self._check_variables)

    def _check_variables(self, variables: CallerVariables) -> None:
        endpoint = self.server_info.bound_to(variables)
        endpoint.resolve()
        endpoint.resolve_setting("fixed_arguments", self.selection.fixed_arguments)

    async def fill_in(self, fixed: Mapping[str, Any]) -> Json:
        if self._variables is not None:
            await self._renew_credentials()
        return await super().fill_in(fixed)

    async def _take_slot(self) -> Callable[[], None]:
        assert self._pool is not None
        until = time.monotonic() + _HANDOVER_SECONDS
        while self._slots and isinstance(self.server_info, StdioServerInfo) and time.monotonic() < until:
            await asyncio.sleep(0.02)  # their last process is ending, and may hold a file or a port
        give_back = await self._pool.take_slot(self)
        self._slots += 1

        def end() -> None:
            self._slots -= 1
            give_back()
            if self._idle_timer is not None and self.connection.live is None:
                self._idle_timer.cancel()  # or it would keep all that is this caller's in memory

        return end

    def _restart_idle_timer(self) -> None:
        if self._caller is None or self.connection.in_use:
            super()._restart_idle_timer()

    def _callers_own(self) -> list[Self]:
        return self._pool.members() if self._pool is not None and self._caller is None else []

    async def _renew_credentials(self, context: Context | None = None) -> None:
        """In the caller's own task, since an async function may use what belongs to the program's event loop."""
        if self._caller is None or not self._caller.name:
            raise no_caller(self.name)
        if context is not None and context.caller.name:
            require_same(self._caller, context.caller)
            self._caller = context.caller  # the same caller, perhaps with a newer token's claims
        options, closings = self.connection.options, self.connection.closings
        try:
            variables = None if self._variables is None else await self._variables.current()
        except UnusableVariables as error:
            options.variables, options.unusable_variables = None, str(error)
            await self._retire_if_outdated()
            raise
        credentials = await self.server_info.credentials_for(
            self._caller, server=self.name, seconds=options.timeout, last=options.credentials
        )
        if closings != self.connection.closings:  # they may be the very ones that were revoked
            raise ToolConnectionError(f"Cannot connect to {self.name}: the caller's connection was closed.")
        options.credentials, options.variables, options.unusable_variables = credentials, variables, None
        await self._retire_if_outdated()

    async def _retire_if_outdated(self) -> None:
        """A session keeps the variables and the capabilities that it began with. Its calls in flight finish."""
        session, options = self.connection.live, self.connection.options
        if session is None:
            return

        async def retire() -> None:
            self._warm = False
            self.connection.retire(session)

        audience = options.audience
        is_outgrown = (
            not session.modern
            and isinstance(audience, OwnAudience)
            and audience.has_outgrown(session.declared, options.relayed)
        )
        if is_outgrown or session.variables is not options.variables:
            await self.connection.run(retire())

    def _note_roots_of(self, channel: Channel) -> None:
        if self._original is not None and "roots" in channel.capabilities:
            before, self._roots_version = self._roots_version, channel.roots_version
            if before != channel.roots_version and (session := self.connection.live):
                session.roots.expire()

    @property
    def has_subscribers(self) -> bool:
        return self.catalog.has_followers

    async def ensure_described(self) -> None:
        if self._caller is not None:
            with suppress(MCPBridgeError):  # their first listing will tell them
                await self._ensure_warm()

    async def _add_credentials(self, exchange: Exchange) -> None:
        if self._pool is None:
            await super()._add_credentials(exchange)
            return
        await self._pool.let_others_in(self)
        await self._renew_credentials(exchange.context)
        exchange.credentials, exchange.after_answers = self.connection.options.credentials, self._renew_credentials
        self._note_roots_of(exchange.context.channel)

    async def _on_connection(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._pool is None:
            return await super()._on_connection(work)
        await self._pool.let_others_in(self)
        await self._renew_credentials()
        self._requests.add(mine := object())  # so that the pool does not take the connection away meanwhile
        try:
            return await super()._on_connection(work)
        finally:
            self._end_request(mine)

    @property
    def is_busy(self) -> bool:
        return super().is_busy or any(each.is_busy for each in self._callers_own())

    def _is_idle(self) -> bool:
        return super()._is_idle() and not (self._caller is not None and self.has_subscribers)

    def is_cold(self) -> bool:
        if self._caller is not None and not self.on_demand and self.connection.live is None:
            return True  # what the caller may use can have changed while no connection could tell us
        return super().is_cold() and not self.is_per_caller

    def serve_to(self, audience: Audience) -> None:
        is_one_of_many = self._original is not None and audience.is_shared
        super().serve_to(OwnAudience(audience, self._caller) if is_one_of_many and self._caller else audience)
        for each in self._callers_own():
            each.serve_to(audience)

    def offer_elicitation(self) -> None:
        super().offer_elicitation()
        for each in self._callers_own():
            each.offer_elicitation()

    async def _health_report(self) -> Json:
        if not self.is_per_caller:
            return await super()._health_report()
        # With no credentials of its own, it cannot ask the server.
        connections = sum(each.connection.live is not None for each in self._callers_own())
        return {"ok": True, "state": "up" if connections else "idle", "connections": connections}

    async def _follow_new_lock(self) -> None:
        if self._pool is None:
            await super()._follow_new_lock()
            return
        for each in self._pool.members():
            if not each.is_cold():
                await each.read_lock(again=True)

    async def _shut(self) -> None:
        await super()._shut()
        await gather([each._shut() for each in self._callers_own()])
