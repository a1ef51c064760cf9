"""MCP Apps behind the gateway."""

import json

import pytest

from mcpbridge import load_toolset, lock_config
from mcpbridge.integrations.anthropic import AnthropicTools
from tests.support.gateways import gated
from tests.support.mirror_server import define
from tests.support.mirrors import UI
from tests.support.processes import eventually
from tests.support.wire import envelope, failed, post, text

PAGE = "ui://app/page.html"


def app_tool(name, **ui):
    return define(name, _meta={"ui": {"resourceUri": PAGE, **ui}, "ui/resourceUri": PAGE}, icons=[{"src": "data:,"}])


@pytest.fixture
def app(mirror):
    def entry(page="A", own="refresh"):
        tools = [app_tool("show"), app_tool(own, visibility=["app"]), app_tool("think", visibility=["model"])]
        return mirror(tools=tools, pages={PAGE: page}, hello={"capabilities": {"tools": {}, "resources": {}, **UI}})

    return entry


def page_of(served, tool):
    meta = served.tools()[tool]["_meta"]
    assert meta["ui"]["resourceUri"] == meta["ui/resourceUri"] and meta["ui/resourceUri"].startswith("ui://")
    (contents,) = served.request("resources/read", uri=meta["ui/resourceUri"])["result"]["contents"]
    assert contents["uri"] == meta["ui/resourceUri"]
    return contents["text"]


def test_each_tool_leads_to_its_own_servers_page_whoever_starts_first(served, app, tmp_path):
    served.start({"a": gated(app("A"), tmp_path / "gate"), "b": app("B")})
    assert text(served.call("b__show")) == "show"
    (tmp_path / "gate").touch()
    assert (page_of(served, "a__show"), page_of(served, "b__show")) == ("A", "B")
    assert served.tools()["a__show"]["_meta"]["ui"]["resourceUri"] == PAGE
    listed = {each["uri"] for each in served.request("resources/list")["result"]["resources"]}
    assert listed == {PAGE, served.tools()["b__show"]["_meta"]["ui"]["resourceUri"]}


def test_a_page_calls_by_the_original_name_through_the_same_middleware(served, app, mirror, tmp_path):
    audit = tmp_path / "audit.jsonl"
    servers = {"a": app(), "b": app(own="reload"), "plain": mirror(tools=[define("refresh"), define("other")])}
    served.start(servers, middleware=[{"audit": {"path": str(audit)}}, {"approval": {"tools": ["b__reload"]}}])
    served.tools()
    assert text(served.call("refresh")) == "refresh"
    assert json.loads(audit.read_text())["tool"] == "a__refresh"
    assert "needs approval" in text(served.call("reload"))
    assert "Several MCP Apps" in served.call("show")["error"]["message"]
    assert failed(served.call("other"))


@pytest.mark.parametrize("on_demand", [False, True])
def test_a_page_whose_own_tool_is_left_out_does_not_reach_another_apps(served, app, on_demand):
    served.write({"a": {**app(), "exclude": ["refresh"], "on_demand": on_demand}, "b": app()})
    if on_demand:
        lock_config(served.path)
    assert "b__show" in served.start().tools()
    assert "Several MCP Apps" in served.call("refresh")["error"]["message"]


def test_a_page_reaches_nothing_that_its_caller_or_its_server_denies_it(served, app, monkeypatch):
    monkeypatch.setenv("GUEST", "guest-0123456789")
    served.start({"a": app()}, auth={"tokens": [{"env": "GUEST", "allow": {"tools": ["a__show", "a__think"]}}]})

    def call(name):
        return post(f"{served.url}/mcp", "tools/call", {"name": name}, {"Authorization": "Bearer guest-0123456789"})

    assert eventually(lambda: "error" not in call("a__show").text)
    assert ['"error"' in call(name).text for name in ("show", "refresh", "think")] == [False, True, True]


def test_read_only_and_deny_hold_under_the_name_that_a_page_uses(served, mirror, monkeypatch):
    marks = {"look": True, "peek": True, "save": False}
    tools = [{**app_tool(name), "annotations": {"readOnlyHint": mark}} for name, mark in marks.items()]
    app = mirror(tools=tools, pages={PAGE: "A"}, hello={"capabilities": {"tools": {}, "resources": {}, **UI}})
    monkeypatch.setenv("GUEST", "guest-0123456789")
    guest = {"env": "GUEST", "allow": {"tools": "*", "read_only": True}, "deny": {"tools": "a__peek"}}
    served.start({"a": app}, auth={"tokens": [guest]})

    def call(name):
        return post(f"{served.url}/mcp", "tools/call", {"name": name}, {"Authorization": "Bearer guest-0123456789"})

    assert eventually(lambda: "error" not in call("a__look").text)
    assert ['"error"' in call(name).text for name in marks] == [False, True, True]


def test_what_is_for_pages_reaches_no_model(serve, app, tmp_path):
    wire = serve({"mcpServers": {"a": app()}}, "--search", capabilities=UI)
    assert "a__refresh" not in text(wire.call("search_tools", query="a__refresh"))
    assert "only for the pages" in text(wire.call("call_tool", name="a__refresh"))
    assert "a__refresh" not in text(wire.call("call_tool", name="a__refrash"))
    assert text(wire.call("refresh")) == "refresh"
    with load_toolset(tmp_path / "config.json") as tools:
        shown = [each["name"] for each in AnthropicTools(tools).definitions()]
        assert "a__show" in shown and "a__refresh" not in shown


def test_a_shared_gateway_lists_a_pages_tools_only_to_a_caller_who_knows_apps(served, app):
    served.start({"a": app()})
    assert "a__refresh" not in served.tools()
    assert "a__refresh" in json.dumps(served.request("tools/list", _meta=envelope(UI)))


def test_an_app_that_starts_on_demand_keeps_its_meta_icons_and_pages(served, app):
    served.write({"a": {**app("A"), "on_demand": True}})
    lock_config(served.path)
    served.start()
    declared = served.request("server/discover")["result"]["capabilities"]["extensions"]
    assert declared == {**UI["extensions"], "io.modelcontextprotocol/tasks": {}, "mcpbridge/taskSupport": {}}
    assert served.tools()["a__show"] == {**app_tool("show"), "name": "a__show"}
    assert [each["uri"] for each in served.request("resources/list")["result"]["resources"]] == [PAGE]
    assert served.health()["upstreams"]["a"]["state"] == "idle"
    assert page_of(served, "a__show") == "A"
