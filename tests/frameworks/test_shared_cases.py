"""What holds in every framework, each with the real library and a real server."""

import asyncio
import json
import re

import pytest
from jsonschema import Draft202012Validator

from mcpbridge import (
    Approval,
    AudioContent,
    Caller,
    Context,
    ImageContent,
    MCPToolset,
    SizeCap,
    StdioServerInfo,
    StreamableHttpServerInfo,
    TextContent,
    TokenAuth,
    Tool,
    ToolInvoker,
    ToolResult,
    Toolset,
    tool,
)
from mcpbridge.core.names import safe_name
from mcpbridge.integrations.adk import to_adk
from mcpbridge.integrations.gemini import GeminiTools
from mcpbridge.integrations.langchain import to_langchain, to_langchain_middleware
from mcpbridge.integrations.pydantic_ai import to_pydantic_ai
from tests.frameworks import drivers
from tests.support.calls import returning
from tests.support.images import JPEG, PNG, png
from tests.support.processes import eventually
from tests.support.serving import serving


@tool
def shout(text: str) -> str:
    """Says it louder."""
    return text.upper()


@tool
def weather(city: str) -> dict[str, str]:
    return {"city": city, "sky": "clear"}


@tool
def broken() -> str:
    raise RuntimeError("no luck")


PICTURES = [
    TextContent("Two dots."),
    ImageContent(PNG, "image/png"),
    ImageContent(JPEG, "image/png"),
    ImageContent(png(8001), "image/png"),
    AudioContent(b"wav", "audio/wav"),
]
SERVED = [
    *(shout, weather, broken),
    returning(PICTURES, "draw"),
    returning(ImageContent(PNG, "image/png"), "snap"),
    returning("", "quiet"),
    returning(ToolResult([TextContent("Found one.")], {"id": 17}), "find"),
]
FRAMEWORKS = [each for each in drivers.ALL if each is not drivers.gemini]


@pytest.fixture(scope="module")
def endpoint():
    with serving(SERVED) as url:
        yield StreamableHttpServerInfo(f"{url}/mcp")


@pytest.fixture
def remote(connect, endpoint):
    return connect(endpoint)


@pytest.fixture(params=drivers.ALL, ids=lambda driver: driver.__name__)
def drive(request):
    return request.param


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_text_data_images_and_errors_arrive_in_the_frameworks_own_form(drive, remote, is_async):
    calls = [("shout", {"text": "é"}), ("weather", {"city": "Oslo"}), ("draw", {}), ("snap", {}), ("broken", {})]
    run = drive(remote, [calls, [("quiet", {}), ("find", {})]], is_async)
    text, data, pictures, picture, error, nothing, both = run.results
    assert list(run.offered[0]) == [each.name for each in SERVED]
    assert run.offered[0]["shout"]["required"] == ["text"]
    assert text == drivers.Seen("É")
    assert json.loads(data.text) == {"city": "Oslo", "sky": "clear"}
    assert data.data == (None if drive in (drivers.openai_agents, drivers.haystack) else json.loads(data.text))
    assert pictures.images[:2] == [("image/png", PNG), ("image/jpeg", JPEG)]
    assert "Two dots." in pictures.text and "[audio: audio/wav]" in pictures.text
    takes_any_side = drive in (drivers.gemini, drivers.haystack)
    assert (len(pictures.images), "over 8000 pixels" in pictures.text) == ((3, False) if takes_any_side else (2, True))
    assert picture.images == [("image/png", PNG)]
    assert "no luck" in error.text
    assert [each.is_error for each in run.results] == [each is error for each in run.results]
    assert (nothing.text, both.text) == ("(no output)", 'Found one.\n{"id": 17}')


def test_without_images_each_is_a_note(drive, remote):
    assert drive(remote, [[("snap", {})]], images=False).results == [drivers.Seen("[image: image/png]")]


@pytest.mark.parametrize("drive", FRAMEWORKS)
@pytest.mark.parametrize(("api", "is_adapted"), [("anthropic", True), ("openai", False)])
def test_naming_the_api_chooses_the_limits(drive, api, is_adapted):
    schema = {"type": "object", "properties": {"ids[]": {}}}
    wide = Tool("wide", "", schema, lambda: ImageContent(png(8001), "image/png"))
    run = drive([wide], [[("wide", {})]], api=api)
    assert ("ids[]" not in run.offered[0]["wide"]["properties"], not run.results[0].images) == (is_adapted, is_adapted)
    with pytest.raises(ValueError, match="'openai', not 'open-ai'"):
        drive([wide], [], api="open-ai")


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_sequential_invokers_calls_do_not_overlap(drive, is_async):
    running = []

    @tool
    async def work() -> str:
        running.append(1)
        await asyncio.sleep(0.02)
        return f"{len(running)} of {running.pop()}"

    run = drive(ToolInvoker([work], execute_sequentially=True), [[("work", {})] * 3], is_async)
    assert [each.text for each in run.results] == ["1 of 1"] * 3


def test_a_sequential_invokers_tool_may_call_the_same_tools():
    @tool
    async def delegate() -> str:
        return await bridged[0].ainvoke({"text": "a"})

    bridged = to_langchain(ToolInvoker([shout, delegate], execute_sequentially=True))
    assert asyncio.run(asyncio.wait_for(bridged[1].ainvoke({}), 10)) == "A"


@pytest.mark.parametrize("drive", FRAMEWORKS)
def test_a_pause_that_no_framework_can_resume_refuses_that_call_alone(drive, caplog):
    invoker = ToolInvoker([shout, weather], middlewares=[Approval(pause=True, tools=["weather"])])
    refused, done = drive(invoker, [[("weather", {"city": "Oslo"}), ("shout", {"text": "a"})]]).results
    assert (refused.is_error, "needs the user's answer" in refused.text, done.text) == (True, True, "A")
    assert "Approval(pause=True)" in caplog.text


def test_the_model_is_told_of_bad_arguments_and_of_each_failure_and_the_run_goes_on(drive, remote):
    steps = [[("shout", {"txet": "a"})], *[[("broken", {})]] * 3, [("shout", {"text": "a"})]]
    results = drive(remote, steps).results
    assert [each.is_error for each in results] == [True, True, True, True, False]
    assert "text" in results[0].text


def test_an_invokers_middleware_applies(drive, remote):
    asked = []

    def approve(call):
        asked.append(call.id)
        return call.arguments["text"] != "secret" or "not that"

    invoker = ToolInvoker(remote, middlewares=[Approval(approve), SizeCap(200)])
    refused, cut = drive(invoker, [[("shout", {"text": "secret"})], [("shout", {"text": "a" * 5000})]]).results
    assert refused.is_error and "not that" in refused.text
    assert "AAA" in cut.text and len(cut.text) < 400
    assert drive is drivers.haystack or asked == ["call-0-0", "call-1-0"]  # Haystack keeps the ids to itself


def test_a_list_may_mix_local_and_remote_tools(drive, remote):
    results = drive([remote, returning("here", "local")], [[("local", {}), ("shout", {"text": "a"})]]).results
    assert [each.text for each in results] == ["here", "A"]


def test_a_callers_view_reaches_the_server_with_that_callers_token(drive, connect, monkeypatch):
    @tool
    def whoami(context: Context) -> str:
        return context.caller.name

    @tool
    def delete() -> str:
        return "deleted"

    tokens = {name: f"token-of-{name}-0123456789" for name in ("ada", "bob")}
    for name, token in tokens.items():
        monkeypatch.setenv(name.upper(), token)
    auth = [TokenAuth("ADA", name="ada"), TokenAuth("BOB", name="bob", allow={"tools": ["whoami"]})]
    with serving([whoami, delete], auth=auth) as url:
        toolset = connect(StreamableHttpServerInfo(f"{url}/mcp", token=lambda caller: tokens[caller.name]))
        ada = drive(toolset.for_caller(Caller("ada")), [[("whoami", {})]])
        bob = drive(ToolInvoker(toolset.for_caller(Caller("bob"))), [[("whoami", {})]], is_async=True)
        toolset.close()
    assert (ada.results[0].text, list(ada.offered[0])) == ("ada", ["whoami", "delete"])
    assert (bob.results[0].text, list(bob.offered[0])) == ("bob", ["whoami"])


def test_a_parameter_may_have_any_name(drive):
    names = ["self", "config", "run_manager", "callbacks", "runtime", "type", "args", "ctx", "tool_context", "ids[]"]
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    echo = Tool("my.echo/v1", "", schema, lambda **given: " ".join(sorted(given)))
    arguments = {name if drive is drivers.haystack else safe_name(name): "tool_call" for name in names}
    run = drive([echo], [[(safe_name(echo.name), arguments)]])
    assert run.offered[0][safe_name(echo.name)]["required"] == list(arguments)
    assert run.results == [drivers.Seen(" ".join(sorted(names)))]


ODD = {
    "letters": {"properties": {"a": {"type": "string", "pattern": r"^\p{L}+$"}}},
    "either": {"anyOf": [{"properties": {key: {"type": "array"}}, "required": [key]} for key in "ab"]},
    "tree": {"properties": {"next": {"$ref": "#"}}},
    "dangling": {"properties": {"a": {"$ref": "#/nothing"}, "b": {"$ref": "other.json"}}},
    "old": {"properties": {"a": {"type": "array", "items": [{"minimum": 0, "exclusiveMinimum": True}]}}},
    "nonsense": {"properties": {"a": {"type": 7, "enum": 3}}, "required": "a"},
    "example": {"properties": {"a": {"type": "object", "examples": [{"$ref": "#/nothing"}]}, "$ref": {}}},
    "deep": json.loads('{"properties": {"a": ' * 90 + "{}" + "}}" * 90),
    "transfer_to_agent": {},
}


def test_one_odd_tool_never_costs_the_rest(drive, connect, mirror):
    tools = [{"name": name, "inputSchema": {"type": "object", **schema}} for name, schema in ODD.items()]
    for_pages = {"name": "for_pages", "inputSchema": {"type": "object"}, "_meta": {"ui": {"visibility": ["app"]}}}
    toolset = connect(StdioServerInfo(**mirror(tools=[*tools, for_pages])))
    options = {"api": "anthropic"} if drive is drivers.haystack else {}
    run = drive(toolset, [[("letters", {"a": "Zoë"}), ("either", {"b": []}), ("tree", {"next": {}})]], **options)
    assert [each.text for each in run.results] == ["letters", "either", "tree"]
    offered = run.offered[0]
    assert offered.keys() >= {"seen", "dangling", "old"} and "for_pages" not in offered
    assert ("transfer_to_agent" in offered) == (drive is not drivers.adk)
    for name, schema in offered.items():
        Draft202012Validator.check_schema(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", each) for each in [name, *schema["properties"]])


def test_a_servers_changes_are_followed_where_the_framework_allows(drive, connect):
    @tool
    def swap() -> str:
        served.remove("shout")
        served.add(weather)
        return "swapped"

    @tool
    def wait() -> str:
        assert eventually(lambda: "weather" in toolset)
        return "waited"

    served = Toolset([swap, shout])
    with serving(served) as url:
        toolset = connect(StreamableHttpServerInfo(f"{url}/mcp"))
        is_live = drive not in (drivers.langchain, drivers.openai_agents)
        last = ("weather", {"city": "Oslo"}) if is_live else ("wait", {})
        run = drive([toolset, wait], [[("swap", {})], [("wait", {})], [last]])
        toolset.close()
    assert not any(each.is_error for each in run.results)
    assert ("shout" in run.offered[-1]) == (drive is drivers.langchain)
    assert ("weather" in run.offered[-1]) == is_live


def test_a_server_that_goes_away_fails_its_calls_and_not_the_run(drive, connect):
    server = serving([shout])
    toolset = connect(StreamableHttpServerInfo(f"{server.__enter__()}/mcp"))

    @tool
    def unplug() -> str:
        server.__exit__(None, None, None)
        return "gone"

    steps = [[("unplug", {})], [("shout", {"text": "a"})], [("local", {})]]
    results = drive([toolset, unplug, returning("here", "local")], steps).results
    assert [each.is_error for each in results] == [False, True, False]


@pytest.mark.parametrize("adapter", [to_langchain_middleware, to_pydantic_ai, to_adk, GeminiTools])
def test_nothing_connects_before_the_first_run(adapter, rogue):
    toolset = MCPToolset(rogue.endpoint())
    adapter(toolset)
    assert rogue.events("start") == []
    with toolset:
        assert len(rogue.events("start")) == 1
