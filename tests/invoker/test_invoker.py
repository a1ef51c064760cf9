import asyncio
import json
import random
import sys
import threading

import pytest
from hypothesis import given, settings, strategies as st

from mcpbridge import (
    Context,
    Message,
    State,
    ToolArgumentError,
    ToolCall,
    ToolChunk,
    ToolInvocationError,
    ToolInvoker,
    ToolMessage,
    ToolProgress,
    from_dict,
    tool,
)
from tests.support.calls import User, call, returning


@tool
def add(a: int, b: int = 0) -> int:
    return a + b


@tool
def leave() -> str:
    sys.exit(3)


@tool
def show(items: list[int] | None = None, number: int = 0, text: str = "", either: int | str = 0) -> str:
    return repr((items, number, text, either))


def append(current, new):
    return [*(current or []), new]


def unknown(name, arguments):
    return f"{name}{arguments}?"


def test_a_mixed_batch_gives_ordered_results_with_their_ids():
    calls = [
        ToolCall("a", "add", '{"a": 1}'),
        ToolCall("b", "leave"),
        ToolCall("c", "Add"),
        ToolCall("d", "add", '{"a":'),
    ]
    messages = ToolInvoker([add, leave]).invoke(Message("assistant", tool_calls=calls))
    assert [(each.tool_call_id, each.is_error) for each in messages] == [
        ("a", False),
        ("b", True),
        ("c", True),
        ("d", True),
    ]
    for text, message in zip(["1", "SystemExit: 3", "Did you mean 'add'", "not valid JSON"], messages, strict=True):
        assert text in message.text


def test_no_calls_give_nothing_and_another_role_is_an_error():
    assert ToolInvoker([add]).invoke(Message("assistant", "Hello")) == []
    with pytest.raises(ValueError, match="'user'"):
        ToolInvoker([add]).invoke(Message("user"))


@pytest.mark.parametrize(
    ("options", "most"), [({}, 8), ({"max_concurrency": 3}, 3), ({"execute_sequentially": True}, 1)]
)
@pytest.mark.parametrize("seed", range(3))
def test_results_and_state_keep_call_order_whatever_the_timing(options, most, seed):
    turns, running, peaks = random.Random(seed), set(), []

    @tool(outputs_to_state={"seen": {"handler": append}})
    async def work(n: int) -> int:
        running.add(n)
        for _ in range(turns.randint(3, 40)):
            await asyncio.sleep(0)
            peaks.append(len(running))
        running.remove(n)
        return n

    state = State()
    messages = ToolInvoker([work], **options).invoke([ToolCall(str(n), "work", {"n": n}) for n in range(8)], state)
    assert [each.plain for each in messages] == state["seen"] == list(range(8))
    assert max(peaks) == most


def test_sync_tools_overlap():
    barrier = threading.Barrier(3, timeout=10)

    @tool
    def meet() -> int:
        return barrier.wait()

    assert {each.plain for each in ToolInvoker([meet]).invoke([ToolCall("1", "meet")] * 3)} == {0, 1, 2}


def test_a_call_passes_alias_handler_decoding_and_middleware_in_that_order():
    seen = []

    def handler(name, arguments):
        seen.append((name, arguments))
        return '{"a": "5"}'

    def layer(label):
        async def middleware(call, call_next):
            seen.append((label, call.name, call.arguments))
            return await call_next(call)

        return middleware

    invoker = ToolInvoker([add], aliases={"plus": "add"}, tool_arguments_handler=handler, middlewares=map(layer, "xy"))
    assert invoker.invoke([ToolCall("1", "plus", {"z": 1})])[0].text == "5"
    assert seen == [("add", '{"z":1}'), ("x", "add", {"a": 5}), ("y", "add", {"a": 5})]


def test_a_restored_invoker_sends_unknown_names_to_its_handler():
    saved = json.loads(json.dumps(ToolInvoker([add], unknown_tools_handler=unknown).to_dict()))
    message = from_dict(saved, allowed_modules=[__name__]).invoke([ToolCall("1", "what", "{}")])[0]
    assert (message.text, message.is_error) == ("what{}?", False)


def test_raise_on_failure_raises_the_first_failure():
    with pytest.raises(ToolInvocationError, match="SystemExit"):
        call(leave, raise_on_failure=True)


def test_json_text_is_decoded_only_where_no_string_fits():
    assert call(show, " ").text == "(None, 0, '', 0)"
    assert call(show, {"items": "[1,2]", "number": "5", "text": "[1]", "either": "5"}).text == "([1, 2], 5, '[1]', '5')"


@pytest.mark.parametrize(
    "arguments",
    [
        '{"number": NaN}',
        '{"number": 1e999}',
        "[]",
        "{'a': 1}",
        "[" * 10**5,
        '{"items":' + "[" * 600 + "]" * 600 + "}",
        {1: 2},
    ],
    ids=range(7),
)
def test_broken_arguments_are_never_guessed_at(arguments):
    assert isinstance(call(show, arguments).error, ToolArgumentError)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text('1[]"{}a\ud800', max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("a0"), inner) | inner.map(json.dumps),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(st.dictionaries(st.sampled_from(["items", "number", "text", "either", "0"]), VALUES, max_size=2), st.booleans())
def test_any_arguments_give_a_result_or_an_argument_error(arguments, as_text):
    message = call(show, json.dumps(arguments) if as_text else arguments)
    assert isinstance(message.error, ToolArgumentError) if message.is_error else message.text.startswith("(")


def test_a_stream_gives_chunks_as_they_come_then_the_message():
    heard = threading.Event()

    @tool
    def spell(context: Context):
        context.progress(1, 2, "half")
        yield "a"
        yield "b" if heard.wait(10) else "late"

    events = []
    for event in ToolInvoker([spell]).stream([ToolCall("7", "spell")]):
        events.append(event)
        if isinstance(event, ToolChunk):
            heard.set()
    assert events[:3] == [ToolProgress("7", 1, 2, "half"), ToolChunk("7", "a"), ToolChunk("7", "b")]
    assert isinstance(events[3], ToolMessage) and events[3].text == "ab"


def test_a_stream_reports_a_failed_merge_and_keeps_none_of_it():
    state, writer = State(), returning(1, outputs_to_state={"a": {}, "b": {"handler": lambda old, new: old + new}})
    (message,) = ToolInvoker([writer]).stream([ToolCall("1", "it")], state)
    assert message.is_error and not state


def test_as_a_step_it_runs_a_models_calls_for_the_outer_caller():
    @tool
    def who(context: Context) -> str:
        return str(context.caller.name)

    messages = [Message("assistant", tool_calls=[ToolCall("1", "who")])]
    assert ToolInvoker([who]).run(messages)["tool_messages"][0].text == "None"
    assert ToolInvoker([who]).run(messages, context=Context("0", User(name="ci")))["tool_messages"][0].text == "ci"


def test_closing_a_stream_cancels_its_calls():
    ended = threading.Event()

    @tool
    async def endless():
        try:
            yield "a"
            await asyncio.Event().wait()
        finally:
            ended.set()

    stream = ToolInvoker([endless]).stream([ToolCall("1", "endless")])
    assert next(stream) == ToolChunk("1", "a")
    stream.close()
    assert ended.wait(10)


@pytest.mark.parametrize(("in_turn", "total"), [(True, 3), (False, 2)])
def test_only_calls_in_turn_see_the_state_that_the_last_left(in_turn, total):
    @tool(inputs_from_state={"total": "total"}, outputs_to_state={"total": {}})
    def bump(total: int) -> int:
        return total + 1

    state = State({"total": 1})
    ToolInvoker([bump], execute_sequentially=in_turn).invoke([ToolCall("1", "bump")] * 2, state)
    assert state["total"] == total


@pytest.mark.parametrize("calls", [ToolCall("1", "add"), None, [{"id": "1", "name": "add"}]])
def test_anything_but_calls_is_refused_with_the_fix(calls):
    with pytest.raises(TypeError, match="a list of ToolCall"):
        ToolInvoker([add]).invoke(calls)


@pytest.mark.parametrize("options", [{"aliases": {"add": ["plus"]}}, {"middlewares": unknown}])
def test_options_of_the_wrong_shape_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ToolInvoker([add], **options)


def test_a_handler_that_changes_its_value_in_place_is_rolled_back_too():
    def extend(current, new):
        current.append(new)
        return current

    def refuse(current, new):
        raise ValueError("full")

    writer = tool(name="w", outputs_to_state={"seen": {"handler": extend}, "last": {"handler": refuse}})(lambda: 2)
    state = State({"seen": [1]})
    (message,) = ToolInvoker([writer]).invoke([ToolCall("1", "w")], state)
    assert message.is_error and dict(state) == {"seen": [1]}


def test_one_batch_can_have_other_tools():
    seen = []

    async def watch(call, call_next):
        seen.append(call.name)
        return await call_next(call)

    @tool
    def outer(context: Context) -> str:
        return context.call_tool("add").text

    invoker, other = ToolInvoker([add], middlewares=[watch]), [outer, returning("other", "add")]
    calls = [ToolCall("1", "add"), ToolCall("2", "outer")]
    assert [message.text for message in invoker.invoke(calls, tools=other)] == ["other", "other"]
    assert sorted(seen) == ["add", "add", "outer"]
    assert [message.is_error for message in invoker.invoke([ToolCall("1", "add", {"a": 1}), calls[1]])] == [False, True]
    assert [message.is_error for message in invoker.stream(calls, tools=[])] == [True, True]


def test_an_alias_that_is_a_real_name_gets_one_warning_and_loses(caplog):
    invoker = ToolInvoker([add, returning("real", "plus")], aliases={"plus": "add", "sum": "add", "add": "add"})
    warning = "The alias 'plus' for 'add' is not used, because another tool has that name."
    assert caplog.messages == [warning]
    invoker.tools.add(returning("late", "sum"))
    assert [message.text for message in invoker.invoke([ToolCall("1", "plus"), ToolCall("2", "sum")])] == [
        "real",
        "late",
    ]
    assert caplog.messages == [warning, warning.replace("plus", "sum")]
