import asyncio
import json
import time

import pytest

from mcpbridge import Approval, BatchPaused, Context, ToolCall, ToolInvoker, ToolProgress, ToolTimeoutError, tool


@tool
def count(context: Context, seconds: float = 0) -> str:
    """Report progress from a thread."""
    context.progress(1, 2, "half")
    time.sleep(seconds)
    return "done"


def test_a_calls_timeout_replaces_the_toolsets_in_both_directions(accounts, per_caller):
    calls = [
        ToolCall("longer", "wait", {"seconds": 0.4}, timeout=20),
        ToolCall("usual", "wait"),
        ToolCall("shorter", "wait", timeout=0.05),
    ]
    longer, usual, shorter = ToolInvoker(per_caller("ada.token", invocation_timeout=0.2)).invoke(calls)
    assert longer.text == "ada"
    assert "after 0.2 s" in usual.text
    assert isinstance(shorter.error, ToolTimeoutError) and "after 0.05 s" in shorter.text


def test_a_timeout_limits_a_local_tool_and_not_the_wait_for_an_approval():
    async def slowly(call):
        await asyncio.sleep(0.3)
        return True

    calls = [ToolCall("1", "count", timeout=0.2), ToolCall("2", "count", {"seconds": 1}, timeout=0.05)]
    quick, slow = ToolInvoker([count], middlewares=[Approval(slowly)]).invoke(calls)
    assert (quick.text, type(slow.error)) == ("done", ToolTimeoutError)


def test_a_timeout_outlasts_a_pause():
    invoker = ToolInvoker([count], middlewares=[Approval(pause=True)])
    with pytest.raises(BatchPaused) as paused:
        invoker.invoke([ToolCall("1", "count", {"seconds": 1}, timeout=0.05)])
    (message,) = invoker.resume(json.loads(json.dumps(paused.value.checkpoint)), {"1": True})
    assert isinstance(message.error, ToolTimeoutError)


def test_each_callback_hears_only_its_own_call(per_caller):
    heard = {"remote": [], "local": [], "toolset": []}

    async def of_local(*report):
        heard["local"].append(report)

    calls = [
        ToolCall("1", "whoami", progress_callback=lambda *report: heard["remote"].append(report)),
        ToolCall("2", "count", {"seconds": 0.02}, progress_callback=of_local),
        ToolCall("3", "whoami"),
    ]
    server = per_caller("ada.token", progress_callback=lambda *report: heard["toolset"].append(report))
    ToolInvoker([server, count]).invoke(calls)
    assert heard == {"remote": [(1, 2, "ada")], "local": [(1, 2, "half")], "toolset": [(1, 2, "ada")] * 2}


def test_a_stream_has_the_progress_too_and_a_failing_callback_costs_nothing(caplog):
    progress, message = ToolInvoker([count]).stream([ToolCall("1", "count", progress_callback=lambda *_: 1 / 0)])
    assert (progress, message.text) == (ToolProgress("1", 1, 2, "half"), "done")
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": "5"}, {"timeout": True}, {"progress_callback": 1}])
def test_an_option_that_cannot_work_fails_its_call_before_it_runs(options):
    (message,) = ToolInvoker([count]).invoke([ToolCall("1", "count", **options)])
    assert message.is_error and f"call's {next(iter(options))} must be" in message.text
