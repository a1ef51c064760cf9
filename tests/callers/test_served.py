import json
from contextlib import contextmanager

import pytest

from mcpbridge import (
    Caller,
    Context,
    JWTAuth,
    MCPConnectionError,
    MCPToolset,
    SearchableToolset,
    SSEServerInfo,
    StreamableHttpServerInfo,
    TokenAuth,
    load_toolset,
    tool,
)
from tests.support.accounts import token_of
from tests.support.issuer import Issuer
from tests.support.processes import eventually
from tests.support.serving import serving

ADA, BOB = Caller("ada"), Caller("bob")
WAYS = {
    "modern": (StreamableHttpServerInfo, "/mcp", "auto"),
    "legacy": (StreamableHttpServerInfo, "/mcp", "legacy"),
    "sse": (SSEServerInfo, "/sse", "legacy"),
}


@tool
def local(context: Context) -> str:
    """Say who calls."""
    return f"local for {context.caller.name}"


@pytest.fixture
def gateway(monkeypatch):
    """Serves tools to Ada and Bob, and gives a client that is itself per caller."""

    @contextmanager
    def start(tools, way="modern", **options):
        for name in ("ada", "bob"):
            monkeypatch.setenv(f"{name}_KEY", f"gateway-key-of-{name}")
        endpoint, path, protocol = WAYS[way]
        with serving(tools, auth=[TokenAuth(f"{name}_KEY", name=name) for name in ("ada", "bob")], **options) as url:
            info = endpoint(url + path, token=lambda caller: f"gateway-key-of-{caller.name}")
            with MCPToolset(info, protocol=protocol) as client:
                yield client

    return start


def own(tools):
    return [each.name for each in tools if each.name.startswith("only_")]


@pytest.mark.parametrize("way", ["modern", *(pytest.param(way, marks=pytest.mark.slow) for way in ("legacy", "sse"))])
def test_each_verified_caller_has_their_own_listing_session_and_notifications(accounts, per_caller, gateway, way):
    with gateway([per_caller(), local], way) as client:
        assert accounts.seen == []
        ada, bob = client.for_caller(ADA), client.for_caller(BOB)
        for view, name in ((ada, "ada"), (bob, "bob")):
            assert (own(view), view.instructions) == ([f"only_{name}"], f"You work for {name}.")
            assert [view["whoami"].invoke(by=name) for _ in range(2)] == [name] * 2
            assert view["local"].invoke() == f"local for {name}"
            assert [each.uri for each in view.resources] == [f"notes://{name}"]
            assert view.read_resource("unlisted://x")[0].text == f"read by {name}"
            assert [each.get().messages[0].content.text for each in view.prompts] == [f"I am {name}"]
        updates = {"ada": [], "bob": []}
        ada.subscribe("notes://inbox", updates["ada"].append)
        bob.subscribe("notes://inbox", updates["bob"].append)
        ada["touch"].invoke()
        eventually(lambda: updates["ada"])
        bob["grant"].invoke()
        eventually(lambda: "granted" in [each.name for each in bob.loaded() if hasattr(each, "tool_spec")])
        assert ("granted" in ada, updates) == (False, {"ada": ["notes://inbox"], "bob": []})
    assert (accounts.mix_ups(), sorted(accounts.owners.values()), accounts.connected()) == ([], ["ada", "bob"], [])
    assert not any("gateway-key" in each.token for each in accounts.seen)


def test_a_served_search_is_each_callers_own(per_caller, gateway):
    with gateway(SearchableToolset(per_caller())) as client:
        for caller in (ADA, BOB):
            view, name = client.for_caller(caller), f"only_{caller.name}"
            assert [each["name"] for each in json.loads(view["search_tools"].invoke(query="only"))] == [name]
            assert view["call_tool"].invoke(name=name) == caller.name


@pytest.mark.parametrize("mask_errors", [False, True])
def test_a_caller_with_no_token_is_told_and_the_others_go_on(per_caller, gateway, mask_errors):
    def token(caller):
        if caller.name == "bob":
            raise LookupError("no row in table vault")
        return token_of(caller)

    with gateway(per_caller(token), mask_errors=mask_errors) as client:
        with pytest.raises(MCPConnectionError, match="internal error" if mask_errors else "as 'bob'") as failure:
            client.for_caller(BOB).warm_up()
        assert ("table vault" in str(failure.value)) != mask_errors
        assert client.for_caller(ADA)["whoami"].invoke() == "ada"


def test_without_auth_nobody_is_a_caller(accounts, per_caller, connect):
    with serving(per_caller()) as url, pytest.raises(MCPConnectionError, match="no caller is named"):
        connect(StreamableHttpServerInfo(f"{url}/mcp")).warm_up()
    assert accounts.seen == []


def test_a_refreshed_jwt_keeps_its_session_and_another_tenant_has_its_own(accounts, per_caller, connect):
    upstream = per_caller(lambda caller: f"{caller.name}@{caller.claims['tenant']}.secret")
    with Issuer() as issuer, serving(upstream, auth=JWTAuth(issuer.url, "gateway")) as url:
        for number, tenant in enumerate(["north", "north", "south"]):
            token = issuer.token("gateway", tenant=tenant, jti=f"token-{number}")
            with connect(StreamableHttpServerInfo(f"{url}/mcp", token=token)) as client:
                assert client["whoami"].invoke() == f"ada@{tenant}"
    assert accounts.owners == {"s1": "ada@north", "s2": "ada@south"}


@pytest.mark.slow
def test_a_configs_python_file_may_hold_such_a_toolset(accounts, gateway, tmp_path):
    (tmp_path / "shared_tools.py").write_text(
        "from mcpbridge import MCPToolset, StreamableHttpServerInfo, tool\n"
        f"notes = MCPToolset(StreamableHttpServerInfo({accounts.url!r}, token=lambda caller: caller.name + '.x'))\n"
        "@tool\ndef plain() -> str:\n    'Be plain.'\n    return 'plain'\n"
    )
    config = {"local": ["shared_tools.py"], "middleware": [{"timeout": {"seconds": 20}}]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with gateway(load_toolset(str(tmp_path / "config.json"))) as client:
        for caller in (ADA, BOB):
            view = client.for_caller(caller)
            assert (own(view), view["whoami"].invoke()) == ([f"only_{caller.name}"], caller.name)
            assert view["plain"].invoke() == "plain"
