"""`MCPToolset` on a server object or a bare URL, and the loop that tools run on."""

import asyncio
import sys
from contextlib import asynccontextmanager

import mcp_types
import pytest
from mcp.server import MCPServer, Server
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context as TheirContext
from pydantic import BaseModel

from mcpbridge import (
    ComponentTool,
    ConfigError,
    Context,
    Limits,
    MCPTool,
    MCPToolset,
    Pipeline,
    PipelineTool,
    SerializationError,
    StdioServerInfo,
    ToolInvocationError,
    ToolServer,
    Toolset,
    prompt,
    resource,
    tool,
)
from tests.support.processes import run
from tests.support.serving import serving


@tool
async def where() -> int:
    return id(asyncio.get_running_loop())


@tool
def echo(text: str) -> str:
    return text


def their_server(events=None, **options):
    @asynccontextmanager
    async def lifespan(server):
        yield {"greeting": "Hello"}
        if events is not None:
            events.append("closed")

    app = MCPServer("old", instructions="Be kind.", lifespan=lifespan, **options)

    @app.tool()
    async def greet(name: str, ctx: TheirContext) -> str:
        await ctx.report_progress(1, 2)
        return f"{ctx.request_context.lifespan_context['greeting']}, {name}"

    app.resource("notes://first", name="first")(lambda: "A note")
    app.prompt("review")(lambda: "Review it")
    return app


def guarded_server():
    class Verifier:
        async def verify_token(self, token):
            return None

    auth = AuthSettings(issuer_url="https://issuer.example", resource_server_url=None)
    return their_server(token_verifier=Verifier(), auth=auth)


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_the_sdks_server_is_served_beside_our_tools_with_all_that_it_has(protocol):
    events, steps = [], []
    server = ToolServer([their_server(events), echo])
    with MCPToolset(server, protocol=protocol, progress_callback=lambda *step: steps.append(step)) as tools:
        assert (tools["greet"].invoke(name="Ada"), tools["echo"].invoke(text="hi")) == ("Hello, Ada", "hi")
        assert tools.read_resource("notes://first")[0].text == "A note"
        assert ([each.name for each in tools.prompts], tools.instructions) == (["review"], "Be kind.")
    assert (events, steps) == (["closed"], [(1, 2, None)])


def test_an_older_caller_can_be_asked_by_the_sdks_server_as_it_could_directly():
    class Name(BaseModel):
        name: str

    app = MCPServer("old")

    @app.tool()
    async def ask(ctx: TheirContext) -> str:
        return (await ctx.elicit("Who?", Name)).data.name

    with MCPToolset(ToolServer([app]), protocol="legacy", elicitation_callback=lambda _: {"name": "Ada"}) as tools:
        assert tools["ask"].invoke() == "Ada"


def test_the_sdks_low_level_server_is_one_too():
    async def listing(ctx, params):
        return mcp_types.ListToolsResult(tools=[mcp_types.Tool(name="bare", input_schema={"type": "object"})])

    with MCPToolset(Server("low", on_list_tools=listing)) as tools:
        assert [each.name for each in tools] == ["bare"]


@pytest.mark.parametrize("inner", [guarded_server, lambda: MCPToolset(ToolServer([echo], auth={}.get))])
def test_a_members_auth_is_never_dropped_in_silence(inner, caplog):
    with pytest.raises(ConfigError, match="has auth of its own"), serving([inner()]):
        pass
    with MCPToolset(ToolServer([inner()])) as as_on_stdio:
        assert len(as_on_stdio) == 1
    assert "is not checked on stdio" in caplog.text


def test_the_messages_are_real_ones_and_the_limits_hold():
    with MCPToolset(ToolServer([echo], limits=Limits(max_message_bytes=1000))) as tools:
        assert tools.connection.live.version == "2026-07-28"
        with pytest.raises(ToolInvocationError, match="too large"):
            tools["echo"].invoke(text="x" * 1000)
    small = MCPToolset(ToolServer([tool(lambda: "x" * 2000, name="long")]), max_message_bytes=1500)
    with small, pytest.raises(ToolInvocationError, match="over the limit"):
        small["long"].invoke()


def test_an_async_test_shares_its_loop_with_the_server_and_can_cancel_a_call():
    async def main():
        began, cancelled = asyncio.Event(), asyncio.Event()

        @tool
        async def wait() -> None:
            began.set()
            try:
                await asyncio.sleep(60)
            finally:
                cancelled.set()

        async with MCPToolset(ToolServer([wait, resource("a://b")(lambda: "")])) as tools:
            call = asyncio.create_task(tools["wait"].invoke_async())
            await began.wait()
            call.cancel()
            await asyncio.wait_for(cancelled.wait(), 5)
            assert [each.uri for each in tools.resources] == ["a://b"]
            with pytest.raises(ToolInvocationError, match="Await its _async variant"):
                tools["wait"].invoke()

    asyncio.run(main())


def test_it_outlives_the_loop_that_first_used_it():
    events = []

    async def lifespan():
        yield
        events.append("closed")

    async def is_here():
        await tools.warm_up_async()
        loop = await tools["where"].invoke_async()
        await asyncio.sleep(0.05)  # Python warns of an SDK task that the loop's end cancels before it has begun
        return loop == id(asyncio.get_running_loop())

    tools = MCPToolset(ToolServer([where], lifespan=lifespan))
    assert [asyncio.run(is_here()) for _ in range(2)] == [True, True]
    assert tools["where"].invoke()
    tools.close()
    assert events == ["closed"] * 3


@pytest.mark.slow
def test_a_program_that_forgets_to_close_it_still_ends_the_lifespan():
    script = """
import mcpbridge
async def lifespan():
    yield
    print("closed")
mcpbridge.MCPToolset(mcpbridge.ToolServer([], lifespan=lifespan)).warm_up()
"""
    done = run(sys.executable, "-c", script)
    assert (done.stdout, done.stderr) == ("closed\n", "")


def test_a_url_is_enough_and_is_saved_as_an_endpoint():
    with serving([echo]) as url:
        for path, kind in (("mcp", "StreamableHttpServerInfo"), ("sse", "SSEServerInfo")):
            with MCPToolset(f"{url}/{path}", token="${PATH}") as tools:
                assert tools["echo"].invoke(text="hi") == "hi"
            assert tools.to_dict()["data"]["server_info"]["type"] == f"mcpbridge.{kind}"
    with MCPTool("echo", ToolServer([echo])) as single:
        assert single.invoke(text="hi") == "hi"


def test_what_cannot_work_is_refused_with_the_fix():
    for make, fix in [
        (lambda: MCPToolset("tools.py"), "use load_toolset"),
        (lambda: MCPToolset(StdioServerInfo("x"), token="t"), "goes to that"),
        (lambda: MCPToolset(their_server(), token="t"), "only a ToolServer"),
        (lambda: MCPToolset(ToolServer([]), token=lambda caller: "t"), "cannot be a function"),
    ]:
        with pytest.raises(TypeError, match=fix):
            make()
    with pytest.raises(SerializationError, match="no address"):
        Toolset([their_server()]).to_dict()


class Client:
    """Like a database's client, it works only on the loop where it was opened."""

    async def warm_up_async(self):
        self.loop = asyncio.get_running_loop()

    async def run(self) -> bool:
        return self.loop is asyncio.get_running_loop()


class Service(Toolset):
    async def warm_up_async(self):
        client = Client()
        await client.warm_up_async()

        async def confirm(context: Context) -> bool:
            return bool(await context.elicit_async("Sure?")) and await client.run()

        inner = Toolset([tool(client.run, name="nested")])
        self.tools = [tool(client.run), tool(confirm), inner, resource("a://b")(client.run), prompt(client.run)]


def test_a_lazy_toolsets_members_run_where_it_warmed_up_however_it_was_first_touched():
    async def main():
        service = Service()
        assert len(service) == 3  # which warms it up on another loop
        assert [await service[name].invoke_async() for name in ("run", "nested")] == [True, True]
        assert (await service.resources[0].read_async())[0].text == "true"
        assert (await service.prompts[0].get_async()).messages[0].content.text == "true"
        async with MCPToolset(ToolServer(service), protocol="legacy", elicitation_callback=lambda _: True) as served:
            assert await served["confirm"].invoke_async()

    asyncio.run(main())


def test_so_does_a_component_with_an_async_warm_up():
    pipeline = Pipeline()
    pipeline.add_component("step", Client())
    with Toolset([ComponentTool(Client()), PipelineTool(pipeline, name="piped", description="")]) as tools:
        assert [asyncio.run(each.invoke_async()) for each in tools] == [True, {"step": True}]


def test_tools_still_run_when_the_loop_of_their_warm_up_has_ended():
    service = Service()
    asyncio.run(service.warm_up_async())
    assert asyncio.run(service["run"].invoke_async()) is False


def test_a_listing_that_a_close_overtakes_gives_no_warning(caplog):
    async def main():
        async with MCPToolset(ToolServer([echo])) as tools:
            session = tools.connection.live
        tools.catalog.list_changed(session, "tools")
        await tools.catalog.refreshed(session, "tools")

    asyncio.run(main())
    assert "Cannot list" not in caplog.text
