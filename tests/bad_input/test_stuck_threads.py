"""Sync tools that time out and do not end."""

import threading

import pytest

from mcpbridge import ComponentTool, Timeout, Tool, ToolCall, ToolInvoker, ToolRefusedError
from mcpbridge.core.runtime import threads
from tests.support.calls import returning
from tests.support.processes import eventually


class Hangs:
    def __init__(self):
        self.entered, self.release = [], threading.Event()

    def run(self) -> str:
        self.entered.append(1)
        self.release.wait(60)
        return "ended"


@pytest.fixture
def hangs():
    hangs = Hangs()
    yield hangs
    hangs.release.set()


def first_refusal(invoker, names):
    for _ in range(50):
        for message in invoker.invoke([ToolCall(str(n), name, {}) for n, name in enumerate(names)]):
            if isinstance(message.error, ToolRefusedError):
                return message.text
    pytest.fail("No call was refused.")


@pytest.mark.parametrize("as_tool", [lambda it: Tool("hang", "", {}, it.run), lambda it: ComponentTool(it, "hang")])
def test_a_function_that_hangs_is_refused_until_its_threads_end_and_others_go_on(hangs, as_tool):
    invoker = ToolInvoker([as_tool(hangs), returning("fine")], middlewares=[Timeout(per_tool={"hang": 0.05})])
    assert "earlier calls of the same function timed out" in first_refusal(invoker, ["hang"] * 16)
    assert len(hangs.entered) < threads.MOST_ABANDONED_EACH + 16
    assert invoker.invoke([ToolCall("1", "it", {})])[0].text == "fine"
    hangs.release.set()
    assert eventually(lambda: not invoker.invoke([ToolCall("1", "hang", {})])[0].is_error)


def test_many_functions_that_hang_have_a_limit_together(hangs, monkeypatch):
    monkeypatch.setattr(threads, "MOST_ABANDONED", 70)
    tools = [Tool(f"hang{n}", "", {}, lambda: hangs.run()) for n in range(20)]
    invoker = ToolInvoker(tools, middlewares=[Timeout(0.05)])
    assert "earlier calls of sync functions" in first_refusal(invoker, [each.name for each in tools])
    assert len(hangs.entered) < 90
