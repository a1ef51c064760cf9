"""A batch that waits for a person, and goes on later."""

import asyncio
import json
import pickle
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from itertools import count
from uuid import UUID, uuid4

import pytest

from mcpbridge import (
    Answer,
    Approval,
    Audit,
    BatchPaused,
    Caller,
    ConfigError,
    Context,
    ImageContent,
    MCPToolset,
    Message,
    Pipeline,
    PipelineTool,
    Retry,
    SearchableToolset,
    SerializationError,
    State,
    ToolCall,
    ToolChunk,
    ToolInvoker,
    ToolMessage,
    ToolRefusedError,
    ToolServer,
    Toolset,
    from_dict,
    load_toolset,
    tool,
)
from mcpbridge.core.redaction import remember_secret
from tests.support.calls import User, accept, call_as, returning
from tests.support.processes import ROOT

RAN = []
SEND = ToolCall("s", "send", '{"to": "ada"}')
ADD = ToolCall("a", "add", {"a": 1, "b": 2})


@pytest.fixture(autouse=True)
def nothing_has_run():
    RAN.clear()


@tool(outputs_to_state={"sums": {"handler": lambda sums, new: [*(sums or ()), new]}})
def add(a: int, b: int) -> int:
    RAN.append("add")
    return a + b


@tool
def send(to: str, context: Context) -> str:
    RAN.append(f"send {to}")
    return f"sent to {to}" + (f" by {context.caller.name}" if context.caller.name else "")


@tool
def greet(context: Context) -> str:
    name = context.elicit("Name?", str)
    return f"{name.data}, {context.elicit('Age?', int).data}" if name else name.action


def guarded(*tools, before=(), **options):
    return ToolInvoker([add, send, *tools], middlewares=[*before, Approval(tools=["send"], pause=True)], **options)


def pause(method, *arguments, **options):
    """As if the checkpoint had been through a store that sorts keys."""
    with pytest.raises(BatchPaused) as caught:
        method(*arguments, **options)
    stored = json.loads(json.dumps(caught.value.checkpoint, sort_keys=True, allow_nan=False))
    assert stored == caught.value.checkpoint
    return caught.value.pending, stored


def texts(messages):
    return [message.text for message in messages]


def test_the_other_calls_finish_and_do_not_run_again():
    pending, checkpoint = pause(guarded().invoke, [SEND, ADD])
    assert [(each.call, each.is_approval) for each in pending] == [(ToolCall("s", "send", {"to": "ada"}), True)]
    assert pending[0].question.params["message"] == 'Allow send to run with {"to":"ada"}?'
    assert RAN == ["add"]
    sent, added = guarded().resume(checkpoint, {"s": True})
    assert RAN == ["add", "send ada"]
    assert (sent.tool_call_id, sent.text, added.plain) == ("s", "sent to ada", 3)
    assert [added] == ToolInvoker([add]).invoke([ADD])


@pytest.mark.parametrize("resumer", [guarded, lambda: ToolInvoker([add, send])], ids=["same", "without Approval"])
@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (Answer("accept"), "sent to ada"),
        ({"to": "bob"}, "sent to bob"),
        ("not today", "The call to 'send' was refused: not today"),
        *[(no, "The call to 'send' was refused.") for no in (False, None, 1, Answer("decline"))],
    ],
)
def test_an_answer_is_what_the_callback_would_return(resumer, answer, text):
    _, checkpoint = pause(guarded().invoke, [SEND])
    (message,) = resumer().resume(checkpoint, {"s": answer})
    assert message.text == text
    assert isinstance(message.error, ToolRefusedError) == (RAN == [])


def test_what_runs_is_what_was_shown():
    numbers = count()
    invoker = guarded(aliases={"mail": "send"}, tool_arguments_handler=lambda *_: f'{{"to": "{next(numbers)}"}}')
    (pending,), checkpoint = pause(invoker.invoke, [ToolCall("s", "mail")])
    assert pending.call == ToolCall("s", "send", {"to": "0"})
    pending.call.arguments["to"] = "changed afterwards"
    assert texts(invoker.resume(checkpoint, {"s": True})) == ["sent to 0"]
    for middlewares in ([Approval(pause=True)], []):
        other = ToolInvoker([send.renamed("wipe")], aliases={"mail": "wipe"}, middlewares=middlewares)
        (message,) = other.resume(checkpoint, {"s": True})
        assert message.text == "The call to 'wipe' was refused: the answer was about 'send'."


def test_a_call_without_an_answer_goes_on_waiting_and_an_unknown_id_runs_nothing():
    _, checkpoint = pause(guarded().invoke, [SEND, ToolCall("t", "send", {"to": "bob"}), ADD])
    for wrong in ("x", "a"):
        with pytest.raises(ValueError, match=f"No call with the id '{wrong}' waits.*'s', 't'. Nothing ran"):
            guarded().resume(checkpoint, {"s": True, wrong: True})
    assert pause(guarded().resume, checkpoint, {})[1] == checkpoint
    assert RAN == ["add"]
    pending, checkpoint = pause(guarded().resume, checkpoint, {"t": True})
    assert [each.call.id for each in pending] == ["s"]
    assert texts(guarded().resume(checkpoint, {"s": True})) == ["sent to ada", "sent to bob", "3"]
    assert RAN == ["add", "send bob", "send ada"]


def test_one_answer_never_approves_two_calls_that_share_an_id():
    pending, checkpoint = pause(guarded().invoke, [SEND, ToolCall("s", "send", {"to": "eve"})])
    assert [each.call.arguments for each in pending] == [{"to": "ada"}]
    pending, _ = pause(guarded().resume, checkpoint, {"s": True})
    assert [each.call.arguments for each in pending] == [{"to": "eve"}] and RAN == ["send ada"]


def test_a_sequential_batch_keeps_its_order():
    invoker, state = guarded(execute_sequentially=True), State()
    _, checkpoint = pause(invoker.invoke, [ADD, SEND, ToolCall("b", "add", {"a": 2, "b": 2})], state)
    assert RAN == ["add"] and state["sums"] == [3]
    assert texts(invoker.resume(checkpoint, {"s": True}, state)) == ["3", "sent to ada", "4"]
    assert RAN == ["add", "send ada", "add"] and state["sums"] == [3, 4]


@pytest.mark.parametrize("before", [(), [Retry(tools=["*"])]], ids=["plain", "retried"])
def test_nested_calls_run_once_and_write_to_state_once(before):
    @tool
    def inner(context: Context) -> str:
        total = context.call_tool("add", {"b": 1, "a": 1}).plain
        return context.call_tool("send", {"to": f"no. {total}"}).text

    @tool
    def outer(context: Context) -> str:
        return f"{context.call_tool('inner').text}; {context.call_tool('send', {'to': 'bob'}).text}"

    invoker, state = guarded(inner, outer, before=before), State()
    (pending,), checkpoint = pause(invoker.invoke, [ToolCall("o", "outer")], state)
    assert pending.call == ToolCall("o", "send", {"to": "no. 2"})
    (pending,), checkpoint = pause(invoker.resume, checkpoint, {"o": True}, state)
    assert pending.call == ToolCall("o", "send", {"to": "bob"})
    assert texts(invoker.resume(checkpoint, {"o": "no"}, state)) == [
        "sent to no. 2; The call to 'send' was refused: no"
    ]
    assert RAN == ["add", "send no. 2"] and state["sums"] == [2]


@tool
async def slow() -> str:
    RAN.append("slow")
    await asyncio.sleep(0.05)
    return "done"


@tool
async def gathered(context: Context) -> list[str]:
    call = context.call_tool_async
    return texts(await asyncio.gather(call("slow"), call("send", {"to": "ada"})))


@tool
async def grouped(context: Context) -> list[str]:
    call = context.call_tool_async
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call("slow")), group.create_task(call("send", {"to": "ada"}))]
    return texts(task.result() for task in tasks)


@tool
async def late(context: Context) -> list[str]:
    async def after_a_while():
        await asyncio.sleep(0.03)
        return await context.call_tool_async("slow")

    return texts(await asyncio.gather(after_a_while(), context.call_tool_async("send", {"to": "ada"})))


@pytest.mark.parametrize("both", [gathered, grouped, late], ids=lambda each: each.name)
def test_a_nested_call_beside_the_one_that_asks_runs_once(both):
    _, checkpoint = pause(guarded(slow, both).invoke, [ToolCall("1", both.name)])
    assert guarded(slow, both).resume(checkpoint, {"1": True})[0].plain == ["done", "sent to ada"]
    assert sorted(RAN) == ["send ada", "slow"]


@pytest.mark.parametrize("both", [gathered, grouped, late], ids=lambda each: each.name)
def test_it_runs_once_behind_a_server_too(both):
    server = ToolServer([send, slow, both], middlewares=[Approval(tools=["send"])])
    with MCPToolset(server, elicitation_callback=lambda question: True) as served:
        assert served[both.name].invoke() == ["done", "sent to ada"]
    assert sorted(RAN) == ["send ada", "slow"]


@dataclass
class Order:
    id: UUID
    day: date


@pytest.mark.parametrize("value", [Order(uuid4(), date.today()), uuid4(), {"at": [date.today()]}], ids=type)
def test_a_nested_call_that_is_handed_an_earlier_ones_value_runs_once(value):
    @tool
    def keep(value: object) -> None:
        RAN.append("keep")

    @tool
    def outer(context: Context) -> str:
        context.call_tool("keep", {"value": context.call_tool("make").plain})
        return context.call_tool("send", {"to": "ada"}).text

    invoker = guarded(returning(value, "make"), keep, outer)
    _, checkpoint = pause(invoker.invoke, [ToolCall("1", "outer")])
    assert texts(invoker.resume(checkpoint, {"1": True})) == ["sent to ada"]
    assert RAN == ["keep", "send ada"]


def test_a_call_with_several_questions_is_asked_about_one_at_a_time():
    pipeline = Pipeline()
    pipeline.add_component("first", send)
    pipeline.add_component("second", send)
    both = PipelineTool(pipeline, name="both", description="", input_mapping={"a": ["first.to"], "b": ["second.to"]})
    (first,), checkpoint = pause(guarded(both).invoke, [ToolCall("1", "both", {"a": "ada", "b": "bob"})])
    (second,), checkpoint = pause(guarded(both).resume, checkpoint, {"1": True})
    assert {first.call.arguments["to"], second.call.arguments["to"]} == {"ada", "bob"}
    assert not guarded(both).resume(checkpoint, {"1": True})[0].is_error
    assert sorted(RAN) == ["send ada", "send bob"]


def test_an_invoker_inside_a_call_pauses_the_batch_around_it():
    @tool
    def agent(context: Context) -> list[str]:
        return texts(guarded().run([Message("assistant", None, [SEND, ADD])], context=context)["tool_messages"])

    _, checkpoint = pause(ToolInvoker([agent]).invoke, [ToolCall("1", "agent")])
    assert ToolInvoker([agent]).resume(checkpoint, {"1": True})[0].plain == ["sent to ada", "3"]
    assert RAN == ["add", "send ada"]


def test_asking_for_input_pauses_only_where_the_invoker_was_told_to():
    (message,) = guarded(greet).invoke([ToolCall("g", "greet")])
    assert message.is_error and "does not support elicitation" in message.text
    invoker = ToolInvoker([greet], pause_for_input=True)
    (pending,), checkpoint = pause(invoker.invoke, [ToolCall("g", "greet")])
    assert (pending.question.params["message"], pending.is_approval) == ("Name?", False)
    assert texts(invoker.resume(checkpoint, {"g": None})) == ["decline"]
    for wrong, reason in (("Ada", r"the form's fields \(value\)"), ({"value": 1}, "value"), (True, "value")):
        with pytest.raises(ValueError, match=f"call 'g' cannot be used: .*{reason}"):
            invoker.resume(checkpoint, {"g": wrong})
    (pending,), checkpoint = pause(invoker.resume, checkpoint, {"g": {"value": "Ada"}})
    assert pending.question.params["message"] == "Age?"
    assert texts(invoker.resume(checkpoint, {"g": Answer("accept", {"value": 36})})) == ["Ada, 36"]


def test_an_answer_does_not_count_for_a_question_that_has_changed():
    prices = [10]

    @tool
    def buy(context: Context) -> int:
        return prices[-1] if context.elicit(f"Pay {prices[-1]}?") else 0

    invoker = ToolInvoker([buy], pause_for_input=True)
    _, checkpoint = pause(invoker.invoke, [ToolCall("1", "buy")])
    prices.append(99)
    (pending,), checkpoint = pause(invoker.resume, checkpoint, {"1": True})
    assert pending.question.params["message"] == "Pay 99?"
    assert texts(invoker.resume(checkpoint, {"1": True})) == ["99"]


def test_an_approval_that_would_ask_the_user_pauses_like_one():
    invoker = ToolInvoker([send], middlewares=[Approval()], pause_for_input=True)
    _, checkpoint = pause(invoker.invoke, [SEND])
    assert texts(invoker.resume(checkpoint, {"s": {"to": "bob"}})) == ["sent to bob"]


def test_a_stream_gives_the_finished_calls_and_then_pauses():
    @tool
    def letters():
        yield from "ab"

    events = []
    _, checkpoint = pause(events.extend, guarded(letters).stream([SEND, ToolCall("l", "letters")]))
    assert [type(event) for event in events] == [ToolChunk, ToolChunk, ToolMessage]
    assert texts(guarded(letters).resume(checkpoint, {"s": True})) == ["sent to ada", "ab"]


def test_finished_results_come_back_whole_and_failures_are_raised_at_the_end():
    picture = returning([ImageContent(b"\x89PNG", "image/png", meta={"a": 1}), "A cat."], "picture")
    calls = [ToolCall("p", "picture"), ToolCall("x", "add", {"a": "?"}), SEND]
    _, checkpoint = pause(guarded(picture, raise_on_failure=True).invoke, calls)
    resumed, direct = guarded(picture).resume(checkpoint, {"s": True}), ToolInvoker([picture, add, send]).invoke(calls)
    assert resumed == direct and resumed[0].plain == direct[0].content
    with pytest.raises(type(direct[1].error), match="Invalid arguments for 'add'"):
        guarded(picture, raise_on_failure=True).resume(checkpoint, {"s": True})


def test_a_checkpoint_belongs_to_its_caller():
    ada = Caller("ada", scopes=("mail",), allowed={"tools": ["send"]})
    _, checkpoint = pause(guarded().invoke, [SEND], caller=ada)
    for other in (Caller("bob"), Caller()):
        with pytest.raises(ValueError, match="another caller"):
            guarded().resume(checkpoint, {"s": True}, caller=other)
    assert RAN == []
    assert texts(guarded().resume(checkpoint, {"s": True})) == ["sent to ada by ada"]
    (message,) = guarded().resume(checkpoint, {"s": True}, caller=Caller("ada", allowed={}))
    assert "no tool named 'send'" in message.text

    @dataclass(frozen=True)
    class SignedIn(Caller):
        cookie: str = ""

    _, checkpoint = pause(guarded().invoke, [SEND], caller=SignedIn("ada", cookie="crumbs"))
    assert "crumbs" not in json.dumps(checkpoint)
    with pytest.raises(ValueError, match="Resume it with caller="):
        guarded().resume(checkpoint, {"s": True})


def test_it_outlasts_a_new_login_but_not_a_change_of_tenant():
    def ada(tenant, login):
        return Caller("ada", claims={"tenant": tenant, "exp": login, "sid": login, "access_token": login})

    _, checkpoint = pause(guarded().invoke, [SEND], caller=ada("acme", 1))
    for other, reason in ((ada("globex", 1), "other claims"), (Caller("ada"), "other claims"), (None, "caller=")):
        with pytest.raises(ValueError, match=reason):
            guarded().resume(checkpoint, {"s": True}, caller=other)
    assert RAN == [] and "acme" not in json.dumps(checkpoint)
    assert texts(guarded().resume(checkpoint, {"s": True}, caller=ada("acme", 2))) == ["sent to ada by ada"]


def test_run_pauses_as_the_caller_of_a_view():
    invoker = ToolInvoker(Toolset([send]).for_caller(Caller("ada")), middlewares=[Approval(pause=True)])
    _, checkpoint = pause(invoker.run, [Message("assistant", None, [SEND])])
    assert texts(invoker.resume(checkpoint, {"s": True})) == ["sent to ada by ada"]


def test_a_checkpoint_holds_no_credential():
    remember_secret(secret := "pausing-s3cret")

    @tool(outputs_to_state={"key": {"source": "key"}}, outputs_to_string={"source": "note"})
    def login() -> dict:
        return {"key": "from-login", "note": f"Used {secret}."}

    @tool(inputs_from_state={"key": "key"})
    def post(text: str, key: str, signature: str) -> list[str]:
        return [text, key, signature]

    async def sign(call, call_next):
        call.arguments.update({"signature": secret} if call.name == "post" else {})
        return await call_next(call)

    invoker = ToolInvoker([login, post], middlewares=[sign, Approval(tools=["post"], pause=True)])
    calls = [ToolCall("l", "login"), ToolCall("p", "post", {"text": "hi"}), ToolCall("q", "post", {"text": secret})]
    state = State({"key": "from-state"})
    (pending,), checkpoint = pause(invoker.invoke, calls, state)
    assert pending.call.arguments == {"text": "hi", "signature": "***"}
    assert not any(each in json.dumps(checkpoint) for each in (secret, "from-state", "from-login"))
    logged_in, posted, unsavable = invoker.resume(checkpoint, {"p": True}, state)
    assert (logged_in.text, posted.plain) == ("Used ***.", ["hi", "from-login", secret])
    assert unsavable.is_error and "cannot be paused" in unsavable.text and "credential" in unsavable.text


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (json.dumps, "json.loads"),
        (lambda checkpoint: {}, "not the `checkpoint`"),
        (lambda checkpoint: {**checkpoint, "version": 2}, "version 2.*Upgrade"),
        (lambda checkpoint: {**checkpoint, "calls": [{"id": "s"}]}, "damaged"),
        (lambda checkpoint: {**checkpoint, "caller": None}, "damaged"),
    ],
)
def test_what_is_no_checkpoint_is_refused(damage, reason):
    _, checkpoint = pause(guarded().invoke, [SEND])
    with pytest.raises(SerializationError, match=reason):
        guarded().resume(damage(checkpoint), {"s": True})


def test_search_and_audit_see_the_real_call(tmp_path):
    middlewares = [Audit(tmp_path / "log"), Approval(pause=True)]
    invoker = ToolInvoker(SearchableToolset([send]), middlewares=middlewares)
    call = ToolCall("1", "call_tool", {"name": "send", "arguments": {"to": "ada"}})
    (pending,), checkpoint = pause(invoker.invoke, [call])
    assert pending.call == ToolCall("1", "send", {"to": "ada"})
    assert invoker.resume(checkpoint, {"1": False})[0].is_error
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [(line["tool"], line["outcome"]) for line in lines] == [("send", "input_required"), ("send", "refused")]


def test_a_config_can_pause_the_program_that_loads_it(tmp_path):
    (tmp_path / "t.py").write_text("from mcpbridge import tool\n@tool\ndef echo(text: str): return text\n")
    middleware = [{"audit": {"path": "log"}}, {"approval": {"pause": True}}]
    (tmp_path / "c.json").write_text(json.dumps({"local": ["t.py"], "middleware": middleware}))
    with ToolInvoker(load_toolset(tmp_path / "c.json")) as invoker:
        _, checkpoint = pause(invoker.invoke, [ToolCall("1", "echo", {"text": "hi"})])
        assert texts(invoker.resume(checkpoint, {"1": {"text": "ho"}})) == ["ho"]
        assert invoker.resume(checkpoint, {"1": False})[0].is_error
    outcomes = [json.loads(line)["outcome"] for line in (tmp_path / "log").read_text().splitlines()]
    assert outcomes == ["input_required", "ok", "refused"]


def test_with_no_batch_to_pause_the_callers_user_is_asked():
    assert call_as(User(accept()), guarded(), "send", {"to": "ada"}).text == "sent to ada"
    mute = User()
    mute.capabilities = {}
    assert "this caller cannot be asked" in call_as(mute, guarded(), "send", {"to": "ada"}).text


def test_options_are_checked_and_saved():
    with pytest.raises(ConfigError, match="not both"):
        Approval(print, pause=True)
    with pytest.raises(ConfigError, match="pause must be true or false"):
        Approval(pause="no")
    loaded = from_dict(ToolInvoker([], middlewares=[Approval(pause=True)], pause_for_input=True).to_dict())
    assert loaded.pause_for_input and loaded.middlewares == (Approval(pause=True),)


def test_the_exception_crosses_processes():
    with pytest.raises(BatchPaused, match=r"'send' \(call 's'\)") as caught:
        guarded().invoke([SEND])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.pending, copy.checkpoint) == (caught.value.pending, caught.value.checkpoint)


def test_a_fresh_process_goes_on():
    _, checkpoint = pause(guarded().invoke, [ADD, SEND], caller=Caller("ada"))
    program = """if True:
        import json, sys
        from tests.invoker.test_pausing import RAN, guarded, texts
        print(json.dumps([texts(guarded().resume(json.load(sys.stdin), {"s": True})), RAN]))"""
    done = subprocess.run(
        [sys.executable, "-c", program], input=json.dumps(checkpoint), capture_output=True, text=True, cwd=ROOT
    )
    assert json.loads(done.stdout or "null") == [["3", "sent to ada by ada"], ["send ada"]], done.stderr
