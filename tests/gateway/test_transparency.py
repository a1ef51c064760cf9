"""What works between a caller and a server directly works through the gateway."""

import json

import pytest

from mcpbridge import MCPToolset, StdioServerInfo, UnknownContent, load_toolset
from tests.support.mirror_server import define
from tests.support.mirrors import UI
from tests.support.processes import eventually
from tests.support.wire import HELLO, HTTP, failed, post, text

pytestmark = pytest.mark.slow

ODD_RESULT = {
    "content": [
        {"type": "text", "text": "clip", "language": "en"},
        {"type": "video", "uri": "media://1"},
        {"type": "resource", "resource": {"uri": "data:,a", "text": "a", "etag": "7"}, "pinned": True},
    ],
    "cursor": "n",
    "_meta": {"example.com/cost": 2},
}
ODD_TOOL = {"name": "clip", "inputSchema": {"type": "object"}, "costHint": 3, "annotations": {"slowHint": True}}
ERROR = {"code": -31999, "message": "Over quota", "data": {"resets": "at noon"}}
PAGE = {"contents": [{"uri": "notes://a", "text": "A", "etag": "7"}], "_meta": {"example.com/age": 1}, "next": 2}
PROMPT = {"messages": [{"role": "user", "content": {"type": "video", "uri": "media://1"}, "cache": True}], "rev": 4}
OLD_BLOCKS = [
    {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": "https://example.com/a", "name": "a"},
    {"type": "video"},
]
SCRIPT = {
    "hello": {
        "instructions": "Pass a ticket number.",
        "capabilities": {
            "tools": {},
            "resources": {},
            "prompts": {},
            "extensions": {**UI["extensions"], "io.modelcontextprotocol/tasks": {}},
        },
    },
    "tools": [ODD_TOOL, define("spend"), define("media"), define("misread")],
    "replies": {
        "clip": {"result": ODD_RESULT},
        "spend": {"error": ERROR},
        "misread": {"error": {"code": -32700, "message": "Parse error"}},
        "media": {"result": {"content": OLD_BLOCKS}},
        "resources/list": {"result": {"resources": [{"uri": "notes://a", "name": "a", "owner": "me"}]}},
        "resources/read": {"result": PAGE},
        "prompts/list": {"result": {"prompts": [{"name": "intro", "tags": ["x"]}]}},
        "intro": {"result": PROMPT},
    },
}


def seen(wire, **params):
    return json.loads(text(wire.request("tools/call", name="a__seen", arguments={}, **params)))


def own_part(reply):
    """A result without what 2026-07-28 adds for each hop."""
    result = {key: value for key, value in reply["result"].items() if key not in ("resultType", "ttlMs", "cacheScope")}
    result.get("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None)
    return {key: value for key, value in result.items() if value != {}}


@pytest.mark.parametrize("modern", [False, True])
def test_all_that_a_server_says_reaches_the_caller(serve, mirror, modern):
    wire = serve({"mcpServers": {"a": mirror(**SCRIPT)}}, modern=modern)
    hello = wire.handshake["result"]
    own = {"io.modelcontextprotocol/tasks": {}, "mcpbridge/taskSupport": {}} if modern else {}
    assert hello["instructions"] == "Pass a ticket number."
    assert hello["capabilities"]["extensions"] == UI["extensions"] | own
    assert wire.tools()["a__clip"] == {**ODD_TOOL, "name": "a__clip"}
    for _ in range(2):  # the second takes the fast path
        assert own_part(wire.call("a__clip")) == ODD_RESULT
        assert wire.call("a__spend")["error"] == ERROR
    assert wire.request("resources/list")["result"]["resources"] == [{"uri": "notes://a", "name": "a", "owner": "me"}]
    assert own_part(wire.request("resources/read", uri="notes://a")) == PAGE
    assert wire.request("prompts/list")["result"]["prompts"] == [{"name": "a__intro", "tags": ["x"]}]
    assert own_part(wire.request("prompts/get", name="a__intro")) == PROMPT

    about_the_hop = wire.call("a__misread")["result"]
    assert about_the_hop["isError"] and about_the_hop["_meta"]["mcpbridge/error"]["code"] == -32700


def test_all_that_a_caller_says_reaches_the_server(serve, mirror):
    tasks = {"io.modelcontextprotocol/tasks": {}}
    carried = {"roots": {"listChanged": True}, "sampling": {"tools": {}}, "experimental": {"x": {}}, **UI}
    declared = {**carried, "tasks": {}, "extensions": {**UI["extensions"], **tasks}}
    wire = serve({"mcpServers": {"a": mirror()}}, capabilities=declared)
    wire.roots = [{"uri": "file:///one"}]
    assert eventually(lambda: seen(wire)["roots"] == wire.roots)
    assert seen(wire)["capabilities"] == carried

    wire.roots = [{"uri": "file:///two"}]
    wire.write({"method": "notifications/roots/list_changed"})
    assert eventually(lambda: seen(wire)["roots"] == wire.roots)

    meta = {"example.com/conversation": "c-17", "baggage": "team=blue"}
    sent = seen(wire, _meta={**meta, "progressToken": "mine"})["params"]["_meta"]
    assert sent.pop("progressToken") != "mine" and sent == meta


def test_over_http_the_handshake_has_instructions_and_the_hops_keys_stay_behind(served, mirror):
    served.start({"a": mirror(**SCRIPT)})
    assert served.request("server/discover")["result"]["instructions"] == "Pass a ticket number."
    sent = json.loads(text(served.call("a__seen")))["params"].get("_meta", {})
    assert [key for key in sent if key != "progressToken"] == []
    assert own_part(served.call("a__clip")) == ODD_RESULT


def test_an_error_keeps_its_code_behind_a_search(serve, mirror):
    result = serve({"mcpServers": {"a": mirror(**SCRIPT)}}, "--search").call("call_tool", name="a__spend")["result"]
    assert result["isError"] and result["_meta"]["mcpbridge/error"] == {"code": -31999, "data": ERROR["data"]}


@pytest.mark.parametrize("body", [{}, {"jsonrpc": "2.0", "error": ERROR}], ids=["bare", "json-rpc"])
def test_retry_after_reaches_the_caller(served, web, body):
    def busy(handler, message):
        answer = json.dumps({**body, "id": message.get("id")})
        return message.get("method") == "tools/call" and handler.reply(429, answer, headers={"Retry-After": "17"})

    reply = served.start({"a": {"url": web(intercept=busy)}}).call("a__seen")
    details = reply["error"]["data"] if body else reply["result"]["_meta"]
    assert failed(reply) and details["mcpbridge/retryAfter"] == "17"


def test_a_secret_is_masked_in_every_part_of_an_error(served, mirror):
    token = "tk-0123456789abcdef"
    blocks = [{"type": "resource", "resource": {"uri": "data:,", "text": token}}, {"type": "odd", "said": token}]
    result = {
        "isError": True,
        "content": blocks,
        "structuredContent": {"a": [token]},
        "_meta": {"b": token},
        "c": token,
    }
    reply = served.start({"a": {**mirror(replies={"seen": {"result": result}}), "env": {"API_TOKEN": token}}}).call(
        "a__seen"
    )
    assert reply["result"]["structuredContent"] == {"a": ["***"]} and token not in json.dumps(reply)


@pytest.mark.parametrize(
    ("version", "kinds"),
    [("2024-11-05", ["text", "text", "text"]), ("2025-06-18", ["audio", "resource_link", "text"])],
)
def test_an_older_caller_gets_only_the_blocks_that_it_knows(serve, mirror, version, kinds):
    blocks = serve({"mcpServers": {"a": mirror(**SCRIPT)}}, version=version).call("a__media")["result"]["content"]
    assert [block["type"] for block in blocks] == kinds and "https://example.com/a" in json.dumps(blocks[1])


def test_a_program_is_given_an_unknown_block_whole(mirror):
    with MCPToolset(StdioServerInfo(**mirror(**SCRIPT))) as tools:
        assert tools["clip"].invoke()[1] == UnknownContent({"type": "video", "uri": "media://1"})


def test_an_older_caller_is_given_an_elicitation_id(serve):
    source = """
        from mcpbridge import Context, Question
        @tool
        def sign_in(context: Context) -> str:
            params = {"mode": "url", "url": "https://example.com", "message": "Sign in."}
            return context.ask({"it": Question("elicitation/create", params)})["it"]["action"]
    """
    wire = serve(source, capabilities={"elicitation": {"url": {}}})
    wire.send("tools/call", name="sign_in")
    assert wire.read()["params"]["elicitationId"]


def test_a_batch_is_answered_only_where_its_version_was_agreed(serve):
    source = "@tool\ndef one() -> int: return 1"
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "one"}}
    batch = [
        {**call, "id": "a"},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {**call, "id": 7, "params": 3},
    ]
    old, new = serve(source, version="2025-03-26"), serve(source)
    for wire in (old, new):
        wire.write_raw(json.dumps(batch).encode() + b"\n")
    assert {each["id"]: failed(each) for each in old.read()} == {"a": False, 7: True}
    assert "2025-03-26" in new.read()["error"]["message"]


def test_a_batch_over_http(served, mirror):
    url = served.start({"a": mirror()}).url + "/mcp"
    hello = {**HELLO, "protocolVersion": "2025-03-26"}
    opened = HTTP.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert HTTP.post(url, json=[initialized], headers=session).status_code == 202

    batch = [{"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": "a__seen"}} for n in (2, 3)]
    lines = HTTP.post(url, json=batch, headers=session).text.splitlines()
    answers = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
    assert sorted(each["id"] for each in answers if not failed(each)) == [2, 3]
    assert "same id" in HTTP.post(url, json=[batch[0], batch[0]], headers=session).json()["error"]["message"]
    assert HTTP.post(url, json=batch, headers={"Mcp-Session-Id": "gone"}).status_code == 404
    assert HTTP.post(url, json=batch, headers={**session, "MCP-Protocol-Version": "2025-06-18"}).status_code == 400
    assert post(url, "tools/list").status_code == 200


def test_a_listing_is_asked_for_again_once_its_ttl_has_passed(served, web):
    listing = {"tools": [define("first")], "ttlMs": 300}
    served.start({"a": {"url": web(replies={"tools/list": {"result": listing}})}})
    assert list(served.tools()) == ["a__first"]
    listing.update(tools=[define("second")], ttlMs=60_000)
    assert eventually(lambda: list(served.tools()) == ["a__second"])
    listing["tools"] = []
    assert list(served.tools()) == ["a__second"]


def test_a_config_without_a_timeout_ends_a_call_only_for_silence(served, mirror, monkeypatch):
    monkeypatch.setattr("mcpbridge.client.options.SILENCE_SECONDS", 1.7)
    served.start({"open": mirror(), "hard": {**mirror(), "invocation_timeout": 1.2}})
    assert text(served.call("open__work", seconds=2)) == "work"
    assert "invocation_timeout" in text(served.call("hard__work", seconds=2))


def test_ten_minutes_is_the_default_in_python_too(mirror, tmp_path):
    (path := tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"a": mirror()}}))
    server = load_toolset(path).sources["a"]
    assert (server.invocation_timeout, server.progress_extends_timeout) == (600, True)
