"""A generator's replies go to an invoker, as in Haystack 2."""

import asyncio

import pytest
from haystack import Pipeline
from haystack.components.agents import State
from haystack.components.generators.chat import MockChatGenerator
from haystack.dataclasses import ChatMessage, ImageContent as TheirImage, ToolCall

import mcpbridge
from mcpbridge import (
    Approval,
    ImageContent,
    MCPToolset,
    Message,
    SizeCap,
    StdioServerInfo,
    StreamableHttpServerInfo,
    Tool,
    tool,
)
from mcpbridge.integrations.haystack import ToolInvoker, to_haystack
from tests.support.calls import returning
from tests.support.images import PNG, PNG_TEXT, png
from tests.support.mirror_server import define
from tests.support.processes import ROOT
from tests.support.serving import serving


@tool
def shout(text: str) -> str:
    return text.upper()


SNAP = returning(ImageContent(PNG, "image/png"), "snap")
ASK = {"model": {"messages": [ChatMessage.from_user("Go.")]}}


def asking(*calls):
    return ChatMessage.from_assistant(tool_calls=[ToolCall(*each) for each in calls])


def results(outcome):
    return [message.tool_call_result.result for message in outcome["tool_messages"]]


def wired(pipeline, invoker, *calls):
    pipeline.add_component("model", MockChatGenerator([asking(*calls)]))
    pipeline.add_component("tools", invoker)
    pipeline.connect("model.replies", "tools.messages")
    return pipeline


def test_our_invoker_takes_chat_messages_and_gives_them_back():
    odd = Tool("a.b", "", {"type": "object", "properties": {"ids[]": {}}}, lambda **given: str(given))
    invoker = mcpbridge.ToolInvoker([odd, shout, SNAP], middlewares=[Approval(lambda call: False, tools=["shout"])])
    shown = to_haystack(invoker, api="anthropic")[0]
    first = asking((shown.name, dict.fromkeys(shown.parameters["properties"], 1), "1"), ("shout", {"text": "a"}, "2"))
    second = asking(("snap", {}), ("nothing", {}))
    answers = invoker.run([ChatMessage.from_user("Go."), first, second])["tool_messages"]
    assert all(each.is_from("tool") for each in answers)
    named, refused, image, unknown = (each.tool_call_result for each in answers)
    assert [each.origin for each in (named, refused, image, unknown)] == [*first.tool_calls, *second.tool_calls]
    assert (named.result, image.result) == ("{'ids[]': 1}", [TheirImage(PNG_TEXT, "image/png")])
    assert refused.error and "refused" in refused.result and unknown.error
    assert invoker.run([ChatMessage.from_assistant("No calls.")]) == {"tool_messages": []}
    with pytest.raises(TypeError, match="only"):
        invoker.run([Message("assistant"), first])


@pytest.mark.parametrize("is_async", [False, True])
def test_in_a_haystack_pipeline_on_a_server_also_after_saving(is_async):
    with serving([shout, SNAP]) as url:
        invoker = ToolInvoker(
            MCPToolset(StreamableHttpServerInfo(f"{url}/mcp")), images=False, middlewares=[SizeCap(900)]
        )
        pipeline = wired(Pipeline(), invoker, ("shout", {"text": "a" * 5000}), ("snap", {}))
        pipeline = Pipeline.loads(pipeline.dumps(), allowed_modules=["mcpbridge"])
        try:
            cut, note = results((asyncio.run(pipeline.run_async(ASK)) if is_async else pipeline.run(ASK))["tools"])
        finally:
            pipeline.close()
    assert ("AAA" in cut, len(cut) < 1100, note) == (True, True, "[image: image/png]")


@pytest.mark.parametrize("is_async", [False, True])
def test_our_own_invoker_is_a_step_of_a_haystack_pipeline(connect, mirror, is_async):
    invoker = mcpbridge.ToolInvoker(connect(StdioServerInfo(**mirror(tools=[define("ping")]))))
    pipeline = wired(Pipeline(), invoker, ("ping", {}))
    assert results((asyncio.run(pipeline.run_async(ASK)) if is_async else pipeline.run(ASK))["tools"]) == ["ping"]
    served = mcpbridge.PipelineTool(pipeline, name="ask", description="")
    assert "ping" in str(served.invoke(messages=[{"role": "user", "content": "Go."}]))
    assert not hasattr(invoker, "nothing") and not hasattr(invoker, "__haystack_nothing__")


def test_in_a_pipeline_of_ours():
    @tool(outputs_to_state={"kept": {}})
    def keep(text: str) -> str:
        return text.upper()

    pipeline, state = wired(mcpbridge.Pipeline(), ToolInvoker([keep]), ("keep", {"text": "a"})), mcpbridge.State()
    assert (results(pipeline.run(ASK, state=state)["tools"]), state.get("kept")) == (["A"], "A")


def test_haystacks_state_is_read_and_written():
    @tool(inputs_from_state={"user": "name"}, outputs_to_state={"greetings": {}})
    def greet(name: str) -> str:
        return f"Hello {name}"

    state = State({"user": {"type": str}, "greetings": {"type": list}}, {"user": "Ada", "greetings": ["Hi"]})
    outcome = ToolInvoker([greet]).run([asking(("greet", {}))], state)
    assert outcome["state"] is state and state.get("greetings") == ["Hi", "Hello Ada"]
    mcpbridge.ToolInvoker([greet]).run([asking(("greet", {}))], state)
    assert state.get("greetings") == ["Hi", "Hello Ada", "Hello Ada"]


def test_large_images_and_odd_parameter_names_are_adapted_only_for_a_named_api():
    schema = {"type": "object", "properties": {"城市": {"type": "string"}}}
    large = Tool("large", "", schema, lambda: ImageContent(png(8001, padding=4_000_000), "image/png"))
    plain, adapted = to_haystack([large])[0], to_haystack([large], api="anthropic")[0]
    assert plain.parameters == schema and isinstance(plain.invoke()[0], TheirImage)
    assert list(adapted.parameters["properties"].values()) == [{"type": "string", "description": "(name: 城市)"}]
    assert "too large" in adapted.invoke()


def test_the_api_is_saved():
    saved = ToolInvoker(to_haystack([shout], api="gemini")).to_dict()
    assert saved["init_parameters"]["tools"]["data"]["api"] == "gemini"
    pipeline = wired(Pipeline(), ToolInvoker.from_dict(ToolInvoker([], api="gemini").to_dict()))
    assert "api: gemini" in pipeline.dumps()


def test_options_beside_an_invoker_are_refused():
    with pytest.raises(TypeError, match="raise_on_failure"):
        ToolInvoker(mcpbridge.ToolInvoker([shout]), raise_on_failure=True)


def test_the_frozen_sample_opens_whole():
    saved = (ROOT / "tests" / "samples" / "v1.haystack_invoker.yaml").read_text()
    loaded = Pipeline.loads(saved, allowed_modules=["mcpbridge"]).get_component("tools")
    made = ToolInvoker(
        MCPToolset(StreamableHttpServerInfo("http://127.0.0.1:1/mcp")), images=False, raise_on_failure=True
    )
    assert loaded.to_dict() == made.to_dict()
