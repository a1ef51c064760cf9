"""Differences that comparing real servers with and without the gateway has shown, each kept from coming back."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.mirror_server import define
from tests.support.processes import CLI, eventually, run
from tests.support.wire import CLIENT, HTTP, INITIALIZE, failed, text

pytestmark = pytest.mark.slow

TEE = str(Path(__file__).parents[1] / "interop" / "transparency" / "tee.py")
ASKING = str(Path(__file__).parents[1] / "support" / "asking_server.py")
CLOSED = {"type": "object", "properties": {"n": {"type": "integer"}, "m": {}}, "additionalProperties": False}


@pytest.fixture
def overheard(mirror, tmp_path):
    """A mirror's config, and a function that gives the params of all that it was sent with one method."""
    log = tmp_path / "server.log"

    def sent(method):
        lines = [line for line in log.read_text(encoding="utf-8").splitlines() if line.startswith("client ")]
        messages = [json.loads(line.removeprefix("client ")) for line in lines]
        return [each.get("params") for each in messages if each.get("method") == method]

    def make(**script):
        entry = mirror(**script)
        teed = {"command": sys.executable, "args": [TEE, str(log), entry["command"], *entry["args"]]}
        return {"mcpServers": {"a": teed}}, sent

    return make


@pytest.mark.parametrize("modern", [False, True])
def test_a_server_is_told_who_calls(serve, overheard, modern):
    config, sent = overheard()
    serve(config, modern=modern).call("a__seen")
    assert sent("initialize")[0]["clientInfo"] == CLIENT
    assert sent("server/discover")[0]["_meta"]["io.modelcontextprotocol/clientInfo"] == CLIENT


@pytest.mark.parametrize("fast_path", [False, True])
def test_a_server_is_told_why_a_call_was_cancelled(serve, overheard, fast_path):
    config, sent = overheard()
    wire = serve(config)
    wire.call("a__seen") if fast_path else wire.tools()
    request_id = wire.send("tools/call", name="a__work", arguments={"seconds": 30})
    assert eventually(lambda: any(each["name"] == "work" for each in sent("tools/call")))
    wire.write({"method": "notifications/cancelled", "params": {"requestId": request_id, "reason": "Stop pressed."}})
    assert eventually(lambda: [each["reason"] for each in sent("notifications/cancelled")] == ["Stop pressed."])


def test_a_completion_passes_whole(serve, overheard):
    result = {"completion": {"values": ["Oslo"]}, "source": "atlas", "_meta": {"example.com/cost": 2}}
    replies = {"prompts/list": {"result": {"prompts": [{"name": "trip"}]}}, "completion/complete": {"result": result}}
    config, sent = overheard(hello={"capabilities": {"prompts": {}, "completions": {}}}, replies=replies)
    params = {"argument": {"name": "city", "value": "O", "cursor": 1}, "_meta": {"baggage": "team=blue"}}
    reply = serve(config).request("completion/complete", ref={"type": "ref/prompt", "name": "a__trip"}, **params)
    assert reply["result"] == result
    (arrived,) = sent("completion/complete")
    del arrived["_meta"]["progressToken"]
    assert arrived == {"ref": {"type": "ref/prompt", "name": "trip"}, **params}


def test_a_server_judges_its_own_arguments(serve, overheard):
    config, sent = overheard(tools=[define("count", inputSchema=CLOSED)])
    wire = serve(config)
    given = [{"n": 1, "undeclared": True}, {"n": "one"}, {"n": "2"}]
    assert [text(wire.call("a__count", **each)) for each in given] == ["count"] * 3
    assert [each["arguments"] for each in sent("tools/call")] == [*given[:2], {"n": 2}]


def test_a_tool_with_a_fixed_argument_is_held_to_its_schema(serve, overheard):
    config, sent = overheard(tools=[define("count", inputSchema=CLOSED)])
    config["mcpServers"]["a"]["fixed_arguments"] = {"count": {"m": 1}}
    assert "Invalid arguments" in text(serve(config).call("a__count", M=2))
    assert sent("tools/call") == []


@pytest.mark.slow
def test_a_locked_server_is_held_to_its_schema_and_meets_the_name_that_locked_it(serve, overheard, tmp_path):
    config, sent = overheard(tools=[define("count", inputSchema=CLOSED)])
    (path := tmp_path / "locked.json").write_text(json.dumps(config))
    assert run(*CLI, "lock", path).returncode == 0
    wire = serve(path)
    assert failed(wire.call("a__count", n="one")) and not failed(wire.call("a__count", n=1))
    assert [each["arguments"] for each in sent("tools/call")] == [{"n": 1}]
    assert {each["clientInfo"]["name"] for each in sent("initialize")} == {"mcpbridge"}


def test_servers_that_start_within_the_handshake_are_not_announced(serve, mirror):
    late = mirror()
    source = "import runpy, sys, time; time.sleep(0.3); del sys.argv[0]; runpy.run_path(sys.argv[0], {}, '__main__')"
    late["args"] = ["-c", source, *late["args"]]
    wire = serve({"mcpServers": {"a": mirror(), "b": late}})
    assert {"a__seen", "b__seen"} <= wire.tools().keys()
    wire.call("a__seen")
    assert wire.heard == []


def test_over_http_a_callers_refusal_goes_to_the_server_that_asked(served):
    url = served.start({"a": {"command": sys.executable, "args": [ASKING]}}).url + "/mcp"
    opened = HTTP.post(url, json={**INITIALIZE, "params": {**INITIALIZE["params"], "capabilities": {"sampling": {}}}})
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    HTTP.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=session)
    question = {"id": "q", "method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}}
    params = {"name": "a__send", "arguments": {"messages": [question]}}
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
    refusal = {"code": -1, "message": "The user said no.", "data": {"by": "user"}}
    with HTTP.stream("POST", url, json=call, headers=session) as stream:
        events = (json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line.startswith("data: {"))
        HTTP.post(url, json={"jsonrpc": "2.0", "id": next(events)["id"], "error": refusal}, headers=session)
        (reply,) = events
    assert reply["result"]["structuredContent"] == {"answers": [{"error": refusal}]}
