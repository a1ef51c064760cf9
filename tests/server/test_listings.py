"""A listing is encoded once, and is still right for each caller and after each change."""

import pytest

from mcpbridge import Caller, Tool, Toolset
from mcpbridge.protocol import wire
from tests.support.serving import serving
from tests.support.wire import HTTP, open_session, post


def named(name, description=""):
    return Tool(name, description, {"type": "object"}, lambda: name)


@pytest.fixture(scope="module")
def served():
    tools, rights = Toolset([named("read"), named("write")]), {"all": ["*"], "reader": ["read"]}
    with serving(tools, auth=lambda token: Caller(token, allowed={"tools": rights[token]})) as url:
        yield f"{url}/mcp", tools, rights


def listed(url, token):
    result = post(url, "tools/list", headers={"Authorization": f"Bearer {token}"}).json()["result"]
    return {each["name"]: each["description"] for each in result["tools"]}


def test_the_same_listing_is_not_encoded_again(served, monkeypatch):
    url, *_ = served
    first = listed(url, "all")
    monkeypatch.setattr(wire, "encode_tool", None)
    assert listed(url, "all") == first


def test_each_caller_gets_what_they_may_use_now(served):
    url, _, rights = served
    token = {"Authorization": "Bearer reader"}
    session = {**token, **open_session(url, headers=token)}
    for allowed in (["read"], ["write"], [], ["read"]):
        rights["reader"] = allowed
        assert list(listed(url, "all")) == ["read", "write"]
        assert list(listed(url, "reader")) == allowed
        result = HTTP.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=session).json()[
            "result"
        ]
        assert (list(result), [each["name"] for each in result["tools"]]) == (["tools"], allowed)


def test_a_change_shows_in_the_very_next_listing(served):
    url, tools, _ = served
    listed(url, "all")
    tools.add(extra := named("extra", "first"))
    assert listed(url, "all")["extra"] == "first"
    extra.description = "second"
    assert listed(url, "all")["extra"] == "second"
    extra.parameters["properties"] = {"unit": {"default": 1}}
    assert '"default":1}' in post(url, "tools/list", headers={"Authorization": "Bearer all"}).text
    extra.parameters["properties"]["unit"]["default"] = True
    assert '"default":true}' in post(url, "tools/list", headers={"Authorization": "Bearer all"}).text
    tools.remove("extra")
    assert "extra" not in listed(url, "all")
