"""How a call ended."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from mcpbridge.core.adapters import is_control_flow
from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ToolRefusedError, ToolTimeoutError
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.invoker.messages import ToolMessage
from mcpbridge.tools.proxy import ProxyTool
from mcpbridge.tools.tool import Tool

Outcome = Literal["ok", "error", "refused", "timeout", "cancelled", "input_required", "interrupted", "started"]


@dataclass(slots=True)
class CallEvent:
    """A call, or a request that was turned away before it could become one."""

    id: str | None
    caller: Caller
    name: str | None
    """The tool's, or whatever the caller asked for."""
    outcome: Outcome
    reason: str | None = None
    """In our own words, which quote no argument."""
    failure_text: str | None = None
    """What a tool, a server or a middleware said, which may quote arguments."""
    error: BaseException | None = None
    tool: Tool | None = None
    """Set only if the tool exists."""
    upstream: str | None = None
    arguments: Any = None
    """With those from State."""
    seconds: float = 0.0
    began: float = field(default_factory=time.time)
    details: Mapping[str, Any] | None = None
    """More fields for its record."""


def outcome_of(end: ToolMessage | BaseException) -> Outcome:
    """For what a call returned, or what it raised."""
    if isinstance(end, ToolMessage):
        if end.error is None:
            return "error" if end.is_error else "ok"
        if isinstance(end.error, ToolRefusedError):
            return "refused"
        if isinstance(end.error, ToolTimeoutError):
            return "timeout"
        return "error" if end.is_error else "ok"
    if isinstance(end, InputRequired):
        return "input_required"
    if not isinstance(end, asyncio.CancelledError) and is_control_flow(end):
        return "interrupted"
    return "cancelled"


def upstream_of(tool: Tool) -> str | None:
    """The name of the server or API that a tool belongs to. None for a local one."""
    while isinstance(tool, ProxyTool) and "toolset" not in vars(tool):  # the target of one that has it may connect
        tool = tool.target()
    name = getattr(getattr(tool, "toolset", None), "name", None)
    return name if isinstance(name, str) else None
