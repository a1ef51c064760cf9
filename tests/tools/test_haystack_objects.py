import asyncio
import json
import sys
from dataclasses import dataclass

import haystack
import pytest
from haystack import Document, tools as theirs
from haystack.components.agents import Agent, State as AgentState
from haystack.components.builders import ChatPromptBuilder, PromptBuilder
from haystack.components.generators.chat import MockChatGenerator
from haystack.components.joiners import DocumentJoiner
from haystack.dataclasses import ByteStream, ChatMessage, ImageContent as TheirImage
from pydantic import BaseModel

from mcpbridge import (
    ComponentTool,
    ImageContent,
    Pipeline,
    PipelineTool,
    SerializationError,
    State,
    ToolCall,
    ToolInvoker,
    Toolset,
    from_dict,
)
from mcpbridge.tools.outputs import json_value
from tests.support.haystack_objects import TEXT, Finder, Lazy, plain_tool, rag, upper
from tests.support.processes import ROOT, run

FOUND = {"id": "1", "content": "About cats", "meta": {}}


def call(tools, name, state=None, /, **arguments):
    invoker = tools if isinstance(tools, ToolInvoker) else ToolInvoker(tools)
    return invoker.invoke([ToolCall("1", name, arguments)], state)[0]


def test_a_component_works_as_it_is_and_documents_lose_their_embeddings():
    made = ComponentTool(Finder())
    assert made.parameters["properties"] == {"query": {"type": "string", "description": "What to look for."}}
    assert call([made], "finder", query="cats").structured == {"documents": [FOUND]}
    assert made.invoke(query="cats")["documents"][0].embedding == [0.125, 0.25]


def test_documents_lose_their_embeddings_inside_other_objects():
    @dataclass
    class Hit:
        document: Document

    class Page(BaseModel):
        hits: list

    page = Page(hits=[Hit(Finder().run("cats")["documents"][0])])
    assert json_value(page) == {"hits": [{"document": FOUND}]}


def test_inputs_set_at_run_time_are_parameters():
    made = ComponentTool(PromptBuilder("Hello {{ who }}", required_variables=["who"]))
    assert made.parameters["required"] == ["who"]
    assert "```" not in made.description
    assert made.invoke(who="Bo") == {"prompt": "Hello Bo"}


def test_a_variadic_input_of_documents_is_a_list_with_a_short_schema():
    made = ComponentTool(DocumentJoiner(sort_by_score=False))
    assert "embedding" not in json.dumps(made.parameters["properties"]["documents"]["items"])
    file = Document(content="b", blob=ByteStream(b"\xfb\xff"))
    joined = made.invoke(documents=[[{"content": "a"}], [file, json_value(file) | {"id": "copy"}]])["documents"]
    assert [each.content for each in joined] == ["a", "b", "b"]
    assert joined[2].blob.data == b"\xfb\xff"


@pytest.mark.parametrize("make", [lambda model: model, lambda model: Agent(chat_generator=model)])
def test_chat_messages_go_in_and_out_in_a_plain_form(make):
    made = ComponentTool(make(MockChatGenerator()), "chat")
    assert "streaming_callback" not in made.parameters["properties"]
    assert len(json.dumps(made.parameters)) < 2500
    outputs = call([made], "chat", messages=[{"role": "user", "content": "hi"}]).structured
    reply = (outputs.get("replies") or outputs["messages"])[-1]
    assert (reply["role"], reply["content"]) == ("assistant", [{"text": "hi"}])
    assert not call([made], "chat", messages=[ChatMessage.from_user("hi")]).is_error
    assert "Invalid arguments" in call([made], "chat", messages=[{"role": "user", "content": [{"a": 1}]}]).text


def test_a_component_in_a_haystack_pipeline_is_refused():
    with pytest.raises(ValueError, match="belongs to a pipeline"):
        ComponentTool(rag().get_component("finder"))


def test_a_haystack_pipeline_becomes_a_tool_with_derived_mappings():
    made = PipelineTool(rag(), name="rag", description="")
    assert made.input_mapping["query"] == ["finder.query", "prompt.query"]
    assert made.parameters["required"] == ["query"]
    assert made.parameters["properties"]["query"] == {"type": "string", "description": "What to look for."}
    assert made.invoke(query="cats") == asyncio.run(made.invoke_async(query="cats")) == {"prompt": "cats: About cats"}


def test_inner_outputs_of_a_haystack_pipeline_can_be_mapped():
    made = PipelineTool(rag(), name="rag", description="", output_mapping={"finder.documents": "found"})
    assert call([made], "rag", query="cats").structured == {"found": [FOUND]}


def test_a_connected_variadic_input_is_no_parameter():
    pipeline = haystack.Pipeline()
    for name, each in {"a": Finder(), "b": Finder(), "join": DocumentJoiner(sort_by_score=False)}.items():
        pipeline.add_component(name, each)
    pipeline.connect("a", "join.documents").connect("b", "join.documents")
    made = PipelineTool(pipeline, name="both", description="")
    assert set(made.parameters["properties"]) == {"query", "top_k"}
    assert call([made], "both", query="cats").structured == {"documents": [FOUND]}


def test_a_super_component_keeps_its_inner_descriptions_and_defaults():
    made = ComponentTool(haystack.SuperComponent(rag()), "rag")
    assert made.parameters["properties"]["query"]["description"] == "What to look for."
    assert made.invoke(query="cats") == {"prompt": "cats: About cats"}


def test_haystack_components_and_tools_are_steps_of_our_pipeline():
    pipeline = Pipeline().add_component("a", Finder()).add_component("b", theirs.ComponentTool(Finder("On")))
    template = [ChatMessage.from_user("{{ documents[0].content }} {{ documents[0].embedding }}")]
    pipeline.add_component("join", DocumentJoiner(sort_by_score=False))
    pipeline.add_component("prompt", ChatPromptBuilder(template, required_variables="*"))
    pipeline.add_component("model", MockChatGenerator())
    pipeline.connect("a", "join").connect("b", "join").connect("join", "prompt").connect("prompt", "model")
    assert pipeline.run({"query": "cats"})["model"]["replies"][0].text == "About cats [0.125, 0.25]"


def test_a_haystack_tool_keeps_its_spec_and_its_errors_echo_no_arguments():
    original = theirs.Tool("divide", "", TEXT, lambda text: 1 / 0)
    assert Toolset([original])[0].tool_spec == original.tool_spec
    assert (
        call([original], "divide", text="private").text == "Tool 'divide' failed: ZeroDivisionError: division by zero"
    )
    assert "'text' is a required" in call([original], "divide").text.replace('"', "'")


def test_async_tools_and_subclasses_that_replace_invoke_are_called():
    async def echo(text):
        return text

    class Own(theirs.Tool):
        def invoke(self, **arguments):
            return f"own {super().invoke(**arguments)}"

    assert call([theirs.Tool("echo", "", TEXT, async_function=echo)], "echo", text="a").text == "a"
    assert call([Own("own", "", TEXT, upper)], "own", text="a").text == "own A"


def test_a_tool_that_learns_its_schema_at_warm_up_is_followed():
    class Late(theirs.Tool):
        def warm_up(self):
            self.parameters = TEXT

    with Toolset([Late("late", "", {"type": "object", "properties": {}}, upper)]) as tools:
        assert tools["late"].parameters == TEXT
        assert tools["late"].invoke(text="a") == "A"


def test_state_mappings_and_outputs_to_string_carry_over():
    original = theirs.ComponentTool(
        Finder(),
        inputs_from_state={"topic": "query"},
        outputs_to_state={"found": {"source": "documents"}},
        outputs_to_string={"source": "documents", "handler": lambda found: found[0].content},
    )
    state = State({"topic": "cats"})
    assert call([original], "finder", state, query="dogs").text == "About cats"
    assert state["found"][0].id == "1"
    assert original._component.events == ["warm"]


def test_mappings_are_as_lenient_as_in_haystack():
    original = plain_tool(outputs_to_state={"key": {"source": "absent"}}, outputs_to_string={"source": "absent"})
    state = State()
    assert call([original], "upper", state, text="a").text == "A"
    assert dict(state) == {}


def test_a_state_parameter_has_haystacks_methods():
    @theirs.tool
    def count(state: AgentState) -> int:
        """Count."""
        state.set("n", 2, handler_override=lambda old, new: old + new)
        return state.get("n") if state.has("n") else -1

    assert call([count], "count", State({"n": 1})).text == "3"


def test_raw_images_are_images():
    original = theirs.Tool("see", "", {}, lambda: [TheirImage("AAAA", "image/png")], {"raw_result": True})
    assert call([original], "see").content == [ImageContent("AAAA", "image/png")]


def test_a_lazy_toolset_stays_lazy_until_it_is_read():
    lazy = Lazy()
    tools = Toolset([plain_tool()]) + lazy
    assert tools and tools.to_dict() and repr(tools) and ToolInvoker(tools)
    assert lazy.events == []
    assert [each.name for each in tools] == ["upper", "late"]
    assert call(tools, "late", text="a").text == "A"
    tools.close()
    assert lazy.events == ["warm", "close"]


def test_a_dynamic_toolset_is_followed_and_announced():
    catalog = [plain_tool(name) for name in ("weather", "stocks", "news")]
    invoker = ToolInvoker(theirs.SearchableToolset(catalog, search_threshold=2, top_k=1))
    assert [each.name for each in invoker.tools] == ["search_tools"]
    revision = invoker.tools.change_feed.revision
    call(invoker, "search_tools", tool_keywords="weather")
    assert invoker.tools.change_feed.revision > revision
    assert call(invoker, "weather", text="a").text == "A"


def everything():
    return Toolset(
        [
            ComponentTool(Finder("Ours"), "a"),
            PipelineTool(rag(), name="b", description=""),
            theirs.ComponentTool(Finder("Theirs"), "c"),
            theirs.PipelineTool(
                rag(), name="d", description="Answer.", input_mapping={"query": ["finder.query", "prompt.query"]}
            ),
            theirs.Toolset([plain_tool(outputs_to_string={"handler": upper})]),
            Lazy(),
        ]
    )


def test_all_of_them_come_back_in_a_new_process():
    code = """
import json, sys, mcpbridge
saved = json.load(sys.stdin)
tools = mcpbridge.from_dict(saved, allowed_modules=["haystack", "tests.support.haystack_objects"])
assert tools.to_dict() == saved
for each in tools:
    print(each.invoke(**{each.parameters["required"][0]: "cats"}))
"""
    done = run(sys.executable, "-c", code, input=json.dumps(everything().to_dict()), cwd=ROOT)
    expected = ["Ours cats", "cats: About cats", "Theirs cats", "cats: About cats", "CATS", "CATS"]
    assert len(done.stdout.splitlines()) == 6, done.stderr
    assert all(part in line for part, line in zip(expected, done.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("index", range(6))
def test_none_of_them_loads_code_from_a_module_that_is_not_allowed(index):
    with pytest.raises(SerializationError, match=r"tests\.support\.haystack_objects"):
        from_dict(everything().members[index].to_dict(), allowed_modules=["haystack"])
