"""Tasks that live in this process alone."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from time import time

from mcpbridge.core.content import Json
from mcpbridge.tasks.record import TaskRecord
from mcpbridge.tasks.store import TaskInbox, TaskStore
from mcpbridge.tools.outputs import json_text

_BYTES_OF_A_RECORD = 1024  # roughly, so that many empty results count too


@dataclass
class _Entry:
    record: TaskRecord
    inbox: TaskInbox | None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    size: int = 0
    expiry: asyncio.TimerHandle | None = None


class MemoryStore(TaskStore):
    def __init__(self, max_kept_bytes: int) -> None:
        self._max_kept_bytes = max_kept_bytes
        self._entries: dict[str, _Entry] = {}
        self._by_owner: dict[str, dict[str, _Entry]] = {}
        self._kept_bytes: Counter[str] = Counter()

    async def close(self) -> None:
        for entry in list(self._entries.values()):
            self._forget(entry)

    async def create(self, record: TaskRecord, inbox: TaskInbox, call: Json | None = None) -> None:
        entry = self._entries[record.id] = _Entry(record, inbox)
        self._by_owner.setdefault(record.owner, {})[record.id] = entry

    async def save(self, record: TaskRecord) -> None:
        entry = self._entries.get(record.id)
        if entry is not None:
            self._update(entry, record)

    async def get(self, task_id: str) -> TaskRecord | None:
        entry = self._entries.get(task_id)
        return None if entry is None else entry.record

    async def owned_by(self, owner: str) -> list[TaskRecord]:
        return [entry.record for entry in self._by_owner.get(owner, {}).values()]

    async def cancel(self, task_id: str) -> TaskRecord | None:
        entry = self._entries.get(task_id)
        if entry is None:
            return None
        inbox = entry.inbox
        self._update(entry, entry.record.cancelled())
        if inbox is not None:
            inbox.on_ended(entry.record)
        return entry.record

    async def answer(self, task_id: str, responses: Json) -> None:
        entry = self._entries.get(task_id)
        if entry is not None and entry.inbox is not None:
            self._update(entry, entry.record.answered(responses))
            entry.inbox.on_answers(responses)

    async def wait(self, seen: TaskRecord, seconds: float) -> TaskRecord | None:
        entry = self._entries.get(seen.id)
        if entry is not None and entry.record == seen:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await entry.changed.wait()
        return None if entry is None else entry.record

    def _update(self, entry: _Entry, record: TaskRecord) -> None:
        if entry.record.has_ended:
            return
        entry.record = record
        entry.changed.set()
        entry.changed = asyncio.Event()
        if record.has_ended:
            entry.inbox = None  # which holds the call, with its arguments
            entry.expiry = asyncio.get_running_loop().call_later(record.expires_at - time(), self._forget, entry)
            size = _BYTES_OF_A_RECORD + len(json_text(record.result or record.error).encode())
            self._make_room(size)
            entry.size = size
            self._kept_bytes[record.owner] += size

    def _make_room(self, size: int) -> None:
        """At the cost of whoever keeps most, so that one caller cannot push another's results out."""
        while self._kept_bytes and self._kept_bytes.total() + size > self._max_kept_bytes:
            [(owner, _)] = self._kept_bytes.most_common(1)
            self._forget(next(entry for entry in self._by_owner[owner].values() if entry.size))

    def _forget(self, entry: _Entry) -> None:
        task_id, owner = entry.record.id, entry.record.owner
        if entry.expiry is not None:
            entry.expiry.cancel()
        del self._entries[task_id], self._by_owner[owner][task_id]
        if not self._by_owner[owner]:
            del self._by_owner[owner]
        self._kept_bytes[owner] -= entry.size
        if not self._kept_bytes[owner]:
            del self._kept_bytes[owner]
