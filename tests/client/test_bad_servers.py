"""What broken servers really put on the wire."""

import json
import sys

import pytest

from mcpbridge import MCPConnectionError, StdioServerInfo, ToolConnectionError, ToolInvocationError
from tests.support.processes import ROOT


@pytest.fixture
def scripted(connect):
    def start(script, **options):
        arguments = [ROOT / "tests/support/scripted_server.py", json.dumps(script)]
        return connect(StdioServerInfo(sys.executable, arguments), name="s", invocation_timeout=5, **options)

    return start


def answer(result):
    return f'{{"jsonrpc":"2.0","id":$ID,"result":{result}}}\r\n'


def text(value):
    return answer(f'{{"content":[{{"type":"text","text":"{value}"}}]}}')


def test_odd_but_readable_answers_arrive(scripted):
    tools = scripted(
        {
            "bytes": text("caf\\xff"),
            "mark": "\ufeff" + text("marked"),
            "noisy": '\n[1]\n{"level":"info","id":$ID}\n{"jsonrpc":"2.0","id":999,"result":{}}\n' + text("heard"),
            "last": text("no newline").strip(),
        }
    )
    assert [each.invoke() for each in tools] == ["caf\ufffd", "marked", "heard", "no newline"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (answer('{"content":"text"}'), "does not follow the protocol: content"),
        (answer('{"content":[{"type":"image"}]}'), "does not follow the protocol"),
        (answer("7"), "not a valid JSON-RPC message"),
        (answer('{"content":[{"type":"te'), "not a valid JSON-RPC message"),
        (answer("[" * 5000 + "]" * 5000), "not a valid JSON-RPC message"),
        (text("x" * 3000), "over the limit of 2000 bytes"),
        ('{"jsonrpc":"2.0","id":$ID,"error":{"code":-32000,"message":"quota used up"}}\n', "quota used up"),
        ('{"jsonrpc":"2.0","id":$ID,"error":{"code":5,"message":""}}\n', "error 5"),
        (answer('{"content":[],"isError":true}'), "gave no reason"),
    ],
    ids=range(9),
)
def test_a_broken_answer_fails_only_its_call_and_at_once(scripted, line, cause):
    tools = scripted({"bad": line, "good": text("fine")}, max_message_bytes=20000 if "[[" in line else 2000)
    with pytest.raises(ToolInvocationError, match=cause) as failure:
        tools["bad"].invoke()
    assert not isinstance(failure.value, ToolConnectionError)
    assert tools["good"].invoke() == "fine"


def test_a_cursor_that_repeats_ends_the_listing(scripted):
    page = answer('{"tools":[{"name":"only","inputSchema":{"type":"object"}}],"nextCursor":""}')
    assert [each.name for each in scripted({"tools/list": page})] == ["only"]


def test_cursors_without_end_hit_the_connection_timeout(scripted):
    with pytest.raises(MCPConnectionError):
        scripted({"tools/list": answer('{"tools":[],"nextCursor":"$ID"}')}, connection_timeout=1).warm_up()


def test_a_listing_of_the_wrong_shape_is_a_connection_error(scripted):
    with pytest.raises(MCPConnectionError, match="does not follow the protocol: tools"):
        scripted({"tools/list": answer('{"tools":7}')}).warm_up()
