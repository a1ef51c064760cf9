import asyncio
import json
import threading
from typing import Literal

import pytest

from mcpbridge import (
    Answer,
    Caller,
    ComponentTool,
    Context,
    InputRequired,
    MCPTool,
    MCPToolset,
    Message,
    Pipeline,
    PipelineTool,
    State,
    StdioServerInfo,
    StreamableHttpServerInfo,
    Tool,
    ToolCall,
    ToolInvocationError,
    ToolInvoker,
    ToolProgress,
    component,
    from_dict,
    tool,
)
from mcpbridge.components.port_types import fits
from mcpbridge.core.callers import Channel
from mcpbridge.core.replay import Replay
from mcpbridge.tools.outputs import json_value
from tests.support.components import HTTPScaler, Point, label, scale_and_label
from tests.support.processes import eventually
from tests.support.serving import serving

ORIGIN = {"x": 1, "y": 1}


def pipeline_of(*connections, **steps):
    pipeline = Pipeline()
    for name, step in steps.items():
        pipeline.add_component(name, step)
    for connection in connections:
        pipeline.connect(*connection.split())
    return pipeline


def as_tool(pipeline, **options):
    return PipelineTool(pipeline, name="chain", description="A chain.", **options)


def test_run_returns_unconsumed_and_included_outputs():
    pipeline = scale_and_label()
    expected = {"scale": {"point": Point(2, 2)}, "label": {"result": "4 m"}}
    assert pipeline.run({"scale": {"point": Point(1, 1)}}) == expected
    assert asyncio.run(pipeline.run_async({"point": ORIGIN})) == expected
    assert pipeline.run({"point": ORIGIN}, {"scale"})["scale"]["size"] == 4


@pytest.mark.parametrize(
    ("sender", "receiver", "reason"),
    [
        ("scael.size", "label.size", "Did you mean 'scale'"),
        ("scale.sise", "label.size", "Did you mean 'size'"),
        ("scale.size", "label.nope", "It has: size, unit"),
        ("scale.size", "label.unit", "gives size: int; the other takes unit: str"),
        ("other.size", "label.size", "already connected to scale.size"),
        ("scale.size", "scale.extra", "cycle"),
        ("other.size", "scale.extra", "cycle: (scale -> other|other -> scale)"),
    ],
)
def test_mistakes_fail_when_connected(sender, receiver, reason):
    pipeline = scale_and_label().add_component("other", HTTPScaler()).connect("scale", "other")
    with pytest.raises(ValueError, match=reason):
        pipeline.connect(sender, receiver)
    assert len(pipeline.connections) == 2


def test_an_ambiguous_connection_lists_the_choices():
    @tool
    def add(a: int, b: int) -> int: ...

    with pytest.raises(ValueError, match=r"scale.size to add.a, scale.size to add.b"):
        pipeline_of("scale add", scale=HTTPScaler(), add=add)


@pytest.mark.parametrize(
    ("name", "step", "error"), [("scale", label, ValueError), ("a.b", label, ValueError), ("a", len, TypeError)]
)
def test_bad_steps_are_refused(name, step, error):
    with pytest.raises(error):
        scale_and_label().add_component(name, step)


@pytest.mark.parametrize(
    ("sent", "wanted", "verdict"),
    [
        (int, float, True),
        (float, int, False),
        (str, str | None, True),
        (str | None, str, False),
        (list[int], list[str], False),
        (list[Point], list, True),
        (Literal["a"], str, True),
        (Literal["a"], Literal["b"], False),
        (dict, Point, True),
        (Point, {"type": "object"}, True),
        (list[int], {"type": "array", "items": {"type": "string"}}, False),
        ({"type": ["string", "null"]}, str, True),
        ({"type": "string"}, int, False),
        ({}, int, True),
    ],
)
def test_which_types_fit(sent, wanted, verdict):
    assert fits(sent, wanted) is verdict


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({}, "scale.point is required"),
        ({"piont": 1}, "Did you mean 'point'"),
        ({"scale": {"point": ORIGIN}, "label": {"size": 1}}, "connected to another step"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(data, reason):
    with pytest.raises(ValueError, match=reason):
        scale_and_label().run(data)


def test_fields_and_whole_values_can_be_sent():
    @tool
    def locate() -> Point:
        return Point(3, 4)

    pipeline = pipeline_of("at.* scale.point", "at.y label.size", at=locate, scale=HTTPScaler(), label=label)
    assert pipeline.run() == {"scale": {"point": Point(6, 8), "size": 14}, "label": {"result": "4 m"}}


def test_an_output_that_was_not_returned_fails_the_step_that_needs_it():
    @tool
    def empty() -> dict:
        return {}

    with pytest.raises(ToolInvocationError, match=r"Step 'label' failed: It needs empty.size"):
        pipeline_of("empty.size label.size", empty=empty, label=label).run()


def test_independent_steps_overlap():
    barrier = threading.Barrier(3, timeout=10)

    class Waits:
        def run(self) -> int:
            return barrier.wait()

    outputs = pipeline_of(a=Waits(), b=Waits(), c=ComponentTool(Waits())).run()
    assert {each["result"] for each in outputs.values()} == {0, 1, 2}


@pytest.mark.parametrize("error", [RuntimeError("boom"), SystemExit("boom")])
def test_a_failure_lets_siblings_finish_and_starts_no_more(error):
    started, failed, ran = asyncio.Event(), asyncio.Event(), []

    class Fails:
        async def run(self) -> int:
            await started.wait()
            failed.set()
            raise error

    @tool
    async def slow() -> int:
        started.set()
        await failed.wait()
        return 1

    @tool
    def later(size: int) -> None:
        ran.append(size)

    with pytest.raises(ToolInvocationError, match=r"Step 'bad' failed: \w+: boom.*already run: slow\.") as caught:
        pipeline_of("slow later", bad=Fails(), slow=slow, later=later).run()
    assert caught.value.__cause__ is error
    assert ran == []


def test_cancellation_reaches_running_steps():
    running, seen = threading.Event(), []

    class Blocks:
        def run(self, context: Context) -> None:
            running.set()
            seen.append(eventually(lambda: context.cancelled))

    async def main():
        call = asyncio.create_task(as_tool(pipeline_of(a=Blocks())).invoke_async())
        await asyncio.to_thread(running.wait, 10)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(main())
    assert eventually(lambda: seen == [True])


def test_progress_of_steps_reaches_the_caller_and_an_input_may_be_called_context_or_self():
    class Reports:
        def __init__(self):
            component.set_input_types(self, context=str, self=str)

        def run(self, /, call: Context, **given) -> None:
            call.progress(1, 2, given["context"] + given["self"])

    invoker = ToolInvoker([as_tool(pipeline_of(a=Reports()))])
    events = list(invoker.stream([ToolCall("1", "chain", {"context": "a", "self": "b"})]))
    assert events[0] == ToolProgress("1", 1, 2, "ab")


def test_only_steps_that_the_invoker_holds_pass_its_middleware():
    seen = []

    async def record(call, call_next):
        seen.append(call.name)
        return await call_next(call)

    chain, call = as_tool(scale_and_label()), ToolCall("1", "chain", {"point": ORIGIN})
    namesake = Tool("label", "", {"type": "object"}, lambda: "another tool")
    for others, expected in (([label], ["chain", "label"]), ([], ["chain"]), ([namesake], ["chain"])):
        seen.clear()
        [message] = ToolInvoker([chain, *others], middlewares=[record], max_concurrency=1).invoke([call])
        assert (seen, message.structured["label"]) == (expected, "4 m")


def test_a_caller_cannot_reach_a_forbidden_tool_through_a_pipeline():
    channel = Channel()
    channel.caller = Caller(allowed={"tools": ["chain"]})
    invoker = ToolInvoker([as_tool(scale_and_label()), label])
    call = invoker.call(ToolCall("1", "chain", {"point": ORIGIN}), invoker.context_for("1", channel, None))
    assert "Step 'label' failed: There is no tool named 'label'" in asyncio.run(call).text


def asking_chain(ran):
    class Counted(HTTPScaler):
        @component.output_types(point=Point)
        def run(self, point: Point):
            ran.append("scale")
            return {"point": point}

    @tool
    async def confirm(point: Point, context: Context) -> str:
        return f"{point.x} {(await context.elicit_async('Sure?')).action}"

    steps = {"scale": Counted(), "a": confirm, "b": confirm}
    return [as_tool(pipeline_of("scale a", "scale b", **steps)), confirm]


def test_questions_of_overlapping_steps_are_answered_without_running_finished_steps_again():
    ran, channel = [], Channel()
    channel.capabilities, channel.replay = {"elicitation": {}}, Replay()
    invoker = ToolInvoker(asking_chain(ran))

    def one_round():
        call = ToolCall("1", "chain", {"point": ORIGIN})
        return asyncio.run(invoker.call(call, invoker.context_for("1", channel, None)))

    with pytest.raises(InputRequired) as caught:
        one_round()
    assert len(caught.value.questions) == 2
    for result in channel.replay.results.values():
        result.value = json_value(result.value)
    channel.replay.fresh = {key: {"action": "accept", "content": {}} for key in caught.value.questions}
    assert one_round().structured == {"a": "1 accept", "b": "1 accept"}
    assert ran == ["scale"]


def test_a_served_pipeline_asks_its_caller_and_runs_each_step_once():
    ran = []
    with serving(asking_chain(ran)) as url:
        endpoint = StreamableHttpServerInfo(f"{url}/mcp")
        with MCPToolset(endpoint, elicitation_callback=lambda question: Answer("decline")) as remote:
            assert remote["chain"].invoke(point=ORIGIN) == {"a": "1 decline", "b": "1 decline"}
    assert ran == ["scale"]


def test_an_invoker_can_follow_a_model():
    class Model:
        @component.output_types(replies=list[Message])
        def run(self, size: int):
            return {"replies": [Message("assistant", tool_calls=[ToolCall("1", "label", {"size": size})])]}

    outputs = pipeline_of("model tools", model=Model(), tools=ToolInvoker([label])).run({"size": 3})
    assert [message.text for message in outputs["tools"]["tool_messages"]] == ["3 m"]


def test_steps_read_and_write_state():
    step = ComponentTool(HTTPScaler(), inputs_from_state={"at": "point"}, outputs_to_state={"at": {"source": "point"}})
    pipeline, state = pipeline_of(scale=step), State({"at": Point(1, 1)})
    pipeline.run(state=state)
    ToolInvoker([as_tool(pipeline)]).invoke([ToolCall("1", "chain")], state)
    assert state["at"] == Point(4, 4)
    with pytest.raises(ToolInvocationError, match="State has no 'at'"):
        pipeline.run()


def test_a_shared_step_warms_up_once_and_closes_once():
    events = []

    class Model(HTTPScaler):
        def warm_up(self):
            events.append("warm")

        def close(self):
            events.append("close")

    model = Model()
    pipeline = pipeline_of(a=model, b=model)
    pipeline.warm_up()
    with as_tool(pipeline, output_mapping={"a.size": "size"}) as chain:
        chain.invoke(point=ORIGIN)
    assert events == ["warm", "close"]


def test_mappings_and_descriptions_are_derived():
    chain = as_tool(scale_and_label())
    assert isinstance(chain, ComponentTool)
    assert chain.input_mapping == {"point": ["scale.point"], "extra": ["scale.extra"], "unit": ["label.unit"]}
    assert chain.parameters["required"] == ["point"]
    assert chain.parameters["properties"]["point"]["description"] == "Where it is."
    assert chain.parameters["properties"]["unit"] == {"type": "string", "default": "m"}
    assert chain.invoke(point=ORIGIN, unit="km") == {"point": Point(2, 2), "label": "4 km"}


def test_one_parameter_feeds_several_steps_and_inner_outputs_can_be_returned():
    pipeline = scale_and_label().add_component("more", HTTPScaler(3))
    chain = as_tool(
        pipeline,
        input_mapping={"at": ["scale.point", "more.point"]},
        output_mapping={"scale.size": "small", "more.size": "large"},
    )
    assert list(chain.parameters["properties"]) == ["at"]
    assert chain.invoke(at=ORIGIN) == {"small": 4, "large": 6}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"input_mapping": {"a": "scale.point"}}, "must look like"),
        ({"input_mapping": {"a": ["scale"]}}, "step.name"),
        ({"input_mapping": {"a": ["nope.point"]}}, "no step named"),
        ({"input_mapping": {"a": ["label.unit"]}}, "scale.point is required"),
        ({"input_mapping": {"a": ["scale.point", "label.unit"]}}, "cannot go to all"),
        ({"input_mapping": {"a": ["scale.point"], "b": ["label.size"]}}, "connected to another step"),
        ({"input_mapping": {"a": ["scale.point"], "b": ["scale.point"]}}, "two values"),
        ({"output_mapping": {"scale.nope": "a"}}, "no output"),
        ({"output_mapping": {"scale.size": "a", "scale.point": "a"}}, "both be called"),
    ],
)
def test_wrong_mappings_are_refused(options, reason):
    with pytest.raises(ValueError, match=reason):
        as_tool(scale_and_label(), **options)


def test_anything_but_a_pipeline_is_a_value_error():
    with pytest.raises(ValueError, match="Expected a Pipeline"):
        as_tool(HTTPScaler())


def test_references_in_a_steps_schema_still_hold():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"$ref": "#/properties/a"}}}
    chain = as_tool(pipeline_of(s=Tool("s", "", schema, lambda b: b)), input_mapping={"a": ["s.b"]})
    assert chain.invoke(a=1) == {"s": 1}
    with pytest.raises(ToolInvocationError, match="Invalid arguments for 'chain'"):
        chain.invoke(a=[])


def test_remote_tools_are_typed_steps_and_are_saved_as_endpoints():
    with (
        serving([ComponentTool(HTTPScaler()), label]) as url,
        MCPToolset(StreamableHttpServerInfo(f"{url}/mcp")) as remote,
    ):
        steps = {"near": HTTPScaler(), "far": remote["http_scaler"], "back": HTTPScaler(), "label": remote["label"]}
        pipeline = pipeline_of("near.point far.point", "far.point back.point", "back.size label.size", **steps)
        with pytest.raises(ValueError, match="Cannot connect"):
            pipeline.connect("far.size", "label.unit")
        chain = as_tool(pipeline, output_mapping={"label.*": "text", "far.size": "size"})
        assert chain.invoke(point=ORIGIN) == {"text": "16 m", "size": 8}
        saved = json.loads(json.dumps(chain.to_dict()))
        with from_dict(saved, allowed_modules=["tests"]) as restored:
            assert restored.invoke(point=ORIGIN) == {"text": "16 m", "size": 8}
            assert restored.to_dict() == saved
    assert from_dict(saved, allowed_modules=["tests"]).parameters == chain.parameters  # with the server gone


def test_adding_and_saving_a_remote_step_starts_nothing():
    saved = pipeline_of(a=MCPTool("a", StdioServerInfo("no-such-program"))).to_dict()
    assert Pipeline.from_dict(saved).to_dict() == saved
