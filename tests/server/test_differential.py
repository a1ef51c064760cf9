"""The same seeded traffic, good and bad, gets the same answers from our fast path and from the SDK's stock one."""

import json
import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from mcpbridge import load_toolset
from mcpbridge.server.fast_path import FastPath
from tests.support import workshop
from tests.support.processes import CLI
from tests.support.serving import serving
from tests.support.wire import CLIENT, HTTP, Wire, envelope, text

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
    for method in ("tools/list", "prompts/list", "resources/list", "ping", "no/such"):
        same(pair, lambda wire, method=method: wire.request(method))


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


@pytest.mark.parametrize("modern", [False, True], ids=["old", "new"])
def test_seeded_calls_get_the_same_answers_over_http(modern, monkeypatch):
    def transcript():
        with serving(load_toolset(workshop.__file__)) as url:
            headers = {"MCP-Protocol-Version": "2026-07-28" if modern else "2025-11-25"}
            if not modern:
                hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}
                opened = HTTP.post(
                    f"{url}/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
                )
                headers["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
            for message in requests(2, modern, 150):
                routing = {"Mcp-Method": "tools/call", "Mcp-Name": ascii(message["params"].get("name")).strip("'")}
                response = HTTP.post(f"{url}/mcp", json=message, headers={**headers, **routing})
                lines = [each.removeprefix("data: ") for each in response.text.split("\r\n") if "{" in each]
                yield response.status_code, [json.loads(each) for each in lines]

    async def noting(*arguments):
        taken.append(arguments)
        return await answer(*arguments)

    answer, taken = FastPath.answer, []
    monkeypatch.setattr(FastPath, "answer", noting)
    ours = list(transcript())
    monkeypatch.setattr(FastPath, "admit", lambda *_: None)
    assert ours == list(transcript())
    assert len(taken) > 80
