"""Keeping a gateway's sources running."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from mcpbridge.client.transports.process import logger as stderr_logger
from mcpbridge.core.callers import Audience, Kind
from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.gateway.routing.callers import PerCallerAggregate
from mcpbridge.gateway.routing.listing_cache import ListingCache
from mcpbridge.gateway.routing.sources import Source, logger
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.tools.lifecycle import close_once
from mcpbridge.tools.toolset import Toolset

PATIENCE_SECONDS = 5.0
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60.0
_STABLE_SECONDS = 30.0
_HANDOVER_SECONDS = 3.0
_POLL_SECONDS = 0.05
_MOST_REMEMBERED_LINES = 1000


class SupervisedToolset(PerCallerAggregate):
    """Warming up returns at once. Each source then has a task that starts it, and starts it again."""

    def __init__(self) -> None:
        self.running = False
        self._audience: Audience | None = None
        self._supervisors: dict[Source, asyncio.Task[None]] = {}
        self._waited_for: dict[Source, asyncio.Event] = {}
        self._recalling: dict[Source, asyncio.Event] = {}
        self._retiring: dict[Source, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.patience = PATIENCE_SECONDS
        super().__init__()

    def set_sources(self, sources: Sequence[Source]) -> None:
        """Those that were there already are left alone. Those that go first finish their calls."""
        leaving = [source for source in self.sources if source not in sources]
        super().set_sources(sources)
        if self.running:
            for source in leaving:
                self._retiring[source] = self.spawn(self._retire(source, self._supervisors.pop(source)))
            self._supervise_all()

    def serve_to(self, audience: Audience) -> None:
        self._audience = audience

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something until it ends or the gateway closes. It belongs to no caller, and so has no context."""

        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                logger.error("%s", describe(error), exc_info=error)

        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(ended)
        return task

    def _supervise_all(self) -> None:
        for source in self.sources:
            if source not in self._supervisors:
                if self._audience is not None:
                    source.toolset.serve_to(self._audience)
                if source.server is not None:
                    source.server.connection.host_loop = asyncio.get_running_loop()
                self._waited_for[source], self._recalling[source] = asyncio.Event(), asyncio.Event()
                self._supervisors[source] = self.spawn(self._supervise(source))

    async def first_starts(self) -> None:
        """Wait until each source has listed or failed, however slow."""
        while any(source.starting for source in self.sources):
            await asyncio.sleep(_POLL_SECONDS)

    async def ensure_described(self) -> None:
        await gather([self._wait_for_start(source, "tools") for source in self.sources])

    async def _wait_for_start(self, source: Source, kind: Kind) -> None:
        """A handshake and the first listings all wait for the same event, and so share one deadline."""
        if recalling := self._recalling.get(source):
            await recalling.wait()
        waited_for = self._waited_for.get(source)
        if waited_for is not None and kind not in source.remembered:
            await waited_for.wait()

    async def _supervise(self, source: Source) -> None:
        await self._first_start(source)
        pause = FIRST_PAUSE
        with _stderr_without_repeats(source):
            while not source.broken:
                if source.error is None:
                    source.report()
                    for kind in list(self.wanted):  # so that what it has is announced
                        with suppress(Exception):
                            await source.toolset.ensure_listed(kind)
                    server = source.server
                    if server is None or server.on_demand or server.idle_timeout or server.is_per_caller:
                        return  # a call starts it when it is needed
                    up_at = time.monotonic()
                    await _until_down(source, server)
                    pause = FIRST_PAUSE if time.monotonic() - up_at > _STABLE_SECONDS else pause
                source.report()
                await asyncio.sleep(pause)
                pause = min(pause * 2, LONGEST_PAUSE)
                await _restart(source)
        source.report()

    async def _first_start(self, source: Source) -> None:
        async def give_up_waiting() -> None:
            if self._audience is not None and source.server is not None and not source.server.on_demand:
                await self._audience.sole_caller()  # until then our own start holds the server up
            await asyncio.sleep(self.patience or 0)
            source.overdue = True
            self._waited_for[source].set()
            self.change_feed.lists_changed()
            if not source.remembered:
                logger.info("[%s] It is still starting. Its tools will be announced.", source.name)

        timer = None
        try:
            await self._recall(source)
            timer = self.spawn(give_up_waiting())
            # The one that it replaces may hold a port or a file that it needs.
            replaced = [old for old in self._retiring if old.name == source.name]
            before = [self._retiring[old] for old in replaced if not old.toolset.is_busy]
            if before:
                await asyncio.wait(before, timeout=_HANDOVER_SECONDS)
            await source.start()
            if source.server is not None and source.remembered and source.error is not None:
                source.server.catalog.forget()
        finally:
            if timer is not None:
                timer.cancel()
            source.overdue, source.remembered = False, set()
            self._waited_for.pop(source).set()

    async def _recall(self, source: Source) -> None:
        """Offer what the server listed in an earlier run, and keep what it lists in this one."""
        server = source.server
        try:
            if server is None or server.server_info.own_session:  # an API's description is read as fast as a cache
                return
            if self._audience is not None and not server.on_demand and not server.is_per_caller:
                caller = await self._audience.sole_caller_as_declared()
                with suppress(MCPBridgeError):  # starting it will tell the same
                    await server.read_lock()
                    cache = ListingCache(server, caller)
                    source.remembered = cache.recall()
                    server.catalog.on_listed = cache.remember
        finally:
            self._recalling.pop(source).set()

    async def _retire(self, source: Source, supervisor: asyncio.Task[None]) -> None:
        supervisor.cancel()
        while source.toolset.is_busy:
            await asyncio.sleep(_POLL_SECONDS)
        await _close(source)
        del self._retiring[source]

    def _in_service(self) -> list[Toolset]:
        return [source.toolset for source in (*self.sources, *self._retiring)]

    def is_cold(self) -> bool:
        return not self.running

    async def _open(self) -> None:
        self.running = True
        self._supervise_all()

    async def _shut(self) -> None:
        self.running = False
        for task in self._tasks:
            task.cancel()
        stopping = [asyncio.wait(self._tasks, timeout=2)] if self._tasks else []
        leaving, self._retiring, self._supervisors = list(self._retiring), {}, {}
        work: list[Any] = [*stopping, super()._shut(), *(_close(source) for source in leaving)]
        await gather(work)


async def _until_down(source: Source, server: Upstream) -> None:
    """A session that was retired, as an expired one is, is no failure."""
    connection = server.connection
    if session := connection.live:
        await session.lost.wait()
        if connection.current is session:
            source.note(f"It will be started again, since {await session.why_lost()}")


async def _restart(source: Source) -> None:
    if source.server is None or source.server.is_cold():
        await source.start()
        return
    try:
        await source.server.connection.session()
    except Exception as error:
        source.note(describe(error))
    else:
        source.note(None)


async def _close(source: Source) -> None:
    if source.server is not None:
        source.server.removed = True
    try:
        await close_once(source.toolset)
    except Exception as error:
        logger.warning("[%s] It did not close cleanly: %s", source.name, describe(error))


@contextmanager
def _stderr_without_repeats(source: Source) -> Iterator[None]:
    """A server that fails at each start says the same each time."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        if source.error is None:
            seen.clear()
        elif (line := record.getMessage()).startswith(f"[{source.name}] "):
            if line in seen or line.partition("] ")[2] in source.error:
                return False
            if len(seen) < _MOST_REMEMBERED_LINES:
                seen.add(line)
        return True

    stderr_logger.addFilter(is_new)
    try:
        yield
    finally:
        stderr_logger.removeFilter(is_new)
