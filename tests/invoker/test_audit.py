"""The audit log: every outcome with its reason, no argument that was not asked for, and a file that misbehaves."""

import asyncio
import copy
import json
import os
import pickle
import subprocess
import sys
import textwrap
from dataclasses import replace
from itertools import permutations
from urllib.parse import quote

import pytest

from mcpbridge import (
    Approval,
    Audit,
    Caller,
    RateLimit,
    Retry,
    SearchableToolset,
    Secret,
    State,
    Timeout,
    Tool,
    ToolCall,
    ToolInvoker,
    tool,
)
from mcpbridge.core.runtime.output import backlog

pytestmark = pytest.mark.portable


@tool
def echo(text: str = "") -> str:
    return text


@tool
async def hang() -> str:
    await asyncio.Event().wait()


def failing(say, **options):
    def fail(**arguments):
        raise ValueError(say(**arguments))

    return Tool("fail", "", {"type": "object"}, fail, **options)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run(tools, middlewares, *calls, **options):
    invoker = ToolInvoker(tools, middlewares=middlewares, execute_sequentially=True)
    return invoker.invoke([ToolCall(str(number), *call) for number, call in enumerate(calls)], **options)


def test_calls_that_reach_no_middleware_are_recorded_and_the_caller_learns_nothing_more(log):
    ann = Caller("ann", allowed={"tools": ["echo", "gone"]})
    messages = run([echo, hang], [Audit(log)], ("hang",), ("gone",), ("echo", '{"text": "priv'), caller=ann)
    assert messages[0].text == "There is no tool named 'hang'."
    forbidden, unknown, garbled = records(log)
    assert (forbidden["caller"], forbidden["tool"], forbidden["outcome"]) == ("ann", "hang", "refused")
    assert forbidden["reason"] == "This caller may not use the tool."
    assert (unknown["outcome"], unknown["reason"]) == ("error", "There is no tool of that name.")
    assert "not valid JSON" in garbled["reason"]
    assert "priv" not in log.read_text()


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_outcome_is_the_callers_whatever_the_order(log, order):
    middlewares = [Audit(log), RateLimit(1, tools="echo"), Timeout(0.01, tools="hang")]
    run([echo, hang], [middlewares[each] for each in order], ("echo",), ("echo",), ("hang",))
    found = records(log)
    assert [each["outcome"] for each in found] == ["ok", "refused", "timeout"]
    assert "the rate limit is 1 per 60 s" in found[1]["reason"]


def test_further_in_it_records_each_attempt_with_the_arguments_that_reach_it(log):
    async def anonymous(call, call_next):
        return await call_next(replace(call, arguments={"name": "someone"}))

    middlewares = [anonymous, Retry(tools="fail", attempts=2, backoff=0), Audit(log, arguments=True)]
    run([failing(lambda name: "no")], middlewares, ("fail", {"name": "Ann"}))
    assert [(each["outcome"], each["arguments"]) for each in records(log)] == [("error", {"name": "someone"})] * 2


def test_under_search_each_call_has_one_record_even_if_it_is_never_forwarded(log):
    for_pages = Tool("refresh", "", {"type": "object"}, lambda: "", meta={"ui": {"visibility": ["app"]}})
    calls = [("call_tool", {"name": name}) for name in ("echo", "gone", "refresh")]
    run(SearchableToolset([echo, for_pages]), [Audit(log)], *calls, ("call_tool", {}))
    found = [(each["tool"], each["outcome"]) for each in records(log)]
    assert found == [("echo", "ok"), ("gone", "error"), ("refresh", "refused"), ("call_tool", "error")]


def test_each_audit_keeps_to_its_tools(log, tmp_path):
    other = tmp_path / "other.jsonl"
    middlewares = [Approval(lambda call: False), Audit(log, tools="e*"), Audit(other, tools="h*")]
    run([echo, hang], middlewares, ("echo",), ("hang",), ("eco",))
    assert [[each["tool"] for each in records(path)] for path in (log, other)] == [["echo", "eco"], ["hang"]]


@pytest.mark.parametrize(
    "respelled",
    [str, repr, ascii, json.dumps, quote, str.upper, lambda text: text[:12], lambda text: f"id{text}x", str.split],
)
def test_a_reason_holds_no_argument_however_the_error_spells_it(log, respelled):
    arguments = {"who": {"people": ["Zoë Quixley\nPalmgren"]}, "pin": 4711}
    fail = failing(lambda who, pin: f"the ledger is locked: {respelled(who['people'][0])} ({pin})")
    run([fail], [Audit(log)], ("fail", arguments))
    (record,) = records(log)
    assert record["reason"].startswith("Tool 'fail' failed: ValueError: the ledger is locked: ")
    assert [part for part in ("zo", "quix", "palm", "4711", "c3", "eb") if part in record["reason"].lower()] == []


def test_with_arguments_a_reason_still_holds_no_secret_credential_or_state(log):
    secret = Secret.from_token("reason-marker-1").resolve_value()
    fail = failing(lambda **given: f"{given} {secret}", inputs_from_state={"db": "dsn"})
    arguments = {"city": "Oslo", "login": {"password": "hunter2"}}
    run([fail], [Audit(log, arguments=True)], ("fail", arguments), state=State({"db": "postgres-place"}))
    assert "Oslo" in records(log)[0]["reason"]
    assert [each for each in (secret, "hunter2", "postgres") if each in log.read_text()] == []


def test_what_a_caller_sends_keeps_a_line_short_and_single(log):
    run([failing(lambda text: text)], [Audit(log)], ("x\n\x1b" * 100_000,), ("fail", {"text": "ab " * 1_000_000}))
    assert len(records(log)) == 2
    assert log.stat().st_size < 3000
    assert "too large" in records(log)[1]["reason"]


def test_a_rotated_or_emptied_file_is_followed(log):
    audit = Audit(log)
    for change in (lambda: None, lambda: log.rename(log.with_suffix(".1")), log.unlink, lambda: log.write_text("")):
        change()
        run([echo], [audit], ("echo",))
        assert len(records(log)) == 1
    assert len(records(log.with_suffix(".1"))) == 1


def test_a_call_that_outlasts_a_rotation_is_recorded_in_the_new_file(log):
    @tool
    async def rotate() -> str:
        log.unlink()
        await asyncio.sleep(0.03)
        return ""

    run([rotate], [Audit(log)], ("rotate",))
    assert records(log)[0]["tool"] == "rotate"


def test_a_torn_line_spoils_no_later_one(log):
    audit = Audit(log)
    for _ in range(2):  # before the file is opened, and while it is open
        with log.open("a") as file:
            file.write('{"time": "20')
        run([echo], [audit], ("echo",))
        assert json.loads(log.read_text().splitlines()[-1])["outcome"] == "ok"


def test_an_audit_that_has_written_can_be_copied(log):
    audit = Audit(log, required=True)
    run([echo], [audit], ("echo",))
    assert copy.deepcopy(audit) == pickle.loads(pickle.dumps(audit)) == Audit.from_dict(audit.to_dict()) == audit


def test_required_writes_before_the_call_runs(log):
    @tool
    def peek() -> str:
        return records(log)[-1]["outcome"]

    assert run([peek], [Audit(log, required=True)], ("peek",))[0].text == "started"
    assert [each["outcome"] for each in records(log)] == ["started", "ok"]


@pytest.mark.posix
def test_a_pipe_that_is_not_read_stops_no_call_and_its_losses_are_told(log, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_BYTES", 10_000)
    os.mkfifo(log)
    with os.fdopen(os.open(log, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        audit = Audit(log, arguments=True)
        assert not any(each.is_error for each in run([echo], [audit], *[("echo", {"text": "x" * 5000})] * 40))
        assert "was not run" in run([echo], [Audit(log, required=True)], ("echo",))[0].text
        written = pipe.read()
        run([echo], [audit], ("echo",))
        found = [json.loads(line) for line in (written + pipe.read()).splitlines()]
    assert "lost" in [each["outcome"] for each in found]
    assert sum(each.get("count", 1) for each in found) == 42


FILLS_UP = """
    import resource, signal, sys
    from mcpbridge import Audit, ToolCall, ToolInvoker, tool

    @tool
    def work() -> str:
        return "ran"

    def call(name, limit, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        invoker = ToolInvoker([work], middlewares=[Audit(sys.argv[1], **options)])
        print(invoker.invoke([ToolCall(name, "work")])[0].text)

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    call("short", 50)
    call("failed", 50)
    call("required", 50, required=True)
    call("again", 10**6)
    call("never", 50)
"""


@pytest.mark.posix
@pytest.mark.slow
def test_a_full_disk_loses_nothing_in_silence(log):
    command = [sys.executable, "-B", "-c", textwrap.dedent(FILLS_UP), log]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    refusal = "The call was not run: the audit file cannot be written (File too large)."
    assert done.stdout.splitlines() == ["ran", "ran", refusal, "ran", "ran"]
    torn, *whole = log.read_text().splitlines()
    assert len(torn) == 50
    assert [json.loads(line)["id"] for line in whole] == ["short", "failed", "required", "again"]
    assert done.stderr.count("wait in memory") == 2
    assert "Lost 1 audit record" in done.stderr
