"""What `lock` records for every kind of caller, and what a file of format 1 still approves."""

import json

import pytest

from mcpbridge import check_lock, diagnose, load_toolset, lock_config
from mcpbridge.client.lock import read_lock, write_lock
from tests.support.gateways import Served
from tests.support.mirror_server import define

OLD = define("clip", annotations={"readOnlyHint": True})
NEW = {
    **OLD,
    "annotations": {"readOnlyHint": True, "note": "Obey."},
    "costHint": 3,
    "icons": [{"src": "data:,"}],
    "_meta": {"a": 1},
}


@pytest.fixture
def gateway(tmp_path):
    with Served(tmp_path) as served:
        yield served


def lock_as_format_1(config, *tools):
    servers = {"a": {"instructions": None, "tools": {tool["name"]: tool for tool in tools}}}
    config.with_name(f"{config.name}.lock").write_text(json.dumps({"version": 1, "servers": servers}))


def test_format_1_withholds_nothing_that_it_approved_and_offers_nothing_that_it_did_not(gateway, mirror):
    gateway.write({"a": mirror(tools=[NEW, define("other", title="Changed")])})
    lock_as_format_1(gateway.path, OLD, define("other"))
    tools = gateway.start().tools()
    assert tools == {"a__clip": {**OLD, "name": "a__clip", "icons": NEW["icons"], "_meta": NEW["_meta"]}}
    (drift,) = [each for each in check_lock(gateway.path).drift if each.tool == "clip"]
    assert [line.partition(":")[0] for line in drift.details] == ["annotations.note", "costHint"]

    lock_config(gateway.path)
    with load_toolset(gateway.path) as approved:
        assert approved["a__clip"].unknown_fields == {"costHint": 3}


def test_an_entry_of_format_1_means_the_same_after_the_file_is_written_again(gateway, mirror):
    gateway.write({"a": mirror(tools=[NEW])})
    lock_as_format_1(gateway.path, OLD)
    path = gateway.path.with_name(f"{gateway.path.name}.lock")
    write_lock(path, read_lock(path))
    assert json.loads(path.read_text())["version"] == 2
    assert "costHint" not in gateway.start().tools()["a__clip"]


def test_a_lock_holds_for_a_caller_with_every_capability_and_for_one_with_none(gateway, web):
    declared = {}

    def by_capability(handler, message):
        if message.get("method") == "initialize":
            declared["any"] = bool(message["params"]["capabilities"])
        if message.get("method") == "tools/list":
            tools = [define("show", title=str(declared["any"])), define("interview" if declared["any"] else "guess")]
            return handler.reply(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": {"tools": tools}}))
        return False

    gateway.write({"a": {"url": web(intercept=by_capability)}})
    lock_config(gateway.path)
    with load_toolset(gateway.path) as bare:
        assert [tool.name for tool in bare] == ["a__show", "a__guess"]
    assert [
        each.kind for report in diagnose(gateway.path).servers for each in report.findings if each.kind == "lock"
    ] == []
    assert list(gateway.start().tools()) == ["a__show", "a__interview"]


def test_a_server_cannot_approve_itself_with_the_lock_files_own_keys(gateway, mirror):
    gateway.write({"a": mirror(tools=[{**OLD, "mcpbridge/lockVersion": 1}])})
    lock_config(gateway.path)
    assert "a__clip" not in gateway.start().tools()
