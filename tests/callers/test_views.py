import asyncio
import json
import logging
from dataclasses import dataclass

import pytest

from mcpbridge import (
    Approval,
    BatchPaused,
    Caller,
    Context,
    MCPConnectionError,
    Pipeline,
    PipelineTool,
    SearchableToolset,
    SerializationError,
    StreamableHttpServerInfo,
    ToolCall,
    ToolInvocationError,
    ToolInvoker,
    ToolProgress,
    ToolRefusedError,
    Toolset,
    load_toolset,
    prompt,
    resource,
    tool,
)
from mcpbridge.integrations.openai import ChatCompletionsTools
from tests.support.accounts import token_of
from tests.support.processes import eventually
from tests.support.serving import serving

ADA, BOB = Caller("ada"), Caller("bob")


@tool
def local(context: Context) -> str:
    """Say who calls."""
    return f"local for {context.caller.name}"


@tool
def relay(context: Context) -> str:
    """Ask the server who calls."""
    return context.call_tool("whoami").text


@resource("local://me")
def me(context: Context) -> str:
    return str(context.caller.name)


@prompt
def hello(context: Context) -> str:
    return f"Hello, {context.caller.name}"


def run(invoker, name, arguments=None, **options):
    (message,) = invoker.invoke([ToolCall("1", name, arguments or {})], **options)
    return message


def own(tools):
    return [each.name for each in tools if each.name.startswith("only_")]


def test_each_view_has_its_callers_listing_and_methods(per_caller):
    tools = per_caller()
    for caller in (ADA, BOB):
        view, name = tools.for_caller(caller), caller.name
        assert own(view) == [f"only_{name}"]
        assert view.instructions == f"You work for {name}."
        assert [(each.uri, each.read()[0].text) for each in view.resources] == [(f"notes://{name}", f"read by {name}")]
        assert [each.get().messages[0].content.text for each in view.prompts] == [f"I am {name}"]
        assert view.read_resource("unlisted://x")[0].text == f"read by {name}"
        assert view.get_prompt(f"greet_{name}").messages[0].content.text == f"I am {name}"
    assert list(tools.loaded()) == []


def test_local_tools_resources_and_prompts_see_the_views_caller():
    view = Toolset([local, me, hello]).for_caller(ADA)
    assert view["local"].invoke() == "local for ada"
    assert view.resources[0].read()[0].text == "ada"
    assert view.prompts[0].get().messages[0].content.text == "Hello, ada"
    assert local.invoke() == "local for None"


def test_a_view_holds_only_what_its_caller_is_allowed(per_caller):
    guest = Caller("guest", allowed={"tools": ["whoami", "relay"], "resources": ["notes://guest"]})
    server = per_caller()
    view = Toolset([server, local, relay, me, hello]).for_caller(guest)
    assert [each.name for each in view] == ["whoami", "relay"]
    assert ([each.uri for each in view.resources], view.prompts) == (["notes://guest"], [])
    with pytest.raises(ToolRefusedError):
        server.for_caller(guest).read_resource("notes://ada")


def test_a_view_follows_its_toolset_and_its_callers_server_alone(per_caller):
    tools = Toolset([per_caller()])
    ada, bob, told = tools.for_caller(ADA), tools.for_caller(BOB), []
    assert "granted" not in [*ada, *bob]
    bob.change_feed.listen(told.append)
    ada["grant"].invoke()
    eventually(lambda: "granted" in ada)
    assert ("granted" in bob, told) == (False, [])
    tools.add(local)
    assert (bob["local"].invoke(), told) == ("local for bob", [None])


@pytest.mark.parametrize("through_a_view", [False, True])
def test_middleware_nested_calls_and_streams_are_the_callers(per_caller, through_a_view):
    tools, seen = Toolset([per_caller(), local, relay]), []

    async def note(call, call_next):
        seen.append((call.name, call.context.caller.name))
        return await call_next(call)

    shared = ToolInvoker(tools, middlewares=[note])
    for caller in (ADA, BOB):
        invoker = ToolInvoker(tools.for_caller(caller), middlewares=[note]) if through_a_view else shared
        options = {} if through_a_view else {"caller": caller}
        progress, message = invoker.stream([ToolCall("1", "relay")], **options)
        assert (progress, message.text) == (ToolProgress("1", 1, 2, caller.name), caller.name)
        assert run(invoker, "local", **options).text == f"local for {caller.name}"
    assert seen == [(name, user) for user in ("ada", "bob") for name in ("relay", "whoami", "local")]


def test_another_callers_tool_is_unknown_and_is_not_suggested(accounts, per_caller):
    invoker = ToolInvoker(per_caller())
    assert run(invoker, "only_ada", caller=ADA).text == "ada"
    assert "There is no tool named 'only_ada'" in run(invoker, "only_ada", caller=BOB).text
    assert "only_ada" not in run(invoker, "only_adda", caller=BOB).text
    assert len(accounts.calls()) == 1


def test_search_finds_only_the_callers_tools(per_caller):
    tools = SearchableToolset([per_caller(), local])
    invoker = ToolInvoker(tools)
    for caller in (ADA, BOB, ADA):
        view, name = tools.for_caller(caller), f"only_{caller.name}"
        searches = [run(invoker, "search_tools", {"query": "only"}, caller=caller).text]
        searches.append(view["search_tools"].invoke(query="only"))
        assert [[each["name"] for each in json.loads(found)] for found in searches] == [[name]] * 2
        assert run(invoker, "call_tool", {"name": name}, caller=caller).text == caller.name
        assert view["call_tool"].invoke(name="local") == f"local for {caller.name}"
    assert "no caller is named" in run(invoker, "search_tools", {"query": "only"}).text


def test_with_no_caller_nothing_is_sent_whoever_is_connected(accounts, per_caller):
    server = per_caller()
    tools = server + local
    tools.for_caller(ADA).warm_up()
    before = len(accounts.seen)
    for attempt in (
        lambda: list(server),
        lambda: tools["whoami"],
        lambda: server.resources,
        lambda: server.read_resource("notes://ada"),
        lambda: server.get_prompt("greet_ada"),
        lambda: server.subscribe("notes://ada", print),
        lambda: list(tools.for_caller(Caller())),
        ChatCompletionsTools(tools).definitions,
    ):
        with pytest.raises(MCPConnectionError, match=r"no caller is named.*for_caller"):
            attempt()
    invoker = ToolInvoker(tools)
    assert "no caller is named" in run(invoker, "whoami").text
    assert run(invoker, "local").text == "local for None"
    assert len(accounts.seen) == before


def test_a_view_turns_other_callers_away(accounts, per_caller):
    view = (per_caller() + local).for_caller(ADA)
    for invoker in (ToolInvoker(view), ToolInvoker(list(view))):
        for name in ("whoami", "local"):
            assert isinstance(run(invoker, name, caller=BOB).error, ToolRefusedError)
    with pytest.raises(ToolRefusedError, match="another caller"):
        list(view.for_caller(BOB))
    assert accounts.calls() == []
    assert run(ToolInvoker(view), "whoami", caller=Caller("ada")).text == "ada"


def test_a_batch_that_paused_in_one_view_does_not_resume_in_another(accounts, per_caller):
    tools = per_caller()
    ada, bob = (ToolInvoker(tools.for_caller(each), middlewares=[Approval(pause=True)]) for each in (ADA, BOB))
    with pytest.raises(BatchPaused) as paused:
        run(ada, "whoami")
    with pytest.raises(ValueError, match="another caller"):
        bob.resume(paused.value.checkpoint, {"1": True})
    assert accounts.calls() == []
    assert ada.resume(paused.value.checkpoint, {"1": True})[0].text == "ada"


def test_a_server_that_has_no_token_for_a_caller_costs_only_its_own_tools(per_caller):
    invoker = ToolInvoker([per_caller(lambda caller: None, prefix="jira"), per_caller(prefix="git")])
    assert run(invoker, "git__whoami", caller=ADA).text == "ada"
    assert "gave nothing for this caller" in run(invoker, "jira__whoami", caller=ADA).text


def test_a_subclass_still_warms_up_once_and_keeps_back_what_it_did(per_caller):
    server, warm_ups = per_caller(), []

    class Careful(Toolset):
        def warm_up(self):
            warm_ups.append(1)
            self.tools = [server, local]

        def __iter__(self):
            return (each for each in super().__iter__() if each.name not in ("local", "grant"))

    tools = Careful()
    invoker = ToolInvoker(tools)
    for name in ("local", "grant"):
        assert "There is no tool" in run(invoker, name, caller=ADA).text
        assert run(invoker, name).is_error
        assert name not in tools.for_caller(BOB)
    assert (run(invoker, "whoami", caller=ADA).text, own(tools.for_caller(BOB))) == ("ada", ["only_bob"])
    assert warm_ups == [1]


def test_a_name_that_a_callers_server_shares_with_another_tool_is_reported(per_caller, caplog):
    tools = Toolset([local.renamed("only_ada"), per_caller()])
    with pytest.raises(ValueError, match="Duplicate names: tool 'only_ada'"):
        tools.for_caller(ADA).warm_up()
    with caplog.at_level(logging.WARNING):
        assert run(ToolInvoker(tools), "only_ada", caller=ADA).text == "local for ada"
    assert "'only_ada'" in caplog.text


def test_a_lock_holds_for_every_caller(accounts, per_caller, tmp_path):
    per_caller().for_caller(ADA).write_lock(tmp_path / "lock.json")
    assert "ada.secret" not in (tmp_path / "lock.json").read_text()
    bob = per_caller(lock=tmp_path / "lock.json").for_caller(BOB)
    assert (own(bob), bob["whoami"].invoke()) == ([], "bob")


def test_a_view_is_not_saved_or_added_to(per_caller):
    view = (per_caller() + local).for_caller(ADA)
    for each in (view, view["whoami"], view["local"], ToolInvoker(view)):
        with pytest.raises(SerializationError, match="lose its caller"):
            each.to_dict()
    with pytest.raises(TypeError, match="view \\+ tool"):
        view.add(relay)
    with pytest.raises(TypeError, match=r"Caller\(name\)"):
        view.toolset.for_caller("ada")


def test_a_haystack_agents_tools_are_the_callers(per_caller):
    tools = (per_caller() + local).for_caller(BOB).to_haystack()
    tools.warm_up()
    by_name = {each.name: each for each in tools}
    assert (own(tools), by_name["whoami"].invoke(), by_name["local"].invoke()) == (["only_bob"], "bob", "local for bob")


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_the_token_is_asked_for_again_after_a_person_has_answered(connect, protocol):
    @tool
    async def confirm(context: Context) -> str:
        """Ask first."""
        await context.elicit_async("Sure?")
        return "done"

    issued = {"ada": token_of(ADA)}

    def revoke(question):
        issued.clear()
        return True

    with serving([confirm]) as url:
        endpoint = StreamableHttpServerInfo(f"{url}/mcp", token=lambda caller: issued.get(caller.name))
        tools = connect(endpoint, elicitation_callback=revoke, protocol=protocol)
        with tools, pytest.raises(ToolInvocationError, match="gave nothing"):
            asyncio.run(tools.for_caller(ADA)["confirm"].invoke_async())


def with_a_pipeline():
    pipeline = Pipeline()
    pipeline.add_component("step", local)
    return Toolset([local, PipelineTool(pipeline, name="steps", description="")])


@pytest.mark.parametrize(
    ("caller", "reason"), [(ADA, "was refused"), (Caller("ada", allowed={"tools": ["steps"]}), "no tool named 'local'")]
)
def test_a_pipelines_step_passes_the_guards_in_a_view_too(caller, reason):
    invoker = ToolInvoker(with_a_pipeline().for_caller(caller), middlewares=[Approval(tools=["local"])])
    assert reason in invoker.invoke([ToolCall("1", "steps")])[0].text


@pytest.mark.parametrize("target", ["server.py", "config.json"])
def test_a_pipelines_step_passes_the_middleware_of_a_loaded_file(tmp_path, target):
    imports = f"from mcpbridge import Approval, ToolServer\nfrom {__name__} import with_a_pipeline\n"
    server = "server = ToolServer(with_a_pipeline(), middlewares=[Approval(tools=['local'])])"
    (tmp_path / "server.py").write_text(imports + server)
    (tmp_path / "plain.py").write_text(imports + "tools = with_a_pipeline()")
    config = {"local": ["plain.py"], "middleware": [{"approval": {"tools": ["local"]}}]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with load_toolset(tmp_path / target) as loaded:
        for tools in (loaded, loaded.for_caller(ADA)):
            assert "was refused" in ToolInvoker(tools).invoke([ToolCall("1", "steps")])[0].text


def test_the_fields_of_a_subclass_tell_callers_apart(accounts, per_caller):
    @dataclass(frozen=True)
    class Member(Caller):
        tenant: str = ""

    toolset = per_caller(token=lambda caller: f"{caller.tenant}.secret")
    for tenant in ("acme", "globex"):
        assert f"only_{tenant}" in toolset.for_caller(Member("ada", tenant=tenant))
    assert accounts.connected() == ["acme", "globex"] and not accounts.mix_ups()


def test_a_configs_chain_calls_each_callers_own_tools_through_the_middleware(accounts, tmp_path, caplog):
    toolset = f"tools = MCPToolset({accounts.url!r}, token=lambda caller: caller.name + '.secret')"
    (tmp_path / "t.py").write_text(f"from mcpbridge import MCPToolset\n{toolset}")
    chains = {name: {"description": "d", "steps": {"a": {"tool": name[3:]}}} for name in ("my_whoami", "my_only_ada")}
    (tmp_path / "c.json").write_text(json.dumps({"local": ["t.py"], "pipelines": chains}))
    with load_toolset(tmp_path / "c.json") as loaded:
        invoker = ToolInvoker(loaded, middlewares=[Approval(tools=["only_*"])])
        for caller, reason in ((ADA, "was refused"), (BOB, "is not offered")):
            named, own = invoker.invoke([ToolCall("1", "my_whoami"), ToolCall("2", "my_only_ada")], caller=caller)
            assert named.text == loaded.for_caller(caller)["my_whoami"].invoke() == caller.name
            assert reason in own.text
    assert "'my_whoami' is not offered" not in caplog.text
    assert not accounts.mix_ups()
