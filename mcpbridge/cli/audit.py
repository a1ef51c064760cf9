"""mcpbridge audit"""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcpbridge.cli.options import JsonOption
from mcpbridge.cli.terminal import fail
from mcpbridge.core.content import Json
from mcpbridge.core.text import counted, printable, shorten, suggest

if TYPE_CHECKING:
    from mcpbridge.invoker.recording.reading import Record

_OUTCOMES = ("ok", "error", "refused", "timeout", "cancelled", "input_required", "interrupted", "unfinished", "lost")
_TOOLS_OF_A_CALLER = 5


def _globs(text: str) -> Any:
    return typer.Option(metavar="GLOB", help=text)


def audit(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Audit logs, plain or .gz. Give - for standard input.")
    ],
    caller: Annotated[list[str] | None, _globs("Only this caller's records.")] = None,
    tool: Annotated[list[str] | None, _globs("Only this tool's records.")] = None,
    upstream: Annotated[list[str] | None, _globs("Only this server's records.")] = None,
    outcome: Annotated[
        list[str] | None,
        typer.Option(
            help="Only this outcome: ok, error, refused, timeout, cancelled, input_required, interrupted, lost, or "
            "unfinished for a call that has a started line and no other."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Only records from this time on: 30m, 2h or 7d ago, or a date or time such as 2026-07-28T14:00, in "
            "UTC unless it has an offset.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only records before this time, written as for --since.")
    ] = None,
    records: Annotated[
        bool, typer.Option("--records", help="Print each record, and no summary. With --json, one object a line.")
    ] = False,
    top: Annotated[int, typer.Option(min=1, metavar="ROWS", help="How long each table may be.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Show from an audit log what failed, what is slow and who did what."""
    from mcpbridge.invoker.recording.reading import AuditReader, Filter, moment_of
    from mcpbridge.invoker.recording.summary import Summary

    for unknown in set(outcome or ()) - set(_OUTCOMES):
        fail(f"There is no outcome {unknown!r}.{suggest(unknown, _OUTCOMES) or ' Use ' + ', '.join(_OUTCOMES) + '.'}")
    start, end = (None if text is None else moment_of(text) for text in (since, until))
    if start and end and start >= end:
        fail("--since must be earlier than --until.")
    wanted = Filter(caller or (), tool or (), upstream or (), outcome or (), start, end)
    reader = AuditReader(files)
    chosen = filter(wanted.admits, reader)
    summary = None
    if records:
        _print_records(chosen, as_json)
    else:
        summary = Summary(chosen).to_json()
    if reader.skipped and not reader.found:
        fail(
            f"{', '.join(files)} holds no audit record. Give the file that the audit middleware's path names: "
            "one JSON object a line, as plain text or in a file that ends in .gz."
        )
    if summary is not None and as_json:
        print(json.dumps({**summary, "skipped_lines": reader.skipped}, indent=2))
    elif summary is not None:
        _print_summary(summary, top, reader.found)
    if reader.skipped:
        told = f"Skipped {counted(reader.skipped, 'line')} with no whole record, from {reader.first_skipped} on."
        print(printable(told), file=sys.stderr)


def _print_records(records: "Iterable[Record]", as_json: bool) -> None:
    for record in records:
        if as_json:
            print(json.dumps(record.fields))
            continue
        cells = [_time(record.time.isoformat()), *map(_cell, (record.caller, record.tool, record.outcome))]
        cells.append(_duration(record.seconds) if record.count == 1 else f"x{record.count}")
        if address := record.fields.get("address"):
            cells.append(_cell(f"from {address}"))
        if "arguments" in record.fields:
            cells.append(_cell(json.dumps(record.fields["arguments"], ensure_ascii=False), 200))
        if record.reason:
            cells.append(_cell(record.reason, 400))
        print("  ".join(cells))


def _print_summary(summary: Json, top: int, found: int) -> None:
    if summary["calls"]:
        outcomes = ", ".join(f"{count} {_cell(outcome)}" for outcome, count in summary["outcomes"].items())
        print(f"{counted(summary['calls'], 'call')} from {_time(summary['first'])} to {_time(summary['last'])} UTC")
        print(outcomes)
    else:
        print("No record fits the filters." if found else "The log is empty.")
    if summary["lost"]:
        print(f"The log lacks {counted(summary['lost'], 'record')}, which could not be written at the time.")
    failures = [
        [each["count"], _time(each["last"]), each["tool"], each["upstream"], each["outcome"], each["reason"]]
        for each in summary["failures"]
    ]
    _print_table("What failed", ["Count", "Last", "Tool", "Upstream", "Outcome", "Reason"], failures, top)
    durations = [
        [each["calls"], *(_duration(each[key]) for key in ("median", "p95", "longest")), each["tool"]]
        for each in summary["durations"]
    ]
    _print_table("What is slow", ["Calls", "Median", "95%", "Longest", "Tool"], durations, top)
    callers = [
        [each["calls"], each["failed"], _time(each["last"]), each["caller"], _most_used(each["tools"])]
        for each in summary["callers"]
    ]
    _print_table("Who did what", ["Calls", "Failed", "Last", "Caller", "Tools"], callers, top)


def _most_used(tools: dict[str, int]) -> str:
    named = [f"{shorten(name, 60)} ({count})" for name, count in list(tools.items())[:_TOOLS_OF_A_CALLER]]
    rest = len(tools) - len(named)
    return ", ".join([*named, f"{rest} more"] if rest else named)


def _print_table(title: str, heads: list[str], rows: Sequence[Sequence[object]], top: int) -> None:
    """The last column is as long as it needs to be, so that each row stays one line."""
    if not rows:
        return
    lines = [heads, *([*map(_cell, row[:-1]), _cell(row[-1], 400)] for row in rows[:top])]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heads))]
    print(f"\n{title}")
    for line in lines:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    if len(rows) > top:
        print(f"  And {len(rows) - top} more. --top shows them.")


def _cell(value: object, limit: int = 60) -> str:
    """On one line, so that no caller's text can pass for a row of its own."""
    return "-" if value is None or value == "" else printable(" ".join(shorten(str(value), limit).split()))


def _time(iso: str) -> str:
    return iso[:19].replace("T", " ")


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
