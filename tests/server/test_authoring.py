"""A lifespan, sessions, what a tool knows of its caller, and masked errors."""

import asyncio
import logging
import re
import time
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
import pytest
from mcp.server.mcpserver.exceptions import ToolError

from mcpbridge import (
    Caller,
    ConfigError,
    Context,
    FromState,
    JWTAuth,
    Limits,
    MCPConnectionError,
    MCPToolset,
    Pipeline,
    PipelineTool,
    SearchableToolset,
    TextContent,
    ToolCall,
    ToolInvocationError,
    ToolInvoker,
    ToolMessage,
    ToolServer,
    prompt,
    resource,
    tool,
)
from tests.support.issuer import Issuer
from tests.support.serving import serving
from tests.support.wire import failed, post, text

Pool = Annotated[list, FromState("pool")]
PEOPLE = {"ada-key": Caller("ada", claims={"team": "red"}), "bob-key": Caller("bob")}


@tool
def borrow(pool: Pool) -> int:
    pool.append(1)
    return len(pool)


@tool
def visit(context: Context) -> int:
    context.session["visits"] = context.session.get("visits", 0) + 1
    return context.session["visits"]


@tool
def about(context: Context) -> dict:
    headers = context.headers
    return {"claims": dict(context.caller.claims), "headers": dict(headers), "tenant": headers.get("X-TENANT")}


def recording(events):
    @asynccontextmanager
    async def lifespan():
        events.append("open")
        async with anyio.create_task_group():  # which must be left by the task that entered it
            yield {"pool": []}
        events.append("close")

    return lifespan


def call(url, name, key=None, headers=None):
    headers = {**(headers or {}), **({"Authorization": f"Bearer {key}"} if key else {})}
    return post(f"{url}/mcp", "tools/call", {"name": name}, headers)


def test_a_lifespans_values_are_shared_by_all_calls_and_clients_until_the_last_leaves():
    events = []
    server = ToolServer([borrow], lifespan=recording(events))
    with MCPToolset(server) as first:
        with MCPToolset(server) as second:
            assert [first["borrow"].invoke(), second["borrow"].invoke()] == [1, 2]
        assert (first["borrow"].invoke(), events) == (3, ["open"])
    with MCPToolset(server) as again:
        assert again["borrow"].invoke() == 1
    assert events == ["open", "close"] * 2


def test_over_http_the_tools_live_inside_the_lifespan():
    events = []

    class Watching(type(borrow)):
        def warm_up(self):
            events.append("warm")

        def close(self):
            events.append("shut")

    watching = Watching("idle", "", {}, lambda: "")
    with serving([borrow, watching], lifespan=recording(events)) as url:
        assert [text(call(url, "borrow").json()) for _ in range(3)] == ["1", "2", "3"]
    assert events == ["open", "warm", "shut", "close"]


async def failing():
    raise OSError("the database is down")
    yield


async def giving_a_list():
    yield []


async def giving_nothing():
    yield


async def giving_a_pool():
    yield {"pool": []}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"lifespan": failing}, "failed to start: OSError: the database is down"),
        ({"lifespan": giving_a_list}, "must yield a mapping"),
        ({"lifespan": giving_nothing}, "'borrow' takes 'pool' from the State"),
        ({"lifespan": giving_a_pool, "state": {"pool": []}}, "Both state and the lifespan give 'pool'"),
    ],
)
def test_a_lifespan_that_will_not_do_stops_the_start_with_the_reason(options, reason):
    with pytest.raises(MCPConnectionError, match=reason):
        MCPToolset(ToolServer([borrow], **options)).warm_up()
    with pytest.raises(ConfigError, match=reason), serving([borrow], **options):
        pass


def test_a_lifespan_that_wants_the_server_is_refused():
    with pytest.raises(TypeError, match="no arguments"):
        ToolServer([], lifespan=lambda server: None)


def test_a_lifespan_that_does_not_end_is_cancelled(caplog):
    async def stuck():
        yield
        await asyncio.sleep(60)

    with MCPToolset(ToolServer([], lifespan=stuck, limits=Limits(shutdown_seconds=0.05))):
        pass
    assert "did not end within 0.05 s" in caplog.text


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_a_session_lasts_for_one_connection(protocol):
    server = ToolServer([visit])
    with MCPToolset(server, protocol=protocol) as one, MCPToolset(server, protocol=protocol) as other:
        assert [each["visit"].invoke() for each in (one, one, other, one)] == [1, 2, 1, 3]


@pytest.mark.parametrize(("path", "protocol"), [("mcp", "legacy"), ("sse", "legacy"), ("sse", "auto")])
def test_one_persons_two_http_sessions_are_apart(path, protocol):
    with serving([visit], auth=PEOPLE.get) as url:
        one, other = (MCPToolset(f"{url}/{path}", token="ada-key", protocol=protocol) for _ in range(2))
        with one, other:
            assert [each["visit"].invoke() for each in (one, one, other)] == [1, 2, 1]


def test_with_no_connection_a_session_is_the_verified_callers_and_is_bounded_and_expires():
    keys = {**PEOPLE, "eve-key": Caller("eve")}
    with serving([visit], auth=keys.get, limits=Limits(max_sessions=2, session_idle_seconds=0.6)) as url:
        assert [text(call(url, "visit", f"{name}-key").json()) for name in ("ada", "bob", "ada")] == ["1", "1", "2"]
        assert "The limit is 2 (max_sessions)" in text(call(url, "visit", "eve-key").json())
        time.sleep(0.7)
        assert [text(call(url, "visit", f"{name}-key").json()) for name in ("eve", "ada")] == ["1", "1"]


def test_an_anonymous_caller_with_no_connection_is_told_why_there_is_no_session():
    with serving([visit], mask_errors=True) as url:
        reply = call(url, "visit").json()
    assert failed(reply) and "verified caller" in text(reply)


def test_a_server_inside_another_keeps_each_callers_session_apart():
    with serving(ToolServer([ToolServer([visit])], auth=PEOPLE.get)) as url:
        assert [text(call(url, "visit", key).json()) for key in ("ada-key", "ada-key", "bob-key")] == ["1", "2", "1"]


@pytest.mark.parametrize("connects_early", [False, True])
def test_callers_who_would_share_one_connections_session_get_an_error(connects_early):
    inner = MCPToolset(ToolServer([visit]))
    if connects_early:
        inner.warm_up()
    with serving(ToolServer([inner], auth=PEOPLE.get)) as url:
        assert "would share one" in str(call(url, "visit", "ada-key").json())


def test_auth_two_servers_deep_is_not_skipped_over_http():
    middle = ToolServer([MCPToolset(ToolServer([visit], auth=PEOPLE.get))])
    with pytest.raises(MCPConnectionError, match="has auth of its own"):
        asyncio.run(asyncio.wait_for(ToolServer([MCPToolset(middle)]).run_async("http", port=0), 10))


def test_a_session_holds_only_so_many_keys():
    @tool
    def hoard(context: Context) -> None:
        context.session.update(dict.fromkeys(map(str, range(1001))))

    with MCPToolset(ToolServer([hoard])) as tools, pytest.raises(ToolInvocationError, match="at most 1000 keys"):
        tools["hoard"].invoke()


def test_a_programs_own_invoker_keeps_a_session_for_each_caller_until_it_closes():
    invoker, calls = ToolInvoker([visit]), [ToolCall("1", "visit")]
    callers = [Caller("ada"), Caller("bob"), Caller("ada"), Caller("ada", claims={"iss": "another"})]
    assert [invoker.invoke(calls, caller=each)[0].text for each in callers] == ["1", "1", "2", "1"]
    invoker.close()
    assert invoker.invoke(calls, caller=Caller("ada"))[0].text == "1"


def test_a_tool_reads_claims_and_headers_but_no_credential():
    sent = {"X-Tenant": "acme", "Idempotency-Key": "7", "X-Api-Key": "k1", "Cookie": "k2", "Proxy-Authorization": "k3"}
    with serving([about], auth=PEOPLE.get) as url:
        told = call(url, "about", "ada-key", sent).json()["result"]["structuredContent"]
    assert (told["claims"], told["tenant"], told["headers"]["idempotency-key"]) == ({"team": "red"}, "acme", "7")
    assert not re.search(r"k\d|ada-key", str(told["headers"].values()))


def test_a_jwts_claims_reach_the_tool():
    with Issuer() as issuer, serving([about], auth=JWTAuth(issuer.url, "tracker")) as url:
        told = call(url, "about", issuer.token("tracker", sub="ada", groups=["staff"])).json()["result"]
    assert told["structuredContent"]["claims"]["groups"] == ["staff"]


def test_in_memory_a_test_gives_the_token_and_headers_or_is_anonymous():
    server = ToolServer([about], auth=PEOPLE.get)
    with MCPToolset(server, token="ada-key", headers={"X-Tenant": "acme"}) as tools:
        assert tools["about"].invoke() == {"claims": {"team": "red"}, "headers": {"x-tenant": "acme"}, "tenant": "acme"}
    with MCPToolset(server) as tools:
        assert tools["about"].invoke() == {"claims": {}, "headers": {}, "tenant": None}


def test_an_auth_functions_answer_applies_from_the_next_request():
    keys = {"ada-key": Caller("ada")}
    with serving([tool(lambda: "pong", name="ping")], auth=keys.get) as url:
        assert [text(call(url, "ping", "ada-key").json()) for _ in range(2)] == ["pong"] * 2
        keys["ada-key"] = Caller("ada", allowed={"tools": []})
        assert failed(call(url, "ping", "ada-key").json())
        assert [call(url, "ping", key).status_code for key in ("other", None)] == [401, 401]


@pytest.mark.parametrize("function", [lambda token: {}[token], lambda token: True, lambda token: Caller()])
def test_an_auth_function_that_fails_admits_nobody_and_logs_no_token(function, caplog):
    token = "-".join(["very", "secret"])
    with serving([visit], auth=function) as url:
        answer = call(url, "visit", token)
    assert answer.status_code == 503
    assert "The auth function failed" in caplog.text and token not in caplog.text + answer.text


@pytest.mark.parametrize("function", [lambda: None, lambda token, other: None, Caller])
def test_an_auth_function_of_the_wrong_shape_is_refused(function):
    with pytest.raises(ConfigError, match="token"):
        ToolServer([], auth=function)


def query() -> str:
    raise RuntimeError("SELECT password FROM users")


class Querying:
    def run(self) -> str:
        return query()


def masking_server():
    @tool
    def misfit() -> int:
        return "SELECT"

    @tool
    def nested(context: Context) -> str:
        raise ToolInvocationError(context.call_tool("query").text)

    @tool
    def miscall() -> int:
        return misfit.invoke(SELECT=1)

    pipeline = Pipeline()
    pipeline.add_component("step", Querying())
    tools = [tool(query), misfit, nested, miscall, PipelineTool(pipeline, name="piped", description="")]
    return ToolServer(
        [SearchableToolset(tools, pinned=["*"]), resource("a://b")(query), prompt(query)], mask_errors=True
    )


@pytest.mark.parametrize(
    "use",
    [
        *(lambda tools, name=name: tools[name].invoke() for name in ("query", "misfit", "nested", "miscall", "piped")),
        lambda tools: tools["call_tool"].invoke(name="query"),
        lambda tools: tools.read_resource("a://b"),
        lambda tools: tools.get_prompt("query"),
    ],
)
def test_an_unexpected_error_reaches_only_the_log_under_an_id(use, caplog):
    with MCPToolset(masking_server()) as tools, pytest.raises(ToolInvocationError) as raised:
        use(tools)
    assert "SELECT" not in str(raised.value)
    error_id = re.search(r"id (\w{12})", str(raised.value))[1]
    (record,) = [each for each in caplog.records if each.levelno == logging.ERROR]
    assert error_id in record.getMessage() and "SELECT" in caplog.text and "Traceback" in caplog.text


def test_a_callers_own_wrong_arguments_are_not_masked():
    with MCPToolset(masking_server()) as tools, pytest.raises(ToolInvocationError, match="no parameter 'typo'"):
        tools["call_tool"].invoke(name="misfit", arguments={"typo": 1})


def test_errors_that_were_raised_for_the_caller_are_shown(caplog):
    @tool
    def decline(how: str) -> str:
        try:
            return query()
        except RuntimeError as error:
            raise {"ours": ToolInvocationError, "theirs": ToolError}[how]("Declined.") from error

    async def refuse(call, call_next):
        if call.arguments == {"how": "middleware"}:
            return ToolMessage.failure(call, ToolInvocationError("Declined."))
        return await call_next(call)

    with MCPToolset(ToolServer([decline], middlewares=[refuse], mask_errors=True)) as tools:
        for how in ("ours", "theirs", "middleware"):
            with pytest.raises(ToolInvocationError, match=r"Declined\.$"):
                tools["decline"].invoke(how=how)
    assert "SELECT" not in caplog.text


def test_an_invalid_result_does_not_reach_a_2026_caller():
    invalid = TextContent("Done.", annotations={"priority": "high"})

    @tool
    def misbuilt() -> TextContent:
        return invalid

    @prompt
    def misworded() -> TextContent:
        return invalid

    with serving([misbuilt, misworded]) as url:
        for method, name in (("tools/call", "misbuilt"), ("prompts/get", "misworded")):
            assert "invalid result" in post(f"{url}/mcp", method, {"name": name}).json()["error"]["message"]
