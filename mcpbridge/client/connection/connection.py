"""A supervised connection: opened on demand, owned by one task, and reopened when it is lost."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakSet

import anyio

from mcpbridge.client.connection.options import Options, ProtocolMode
from mcpbridge.client.credentials import no_caller
from mcpbridge.client.endpoints import SSEServerInfo, StdioServerInfo
from mcpbridge.client.in_memory import InMemoryServerInfo
from mcpbridge.client.transports.process import HeadStart
from mcpbridge.core.callers import Kind
from mcpbridge.core.errors import MCPConnectionError, root_cause
from mcpbridge.core.runtime.concurrency import background_loop, gather, mark_retrieved, run_on
from mcpbridge.core.runtime.restarts import count_restart
from mcpbridge.core.runtime.system import after_fork, wait_for
from mcpbridge.protocol import sdk

if TYPE_CHECKING:
    from mcpbridge.client.connection.session import Session

T = TypeVar("T")
_LONGEST_BACKOFF = 5.0
_STABLE_SECONDS = 10.0
_CLOSING_SECONDS = 2.0
_connections: WeakSet[Connection] = WeakSet()
_exiting = False
_in_exit_handler = contextvars.ContextVar("in_exit_handler", default=False)


class Rejected(Exception):
    """Raised from the error to report as it is, as by a listener when a server is reachable but will not do."""


class Listener(Protocol):
    async def session_opened(self, session: Session) -> None:
        """Runs before any call can use the session."""

    def list_changed(self, session: Session, kind: Kind) -> None: ...

    def resource_updated(self, uri: str) -> None: ...


class Connection:
    """All but `run` and `loop` must be used on `loop`."""

    def __init__(self, options: Options, listener: Listener) -> None:
        self.options, self._listener = options, listener
        self.host_loop: asyncio.AbstractEventLoop | None = None
        """The loop to live on instead of the shared background one. Nothing on it may then make a blocking call."""
        self.is_in_memory = isinstance(options.endpoint, InMemoryServerInfo)
        self.last_error: str | None = None
        self.retry_after: str | None = None
        """The `Retry-After` header, if the last try to connect was refused with one."""
        self.closings = 0
        """Tells a call that was under way at a close, which must not open the connection again."""
        self._reset()
        _connections.add(self)

    def _reset(self) -> None:
        self.current: Session | None = None
        self._sessions: set[Session] = set()
        """The current one, and those that were retired and still have calls."""
        self.last_requests: set[Callable[[Session], Coroutine[Any, Any, None]]] = set()
        """Sent when the toolset is closed: the cancellations of the tasks that calls wait for."""
        self._opening: asyncio.Future[Session] | None = None
        self._owners: dict[asyncio.Task[None], anyio.CancelScope] = {}
        self._failures = 0
        self._failed_at = 0.0
        self._has_failed = False
        """Since it was last open."""
        self._mode: ProtocolMode = self.options.protocol

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self.host_loop or background_loop("connections")

    def run(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        if self.is_in_memory:
            self._choose_loop(work)
        return run_on(self.loop, work)

    def _choose_loop(self, work: Coroutine[Any, Any, Any]) -> None:
        """A server in memory runs on the loop of its first use, as its code would anywhere else in the program."""
        if self.host_loop is not None and self.host_loop.is_running():
            return
        if self.host_loop is not None and self.in_use and not self.host_loop.is_closed():
            work.close()
            raise RuntimeError(f"{self.options.name} was warmed up on an event loop that is not running now.")
        self._reset()
        self.host_loop = asyncio.get_running_loop()

    @property
    def live(self) -> Session | None:
        session = self.current
        return None if session is None or session.lost.is_set() else session

    @property
    def in_use(self) -> bool:
        return bool(self._owners)

    async def session(self) -> Session:
        """The open session, or a new one. Racing callers share one attempt.

        Raises:
            MCPConnectionError: The server cannot be started or reached.
        """
        session = self.live
        if session is not None:
            return session
        if self.options.endpoint.has_connection_per_caller and self.options.credentials is None:
            raise no_caller(self.options.name)
        if _exiting and not _in_exit_handler.get():  # a daemon thread would start a server that nobody ends
            raise MCPConnectionError(f"Cannot connect to {self.options.name}: the program is exiting.")
        if self._opening is None or self._opening.done():
            self._opening = asyncio.get_running_loop().create_future()
            self._opening.add_done_callback(mark_retrieved)
            scope = anyio.CancelScope()
            # An empty context, or whatever the server says later would seem to belong to this caller.
            owner = asyncio.create_task(self._own(self._opening, scope), context=contextvars.Context())
            self._owners[owner] = scope
            owner.add_done_callback(self._owners.pop)
        return await asyncio.shield(self._opening)

    def parked_on(self, token: str) -> Session | None:
        """The session whose call waits for the answer to an input request."""
        return next((each for each in self._sessions if each.router.is_parked(token)), None)

    def note_success(self) -> None:
        self._failures, self.last_error = 0, None

    def retire(self, session: Session) -> None:
        """Send no more calls on `session`, and close it once those in flight have ended."""

        async def close_when_idle() -> None:
            while session.in_flight.count:
                await asyncio.sleep(0.05)
            session.lose("the session has ended.")

        if self.current is session:
            self.current = None
            session.spawn(close_when_idle())

    async def close(self) -> None:
        self.closings += 1
        self.current = self._opening = None
        for session in self._sessions:
            session.lose("the toolset was closed.")
        for scope in self._owners.values():
            scope.deadline = min(scope.deadline, anyio.current_time() + (_CLOSING_SECONDS if self._sessions else 0))
        if self._owners:
            await asyncio.wait(self._owners)
        self._failures = 0
        if self.is_in_memory and not self.in_use:
            self.host_loop = None

    async def abort(self) -> None:
        """Close without a grace period."""
        while self._owners:
            for owner in self._owners:
                owner.cancel()  # each time skips one more step, and the last kills the process
            await asyncio.sleep(0.01)

    async def _head_start(self) -> HeadStart | None:
        """A server on stdio meets its caller only once the SDK has loaded. Its own servers need not wait for that."""
        options = self.options
        if sdk.is_loaded() or options.take_slot is not None or not isinstance(options.endpoint, StdioServerInfo):
            return None
        if options.audience is not None:
            await options.audience.sole_caller_as_declared()
        return HeadStart(options.endpoint.bound_to(options.variables), options.name)

    def _new_session(self) -> Session:
        sdk.load()
        from mcpbridge.client.connection.session import Session

        make: Callable[..., Session] = self.options.endpoint.own_session or Session
        return make(self.options, self._listener.list_changed, self._listener.resource_updated, self.retire)

    async def _own(self, opening: asyncio.Future[Session], scope: anyio.CancelScope) -> None:
        session: Session | None = None
        head_start: HeadStart | None = None
        error: BaseException | None = None
        slot = ExitStack()
        try:
            with scope:
                audience, head_start = self.options.audience, await self._head_start()
                caller = None if audience is None else await audience.sole_caller()
                session = self._new_session()
                session.head_start = head_start
                await asyncio.sleep(self._failed_at + self._backoff() - time.monotonic())
                if self.options.take_slot is not None:
                    slot.callback(await self.options.take_slot())
                scope.deadline = min(scope.deadline, anyio.current_time() + self.options.timeout)
                sse, mode = isinstance(self.options.endpoint, SSEServerInfo), self._mode
                if self.is_in_memory and caller is not None and not caller.is_modern:
                    mode = "legacy"  # what such a server's tools can do depends on their caller's version
                while True:
                    if self.options.unusable_variables is not None:
                        raise Rejected from MCPConnectionError(self.options.unusable_variables)
                    try:
                        await self._hold(session, session.opened(sse=sse, mode=mode, caller=caller), opening, scope)
                        if self._opening is not opening or opening.done():
                            break
                    except Exception as raised:
                        if self._opening is not opening or opening.done():
                            raise
                        if session.ended_at_probe:  # some servers exit unless `initialize` comes first
                            mode = "legacy"
                        elif not sse and self._suggests_sse(root_cause(raised)):
                            sse = True
                        else:
                            raise
                    await session.end()
                    session = self._new_session()
        except Exception as raised:
            error = root_cause(raised)
        finally:
            failure = error if session is None and error is not None else self._closed_error()
            try:
                if session is not None and not opening.done() and self._opening is opening:
                    failure = await self._failure(session, error)
            finally:
                try:
                    if session is not None:
                        await session.end()
                    if head_start is not None:
                        await head_start.end()
                finally:
                    slot.close()
                    if not opening.done():
                        opening.set_exception(failure)

    def _suggests_sse(self, error: BaseException) -> bool:
        from mcpbridge.client.connection import failures

        may_fall_back = getattr(self.options.endpoint, "sse_fallback", False)
        return may_fall_back and failures.http_status(error) in (400, 404, 405)

    async def _hold(
        self,
        session: Session,
        opened: AbstractAsyncContextManager[None],
        opening: asyncio.Future[Session],
        scope: anyio.CancelScope,
    ) -> None:
        async with opened:
            await self._listener.session_opened(session)
            if self._opening is not opening:
                return  # closed meanwhile
            if session.variables is not self.options.variables:
                return  # replaced meanwhile, so the calls that wait get a session with the new ones
            scope.deadline = float("inf")
            # A server that ignores the probe for 2026-07-28 costs ten seconds, so it is probed only once.
            self._mode = self.options.protocol if session.modern else "legacy"
            self.current, self.last_error = session, None
            if self._has_failed:
                self._has_failed = False
                count_restart(self.options.name)
            opening.set_result(session)
            opened_at, closings = time.monotonic(), self.closings
            self._sessions.add(session)
            try:
                await session.lost.wait()
            finally:
                self._sessions.discard(session)
            scope.deadline = min(scope.deadline, anyio.current_time() + _CLOSING_SECONDS)
            if closings != self.closings and (last := list(self.last_requests)):
                await asyncio.wait([session.spawn(send(session)) for send in last], timeout=_CLOSING_SECONDS / 2)
            if self.current is session:
                self._note_failure(after_stable_run=time.monotonic() - opened_at > _STABLE_SECONDS)
                self.last_error = await session.why_lost()

    def _closed_error(self) -> MCPConnectionError:
        return MCPConnectionError(f"Cannot connect to {self.options.name}: the toolset was closed.")

    async def _failure(self, session: Session, error: BaseException | None) -> BaseException:
        from mcpbridge.client.connection import failures

        name = self.options.name
        self._note_failure()
        self._mode = self.options.protocol
        if isinstance(error, Rejected):
            failure = error.__cause__ or error
        elif error is None:
            stderr_tail = session.process.stderr_tail() if session.process else ""
            failure = MCPConnectionError(
                f"Cannot connect to {name}: it did not answer within {self.options.timeout:g} s. If it is only slow "
                f"to start, raise connection_timeout (--timeout).{stderr_tail}"
            )
        else:
            failure = MCPConnectionError(f"Cannot connect to {name}: {await session.explain(error)}")
        self.last_error, self.retry_after = str(failure), failures.retry_after(error)
        return failure

    def _note_failure(self, *, after_stable_run: bool = False) -> None:
        self._failures = 1 if after_stable_run else self._failures + 1
        self._failed_at, self._has_failed = time.monotonic(), True

    def _backoff(self) -> float:
        if self._failures < 2:
            return 0
        return min(0.1 * 2.0 ** min(self._failures - 2, 10), _LONGEST_BACKOFF)


@atexit.register
def _close_all() -> None:
    global _exiting
    _exiting = True
    _in_exit_handler.set(True)  # the program's own may run after this one, and may still call
    in_use = [each for each in _connections if each.in_use]
    still_open = [each for each in in_use if each.host_loop is None or (each.is_in_memory and each.loop.is_running())]
    if not still_open:
        return

    async def end_all(end: Callable[[Connection], Coroutine[Any, Any, None]]) -> None:
        await gather([run_on(each.loop, end(each)) for each in still_open])

    for end, seconds in ((Connection.close, 8), (Connection.abort, 1)):
        with suppress(TimeoutError, KeyboardInterrupt):
            wait_for(asyncio.run_coroutine_threadsafe(end_all(end), still_open[0].loop), seconds)


_inherited: list[object] = []


def _disown_all() -> None:
    """In a forked child, leave the parent's connections alone and open new ones when needed."""
    for connection in _connections:
        _inherited.append((connection._sessions, connection._owners))  # collecting them would run their clean-up
        connection.host_loop = None
        connection._reset()


after_fork(_disown_all)
