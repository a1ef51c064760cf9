"""A change reaches what holds its toolset, and nothing else."""

import copy
import gc
import weakref

import pytest

from mcpbridge import MCPToolset, StreamableHttpServerInfo, ToolCall, ToolInvoker, ToolServer, Toolset, resource, tool
from tests.support.processes import eventually
from tests.support.serving import serving


def named(name):
    return tool(name=name)(lambda: name)


def note(text="A"):
    return resource("notes://one", name="note")(lambda: text)


def heard_by(toolset):
    heard = []
    toolset.change_feed.listen(heard.append)
    return heard


def test_a_change_reaches_every_holder_and_no_other_toolset():
    inner, other = Toolset(), Toolset()
    holders = [Toolset([Toolset([inner])]), Toolset([inner])]
    heard = [heard_by(each) for each in (*holders, other)]
    inner.add(named("a"))
    assert heard == [[None], [None], []]


def test_a_member_that_was_removed_is_no_longer_followed():
    outer = Toolset([inner := Toolset()])
    outer.remove(inner)
    heard = heard_by(outer)
    inner.add(named("a"))
    assert heard == []


def test_a_member_does_not_keep_its_holders_alive():
    inner = Toolset([named("a")])
    gone = weakref.ref(ToolInvoker(inner).tools.change_feed)
    gc.collect()
    assert gone() is None


def test_another_toolsets_change_or_close_does_not_warm_an_invoker_up_again():
    class Counting(Toolset):
        opened = 0

        async def _open(self):
            self.opened += 1

    invoker = ToolInvoker(counting := Counting([named("a")]))
    invoker.invoke([ToolCall("1", "a")])
    with Toolset() as other:
        other.add(named("b"))
    invoker.invoke([ToolCall("2", "a")])
    assert counting.opened == 1
    counting.close()
    invoker.invoke([ToolCall("3", "a")])
    assert counting.opened == 2


def test_a_deep_copy_has_changes_of_its_own():
    original = Toolset([Toolset([named("a")])])
    copied = copy.deepcopy(original)
    heard = [heard_by(original), heard_by(copied)]
    copied.members[0].add(named("b"))
    assert heard == [[], [None]]


def test_a_subclass_that_filters_another_toolset_follows_it():
    class Filtered(Toolset):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def __iter__(self):
            return iter(self.inner)

    invoker = ToolInvoker(Filtered(inner := Toolset([named("a")])))
    assert invoker.invoke([ToolCall("1", "a")])[0].text == "a"
    inner.remove("a")
    assert invoker.invoke([ToolCall("1", "a")])[0].is_error


@pytest.mark.parametrize("other", [note(), Toolset([named("inner")])], ids=["resource", "toolset"])
def test_the_list_of_tools_can_be_edited_whatever_else_the_toolset_holds(other):
    tools = Toolset([first := named("a"), other])
    tools.tools.append(named("b"))
    tools.tools.remove(first)
    assert "b" in tools and "a" not in tools and other in tools.members


def test_removing_a_nested_toolsets_tool_from_the_list_says_that_it_stays(caplog):
    tools = Toolset([Toolset([named("a")])])
    tools.tools.clear()
    assert "a" in tools and "left this list but not the toolset" in caplog.text


def test_two_servers_with_one_uri_notify_only_their_own_subscribers():
    first, second = note("A"), note("B")
    heard = []
    with (
        serving(ToolServer([first])) as one,
        serving(ToolServer([second])) as two,
        MCPToolset(StreamableHttpServerInfo(f"{one}/mcp")) as a,
        MCPToolset(StreamableHttpServerInfo(f"{two}/mcp")) as b,
    ):
        a.subscribe("notes://one", lambda _: heard.append("a"))
        b.subscribe("notes://one", lambda _: heard.append("b"))
        first.notify_updated()
        assert eventually(lambda: heard)
        assert not eventually(lambda: "b" in heard, 0.2)


def test_a_resource_and_a_prompt_stay_callable():
    from mcpbridge import prompt

    @resource("notes://{name}")
    def page(name: str) -> str:
        return name.upper()

    @prompt
    def ask(topic: str) -> str:
        return f"On {topic}"

    assert (page("a"), ask(topic="tea")) == ("A", "On tea")
