import asyncio
import json
import threading

import jsonschema
import pytest

from mcpbridge import (
    Approval,
    Audit,
    ConfigError,
    Context,
    ImageContent,
    RateLimit,
    Retry,
    Secret,
    SizeCap,
    State,
    StreamableHttpServerInfo,
    Timeout,
    Tool,
    ToolCall,
    ToolInvoker,
    ToolTimeoutError,
    from_dict,
    tool,
)
from tests.support.calls import User, accept, call, call_as, returning
from tests.support.serving import serving


@tool
def echo(text: str) -> str:
    return text


@tool(inputs_from_state={"key": "key"})
def keyed(text: str, key: str) -> str:
    return f"{text} {key}"


def review(call):
    return {"no": "not today.", "edit": {"text": "edited"}}.get(call.arguments.get("text"), True)


def test_a_thread_that_times_out_sees_that_it_was_cancelled():
    started, release, seen = threading.Event(), threading.Event(), []

    @tool
    def stuck(context: Context) -> str:
        release.wait(10)
        seen.append(context.cancelled)
        started.set()

    message = call(stuck, middlewares=[Timeout(60, per_tool={"st*": 0.2})])
    release.set()
    assert isinstance(message.error, ToolTimeoutError)
    assert started.wait(10) and seen == [True]


def test_retry_keeps_only_the_writes_of_the_attempt_that_succeeds():
    attempts = []
    note = returning("n", "note", outputs_to_state={"nested": {"handler": lambda old, new: (old or "") + new}})

    @tool
    def flaky(state: State, context: Context) -> str:
        attempts.append(1)
        state.set(f"try{len(attempts)}", True)
        context.call_tool("note")
        if len(attempts) < 3:
            raise OSError
        return "ok"

    state = State()
    invoker = ToolInvoker([flaky, note], middlewares=[Retry(tools=["flaky"], backoff=0)])
    assert invoker.invoke([ToolCall("1", "flaky")], state)[0].text == "ok"
    assert dict(state) == {"try3": True, "nested": "n"}


@pytest.mark.parametrize(
    ("named", "arguments", "tries"),
    [("fail", {"n": 1}, 3), ("other", {"n": 1}, 1), ("fail", {"n": "x"}, 1), ("fail", {"text": "no"}, 1)],
)
def test_retry_is_only_for_named_tools_and_not_for_bad_arguments_or_refusals(named, arguments, tries):
    seen = []

    async def count(call, call_next):
        seen.append(call)
        return await call_next(call)

    @tool
    def fail(n: int) -> int:
        raise OSError

    assert call(fail, arguments, middlewares=[Retry(tools=named, backoff=0), count, Approval(review)]).is_error
    assert len(seen) == tries


def test_the_rate_limit_is_per_caller_and_says_when_it_ends(monkeypatch):
    now = [0]
    monkeypatch.setattr("mcpbridge.invoker.middleware.rate_limit.monotonic", lambda: now[0])
    invoker = ToolInvoker([returning("ok")], middlewares=[RateLimit(1, 10)])
    texts = []
    for now[0], name in [(0, "a"), (4, "a"), (4, "b"), (10, "a")]:
        texts.append(call_as(User(name=name), invoker, "it").text.rpartition(". ")[2])
    assert texts == ["ok", "Try again in 6 s.", "ok", "ok"]


@pytest.mark.parametrize("least", [0, 500])
def test_the_size_cap_never_breaks_the_output_schema(least):
    rows = list(range(1000))
    listing = returning(rows, output_schema={"type": "array", "minItems": least})
    message = call(listing, middlewares=[SizeCap(100)])
    assert "Cut 3791 of 3891 characters" in message.text
    if least:
        assert message.is_error and message.structured is None
    else:
        jsonschema.validate(message.structured, listing.output_schema)
        assert 20 < len(message.structured["result"]) < 50 and message.plain == rows


def test_the_size_cap_drops_unpromised_structure_and_large_media():
    assert call(returning({"a": "x" * 99}), middlewares=[SizeCap(10)]).structured is None
    picture = returning(ImageContent(b"12345", "image/png"))
    assert "5 bytes" in call(picture, middlewares=[SizeCap(max_media_bytes=4)]).text


def test_audit_lines_hold_arguments_only_on_request_and_never_a_secret(tmp_path):
    secret = Secret.from_token('audit-"marker"-é').resolve_value()
    path = tmp_path / "audit.jsonl"
    for shown in (False, True):
        call(keyed, {"text": secret, "password": "pw"}, State({"key": "k"}), middlewares=[Audit(path, arguments=shown)])
    quiet, full = map(json.loads, path.read_text().splitlines())
    assert quiet.keys() == {
        "time",
        "id",
        "caller",
        "client",
        "tool",
        "upstream",
        "outcome",
        "error",
        "reason",
        "seconds",
    }
    assert full["arguments"] == {"text": "***", "password": "***"}
    assert "not run" in call(echo, {"text": "a"}, middlewares=[Audit(tmp_path / "no" / "file")]).text


def test_approval_neither_sees_nor_sets_values_from_state():
    def edit(call):
        return {"text": ",".join(call.arguments), "key": "forged"}

    assert call(keyed, {"text": "a"}, State({"key": "real"}), middlewares=[Approval(edit)]).text == "text real"
    assert call(echo, {"text": "a"}, middlewares=[Approval(lambda call: None)]).is_error


def test_approval_without_a_callback_asks_the_caller_or_refuses():
    invoker, user = ToolInvoker([echo], middlewares=[Approval()]), User(accept(), {"action": "decline"})
    assert [call_as(user, invoker, "echo", {"text": "a\u202e"}).is_error for _ in range(2)] == [False, True]
    assert user.heard[0]["message"] == 'Allow echo to run with {"text":"a\\u202e"}?'
    assert "cannot be asked" in invoker.invoke([ToolCall("1", "echo", {"text": "a"})])[0].text


def test_middleware_is_saved_and_bad_options_are_refused():
    for each in (Timeout(per_tool={"a": 1}), Retry(tools="a"), RateLimit(2), SizeCap(), Audit("x"), Approval(review)):
        assert from_dict(json.loads(json.dumps(each.to_dict())), allowed_modules=[__name__]) == each
    for make in (Retry, lambda: Timeout("5"), lambda: RateLimit(0), lambda: SizeCap(tools=3), lambda: Approval(["a"])):
        with pytest.raises(ConfigError):
            make()


@pytest.mark.parametrize("place", ["local", "remote", "served"])
def test_middleware_is_the_same_for_local_remote_and_served_tools(place, connect, tmp_path):
    failures = [OSError()]

    @tool
    def flaky() -> str:
        if failures:
            raise failures.pop()
        return "ok"

    @tool
    def rows() -> list[int]:
        return list(range(1000))

    tools = [echo, flaky, rows, Tool("hang", "", {"type": "object"}, async_function=asyncio.Event().wait)]
    chain = [Audit(tmp_path / "log"), RateLimit(3, tools="echo"), Approval(review), Retry(tools="flaky", backoff=0)]
    chain += [Timeout(0.1, tools="hang"), SizeCap(200, tools="rows")]
    calls = [ToolCall("1", "echo", {"text": text}) for text in ("yes", "no", "edit", "more")]
    calls += [ToolCall("1", name) for name in ("flaky", "hang", "rows")]
    with serving(tools, middlewares=chain if place == "served" else []) as url:
        source = tools if place == "local" else connect(StreamableHttpServerInfo(f"{url}/mcp"))
        with ToolInvoker(source, middlewares=[] if place == "served" else chain, execute_sequentially=True) as invoker:
            messages = invoker.invoke(calls)
    expected = ["yes", "refused: not today", "edited", "Try again in", "ok", "timed out after 0.1 s", "Cut 3691 of"]
    assert [text for text, message in zip(expected, messages, strict=True) if text not in message.text] == []
    assert messages[-1].structured == {"result": list(range(66))}
    outcomes = [json.loads(line)["outcome"] for line in (tmp_path / "log").read_text().splitlines()]
    assert outcomes == ["ok", "refused", "ok", "refused", "ok", "timeout", "ok"]
