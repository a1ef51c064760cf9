import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx_sse
import jwt
import pytest

from mcpbridge import (
    ConfigError,
    Context,
    JWTAuth,
    MCPToolset,
    SSEServerInfo,
    StreamableHttpServerInfo,
    TokenAuth,
    ToolServer,
    prompt,
    resource,
    tool,
)
from mcpbridge.config.reader import config_of
from mcpbridge.gateway.auth import auth_providers
from mcpbridge.server.auth import signing_keys
from tests.support.issuer import Issuer, new_key
from tests.support.processes import eventually
from tests.support.serving import serving
from tests.support.wire import CLIENT, HTTP, envelope, failed, post, text

AUDIENCE = "urn:tools"
ADMIN, READER = "admin-token-0123", "reader-token-4567"
READING = {"tools": ["read_*", "whoami"], "resources": ["notes://public/*"], "prompts": ["greet"]}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}


@tool
def read_note() -> str:
    return "a note"


@tool
def erase() -> str:
    return "erased"


@tool
def read_then_erase(context: Context) -> str:
    return context.call_tool("erase").text


@tool
def whoami(context: Context) -> str:
    return context.caller.name


@tool
def read_if_confirmed(context: Context) -> str:
    return context.elicit("Sure?").action


@resource("notes://public/{+path}")
def public(path: str) -> str:
    return path


@resource("notes://private")
def private() -> str:
    return "private"


@prompt
def greet() -> str:
    return "hello"


@prompt(completions={"who": ["the board"]})
def scheme(who: str) -> str:
    return who


ITEMS = [read_note, erase, read_then_erase, whoami, read_if_confirmed, public, private, greet, scheme]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def call(base, token, name="whoami", **params):
    return post(f"{base}/mcp", "tools/call", {"name": name, "arguments": {}, **params}, bearer(token))


def legacy(url, method, params, token, session=None):
    headers = {**bearer(token), **({"Mcp-Session-Id": session} if session else {})}
    return HTTP.post(url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers)


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


def providers_of(section):
    return auth_providers(config_of({"auth": section}, Path("config.yaml")))


@pytest.fixture(scope="module")
def base(issuer):
    section = {
        "tokens": [{"env": "ADMIN"}, {"env": "READER", "name": "reader", "allow": READING}],
        "jwt": {
            "issuer": issuer.url,
            "audience": AUDIENCE,
            "required_scopes": ["mcp"],
            "scopes": {"read": READING, "write": {"tools": ["erase"]}},
        },
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADMIN", f"{ADMIN}\n")
        patch.setenv("READER", READER)
        with serving(ITEMS, auth=providers_of(section)) as base:
            yield base


@pytest.fixture(params=["token", "scope"])
def reader(request, issuer):
    return READER if request.param == "token" else issuer.token(AUDIENCE, scope="mcp read")


@contextmanager
def own_issuer():
    with Issuer() as issuer, serving([whoami], auth=JWTAuth(issuer.url, AUDIENCE)) as base:
        yield issuer, base


@pytest.mark.parametrize("route", ["POST /mcp", "GET /mcp", "DELETE /mcp", "GET /sse", "POST /messages/"])
def test_every_route_needs_a_token_and_leads_to_the_issuer(base, issuer, route):
    method, path = route.split()
    refused = HTTP.request(method, base + path)
    assert refused.status_code == 401
    metadata = HTTP.get(refused.headers["WWW-Authenticate"].split('resource_metadata="')[1].split('"')[0]).json()
    assert metadata["resource"] == base + ("/mcp" if path == "/mcp" else "/sse")
    assert metadata["authorization_servers"] == [issuer.url]
    assert metadata["scopes_supported"] == ["mcp", "read", "write"]


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"exp": time.time() - 5}, "expired"),
        ({"exp": time.time() - 5000}, "expired"),
        ({"exp": None}, "expiry"),
        ({"exp": "soon"}, "malformed"),
        ({"exp": float("inf")}, "malformed"),
        ({"nbf": time.time() + 5000}, "not valid yet"),
        ({"aud": "urn:other"}, "another audience"),
        ({"aud": None}, "audience"),
        ({"iss": "urn:other"}, "not one that this server accepts"),
        ({"sub": None}, "no subject"),
        ({"key": new_key()}, "signed"),
    ],
)
def test_a_bad_jwt_is_refused_with_its_reason(base, issuer, claims, reason):
    refused = call(base, issuer.token(AUDIENCE, scope="mcp read", **claims))
    assert refused.status_code == 401
    assert reason in refused.json()["error_description"]


def test_unsigned_and_garbled_tokens_are_refused(base, issuer):
    claims = {"iss": issuer.url, "aud": AUDIENCE, "sub": "ada", "scope": "mcp read", "exp": time.time() + 60}
    unsigned = [jwt.encode(claims, None, "none"), jwt.encode(claims, "k" * 32, "HS256", {"kid": "first"})]
    for token in (*unsigned, "a.b.c", ADMIN[:-1], ADMIN + "4", "x" * 20_000):
        assert call(base, token).status_code == 401
    for header in (b"Bearer", b"Bearer \xff\xfe", f"Basic {ADMIN}".encode()):
        assert post(f"{base}/mcp", "tools/list", headers={"Authorization": header}).status_code == 401


def test_a_tool_sees_the_verified_caller(base, issuer):
    tokens = {"ADMIN": ADMIN, "reader": READER, "ada": issuer.token(["urn:other", AUDIENCE], scp=["mcp", "read"])}
    assert [text(call(base, token).json()) for token in tokens.values()] == list(tokens)


def test_a_missing_required_scope_is_a_403_that_names_it(base, issuer):
    refused = call(base, issuer.token(AUDIENCE, scope="read"))
    assert refused.status_code == 403
    assert 'error="insufficient_scope"' in refused.headers["WWW-Authenticate"]
    assert "mcp" in refused.json()["error_description"]


def test_a_limited_caller_lists_only_what_they_may_use(base, reader):
    def listed(method, key):
        return [each["name"] for each in post(f"{base}/mcp", method, headers=bearer(reader)).json()["result"][key]]

    assert listed("tools/list", "tools") == ["read_note", "read_then_erase", "whoami", "read_if_confirmed"]
    assert listed("resources/list", "resources") == []
    assert listed("resources/templates/list", "resourceTemplates") == ["public"]
    assert listed("prompts/list", "prompts") == ["greet"]


def test_limits_hold_for_calls_nested_calls_reads_prompts_and_completions(base, reader):
    requests = [
        ("tools/call", {"name": "erase"}),
        ("resources/read", {"uri": "notes://private"}),
        ("prompts/get", {"name": "scheme", "arguments": {"who": "x"}}),
        (
            "completion/complete",
            {"ref": {"type": "ref/prompt", "name": "scheme"}, "argument": {"name": "who", "value": ""}},
        ),
    ]
    for method, params in requests:
        for _ in range(2):  # the second call takes the fast path
            assert not failed(post(f"{base}/mcp", method, params, bearer(ADMIN)).json())
            assert failed(post(f"{base}/mcp", method, params, bearer(reader)).json())
    assert text(call(base, ADMIN, "read_then_erase").json()) == "erased"
    assert "no tool named 'erase'" in text(call(base, reader, "read_then_erase").json())
    assert "erase'" not in call(base, reader, "eras").json()["error"]["message"].replace("read_then_erase", "")


def test_a_resource_glob_cannot_be_left_by_dot_segments(base):
    def read(path):
        return post(f"{base}/mcp", "resources/read", {"uri": f"notes://public/{path}"}, bearer(READER)).json()

    assert not failed(read("a/b..c"))
    assert all(failed(read(path)) for path in ("../private", "%2e%2E/private", "a/..%2f..%2fprivate", "..\\private"))


def test_scopes_add_up_and_an_unknown_one_allows_nothing(base, issuer):
    assert text(call(base, issuer.token(AUDIENCE, scope="mcp read write"), "read_then_erase").json()) == "erased"
    listing = post(f"{base}/mcp", "tools/list", headers=bearer(issuer.token(AUDIENCE, scope="mcp other")))
    assert listing.json()["result"]["tools"] == []


def test_the_fast_path_stops_when_the_token_expires(base, issuer):
    token = issuer.token(AUDIENCE, scope="mcp read", exp=int(time.time()) + 2)
    assert [call(base, token, "read_note").status_code for _ in range(3)] == [200] * 3
    assert eventually(lambda: call(base, token, "read_note").status_code == 401, 3)


def test_a_session_belongs_to_its_principal_and_follows_each_token(base, issuer):
    wide, narrow = (issuer.token(AUDIENCE, scope=scope) for scope in ("mcp write", "mcp read"))
    url, erasing = f"{base}/mcp", ("tools/call", {"name": "erase"})
    session = legacy(url, "initialize", HELLO, wide).headers["Mcp-Session-Id"]
    for _ in range(2):
        assert "erased" in legacy(url, *erasing, wide, session).text
        assert "erased" not in legacy(url, *erasing, narrow, session).text
    for other in (ADMIN, issuer.token(AUDIENCE, sub="bob", scope="mcp write")):
        assert legacy(url, *erasing, other, session).status_code == 404


def test_an_sse_session_belongs_to_its_principal(base):
    with httpx_sse.connect_sse(HTTP, "GET", f"{base}/sse", headers=bearer(ADMIN)) as source:
        events = source.iter_sse()
        url = base + next(events).data
        assert legacy(url, "initialize", HELLO, READER).status_code == 404
        assert legacy(url, "initialize", HELLO, ADMIN).status_code == 202
        assert "result" in json.loads(next(events).data)


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
@pytest.mark.parametrize(("kind", "path"), [(StreamableHttpServerInfo, "/mcp"), (SSEServerInfo, "/sse")])
def test_limits_hold_on_each_transport_in_each_era(base, connect, kind, path, protocol):
    tools = connect(kind(base + path, token=READER), protocol=protocol, elicitation_callback=lambda question: True)
    assert "erase" not in tools
    assert tools["whoami"].invoke() == "reader"
    assert tools["read_if_confirmed"].invoke() == "accept"
    assert "no tool named" in tools["read_then_erase"].invoke()


def test_sealed_state_is_of_no_use_to_another_caller(base):
    meta = envelope({"elicitation": {}})
    asked = call(base, READER, "read_if_confirmed", _meta=meta).json()["result"]
    answers = {key: {"action": "accept"} for key in asked["inputRequests"]}
    again = {"_meta": meta, "requestState": asked["requestState"], "inputResponses": answers}
    assert failed(call(base, ADMIN, "read_if_confirmed", **again).json())
    assert text(call(base, READER, "read_if_confirmed", **again).json()) == "accept"


def test_a_callers_token_never_goes_upstream(base, monkeypatch):
    monkeypatch.setenv("FRONT", ADMIN)  # the upstream would take this one too, and allow more
    upstream = MCPToolset(StreamableHttpServerInfo(f"{base}/mcp", token=READER))
    with serving(upstream, auth=TokenAuth("FRONT")) as gateway:
        assert text(call(gateway, ADMIN).json()) == "reader"
    with pytest.raises(Exception, match="401"):
        ToolServer(MCPToolset(StreamableHttpServerInfo(f"{base}/mcp")), auth=TokenAuth("FRONT")).run("http", port=0)


def test_rotated_keys_are_picked_up_and_withdrawn_ones_dropped(monkeypatch):
    with own_issuer() as (issuer, base):
        old = issuer.token(AUDIENCE)
        assert call(base, old).status_code == 200
        issuer.keys["second"] = new_key()
        assert call(base, issuer.token(AUDIENCE)).status_code == 200
        assert call(base, old).status_code == 200
        assert issuer.hits["/keys"] == 2
    monkeypatch.setattr(signing_keys, "MAX_AGE_SECONDS", 0)
    with own_issuer() as (issuer, base):
        old = issuer.token(AUDIENCE)
        assert call(base, old).status_code == 200
        issuer.keys = {"second": new_key()}
        assert call(base, old).status_code == 401


def test_unknown_key_names_cannot_flood_the_issuer_or_hold_up_others():
    with own_issuer() as (issuer, base), ThreadPoolExecutor(4) as pool:
        good = issuer.token(AUDIENCE)
        assert call(base, good).status_code == 200
        issuer.keys_may_go.clear()
        strays = pool.map(lambda kid: call(base, issuer.token(AUDIENCE, kid=kid, key=new_key())), "abcdefghij")
        assert eventually(lambda: issuer.hits["/keys"] == 2)
        assert call(base, good).status_code == 200
        issuer.keys_may_go.set()
        assert {response.status_code for response in strays} == {401}
        assert issuer.hits["/keys"] == 2


def test_an_issuer_that_is_down_is_a_503_until_its_keys_are_known(monkeypatch):
    monkeypatch.setattr(signing_keys, "MAX_AGE_SECONDS", 0)
    monkeypatch.setattr(signing_keys, "COOL_DOWN_SECONDS", 0)
    with own_issuer() as (issuer, base):
        statuses = []
        for issuer.down in (True, False, True):
            statuses.append(call(base, issuer.token(AUDIENCE)).status_code)
        assert statuses == [503, 200, 200]


def test_a_public_url_is_what_the_metadata_names(issuer):
    auth = JWTAuth(issuer.url, "https://tools.example/team/mcp")
    with serving([whoami], auth=auth, http={"allowed_hosts": ["inside.example"]}) as base:
        for endpoint in ("mcp", "sse"):
            metadata = HTTP.get(f"{base}/.well-known/oauth-protected-resource/{endpoint}").json()
            assert metadata["resource"] == f"https://tools.example/team/{endpoint}"
            assert call(base, issuer.token(metadata["resource"])).status_code == 200
        hosts = ("tools.example", "inside.example", "other.example")
        assert [HTTP.get(f"{base}/health", headers={"Host": host}).status_code for host in hosts] == [200, 200, 421]


def test_with_a_token_any_host_will_do_but_not_any_origin(base):
    assert post(f"{base}/mcp", "tools/list", headers={**bearer(ADMIN), "Host": "tools.example"}).status_code == 200
    origin = {"Origin": "https://page.example"}
    assert post(f"{base}/mcp", "tools/list", headers={**bearer(ADMIN), **origin}).status_code == 403


def test_listening_beyond_loopback_needs_authorization_or_the_flag(monkeypatch):
    def stop_before_binding(host, port):
        raise ConfigError(f"would bind {host}")

    monkeypatch.setattr("mcpbridge.server.http.listener.bind", stop_before_binding)
    monkeypatch.setenv("TOKEN", ADMIN)
    with pytest.raises(ConfigError, match="--allow-unauthenticated"):
        ToolServer([erase]).run("http", host="0.0.0.0")
    with pytest.raises(ConfigError, match="would bind"):
        ToolServer([erase]).run("http", host="0.0.0.0", allow_unauthenticated=True)
    with pytest.raises(ConfigError, match="would bind"):
        ToolServer([erase], auth=TokenAuth("TOKEN")).run("http", host="0.0.0.0")


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ({}, "no way to get in"),
        ({"tokens": []}, "no way to get in"),
        ({"token": []}, "Did you mean 'tokens'"),
        ({"tokens": "A"}, "must be a list"),
        ({"tokens": [{"name": "ci"}]}, r"auth\.tokens\[0\]\.env is missing"),
        ({"tokens": [{"env": "sk-live-123"}]}, "name of the environment variable"),
        ({"tokens": [{"env": "A", "tools": ["x"]}]}, "tools belongs under allow"),
        ({"tokens": [{"env": "A", "allow": None}]}, "allow is empty"),
        ({"tokens": [{"env": "A", "allow": {"tool": ["x"]}}]}, "Did you mean 'tools'"),
        ({"tokens": [{"env": "UNSET"}]}, "UNSET must hold a token"),
        ({"tokens": [{"env": "BLANK"}]}, "BLANK must hold a token"),
        ({"tokens": [{"env": "A"}, {"env": "TWIN"}]}, "same token"),
        ({"jwt": {"issuer": "https://id.example"}}, "audience is missing"),
        ({"jwt": {"issuer": "http://id.example", "audience": "x"}}, "https://"),
        ({"jwt": {"issuer": "https://id.example", "audience": "x", "required_scopes": ['a"']}}, "cannot be a scope"),
        ({"jwt": {"issuer": "https://id.example", "audience": "x", "scopes": ["read"]}}, "scopes must be a mapping"),
        ({"jwt": {"issuer": "https://id.example", "audience": "x", "scopes": None}}, "scopes is empty"),
        ({"jwt": {"issuer": "https://id.example", "audience": "x", "scopes": {"a": None}}}, "a must be a mapping"),
        ({"tokens": [{"env": "A", "alow": None}]}, "Did you mean 'allow'"),
        ({"tokens": ["sk-live-123"]}, "must be a mapping"),
    ],
)
def test_a_mistake_in_the_settings_stops_the_start(section, complaint, monkeypatch):
    for name, value in {"A": ADMIN, "TWIN": ADMIN, "BLANK": " "}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=complaint) as raised:
        ToolServer([erase], auth=providers_of(section)).asgi_app()
    assert "sk-live" not in str(raised.value)


@pytest.mark.parametrize("auth", [[], "", "a-token", False])
def test_auth_that_names_no_way_in_is_not_taken_for_none(auth):
    with pytest.raises(ConfigError, match="auth must be"):
        ToolServer([erase], auth=auth)
