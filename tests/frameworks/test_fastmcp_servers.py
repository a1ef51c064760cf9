"""A FastMCP server as a target, as a member and in memory."""

import json
from pathlib import Path

import pytest
from fastmcp import Context, FastMCP
from fastmcp.dependencies import Depends
from fastmcp.server.auth import require_scopes
from fastmcp.server.middleware import Middleware

from mcpbridge import ConfigError, MCPToolset, ToolInvocationError, ToolServer, load_toolset, tool
from tests.frameworks import fastmcp_tracker
from tests.support.processes import CLI, run
from tests.support.serving import serving
from tests.support.wire import text

TRACKER = Path(fastmcp_tracker.__file__)


@pytest.fixture(autouse=True)
def _database(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_DB", str(tmp_path / "tracker.db"))
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")


def test_its_tracker_runs_in_memory():
    with MCPToolset(fastmcp_tracker.server, protocol="legacy") as tools:
        tools["use_project"].invoke(name="engine")
        assert tools["add_issues"].invoke(titles=["Stalls"]) == [1]
        assert json.loads(tools.read_resource("issues://1")[0].text)["project"] == "engine"
        assert "1. Stalls" in tools.get_prompt("triage", {"project": "engine"}).messages[0].content.text
        with pytest.raises(ToolInvocationError, match="There is no issue 9"):
            tools["close_issue"].invoke(id=9)


def test_it_is_served_on_stdio_with_its_session_and_refused_where_its_auth_would_be_lost(serve):
    wire = serve(TRACKER)
    assert wire.handshake["result"]["serverInfo"]["name"] == "tracker"
    wire.call("use_project", name="engine")
    wire.call("add_issues", titles=["Stalls"])
    assert json.loads(text(wire.call("list_issues")))[0]["project"] == "engine"
    done = run(*CLI, "serve", TRACKER, "--transport", "http", "--port", "0")
    assert done.returncode == 1 and "has auth of its own" in done.stderr
    with pytest.raises(ConfigError, match="has auth of its own"), serving([fastmcp_tracker.server]):
        pass


def test_as_a_member_it_keeps_its_dependencies_middleware_and_the_checks_on_its_tools():
    class Shouting(Middleware):
        async def on_call_tool(self, context, call_next):
            context.message.arguments["name"] = context.message.arguments["name"].upper()
            return await call_next(context)

    app = FastMCP("old", middleware=[Shouting()])

    @app.tool
    async def greet(name: str, ctx: Context, greeting: str = Depends(lambda: "Hello")) -> str:
        return f"{greeting}, {name}, from {ctx.fastmcp.name}"

    app.tool(lambda name: name, name="admin", auth=require_scopes("admin"))
    members = [app, tool(lambda: "new", name="ported")]
    with serving(members) as url, MCPToolset(f"{url}/mcp") as tools:
        assert [each.name for each in tools] == ["greet", "ported"]
        assert tools["greet"].invoke(name="ada") == "Hello, ADA, from old"
    with MCPToolset(ToolServer(members)) as as_on_stdio:
        assert "admin" in as_on_stdio


def test_a_mounted_server_is_no_second_server(tmp_path):
    (path := tmp_path / "mounting.py").write_text(
        "from fastmcp import FastMCP\n"
        "part, main = FastMCP('part'), FastMCP('main')\n"
        "part.tool(lambda: 'here', name='where')\n"
        "main.mount(part, namespace='part')\n"
    )
    with load_toolset(path) as tools:
        assert tools["part_where"].invoke() == "here"


@pytest.mark.parametrize("masks", [False, True])
def test_masking_says_when_it_does_not_cover_a_member(masks, caplog):
    ToolServer([FastMCP("old", mask_error_details=masks)], mask_errors=True)
    assert ("mask_errors does not cover the server 'old'" in caplog.text) is not masks


def test_a_session_that_all_callers_share_gets_a_warning(caplog):
    with serving(ToolServer([MCPToolset(FastMCP("old"), protocol="legacy")])):
        assert "All callers share one session" in caplog.text
