import asyncio
import gc
import json
import threading
from functools import partial
from uuid import UUID

import httpx
import httpx2
import pytest

from mcpbridge import (
    BrowserOAuth,
    Caller,
    ConfigError,
    MCPConnectionError,
    MCPTool,
    MCPToolset,
    NotSecret,
    Secret,
    SerializationError,
    SSEServerInfo,
    StdioServerInfo,
    StreamableHttpServerInfo,
    ToolInvocationError,
    from_dict,
)
from mcpbridge.client.credentials import CallerCredentials
from mcpbridge.client.oauth import tokens
from mcpbridge.core import redaction
from mcpbridge.core.redaction import redact
from tests.support.accounts import token_of
from tests.support.processes import ROOT

ADA, BOB = Caller("ada"), Caller("bob")
URL = "https://tools.example/mcp"


@pytest.mark.parametrize("value", [b"bytes", ["a"], {"a": "b"}, object(), str, lambda: "none", lambda a, b: "two"])
def test_a_type_that_cannot_be_sent_is_refused_at_construction(value):
    with pytest.raises(TypeError, match="token"):
        StreamableHttpServerInfo(URL, token=value)
    with pytest.raises(TypeError, match="'X-Key'"):
        SSEServerInfo(URL, headers={"X-Key": value})


@pytest.mark.parametrize("auth", ["oauth", ("me", "pw"), token_of, httpx.BasicAuth("me", "pw")])
def test_auth_of_another_type_is_refused(auth):
    with pytest.raises(TypeError, match=r"httpx2\.Auth"):
        StreamableHttpServerInfo(URL, auth=auth)


def test_no_other_setting_takes_a_function():
    with pytest.raises(TypeError, match="TOKEN cannot be a function"):
        StdioServerInfo("server", env={"TOKEN": token_of})
    with pytest.raises(TypeError, match="url cannot be a function"):
        StreamableHttpServerInfo(token_of)
    with pytest.raises(TypeError, match=r"MCPToolset\(server_info, \['whoami'\]\)"):
        MCPTool("whoami", StreamableHttpServerInfo(URL, token=token_of))


@pytest.mark.parametrize(
    "options",
    [
        {"token": token_of, "headers": {"authorization": "Bearer shared"}},
        {"token": "shared", "headers": {"Authorization": token_of}},
        {"token": token_of, "auth": BrowserOAuth()},
    ],
)
def test_a_shared_credential_cannot_stand_beside_the_callers(options):
    with pytest.raises(ConfigError, match="only one of"):
        StreamableHttpServerInfo(URL, **options)


def test_numbers_and_secrets_still_work(accounts, per_caller, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    headers = {"A": 7, "B": 1.5, "C": Secret.from_env_var("REGION"), "D": NotSecret("${REGION}"), "E": UUID(int=1)}
    assert per_caller(918273, headers)["whoami"].invoke() == "918273"
    sent = accounts.calls()[0].headers
    assert [sent[name] for name in "ABCDE"] == ["7", "1.5", "north", "${REGION}", str(UUID(int=1))]


def test_an_httpx_auth_signs_each_request_and_is_masked(accounts, connect):
    class Signing(httpx2.Auth):
        def auth_flow(self, request):
            request.headers["Authorization"] = "Bearer robot.signed-8841"
            yield request

    tools = connect(StreamableHttpServerInfo(accounts.url, auth=Signing()))
    assert tools["whoami"].invoke() == "robot"
    with pytest.raises(ToolInvocationError, match=r"\*\*\* will not do"):
        tools["complain"].invoke()
    with pytest.raises(SerializationError, match=r"httpx2\.Auth cannot be saved"):
        tools.to_dict()


def test_what_a_function_returns_is_literal_text_and_is_masked(accounts, per_caller, monkeypatch):
    monkeypatch.setenv("PRIVATE", "not-for-callers")
    view = per_caller(lambda caller: "ada.${PRIVATE}", {"X-Team": lambda caller: "team-${PRIVATE}"}).for_caller(ADA)
    with pytest.raises(ToolInvocationError, match=r"failed: \*\*\* will not do"):
        view["complain"].invoke()
    (call,) = accounts.calls()
    assert (call.token, call.headers["X-Team"]) == ("ada.${PRIVATE}", "team-${PRIVATE}")
    assert redact("no such team-${PRIVATE}") == "no such ***"


def test_an_async_function_runs_on_the_programs_loop_and_a_sync_one_off_it(per_caller):
    loops, threads = set(), set()

    async def token(caller):
        loops.add(asyncio.get_running_loop())
        return token_of(caller)

    def team(caller):
        threads.add(threading.current_thread())
        return 7

    async def main():
        async with per_caller(token, {"X-Team": team}).for_caller(ADA) as view:
            assert await view["whoami"].invoke_async() == "ada"
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(main())
    assert {each.name for each in threads} == {"mcpbridge-worker"}


def test_a_rotated_token_is_used_at_once_in_the_same_session(accounts, per_caller):
    current = ["ada.first"]
    tools = per_caller(lambda caller: current[0])
    whoami = tools.for_caller(ADA)["whoami"]
    whoami.invoke()
    accounts.expired.add("ada.first")
    current[0] = "ada.second"
    whoami.invoke()
    tools.close()
    assert [(each.token, each.session) for each in accounts.calls()] == [("ada.first", "s1"), ("ada.second", "s1")]
    assert (accounts.seen[-1].method, accounts.seen[-1].token) == ("DELETE", "ada.second")


def test_an_expired_token_costs_only_that_callers_calls_until_it_is_renewed(accounts, per_caller):
    issued = {"ada": "ada.first", "bob": "bob.first"}
    tools = per_caller(lambda caller: issued[caller.name])
    ada, bob = tools.for_caller(ADA)["whoami"], tools.for_caller(BOB)["whoami"]
    accounts.expired.add("ada.first")
    with pytest.raises(ToolInvocationError, match="401"):
        ada.invoke()
    assert bob.invoke() == "bob"
    issued["ada"] = "ada.second"
    assert ada.invoke() == "ada"


async def hang(caller):
    await asyncio.sleep(30)


def times_out_itself(caller):
    raise TimeoutError("the vault is slow")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda caller: {}[caller.name], "failed: KeyError"),
        (times_out_itself, "failed: TimeoutError: the vault is slow"),
        (lambda caller: None, "gave nothing"),
        (lambda caller: " ", "gave nothing"),
        (lambda caller: {"token": "hidden-value"}, "must return text, not dict"),
        (lambda caller: "hidden-value\r\nX-Admin: 1", "holds a line break"),
        (hang, "did not return within 0.2 s"),
    ],
)
def test_a_function_that_gives_no_credential_sends_nothing(accounts, per_caller, function, reason):
    for tools in (
        per_caller(function, connection_timeout=0.2),
        per_caller("shared.token", {"X-Key": function}, connection_timeout=0.2),
    ):
        with pytest.raises(MCPConnectionError, match=f"as 'ada': .*{reason}") as failure:
            tools.for_caller(ADA).warm_up()
        assert "hidden-value" not in str(failure.value)
    assert accounts.seen == []


def test_a_revoked_caller_cannot_go_on_with_the_open_session(accounts, per_caller):
    issued = {"ada": "ada.first"}
    whoami = per_caller(lambda caller: issued.get(caller.name)).for_caller(ADA)["whoami"]
    issued.clear()
    with pytest.raises(ToolInvocationError, match="gave nothing"):
        whoami.invoke()
    assert accounts.calls() == []


def test_the_programs_stored_login_is_never_a_callers(accounts, per_caller, monkeypatch):
    asked = []
    monkeypatch.setattr(tokens, "has_login", asked.append)
    with pytest.raises(MCPConnectionError, match="401"):
        per_caller(None, {"X-User": token_of}).for_caller(ADA).warm_up()
    assert asked == []


def test_masking_holds_while_a_credential_is_in_use_and_does_not_grow():
    gc.collect()
    before = len(redaction._in_use), redaction._secrets, redaction._guesses
    in_use = CallerCredentials("kept-in-use", {"Cookie": "theme=x; session_token=inner-value"})
    for number in range(1000):
        CallerCredentials(f"rotated-{number}-token", {})
    assert redact("kept-in-use inner-value rotated-999-token rotated-0-token") == "*** *** *** rotated-0-token"
    del in_use
    assert (len(redaction._in_use), redaction._secrets, redaction._guesses) <= before
    assert len(redaction._last_used) == 256


def test_it_is_saved_with_the_functions_import_path(accounts, per_caller):
    tools = per_caller(headers={"X-Key": token_of}, max_connections=5)
    saved = json.loads(json.dumps(tools.to_dict()))
    tools.for_caller(ADA).warm_up()
    assert tools.to_dict() == saved
    with pytest.raises(SerializationError, match="allowed_modules"):
        from_dict(saved)
    with from_dict(saved, allowed_modules=["tests.support"]) as restored:
        assert (restored.for_caller(BOB)["whoami"].invoke(), restored.max_connections) == ("bob", 5)


def test_a_function_without_a_path_is_neither_saved_nor_shown():
    tools = MCPToolset(StreamableHttpServerInfo(URL, headers={"X-Team": partial(dict.get, {"ada": "held-inside"})}))
    assert "held-inside" not in repr(tools)
    with pytest.raises(SerializationError, match="cannot be saved"):
        tools.to_dict()


def test_a_stored_toolset_still_reaches_its_server_as_each_caller(accounts, monkeypatch):
    monkeypatch.setenv("ACCOUNTS_URL", accounts.url)
    saved = json.loads((ROOT / "tests" / "samples" / "v1.callers.descriptors.json").read_text())["per_caller"]
    with from_dict(saved, allowed_modules=["tests.samples"]) as tools:
        tools.for_caller(ADA)["whoami"].invoke()
    (call,) = accounts.calls()
    assert (call.token, call.headers["X-Team"], call.headers["X-Plain"]) == ("ada.stored", "team-of-ada", "as written")


def test_a_function_for_all_the_headers_is_told_where_it_goes():
    with pytest.raises(TypeError, match="A value may be a function"):
        StreamableHttpServerInfo("http://127.0.0.1/mcp", headers=lambda caller: {})
