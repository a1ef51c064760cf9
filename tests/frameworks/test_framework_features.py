"""What a framework can do with its own tools, it can do with ours."""

import asyncio
from copy import deepcopy

import pydantic_ai
from google.genai import types
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from mcpbridge import tool
from mcpbridge.integrations.adk import to_adk
from mcpbridge.integrations.langchain import to_langchain
from mcpbridge.integrations.pydantic_ai import to_pydantic_ai
from tests.frameworks import drivers


@tool(annotations={"readOnlyHint": True})
def shout(text: str) -> str:
    return text.upper()


@tool
def delete() -> str:
    return "deleted"


PREFIXED = [[("my_shout", {"text": "a"})]]


def test_a_copied_tool_runs_alone_and_in_a_tool_node(connect):
    tools = deepcopy(to_langchain([shout, connect()]))
    assert tools[0].invoke({"text": "a"}) == "A"
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools)).add_edge(START, "tools").compile()
    request = AIMessage("", tool_calls=[{"id": "1", "name": "shout", "args": {"text": "b"}}])
    assert graph.invoke({"messages": [request]})["messages"][-1].content == "B"


def test_pydantic_ai_filters_by_annotation_and_adds_a_prefix():
    run = drivers.Run()
    toolset = to_pydantic_ai([shout, delete]).filtered(lambda _, each: each.annotations.read_only).prefixed("my")
    result = asyncio.run(pydantic_ai.Agent(drivers.pydantic_model(PREFIXED, run), toolsets=[toolset]).run("Go."))
    assert (list(run.offered[0]), result.all_messages()[2].parts[0].content) == (["my_shout"], "A")


def test_adk_filters_and_adds_a_prefix():
    run, toolset = drivers.Run(), to_adk([shout, delete])
    toolset.tool_filter, toolset.tool_name_prefix = ["shout"], "my"
    asyncio.run(drivers.adk_events(drivers.adk_runner(toolset, PREFIXED, run), types.Part(text="Go.")))
    assert (list(run.offered[0]), run.results) == (["my_shout"], [drivers.Seen("A")])
