"""Refusing calls that come too fast."""

import math
import threading
from collections import OrderedDict, deque
from dataclasses import KW_ONLY, dataclass
from time import monotonic

from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware

_Key = tuple[str | None, str | None]


@dataclass
class RateLimit(ScopedMiddleware):
    """Refuses calls that come too fast, and says when to try again.

    Args:
        calls: How many calls may start within any period of `seconds`.
        seconds: The length of that period, which is a sliding window.
        per_caller: Give each verified caller an allowance of their own. Anonymous callers share one.
        per_tool: Give each tool an allowance of its own.
        tools: Globs of the tools that it applies to. None means all.

    Raises:
        ConfigError: An option is out of range.
    """

    calls: int
    seconds: float = 60
    _: KW_ONLY
    per_caller: bool = True
    per_tool: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("calls", self.calls, whole=True)
        self._require_number("seconds", self.seconds)
        self._require_flag("per_caller", self.per_caller)
        self._require_flag("per_tool", self.per_tool)
        self._starts: OrderedDict[_Key, deque[float]] = OrderedDict()  # the longest idle comes first
        self._lock = threading.Lock()

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        key = (call.context.caller.name if self.per_caller else None, call.name if self.per_tool else None)
        with self._lock:
            wait = self._admit(key, monotonic())
        if not wait:
            return await call_next(call)
        reason = (
            f"Tool {call.name!r} was not run: the rate limit is {self.calls} per {self.seconds:g} s. "
            f"Try again in {math.ceil(wait * 10) / 10:g} s."
        )
        return ToolMessage.failure(call, ToolRefusedError(reason))

    def _admit(self, key: _Key, now: float) -> float:
        """Count a call and return 0, or return how long it has to wait."""
        while self._starts and next(iter(self._starts.values()))[-1] + self.seconds <= now:
            self._starts.popitem(last=False)
        starts = self._starts.setdefault(key, deque(maxlen=self.calls))
        if len(starts) == self.calls and (wait := starts[0] + self.seconds - now) > 0:
            return wait
        starts.append(now)
        self._starts.move_to_end(key)
        return 0
