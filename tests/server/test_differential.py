"""The same seeded traffic, good and bad, gets the same answers from our fast path and from the SDK's stock one."""

import json
import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from opentelemetry import propagate

from mcpbridge import Context, MCPToolset, StreamableHttpServerInfo, Timeout, TokenAuth, Tool, load_toolset, tool
from mcpbridge.server.fast_path import FastPath
from tests.support import workshop
from tests.support.processes import CLI
from tests.support.serving import serving
from tests.support.versions import needs
from tests.support.wire import CLIENT, HTTP, Wire, envelope, events_of, open_session, text

STOCK = [sys.executable, Path(__file__).with_name("stock_server.py"), workshop.__file__]
CAPABILITIES = {"elicitation": {}}
VALUES = [1, -7, "2", "text", "é😀", None, True, 1.5, 10**30, [], [1], {}, {"a": 1}, ""]
GOOD = {
    "add": {"a": 1, "b": 2},
    "echo": {"text": "hi"},
    "big": {"size": 3},
    "spell": {"word": "ab"},
    **{name: {} for name in ("fail", "unsendable", "everything", "work", "nope")},
}


def requests(seed, modern, count):
    dice = random.Random(seed)
    for number in range(count):
        name = dice.choice(list(GOOD))
        meta = envelope(CAPABILITIES) if modern else {}
        params = {"name": name, "arguments": dict(GOOD[name]), "_meta": meta}
        message = {"jsonrpc": "2.0", "id": dice.choice([number + 100, f"id-{number}"]), "method": "tools/call"}
        if dice.random() < 0.3:
            meta["progressToken"] = dice.choice([number, "token"])
        if dice.random() < 0.6:
            places = [
                (params["arguments"], [*GOOD[name], "extra"]),
                (params, [*params, "task", "requestState", "inputResponses", "extra"]),
                (meta, [*envelope(), "progressToken", "io.modelcontextprotocol/logLevel", "traceparent", "x/y"]),
                (message, ["jsonrpc", "extra"]),
            ]
            place, keys = dice.choice(places)
            key = dice.choice(keys)
            place.pop(key, None) if dice.random() < 0.2 else place.update({key: dice.choice([*VALUES, "error"])})
        yield {**message, "params": params}


@pytest.fixture(scope="module", params=[False, True], ids=["old", "new"])
def pair(request):
    with ExitStack() as stack:
        commands = [[*CLI, "serve", workshop.__file__], STOCK]
        wires = [stack.enter_context(Wire(command, request.param, CAPABILITIES)) for command in commands]
        for wire in wires:
            wire.call("add", a=1, b=2)  # from now on ours takes the fast path
        yield wires


def line(message):
    return json.dumps(message).encode() + b"\n"


def same(pair, conversation):
    transcripts = []
    for wire in pair:
        wire.heard.clear()
        transcripts.append((conversation(wire), list(wire.heard)))
    assert transcripts[0] == transcripts[1]
    return transcripts[0][0]


def test_the_handshake_and_listings_are_the_same(pair):
    assert pair[0].handshake == pair[1].handshake
    for method in ("tools/list", "prompts/list", "resources/list", "resources/templates/list", "ping", "no/such"):
        for params in ({}, {}, {"cursor": "x"}, {"cursor": 1}, {"_meta": {"progressToken": []}}):
            same(pair, lambda wire, method=method, params=params: wire.request(method, **params))


def test_seeded_calls_get_the_same_answers_progress_and_logs(pair):
    kinds = set()
    for message in requests(1, pair[0].modern, 500):
        reply = same(pair, lambda wire, message=message: wire.write_raw(line(message)) or wire.receive())
        kinds.add(reply["error"]["code"] if "error" in reply else reply["result"]["isError"])
    assert kinds >= {True, False, -32600, -32602}


def test_a_cancelled_call_ends_and_is_never_answered(pair):
    def cancel(wire):
        lingering = wire.send("tools/call", name="linger", arguments={"tag": "c"})
        while "began c" not in text(wire.call("events")):
            time.sleep(0.01)
        wire.write({"method": "notifications/cancelled", "params": {"requestId": str(lingering)}})
        while "ended c" not in text(reply := wire.call("events")):
            assert reply["id"] == wire.last_id
        wire.last_id = 10_000
        return wire.call("events")

    same(pair, cancel)


def test_requests_for_input_are_the_same(pair):
    def interview(wire):
        params, asked = {"name": "interview", "arguments": {"tag": "t"}}, []
        answer = {"action": "accept", "content": {"word": "yes"}}
        wire.send("tools/call", **params)
        while "content" not in (message := wire.read()).get("result", ()):
            if wire.modern:
                state = message["result"].pop("requestState")
                responses = dict.fromkeys(message["result"]["inputRequests"], answer)
                wire.send("tools/call", **params, inputResponses=responses, requestState=state)
            else:
                wire.write({"id": message["id"], "result": answer})
            asked.append(message)
        return asked, text(message)

    assert same(pair, interview)[1] == "yes+yes"


def test_a_caller_that_stops_reading_gets_every_answer_later(pair):
    def stall(wire):
        ids = [wire.send("tools/call", name="big", arguments={"size": 1_000_000}) for _ in range(50)]
        time.sleep(0.3)
        assert psutil.Process(wire.process.pid).is_running()
        return ids == sorted(reply["id"] for reply in (wire.receive() for _ in ids) if len(text(reply)) == 1_000_000)

    assert same(pair, stall)


@tool
async def whoami(context: Context) -> str:
    return f"{context.caller.name} {context.caller.client} {context.headers.get('x-request-id')}"


@tool
def trace_to_pass_on() -> dict:
    propagate.inject(carrier := {})
    return carrier


REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
BAD_HEADERS = [
    *({"Accept": each} for each in ("application/json", "text/event-stream", "*/*")),
    *({"Content-Type": each} for each in ("text/plain", "application/json; charset=utf-8", "Application/JSON")),
    *({"MCP-Protocol-Version": each} for each in ("2025-06-18", "2026-07-28", "2099-01-01", None)),
    *({"Mcp-Method": each} for each in ("tools/list", None)),
    *({"Mcp-Name": each} for each in ("echo", "=?base64?d2hlcmU=?=", "=?base64?!?=", None)),
    *({"Mcp-Param-Region": each} for each in ("us", None)),
    *({"Mcp-Session-Id": each} for each in ("unknown", None)),
    {"Authorization": "Bearer token-of-bob"},
]


class HttpCaller:
    def __init__(self, url, modern):
        self.url, self.modern, self.sent = f"{url}/mcp", modern, 0
        self.headers = {"Authorization": "Bearer token-of-ann", "Content-Type": "application/json"}
        if modern:
            self.headers["MCP-Protocol-Version"] = "2026-07-28"
        else:
            self.headers |= open_session(self.url, CAPABILITIES, self.headers)

    def message(self, method="tools/call", **params):
        meta = {"_meta": envelope(CAPABILITIES)} if self.modern else {}
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**meta, **params}}

    def stream(self, message, changes=None, twice=None):
        self.sent += 1
        name = ascii(message.get("params", {}).get("name")).strip("'")
        own = {"Mcp-Method": message.get("method"), "Mcp-Name": name, "X-Request-ID": str(self.sent)}
        headers = [(key, each) for key, each in {**self.headers, **own, **(changes or {})}.items() if each is not None]
        headers += [header for header in headers if header[0] == twice]
        return HTTP.stream("POST", self.url, content=json.dumps(message), headers=headers)

    def post(self, *arguments, **options):
        with self.stream(*arguments, **options) as response:
            return response.status_code, list(events_of(response))


@pytest.fixture(scope="module")
def guarded():
    """Tokens and middleware, in front of local tools and of the same ones on another server."""
    local = [
        whoami,
        trace_to_pass_on,
        Tool("where", "", REGION, lambda region: region),
        load_toolset(workshop.__file__),
    ]
    with pytest.MonkeyPatch.context() as patch, serving(load_toolset(workshop.__file__)) as behind:
        patch.setenv("ANN", "token-of-ann")
        patch.setenv("BOB", "token-of-bob")
        remote = MCPToolset(StreamableHttpServerInfo(f"{behind}/mcp"), prefix="far")
        with serving([*local, remote], auth=[TokenAuth("ANN"), TokenAuth("BOB")], middlewares=[Timeout(30)]) as url:
            yield url


@pytest.fixture(params=[False, True], ids=["old", "new"])
def on_both_paths(request, guarded, monkeypatch):
    """Holds a conversation over HTTP twice. Gives what it returned, and how many requests the fast path took."""

    def compare(conversation):
        async def noting(*arguments):
            taken.append(arguments)
            return await answer(*arguments)

        answer, taken = FastPath.answer, []
        monkeypatch.setattr(FastPath, "answer", noting)
        ours = conversation(HttpCaller(guarded, request.param))
        monkeypatch.setattr(FastPath, "admit", lambda *_: None)
        assert ours == conversation(HttpCaller(guarded, request.param))
        return ours, len(taken)

    return compare


def test_seeded_calls_get_the_same_answers_over_http(on_both_paths):
    def conversation(caller):
        messages = list(requests(2, caller.modern, 120))
        for message in messages[::3]:
            if message["params"].get("name") in list(GOOD):
                message["params"]["name"] = f"far__{message['params']['name']}"
        return [caller.post(message) for message in messages]

    replies, taken = on_both_paths(conversation)
    assert taken > 70
    assert {each.get("method") for _, events in replies for each in events} >= {"notifications/progress"}


def test_headers_are_judged_the_same(on_both_paths):
    def conversation(caller):
        where, region = caller.message(name="where", arguments={"region": "eu"}), {"Mcp-Param-Region": "eu"}
        replies = [caller.post(caller.message(name="whoami")) for _ in range(2)]
        replies += [caller.post(where, {**region, **changes}) for changes in [{}, *BAD_HEADERS]]
        replies += [caller.post(where, region, twice=name) for name in ("Mcp-Name", "Mcp-Param-Region", "X-Request-ID")]
        return replies + [caller.post(caller.message("tools/list"), changes) for changes in ({}, {"Mcp-Method": "x"})]

    replies, taken = on_both_paths(conversation)
    assert [text(events[0]) for _, events in replies[:3]] == [
        f"ANN {CLIENT['name']} 1",
        f"ANN {CLIENT['name']} 2",
        "eu",
    ]
    assert {status for status, _ in replies} >= {200, 400, 406}
    assert taken > 6


@pytest.mark.parametrize("name", ["interview", "far__interview"])
def test_requests_for_input_are_the_same_over_http(on_both_paths, name):
    answer = {"action": "accept", "content": {"word": "yes"}}

    def by_calling_again(caller):
        seen, more = [], {}
        while True:
            _, [reply] = caller.post(caller.message(name=name, arguments={"tag": "t"}, **more))
            seen.append(reply)
            if "content" in reply["result"]:
                return seen
            responses = dict.fromkeys(reply["result"]["inputRequests"], answer)
            more = {"requestState": reply["result"].pop("requestState"), "inputResponses": responses}
            seen.append(caller.post(caller.message(name=name, arguments={"tag": "other"}, **more)))

    def on_the_stream(caller):
        seen = []
        with caller.stream(caller.message(name=name, arguments={"tag": "t"})) as response:
            for message in events_of(response):
                seen.append(message)
                if "method" in message:
                    assert caller.post({"jsonrpc": "2.0", "id": message["id"], "result": answer})[0] == 202
        return seen

    seen, taken = on_both_paths(lambda caller: (by_calling_again if caller.modern else on_the_stream)(caller))
    assert text(seen[-1]) == "yes+yes"
    assert taken >= sum("method" not in each for each in seen)


def test_a_missing_capability_is_refused_the_same_over_http(on_both_paths):
    (status, [reply]), taken = on_both_paths(lambda caller: caller.post(caller.message(name="consult")))
    assert (status, taken) == (400 if "error" in reply else 200, 1)


@needs("opentelemetry-api", "1.40", "drops the trace on the SDK's path when nothing records it")
def test_a_callers_trace_is_carried_on_the_same(on_both_paths):
    parent = f"00-{'a' * 32}-{'b' * 16}-01"

    def conversation(caller):
        results = []
        for trace in ({"traceparent": parent, "baggage": "team=a"}, {"traceparent": "bad"}, {"traceparent": 1}, {}):
            message = caller.message(name="trace_to_pass_on")
            message["params"].setdefault("_meta", {}).update(trace)
            results.append(caller.post(message)[1][0]["result"]["structuredContent"])
        return results

    assert on_both_paths(conversation) == ([{"traceparent": parent}, {}, {}, {}], 4)
