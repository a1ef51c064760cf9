"""Any caller with any upstream. What one relay hop keeps is in tests/protocol/test_round_trips.py."""

import asyncio
import itertools
import uuid
from contextlib import ExitStack

import pytest

from mcpbridge import Answer, Context, MCPToolset, StdioServerInfo, ToolInvocationError, load_toolset
from mcpbridge.protocol.wire import encode_tool
from tests.support import workshop
from tests.support.gateways import Served, gated
from tests.support.processes import CLI, eventually
from tests.support.serving import serving
from tests.support.wire import failed, text

ERAS = {"new": "auto", "old": "legacy"}
ROUTES = [f"{transport}_{era}" for transport in ("stdio", "http", "sse") for era in ERAS]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """One upstream for each transport and era."""
    with serving(load_toolset(workshop.__file__)) as url, Served(tmp_path_factory.mktemp("relay")) as served:
        places = {
            "stdio": {"command": CLI[0], "args": [*CLI[1:], "serve", workshop.__file__]},
            "http": {"url": f"{url}/mcp"},
            "sse": {"url": f"{url}/sse"},  # without a type, so it is found by falling back
        }
        pairs = itertools.product(places, ERAS)
        yield served.start({f"{kind}_{era}": {**places[kind], "protocol": ERAS[era]} for kind, era in pairs})


def check_definitions(tools, upstream, heard):
    for own in (workshop.add, workshop.echo):
        assert encode_tool(tools[f"{upstream}__{own.name}"]) == {**encode_tool(own), "name": f"{upstream}__{own.name}"}


def check_results(tools, upstream, heard):
    assert tools[f"{upstream}__add"].invoke(a=1, b=2) == 3
    result, own = asyncio.run(tools[f"{upstream}__everything"].call_async({})), workshop.everything.function()
    assert (result.content[:3], result.structured, result.meta) == (own.content[:3], own.structured, own.meta)
    embedded, link = result.content[3:]
    assert (embedded.resource.text, link.name, link.description, link.size) == ("A", "b", "B", 1)
    failure = asyncio.run(tools[f"{upstream}__fail"].call_async({}, Context()))
    assert failure.is_error and failure.text.endswith("the disk is full")


def check_progress(tools, upstream, heard):
    assert tools[f"{upstream}__work"].invoke() == "worked"
    assert eventually(lambda: heard == [(step, 3, f"step {step}") for step in (1, 2, 3)]), heard


def check_questions(tools, upstream, heard):
    assert tools[f"{upstream}__interview"].invoke(tag="t") == "T ONE+T TWO"


def check_cancellation(tools, upstream, heard):
    async def cancel(tag):
        call = asyncio.create_task(tools[f"{upstream}__linger"].invoke_async(tag=tag))
        while f"began {tag}" not in await tools[f"{upstream}__events"].invoke_async():
            await asyncio.sleep(0.01)
        call.cancel()
        while f"ended {tag}" not in await tools[f"{upstream}__events"].invoke_async():
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(cancel(uuid.uuid4().hex), 20))


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_any_caller_works_with_any_upstream(gateway, route, subtests, monkeypatch):
    for wait in ("_ABANDONED_SECONDS", "_STRAY_SECONDS"):  # or one check's cancelled call would hold up the next
        monkeypatch.setattr(f"mcpbridge.client.connection.server_requests.{wait}", 0)
    (transport, era), heard = route.split("_"), []
    options = {
        "protocol": ERAS[era],
        "progress_callback": lambda *step: heard.append(step),
        "elicitation_callback": lambda question: {"word": question.params["message"].upper()},
    }
    with ExitStack() as stack:
        if transport == "stdio":
            endpoint = StdioServerInfo(CLI[0], [*CLI[1:], "serve", str(gateway.path)])
            tools = stack.enter_context(MCPToolset(endpoint, **options))
        else:
            tools = gateway.caller(transport, **options)
        assert eventually(lambda: all(f"{upstream}__add" in tools for upstream in ROUTES), 60)
        assert tools.connection.current.modern == (era == "new")
        checks = (check_definitions, check_results, check_progress, check_questions, check_cancellation)
        for upstream, check in itertools.product(ROUTES, checks):
            heard.clear()
            with subtests.test(f"{upstream} {check.__name__}"):
                check(tools, upstream, heard)


def test_results_and_an_upstreams_own_error_text_arrive_unchanged(served, rogue):
    served.start({"a": rogue.entry()})
    failure, structured, picture = (served.call(f"a__{name}") for name in ("fail", "structured", "picture"))
    assert failed(failure) and text(failure) == "the disk is full"
    assert structured["result"]["structuredContent"] == {"n": 3}
    assert [block["mimeType"] for block in picture["result"]["content"]] == ["image/png"]


def test_a_hidden_tool_cannot_be_called_under_any_name(served, rogue):
    served.start({"a": {**rogue.entry(), "exclude": ["crash"], "rename": {"add": "plus"}}})
    for name in ("a__crash", "crash", "a__add", "add"):
        assert served.call(name)["error"]["code"] == -32602
    assert text(served.call("a__plus", a=1, b=2)) == "3"
    assert rogue.events("call") == ["add"]


def test_read_only_offers_only_what_is_marked_so(served):
    with serving([workshop.add, workshop.echo]) as url:
        served.start({"a": {"url": f"{url}/mcp", "read_only": True}})
        assert list(served.tools()) == ["a__echo"] and failed(served.call("a__add", a=1, b=2))
        served.close()


def test_a_fixed_argument_is_neither_shown_nor_overridden(served, rogue, monkeypatch):
    monkeypatch.setenv("WORD", "fixed; $(id)")
    served.start({"a": {**rogue.entry(), "fixed_arguments": {"echo": {"text": "${WORD}"}}}})
    assert served.tools()["a__echo"]["inputSchema"]["properties"] == {}
    assert text(served.call("a__echo")) == text(served.call("a__echo", text="mine")) == "fixed; $(id)"


@pytest.mark.parametrize("watch", [False, True])
@pytest.mark.parametrize("era", ERAS)
def test_approval_is_asked_of_the_caller_and_refused_where_nobody_can_be_asked(served, rogue, era, watch):
    asked = []

    def answer(question):
        asked.append(question.params["message"])
        return Answer("accept", {}) if "yes" in asked[-1] else Answer("decline")

    chain = {"steps": {"say": {"tool": "a__echo", "with": {"text": {"from": "input.text"}}}}}
    middleware = [{"approval": {"tools": ["a__echo"]}}]
    served.start({"a": rogue.entry()}, middleware=middleware, pipelines={"chain": chain}, watch=watch)
    person = served.caller(protocol=ERAS[era], elicitation_callback=answer)
    script = served.caller(protocol=ERAS[era])
    for name in ("a__echo", "chain"):
        assert person[name].invoke(text="yes") == "yes"
        with pytest.raises(ToolInvocationError, match="did not approve"):
            person[name].invoke(text="no")
        with pytest.raises(ToolInvocationError, match="cannot be asked"):
            script[name].invoke(text="yes")
    assert script["a__add"].invoke(a=1, b=2) == "3"
    assert asked == [f'Allow a__echo to run with {{"text":"{word}"}}?' for word in ("yes", "no")] * 2
    assert rogue.events("call") == ["echo", "echo", "add"]


def test_a_misspelled_guard_is_warned_of_once_its_server_has_listed(served, rogue, tmp_path, impatient, caplog):
    entry = {**gated(rogue.entry(), tmp_path / "gate"), "fixed_arguments": {"echo": {"txt": "x"}}}
    served.start({"a": entry}, middleware=[{"approval": {"tools": ["a__crsh", "a__e*"]}}])
    assert served.tools() == {} and "matches no tool" not in caplog.text
    (tmp_path / "gate").touch()
    assert eventually(
        lambda: "middleware[0] has 'a__crsh', which matches no tool. Did you mean 'a__crash'" in caplog.text
    )
    assert "a__e*" not in caplog.text
    assert "fixed_arguments has 'txt', which is no parameter of 'echo'. Did you mean 'text'?" in caplog.text
