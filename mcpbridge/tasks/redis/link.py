"""One replica's connection to Redis and its pydocket worker, kept up for as long as the server runs."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from docket import Docket, Perpetual, Worker
from redis.exceptions import OutOfMemoryError, RedisError

from mcpbridge.core.redaction import get_logger, redact
from mcpbridge.core.text import printable, shorten
from mcpbridge.tasks.store import TaskStoreError

logger = get_logger("mcpbridge.tasks")
_HEARTBEAT_PAUSE = 0.25
_SILENT_STEPS, _STEP_SECONDS = 6, 0.5
_COMMAND_DEADLINE = 30.0  # a result may be large. A Redis that is silent fails the heartbeat long before
_RECONNECT_PAUSE = 0.5
_CONNECTIONS = 32
_SWEEP_INTERVAL = timedelta(seconds=5)
_WORKER_PAUSE = timedelta(seconds=1)
_is_our_docket = ContextVar("mcpbridge_is_our_docket", default=False)


def _log_as_debug(record: logging.LogRecord) -> bool:
    """pydocket logs each run, and a traceback a second during an outage. A docket of the user's own is left alone."""
    if _is_our_docket.get():
        logger.debug("pydocket: %s", record.getMessage(), exc_info=record.exc_info)
    return not _is_our_docket.get()


def _take_dockets_log() -> None:
    """For this asyncio task, and those that it starts."""
    _is_our_docket.set(True)
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("docket."):
            logging.getLogger(name).addFilter(_log_as_debug)


async def problem_with(url: str) -> str | None:
    """Why that Redis cannot be used now, if so. Nothing is written."""
    _take_dockets_log()
    try:
        async with _unless_silent(), Docket(url=url) as docket, docket.redis() as redis:
            await redis.eval("return redis.call('TIME')", 0)
    except Exception as error:
        return _reason(error)
    return None


class RedisLink:
    """Knows whether Redis answers, so that nobody waits for one that does not.

    Args:
        url: Any that pydocket takes.
        name: The prefix of every key.
        heartbeat: Called four times a second. Redis is down from when it fails until it succeeds.
        sweep: Called every five seconds on one of the replicas, whichever pydocket picks.
    """

    def __init__(
        self, url: str, name: str, heartbeat: Callable[[], Awaitable[None]], sweep: Callable[[], Awaitable[None]]
    ) -> None:
        self._url, self._name, self._heartbeat, self._sweep = url, name, heartbeat, sweep
        self._docket = Docket(name, url)
        self._problem: str | None = None
        self._up_since: float | None = None
        self._tried = asyncio.Event()
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self._deadlines: set[asyncio.Timeout] = set()
        self._keeper: asyncio.Task[None] | None = None

    @property
    def seconds_up(self) -> float:
        return 0.0 if self._up_since is None else time.monotonic() - self._up_since

    def key(self, *parts: str) -> str:
        return self._docket.key(":".join(parts))

    def start(self) -> None:
        self._keeper = asyncio.create_task(self._stay_connected(), name="mcpbridge-redis")

    async def close(self) -> None:
        if self._keeper is not None:
            await _stop(self._keeper)
        self._went_down("the server is shutting down")

    async def run(self, script: str, keys: list[str], *arguments: Any) -> Any:
        """Run a Lua script, which Redis does in one step. Raises TaskStoreError, and then it may still have run."""
        if asyncio.current_task() is self._keeper:
            return await self._eval(script, keys, arguments)
        await self._tried.wait()
        async with self._slots, self._while_up():
            return await self._eval(script, keys, arguments)

    async def _eval(self, script: str, keys: list[str], arguments: tuple[Any, ...]) -> Any:
        async with self._docket.redis() as redis:
            return await redis.eval(script, len(keys), *keys, *arguments)

    @asynccontextmanager
    async def _while_up(self) -> AsyncIterator[None]:
        if self._problem is not None:
            raise _unavailable(self._problem)
        deadline = asyncio.timeout(_COMMAND_DEADLINE)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                yield
        except (RedisError, OSError) as error:
            raise _unavailable(self._problem or _reason(error)) from None
        finally:
            self._deadlines.discard(deadline)

    async def _stay_connected(self) -> None:
        _take_dockets_log()
        keeper = asyncio.current_task()
        assert keeper is not None
        while not keeper.cancelling():
            try:
                await self._connect_and_serve()
            except Exception as error:
                self._report(error)
            await asyncio.sleep(_RECONNECT_PAUSE)

    async def _connect_and_serve(self) -> None:
        """Each attempt has new connections, since after a failover the old ones may stay silent for ever."""
        self._docket = Docket(self._name, self._url, execution_ttl=timedelta(0))
        worker: asyncio.Task[None] | None = None
        async with AsyncExitStack() as connections:
            async with _unless_silent():
                await connections.enter_async_context(self._docket)
            try:
                while True:
                    async with _unless_silent():
                        await self._heartbeat()
                    self._came_up()
                    if worker is None:
                        worker = asyncio.create_task(self._work(), name="mcpbridge-docket")
                    elif worker.done():
                        return worker.result()
                    await asyncio.sleep(_HEARTBEAT_PAUSE)
            except Exception as error:
                self._report(error)  # before the clean-up, which takes a while when Redis is silent
            finally:
                if worker is not None:
                    await _stop(worker)

    async def _work(self) -> None:
        schedule = Perpetual(every=_SWEEP_INTERVAL, automatic=True)

        # It takes no arguments and gives no result, so pydocket has nothing of ours to pickle. It may run twice.
        async def end_lost_tasks(perpetual: Perpetual = schedule) -> None:
            with suppress(TaskStoreError):
                await self._sweep()

        self._docket.register(end_lost_tasks)
        async with Worker(
            self._docket,
            redelivery_timeout=_SWEEP_INTERVAL,
            reconnection_delay=_WORKER_PAUSE,
            minimum_check_interval=_WORKER_PAUSE,
            scheduling_resolution=_WORKER_PAUSE,
        ) as worker:
            await worker.run_forever()

    def _came_up(self) -> None:
        if self._problem is not None:
            logger.warning("Redis answers again, so tasks are accepted.")
        if self._up_since is None:
            self._problem, self._up_since = None, time.monotonic()
            self._tried.set()

    def _report(self, error: Exception) -> None:
        if self._problem is None:
            logger.warning("%s Plain calls go on.", _unavailable(_reason(error)))
        self._went_down(_reason(error))

    def _went_down(self, problem: str) -> None:
        self._problem, self._up_since = problem, None
        self._tried.set()
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)


@asynccontextmanager
async def _unless_silent() -> AsyncIterator[None]:
    """A timeout that is counted in steps, so that Redis is not blamed for a time in which our own loop was blocked."""

    async def expire_in_time(timeout: asyncio.Timeout) -> None:
        for _ in range(_SILENT_STEPS):
            await asyncio.sleep(_STEP_SECONDS)
        timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        counting = asyncio.create_task(expire_in_time(timeout))
        try:
            yield
        finally:
            counting.cancel()


async def _stop(task: asyncio.Task[None]) -> None:
    """pydocket says goodbye to Redis with no deadline, so one cancellation may not be enough."""
    interrupted = None
    while not task.done():
        task.cancel()
        try:
            await asyncio.wait([task], timeout=0.5)
        except asyncio.CancelledError as cancellation:
            interrupted = cancellation
    if not task.cancelled():
        task.exception()  # it is on its way out, and has been reported if it matters
    if interrupted is not None:
        raise interrupted


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, OutOfMemoryError):
        return "it is full (maxmemory)"
    return printable(shorten(redact(str(error) or type(error).__name__), 300)).rstrip(".")


def _unavailable(reason: str) -> TaskStoreError:
    return TaskStoreError(f"Tasks are unavailable, since this server cannot use Redis, where it keeps them: {reason}.")
