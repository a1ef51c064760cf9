"""What failed and why, what is slow, and who did what. The memory that it takes does not grow with the log."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

from mcpbridge.core.content import Json
from mcpbridge.invoker.recording.reading import Record

K = TypeVar("K")
MOST_GROUPS = 10_000
_MOST_TOOLS_OF_A_CALLER = 200
_OTHER = "(other)"
_FAILED = ("error", "refused", "timeout", "unfinished")
_NOT_TIMED = ("refused", "unfinished")
_NEVER_RAN = ("MCPToolNotFoundError", "ToolNotOfferedError")
_STEP = 1.02  # durations are counted in bins this far apart
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


@dataclass
class _Failure:
    latest: Record
    count: int = 0


@dataclass
class _Durations:
    upstream: str | None
    bins: Counter[int] = field(default_factory=Counter)
    total: float = 0.0
    longest: float = 0.0

    def add(self, seconds: float) -> None:
        self.bins[round(math.log(max(seconds, 1e-6), _STEP))] += 1
        self.total += seconds
        self.longest = max(self.longest, seconds)

    def quantile(self, share: float) -> float:
        wanted = math.ceil(share * self.bins.total())
        for number in sorted(self.bins)[:-1]:
            wanted -= self.bins[number]
            if wanted <= 0:
                return round(_STEP**number, 6)
        return self.longest


@dataclass
class _Activity:
    last: datetime
    calls: int = 0
    failed: int = 0
    tools: Counter[str] = field(default_factory=Counter)


class Summary:
    def __init__(self, records: Iterable[Record]) -> None:
        self._outcomes: Counter[str] = Counter()
        self._lost = 0
        self._span: tuple[datetime, datetime] | None = None
        self._failures: dict[tuple[str | None, ...], _Failure] = {}
        self._durations: dict[str, _Durations] = {}
        self._callers: dict[str | None, _Activity] = {}
        for record in records:
            self._add(record)

    def _add(self, record: Record) -> None:
        if record.outcome == "lost":
            self._lost += record.count
            return
        first, last = self._span or (record.time, record.time)
        self._span = (min(first, record.time), max(last, record.time))
        self._outcomes[_capped(record.outcome, self._outcomes, _OTHER, 50)] += record.count
        if record.outcome in _FAILED:
            self._add_failure(record)
        if (
            record.tool is not None
            and record.outcome not in _NOT_TIMED
            and record.fields.get("error") not in _NEVER_RAN
        ):
            tool = _capped(record.tool, self._durations, _OTHER)
            durations = self._durations.get(tool) or self._durations.setdefault(tool, _Durations(None))
            durations.upstream = record.upstream or durations.upstream
            durations.add(record.seconds)
        caller = _capped(record.caller, self._callers, _OTHER)
        activity = self._callers.get(caller) or self._callers.setdefault(caller, _Activity(record.time))
        activity.last = max(activity.last, record.time)
        activity.calls += record.count
        activity.failed += record.count if record.outcome in _FAILED else 0
        if record.tool is not None:
            activity.tools[_capped(record.tool, activity.tools, _OTHER, _MOST_TOOLS_OF_A_CALLER)] += 1

    def _add_failure(self, record: Record) -> None:
        """Reasons that differ only in their numbers, such as a time to wait, are one. A status code is not."""
        alike = _NUMBER.sub(lambda found: found[0] if _is_status(found[0]) else "0", record.reason or "")
        key = _capped((record.tool, record.outcome, alike), self._failures, (_OTHER,))
        failure = self._failures.setdefault(key, _Failure(record))
        failure.count += record.count
        if record.time >= failure.latest.time:
            failure.latest = record
        failure.latest.fields.pop("arguments", None)  # which may be large

    def to_json(self) -> Json:
        """Each list has its greatest first."""
        failures = [_failure_json(each, is_rest=key == (_OTHER,)) for key, each in self._failures.items()]
        durations = [_durations_json(tool, each) for tool, each in self._durations.items()]
        callers = [
            {
                "caller": name,
                "calls": each.calls,
                "failed": each.failed,
                "last": _shown(each.last),
                "tools": dict(each.tools.most_common()),
            }
            for name, each in self._callers.items()
        ]
        return {
            "calls": self._outcomes.total(),
            "first": self._span and _shown(self._span[0]),
            "last": self._span and _shown(self._span[1]),
            "outcomes": dict(self._outcomes.most_common()),
            "lost": self._lost,
            "failures": sorted(failures, key=lambda each: -each["count"]),
            "durations": sorted(durations, key=lambda each: -each["p95"]),
            "callers": sorted(callers, key=lambda each: each["calls"], reverse=True),
        }


def _is_status(number: str) -> bool:
    return len(number) == 3 and number.isdigit() and number[0] in "45"


def _failure_json(failure: _Failure, *, is_rest: bool) -> Json:
    record = failure.latest
    described = {"tool": record.tool, "upstream": record.upstream, "outcome": record.outcome, "reason": record.reason}
    if is_rest:
        described = {"tool": _OTHER, "upstream": None, "outcome": _OTHER, "reason": "Failures of yet more kinds."}
    return {"count": failure.count, **described, "last": _shown(record.time)}


def _durations_json(tool: str, durations: _Durations) -> Json:
    return {
        "tool": tool,
        "upstream": durations.upstream,
        "calls": durations.bins.total(),
        "median": durations.quantile(0.5),
        "p95": durations.quantile(0.95),
        "longest": durations.longest,
        "total": round(durations.total, 6),
    }


def _capped(key: K, groups: Collection[K], other: K, most: int | None = None) -> K:
    return key if key in groups or len(groups) < (most or MOST_GROUPS) else other


def _shown(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds")
