"""Pausing a batch whose tools are a server's."""

import pytest

from mcpbridge import (
    Approval,
    BatchPaused,
    Caller,
    Context,
    SSEServerInfo,
    StreamableHttpServerInfo,
    ToolCall,
    ToolInvoker,
    Toolset,
    tool,
)
from tests.support.serving import serving

CALL = ToolCall("1", "book", {"city": "Oslo"})


@tool
async def book(city: str, context: Context) -> str:
    nights = await context.elicit_async(f"How long in {city}?", int)
    return f"{nights.data} in {city}"


@tool
def erase(name: str) -> str:
    return f"erased {name}"


@pytest.fixture(scope="module")
def url():
    with serving([book, erase], middlewares=[Approval(tools=["erase"], pause=True)]) as url:
        yield url


@pytest.fixture
def invoker_for(connect):
    def make(url, kind, **options):
        endpoint = SSEServerInfo(f"{url}/sse") if kind == "sse" else StreamableHttpServerInfo(f"{url}/mcp")
        tools = connect(endpoint, protocol="auto" if kind == "modern" else "legacy", invocation_timeout=20, **options)
        return ToolInvoker(tools, pause_for_input=True)

    return make


def paused(method, *arguments, **options):
    with pytest.raises(BatchPaused) as caught:
        method(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("kind", ["modern", "legacy", "sse"])
def test_each_of_a_servers_questions_reaches_its_own_call(url, invoker_for, kind):
    invoker = invoker_for(url, kind)
    cities = {"1": "Oslo", "2": "Rome", "3": "Lima"}
    pause = paused(invoker.invoke, [ToolCall(key, "book", {"city": city}) for key, city in cities.items()])
    assert {each.call.id: each.question.params["message"][12:-1] for each in pause.pending} == cities
    messages = invoker.resume(pause.checkpoint, {key: {"value": int(key)} for key in cities})
    assert [message.text for message in messages] == ["1 in Oslo", "2 in Rome", "3 in Lima"]


def test_a_callback_answers_in_place_of_a_pause(url, invoker_for):
    invoker = invoker_for(url, "modern", elicitation_callback=lambda question: {"value": 7})
    assert invoker.invoke([CALL])[0].text == "7 in Oslo"


def test_behind_a_server_pause_asks_the_caller(url, invoker_for):
    invoker = invoker_for(url, "modern")
    pause = paused(invoker.invoke, [ToolCall("1", "erase", {"name": "x"})])
    assert pause.pending[0].question.params["message"] == 'Allow erase to run with {"name":"x"}?'
    with pytest.raises(ValueError, match="cannot be used"):
        invoker.resume(pause.checkpoint, {"1": "no"})
    assert invoker.resume(pause.checkpoint, {"1": True})[0].text == "erased x"


@pytest.mark.parametrize(("kind", "text"), [("modern", "2 in Oslo"), ("legacy", "no longer waiting")])
def test_on_another_connection(url, invoker_for, kind, text):
    checkpoint = paused(invoker_for(url, kind).invoke, [CALL]).checkpoint
    assert text in invoker_for(url, kind).resume(checkpoint, {"1": {"value": 2}})[0].text


@pytest.mark.parametrize("kind", ["modern", "legacy"])
def test_a_call_that_the_server_has_forgotten_starts_afresh_only_if_it_may_run_twice(url, invoker_for, kind):
    checkpoint = paused(invoker_for(url, kind).invoke, [CALL]).checkpoint
    with serving([book]) as restarted:
        for options, text in (({}, None), ({"retry": ["book"]}, "2 in Oslo")):
            with invoker_for(restarted, kind, **options) as invoker:
                (message,) = invoker.resume(checkpoint, {"1": {"value": 2}})
            assert message.is_error if text is None else message.text == text


def test_a_checkpoint_belongs_to_the_caller_of_a_view():
    def invoker(name):
        return ToolInvoker(Toolset([erase]).for_caller(Caller(name)), middlewares=[Approval(pause=True)])

    checkpoint = paused(invoker("ada").invoke, [ToolCall("1", "erase", {"name": "x"})]).checkpoint
    with pytest.raises(ValueError, match="another caller"):
        invoker("bob").resume(checkpoint, {"1": True})
    assert invoker("ada").resume(checkpoint, {"1": True})[0].text == "erased x"
