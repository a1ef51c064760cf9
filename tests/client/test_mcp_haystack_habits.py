"""What programs written for mcp-haystack count on."""

import asyncio

import pytest

from mcpbridge import MCPTool, MCPToolset, StdioServerInfo, StreamableHttpServerInfo, tool
from mcpbridge.client.options import ToolsetOptions
from tests.support.serving import serving


@tool
def add(a: int, b: int) -> int:
    return a + b


@pytest.fixture(scope="module")
def endpoint():
    with serving([add]) as url:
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
