"""Where tasks' records are kept. A task runs in the process where it began, and is reached only through its store."""

from abc import ABC, abstractmethod
from typing import Protocol

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.tasks.record import TaskRecord


class TaskStoreError(ToolRefusedError):
    """The store cannot be used now. The text says why, and is shown to the caller."""


class TaskInbox(Protocol):
    """How a store reaches a running task. Call these on the server's loop; a repeated call does no harm."""

    def on_ended(self, record: TaskRecord) -> None:
        """The record has ended without the task's doing, as by cancellation, so its tool is to stop."""

    def on_answers(self, responses: Json) -> None:
        """The caller has answered these input requests."""


class TaskStore(ABC):
    """Used on the server's loop alone. Any method but `start` and `close` may raise TaskStoreError.

    A record that has ended never changes. One past its `expires_at` is gone. The store does not check owners.
    """

    async def start(self) -> None:  # noqa: B027
        """Must neither fail nor wait long for a backend that is down, since plain calls do not need it."""

    async def close(self) -> None:  # noqa: B027
        """Comes after this process's tasks have ended and been saved."""

    @abstractmethod
    async def create(self, record: TaskRecord, inbox: TaskInbox, call: Json | None = None) -> None:
        """Returns once `get` would find it from anywhere. With `call`, it may run again if this process dies."""

    @abstractmethod
    async def save(self, record: TaskRecord) -> None:
        """Only the running task calls this, one call at a time. It is not called again after a failure."""

    @abstractmethod
    async def get(self, task_id: str) -> TaskRecord | None: ...

    @abstractmethod
    async def owned_by(self, owner: str) -> list[TaskRecord]:
        """In any order. Their results may be cut down to `isError`."""

    @abstractmethod
    async def cancel(self, task_id: str) -> TaskRecord | None:
        """Replace the record with its `cancelled()`, and tell its inbox. Returns the record as it then is."""

    @abstractmethod
    async def answer(self, task_id: str, responses: Json) -> None:
        """Replace the record with its `answered(responses)`, and tell its inbox."""

    @abstractmethod
    async def wait(self, seen: TaskRecord, seconds: float) -> TaskRecord | None:
        """The record as soon as it differs from `seen`, or as it is after `seconds`."""

    # The rest matters only to a store that outlives the process.

    def hand_back(self, task_id: str) -> None:  # noqa: B027
        """This process is stopping. Leave the task to be run again, and ignore its further changes."""

    async def call_to_rerun(self, task_id: str) -> Json | None:
        return None

    async def take_over(self, task_id: str, inbox: TaskInbox) -> TaskRecord | None:
        """As `create`, for a task that awaits its rerun. None if another request was first."""
        return None
