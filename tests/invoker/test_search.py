import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpbridge import (
    Approval,
    RateLimit,
    Resource,
    SearchableToolset,
    State,
    StreamableHttpServerInfo,
    Tool,
    ToolCall,
    ToolInvoker,
    Toolset,
    from_dict,
    tool,
)
from mcpbridge.core.callers import Audience
from mcpbridge.invoker.search.index import SearchIndex
from tests.support.calls import User, call_as, returning
from tests.support.serving import serving


@tool(name="sendMail", outputs_to_state={"sent": {}})
def send_mail(recipient_address: str) -> str:
    """Deliver a letter."""
    return recipient_address


@tool
def list_directories() -> list[str]:
    return ["a"]


def found(tools, query, user=None):
    text = call_as(user or User(), ToolInvoker(tools), "search_tools", {"query": query}).text
    return [] if text.startswith("No tool") else [spec["name"] for spec in json.loads(text)]


def test_only_the_two_tools_and_pinned_ones_are_listed_and_resources_pass():
    tools = SearchableToolset([send_mail, list_directories, Resource("a://b", lambda: "")], pinned=["list_*"])
    assert [each.name for each in tools] == ["search_tools", "call_tool", "list_directories"]
    assert [each.uri for each in tools.resources] == ["a://b"]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("mail", ["sendMail"]),
        ("letters", ["sendMail"]),
        ("address", ["sendMail"]),
        ("directory", ["list_directories"]),
        ("zebra", []),
        ("", []),
    ],
)
def test_names_descriptions_and_parameters_are_searched(query, names):
    assert found(SearchableToolset([send_mail, list_directories]), query) == names


def described(**descriptions):
    return [Tool(name, text, {"type": "object"}, lambda: None) for name, text in descriptions.items()]


def ranked(index, query):
    return [each.name for each in index.ranked(query)]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("搜索", ["zh"]),
        ("天気", ["ja"]),
        ("날씨", ["ko"]),
        ("मौसम", ["hi"]),
        ("CAFE", ["fr"]),
        ("deleting", ["rm"]),
        ("listings", ["homes", "ls"]),
        ("lists", ["ls", "homes"]),
    ],
)
def test_words_are_found_in_any_script_and_by_their_stem(query, names):
    tools = described(zh="使用必应搜索关键词", ja="今日の天気を調べる", ko="오늘 날씨", hi="आज का मौसम", fr="Un café")
    tools += described(rm="Deletes files", ls="List files", homes="Listing search")
    assert ranked(SearchIndex(tools), query) == names


@pytest.mark.parametrize(
    "syntax", ['"', "NOT", "AND zebra", "NEAR(x y)", "words:", "*", "^", "-", "(", "'; --", "\0", "\ud83d", "x " * 1000]
)
def test_a_query_is_plain_text(syntax):
    index = SearchIndex([send_mail, list_directories])
    assert ranked(index, f"{syntax} mail") == ranked(index, f"mail {syntax}") == ["sendMail"]
    assert ranked(index, syntax) == []


def test_an_index_is_searched_from_many_threads():
    index = SearchIndex(described(**{f"tool{number}": f"word{number} shared" for number in range(200)}))
    with ThreadPoolExecutor(8) as threads:
        firsts = list(threads.map(lambda number: ranked(index, f"shared word{number}")[0], range(200)))
    assert firsts == [f"tool{number}" for number in range(200)]


def test_the_index_follows_changes():
    inner = Toolset()
    tools = SearchableToolset(inner)
    assert found(tools, "mail") == []
    inner.add(send_mail)
    assert found(tools, "mail") == ["sendMail"]
    inner.remove("sendMail")
    assert found(tools, "mail") == []


def test_a_call_is_nested_counted_once_and_writes_state():
    names, state = [], State()

    async def note(call, call_next):
        names.append(call.name)
        return await call_next(call)

    invoker = ToolInvoker(SearchableToolset([send_mail]), middlewares=[note, RateLimit(1)], max_concurrency=1)
    arguments = {"name": "sendMail", "arguments": '{"recipient_address": "x"}'}
    assert invoker.invoke([ToolCall("1", "call_tool", arguments)], state)[0].text == "x"
    assert (names, state["sent"]) == (["call_tool", "sendMail"], "x")


def test_a_tool_that_the_caller_may_not_use_is_neither_found_nor_called():
    tools, user = SearchableToolset([send_mail, list_directories]), User(allowed={"tools": ["list_*"]})
    assert found(tools, "mail directory", user) == ["list_directories"]
    assert (
        call_as(user, ToolInvoker(tools), "call_tool", {"name": "sendMail"}).text
        == "There is no tool named 'sendMail'."
    )
    assert not call_as(user, ToolInvoker(tools), "call_tool", {"name": "list_directories"}).is_error


def test_hooks_reach_the_wrapped_toolset():
    events = []

    class Lazy(Toolset):
        instructions = "Be brief."

        def warm_up(self):
            self.tools = [returning("late")]

        def serve_to(self, audience: Audience):
            events.append("relay")

        def close(self):
            events.append("close")

    with SearchableToolset(Lazy()) as tools:
        tools.serve_to(Audience())
        assert (tools.instructions, call_as(User(), ToolInvoker(tools), "call_tool", {"name": "it"}).text) == (
            "Be brief.",
            "late",
        )
    assert events == ["relay", "close"]


def test_it_is_saved_and_served(connect):
    tools = from_dict(SearchableToolset([list_directories]).to_dict(), allowed_modules=[__name__])
    with serving(tools) as url, connect(StreamableHttpServerInfo(f"{url}/mcp")) as remote:
        assert [each.name for each in remote] == ["search_tools", "call_tool"]
        assert "list_directories" in remote["search_tools"].invoke(query="directory")
        assert remote["call_tool"].invoke(name="list_directories") == {"result": ["a"]}


@pytest.mark.parametrize("protocol", [{}, {"protocol": "legacy"}])
def test_a_served_call_through_search_asks_for_approval_once(protocol, connect):
    asked = []

    def approve(question):
        asked.append(question.params["message"])
        return True

    with (
        serving(SearchableToolset([send_mail]), middlewares=[Approval()]) as url,
        connect(StreamableHttpServerInfo(f"{url}/mcp"), elicitation_callback=approve, **protocol) as remote,
    ):
        assert remote["call_tool"].invoke(name="sendMail", arguments={"recipient_address": "x"}) == "x"
    assert asked == ['Allow sendMail to run with {"recipient_address":"x"}?']


def test_a_tool_is_not_buried_under_its_own_parameters_and_is_still_found_by_the_last():
    def made(name, description, parameters=0):
        properties = {f"field{number}": {"description": f"Setting number{number}"} for number in range(parameters)}
        return Tool(name, description, {"type": "object", "properties": properties}, lambda **_: None)

    others = [made(f"other{number}", "Does something else", 12) for number in range(20)]
    near = made("list_labels", "Lists the labels that you can create an issue with", 12)
    search = SearchableToolset([near, made("create_issue", "Create an issue", 900), *others])
    for query in ("create issue", "number899"):
        assert asyncio.run(search.search_async(query, 1))[0].name == "create_issue"
