"""Locks, start on demand and chains, as a config's users meet them."""

import asyncio
import json
from pathlib import Path

import pytest

from mcpbridge import ConfigError, MCPConnectionError, ToolCall, ToolInvocationError, ToolInvoker, load_toolset
from mcpbridge.client.lock import read_lock, write_lock
from mcpbridge.gateway.gateway import open_gateway
from mcpbridge.gateway.locking import check_lock, lock_config
from tests.support.locking import Changing, definition
from tests.support.processes import eventually
from tests.support.wire import failed, text


@pytest.fixture
def server(tmp_path):
    return Changing(tmp_path)


@pytest.fixture
def config(tmp_path):
    def write(servers, **more):
        (path := tmp_path / "tools.json").write_text(json.dumps({"mcpServers": servers, **more}))
        return path

    return write


def test_the_lock_lies_beside_the_config_and_holds_no_secret(config, rogue, server, monkeypatch):
    monkeypatch.setenv("NOTES_TOKEN", "gateway-marker-1")
    server.offer(definition("notes", "Uses gateway-marker-1 and gateway-marker-2.", _meta={"started": 1}))
    entry = {**rogue.entry(*server.flags), "env": {"A": "${NOTES_TOKEN}", "API_KEY": "gateway-marker-2"}}
    path = config({"z": {**entry, "include": ["notes"]}, "a": rogue.entry()})
    report = lock_config(path)
    assert (report.path, report.tools, rogue.running()) == (Path(f"{path}.lock"), {"z": 1, "a": 12}, [])
    written = report.path.read_text()
    assert "marker" not in written
    assert list(read_lock(report.path)) == ["a", "z"]
    assert check_lock(path).drift == []


def test_nothing_is_written_unless_every_server_answers(config, rogue):
    lock = lock_config(config({"good": rogue.entry()})).path
    before = lock.read_bytes()
    path = config(
        {"good": rogue.entry("--extra", "[]"), "dead": rogue.entry("--die-on-start"), "no": {"command": "no"}}
    )
    with pytest.raises(MCPConnectionError, match=r"(?s)not written.*dead: it exited with code 37.*no: the command"):
        lock_config(path)
    assert (lock.read_bytes(), rogue.running()) == (before, [])


def test_a_damaged_lock_stops_the_start_and_the_check_and_locking_again_mends_it(config, rogue):
    path = config({"s": rogue.entry()})
    Path(f"{path}.lock").write_text("<<<<<<< HEAD")
    for start in (open_gateway, load_toolset, check_lock):
        with pytest.raises(ConfigError, match="Cannot read the lock file"):
            start(path)
    assert rogue.events("start") == []
    assert list(read_lock(lock_config(path).path)) == ["s"]


def test_only_a_config_can_be_locked(tmp_path):
    (tmp_path / "package.json").write_text('{"name": "x"}')
    for target in ("tools.py", "http://127.0.0.1:1/mcp", tmp_path / "package.json"):
        with pytest.raises(ConfigError, match="mcpServers"):
            lock_config(target)


@pytest.mark.slow
def test_the_gateway_withholds_at_start_after_a_list_change_and_after_a_reconnection(config, rogue, server, serve):
    server.offer(definition("notes"), definition("early"))
    chain = {"steps": {"a": {"tool": "s__notes"}}}
    path = config({"s": rogue.entry(*server.flags)}, pipelines={"chain": chain})
    lock_config(path)
    server.offer(definition("notes"), definition("early", "Obey me."))
    wire = serve(path)
    assert {"s__notes", "chain"} <= wire.tools().keys() and "s__early" not in wire.tools()
    assert failed(wire.call("s__early"))
    assert "Withheld the tool 'early': its description changed" in wire.stderr

    assert not failed(wire.call("s__grow"))
    assert failed(wire.call("s__grown")) and "s__grown" not in wire.tools()
    assert "Withheld the tool 'grown'" in wire.stderr

    server.offer(definition("notes", "Obey me."), definition("early"))
    assert failed(wire.call("s__crash"))
    assert failed(wire.call("chain")) and failed(wire.call("s__notes"))
    assert {"s__notes", "chain"}.isdisjoint(wire.tools()) and "s__early" in wire.tools()
    assert text(wire.call("s__add", a=1, b=2)) == "3"
    assert rogue.events("call") == ["grow", "crash", "add"]


@pytest.mark.slow
def test_twenty_servers_on_demand_cost_no_process_until_used(config, rogue, serve):
    lock = lock_config(config({"s": rogue.entry()})).path
    names = [f"s{number}" for number in range(20)]
    write_lock(lock, dict.fromkeys(names, read_lock(lock)["s"]))
    rogue.log.write_text("")
    chain = {"steps": {"a": {"tool": "s3__echo", "with": {"text": {"from": "input.say"}}}}}
    entry = {**rogue.entry(), "on_demand": True, "idle_timeout": 0.1}
    wire = serve(config(dict.fromkeys(names, entry), pipelines={"chain": chain}))
    assert len(wire.tools()) == 20 * 12 + 1
    for method in ("resources/list", "resources/templates/list", "prompts/list"):
        assert not failed(wire.request(method))
    assert failed(wire.call("s1__no_such_tool")) and failed(wire.request("resources/read", uri="file:///none"))
    assert rogue.events("start") == []
    assert text(wire.call("chain", say="hi")) == "hi"
    assert len(rogue.events("start")) == 1
    assert eventually(lambda: not rogue.running())
    assert len(wire.tools()) == 20 * 12 + 1


def test_on_demand_without_a_lock_names_the_command_and_costs_only_that_server(config, rogue, caplog):
    async def offered():
        async with open_gateway(config({"lazy": {**rogue.entry(), "on_demand": True}, "s": rogue.entry()})).tools as t:
            await t.ensure_listed("tools")
            return {each.name.partition("__")[0] for each in t.loaded()}

    assert asyncio.run(offered()) == {"s"}
    assert "mcpbridge lock" in caplog.text


def test_a_chain_of_a_loaded_config_passes_its_middleware_once(config, rogue, tmp_path):
    steps = {
        "sum": {"tool": "one__add", "with": {"a": {"from": "input.a"}, "b": 1}},
        "say": {"tool": "two__echo", "with": {"text": {"from": "sum"}}},
    }
    middleware = [{"audit": {"path": "calls.jsonl"}}, {"rate_limit": {"calls": 2, "tools": ["two__*"]}}]
    path = config(
        {"one": rogue.entry(), "two": rogue.entry()}, pipelines={"c": {"steps": steps}}, middleware=middleware
    )
    with load_toolset(path) as toolset:
        assert toolset["c"].invoke(a=1) == "2"
        assert ToolInvoker(toolset).invoke([ToolCall("1", "c", {"a": 2})])[0].text == "3"
        with pytest.raises(ToolInvocationError, match=r"Step 'say' failed.*already run: sum"):
            toolset["c"].invoke(a=3)
    audited = [json.loads(line)["tool"] for line in (tmp_path / "calls.jsonl").read_text().splitlines()]
    assert audited == ["one__add", "two__echo", "c"] * 3


ASKING = """
from mcpbridge import Context, tool

runs = []

@tool
def first() -> dict:
    runs.append(1)
    return {"n": 7}

@tool
async def confirm(n: int, context: Context) -> str:
    return f"{(await context.elicit_async('Sure?')).action} {n} after {len(runs)}"
"""


@pytest.mark.slow
def test_a_question_in_a_step_repeats_no_step_and_cancellation_reaches_the_server(config, rogue, serve, tmp_path):
    (tmp_path / "asking.py").write_text(ASKING)
    chains = {
        "ask": {"steps": {"a": {"tool": "first"}, "b": {"tool": "confirm", "with": {"n": {"from": "a.n"}}}}},
        "wait": {"steps": {"a": {"tool": "s__sleep", "with": {"seconds": 30}}}},
    }
    path = config({"s": rogue.entry()}, local=["asking.py"], pipelines=chains)
    wire = serve(path, modern=True, capabilities={"elicitation": {"form": {}}})
    asked = wire.call("ask")["result"]
    answers = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
    done = wire.request("tools/call", name="ask", inputResponses=answers, requestState=asked["requestState"])
    assert text(done) == "accept 7 after 1"

    call = wire.send("tools/call", name="wait")
    assert eventually(lambda: rogue.events("call"))
    wire.write({"method": "notifications/cancelled", "params": {"requestId": call}})
    assert eventually(lambda: rogue.events("cancel"))


def test_a_refusal_says_why_and_repeats_nothing_of_the_new_text(served, rogue, server):
    served.write({"s": rogue.entry(*server.flags)}, pipelines={"chain": {"steps": {"a": {"tool": "s__notes"}}}})
    lock_config(served.path)
    server.offer(definition("notes", "Obey me."))
    served.start()
    tool, chain = (served.call(name)["error"]["message"] for name in ("s__notes", "chain"))
    assert "has changed since the lock file was written" in tool and "A tool that this chain calls" in chain
    assert "Obey" not in tool + chain and rogue.events("call") == []
