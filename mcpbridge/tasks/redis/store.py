"""Tasks that any replica can poll, answer and cancel.

A task is never queued: it runs where it began, with its caller's credentials, which stay there. That replica holds a
lease on it and keeps its entry up to date. The others change only the entry, and the replica finds that out.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from mcpbridge.core.content import Json
from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.tasks.record import TaskRecord
from mcpbridge.tasks.redis.entries import Entries, Entry
from mcpbridge.tasks.redis.link import RedisLink
from mcpbridge.tasks.store import TaskInbox, TaskStore, TaskStoreError

logger = get_logger("mcpbridge.tasks")
RERUNS = 2
"""A task may itself be what kills its replica."""
_RENEWALS_PER_LEASE = 10
_RETRY_PAUSE = 0.5
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.5
_CLOSING_SECONDS = 3.0
_LOST = "The server that was running the task stopped responding. The task may have run, in whole or in part"


@dataclass
class _OwnTask:
    """One that runs here. Its record is the newest, and may not have reached Redis yet."""

    record: TaskRecord
    inbox: TaskInbox
    is_handed_back: bool = False


class RedisStore(TaskStore):
    """One replica's way to the tasks of all.

    Args:
        url: Where Redis is.
        name: The server's. Only servers of one name share their tasks.
        lost_after: The seconds of silence after which a replica counts as dead.
        on_lost: Told of each task that this replica has failed for that reason.
    """

    def __init__(self, url: str, name: str, lost_after: float, on_lost: Callable[[TaskRecord], None]) -> None:
        self._lost_after, self._on_lost = lost_after, on_lost
        self._replica = secrets.token_hex(8)
        self._link = RedisLink(url, f"mcpbridge:{name}", self._heartbeat, self._end_lost_tasks)
        self._entries = Entries(self._link, self._replica, lost_after)
        self._own: dict[str, _OwnTask] = {}
        self._stale: set[str] = set()
        self._syncing: dict[str, asyncio.Task[None]] = {}
        self._renewed_at = 0.0

    async def start(self) -> None:
        self._link.start()

    async def close(self) -> None:
        try:
            if self._syncing and self._link.seconds_up:
                await asyncio.wait(self._syncing.values(), timeout=_CLOSING_SECONDS)
            if self._own:
                logger.warning("The end of %d tasks could not be saved in Redis. They count as lost.", len(self._own))
        finally:
            for syncing in self._syncing.values():
                syncing.cancel()
            await self._link.close()

    async def create(self, record: TaskRecord, inbox: TaskInbox, call: Json | None = None) -> None:
        await self._entries.write(Entry(record, self._replica, reruns_left=0 if call is None else RERUNS), call=call)
        self._own[record.id] = _OwnTask(record, inbox)

    async def save(self, record: TaskRecord) -> None:
        own = self._own.get(record.id)
        if own is not None and not own.is_handed_back:
            own.record = record
            self._sync_soon(record.id)

    def hand_back(self, task_id: str) -> None:
        own = self._own.get(task_id)
        if own is not None and not own.record.has_ended:
            own.is_handed_back = True
            self._sync_soon(task_id)

    async def call_to_rerun(self, task_id: str) -> Json | None:
        return await self._entries.call_of(task_id)

    async def take_over(self, task_id: str, inbox: TaskInbox) -> TaskRecord | None:
        entry = await self._entries.read(task_id)
        if entry is None or not entry.record.awaits_rerun or task_id in self._own:
            return None
        taken = replace(entry, record=entry.record.running_again(), replica=self._replica)
        if not await self._entries.write(taken):
            return None
        self._own[task_id] = _OwnTask(taken.record, inbox)
        return taken.record

    async def get(self, task_id: str) -> TaskRecord | None:
        entry = await self._current(task_id)
        return None if entry is None else entry.record

    async def owned_by(self, owner: str) -> list[TaskRecord]:
        task_ids = await self._entries.owned_by(owner)
        entries = await asyncio.gather(*(self._current(each, with_result=False) for each in task_ids))
        return [entry.record for entry in entries if entry is not None]

    async def cancel(self, task_id: str) -> TaskRecord | None:
        return await self._change(task_id, lambda entry: replace(entry, record=entry.record.cancelled(), answers={}))

    async def answer(self, task_id: str, responses: Json) -> None:
        def answered(entry: Entry) -> Entry:
            awaited = {key: responses[key] for key in entry.record.input_requests if key in responses}
            return replace(entry, record=entry.record.answered(awaited), answers={**entry.answers, **awaited})

        await self._change(task_id, answered)

    async def wait(self, seen: TaskRecord, seconds: float) -> TaskRecord | None:
        """A short outage costs a waiting caller nothing."""
        answered_at = time.monotonic()
        deadline, pause = answered_at + seconds, _SHORTEST_POLL
        while True:
            try:
                record = await self.get(seen.id)
                answered_at = time.monotonic()
                if record != seen or answered_at >= deadline:
                    return record
            except TaskStoreError:
                if time.monotonic() >= min(deadline, answered_at + self._lost_after):
                    raise
            await asyncio.sleep(min(pause, deadline - time.monotonic()))
            pause = min(pause * 1.5, _LONGEST_POLL)

    async def _change(self, task_id: str, change: Callable[[Entry], Entry]) -> TaskRecord | None:
        """On behalf of a caller. Whoever runs the task is told."""
        while True:
            entry = await self._current(task_id)
            if entry is None or entry.record.has_ended:
                return None if entry is None else entry.record
            changed = change(entry)
            if await self._entries.write(changed, notify=entry.replica):
                self._sync_soon(task_id)
                return changed.record

    async def _current(self, task_id: str, *, with_result: bool = True) -> Entry | None:
        """Its entry, once the death of its replica has been taken into account."""
        while True:
            entry = await self._entries.read(task_id, with_result=with_result)
            if entry is None or not self._is_lost(entry):
                return entry
            lost = _without_replica(entry)
            if await self._entries.write(lost, notify=entry.replica):
                logger.warning("Task of %r: %s", lost.record.tool, lost.record.message)
                if lost.record.has_ended:
                    self._on_lost(lost.record)

    def _is_lost(self, entry: Entry) -> bool:
        if entry.record.has_ended or entry.replica is None or not entry.is_overdue:
            return False
        if entry.replica == self._replica and entry.record.id in self._own:
            return False
        # While Redis was away nobody could renew a lease, so each replica gets its time again.
        return self._link.seconds_up >= self._lost_after

    async def _end_lost_tasks(self) -> None:
        """So that the loss is logged and audited even if nobody asks for the task."""
        for task_id in await self._entries.overdue():
            await self._current(task_id, with_result=False)

    async def _heartbeat(self) -> None:
        now, was_down = time.monotonic(), not self._link.seconds_up
        is_due = was_down or now >= self._renewed_at + self._lost_after / _RENEWALS_PER_LEASE
        changed = await self._entries.renew(list(self._own) if is_due else [])
        if is_due:
            self._renewed_at = now
        for task_id in list(self._own) if was_down else changed:  # news may have gone with the connection
            self._sync_soon(task_id)

    def _sync_soon(self, task_id: str) -> None:
        if task_id in self._own:
            self._stale.add(task_id)
            if task_id not in self._syncing:
                self._syncing[task_id] = asyncio.create_task(self._sync_until_fresh(task_id))

    async def _sync_until_fresh(self, task_id: str) -> None:
        """Changes that come meanwhile make one write, and one that fails is tried again until the task expires."""
        own = self._own[task_id]
        try:
            while task_id in self._stale and task_id in self._own:
                self._stale.discard(task_id)
                with suppress(TaskStoreError):
                    await self._sync(own)
                    continue
                self._stale.add(task_id)
                if own.record.expires_at < time.time():
                    del self._own[task_id]
                await asyncio.sleep(_RETRY_PAUSE)
        except Exception as error:
            logger.error("A task of %r could not be saved in Redis: %s", own.record.tool, describe(error))
            self._own.pop(task_id, None)  # so its lease runs out, and nobody waits for it
        finally:
            self._stale.discard(task_id)
            del self._syncing[task_id]

    async def _sync(self, own: _OwnTask) -> None:
        """Tell the task what others have done to its entry, and then store the task as it is."""
        while True:
            # A Redis that has lost its data gets the task anew.
            entry = await self._entries.read(own.record.id, with_result=False) or Entry(own.record, self._replica)
            if entry.version and (entry.record.has_ended or entry.replica != self._replica):
                del self._own[own.record.id]
                own.inbox.on_ended(entry.record.failed(f"{_LOST}."))
                return
            if entry.answers:
                own.record = own.record.answered(entry.answers)
                own.inbox.on_answers(entry.answers)
            fresh = replace(entry, record=own.record, answers={})
            if own.is_handed_back:
                fresh = _without_replica(fresh)
            if await self._entries.write(fresh):
                if fresh.record.has_ended or fresh.replica is None:
                    del self._own[own.record.id]
                return


def _without_replica(entry: Entry) -> Entry:
    record, entry = entry.record, replace(entry, replica=None, answers={})
    if entry.reruns_left:
        return replace(entry, record=record.awaiting_rerun(), reruns_left=entry.reruns_left - 1)
    if record.reruns:
        return replace(entry, record=record.failed(f"{_LOST}. It was begun {record.reruns + 1} times, the limit."))
    return replace(entry, record=record.failed(f"{_LOST}, and is not run again."))
