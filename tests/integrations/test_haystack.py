import asyncio
import sys

import pytest
from haystack import Pipeline
from haystack.components.agents import Agent
from haystack.components.generators.chat import MockChatGenerator
from haystack.core.errors import DeserializationError
from haystack.dataclasses import ChatMessage, ImageContent as TheirImage, TextContent as TheirText, ToolCall

from mcpbridge import (
    AudioContent,
    ImageContent,
    MCPTool,
    MCPToolset,
    PipelineTool,
    StdioServerInfo,
    StreamableHttpServerInfo,
    TextContent,
    Tool,
    ToolInvoker,
    Toolset,
    tool,
)
from mcpbridge.integrations.haystack import to_haystack
from tests.support.components import label
from tests.support.haystack_objects import rag
from tests.support.images import PNG, PNG_TEXT
from tests.support.processes import ROOT, run
from tests.support.serving import serving


@tool
def weather(city: str) -> dict[str, str]:
    return {"city": city, "sky": "clear"}


@tool
def picture():
    return [TextContent("A dot."), ImageContent(PNG, "image/png"), AudioContent(b"wav", "audio/wav")]


@tool
def broken(note: str) -> str:
    raise RuntimeError("no luck " * 500)


@pytest.fixture(scope="module")
def endpoint():
    with serving([weather, picture, broken, label, PipelineTool(rag(), name="rag", description="")]) as url:
        yield StreamableHttpServerInfo(f"{url}/mcp")


def agent_calling(tools, calls, **options):
    request = ChatMessage.from_assistant(tool_calls=[ToolCall(*each, id=str(n)) for n, each in enumerate(calls)])
    return Agent(chat_generator=MockChatGenerator([request, "Done."]), tools=tools, **options)


def outcome_of(agent, is_async=False, **inputs):
    messages = [ChatMessage.from_user("Go.")]
    try:
        return asyncio.run(agent.run_async(messages, **inputs)) if is_async else agent.run(messages, **inputs)
    finally:
        agent.close()


def results_in(outcome):
    return [message.tool_call_result for message in outcome["messages"] if message.tool_call_result]


def test_patterns_that_python_cannot_read_cost_no_tool_and_are_still_enforced():
    properties = {
        "name": {"type": "string", "pattern": r"^\p{L}+$"},
        "code": {"type": "string", "pattern": "^[a-z]+$"},
        "years": {"type": "array", "items": {"pattern": r"(?<year>\d{4})"}},
        "labels": {"type": "object", "patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False},
    }
    greet = Tool("greet", "Greets.", {"type": "object", "properties": properties}, lambda name: f"Hello {name}")
    tools = to_haystack([greet, weather])
    calls = [("greet", {"name": "Zoë"}), ("greet", {"name": "R2"}), ("weather", {"city": "Oslo"})]
    tools.warm_up()
    assert next(iter(tools)).parameters["properties"] == {
        "name": {"type": "string", "description": r"(pattern: ^\p{L}+$)"},
        "code": properties["code"],
        "years": {"type": "array", "items": {"description": r"(pattern: (?<year>\d{4}))"}},
        "labels": {"type": "object", "properties": {}},
    }
    assert [result.error for result in results_in(outcome_of(agent_calling(tools, calls)))] == [False, True, False]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_agent_gets_plain_text_one_copy_of_data_real_images_and_short_errors(endpoint, is_async):
    calls = [("label", {"size": 2}), ("weather", {"city": "Oslo"}), ("picture", {}), ("broken", {"note": "private"})]
    agent = agent_calling(MCPToolset(endpoint).to_haystack(), calls)
    text, data, image, error = results_in(outcome_of(agent, is_async))
    assert (text.result, data.result) == ("2 m", '{"city":"Oslo","sky":"clear"}')
    assert image.result == [TheirText("A dot."), TheirImage(PNG_TEXT, "image/png"), TheirText("[audio: audio/wav]")]
    assert error.error and "no luck" in error.result
    assert len(error.result) < 1100 and "private" not in error.result


def test_without_images_the_messages_fit_chat_completions_also_after_saving(endpoint):
    with_images = outcome_of(agent_calling(MCPToolset(endpoint).to_haystack(), [("picture", {})]))
    with pytest.raises(ValueError, match="Responses API"):
        with_images["messages"][2].to_openai_dict_format()
    agent = agent_calling(MCPToolset(endpoint).to_haystack(images=False), [("picture", {})])
    restored = Pipeline.loads(yaml_of(agent), allowed_modules=["mcpbridge"]).get_component("agent")
    sent = outcome_of(restored)["messages"][2].to_openai_dict_format()
    assert sent["content"] == "A dot.\n[image: image/png]\n[audio: audio/wav]"


def test_an_agents_model_gets_a_schema_that_the_apis_take():
    either = {"anyOf": [{"properties": {key: {"type": "array"}}, "required": [key]} for key in "ab"]}
    bridged = to_haystack([Tool("t", "", either, lambda **given: "ran")])
    assert "anyOf" not in bridged[0].parameters and bridged[0].parameters["properties"]["a"]["items"] == {}
    good, bad = results_in(outcome_of(agent_calling(bridged, [("t", {"a": []}), ("t", {})])))
    assert (good.result, bad.error) == ("ran", True)


def test_nothing_connects_before_warm_up(tmp_path):
    endpoint = StdioServerInfo(sys.executable, ["-c", f"open({str(tmp_path / 'started')!r}, 'w')"])
    bridged = to_haystack([MCPToolset(endpoint), MCPTool("one", endpoint), label])
    agent = agent_calling(bridged, [("label", {})])
    assert [each.name for each in bridged] == ["label"]
    assert bridged and len(bridged) == 1 and "one" not in bridged and repr(bridged) and agent.to_dict()
    assert not (tmp_path / "started").exists()


def test_a_single_remote_tool_appears_at_warm_up(endpoint):
    agent = agent_calling(to_haystack([MCPTool("label", endpoint)]), [("label", {"size": 1})])
    assert results_in(outcome_of(agent))[0].result == "1 m"


def test_awkward_names_and_old_schemas_still_reach_the_tool():
    pair = {"type": "array", "items": [{"type": "number", "minimum": 0, "exclusiveMinimum": True}]}
    made = Tool("a.b", "", {"type": "object", "properties": {"self": pair}}, lambda **given: str(given))
    bridged = to_haystack([made])
    name = bridged[0].name
    assert "." not in name
    good, bad = results_in(outcome_of(agent_calling(bridged, [(name, {"self": [1]}), (name, {"self": [0]})])))
    assert (good.result, bad.error) == ("{'self': [1]}", True)


def test_calls_pass_the_invokers_middleware_and_new_tools_appear():
    seen, tools = [], Toolset([weather])

    async def record(call, call_next):
        seen.append(call.id and call.name)
        return await call_next(call)

    agent = agent_calling(to_haystack(ToolInvoker(tools, middlewares=[record])), [("label", {"size": 1})])
    tools.add(label)
    outcome_of(agent)
    assert seen == ["label"]


@pytest.mark.parametrize("is_async", [False, True])
def test_state_mappings_use_the_agents_state_and_a_model_cannot_set_them(endpoint, is_async):
    @tool(outputs_to_state={"log": {}})
    def note(text: str) -> list[str]:
        return [text]

    remote = MCPToolset(
        endpoint,
        inputs_from_state={"weather": {"home": "city"}},
        outputs_to_state={"weather": {"sky": {"source": "sky"}}},
    )
    schema = {"home": {"type": str}, "sky": {"type": str}, "log": {"type": list[str]}}
    calls = [("weather", {"city": "Rome"}), ("note", {"text": "a"}), ("note", {"text": "b"})]
    outcome = outcome_of(agent_calling(to_haystack([remote, note]), calls, state_schema=schema), is_async, home="Oslo")
    assert "Oslo" in results_in(outcome)[0].result
    assert (outcome["sky"], outcome["log"]) == ("clear", ["a", "b"])


def yaml_of(agent):
    pipeline = Pipeline()
    pipeline.add_component("agent", agent)
    return pipeline.dumps()


def test_an_agent_goes_through_yaml_to_a_new_process_holding_endpoints_only(endpoint):
    agent = agent_calling(MCPToolset(endpoint).to_haystack(), [("rag", {"query": "cats"})])
    agent.warm_up()
    saved = yaml_of(agent)
    agent.close()
    assert endpoint.url in saved and "weather" not in saved
    code = """
import sys
from haystack import Pipeline
from haystack.dataclasses import ChatMessage
pipeline = Pipeline.loads(sys.stdin.read(), allowed_modules=["mcpbridge"])
assert list(pipeline.get_component("agent").tools) == []
print(pipeline.run({"messages": [ChatMessage.from_user("Go.")]})["agent"]["messages"][2].tool_call_result.result)
"""
    done = run(sys.executable, "-c", code, input=saved, cwd=ROOT)
    assert done.stdout == '{"prompt":"cats: About cats"}\n', done.stderr


def test_local_tools_in_yaml_load_only_from_modules_that_the_user_allowed():
    saved = yaml_of(agent_calling(to_haystack([label]), [("label", {"size": 1})]))
    restored = Pipeline.loads(saved, allowed_modules=["mcpbridge", "tests.support.*"]).get_component("agent")
    assert results_in(outcome_of(restored))[0].result == "1 m"
    for path in ("tests.support.components.label", "builtins.len", "mcpbridge.core.text.shorten"):
        with pytest.raises(DeserializationError, match="is not allowed"):
            Pipeline.loads(saved.replace("tests.support.components.label", path), allowed_modules=["mcpbridge"])
