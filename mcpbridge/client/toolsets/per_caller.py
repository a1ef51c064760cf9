"""A connection, a session and a listing for each caller."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, TypeVar

from mcpbridge.client.connection.exchange import Exchange
from mcpbridge.client.credentials import no_caller
from mcpbridge.client.toolsets.connected import ConnectedToolset
from mcpbridge.client.toolsets.pool import IDLE_SECONDS, Pool
from mcpbridge.client.toolsets.view import ServerView
from mcpbridge.core.callers import Audience, Caller
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError, ToolConnectionError
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.tools.callers.identity import require_same

T = TypeVar("T")


class PerCallerToolset(ConnectedToolset):
    """With a pool, it never connects itself: each caller has a copy of it that does. With none, it adds nothing."""

    _pool: Pool[Any] | None = None
    _caller: Caller | None = None
    """Whose it is, in a copy."""

    def for_caller(self, caller: Caller) -> ServerView:
        return ServerView(self, caller)

    def disconnect(self, caller: Caller) -> None:
        """End the connections of whoever has that caller's name, with their calls in flight, and forget their listing.

        Their next use connects again. Where all callers share one connection, it does nothing.
        """
        run_blocking(self.disconnect_async(caller))

    async def disconnect_async(self, caller: Caller) -> None:
        """The async variant of `disconnect`."""
        if not isinstance(caller, Caller):
            raise TypeError("disconnect takes a Caller: write disconnect(Caller(name)).")

        async def end(own: Self) -> None:
            await own._shut()
            if own.connection.live is None:  # or else they have connected again meanwhile
                own.catalog.forget()

        theirs = [each for each in self._callers_own() if each._caller and each._caller.name == caller.name]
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
        own._dedicate_to(caller)
        return own

    def _dedicate_to(self, caller: Caller) -> None:
        original = self.connection
        self._caller, self.idle_timeout = caller, self.idle_timeout or IDLE_SECONDS
        self._start_cold(replace(original.options, take_slot=self._take_slot))
        self.connection.host_loop = original.host_loop

    async def _take_slot(self) -> Callable[[], None]:
        assert self._pool is not None
        give_back = await self._pool.take_slot(self)

        def end() -> None:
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
        if self._caller is None:
            raise no_caller(self.name)
        if context is not None and context.caller.name:
            require_same(self._caller, context.caller)
            self._caller = context.caller  # the same caller, perhaps with a newer token's claims
        options, closings = self.connection.options, self.connection.closings
        credentials = await self.server_info.credentials_for(
            self._caller, server=self.name, seconds=options.timeout, last=options.credentials
        )
        if closings != self.connection.closings:  # they may be the very ones that were revoked
            raise ToolConnectionError(f"Cannot connect to {self.name}: the caller's connection was closed.")
        options.credentials = credentials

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
        exchange.after_answers = self._renew_credentials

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
        super().serve_to(audience)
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
