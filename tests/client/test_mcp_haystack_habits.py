"""What programs written for mcp-haystack count on."""

import asyncio

import pytest

from mcpbridge import (
    ImageContent,
    MCPTool,
    MCPToolset,
    State,
    StdioServerInfo,
    StreamableHttpServerInfo,
    TextContent,
    ToolInvocationError,
    ToolResult,
    tool,
)
from mcpbridge.client.options import ToolsetOptions
from tests.support.calls import call
from tests.support.serving import serving


@tool
def add(a: int, b: int) -> int:
    return a + b


@tool
def as_text() -> str:
    return '{"sum": 3, "unit": "kg"}'


@tool
def with_more():
    return [ImageContent(b"png", "image/png"), as_text(), "Weighed today."]


@tool
def fail(said: str | None) -> ToolResult:
    if said is None:
        raise ValueError("No.")
    return ToolResult([TextContent(said)], is_error=True)


@pytest.fixture(scope="module")
def endpoint():
    with serving([add, as_text, with_more, fail]) as url:
        yield StreamableHttpServerInfo(f"{url}/mcp")


def test_every_option_can_be_read_back_without_connecting():
    given = {
        "tool_names": ["add"],
        "connection_timeout": 45,
        "invocation_timeout": 60,
        "prefix": "math",
        "protocol": "legacy",
        "log_callback": print,
        "inputs_from_state": {"add": {"first": "a"}},
        "outputs_to_state": {"add": {"sum": {"source": "result"}}},
    }
    toolset = MCPToolset(StdioServerInfo("no-such-command"), **given)
    read = {name: getattr(toolset, name) for name in ToolsetOptions.__annotations__}
    assert given.items() <= read.items()
    assert (read["eager_connect"], read["outputs_to_string"]) == (False, {})


def test_a_subclass_keeps_an_attribute_of_its_own_with_an_options_name():
    class Mine(MCPToolset):
        def __init__(self):
            self.retry = 3
            super().__init__(StdioServerInfo("no-such-command"))

    assert Mine().retry == 3


def test_ainvoke(endpoint):
    with MCPTool("add", endpoint) as remote:
        assert asyncio.run(remote.ainvoke(a=20, b=22)) == 42


@pytest.mark.parametrize("name", ["as_text", "with_more"])
def test_a_source_is_found_in_json_that_came_as_text(connect, endpoint, name):
    toolset = connect(
        endpoint, outputs_to_state={name: {"total": {"source": "sum"}}}, outputs_to_string={name: {"source": "unit"}}
    )
    state = State()
    assert (call(toolset[name], state=state).text, state["total"]) == ("kg", 3)


def test_a_source_that_the_text_lacks_is_an_error(connect, endpoint):
    toolset = connect(endpoint, outputs_to_state={"as_text": {"total": {"source": "title"}}})
    assert call(toolset["as_text"], state=State()).text == "The tool ran, but its result has no 'title'."


@pytest.mark.parametrize(
    ("said", "raised"),
    [
        (None, "Tool 'fail' failed: ValueError: No."),
        ("No.", "Tool 'fail' failed: No."),
        ("Error executing tool fail: No.", "Error executing tool fail: No."),
    ],
)
def test_an_error_is_prefixed_once(connect, endpoint, said, raised):
    with pytest.raises(ToolInvocationError) as caught:
        connect(endpoint)["fail"].invoke(said=said)
    assert str(caught.value) == raised
