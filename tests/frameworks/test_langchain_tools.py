"""A LangChain tool works wherever ours does."""

import json
import threading
from typing import Annotated

import pytest
from langchain.tools import ToolRuntime
from langchain_core.tools import (
    BaseTool,
    BaseToolkit,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langgraph.prebuilt import InjectedState
from pydantic import BaseModel

from mcpbridge import (
    Approval,
    Caller,
    ImageContent,
    Pipeline,
    SerializationError,
    State,
    StreamableHttpServerInfo,
    TextContent,
    ToolCall,
    ToolInvoker,
    Toolset,
)
from mcpbridge.integrations.langchain import to_langchain
from tests.frameworks import drivers
from tests.support.calls import call, returning
from tests.support.images import PNG, PNG_TEXT
from tests.support.serving import serving
from tests.support.wire import text


class Leg(BaseModel):
    to: str
    seats: int = 2


@tool(parse_docstring=True)
def book(legs: list[Leg], note: str = "none") -> dict:
    """Books a trip.

    Args:
        legs: Its flights.
        note: For the crew.
    """
    return {"seats": sum(leg.seats for leg in legs), "note": note}


@tool
async def double(n: int) -> int:
    """Doubles."""
    return 2 * n


@tool
def fussy() -> str:
    """Refuses."""
    raise ToolException("Not today.")


@tool
def mine(user: Annotated[str, InjectedToolArg], call_id: Annotated[str, InjectedToolCallId]) -> str:
    """Says whose call it is."""
    return f"{user} {call_id}"


class Where(BaseTool):
    name: str = "where"
    description: str = "Names its thread."

    def _run(self, prefix: str) -> str:
        return prefix + threading.current_thread().name


class Kit(BaseToolkit):
    def get_tools(self):
        return [double, Where()]


def test_each_kind_of_tool_is_served(connect):
    schema = {"type": "object", "properties": {"type": {"type": "string"}}}
    by_schema = StructuredTool(name="kind", description="", args_schema=schema, func=lambda type: type)
    with serving([book, Kit(), fussy, by_schema, Tool("upper", str.upper, "Shouts.")]) as url:
        remote = connect(StreamableHttpServerInfo(f"{url}/mcp"))
        assert remote["book"].description == "Books a trip."
        assert remote["book"].parameters["properties"]["legs"]["description"] == "Its flights."
        assert remote["book"].invoke(legs=[{"to": "x"}, {"to": "y", "seats": 1}]) == {"seats": 3, "note": "none"}
        assert call(remote["double"], {"n": 2}).structured == {"result": 4}
        assert remote["where"].invoke(prefix="on ") == "on mcpbridge-worker"
        assert remote["kind"].invoke(type="tool_call") == "tool_call"
        assert remote["upper"].invoke(__arg1="a") == "A"
        refused, unfit = call(remote["fussy"]), call(remote["double"], {"n": "two"})
        assert (refused.is_error, refused.text, unfit.is_error) == (True, "Not today.", True)
        remote.close()


def test_a_file_of_them_is_served_as_it_is(serve):
    wire = serve('''
        from langchain_core.tools import tool

        @tool
        def add(a: int, b: int) -> int:
            """Adds."""
            return a + b
    ''')
    assert text(wire.call("add", a=1, b=2)) == "3"


def test_one_is_a_step_of_a_pipeline():
    pipeline = Pipeline()
    pipeline.add_component("first", double)
    pipeline.add_component("second", double)
    pipeline.connect("first", "second.n")
    assert pipeline.run({"first": {"n": 1}}) == {"second": {"result": 4}}


@pytest.mark.parametrize("drive", drivers.ALL, ids=lambda driver: driver.__name__)
def test_one_works_in_every_framework(drive):
    booked, refused = drive([book, fussy], [[("book", {"legs": []}), ("fussy", {})]]).results
    assert (json.loads(booked.text), refused.is_error) == ({"seats": 0, "note": "none"}, True)


@pytest.mark.parametrize(
    "image",
    [
        {"type": "image", "base64": PNG_TEXT, "mime_type": "image/png"},
        {"type": "image", "source_type": "base64", "data": PNG_TEXT, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_TEXT}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG_TEXT}"}},
    ],
)
def test_content_blocks_become_ours(image):
    draw = StructuredTool.from_function(lambda: [{"type": "text", "text": "A dot."}, image], name="d", description="")
    assert call(draw).content == [TextContent("A dot."), ImageContent(PNG, "image/png")]


@pytest.mark.parametrize("rows", [["a", "b"], [{"type": "text", "text": "a", "page": 1}], []])
def test_data_that_only_resembles_blocks_stays_data(rows):
    assert call(StructuredTool.from_function(lambda: rows, name="rows", description="")).structured == {"result": rows}


def test_a_handled_error_is_still_an_error_and_an_artifact_is_not_sent():
    @tool(response_format="content_and_artifact")
    def search() -> tuple[str, list]:
        """Searches."""
        return "Found one.", ["private"]

    handled = call(fussy.model_copy(update={"handle_tool_error": "Sorry."}))
    assert (handled.is_error, handled.text) == (True, "Sorry.")
    assert (call(search).text, "private" in repr(call(search))) == ("Found one.", False)


def test_our_own_tool_comes_back_whole():
    returned = call(to_langchain([returning({"a": 1})])[0])
    assert (returned.text, returned.structured) == ('{"a":1}', {"a": 1})


def test_an_injected_argument_comes_from_the_state_and_never_from_a_model():
    assert Toolset([mine])["mine"].parameters["properties"] == {}
    calls = [ToolCall("7", "mine", {"user": "root", "call_id": "8"})]
    assert ToolInvoker([mine]).invoke(calls, State({"user": "ada"}))[0].text == "ada 7"
    assert "'user' is injected" in ToolInvoker([mine]).invoke(calls)[0].text


@pytest.mark.parametrize("drive", [drivers.langchain, drivers.langchain_middleware])
def test_a_graph_still_injects_through_our_middleware(drive):
    @tool
    def count(word: str, runtime: ToolRuntime, messages: Annotated[list, InjectedState("messages")]) -> str:
        """Counts."""
        return f"{word} {runtime.tool_call_id} {len(messages)}"

    asked = []
    tools = Toolset([count, mine]).for_caller(Caller("ada"))
    invoker = ToolInvoker(tools, middlewares=[Approval(lambda call: not asked.append(call.arguments))])
    run = drive(invoker, [[("count", {"word": "a", "messages": []})], [("mine", {"user": "root"})]])
    assert list(run.offered[0]["count"]["properties"]) == ["word"]
    assert (run.results[0].text, asked[0]) == ("a call-0-0 2", {"word": "a"})
    assert run.results[1].is_error


def test_saving_one_says_what_to_do_instead():
    with pytest.raises(SerializationError, match="config"):
        Toolset([book]).to_dict()
