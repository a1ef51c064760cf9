import asyncio
import threading

import pytest

from mcpbridge import Caller, Context, InputRequired, MissingCapabilityError, Timeout, ToolCall, ToolInvoker, tool
from mcpbridge.core.replay import Replay
from tests.support.calls import User, accept, call, call_as, returning


@tool
def greet(context: Context) -> str:
    context.log("asking", "debug")
    answer = context.elicit("Name?", str)
    return f"{context.call_id} {context.caller.name} {answer.data if answer else answer.action}"


def test_a_tool_knows_its_call_logs_and_asks():
    user = User(accept(value="x"), {"action": "decline"}, accept(value=1), name="ci")
    texts = [call_as(user, ToolInvoker([greet]), "greet").text for _ in range(3)]
    assert texts[:2] == ["1 ci x", "1 ci decline"] and "does not fit" in texts[2]
    assert user.heard[0] == ("debug", "asking") and greet.parameters["properties"] == {}
    assert isinstance(call(greet).error, MissingCapabilityError)


def test_a_member_of_another_librarys_context_is_answered_with_ours():
    @tool
    def moved(context: Context):
        context.report_progress(1, 2)

    assert "Context has no 'report_progress'. It has progress, log" in call(moved).text


def test_answers_replay_in_order_and_finished_nested_calls_do_not_run_again():
    runs, names = [], []

    async def note(call, call_next):
        names.append(call.name)
        return await call_next(call)

    @tool
    def form(context: Context) -> list[int]:
        runs.append(context.call_tool("it").text)
        return [context.elicit("First?", int).data, context.elicit("Second?", int).data]

    invoker, user = ToolInvoker([form, returning("once")], middlewares=[note]), User(replay=Replay())
    for number in (1, 2):
        with pytest.raises(InputRequired) as asked:
            call_as(user, invoker, "form")
        user.replay.fresh = {key: accept(value=number) for key in asked.value.questions}
    assert call_as(user, invoker, "form").plain == [1, 2]
    assert (runs, names.count("it")) == (["once"] * 3, 1)


def test_a_nested_call_keeps_its_caller_takes_no_slot_and_cannot_loop_for_ever():
    @tool
    def relay(to: str, context: Context) -> str:
        return context.call_tool(to, {"to": to} if to == "relay" else {}).text

    invoker = ToolInvoker([relay, returning("inner")], max_concurrency=1)
    inner, looped = invoker.invoke([ToolCall("1", "relay", {"to": to}) for to in ("it", "relay")])
    assert inner.text == "inner" and "nested 32 deep" in looped.text
    assert "no tool named" in call_as(User(allowed={"tools": ["relay"]}), invoker, "relay", {"to": "it"}).text


def test_cancelling_a_sync_tool_ends_the_call_that_it_waits_for():
    ended = threading.Event()

    @tool
    async def hang() -> str:
        await asyncio.Event().wait()

    @tool
    def outer(context: Context) -> str:
        try:
            context.call_tool("hang")
        finally:
            ended.set()

    assert (
        ToolInvoker([outer, hang], middlewares=[Timeout(0.2, tools="outer")])
        .invoke([ToolCall("1", "outer")])[0]
        .is_error
    )
    assert ended.wait(10)


def test_a_resource_glob_does_not_reach_up_a_folder():
    caller = Caller(allowed={"resources": ["file:///public/*"]})
    paths = ["a..b", "../x", "%2e%2e/x", "a\\..\\..\\x"]
    assert [caller.may_use("resources", f"file:///public/{path}") for path in paths] == [True, False, False, False]
