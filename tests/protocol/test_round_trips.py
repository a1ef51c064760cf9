"""Our client against our server: every transport, both eras, directly and through a relay."""

import asyncio
import itertools
import json
import sys
import uuid
from contextlib import ExitStack
from unittest.mock import patch

import pytest

from mcpbridge import (
    Answer,
    MCPToolset,
    ResourceNotFoundError,
    SSEServerInfo,
    StdioServerInfo,
    StreamableHttpServerInfo,
    Tool,
    ToolArgumentError,
    ToolCall,
    ToolInvocationError,
    ToolInvoker,
    load_toolset,
)
from tests.support import workshop
from tests.support.processes import eventually
from tests.support.serving import serving

CROWD = 12
ERAS = {"new": "auto", "old": "legacy"}
DIRECT = [f"{transport}-{era}" for transport in ("stdio", "http", "sse") for era in ERAS]
RELAYED = [f"http-{caller}>{upstream}" for caller, upstream in itertools.product(ERAS, DIRECT[:4])]
RELAYED += ["sse-old>sse-new", "sse-new>sse-old"]
DESKTOP = ["stdio-old>http-new", "stdio-new>stdio-old"]


def routes(names):
    """Those that start a process are slow."""
    return [pytest.param(name, marks=[pytest.mark.slow] if "stdio" in name else []) for name in names]


class Person:
    """Answers every question, and notes all that it hears."""

    def __init__(self):
        self.heard = []

    def callbacks(self):
        return {
            "elicitation_callback": self.reply,
            "sampling_callback": lambda question: question.params["messages"][0]["content"]["text"] + " back",
            "roots_callback": lambda: ["/work"],
            "progress_callback": lambda *step: self.heard.append(step),
            "log_callback": lambda *entry: self.heard.append(entry),
        }

    async def reply(self, question):
        message = question.params["message"]
        self.heard.append(message)
        await asyncio.sleep(0.01)
        return Answer("decline") if message.startswith("rude") else {"word": message.upper()}


@pytest.fixture(scope="module")
def reach(tmp_path_factory):
    """Gives the endpoint and options for a route. Servers start when first needed, and last for the module."""
    with ExitStack() as stack:
        # Otherwise one route's cancelled call would keep the next route's caller from its logs and questions.
        stack.enter_context(
            patch.multiple("mcpbridge.client.connection.server_requests", _ABANDONED_SECONDS=0, _STRAY_SECONDS=0)
        )
        urls = {}

        def config_for(endpoint, protocol):
            keys = ("command", "args") if isinstance(endpoint, StdioServerInfo) else ("url",)
            entry = {key: getattr(endpoint, key) for key in keys} | {"protocol": protocol, "prefix": ""}
            path = tmp_path_factory.mktemp("gateway") / "config.json"
            path.write_text(json.dumps({"mcpServers": {"only": entry}}))
            return path

        def route(name):
            hop, _, upstream = name.partition(">")
            transport, era = hop.split("-")
            if transport == "stdio":
                target = config_for(*route(upstream)) if upstream else workshop.__file__
                return StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", target]), ERAS[era]
            if upstream not in urls:
                endpoint, protocol = route(upstream) if upstream else (None, None)
                tools = MCPToolset(endpoint, protocol=protocol) if upstream else load_toolset(workshop.__file__)
                urls[upstream] = stack.enter_context(serving(tools))
            base = urls[upstream]
            return SSEServerInfo(f"{base}/sse") if transport == "sse" else StreamableHttpServerInfo(
                f"{base}/mcp"
            ), ERAS[era]

        yield route


def check_results(tools, person):
    assert tools["add"].invoke(a=1, b=2) == 3
    assert (tools["echo"].title, tools["echo"].annotations) == ("Echo", {"readOnlyHint": True})
    assert tools["echo"].invoke(text="é\n\u2028😀") == "é\n\u2028😀"
    assert tools["add"].output_schema == workshop.add.output_schema
    assert asyncio.run(tools["everything"].call_async({})) == workshop.everything.function()
    assert tools["unsendable"].invoke() == {"number": None, "text": "half ?"}
    with pytest.raises(ToolInvocationError, match="the disk is full"):
        tools["fail"].invoke()


def check_large_messages(tools, person):
    assert tools["big"].invoke(size=8_000_000) == "x" * 8_000_000


def check_progress_and_logs(tools, person):
    assert tools["work"].invoke() == "worked"
    steps = [(step, 3, f"step {step}") for step in (1, 2, 3)]
    assert eventually(lambda: person.heard == [*steps, ("debug", "quiet"), ("error", "loud")]), person.heard
    events = ToolInvoker(tools).stream([ToolCall("1", "spell", {"word": "ab"})])
    assert [getattr(each, "message", None) or each.text for each in events] == ["a", "b", "ab"]


def check_questions(tools, person):
    assert tools["interview"].invoke(tag="t") == "T ONE+T TWO"
    assert person.heard == ["t one", "t two"]
    assert tools["interview"].invoke(tag="rude") == "decline"
    assert tools["consult"].invoke() == "Hi back in file:///work"
    tag = uuid.uuid4().hex
    assert tools["record_then_ask"].invoke(tag=tag) == "1 accept"
    assert tools["events"].invoke().count(f"recorded {tag}") == 1


def check_resources_and_prompts(tools, person):
    resources = {each.uri: each for each in tools.resources}
    assert resources["notes://index"].description == "The index."
    assert [(each.text, each.mime_type) for each in tools.read_resource("notes://index")] == [
        ("# Notes", "text/markdown")
    ]
    assert tools.read_resource("notes://by-number/7")[0].text == '{"number":7}'
    assert tools.read_resource("notes://logo")[0].blob == "AP8="
    for missing in ("notes://by-number/100", "notes://nothing"):
        with pytest.raises(ResourceNotFoundError):
            tools.read_resource(missing)
    assert resources["notes://by-number/{number}"].complete("number", "1")["values"] == ["10", "11"]
    (review,) = tools.prompts
    assert review.arguments == workshop.review.arguments
    assert tools.get_prompt("review", {"topic": "tea"}).messages[0].content.text == "Review tea; be kind."
    assert review.complete("tone", "warm", {"topic": "tea"})["values"] == ["warmly tea"]
    with pytest.raises(ToolInvocationError, match="'topic' is required"):
        review.get()


def check_news(tools, person):
    stop = tools.subscribe("notes://index", person.heard.append)
    tools["touch"].invoke()
    assert eventually(lambda: person.heard)
    assert person.heard[0] == "notes://index"
    stop()
    name = f"t{uuid.uuid4().hex}"
    tools["grow"].invoke(name=name)
    assert eventually(lambda: name in tools)


def check_cancellation(tools, person):
    async def cancel(tag):
        call = asyncio.create_task(tools["linger"].invoke_async(tag=tag))
        while f"began {tag}" not in await tools["events"].invoke_async():
            await asyncio.sleep(0.01)
        call.cancel()
        while f"ended {tag}" not in await tools["events"].invoke_async():
            await asyncio.sleep(0.01)

    for _ in range(2):  # the second takes the fast path
        asyncio.run(asyncio.wait_for(cancel(uuid.uuid4().hex), 20))


@pytest.mark.parametrize("route", routes(DIRECT + RELAYED + DESKTOP))
def test_nothing_is_lost_on_the_way(reach, route, subtests):
    person, (endpoint, protocol) = Person(), reach(route)
    checks = [check_results, check_progress_and_logs, check_questions, check_resources_and_prompts, check_news]
    with MCPToolset(endpoint, protocol=protocol, **person.callbacks()) as tools:
        assert tools.connection.current.modern == (protocol == "auto")
        for check in [*checks, *([] if route in RELAYED[1:] else [check_large_messages]), check_cancellation]:
            person.heard.clear()
            with subtests.test(check.__name__):
                check(tools, person)


@pytest.mark.slow
@pytest.mark.parametrize("route", [*RELAYED, "http-old>sse-old"])
def test_a_question_never_reaches_the_wrong_caller(reach, route):
    endpoint, protocol = reach(route)
    people = [Person() for _ in range(CROWD)]

    async def caller(number, person):
        async with MCPToolset(endpoint, protocol=protocol, **person.callbacks()) as tools:
            await asyncio.gather(tools["nap"].invoke_async(seconds=0.05), tools["add"].invoke_async(a=1, b=1))
            return await tools["interview"].invoke_async(tag=f"c{number}")

    async def everyone():
        return await asyncio.gather(*itertools.starmap(caller, enumerate(people)))

    assert asyncio.run(everyone()) == [f"C{n} ONE+C{n} TWO" for n in range(CROWD)]
    assert [person.heard for person in people] == [[f"c{n} one", f"c{n} two"] for n in range(CROWD)]


@pytest.mark.parametrize("route", routes(DIRECT[2:] + RELAYED))
def test_a_caller_who_cannot_answer_gets_an_error_not_a_hang(reach, route):
    endpoint, protocol = reach(route)
    with (
        MCPToolset(endpoint, protocol=protocol) as tools,
        pytest.raises(ToolInvocationError, match="not support elicit"),
    ):
        tools["interview"].invoke(tag="t")


def test_a_url_of_unknown_type_falls_back_to_sse(reach):
    with MCPToolset(StreamableHttpServerInfo(reach("sse-new")[0].url, sse_fallback=True)) as tools:
        assert tools["add"].invoke(a=1, b=2) == 3


def test_a_null_for_an_optional_parameter_is_the_servers_to_judge():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "boolean"}}, "required": ["a"]}
    take = Tool("take", "Takes.", schema, lambda **given: "taken")
    with serving([take]) as base, MCPToolset(StreamableHttpServerInfo(f"{base}/mcp")) as tools:
        with pytest.raises(ToolArgumentError, match="a: null"):
            tools["take"].invoke(a=None, b=None)
        assert "b: null" in asyncio.run(tools["take"].call_async({"a": 1, "b": None})).text
