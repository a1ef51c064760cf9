"""A framework's own way to pause or stop a run works from inside our middleware, callbacks and tools."""

import asyncio
import json
from types import SimpleNamespace

import agents
import pydantic
import pydantic_ai
import pytest
from google.adk.workflow._errors import NodeInterruptedError
from google.genai import types
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.func import entrypoint
from langgraph.types import Command, interrupt

from mcpbridge import (
    Approval,
    Audit,
    Context,
    Pipeline,
    PipelineTool,
    Retry,
    StreamableHttpServerInfo,
    Timeout,
    ToolCall,
    ToolInvoker,
    tool,
)
from mcpbridge.integrations import adk, openai_agents
from mcpbridge.integrations.langchain import to_langchain, to_langchain_middleware
from mcpbridge.integrations.pydantic_ai import run_context, to_pydantic_ai
from tests.docs.pages import function_on
from tests.frameworks import drivers
from tests.support.calls import call
from tests.support.serving import serving

DELETE = [[("delete", {"path": "a"})]]
THREAD = {"configurable": {"thread_id": "1"}}
deleted = []


@tool
def delete(path: str) -> str:
    deleted.append(path)
    return f"deleted {path}"


@tool
async def greet(context: Context) -> str:
    answer = await context.elicit_async("Who?", {"type": "object", "properties": {"name": {"type": "string"}}})
    return f"Hello {answer.data['name']}"


@pytest.fixture(scope="module")
def endpoint():
    with serving([delete, greet]) as url:
        yield StreamableHttpServerInfo(f"{url}/mcp")


@pytest.fixture
def remote(connect, endpoint):
    deleted.clear()
    return connect(endpoint)


def graph_on(tools, steps, is_async=False, is_live=False):
    """A function that starts the graph, or resumes it with an answer."""
    given = {"middleware": [to_langchain_middleware(tools)]} if is_live else {"tools": to_langchain(tools)}
    agent = create_agent(drivers.langchain_model(steps), checkpointer=InMemorySaver(), **given)

    def advance(*answer):
        request = Command(resume=answer[0]) if answer else {"messages": ["Go."]}
        return asyncio.run(agent.ainvoke(request, THREAD)) if is_async else agent.invoke(request, THREAD)

    return advance


def questions(outcome):
    return [each.value for each in outcome["__interrupt__"]]


def results(outcome):
    return [message.content for message in outcome["messages"] if message.type == "tool"]


def ask(call):
    return interrupt(call.arguments)


async def ask_async(call):
    return interrupt(call.arguments)


@pytest.mark.parametrize("is_live", [False, True], ids=["tools", "middleware"])
@pytest.mark.parametrize("is_async", [False, True], ids=["invoke", "ainvoke"])
@pytest.mark.parametrize("callback", [ask, ask_async])
def test_langgraphs_interrupt_inside_an_approval(remote, tmp_path, callback, is_async, is_live):
    audit = tmp_path / "audit.jsonl"
    middlewares = [Audit(str(audit)), Retry(tools=["delete"]), Timeout(30), Approval(callback)]
    advance = graph_on(ToolInvoker(remote, middlewares=middlewares), DELETE, is_async, is_live)
    assert (questions(advance()), deleted) == ([{"path": "a"}], [])
    assert (results(advance(True)), deleted) == (["deleted a"], ["a"])
    assert [json.loads(line)["outcome"] for line in audit.read_text().splitlines()] == ["interrupted", "ok"]


def test_each_of_a_replys_calls_gets_its_own_answer(remote):
    steps = [[("delete", {"path": path}) for path in "abc"]]
    advance = graph_on(ToolInvoker(remote, middlewares=[Approval(ask)]), steps)
    answers = {"a": "it is needed", "b": True, "c": {"path": "d"}}
    outcome = advance({each.id: answers[each.value["path"]] for each in advance()["__interrupt__"]})
    assert results(outcome) == ["The call to 'delete' was refused: it is needed", "deleted b", "deleted d"]


def test_an_answer_of_the_wrong_shape_can_be_given_again(remote):
    approval = Approval(lambda call: interrupt("Sure?", response_schema=bool))
    advance = graph_on(ToolInvoker(remote, middlewares=[approval]), DELETE)
    advance()
    with pytest.raises(pydantic.ValidationError):
        advance("perhaps")
    assert results(advance(True)) == ["deleted a"]


def test_an_interrupt_answers_a_servers_question(connect, endpoint):
    toolset = connect(endpoint, elicitation_callback=lambda question: interrupt(question.params["message"]))
    advance = graph_on(toolset, [[("greet", {})]])
    assert questions(advance()) == ["Who?"]
    assert results(advance({"name": "Ada"})) == ["Hello Ada"]


def test_an_interrupt_leaves_a_nested_call_and_a_pipeline():
    @tool
    def confirm() -> str:
        return interrupt("Sure?")

    pipeline = Pipeline()
    pipeline.add_component("confirm", confirm)

    @tool
    def outer(context: Context) -> str:
        return context.call_tool("steps").text

    advance = graph_on([outer, PipelineTool(pipeline, name="steps", description="")], [[("outer", {})]])
    assert questions(advance()) == ["Sure?"]
    assert "quite" in results(advance("quite"))[0]


def test_a_graphs_own_node_may_call_the_invoker(remote):
    invoker = ToolInvoker(remote, middlewares=[Approval(ask)])

    @entrypoint(checkpointer=InMemorySaver())
    def graph(path):
        return invoker.invoke([ToolCall("1", "delete", {"path": path})])[0].text

    assert questions(graph.invoke("a", THREAD)) == [{"path": "a"}]
    assert graph.invoke(Command(resume=True), THREAD) == "deleted a"


def test_a_tool_may_return_langgraphs_command():
    @tool
    def hand_over(context: Context) -> Command:
        return Command(update={"messages": [ToolMessage("Handed over.", tool_call_id=context.call_id)]})

    assert results(graph_on([hand_over], [[("hand_over", {})]])()) == ["Handed over."]


@pytest.mark.parametrize(
    "error", [GraphInterrupt(), pydantic_ai.ModelRetry("again"), agents.ToolInputGuardrailTripwireTriggered(None, None)]
)
def test_with_no_framework_there_to_catch_it_the_same_exception_is_a_failure(error):
    @tool
    def nested_agent() -> str:
        raise error

    assert type(error).__name__ in call(nested_agent).text


def test_pydantic_ais_deferred_approval(remote):
    approve = function_on("guides/frameworks.md", "approve")
    toolset = to_pydantic_ai(ToolInvoker(remote, middlewares=[Approval(approve)]))
    output_type = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(drivers.pydantic_model(DELETE), toolsets=[toolset], output_type=output_type)
    paused = asyncio.run(agent.run("Go."))
    assert ([each.args for each in paused.output.approvals], deleted) == ([{"path": "a"}], [])
    answers = pydantic_ai.DeferredToolResults(approvals={"call-0-0": True})
    done = asyncio.run(agent.run(message_history=paused.all_messages(), deferred_tool_results=answers))
    assert (done.output, deleted) == ("Done.", ["a"])
    with pytest.raises(LookupError, match="to_pydantic_ai"):
        run_context()


def test_pydantic_ais_retry_counts_against_its_budget():
    @tool
    def picky() -> str:
        raise pydantic_ai.ModelRetry("Try again.")

    assert drivers.pydantic([picky], [[("picky", {})]]).results == [drivers.Seen("Try again.", True)]
    with pytest.raises(pydantic_ai.UnexpectedModelBehavior, match="retries"):
        drivers.pydantic([picky], [[("picky", {})]] * 2)


def test_a_guardrail_of_the_agents_sdk_stops_the_run(remote):
    async def guard(call, call_next):
        assert openai_agents.tool_context().tool_call_id == call.id
        raise agents.ToolInputGuardrailTripwireTriggered(None, None)

    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        drivers.openai_agents(ToolInvoker(remote, middlewares=[guard]), DELETE)
    assert deleted == []


def test_the_agents_sdks_own_approval(remote):
    tools = openai_agents.to_openai_agents(remote)
    tools[0].needs_approval = True
    agent = agents.Agent("it", model=drivers.openai_model(DELETE), tools=tools)
    paused = asyncio.run(agents.Runner.run(agent, "Go."))
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert deleted == []
    assert (asyncio.run(agents.Runner.run(agent, state)).final_output, deleted) == ("Done.", ["a"])


@pytest.mark.parametrize("confirmed", [True, False])
def test_adks_confirmation(remote, confirmed):
    approve = function_on("guides/frameworks.md", "confirm")
    run = drivers.Run()
    runner = drivers.adk_runner(adk.to_adk(ToolInvoker(remote, middlewares=[Approval(approve)])), DELETE, run)
    events = asyncio.run(drivers.adk_events(runner, types.Part(text="Go.")))
    request = [each for event in events for each in event.get_function_calls()][-1]
    assert (request.name, deleted, len(run.offered)) == ("adk_request_confirmation", [], 1)
    answer = types.FunctionResponse(id=request.id, name=request.name, response={"confirmed": confirmed})
    asyncio.run(drivers.adk_events(runner, types.Part(function_response=answer)))
    assert (deleted, run.results[-1].is_error) == (["a"] * confirmed, not confirmed)


def test_an_interrupt_in_one_of_adks_nodes_reaches_adk():
    @tool
    def sub_flow() -> str:
        raise NodeInterruptedError(interrupt_ids={"1"})

    [bridged] = asyncio.run(adk.to_adk([sub_flow]).get_tools())
    with pytest.raises(NodeInterruptedError):
        asyncio.run(bridged.run_async(args={}, tool_context=SimpleNamespace(function_call_id="1")))


def test_closing_adks_runner_ends_the_servers(connect, rogue):
    runner = drivers.adk_runner(adk.to_adk(connect()), [], drivers.Run())
    asyncio.run(drivers.adk_events(runner, types.Part(text="Go.")))
    assert rogue.running()
    asyncio.run(runner.close())
    assert not rogue.running()
