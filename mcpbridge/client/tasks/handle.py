"""What a program keeps of a task that it has started."""

from dataclasses import dataclass, field
from typing import Literal

from mcpbridge.core.content import Json
from mcpbridge.core.redaction import redact_json
from mcpbridge.core.serialization import Serializable


@dataclass(frozen=True)
class TaskHandle(Serializable):
    """Names a task that `MCPToolset.start_task` has started. It holds no endpoint, credential or argument.

    Args:
        tool: The server's name for the tool.
        task_id: The server's id for the task. None if the server chose to answer at once.
        result: That answer, as MCP's JSON.

    Raises:
        ValueError: It has no tool, or not exactly one of an id and a result.
    """

    tool: str
    task_id: str | None = None
    result: Json | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        has_id = isinstance(self.task_id, str) and self.result is None
        has_result = isinstance(self.result, dict) and self.task_id is None
        if not isinstance(self.tool, str) or not (has_id or has_result):
            raise ValueError("A task's handle needs the tool's name, and either a task_id or a result.")

    def _to_data(self) -> Json:
        if self.result is None:
            return {"tool": self.tool, "task_id": self.task_id}
        return {"tool": self.tool, "result": redact_json(self.result)}


@dataclass(frozen=True)
class TaskStatus:
    """How a task stands.

    Args:
        status: MCP's word for it: "working", "input_required", "completed", "failed" or "cancelled". A tool that ran
            and reported an error may count as completed.
        message: What the server says of it.
    """

    status: Literal["working", "input_required", "completed", "failed", "cancelled"]
    message: str | None = None

    @property
    def has_ended(self) -> bool:
        """Whether `wait_for_task` would return or raise at once."""
        return self.status in ("completed", "failed", "cancelled")
