import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpbridge import MCPBridgeError, ToolCall, ToolInvoker, Toolset, flatten_tools_or_toolsets, warm_up_tools
from tests.support.calls import returning

A, B, C = (returning(name, name) for name in "abc")


class Lazy(Toolset):
    def __init__(self, *tools, during=lambda: None):
        self.coming, self.during, self.events = tools, during, []

    def warm_up(self):
        self.events.append("warm")
        assert len(self) in (0, len(self.coming))  # reading itself must neither wait nor warm up again
        self.during()
        self.tools = self.coming
        super().warm_up()

    def close(self):
        self.events.append("close")
        super().close()


def test_the_collection_interface():
    tools = Toolset([A])
    tools.add(Toolset([B]))
    assert (list(tools), len(tools), tools[1], tools["a"]) == ([A, B], 2, B, A)
    assert "a" in tools and B in tools and C not in tools
    assert (
        list(tools + C)
        == list(tools + Toolset([C]))
        == list(tools.__add__([C]))
        == flatten_tools_or_toolsets([tools, C])
    )
    for bad, error in ((A, ValueError), (tools, ValueError), (len, TypeError)):
        with pytest.raises(error):
            tools.add(bad)


def test_a_sum_is_lazy_and_live_and_its_parts_warm_up_together():
    barrier = threading.Barrier(2, timeout=10)
    first, second = Lazy(A, during=barrier.wait), Lazy(B, during=barrier.wait)
    invoker = ToolInvoker(both := first + second)
    assert both and first.events == []
    assert list(both) == [A, B]
    second.add(C)
    assert invoker.invoke([ToolCall("1", "c")])[0].text == "c"


def test_duplicates_among_lazy_parts_are_raised_at_warm_up():
    with pytest.raises(ValueError, match="Duplicate"):
        warm_up_tools([Lazy(A), Lazy(A)])


def test_warming_and_closing_by_hand_count():
    tools = Lazy(A)
    invoker = ToolInvoker(tools)
    tools.warm_up()
    invoker.invoke([ToolCall("1", "a")])
    tools.close()
    invoker.invoke([ToolCall("1", "a")])
    assert tools.events == ["warm", "close", "warm"]


def test_racing_readers_share_one_warm_up_and_none_finds_it_empty():
    began, release = threading.Event(), threading.Event()
    tools = Lazy(A, during=lambda: (began.set(), release.wait(10)))
    with ThreadPoolExecutor() as pool:
        pool.submit(tools.warm_up)
        began.wait(10)
        reads = [pool.submit(list, tools) for _ in range(3)]
        release.set()
    assert [read.result() for read in reads] == [[A]] * 3 and tools.events == ["warm"]


def test_a_failed_warm_up_can_be_tried_again():
    tools = Lazy(A, during=sys.exit)
    with pytest.raises(MCPBridgeError, match="SystemExit"):
        list(tools)
    tools.during = int
    assert list(tools) == [A]


def test_parts_warm_and_close_once_under_either_style_of_override():
    class Async(Toolset):
        async def warm_up_async(self):
            self.add(B)

        async def close_async(self):
            self.remove("b")

    async def use(tools):
        async with tools:
            return [each.name for each in tools]

    inner = Lazy(A)
    assert asyncio.run(use(Async([inner]))) == ["a", "b"]
    with Lazy(inner):
        pass
    assert inner.events == ["warm", "close"] * 2


def test_a_subclass_may_load_in_init():
    class Eager(Toolset):
        def __init__(self):
            super().__init__([A])

    assert ToolInvoker([Eager(), B]).invoke([ToolCall("1", "a")])[0].text == "a"


def test_to_haystack_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "mcpbridge.integrations.haystack.agent_tools", raising=False)
    for name in ["haystack", *(name for name in sys.modules if name.startswith("haystack."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=r"mcpbridge\[haystack\]"):
        Toolset().to_haystack()
