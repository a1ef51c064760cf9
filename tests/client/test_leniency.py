"""What real servers get wrong is forgiven, or refused at once, in the same way on every transport."""

import asyncio
import gzip
import json
import sys
from types import SimpleNamespace

import pytest

from mcpbridge import SSEServerInfo, StdioServerInfo, StreamableHttpServerInfo, ToolConnectionError, ToolInvocationError
from mcpbridge.client.connection.dispatcher import Dispatcher
from mcpbridge.client.transports.events import EventFilter
from mcpbridge.client.transports.reader import MessageReader
from mcpbridge.core.redaction import remember_secret
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.schema.mending import mend_schema
from mcpbridge.core.schema.validation import Validator
from mcpbridge.protocol.errors import RemoteError
from tests.support.mirror_server import define
from tests.support.processes import ROOT


@pytest.fixture(params=["stdio", "json", "stream", "sse"])
def scripted(request, connect, web):
    """Connects to a server that answers each tool or method with a raw line, in which $ID is the request's id."""

    def start(script, **options):
        def intercept(handler, message):
            line = script.get(message.get("params", {}).get("name") or message.get("method"))
            return line and handler.answer(line.replace("$ID", str(message["id"])).encode().replace(b"\\xff", b"\xff"))

        if request.param == "stdio":
            lines = json.dumps({key: line + "\n" for key, line in script.items()})
            endpoint = StdioServerInfo(sys.executable, ["-S", ROOT / "tests/support/scripted_server.py", lines])
        else:
            url = web(request.param, intercept, tools=[define(name) for name in script if "/" not in name])
            endpoint = SSEServerInfo(url) if request.param == "sse" else StreamableHttpServerInfo(url)
        return connect(endpoint, name="s", invocation_timeout=10, **options)

    return start


def answer(result):
    return f'{{"jsonrpc":"2.0","id":$ID,"result":{result if isinstance(result, str) else json.dumps(result)}}}'


def text(value):
    return answer(f'{{"content":[{{"type":"text","text":"{value}"}}]}}')


def ask(tools, method, **params):
    return run_blocking(tools.request(method, params))


def listing(tools, method):
    async def fetch():
        return await (await tools.connection.session()).list_all(method)

    return run_blocking(fetch(), tools.connection.loop)


READABLE = {
    "half_an_emoji": (text("done \\ud83c"), "done \ufffd"),
    "whole_emoji_beside_half": (text("\\ud83c\\udf89\\udf89"), "\U0001f389\ufffd"),
    "half_in_a_key": (answer('{"structuredContent":{"\\ud83c":1}}'), {"\ufffd": 1}),
    "latin_1": (text("caf\\xff"), "caf\ufffd"),
    "bom": ("\ufeff" + text("marked"), "marked"),
    "raw_tab": (text("a\tb"), "a\tb"),
    "noise_first": ("Loading {the} model... " + text("heard"), "heard"),
    "cut_log_first": ('{"level":"info","id":' + text("heard"), "heard"),
    "structured_alone": (answer({"structuredContent": {"stock": 4}}), {"stock": 4}),
    "null_error": (text("fine")[:-1] + ',"error":null}', "fine"),
    "quoted_id": (text("fine").replace("$ID", '"$ID"'), "fine"),
    "no_version": (text("fine").replace('"jsonrpc":"2.0",', ""), "fine"),
    "batch": (f'[{{"jsonrpc":"2.0","method":"notifications/message","params":{{}}}},{text("last")}]', "last"),
    "lone_block": (answer({"content": {"text": 7}, "isError": None}), "7"),
}
UNREADABLE = {
    "null_result": ('{"jsonrpc":"2.0","id":$ID,"result":null,"error":{"code":7,"message":"no stock"}}', "no stock"),
    "error_as_text": ('{"jsonrpc":"2.0","id":$ID,"error":"half \\ud83c"}', "half \ufffd"),
    "cut": (answer('{"content":[{"type":"te'), "not a valid JSON-RPC message"),
    "number": (answer("7"), "not a valid JSON-RPC message"),
    "deep": (answer("[" * 5000 + "]" * 5000), "not a valid JSON-RPC message"),
    "large": (text("x" * 30_000), "over the limit of 20000 bytes"),
    "content_as_text": (answer({"content": "text"}), "content must be a list of objects"),
    "empty_image": (answer({"content": [{"type": "image"}]}), "data in a block of type image must be text"),
    "odd_request": (answer({"resultType": "input_required", "inputRequests": {"a": 1}}), "inputRequests must be"),
}


def test_an_answer_with_a_plain_meaning_arrives(scripted):
    tools = scripted({name: line for name, (line, _) in READABLE.items()})
    assert {name: tools[name].invoke() for name in READABLE} == {name: value for name, (_, value) in READABLE.items()}


def test_any_other_fails_only_its_call_and_says_why(scripted, subtests):
    script = {name: line for name, (line, _) in UNREADABLE.items()}
    tools = scripted({**script, "good": text("fine")}, max_message_bytes=20_000, eager_connect=True)
    session = tools.connection.live
    for name, (_, cause) in UNREADABLE.items():
        with subtests.test(name), pytest.raises(ToolInvocationError, match=cause) as failure:
            tools[name].invoke()
        assert not isinstance(failure.value, ToolConnectionError)
    assert tools["good"].invoke() == "fine" and tools.connection.live is session


def test_what_we_do_not_know_arrives_whole(scripted):
    capabilities = {"tools": {"sorted": True}, "extensions": {"example.com/x": {"v": None}}, "telepathy": {}}
    tool = define("clip", costHint=3, annotations={"cheap": None}, execution={"x": 1}, _meta={"a": None})
    blocks = [{"type": "video", "uri": "media://1", "title": 5}, {"type": "text", "text": "a", "language": "en"}]
    result = {"content": blocks, "cursor": None, "_meta": {"example.com/cost": 2}}
    remember_secret("a-made-up-password")
    error = {"code": -31999, "message": "Not a-made-up-password", "data": [{"tried": ["a-made-up-password"]}, None]}
    tools = scripted(
        {
            "initialize": answer({"protocolVersion": "2025-06-18", "capabilities": capabilities}),
            "tools/list": answer({"tools": [tool], "ttlMs": 1500}),
            "clip": answer(result),
            "spend": f'{{"jsonrpc":"2.0","id":$ID,"error":{json.dumps(error)}}}',
        }
    )
    assert ask(tools, "tools/call", name="clip") == result
    assert tools.connection.live.capabilities == capabilities
    listed = listing(tools, "tools/list")
    assert (listed, listed.ttl_ms, listed.warnings) == ([tool], 1500, [])
    with pytest.raises(RemoteError) as raised:
        ask(tools, "tools/call", name="spend")
    assert (raised.value.code, raised.value.reason) == (-31999, "Not ***")
    assert raised.value.data == [{"tried": ["***"]}, None]


def test_a_bad_definition_costs_only_itself(scripted):
    slips = {"type": "object", "required": None, "properties": {"a": {"type": "string", "required": False}}}
    definitions = [
        define("slips", inputSchema=slips, description=None, annotations=[]),
        define("php", inputSchema={"type": "object", "properties": []}),
        define("rows", outputSchema={"type": "array"}),
        {"name": "bare"},
        define("text", inputSchema={"type": "string"}),
        {"description": "nameless"},
        7,
    ]
    hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": True, "resources": [], "prompts": {}}}
    prompts = [{"name": "bad", "arguments": ["topic"]}, {"name": "good", "arguments": None}]
    tools = scripted(
        {
            "initialize": answer(hello),
            "tools/list": answer({"tools": definitions, "nextCursor": None}),
            "resources/list": answer({"resources": [{"name": "lost"}, {"uri": "a://b", "size": "big"}]}),
            "prompts/list": answer({"prompts": prompts}),
            "rows": text("[]"),
        }
    )
    assert [each.name for each in tools] == ["slips", "php", "rows", "bare"]
    assert tools["slips"].parameters == {"type": "object", "properties": {"a": {"type": "string"}}}
    assert tools["rows"].invoke() == "[]"
    assert [each.uri for each in tools.resources] == ["a://b"]
    assert [each.name for each in tools.prompts] == ["good"]
    assert [warning.partition(":")[0] for warning in tools.catalog.warnings] == [
        "Ignored the outputSchema of 'rows'",
        *("Skipped the tool 'text'", "Skipped the tool None", "Skipped the tool 7"),
        *("Skipped the resource 'lost'", "Skipped the prompt 'bad'"),
    ]


def test_a_type_by_another_name_is_mended_and_a_bad_output_schema_costs_only_itself(connect, mirror):
    properties = {"n": {"type": "int"}, "type": {"type": "STRING"}, "x": {"type": "any"}}
    odd = define("odd", inputSchema={"properties": properties}, outputSchema={"type": "object", "required": "a"})
    tools = connect(StdioServerInfo(**mirror(tools=[odd])))
    assert tools["odd"].parameters["properties"] == {"n": {"type": "integer"}, "type": {"type": "string"}, "x": {}}
    assert (tools["odd"].output_schema, tools["odd"].invoke(n=1)) == (None, "odd")
    assert tools.catalog.warnings[0].startswith("Ignored the outputSchema of 'odd': it is not a valid")


def test_a_hint_that_is_spelled_another_way_still_counts(connect, mirror):
    hints = {"readOnlyHint": "true", "destructiveHint": 0, "idempotentHint": "perhaps"}
    tools = connect(StdioServerInfo(**mirror(tools=[define("peek", annotations=hints)])), read_only=True)
    assert tools["peek"].annotations == {"readOnlyHint": True, "destructiveHint": False}


def test_a_listing_holds_for_the_least_time_that_a_page_gives(connect, web):
    def pages(handler, message):
        if message.get("method") == "tools/list":
            cursor = message.get("params", {}).get("cursor", "first")
            page = {"first": {"ttlMs": 900, "nextCursor": "b"}, "b": {"ttlMs": 40, "nextCursor": "c"}, "c": {}}[cursor]
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": {"tools": [define(cursor)], **page}}
            return handler.answer(json.dumps(reply).encode())
        return False

    listed = listing(connect(StreamableHttpServerInfo(web(intercept=pages))), "tools/list")
    assert (len(listed), listed.ttl_ms) == (3, 40)
    assert listing(connect(StreamableHttpServerInfo(web())), "tools/list").ttl_ms is None


def test_a_server_that_exits_unless_initialize_comes_first_is_started_again(connect, mirror):
    assert connect(StdioServerInfo(**mirror(strict=True, tools=[define("peek")])))["peek"].invoke() == "peek"


def test_messages_that_a_server_quotes_in_a_log_on_stdout_are_not_taken_for_new_ones():
    async def on_request(method, params):
        asked.append(method)
        return {"roots": []}

    async def main():
        dispatcher = Dispatcher(on_request, None, None)
        dispatcher.transport = SimpleNamespace(send=lambda *_: None, forget=lambda _: None)
        read = MessageReader("s", 1000, dispatcher.receive, dispatcher.fail).read
        call = asyncio.create_task(dispatcher.request("tools/call", {}))
        read(b'got {"jsonrpc":"2.0","id":7,"method":"tools/call"}')
        read(b'sending {"jsonrpc":"2.0","id":1,"method":"roots/list"}')
        read(b'50%...{"jsonrpc":"2.0","id":1,"method":"roots/list"}')
        await asyncio.sleep(0)
        read(b'got {"jsonrpc":"2.0","id":1,"result":{"roots":[]}}')
        read(b'99%...{"jsonrpc":"2.0","id":1,"result":{"content":[]}}')
        return await call

    asked = []
    assert asyncio.run(main()) == {"content": []} and asked == ["roots/list"]


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_a_compressed_answer_is_read_and_counts_at_its_unpacked_size(connect, web, kind):
    def packed(handler, message):
        if message.get("method") == "tools/call":
            body = text("\\ud83c" + "x" * message["params"]["arguments"]["size"]).replace("$ID", str(message["id"]))
            body = body if "json" in kind else f"data: {body}\n\n"
            return handler.reply(200, gzip.compress(body.encode()), kind, {"Content-Encoding": "gzip"})
        return False

    seen = connect(StreamableHttpServerInfo(web(intercept=packed)), max_message_bytes=5000)["seen"]
    assert seen.invoke(size=2) == "\ufffdxx"
    with pytest.raises(ToolInvocationError, match="over the limit of 5000 bytes"):
        seen.invoke(size=500_000)


@pytest.mark.parametrize("chunk_size", [1, 700, 100_000])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_events_are_read_however_they_are_cut_and_spelled(newline, chunk_size):
    large, small = "x" * 5000, {"jsonrpc": "2.0", "id": 4, "result": {"a": "x" * 1800}}
    events = [
        "\ufeffid: 9\nretry: 50\n: a comment",
        "data: " + json.dumps({"jsonrpc": "2.0", "id": 1, "result": large}),
        "data: " + json.dumps({"result": large, "jsonrpc": "2.0", "id": "two"}),
        "data: " + json.dumps({"jsonrpc": "2.0", "id": 3, "method": "elicitation/create", "params": large}),
        "event: ping\ndata: 12:00",
        "\n".join(f"data:{line}" for line in json.dumps(small, indent=1).splitlines()),
        'data: {"jsonrpc":"2.0","id":5,"result":{}}',  # with no blank line after it
    ]
    sent, taken, failed = "\n\n".join(events).replace("\n", newline).encode(), [], {}
    events = EventFilter(MessageReader("s", 2000, taken.append, failed.__setitem__), None)
    left = b"".join(events.feed(sent[start : start + chunk_size]) for start in range(0, len(sent), chunk_size))
    assert left + events.finish() == b"id: 9\nretry: 50\n\n"
    assert taken == [{"id": 4, "result": small["result"]}, {"id": 5, "result": {}}]
    assert list(failed) == [1, "two"]


def test_slips_are_mended_at_any_depth_and_data_is_left_alone():
    data = {"default": {"required": None, "properties": []}, "const": None}
    inner = {"properties": {"required": {"required": True, "description": None}, "b": []}, "required": ["b", "b"]}
    assert mend_schema({"properties": {"rows": {"items": inner, **data}}}) == {
        "properties": {
            "rows": {"items": {"properties": {"required": {}, "b": {}}, "required": ["b", "required"]}, **data}
        }
    }


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"word": {"type": "string", "pattern": r"^\w+$"}}},
        {"properties": {"word": {"type": "string", "not": {"pattern": r"\W"}}}},
        {"properties": {"word": {"oneOf": [{"type": "string", "pattern": r"^\w+$"}, {"type": "null"}]}}},
    ],
)
def test_patterns_can_be_left_to_the_server_while_the_rest_is_checked(schema):
    assert not Validator(schema).accepts({"word": "café"})
    assert Validator(schema, check_patterns=False).accepts({"word": "café"})
    assert not Validator(schema, check_patterns=False).accepts({"word": 7})
