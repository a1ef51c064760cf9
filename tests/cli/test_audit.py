"""mcpbridge audit, on the frozen logs of each release and on damaged ones."""

import gzip
import json
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest

from mcpbridge.invoker.recording import summary as summaries
from tests.support.processes import ROOT

OLD, NEW = (ROOT / "tests" / "samples" / f"{version}.audit.jsonl" for version in ("v1", "v2"))


@pytest.fixture
def summary(command):
    def of(*arguments):
        code, out, _ = command("audit", *arguments, "--json")
        assert code == 0
        return json.loads(out)

    return of


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def line(**fields):
    record = {"time": "2026-07-28T14:00:00.000+00:00", "caller": "ann", "tool": "t", "outcome": "ok", "seconds": 1}
    return json.dumps({**record, **fields}) + "\n"


def test_the_first_releases_log_opens_whole(command, summary):
    _, out, _ = command("audit", OLD, "--records", "--json")
    assert list(map(json.loads, out.splitlines())) == list(map(json.loads, OLD.read_text().splitlines()))
    found = summary(OLD)
    assert found["outcomes"] == {"ok": 2, "error": 1, "refused": 1, "timeout": 1}
    assert found["failures"][0]["reason"] == "ToolInvocationError"
    assert found["durations"][0]["tool"] == "build"
    assert found["callers"][0]["tools"] == {"save": 2, "search": 1, "build": 1}


def test_a_log_with_reasons_counts_and_started_lines_opens_whole(command, summary):
    found = summary(NEW)
    assert found["outcomes"] == {"refused": 8, "error": 3, "ok": 3, "timeout": 1, "unfinished": 1}
    assert (found["lost"], found["skipped_lines"]) == (3, 0)
    _, out, _ = command("audit", NEW, OLD, "--top", 20)
    for expected in ("21 calls", "lacks 3 records", "Its server, wiki, is down", "the server died", "What is slow"):
        assert expected in out


@pytest.mark.parametrize(
    ("filters", "calls"),
    [
        (["--caller", "ann"], 4),
        (["--caller", "ann", "--caller", "b*", "--tool", "search"], 2),
        (["--upstream", "tracker"], 2),
        (["--outcome", "unfinished"], 1),
        (["--until", "2026-01-01"], 0),
    ],
)
def test_filters(summary, filters, calls):
    assert summary(NEW, *filters)["calls"] == calls


def test_times_are_ago_or_in_utc_or_have_an_offset(summary, log):
    log.write_text(line() + line(time=(datetime.now(UTC) - timedelta(minutes=90)).isoformat()))
    assert [summary(log, "--since", each)["calls"] for each in ("1h", "2h")] == [0, 1]
    for until, calls in (("2026-07-28T14:01", 1), ("2026-07-28T14:01+02:00", 0)):
        assert summary(log, "--since", "2026-07-28", "--until", until)["calls"] == calls


def test_damage_costs_only_its_own_lines(command, summary, log, tmp_path):
    odd = line(seconds="slow", tool={"a": 1}, count=-1, error=[]) + line(seconds=float("nan"))
    junk = '[1]\n"text"\n{"time": 5, "outcome": "ok"}\n' + "[" * 100_000 + "\n"
    text = "\ufeff" + line() + line()[:30] + line() + "\n" + odd + junk
    log.write_bytes(text.replace("\n", "\r\n").encode() + b"\xff\x00\n" + line()[:-9].encode())
    assert (summary(log)["calls"], summary(log)["skipped_lines"]) == (4, 7)
    assert "Skipped 7 lines" in command("audit", log)[2]
    (packed := tmp_path / "audit.jsonl.1.gz").write_bytes(gzip.compress(line().encode() * 3)[:-4])
    assert summary(packed)["calls"] == 3


@pytest.mark.parametrize("prefix", ["Jul 28 14:00:00 host mcpbridge[12]: ", "gateway-1  | "])
def test_records_are_read_behind_a_service_managers_prefix(summary, log, prefix):
    lines = [line(arguments={"time": "14:00"}), line().replace(": ", ":"), "INFO Serving\n"]
    log.write_text("".join(prefix + each for each in lines))
    assert (summary(log)["calls"], summary(log)["skipped_lines"]) == (2, 1)


def test_a_file_that_is_named_twice_counts_once(summary, log):
    log.write_text(line())
    assert summary(log, log)["calls"] == 1


@pytest.mark.parametrize("flags", [[], ["--records"], ["--json"], ["--records", "--json"]])
def test_a_callers_text_cannot_steer_the_terminal_or_add_a_row(command, log, flags):
    text = "\x1b]0;x\x07\x9b2J\u202e\ud800\nforged"
    log.write_text(
        line(outcome="error", caller=text, tool=text, reason=text, arguments={text: text}) + line(outcome=text)
    )
    code, out, _ = command("audit", log, *flags)
    assert code == 0
    assert out.replace("\n", "").isprintable()
    assert not any(each.strip().startswith("forged") for each in out.splitlines())


def test_quantiles_are_within_one_percent(summary, log):
    log.write_text("".join(line(seconds=number) for number in range(1, 101)))
    (found,) = summary(log)["durations"]
    assert [found[key] for key in ("median", "p95", "longest")] == pytest.approx([50, 95, 100], rel=0.01)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_log(summary, log, monkeypatch):
    monkeypatch.setattr(summaries, "MOST_GROUPS", 20)
    log.write_text("".join(line(outcome="error", caller=f"c{n}", tool=f"t{n}", reason="x" * 400) for n in range(5000)))
    summary(OLD)  # for the imports
    tracemalloc.start()
    found = summary(log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < log.stat().st_size / 3
    assert [sum(each["count"] for each in found["failures"]), found["callers"][0]["calls"]] == [5000, 4980]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["absent.jsonl"], "Cannot read absent.jsonl"),
        ([ROOT / "README.md"], "holds no audit record"),
        ([NEW, "--since", "yesterday"], "Write 30m, 2h or 7d"),
        ([NEW, "--since", "1h", "--until", "2h"], "earlier than"),
        ([NEW, "--outcome", "eror"], "Did you mean 'error'"),
    ],
)
def test_mistakes_are_named(command, arguments, expected):
    code, out, err = command("audit", *arguments)
    assert (code, out) == (1, "")
    assert expected in err
