"""JSON has no NaN or infinity, and a writer would turn them into null."""

import json
import math
from typing import Any

import pytest

from mcpbridge import MCPToolset, StreamableHttpServerInfo, ToolInvocationError, tool
from tests.support.serving import serving
from tests.support.wire import HTTP, envelope


@tool
def seen(limit: float | None = None, anything: Any = None) -> str:
    return repr((limit, anything))


@pytest.fixture(scope="module")
def url():
    with serving([seen]) as base:
        yield f"{base}/mcp"


def answer_to(url, arguments):
    params = {"name": "seen", "arguments": "ARGUMENTS", "_meta": envelope()}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {"Content-Type": "application/json", "MCP-Protocol-Version": "2026-07-28"}
    headers |= {"Mcp-Method": "tools/call", "Mcp-Name": "seen"}
    return HTTP.post(url, content=body.replace('"ARGUMENTS"', arguments), headers=headers).text


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e400"])
@pytest.mark.parametrize(("name", "value"), [("limit", "%s"), ("anything", '[{"n": %s}]')])
def test_a_server_refuses_them_by_name(url, number, name, value):
    assert f"'seen': {name}: NaN, infinity" in answer_to(url, f'{{"{name}": {value % number}}}')
    assert "1e+308" in answer_to(url, f'{{"{name}": {value % "1e308"}}}')


def test_a_client_does_not_send_them_as_null(url):
    with MCPToolset(StreamableHttpServerInfo(url)) as tools:
        for arguments in ({"limit": math.nan}, {"anything": {"rows": [(1, math.inf)]}}):
            with pytest.raises(ToolInvocationError, match="NaN, infinity"):
                tools["seen"].invoke(**arguments)


def test_a_program_may_pass_them_to_its_own_tool():
    assert seen.invoke(limit=math.inf, anything=[math.nan]) == "(inf, [nan])"
