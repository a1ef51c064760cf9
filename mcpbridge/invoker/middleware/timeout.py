"""Giving up on a call that takes too long."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from mcpbridge.core.errors import ConfigError, ToolTimeoutError
from mcpbridge.core.runtime.deadlines import Deadline
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware


@dataclass
class Timeout(ScopedMiddleware):
    """Cancels a call that takes too long.

    A sync tool's thread cannot be stopped: it runs on with `Context.cancelled` set, its result is dropped, and it does
    not keep the process alive. While 64 such threads of one function are still running, or 1,024 of all functions, that
    function's calls are refused.

    Args:
        seconds: How many seconds a call may take.
        per_tool: Other limits for some tools, as `{glob: seconds}`. The first glob that matches counts.
        tools: Globs of the tools that it applies to. None means all.

    Raises:
        ConfigError: An option is out of range.
    """

    seconds: float = 30
    per_tool: Mapping[str, float] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("seconds", self.seconds)
        if not isinstance(self.per_tool, Mapping) or not all(isinstance(glob, str) for glob in self.per_tool):
            raise ConfigError('Timeout: per_tool must map names to seconds, as in {"build_*": 600}.')
        self.per_tool = dict(self.per_tool)
        for glob, seconds in self.per_tool.items():
            self._require_number(f"per_tool[{glob!r}]", seconds)

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        seconds = self._seconds_for(call.name)
        try:
            with Deadline(seconds):
                return await call_next(call)
        except TimeoutError:
            reason = f"Tool {call.name!r} timed out after {seconds:g} s. It may have done some or all of its work."
        return ToolMessage.failure(call, ToolTimeoutError(reason))

    def _seconds_for(self, name: str) -> float:
        for glob, seconds in self.per_tool.items():
            if fnmatchcase(name, glob):
                return seconds
        return self.seconds
