"""One server's tasks: those that it runs, and the way to any that its store has."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable

from mcpbridge.core.callers import Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError, ToolRefusedError
from mcpbridge.core.input_requests import Question
from mcpbridge.core.runtime.concurrency import mark_retrieved
from mcpbridge.core.text import shorten
from mcpbridge.tasks.memory import MemoryStore
from mcpbridge.tasks.options import TaskOptions
from mcpbridge.tasks.record import TaskRecord, owner_of
from mcpbridge.tasks.running import LongCall
from mcpbridge.tasks.store import TaskStore

Ask = Callable[[str, Question], Awaitable[Json]]
_LONGEST_WAIT_SECONDS = 30.0
_STOPPING_SECONDS = 2.0


class TaskNotFoundError(MCPBridgeError, LookupError):
    """The same for a task that never was, has expired or is another's, so that nobody learns which."""

    def __init__(self, task_id: str) -> None:
        super().__init__(
            f"There is no task {shorten(task_id)!r} for this caller. It may have expired, or been lost in a restart."
        )


def store_for(options: TaskOptions, name: str, on_lost: Callable[[TaskRecord], None]) -> TaskStore:
    url = options.redis_url()
    if url is None:
        return MemoryStore(options.max_kept_bytes)
    from mcpbridge.tasks.redis.store import RedisStore

    return RedisStore(url, name, options.lost_after, on_lost)


class TaskRunner:
    """For the server's loop."""

    def __init__(self, options: TaskOptions, name: str) -> None:
        self.options, self.store = options, store_for(options, name, self.on_lost)
        self._running: dict[LongCall, str] = {}
        self._running_by_owner: Counter[str] = Counter()
        self._is_stopping = False
        self._followed: list[str] = []

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def is_busy(self) -> bool:
        """Whether a task may yet end without a new request. One that needs input cannot, unless someone follows it."""
        records = (call.record for call in self._running)
        return any(each is None or not each.input_requests or each.id in self._followed for each in records)

    def on_lost(self, record: TaskRecord) -> None:
        """This replica has failed a task because another died."""

    def admit(self, call: LongCall) -> None:
        caller, options = call.channel.caller, self.options
        owner = owner_of(caller)
        if self._is_stopping:
            raise ToolRefusedError("The server is shutting down. The task did not run.")
        if len(self._running) >= options.max_running:
            raise ToolRefusedError(
                f"Too many tasks are running; try again later. The limit is {options.max_running} (tasks.max_running)."
            )
        if caller.name is not None and self._running_by_owner[owner] >= options.max_running_per_caller:
            raise ToolRefusedError(
                "Too many of your tasks are running; wait for one or cancel it. "
                f"The limit is {options.max_running_per_caller} (tasks.max_running_per_caller)."
            )
        self._running[call] = owner
        self._running_by_owner[owner] += 1

    def release(self, call: LongCall) -> None:
        owner = self._running.pop(call)
        self._running_by_owner[owner] -= 1
        if not self._running_by_owner[owner]:
            del self._running_by_owner[owner]

    def end_where(self, chosen: Callable[[Caller, str], bool], reason: str) -> None:
        """Fail the tasks that run here, chosen by their caller and their tool's name."""
        for call in list(self._running):
            if chosen(call.channel.caller, call.terms.tool):
                call.fail(reason)

    async def stop(self) -> None:
        """Fail all that still run, and give them a moment to save that and to clean up."""
        if self._is_stopping:
            return
        self._is_stopping = True
        for call in self._running:
            if call.may_rerun and call.record is not None and not call.record.has_ended:
                self.store.hand_back(call.record.id)
        self.end_where(lambda *_: True, "The server shut down before the task ended. It may have partly run.")
        keeping = [call.keeping for call in self._running if call.keeping is not None]
        if keeping:
            await asyncio.wait(keeping, timeout=_STOPPING_SECONDS)

    async def close(self) -> None:
        try:
            await self.stop()
        finally:
            await self.store.close()

    async def get(self, task_id: str, caller: Caller) -> TaskRecord:
        """Raises TaskNotFoundError unless it is that caller's."""
        record = await self.store.get(task_id)
        if record is None or record.owner != owner_of(caller):
            raise TaskNotFoundError(task_id)
        return record

    async def cancel(self, record: TaskRecord) -> TaskRecord:
        return _found(record.id, await self.store.cancel(record.id))

    async def rerun_if_due(self, record: TaskRecord, channel: Channel) -> TaskRecord:
        """Start a task over here if it awaits that. `channel` is that of its owner's request."""
        return record

    async def follow(
        self,
        record: TaskRecord,
        channel: Channel,
        ask: Ask,
        seconds: float = math.inf,
        on_message: Callable[[str], None] | None = None,
    ) -> TaskRecord:
        """Wait for a task's end, or for `seconds`, and meanwhile put its input requests to `ask`."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        self._followed.append(record.id)
        try:
            while not record.has_ended and clock() < deadline:
                record = await self.rerun_if_due(record, channel)
                if record.input_requests:
                    await self._relay_first_request(record, ask)
                before, record = record, await self._next(record, max(0, deadline - clock()))
                if on_message and record.message and record.message != before.message and not record.has_ended:
                    on_message(record.message)
        finally:
            self._followed.remove(record.id)
        return record

    async def _next(self, seen: TaskRecord, seconds: float) -> TaskRecord:
        return _found(seen.id, await self.store.wait(seen, min(seconds, _LONGEST_WAIT_SECONDS)))

    async def _relay_first_request(self, record: TaskRecord, ask: Ask) -> None:
        """The question is withdrawn if the task stops waiting for it."""
        key, request = next(iter(record.input_requests.items()))

        async def withdrawal(seen: TaskRecord) -> None:
            while key in seen.input_requests:
                seen = await self._next(seen, math.inf)

        asking = asyncio.ensure_future(ask(key, Question(request["method"], request["params"])))
        withdrawn = asyncio.ensure_future(withdrawal(record))
        try:
            done, _ = await asyncio.wait([asking, withdrawn], return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
            withdrawn.cancel()
            asking.add_done_callback(mark_retrieved)
            withdrawn.add_done_callback(mark_retrieved)
        if asking in done:
            await self.store.answer(record.id, {key: asking.result()})


def _found(task_id: str, record: TaskRecord | None) -> TaskRecord:
    if record is None:
        raise TaskNotFoundError(task_id)
    return record
