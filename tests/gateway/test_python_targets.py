"""What a Python file or module serves: above all, its server with every guard."""

import asyncio
import json
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

from mcpbridge import Caller, ConfigError, JWTAuth, MCPToolset, ToolCall, ToolInvoker, Toolset, load_toolset
from mcpbridge.config.targets import parse_target
from mcpbridge.desktop.bundles.pack import pack
from mcpbridge.gateway.serving import server_for
from tests.support.processes import CLI, eventually, run
from tests.support.serving import serving
from tests.support.wire import failed, post, text

TOOLS = """
from typing import Annotated
from mcpbridge import *

@tool
def wipe() -> str:
    return "wiped"

@tool
def look() -> str:
    return "looked"
"""
GUARD = 'middlewares=[Approval(lambda call: "never", tools=["wipe"])]'
SDK = """
from mcp.server import MCPServer
app = MCPServer("old")
app.add_tool(lambda: "theirs", name="look")
app.add_tool(lambda: "theirs", name="only_theirs")
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("mcpbridge.gateway.watch.POLL_SECONDS", 0.02)
    before = set(sys.modules)

    def write(source, name="served.py"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_text(dedent(source))
        return path

    yield write
    for name in [name for name in sys.modules.keys() - before if str(tmp_path) in repr(sys.modules[name])]:
        del sys.modules[name]


def answers(tools, *names, **options):
    return [each.text for each in ToolInvoker(tools).invoke([ToolCall(name, name) for name in names], **options)]


def served(target, *, watch=False):
    return server_for(parse_target(target), {}, watch=watch, over_http=True)[0]


def call(url, name, key=None):
    return post(f"{url}/mcp", "tools/call", {"name": name}, {"Authorization": f"Bearer {key}"} if key else {})


@pytest.mark.parametrize("name", ["server", "_private"])
@pytest.mark.parametrize("way", ["load_toolset", "module", "local", "serve", "watch"])
def test_a_files_server_keeps_its_middleware_and_instructions_every_way(write, way, name):
    path = write(f"{TOOLS}\n{name} = ToolServer([wipe, look], instructions='Go slow.', {GUARD})")
    if way == "module":
        load_toolset(path)
        tools = Toolset([sys.modules["served"]])
    elif way in ("serve", "watch"):
        tools = MCPToolset(served(path, watch=way == "watch"))
    else:
        tools = load_toolset(path if way == "load_toolset" else write('{"local": ["served.py"]}', "config.json"))
    with tools:
        assert answers(tools, "wipe", "look") == ["The call to 'wipe' was refused: never", "looked"]
        assert tools.instructions == "Go slow."


def test_as_a_local_entry_it_keeps_its_lifespan_and_masking_and_each_caller_their_own_session(write):
    write(
        TOOLS
        + dedent("""
        async def lifespan():
            yield {"db": "the db"}

        @tool
        def visit(db: Annotated[str, FromState("db")], context: Context) -> str:
            context.session["n"] = context.session.get("n", 0) + 1
            return f"{db} {context.caller.name} {context.session['n']} {context.call_tool('wipe').text}"

        @resource("db://name")
        def name(db: Annotated[str, FromState("db")]) -> str:
            return db

        @prompt
        def crash() -> str:
            raise OSError("SELECT")

        server = ToolServer([visit, wipe, look, name, crash], lifespan=lifespan, mask_errors=True)
        """)
    )
    config = write('{"local": ["served.py"], "middleware": [{"approval": {"tools": ["wipe"]}}]}', "config.json")
    server = served(config)
    server.add_auth(lambda token: Caller(token))
    with serving(server) as url:
        told = [text(call(url, "visit", who).json()) for who in ("ada", "bob", "ada")]
        assert [each[:12] for each in told] == ["the db ada 1", "the db bob 1", "the db ada 2"]
        assert "was refused" in told[0]  # the config's middleware governs a nested call
        with MCPToolset(f"{url}/mcp", token="ada-key") as tools:
            assert tools.read_resource("db://name")[0].text == "the db"
            with pytest.raises(Exception, match="internal error"):
                tools.get_prompt("crash")


def test_auth_that_cannot_apply_to_a_local_entry_is_an_error(write):
    write(f"{TOOLS}\nserver = ToolServer([wipe, look], auth=TokenAuth('KEY'))")
    with pytest.raises(ConfigError, match="cannot apply to an item of local"):
        load_toolset(write('{"local": ["served.py"]}', "config.json"))


def test_nor_can_it_be_lost_by_serving_the_loaded_tools(write):
    tools = load_toolset(write(f"{TOOLS}\nserver = ToolServer([wipe, look], auth=TokenAuth('KEY'))"))
    with pytest.raises(ConfigError, match="has auth of its own"), serving(tools):
        pass


def test_a_plain_server_gives_the_tools_themselves_and_warns_of_those_left_out(write, caplog):
    tools = load_toolset(write(f"{TOOLS}\nserver = ToolServer([look], name='mine')"))
    assert [each["data"]["name"] for each in tools.to_dict()["data"]["tools"]] == ["look"]
    assert "server does not hold wipe" in caplog.text


def test_several_servers_need_a_name_only_if_one_has_a_guard(write, caplog):
    plain = write(f"{TOOLS}\none = ToolServer([look])\ntwo = ToolServer([])", "plain.py")
    assert [each.name for each in load_toolset(plain)] == ["wipe", "look"]
    guarded = write(f"{TOOLS}\none = ToolServer([look])\ntwo = ToolServer([wipe], {GUARD})")
    with pytest.raises(ConfigError, match="several servers: one, two"):
        load_toolset(guarded)
    assert "refused" in answers(load_toolset(f"{guarded}:two"), "wipe")[0]
    assert answers(load_toolset(f"{guarded}:wipe"), "wipe") == ["wiped"]
    assert "without the guards of two" in caplog.text


def test_guards_that_an_import_does_not_build_are_not_skipped(write):
    main = TOOLS + "\nif __name__ == '__main__':\n    ToolServer([wipe], {}).run()"
    assert len(load_toolset(write(main.format("auth=None"), "open.py"))) == 2
    with pytest.raises(ConfigError, match="builds a ToolServer with middlewares"):
        load_toolset(write(main.format(GUARD)))


@pytest.mark.parametrize("named", ["from mcpbridge import ToolServer as Mine", "class Mine(ToolServer): ..."])
def test_nor_are_they_under_another_name_for_the_class(write, named):
    with pytest.raises(ConfigError, match="builds a ToolServer with middlewares"):
        load_toolset(write(f"{TOOLS}\n{named}\ndef main(): Mine([wipe], {GUARD}).run()"))


@pytest.mark.parametrize(
    ("top", "options", "name", "lost"),
    [
        ("", "**options", "", "**options"),
        ("", "lifespan=print, middlewares=[]", "", "lifespan"),
        ("server = ToolServer([wipe])", GUARD, "", "middlewares"),
        ("", GUARD, ":wipe", "middlewares"),
    ],
)
def test_what_else_an_import_does_not_build_gets_a_warning(write, caplog, top, options, name, lost):
    path = write(f"{TOOLS}\n{top}\ndef main(): ToolServer([wipe], {options}).run()")
    assert "wipe" in load_toolset(f"{path}{name}")
    assert f"ToolServer with {lost} that an import does not find" in caplog.text


def test_nor_are_those_that_a_subclass_gives_itself(write):
    with pytest.raises(ConfigError, match="builds a ToolServer with middlewares"):
        load_toolset(write(f"{TOOLS}\nclass Mine(ToolServer):\n  def __init__(_): super().__init__([], {GUARD})"))


@pytest.mark.parametrize(
    "imports",
    [
        "try: from .helper import X\nexcept ImportError: from helper import X",
        "import typing\nif typing.TYPE_CHECKING: from .helper import X",
    ],
)
def test_a_file_that_runs_without_its_package_does_not_import_it(write, imports):
    write("raise RuntimeError", "shop/__init__.py")
    write("X = 1", "shop/helper.py")
    assert len(load_toolset(write(f"{TOOLS}\n{imports}", "shop/served.py"))) == 2


def test_a_file_can_give_its_own_module_to_its_guarded_server(write, caplog):
    tools = load_toolset(write(f"{TOOLS}\nimport sys\nserver = ToolServer([sys.modules[__name__]], {GUARD})"))
    wiped, looked = answers(tools, "wipe", "look")
    assert wiped != "wiped" and looked == "looked" and not caplog.text


def test_a_server_inside_another_keeps_its_guard_and_is_no_second_server(write):
    path = write(f"{TOOLS}\ninner = ToolServer([wipe], {GUARD})\nouter = ToolServer([inner, look])")
    wiped, looked = answers(load_toolset(path), "wipe", "look")
    assert wiped != "wiped" and looked == "looked"


def test_loaded_tools_run_on_their_lifespans_loop_however_they_were_first_touched(write):
    source = """
        import asyncio
        from typing import Annotated
        from mcpbridge import *

        async def lifespan():
            yield {"loop": asyncio.get_running_loop()}

        @tool
        async def at_home(loop: Annotated[object, FromState("loop")]) -> bool:
            return loop is asyncio.get_running_loop()

        server = ToolServer([at_home], lifespan=lifespan)
    """
    path = write(source)
    with load_toolset(path) as tools:
        assert asyncio.run(tools["at_home"].invoke_async()) is True

        async def from_a_second_loop():
            async with MCPToolset(sys.modules["served"].server) as second:
                return await second["at_home"].invoke_async()

        assert asyncio.run(from_a_second_loop()) is True


@pytest.mark.parametrize("watch", [False, True])
def test_a_flag_cannot_admit_the_jwts_that_the_files_scopes_refuse(write, watch):
    issuer = ("https://issuer.invalid", "tools")
    path = write(f"{TOOLS}\nserver = ToolServer([wipe], auth=JWTAuth(*{issuer}, required_scopes=['admin']))")
    with pytest.raises(ConfigError, match="Leave out --jwt-issuer"):
        server_for(parse_target(path), {}, watch=watch, over_http=True, auth=[JWTAuth(*issuer)])


def test_the_files_auth_is_asked_before_a_flags(write, caplog):
    path = write(TOOLS + "\nserver = ToolServer([wipe], auth={'key': Caller('ada', allowed={})}.get)")
    server, _ = server_for(parse_target(path), {}, watch=False, over_http=True, auth=[lambda key: Caller(key)])
    with MCPToolset(server, token="key") as tools:
        assert list(tools) == []
    assert "The flags admit callers besides" in caplog.text


def test_auth_that_an_import_does_not_build_stops_only_serving_over_http(write):
    path = write(f"{TOOLS}\ndef main(): ToolServer([wipe], auth=TokenAuth('KEY')).run('http')")
    assert load_toolset(path).to_dict()["type"] == "mcpbridge.Toolset"
    with MCPToolset(served(path)) as as_on_stdio:
        assert answers(as_on_stdio, "look") == ["looked"]
    with pytest.raises(ConfigError, match="would be served unguarded"), serving(served(path)):
        pass


def test_the_sdks_server_is_a_target_and_a_ported_tool_takes_its_place(write, caplog):
    with MCPToolset(server := served(write(SDK + TOOLS))) as tools:
        assert (server.name, answers(tools, "look", "only_theirs", "wipe")) == ("old", ["looked", "theirs", "wiped"])
    assert not caplog.text


def test_the_sdks_server_inside_ours_is_no_second_server(write, caplog):
    with load_toolset(write(f"{SDK}{TOOLS}\ndel look\nserver = ToolServer([app, wipe], {GUARD})")) as tools:
        assert answers(tools, "look") == ["theirs"]
    assert not caplog.text


@pytest.mark.parametrize(("folder", "has_init"), [("shop", True), ("shop", False), ("json", True), ("my-shop", False)])
def test_a_file_in_a_package_can_use_relative_imports(write, folder, has_init):
    if has_init:
        write("", f"{folder}/__init__.py")
    write("PRICE = 'five'", f"{folder}/prices.py")
    path = write(
        "from mcpbridge import tool\nfrom ..prices import PRICE\nask = tool(lambda: PRICE, name='ask')",
        f"{folder}/api/tools.py",
    )
    assert answers(load_toolset(path), "ask") == ["five"]
    assert sys.modules["json"] is json


def test_a_bundle_of_such_a_file_carries_its_package(write, tmp_path):
    write("", "shop/__init__.py")
    write("PRICE = 'five'", "shop/prices.py")
    path = write(
        "from mcpbridge import tool\nfrom .prices import PRICE\nask = tool(lambda: PRICE, name='ask')", "shop/tools.py"
    )
    with zipfile.ZipFile(pack(str(path), output=str(tmp_path / "shop.mcpb")).path) as bundle:
        bundle.extractall(tmp_path / "unpacked")
        assert "shop/tools.py" in "".join(bundle.read(name).decode() for name in bundle.namelist() if "/" not in name)
    assert answers(load_toolset(next((tmp_path / "unpacked").rglob("shop/tools.py"))), "ask") == ["five"]


def test_a_module_is_a_target_by_its_name_alone(write, tmp_path, monkeypatch):
    write(TOOLS, "store/api.py")
    (tmp_path / "notes.txt").touch()
    monkeypatch.chdir(tmp_path)
    kinds = [parse_target(each, commands=True).kind for each in ("store.api", "store", "notes.txt", "sh", "no.such")]
    assert kinds == ["module", "command", "command", "command", "command"]
    assert answers(load_toolset("store.api"), "look") == ["looked"]


VERSIONED = """
import asyncio
from typing import Annotated
from mcpbridge import *
from helper import WORD, events

async def lifespan():
    yield {"word": WORD}
    events.append(WORD)

@tool(name="NAME")
async def say(word: Annotated[str, FromState("word")], seconds: float = 0) -> str:
    await asyncio.sleep(seconds)
    return f"{word} {list(events)}"

server = ToolServer([say], lifespan=lifespan)
"""
HELPER = "import builtins\nevents = builtins.ended\nWORD = {!r}"


@pytest.mark.parametrize("through", ["served.py", "config.json"])
def test_watching_follows_the_code_and_keeps_the_last_good_one(write, tmp_path, through, caplog, monkeypatch):
    monkeypatch.setattr("builtins.ended", ended := [], raising=False)
    write(HELPER.format("one"), "helper.py")
    write(VERSIONED.replace("NAME", "say"))
    write('{"local": ["served.py"]}', "config.json")
    with MCPToolset(served(tmp_path / through, watch=True)) as tools:
        session = tools.connection.live
        assert eventually(lambda: answers(tools, "say") == ["one []"])

        write(HELPER.format("two"), "helper.py")  # of the same size, and within the same second
        assert eventually(lambda: answers(tools, "say") == ["two ['one']"])

        write("from extra import WORD, events", "helper.py")
        write("WORD = (", "extra.py")
        assert eventually(lambda: "SyntaxError" in caplog.text)
        assert answers(tools, "say") == ["two ['one']"]

        write(HELPER.format("three"), "extra.py")
        assert eventually(lambda: answers(tools, "say")[0].startswith("three"))
        write(VERSIONED.replace("NAME", "tell"))
        assert eventually(lambda: [each.name for each in tools.loaded()] == ["tell"])  # told, without asking
        assert tools.connection.live is session
    assert ended == ["one", "two", "three", "three"]


def test_a_call_in_flight_finishes_inside_its_old_lifespan(write, monkeypatch):
    monkeypatch.setattr("builtins.ended", ended := [], raising=False)
    write(HELPER.format("one"), "helper.py")
    with MCPToolset(served(write(VERSIONED.replace("NAME", "say")), watch=True)) as tools:
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(tools["say"].invoke, seconds=0.7)
            assert eventually(lambda: tools.is_busy)
            write(HELPER.format("two"), "helper.py")
        assert slow.result() == "one []"
        assert eventually(lambda: ended == ["one"])


def test_watching_applies_an_auth_function_and_never_serves_guarded_code_unguarded(write, caplog):
    source = TOOLS + "\nserver = ToolServer([wipe, look], auth={})"
    with serving(served(write(source.format("{'old-key': Caller('ada')}.get")), watch=True)) as url:
        assert call(url, "look", "old-key").status_code == 200
        write(source.format("{'new-key': Caller('ada')}.get"))
        assert eventually(lambda: call(url, "look", "new-key").status_code == 200)
        assert call(url, "look", "old-key").status_code == 401
        write(source.format(None))
        assert eventually(lambda: "turns auth on or off" in caplog.text)
        assert call(url, "look").status_code == 401


def test_flags_add_ways_in_and_tighten_limits_but_remove_nothing(write, caplog, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "own-key")
    server = served(
        write(f"{TOOLS}\nserver = ToolServer([wipe], auth=TokenAuth('OWN_KEY'), limits=Limits(max_calls=2))")
    )
    limits = server.limits.with_flags({"max_calls": 9, "max_depth": 120, "max_sessions": 3})
    assert (limits.max_calls, limits.max_depth, limits.max_sessions) == (2, 120, 3)
    assert "--max-calls is not applied" in caplog.text
    server.add_auth({"other-key": Caller("bob")}.get)
    with serving(server, http={"allow_unauthenticated": True}) as url:
        assert [call(url, "wipe", key).status_code for key in (None, "own-key", "other-key")] == [401, 200, 200]


@pytest.mark.slow
def test_the_command_line_keeps_the_guards(serve, tmp_path):
    wire = serve(f"{TOOLS}\nserver = ToolServer([wipe, look], name='mine', {GUARD})", "--search", "--watch")
    assert wire.handshake["result"]["serverInfo"]["name"] == "mine"
    assert failed(wire.call("call_tool", name="wipe")) and text(wire.call("call_tool", name="look")) == "looked"
    path = tmp_path / "my_tools.py"
    assert "never" in run(*CLI, "call", path, "wipe").stderr
    path.write_text(path.read_text().replace("looked", "seen"))
    assert eventually(lambda: text(wire.call("call_tool", name="look")) == "seen")
