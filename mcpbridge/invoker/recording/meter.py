"""Counting calls for metrics, in plain lists: a Prometheus client's own counters would cost a call several µs."""

from bisect import bisect_left
from collections import defaultdict
from time import perf_counter

from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.recording.events import Outcome, outcome_of, upstream_of
from mcpbridge.tools.tool import Tool

BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
MOST_TOOLS = 2000
UNKNOWN, OTHER = "(unknown)", "(other)"


class Series:
    """The calls to one tool."""

    def __init__(self) -> None:
        self.outcomes: defaultdict[Outcome, int] = defaultdict(int)
        self.buckets = [0] * (len(BUCKETS) + 1)
        self.seconds = 0.0

    def count(self, outcome: Outcome, seconds: float) -> None:
        self.outcomes[outcome] += 1
        self.buckets[bisect_left(BUCKETS, seconds)] += 1
        self.seconds += seconds


class CallMeter:
    """Only the name of a tool that exists becomes a label, and only so many, since a server may keep making tools."""

    def __init__(self) -> None:
        self.series: dict[tuple[str, str], Series] = {}
        """By tool and upstream."""

    async def timed(self, run: CallNext, call: ToolCall) -> ToolMessage:
        started = perf_counter()
        try:
            message = await run(call)
        except BaseException as error:
            self.of(call.tool).count(outcome_of(error), perf_counter() - started)
            raise
        self.of(call.tool).count(outcome_of(message), perf_counter() - started)
        return message

    def of(self, tool: Tool | None, upstream: str | None = None) -> Series:
        """`upstream` counts only without a tool, and must be a name from the config."""
        key = (UNKNOWN, upstream or "") if tool is None else (tool.name, upstream_of(tool) or "")
        series = self.series.get(key)
        if series is None:
            series = self.series.setdefault(key if len(self.series) < MOST_TOOLS else (OTHER, ""), Series())
        return series
