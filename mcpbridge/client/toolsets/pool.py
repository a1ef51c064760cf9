"""The connections of one toolset's callers, of which only so many are open at once."""

import asyncio
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from mcpbridge.client.connection.connection import Connection
from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import MCPBridgeError
from mcpbridge.tools.callers.identity import identity_of

MAX_CONNECTIONS = 100
IDLE_SECONDS = 300.0
_POLL_SECONDS = 0.02
_PAUSE_SECONDS = 0.1  # as between a listing and a call, which is not yet idleness
_TURN_SECONDS = 1.0
_LONGEST_YIELD_SECONDS = 5.0


class Member(Protocol):
    """One caller's toolset."""

    connection: Connection
    last_used: float

    @property
    def is_busy(self) -> bool: ...

    @property
    def has_subscribers(self) -> bool: ...


M = TypeVar("M", bound=Member)


class Pool(Generic[M]):
    """A member lasts while it is connected or anything holds it. Each of its sessions, on any transport, takes a slot.

    So a tool that a program has kept for days still leads to its caller's one connection, and counts to the limit.
    Only `take_slot` has to run on the connections' loop.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._members: WeakValueDictionary[str, M] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._slots: _Slots | None = None

    def member(self, caller: Caller, make: Callable[[Caller], M]) -> M:
        identity = identity_of(caller)
        with self._lock:
            member = self._members.get(identity)
            if member is None:
                member = self._members[identity] = make(caller)
            return member

    def members(self) -> list[M]:
        with self._lock:
            return list(self._members.values())

    async def take_slot(self, member: M) -> Callable[[], object]:
        """Wait in turn until `member` may connect. Returns the way to give the slot back.

        Raises:
            MCPBridgeError: None came free within the connection's timeout.
        """
        if self._slots is None or self._slots.loop is not asyncio.get_running_loop():  # as after a fork
            self._slots = _Slots(self.limit)
        seconds = member.connection.options.timeout
        try:
            async with asyncio.timeout(seconds):
                return await self._slots.take(member)
        except TimeoutError:
            raise MCPBridgeError(
                f"all {self.limit} connections were busy with other callers for {seconds:g} s. "
                "Try again, or raise max_connections."
            ) from None

    async def let_others_in(self, member: M) -> None:
        """Before a new request. A caller whose calls always overlap is never idle, and would keep the slot for good."""
        until = time.monotonic() + _LONGEST_YIELD_SECONDS
        while self._slots is not None and self._slots.has_had_its_turn(member) and time.monotonic() < until:
            await asyncio.sleep(_POLL_SECONDS)


class _Slots:
    def __init__(self, limit: int) -> None:
        self.loop = asyncio.get_running_loop()
        self._free = asyncio.Semaphore(limit)
        self._holders: list[Member] = []
        self._held_since: dict[int, float] = {}
        self._leaving: set[int] = set()
        self._waiting: list[float] = []
        """When each who waits began to, in order."""
        self._timer: asyncio.TimerHandle | None = None

    async def take(self, member: Member) -> Callable[[], object]:
        self._waiting.append(began := time.monotonic())
        try:
            if self._free.locked():
                self._make_room()
            await self._free.acquire()
        finally:
            self._waiting.remove(began)
        self._holders.append(member)
        self._held_since[id(member)] = time.monotonic()
        return partial(self._give_back, member)

    def _give_back(self, member: Member) -> None:
        self._holders.remove(member)
        self._leaving.discard(id(member))
        if member not in self._holders:
            del self._held_since[id(member)]
        self._free.release()

    def has_had_its_turn(self, member: Member) -> bool:
        """Whether it has held a slot for a whole turn, while another caller has waited as long."""
        now = time.monotonic()
        waited = now - min(self._waiting[:1], default=now)
        return waited > _TURN_SECONDS and now - self._held_since.get(id(member), now) > _TURN_SECONDS

    def _make_room(self) -> None:
        """Close an idle connection for each who waits, the longest unused first. A call in flight is never cut off."""
        if self._timer is not None:
            self._timer.cancel()
        if not self._waiting:
            return
        for member in sorted(self._holders, key=lambda each: (each.has_subscribers, each.last_used)):
            if len(self._leaving) >= len(self._waiting):
                break
            session = member.connection.live
            if session is None or member.is_busy:
                continue
            if time.monotonic() - member.last_used < _PAUSE_SECONDS and not self.has_had_its_turn(member):
                break  # it may be idle in a moment, and should go before the rest
            self._leaving.add(id(member))
            member.connection.retire(session)
        self._timer = self.loop.call_later(_POLL_SECONDS, self._make_room)
