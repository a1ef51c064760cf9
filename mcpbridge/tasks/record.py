"""All that is kept of a task. It holds no arguments, no credentials and nothing that is alive."""

import time
from dataclasses import dataclass, field, fields, replace
from hashlib import sha256
from typing import Any, Literal, Self

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.tools.callers.identity import identity_of

Status = Literal["working", "input_required", "completed", "failed", "cancelled"]
INTERNAL_ERROR = -32603


def owner_of(caller: Caller) -> str:
    """A digest, since claims may be personal. All callers whom nobody has verified are one owner."""
    return sha256(identity_of(caller).encode(errors="backslashreplace")).hexdigest()


@dataclass(frozen=True)
class TaskRecord:
    """Times are seconds since the epoch. The statuses have the meaning that the 2026-07-28 extension gives them."""

    id: str
    owner: str
    tool: str
    created_at: float
    updated_at: float
    expires_at: float
    """When a store may forget it. It is brought forward when the task ends."""
    keep_seconds: float
    """How long it is kept once it has ended."""
    connection: str | None = None
    """For an unverified caller, a random mark of the connection that began it. Only that one lists it."""
    status: Status = "working"
    message: str | None = None
    input_requests: Json = field(default_factory=dict)
    """Those that wait for an answer, each as `{"method": ..., "params": ...}`."""
    result: Json | None = None
    error: Json | None = None
    """A JSON-RPC error."""
    caller_name: str | None = None
    """For the audit log of a replica that finds it lost."""
    awaits_rerun: bool = False
    """Whether its replica is gone, and the next one that its caller asks about it is to run it again."""
    reruns: int = 0

    @property
    def has_ended(self) -> bool:
        return self.status not in ("working", "input_required")

    def with_message(self, message: str | None) -> Self:
        return self._changed(message=message)

    def asking(self, input_requests: Json) -> Self:
        return self._changed(status="input_required" if input_requests else "working", input_requests=input_requests)

    def answered(self, responses: Json) -> Self:
        return self.asking({key: each for key, each in self.input_requests.items() if key not in responses})

    def awaiting_rerun(self) -> Self:
        message = "The server that was running the task has gone. It starts over when its caller next asks about it."
        return self._changed(status="working", message=message, input_requests={}, awaits_rerun=True)

    def running_again(self) -> Self:
        message = "The task has started over, since the server that was running it has gone."
        return self._changed(message=message, awaits_rerun=False, reruns=self.reruns + 1)

    def completed(self, result: Json) -> Self:
        return self._ended("completed", None, result=result)

    def failed(self, message: str, code: int = INTERNAL_ERROR, data: Any = None) -> Self:
        error = {"code": code, "message": message}
        return self._ended("failed", message, error=error if data is None else {**error, "data": data})

    def cancelled(self, message: str = "The task was cancelled. It may have partly run.") -> Self:
        return self._ended("cancelled", message)

    def _ended(self, status: Status, message: str | None, **outcome: Json) -> Self:
        expires_at = time.time() + self.keep_seconds
        return self._changed(
            status=status, message=message, input_requests={}, expires_at=expires_at, awaits_rerun=False, **outcome
        )

    def _changed(self, **changes: Any) -> Self:
        """A task that has ended stays as it is."""
        return self if self.has_ended else replace(self, updated_at=time.time(), **changes)

    def to_json(self) -> Json:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """Fields that a later release has added are left out."""
        return cls(**{each.name: data[each.name] for each in fields(cls) if each.name in data})
