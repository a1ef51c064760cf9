"""How tasks lie in Redis. All of it is JSON, and each script is one step for Redis.

| Key | Holds |
|---|---|
| `task:ID` | A hash of `version`, `entry`, `result`, and `call` for a task that may run again |
| `leases` | The ids of running tasks, each scored by when its replica counts as dead, on Redis's clock |
| `owner:DIGEST` | A caller's ids, scored by when they expire |
| `changed:REPLICA` | The ids of a replica's tasks that another has changed |

A Redis that is full lets a script write only if its first write is a deletion. So all but new tasks and results begin
with one, and the tasks that it has can still be renewed, answered and cancelled.
"""

import json
import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from mcpbridge.core.content import Json
from mcpbridge.tasks.record import TaskRecord

if TYPE_CHECKING:
    from mcpbridge.tasks.redis.link import RedisLink

_NOW = "local clock = redis.call('TIME'); local now = clock[1] * 1000 + math.floor(clock[2] / 1000)\n"
_READ = f"""{_NOW}
local found = redis.call('HMGET', KEYS[1], 'version', 'entry')
if not found[1] then
    redis.call('ZREM', KEYS[2], ARGV[1])
    return {{}}
end
local overdue = tonumber(redis.call('ZSCORE', KEYS[2], ARGV[1]) or 0) < now
return {{found[1], found[2], overdue and 1 or 0, ARGV[2] == '1' and redis.call('HGET', KEYS[1], 'result') or ''}}
"""
_WRITE = f"""{_NOW}
local task, leases, owner, changed = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local id, version, entry, result, call, keep, lease, notify = unpack(ARGV)
if (redis.call('HGET', task, 'version') or '0') ~= version then return 0 end
if version ~= '0' and result == '' then redis.call('HDEL', task, 'result') end
redis.call('HSET', task, 'version', version + 1, 'entry', entry, 'result', result)
redis.call('PEXPIRE', task, keep)
if call == 'drop' then redis.call('HDEL', task, 'call')
elseif call ~= '' then redis.call('HSET', task, 'call', call) end
if lease == 'drop' then redis.call('ZREM', leases, id)
elseif lease ~= '' then redis.call('ZADD', leases, now + lease, id) end
redis.call('ZREMRANGEBYSCORE', owner, 0, now)
redis.call('ZADD', owner, now + keep, id)
if redis.call('PTTL', owner) < tonumber(keep) then redis.call('PEXPIRE', owner, keep) end
if notify == '1' then
    redis.call('SADD', changed, id)
    redis.call('EXPIRE', changed, 600)
end
return 1
"""
_RENEW = f"""{_NOW}
local ids = redis.call('SMEMBERS', KEYS[2])
redis.call('DEL', KEYS[2])
for index = 2, #ARGV do
    if redis.call('ZSCORE', KEYS[1], ARGV[index]) then
        redis.call('ZADD', KEYS[1], now + ARGV[1], ARGV[index])
    else
        table.insert(ids, ARGV[index])
    end
end
return ids
"""
_OVERDUE = f"{_NOW} return redis.call('ZRANGEBYSCORE', KEYS[1], 0, now)"
_OWNED = f"{_NOW} return redis.call('ZRANGEBYSCORE', KEYS[1], now, '+inf')"
_CALL = "return redis.call('HGET', KEYS[1], 'call') or ''"


@dataclass(frozen=True)
class Entry:
    """A task's record, with what the replicas tell each other about it."""

    record: TaskRecord
    replica: str | None
    """The one that runs it. None while it waits to run again."""
    answers: Json = field(default_factory=dict)
    """Those that its replica has yet to collect."""
    reruns_left: int = 0
    version: int = 0
    """What it was read as. A write succeeds only if nobody has written since."""
    is_overdue: bool = False
    """Whether its lease had run out when it was read."""

    def encoded(self) -> tuple[bytes, bytes]:
        """The entry and its result. They lie apart, so that a listing need not fetch the results."""
        record, result = self.record.to_json(), self.record.result
        if result is not None:
            record["result"] = {"isError": result.get("isError", False)}
        entry = {"record": record, "replica": self.replica, "answers": self.answers, "reruns_left": self.reruns_left}
        return _as_json(entry), b"" if result is None else _as_json(result)

    @classmethod
    def decoded(cls, entry: str | bytes, result: str | bytes) -> Self:
        data = json.loads(entry)
        if result:
            data["record"]["result"] = json.loads(result)
        return cls(TaskRecord.from_json(data["record"]), data["replica"], data["answers"], data["reruns_left"])


class Entries:
    """One replica's reads and writes. Each may raise TaskStoreError."""

    def __init__(self, link: "RedisLink", replica: str, lease_seconds: float) -> None:
        self._link, self._replica, self._lease_ms = link, replica, int(lease_seconds * 1000)
        self._leases = link.key("leases")

    async def read(self, task_id: str, *, with_result: bool = True) -> Entry | None:
        keys = [self._link.key("task", task_id), self._leases]
        found = await self._link.run(_READ, keys, task_id, int(with_result))
        if not found:
            return None
        version, entry, overdue, result = found
        return replace(Entry.decoded(entry, result), version=int(version), is_overdue=bool(overdue))

    async def write(self, entry: Entry, *, notify: str | None = None, call: Json | None = None) -> bool:
        """False if the task has changed since `entry` was read.

        Args:
            entry: What is to be stored.
            notify: A replica that is to look at the task again.
            call: What to run again, which is kept until the task ends.
        """
        record, key = entry.record, self._link.key
        keys = [key("task", record.id), self._leases, key("owner", record.owner), key("changed", notify or "")]
        keep_ms = max(1, int((record.expires_at - time.time()) * 1000))
        call_change, lease_change = b"" if call is None else _as_json(call), ""
        if record.has_ended:
            call_change, lease_change = b"drop", "drop"
        elif entry.replica is None:
            lease_change = "drop"
        elif entry.replica == self._replica:
            lease_change = str(self._lease_ms)
        changes = (*entry.encoded(), call_change, keep_ms, lease_change, int(notify is not None))
        return bool(await self._link.run(_WRITE, keys, record.id, entry.version, *changes))

    async def renew(self, task_ids: list[str]) -> list[str]:
        """Renew these leases. Returns this replica's tasks that another has changed, or that Redis has forgotten."""
        keys = [self._leases, self._link.key("changed", self._replica)]
        return _texts(await self._link.run(_RENEW, keys, self._lease_ms, *task_ids))

    async def overdue(self) -> list[str]:
        return _texts(await self._link.run(_OVERDUE, [self._leases]))

    async def owned_by(self, owner: str) -> list[str]:
        return _texts(await self._link.run(_OWNED, [self._link.key("owner", owner)]))

    async def call_of(self, task_id: str) -> Json | None:
        call = await self._link.run(_CALL, [self._link.key("task", task_id)])
        return json.loads(call) if call else None


def _as_json(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")  # as json.loads reads it


def _texts(replies: list[bytes]) -> list[str]:
    return [reply.decode() for reply in replies]
