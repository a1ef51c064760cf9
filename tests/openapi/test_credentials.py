"""Credentials go where the description wants them, and to no other origin."""

import asyncio
import json
import logging
from urllib.parse import quote

import httpx2
import jwt
import pytest

from mcpbridge import (
    Caller,
    ClientCredentials,
    MCPConnectionError,
    SerializationError,
    ToolConnectionError,
    ToolInvocationError,
    from_dict,
)
from tests.support.apis import body, described, one, parameter
from tests.support.issuer import CLIENT_SECRET, Issuer

KEY = "k3y-of-the-shop"
SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "oauth": {"type": "oauth2"},
    "basic": {"type": "http", "scheme": "basic"},
    "header": {"type": "apiKey", "in": "header", "name": "X-Shop"},
    "query": {"type": "apiKey", "in": "query", "name": "k"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "bare": {"type": "apiKey", "in": "header", "name": "Authorization"},
    "prose": {"type": "apiKey", "in": "header", "name": "Authorization", "description": 'Put "token" before it.'},
}
TOP = {"components": {"securitySchemes": SCHEMES}}


def carried(request):
    found = {name: request.headers[name] for name in ("Authorization", "X-Shop", "Cookie")}
    return {name: value for name, value in {**found, "?": request.target.partition("?")[2]}.items() if value}


@pytest.mark.parametrize(
    ("security", "token", "expected"),
    [
        (["bearer"], KEY, {"Authorization": f"Bearer {KEY}"}),
        (["oauth"], KEY, {"Authorization": f"Bearer {KEY}"}),
        (["bearer", "basic"], "ann:pw-1", {"Authorization": "Basic YW5uOnB3LTE="}),
        (["basic", "query", "header"], KEY, {"X-Shop": KEY}),
        (["query"], KEY, {"?": f"k={KEY}"}),
        (["cookie"], KEY, {"Cookie": f"sid={KEY}"}),
        (["bare"], KEY, {"Authorization": KEY}),
        (["basic", "query", "prose"], KEY, {"Authorization": f"token {KEY}"}),
        ([], KEY, {}),
    ],
)
def test_a_token_goes_by_the_operations_schemes(api, op, security, token, expected):
    op(security=[{name: []} for name in security], top=TOP, options={"token": token}).invoke()
    assert carried(api.last) == expected


def test_without_schemes_a_token_is_a_bearers(api, op):
    op(options={"token": KEY}).invoke()
    assert carried(api.last) == {"Authorization": f"Bearer {KEY}"}


def test_several_schemes_at_once_and_none_is_an_argument(api, op):
    parameters = [parameter("k", required=True), parameter("X-Org", "header", required=True), parameter("c", "cookie")]
    options = {"token": KEY, "credentials": {"query": "other-key", "cookie": "s-1"}, "headers": {"x-org": "7"}}
    security = [{"bearer": [], "query": [], "cookie": []}]
    tool = op(security=security, parameters=parameters, top=TOP, options=options)
    assert list(tool.parameters["properties"]) == ["c"]
    tool.invoke(c="d")
    assert carried(api.last) == {"Authorization": f"Bearer {KEY}", "?": "k=other-key", "Cookie": "sid=s-1; c=d"}
    assert api.last.headers["X-Org"] == "7"


def test_an_httpx_auth_and_a_password_in_the_url(api, op):
    op(options={"auth": httpx2.BasicAuth("ann", "pw-1")}).invoke()
    op(options={"base_url": api.url.replace("//", "//ann:pw-1@")}).invoke()
    assert [carried(each) for each in api.requests] == [{"Authorization": "Basic YW5uOnB3LTE="}] * 2


def test_one_oauth_token_serves_every_path(api, op):
    api.answers["/.well-known/oauth-protected-resource"] = (404, {}, b"")
    with Issuer() as issuer:
        auth = ClientCredentials(issuer=issuer.url, client_id="robot", client_secret=CLIENT_SECRET)
        tool = op(path="/{id}", options={"auth": auth})
        tool.invoke(id="a")
        tool.invoke(id="b")
    calls = api.requests[-2:]  # after the SDK's discovery
    assert [each.target for each in calls] == ["/a", "/b"]
    (token,) = {each.headers["Authorization"].removeprefix("Bearer ") for each in calls}
    assert jwt.decode(token, options={"verify_signature": False})["sub"] == "robot"
    assert issuer.hits["client_credentials"] == 1


@pytest.mark.slow
def test_a_configs_api_uses_the_login_that_was_stored_for_it(api, command, monkeypatch, tmp_path):
    monkeypatch.setenv("MCPBRIDGE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr("webbrowser.open", lambda url, *_, **__: bool(httpx2.get(url, follow_redirects=True)))
    (tmp_path / "api.json").write_text(json.dumps(described(one())))
    with Issuer() as issuer:
        entry = {"spec": "api.json", "base_url": api.url, "auth": {"type": "oauth", "issuer": issuer.url}}
        (config := tmp_path / "servers.json").write_text(json.dumps({"openapi": {"shop": entry}}))
        assert command("login", config)[:2] == (0, "Signed in to shop.\n")
        assert command("call", config, "shop__op")[0] == 0
    assert api.last.headers["Authorization"].startswith("Bearer ey")


def test_the_environments_proxy_is_used(api, elsewhere, op, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", elsewhere.url)
    op().invoke()
    assert (elsewhere.last.target, api.requests) == (f"{api.url}/x", [])


@pytest.fixture
def everything():
    given = {"credentials": {"query": KEY, "cookie": KEY}, "headers": {"X-Shop": KEY}}
    return {**given, "auth": httpx2.BasicAuth("ann", "pw-1")}


def test_a_redirect_keeps_credentials_on_their_origin(api, elsewhere, op, everything):
    api.answers = {"/x": (302, {"Location": "/y"}, b""), "/y": (302, {"Location": f"{elsewhere.url}/z"}, b"")}
    elsewhere.answers["/z"] = (302, {"Location": f"{api.url}/back"}, b"")
    op(top=TOP, options=everything).invoke()
    assert [len(carried(each)) for each in api.requests] == [4, 4, 0]
    assert carried(elsewhere.last) == {}


def test_a_body_does_not_follow_a_redirect_to_another_origin(api, elsewhere, op):
    api.answers["/x"] = (307, {"Location": elsewhere.url}, b"")
    with pytest.raises(ToolInvocationError, match="307"):
        op("post", requestBody=body({})).invoke(body=1)
    assert elsewhere.requests == []


def test_an_operation_on_another_origin_gets_none_and_that_is_said(api, elsewhere, load, everything, caplog):
    load(described(one(servers=[{"url": elsewhere.url}]), servers=[{"url": api.url}], **TOP), **everything)[
        "op"
    ].invoke()
    assert carried(elsewhere.last) == {}
    assert f"{elsewhere.url} without credentials" in caplog.text


def test_a_description_gets_credentials_only_if_it_asks_on_the_base_urls_origin(api, elsewhere, load):
    def guarded(request):
        return (200, {}, described(one())) if request.headers["Authorization"] else (401, {}, b"")

    api.answers["/api.json"] = elsewhere.answers["/api.json"] = guarded
    assert len(load(f"{api.url}/api.json", token=KEY)) == 1
    with pytest.raises(MCPConnectionError, match="401"):
        load(f"{elsewhere.url}/api.json", token=KEY, base_url=api.url).warm_up()
    assert [carried(each) for each in elsewhere.requests] == [{}]


def test_a_credential_that_the_api_repeats_is_masked(api, op, caplog):
    caplog.set_level(logging.INFO)
    api.answers["/x"] = lambda request: (401, {"Link": f"<{request.target}>"}, {"bad": request.target})
    tool = op(security=[{"query": []}], top=TOP, options={"token": "a/b+c=secret"})
    result = asyncio.run(tool.call_async({}))
    assert "k=***" in result.text
    assert "secret" not in f"{result} {caplog.text} {tool.toolset!r} {tool.toolset.server_info!r}"


def test_each_caller_sends_their_own_through_one_listing(api, load):
    async def token(caller):
        await asyncio.sleep(0)
        return f"key-of-{caller.name}"

    async def call_all():
        views = {name: tools.for_caller(Caller(name))["op"] for name in map(str, range(4))}
        await asyncio.gather(*(tool.invoke_async(who=name) for name, tool in [*views.items()] * 2))

    spec = described(one(parameters=[parameter("who")], security=[{"header": []}]), **TOP)
    tools = load(spec, base_url=api.url, token=token)
    with pytest.raises(ToolConnectionError, match="no caller"):
        tools["op"].invoke()
    asyncio.run(call_all())
    assert sorted((each.target, each.headers["X-Shop"]) for each in api.requests) == sorted(
        [(f"/x?who={name}", f"key-of-{name}") for name in range(4)] * 2
    )


def test_it_is_saved_as_its_address_with_no_credential(api, load, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    api.answers["/api.json"] = (200, {}, described(one(security=[{"header": []}]), **TOP))
    tools = load(f"{api.url}/api.json", credentials={"header": "${SHOP_KEY}"}, methods=["GET"], prefix="shop")
    for saved in (tools.to_dict(), tools["shop__op"].to_dict()):
        assert KEY not in json.dumps(saved)
        assert "paths" not in json.dumps(saved)
        with from_dict(saved) as again:
            assert again.to_dict() == saved
            (again if hasattr(again, "invoke") else again["shop__op"]).invoke()
        assert carried(api.last) == {"X-Shop": KEY}
    for literal in ({"token": KEY}, {"credentials": {"header": KEY}}):
        with pytest.raises(SerializationError, match="literal credential"):
            load("api.json", **literal).to_dict()


def test_a_mapping_is_saved_whole_and_is_not_searched_for_variables(api, load):
    spec = described(one(description="${HOME}", parameters=[parameter("a", example={"password": "example"})]))
    with from_dict(json.loads(json.dumps(load(spec, base_url=api.url).to_dict()))) as again:
        assert again["op"].description.startswith("${HOME}")


@pytest.mark.parametrize("in_base_url", [False, True])
def test_a_key_that_a_redirect_repeats_stays_at_home(api, elsewhere, op, in_base_url):
    def onward(request):
        return 302, {"Location": f"{elsewhere.url}{request.target}&next={quote(request.target, safe='')}"}, b""

    api.answers["/x"] = onward
    schemes = {"key": {"type": "apiKey", "in": "query", "name": "api_key"}}
    options = {"base_url": f"{api.url}?api_key={KEY}"} if in_base_url else {"token": f"{KEY}/+="}
    op(parameters=[parameter("q")], top={"components": {"securitySchemes": schemes}}, options=options).invoke(q="a b")
    assert KEY in api.last.target
    assert elsewhere.last.target == "/x?q=a%20b"


def test_a_parameter_stays_an_argument_where_no_credential_fills_it(api, op):
    top = {"components": {"securitySchemes": SCHEMES}}
    op(parameters=[parameter("k")], security=[{"bearer": []}], top=top, options={"token": KEY}).invoke(k="colour")
    assert api.last.target == "/x?k=colour"
