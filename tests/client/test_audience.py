"""What a server learns of who is calling, and how its requests and notifications reach them."""

import asyncio
import json
import sys

import pytest

from mcpbridge import Context, MCPToolset, StdioServerInfo, StreamableHttpServerInfo, ToolTimeoutError, from_dict
from mcpbridge.client.connection import roots
from mcpbridge.core.callers import Audience, Channel
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.replay import Replay
from mcpbridge.protocol.errors import RemoteError
from tests.support.mirrors import UI
from tests.support.peers import node_program
from tests.support.processes import ROOT, eventually

ASKING = StdioServerInfo(sys.executable, ["-S", ROOT / "tests/support/asking_server.py"])
FORM = {"message": "Name?", "requestedSchema": {"type": "object"}, "layout": "wide", "_meta": {"a": None}}


class Person(Channel):
    log_level = "debug"
    wants_progress = True

    def __init__(self, *, modern=False, thinks=0, **capabilities):
        self.capabilities, self.thinks, self.session = capabilities, thinks, self
        self.replay = Replay() if modern else None
        self.roots, self.asked, self.heard = [{"uri": "file:///a"}], [], []

    def relay(self, method, params):
        self.heard.append((method, params))

    def reply(self, question):
        self.asked.append(question)
        if question.method == "sampling/createMessage":
            raise RemoteError("The caller refused.", -1, {"why": "cost"}, "User rejected")
        return {"roots": self.roots} if question.method == "roots/list" else {"action": "accept", "mood": None}

    async def ask(self, question):
        await asyncio.sleep(self.thinks)
        return self.reply(question)


class Sole(Audience):
    def __init__(self, person, delay=0):
        self.person, self.delay, self.listeners = person, delay, []

    async def sole_caller(self):
        await asyncio.sleep(self.delay)
        return self.person

    def on_roots_changed(self, listener):
        self.listeners.append(listener)
        return lambda: self.listeners.remove(listener)


@pytest.fixture
def served(connect):
    def make(endpoint, audience, **options):
        tools = connect(endpoint, **options)
        tools.connection.options.audience = audience
        return tools

    return make


async def call_async(tools, name, person, **arguments):
    """As a server would: for a 2026-07-28 caller, again with the answers."""
    while True:
        try:
            return await tools.request("tools/call", {"name": name, "arguments": arguments}, Context(channel=person))
        except InputRequired as required:
            person.replay.fresh = {key: person.reply(each) for key, each in required.questions.items()}


def call(tools, name, person, **arguments):
    return asyncio.run(call_async(tools, name, person, **arguments))


def seen(tools, person):
    return json.loads(call(tools, "seen", person)["content"][0]["text"])


def test_a_server_knows_the_one_caller_and_has_its_roots_at_all_times(served, mirror):
    person = Person(roots={"listChanged": True, "future": 1})
    person.extensions, person.meta = {**UI, "experimental": {"x": {}}}, {"baggage": "team=blue", "traceparent": "?"}
    tools = served(StdioServerInfo(**mirror()), audience := Sole(person))
    assert eventually(lambda: seen(tools, person)["roots"] == person.roots)
    assert seen(tools, person)["capabilities"] == {**person.capabilities, **person.extensions}
    assert seen(tools, person)["params"]["_meta"].items() >= person.meta.items()
    person.roots = [{"uri": "file:///b", "colour": "red"}]
    audience.listeners[0]()
    assert eventually(lambda: len(person.asked) == 2) and eventually(
        lambda: seen(tools, person)["roots"] == person.roots
    )
    tools.close()
    assert audience.listeners == []


def test_the_wait_for_the_caller_is_not_the_servers_time(served, web):
    person = Person()
    tools = served(StreamableHttpServerInfo(web()), Sole(person, delay=1.1), connection_timeout=1)
    assert seen(tools, person)["capabilities"] == {}


def test_a_shared_server_is_told_of_all_that_some_caller_may_do_and_gets_no_roots_outside_a_call(served, mirror):
    tools = served(StdioServerInfo(**mirror()), Audience())
    told = seen(tools, Channel())
    assert told["capabilities"].keys() == {"elicitation", "sampling", "roots", "extensions"}
    assert told["capabilities"]["extensions"] == UI["extensions"] and told["roots"] is None


@pytest.mark.parametrize("is_sole", [True, False])
def test_a_2026_07_28_server_is_told_of_each_calls_own_caller(served, web, is_sole):
    def modern(handler, message):
        told[message["method"]] = message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"]
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {}, "tools": [], "content": []}
        return handler.answer(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode())

    told, person = {}, Person(elicitation={"url": {}})
    person.extensions = {"extensions": {"example.com/x": {}}}
    tools = served(StreamableHttpServerInfo(web(intercept=modern)), Sole(person) if is_sole else Audience())
    call(tools, "any", person)
    assert told["tools/call"] == {**person.capabilities, **person.extensions}
    assert told["server/discover"] == told["tools/list"]
    assert told["tools/list"]["extensions"] == (person.extensions if is_sole else UI)["extensions"]


@pytest.mark.parametrize("kind", ["sole", "sole modern", "shared"])
def test_requests_answers_and_notifications_arrive_whole(served, kind):
    person = Person(modern="modern" in kind, elicitation={})
    tools = served(ASKING, Audience() if kind == "shared" else Sole(person))
    form, done = {**FORM, "elicitationId": "e1"}, {"elicitationId": "e1", "outcome": "ok"}
    log, step = {"level": "info", "data": None, "_meta": {"a": 1}}, {"progress": 1, "eta": 9}
    messages = [
        {"method": "notifications/progress", "params": step},
        {"method": "notifications/message", "params": log},
        {"id": "q", "method": "elicitation/create", "params": form},
        {"method": "notifications/elicitation/complete", "params": done},
    ]
    result = call(tools, "send", person, messages=messages)
    assert result["structuredContent"]["answers"] == [{"result": {"action": "accept", "mood": None}}]
    assert [each.params for each in person.asked] == [form]
    del person.heard[0][1]["progressToken"]
    assert [params for _, params in person.heard] == [step, log, done]


def test_the_one_callers_own_errors_and_methods_pass(served):
    person = Person(sampling={})
    messages = [{"id": 1, "method": "sampling/createMessage"}, {"id": 2, "method": "example/pick"}]
    result = call(served(ASKING, Sole(person)), "send", person, messages=messages)
    assert result["structuredContent"]["answers"] == [
        {"error": {"code": -1, "message": "User rejected", "data": {"why": "cost"}}},
        {"result": {"action": "accept", "mood": None}},
    ]


def test_the_one_caller_is_asked_by_many_calls_at_once_and_may_think_past_the_timeout(served):
    class Gatherer(Person):
        async def ask(self, question):
            await everyone.wait()
            return await super().ask(question)

    async def main():
        messages = [[{"id": number, "method": "elicitation/create", "params": FORM}] for number in range(5)]
        return await asyncio.gather(*(call_async(tools, "send", person, messages=each) for each in messages))

    everyone, person = asyncio.Barrier(5), Gatherer(thinks=0.7, elicitation={})
    tools = served(ASKING, Sole(person), invocation_timeout=0.5)
    assert all("result" in each["structuredContent"]["answers"][0] for each in asyncio.run(main()))


def test_a_2026_07_28_callers_roots_reach_an_older_server_before_the_call_does(served, mirror, monkeypatch):
    person = Person(modern=True, roots={})
    tools = served(StdioServerInfo(**mirror()), Sole(person))
    tools.warm_up()
    assert seen(tools, person)["roots"] == person.roots
    person.roots = [{"uri": "file:///b"}]
    assert seen(tools, person)["roots"] != person.roots and len(person.asked) == 1
    monkeypatch.setattr(roots, "_FRESH_SECONDS", 0)
    assert seen(tools, person)["roots"] == person.roots


@pytest.mark.interop
@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize("is_warm", [False, True])
def test_the_filesystem_server_gets_its_folders_from_the_one_caller(served, tmp_path, modern, is_warm):
    def read():
        return call(tools, "read_text_file", person, path=str(tmp_path / "note"))["content"][0]["text"]

    (tmp_path / "note").write_text("tea")
    person = Person(modern=modern, roots={})
    person.roots = [{"uri": tmp_path.as_uri()}]
    program, *arguments = node_program("server-filesystem")
    tools = served(StdioServerInfo(program, arguments), Sole(person))
    if is_warm:
        tools.warm_up()
    assert read() == "tea" if modern else eventually(lambda: read() == "tea")


def test_progress_extends_a_timeout_only_when_that_is_asked_for(connect):
    steps = [{"method": "notifications/progress", "params": {"progress": number}} for number in range(8)]
    with pytest.raises(ToolTimeoutError, match=r"after 0\.5 s and .* raise invocation_timeout"):
        connect(ASKING, invocation_timeout=0.5, progress_callback=lambda *_: None)["send"].invoke(
            messages=steps, pause=0.1
        )
    patient = connect(ASKING, invocation_timeout=0.5, progress_extends_timeout=True)
    assert patient["send"].invoke(messages=steps, pause=0.1) == {"answers": []}
    with pytest.raises(ToolTimeoutError, match=r"0\.5 s without an answer or progress.* raise invocation_timeout"):
        patient["send"].invoke(messages=steps, pause=5)
    assert from_dict(patient.to_dict()).progress_extends_timeout
    assert "progress_extends_timeout" not in MCPToolset(ASKING).to_dict()["data"]
