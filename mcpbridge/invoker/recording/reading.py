"""Reading audit logs of any release, a line at a time."""

import gzip
import json
import math
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import IO, Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import shorten

LONGEST_LINE = 256 * 1024 * 1024
_START = re.compile(rb'\{"time":')
_MOST_STARTS = 8
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_MOST_RUNNING = 100_000


@dataclass(slots=True)
class Record:
    """A line's fields, each of the type that it should have."""

    time: datetime
    outcome: str
    caller: str | None
    tool: str | None
    upstream: str | None
    reason: str | None
    seconds: float
    count: int
    """How many requests it stands for."""
    fields: Json
    """The line as it was written."""


@dataclass
class Filter:
    """Each list holds globs, any of which may match. An empty one lets all through."""

    callers: Sequence[str] = ()
    tools: Sequence[str] = ()
    upstreams: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None

    def admits(self, record: Record) -> bool:
        if (self.since and record.time < self.since) or (self.until and record.time >= self.until):
            return False
        if record.outcome == "lost" and not self.outcomes:
            return True  # those could have been anyone's
        return (
            _fits(record.caller, self.callers)
            and _fits(record.tool, self.tools)
            and _fits(record.upstream, self.upstreams)
            and _fits(record.outcome, self.outcomes)
        )


def _fits(name: str | None, globs: Sequence[str]) -> bool:
    return not globs or (name is not None and any(name == glob or fnmatchcase(name, glob) for glob in globs))


def moment_of(text: str) -> datetime:
    """A time as people give it: `2h` for two hours ago, or ISO 8601, in UTC unless it has an offset.

    Raises:
        ConfigError: It is neither.
    """
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return _in_utc(text.strip())
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{shorten(text, 60)!r} is no time. Write 30m, 2h or 7d for so long ago, or 2026-07-28 or 2026-07-28T14:00."
        ) from None


def _in_utc(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)


@dataclass
class AuditReader:
    """The records of some files, one for each call. `-` is stdin, and a name that ends in `.gz` is unpacked.

    A call that has a `started` line and no other comes last, as `unfinished`.
    """

    paths: Sequence[str]
    found: int = 0
    skipped: int = 0
    """Lines that are no whole record: torn ones, or the rest of a log on stderr."""
    first_skipped: str | None = None
    _running: dict[tuple[object, ...], list[Record]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Record]:
        """Raises ConfigError if a file cannot be read."""
        for path in self._oldest_first():
            try:
                with _opened(path) as file:
                    yield from self._calls(self._records(file, path))
            except (EOFError, zlib.error):  # a packed file that is cut short or damaged
                self._skip(f"the end of {path}")
            except OSError as error:
                raise ConfigError(f"Cannot read {path}: {error.strerror or error}.") from None
        for records in self._running.values():
            yield from map(_as_unfinished, records)

    def _oldest_first(self) -> list[str]:
        """A shell puts audit.jsonl before audit.jsonl.1, and a call may begin in one and end in the other."""

        def changed_at(path: str) -> float:
            try:
                return Path(path).stat().st_mtime
            except OSError:
                return 0  # reading it says why

        once_each = {os.path.realpath(path): path for path in self.paths}  # two globs may overlap
        return sorted(once_each.values(), key=changed_at)

    def _calls(self, records: Iterator[Record]) -> Iterator[Record]:
        running = self._running
        for record in records:
            self.found += 1
            if running or record.outcome == "started":
                key = (record.time, str(record.fields.get("id")), record.caller, record.tool)
                if record.outcome == "started":
                    running.setdefault(key, []).append(record)
                    if len(running) > _MOST_RUNNING:
                        yield from map(_as_unfinished, running.pop(next(iter(running))))
                    continue
                if begun := running.get(key):
                    begun.pop()
                    if not begun:
                        del running[key]
            yield record

    def _records(self, file: IO[bytes] | gzip.GzipFile, path: str) -> Iterator[Record]:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), b""), 1):
            record = _parsed(line)
            if record is None and line.strip():
                record = _after_a_prefix(line)
                if record is None or line.startswith(b"{"):
                    self._skip(f"line {number} of {path}")
            if record is not None:
                yield record

    def _skip(self, place: str) -> None:
        self.skipped += 1
        self.first_skipped = self.first_skipped or place


def _opened(path: str) -> Any:
    if path == "-":
        return nullcontext(sys.stdin.buffer)
    return gzip.open(path) if path.endswith(".gz") else Path(path).open("rb")


def _finite(literal: str) -> float | None:
    number = float(literal)
    return number if math.isfinite(number) else None


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode


def _parsed(line: bytes) -> Record | None:
    try:
        fields = _decode(line.decode("utf-8-sig", "replace"))
        time, outcome = _in_utc(fields["time"]), fields["outcome"]
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        return None
    if type(outcome) is not str:
        return None
    seconds, count = fields.get("seconds"), fields.get("count")
    return Record(
        time,
        outcome,
        _text(fields.get("caller")),
        _text(fields.get("tool")),
        _text(fields.get("upstream")),
        _text(fields.get("reason") or fields.get("error")),  # earlier releases wrote only the error's type
        float(seconds) if type(seconds) in (int, float) and 0 <= seconds < 1e9 else 0.0,
        count if type(count) is int and 0 < count < 2**63 else 1,
        fields,
    )


def _after_a_prefix(line: bytes) -> Record | None:
    """journalctl and `docker logs -t` put text before a record, and earlier releases left a torn one there."""
    starts = islice(_START.finditer(line, 1), _MOST_STARTS)
    return next(filter(None, (_parsed(line[found.start() :]) for found in starts)), None)


def _text(value: object) -> str | None:
    return None if value is None else shorten(str(value), 1000)


def _as_unfinished(record: Record) -> Record:
    record.outcome, record.reason = "unfinished", "It is still running, or the server died before it ended."
    record.fields |= {"outcome": record.outcome, "reason": record.reason}
    return record
