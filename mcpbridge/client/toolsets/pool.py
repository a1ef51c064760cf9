"""The connections of one toolset's callers, of which only so many are open at once."""

import asyncio
import threading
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
    `member` and `members` are safe from any thread. The rest runs on the connections' loop.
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


class _Slots:
    def __init__(self, limit: int) -> None:
        self.loop = asyncio.get_running_loop()
        self._free = asyncio.Semaphore(limit)
        self._holders: list[Member] = []
        self._leaving: set[int] = set()
        self._waiting = 0
        self._timer: asyncio.TimerHandle | None = None

    async def take(self, member: Member) -> Callable[[], object]:
        self._waiting += 1
        try:
            if self._free.locked():
                self._make_room()
            await self._free.acquire()
        finally:
            self._waiting -= 1
        self._holders.append(member)
        return partial(self._give_back, member)

    def _give_back(self, member: Member) -> None:
        self._holders.remove(member)
        self._leaving.discard(id(member))
        self._free.release()

    def _make_room(self) -> None:
        """Close an idle connection for each who waits, the longest unused first. A call in flight is never cut off."""
        if self._timer is not None:
            self._timer.cancel()
        if not self._waiting:
            return
        for member in sorted(self._holders, key=lambda each: (each.has_subscribers, each.last_used)):
            if len(self._leaving) >= self._waiting:
                break
            session = member.connection.live
            if session is not None and not member.is_busy:
                self._leaving.add(id(member))
                member.connection.retire(session)
        self._timer = self.loop.call_later(_POLL_SECONDS, self._make_room)
