import asyncio
import json
import logging
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest

from mcpbridge import (
    ConfigError,
    Context,
    ImageContent,
    PipelineTool,
    RateLimit,
    SerializationError,
    Tool,
    ToolCall,
    ToolInvocationError,
    ToolInvoker,
    Toolset,
    tool,
)
from mcpbridge.chains.toolset import build_chains
from mcpbridge.core.callers import Caller, Channel


@dataclass
class Note:
    content: str
    tags: list[str]


@tool(annotations={"readOnlyHint": True})
def read(path: Annotated[str, "Which note."], limit: Annotated[int, "At most this many letters."] = 100) -> Note:
    return Note(f"text of {path}"[:limit], ["a", "b"])


@tool
def create(title: str, body: str, labels: list[str] | None = None) -> dict:
    return {"url": f"/tickets/{title}", "body": body, "labels": labels}


@tool
def refuse(reason: str) -> str:
    raise RuntimeError(reason)


@tool
def echo(value: object) -> object:
    return value


def step(name, /, **arguments):
    return {"tool": name, "with": arguments}


def at(expression):
    return {"from": expression}


def chain_of(steps, *more, **spec):
    return build_chains({"chain": {"steps": steps, **spec}}, Toolset([read, create, refuse, echo, *more]))


FILE_NOTE = {
    "note": step("read", path=at("input.path"), limit=at("input.limit")),
    "ticket": step("create", title="Note", body=at("note.content"), labels=["new", at("note.tags[-1]")]),
}


def test_values_flow_between_steps_and_only_the_output_comes_back():
    chain = chain_of(FILE_NOTE, output=at("ticket.url"))["chain"]
    assert isinstance(chain, PipelineTool)
    assert chain.invoke(path="x") == "/tickets/Note"
    (message,) = ToolInvoker([chain]).invoke([ToolCall("1", "chain", {"path": "x"})])
    assert (message.text, message.structured) == ("/tickets/Note", None)


def test_the_output_defaults_to_the_last_steps():
    assert chain_of(FILE_NOTE)["chain"].invoke(path="x", limit=4) == {
        "url": "/tickets/Note",
        "body": "text",
        "labels": ["new", "b"],
    }
    assert chain_of({"a-1": step("echo", value=1), "b": step("echo", value=2)})["chain"].invoke() == {"a-1": 1, "b": 2}


def test_parameters_take_the_types_and_descriptions_of_what_they_feed():
    assert chain_of(FILE_NOTE)["chain"].parameters == {
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "Which note."},
            "limit": {"type": "integer", "description": "At most this many letters.", "default": 100},
        },
        "required": ["path"],
        "additionalProperties": False,
    }


def test_nested_computed_and_declared_parameters():
    steps = {
        "ticket": step(
            "create",
            title=at("input.title || 'Untitled'"),
            body=at("join(': ', [input.who, input.note.text])"),
            labels=[at("input.label")],
        )
    }
    chain = chain_of(steps, input={"who": {"type": "string", "default": "me"}})["chain"]
    assert chain.parameters["required"] == ["note", "label"]
    assert chain.parameters["properties"] == {
        "title": {"type": "string"},
        "who": {"type": "string", "default": "me"},
        "note": {"type": "object", "properties": {"text": {}}},
        "label": {"type": "string"},
    }
    expected = {"url": "/tickets/Untitled", "body": "me: hi", "labels": ["x"]}
    assert chain.invoke(note={"text": "hi"}, label="x") == expected


def test_a_parameter_keeps_the_definitions_that_it_refers_to():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "n": {"type": "integer"}}}
    schema = {"type": "object", "properties": {"tree": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}}
    chain = chain_of({"a": step("walk", tree=at("input.t"))}, Tool("walk", "", schema, lambda tree: tree))["chain"]
    assert chain.invoke(t={"next": {"n": 1}}) == {"next": {"n": 1}}
    with pytest.raises(ToolInvocationError, match=r"Invalid arguments for 'chain': t\.next\.n"):
        chain.invoke(t={"next": {"n": "one"}})


def test_any_name_will_do_for_a_step_or_a_parameter():
    steps = {"self": step("echo", value=at("input.context")), "context": step("echo", value=at("[self, input.self]"))}
    assert chain_of(steps)["chain"].invoke(context=1, self=2) == [1, 2]


def test_literals_stay_literal():
    value = {"from": "a", "to": date(2026, 1, 2), "none": None}
    assert chain_of({"a": step("echo", value=value)})["chain"].invoke() == {**value, "to": "2026-01-02"}


def test_filters_and_functions_read_from_their_own_items():
    rows = json.dumps([{"n": 2, "on": True}, {"n": 1, "on": True}, {"n": 0, "on": False}])
    chain = chain_of({"a": step("echo", value=rows)}, output=at("sort_by(from_json(a)[?on], &n)[*].n | [0:2]"))
    assert chain["chain"].invoke() == [1, 2]


def test_an_image_can_be_the_output():
    @tool
    def shot() -> ImageContent:
        return ImageContent("aGk=", "image/png")

    result = asyncio.run(chain_of({"a": step("shot")}, shot)["chain"].call_async({}))
    assert result.content == [ImageContent("aGk=", "image/png")]


def test_a_chain_only_reads_if_all_its_steps_do():
    assert chain_of({"a": step("read", path="x")})["chain"].annotations == {"readOnlyHint": True}
    assert chain_of(FILE_NOTE)["chain"].annotations is None


def test_independent_steps_overlap_and_after_orders_them():
    order, barrier = [], asyncio.Barrier(2)

    @tool
    async def meet() -> None:
        await asyncio.wait_for(barrier.wait(), 5)
        order.append("met")

    @tool
    async def last() -> None:
        order.append("last")

    steps = {"c": {"tool": "last", "after": ["a", "b"]}, "a": step("meet"), "b": step("meet")}
    assert chain_of(steps, meet, last)["chain"].invoke() is None
    assert order == ["met", "met", "last"]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"steps": {"note": step("read", path=at("nate.x"))}}, r"steps\.note\.with\.path\.from: .*Did you mean 'note'"),
        ({"steps": {"a": step("read", path=at("input..x"))}}, r"with\.path\.from: .* is not valid JMESPath"),
        ({"steps": {"a": step("read", path=at("my-step.id"))}}, "hyphen in double quotes"),
        ({"steps": {"a": step("read", path=at("lenght(input.x)"))}}, "Did you mean 'length'"),
        ({"steps": {"a": step("read", path=at("length(input.x, input.y)"))}}, "takes 1 arguments, not 2"),
        ({"steps": {"a": step("read", path=at("(" * 490 + "a" + ")" * 490))}}, "not valid JMESPath"),
        ({"steps": {"a": step("read", path=at("input"))}}, "must name a step or a parameter"),
        ({"steps": {"a": step("read", path=at("*.x"))}}, "must name a step or a parameter"),
        ({"steps": {"a": step("read", path=at(5))}}, "must be a JMESPath expression"),
        ({"steps": {"a": step("echo", value=at("b")), "b": step("echo", value=at("a"))}}, "cycle: a -> b -> a"),
        ({"steps": {"a": step("echo", value=at("a.x"))}}, "cycle: a -> a"),
        ({"steps": {"a": step("chain")}}, "call each other in a cycle"),
        ({"steps": {"a": {"tool": "echo", "after": ["b"]}}}, r"steps\.a\.after: there is no step named 'b'"),
        ({"steps": {"a": step("echo")}, "output": at("b")}, r"chain\.output\.from: there is no step named 'b'"),
        ({"steps": {"a": {"tool": "echo", "width": {}}}}, "Did you mean 'with'"),
        ({"steps": {"a": {}}}, r"steps\.a\.tool is missing"),
        ({"steps": {"input": step("echo")}}, "is not input or output"),
        ({"steps": {1: step("echo")}}, "must be text"),
        ({"steps": [step("echo")]}, "steps must be a mapping"),
        ({}, "steps is missing"),
        ({"steps": {}}, "steps must not be empty"),
        ({"steps": {"a": step("echo")}, "input": {"x": {}}}, "no expression reads it"),
        ({"steps": {"a": step("echo", value=at("input.x"))}, "input": {"x": "text"}}, "x must be a mapping"),
        ({"steps": {"a": step("echo", value=at("input.x"))}, "input": {"x": {"type": 5}}}, "must be a JSON Schema"),
        ({"steps": {"a": {"tool": "echo", "width": None}}}, "Did you mean 'with'"),
    ],
)
def test_a_wrong_structure_fails_at_load(spec, complaint):
    with pytest.raises(ConfigError, match=f"^pipelines.*{complaint}"):
        build_chains({"chain": spec}, Toolset())


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ({"a": step("raed", path="x")}, "there is no tool 'raed'. Did you mean 'read'"),
        ({"a": step("read", pth="x")}, "with.pth: read has no such parameter. Did you mean 'path'"),
        ({"a": step("read")}, "read needs 'path'"),
        ({"a": step("read", path=at("input.x"), limit=at("input.x"))}, "input.x cannot be of one type"),
    ],
)
def test_what_does_not_suit_the_tools_costs_only_that_chain(steps, complaint, caplog):
    chains = build_chains({"bad": {"steps": steps}, "good": {"steps": FILE_NOTE}}, Toolset([read, create]))
    assert [each.name for each in chains] == ["good"]
    assert complaint in chains.problems["bad"]
    with caplog.at_level(logging.WARNING):
        asyncio.run(chains.ensure_listed("tools"))
        asyncio.run(chains.ensure_listed("tools"))
    assert caplog.text.count(complaint) == 1


def test_a_chain_never_takes_the_name_of_a_tool():
    chains = build_chains({"echo": {"steps": FILE_NOTE}}, Toolset([read, create, echo]))
    assert list(chains) == []
    assert "has that name already" in chains.problems["echo"]


def test_chains_follow_their_tools_and_stay_the_same_objects_otherwise():
    tools = Toolset([read])
    inner, outer = {"steps": FILE_NOTE}, {"steps": {"a": step("inner", path=at("input.p"))}, "output": at("a.body")}
    chains = build_chains({"outer": outer, "inner": inner}, tools)
    assert list(chains) == []
    tools.add(create)
    chain = chains["outer"]
    assert chain.invoke(p="x") == "text of x"
    tools.add(echo)
    assert chains["outer"] is chain
    tools.remove("create")
    assert list(chains) == []


def test_a_failure_names_its_step_and_those_that_ran():
    steps = {**FILE_NOTE, "stop": step("refuse", reason=at("ticket.url")), "never": step("echo", value=at("stop"))}
    with pytest.raises(ToolInvocationError, match=r"Step 'stop' failed: .*/tickets/Note.*already run: note, ticket\.$"):
        chain_of(steps)["chain"].invoke(path="x")


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("note.contnet", "note has no 'contnet'. Did you mean 'content'"),
        ("note.content.x", r"write from_json\(note.content\).x"),
        ("abs(note.content)", r"abs\(\) was given the wrong type"),
        ("from_json(note.content)", "cannot be worked out"),
    ],
)
def test_an_expression_that_finds_nothing_says_why_without_showing_the_data(expression, complaint):
    note = {"note": step("read", path="private")}
    as_argument = chain_of({**note, "ticket": step("create", title="t", body=at(expression))})
    for chains in (as_argument, chain_of(note, output=at(expression))):
        with pytest.raises(ToolInvocationError, match=complaint) as raised:
            chains["chain"].invoke()
        assert "private" not in str(raised.value)


@pytest.mark.parametrize("value", ['{"n": 1}', {"n": 1}])
def test_from_json_reads_json_text_and_leaves_data_as_it_is(value):
    chains = chain_of({"got": step("echo", value=value)}, output=at("from_json(got).n"))
    assert chains["chain"].invoke() == 1


def test_cancellation_reaches_a_running_step():
    async def scenario():
        started, cancelled = asyncio.Event(), asyncio.Event()

        @tool
        async def wait() -> None:
            started.set()
            try:
                await asyncio.sleep(30)
            finally:
                cancelled.set()

        call = asyncio.create_task(chain_of({"a": step("wait")}, wait)["chain"].invoke_async())
        await asyncio.wait_for(started.wait(), 5)
        call.cancel()
        await asyncio.wait([call], timeout=5)
        return call.cancelled() and cancelled.is_set()

    assert asyncio.run(scenario())


def test_steps_pass_middleware_and_limits_as_their_caller():
    seen = []

    async def record(call, call_next):
        seen.append(call.name)
        return await call_next(call)

    tools = Toolset([read, create])
    both = [tools, build_chains({"chain": {"steps": FILE_NOTE}}, tools)]
    invoker = ToolInvoker(both, middlewares=[record, RateLimit(1, tools=["create"])], max_concurrency=1)
    call = ToolCall("1", "chain", {"path": "x"})
    first, second = invoker.invoke([call, call])
    assert seen == ["chain", "read", "create"] * 2
    assert not first.is_error
    assert second.text.startswith("Step 'ticket' failed")

    limited = Channel()
    limited.caller = Caller(allowed={"tools": ["chain", "create"]})
    refused = asyncio.run(invoker.call(call, invoker.context_for("1", limited, None)))
    assert refused.text.startswith("Step 'note' failed: There is no tool named 'read'")


def test_a_step_of_a_directly_invoked_chain_can_call_other_tools():
    @tool
    async def relay(context: Context) -> str:
        return (await context.call_tool_async("echo", {"value": "hi"})).text

    assert chain_of({"a": step("relay")}, relay)["chain"].invoke() == "hi"


def test_a_chain_across_servers_connects_when_it_is_read(connect, rogue):
    servers = connect(prefix="one") + connect(prefix="two")
    steps = {"sum": step("one__add", a=at("input.a"), b=1), "say": step("two__echo", text=at("join('=', ['n', sum])"))}
    chains = build_chains({"chain": {"steps": steps}}, servers)
    assert (list(chains.loaded()), rogue.events("start")) == ([], [])
    assert chains["chain"].invoke(a=2) == "n=3"
    with pytest.raises(SerializationError, match="toolset of its config"):
        chains["chain"].to_dict()
