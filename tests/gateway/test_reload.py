"""`serve --watch`"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mcpbridge import lock_config
from tests.support.gateways import gated
from tests.support.locking import Changing, definition
from tests.support.processes import alive, eventually
from tests.support.wire import failed, text


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr("mcpbridge.gateway.watch.POLL_SECONDS", 0.03)


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_an_edit_reaches_a_connected_caller_and_touches_only_what_changed(served, rogue, protocol):
    entry = rogue.entry()
    served.start({"kept": entry, "changed": entry, "removed": entry}, watch=True)
    caller = served.caller(protocol=protocol)
    assert eventually(lambda: {"kept__count", "changed__count", "removed__count"} <= {each.name for each in caller})
    assert [caller[f"{name}__count"].invoke() for name in ("kept", "changed")] == ["count=1"] * 2
    session = caller.connection.current

    served.write({"added": entry, "changed": {**entry, "env": {"COLOUR": "red"}}, "kept": entry})
    assert eventually(lambda: "added__add" in caller and "removed__add" not in caller and "changed__env" in caller)
    assert (caller["kept__count"].invoke(), caller["changed__env"].invoke(name="COLOUR")) == ("count=2", "red")
    assert failed(served.call("removed__count"))
    assert eventually(lambda: (len(rogue.events("start")), len(rogue.running())) == (5, 3))
    assert caller.connection.current is session


@pytest.mark.parametrize("edit", ["removed", "changed"])
def test_a_call_in_flight_finishes_and_then_its_process_ends(served, rogue, edit):
    served.start({"a": rogue.entry()}, watch=True)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(served.call, "a__sleep", seconds=1)
        assert eventually(lambda: rogue.events("call"))
        served.write({"a": rogue.entry("--banner")} if edit == "changed" else {})
        assert text(call.result(20)) == "awake"
    assert eventually(lambda: not alive(rogue.events("start")[0]))
    assert rogue.events("call") == ["sleep"]


BROKEN = {
    "half saved": '{"mcpServers": {"a": ',
    "emptied": "",
    "wrong type": '{"mcpServers": {"a": {"command": "x", "args": 1}}}',
    "middleware": '{"mcpServers": {}, "middleware": [{"rate_limit": {"calls": 0}}]}',
    "chain": '{"mcpServers": {}, "pipelines": {"c": {"steps": {"s": {"tool": "t", "after": "s"}}}}}',
    "deleted": None,
}


def test_a_broken_edit_is_reported_and_the_last_good_config_keeps_running(served, rogue, caplog):
    served.start({"a": rogue.entry()}, watch=True)
    for number, (name, content) in enumerate(BROKEN.items(), 1):
        caplog.clear()
        served.path.unlink() if content is None else served.path.write_text(content)
        assert eventually(lambda: "the last good config keeps running" in caplog.text), name
        assert text(served.call("a__count")) == f"count={number}"
    served.write({"a": rogue.entry(), "b": rogue.entry()})
    assert eventually(lambda: "b__add" in served.tools())
    assert len(rogue.events("start")) == 2


def test_a_file_that_is_replaced_behind_a_link_is_seen(served, rogue, tmp_path):
    real, draft = tmp_path / "real.json", tmp_path / "draft"
    served.path.symlink_to(real)
    served.start({}, watch=True)
    draft.write_text(json.dumps({"mcpServers": {"a": rogue.entry()}}))
    draft.replace(real)
    assert eventually(lambda: "a__add" in served.tools())


def test_chains_middleware_and_local_files_follow_and_a_limit_keeps_its_count(served, rogue, tmp_path):
    (tmp_path / "reloaded_tools.py").write_text("from mcpbridge import tool\n@tool\ndef one() -> int: return 1")
    servers, limit = {"a": rogue.entry()}, {"rate_limit": {"calls": 1, "seconds": 600, "tools": "a__count"}}
    served.start(servers, watch=True, middleware=[limit])
    assert text(served.call("a__count")) == "count=1"
    steps = {"n": {"tool": "one"}, "sum": {"tool": "a__add", "with": {"a": {"from": "n"}, "b": 2}}}
    sections = {"local": "reloaded_tools.py", "pipelines": {"three": {"steps": steps}}}
    served.write(servers, middleware=[{"approval": {"tools": "a__echo"}}, limit], **sections)
    assert eventually(lambda: "three" in served.tools())
    assert text(served.call("three")) == "3"
    assert failed(served.call("a__echo", text="x")) and failed(served.call("a__count"))
    served.write(servers)
    assert eventually(lambda: {"three", "one"}.isdisjoint(served.tools()))
    assert text(served.call("a__count")) == "count=2"


def test_a_served_name_never_changes_owner(served, rogue):
    first, second = ({**rogue.entry(), "prefix": "", "env": {"WHO": who}} for who in ("first", "second"))
    served.start({"first": first}, watch=True)
    assert text(served.call("env", name="WHO")) == "first"
    served.write({"second": second, "first": first})
    assert eventually(lambda: "second__env" in served.tools())
    assert text(served.call("env", name="WHO")) == "first"


def test_locking_again_applies_without_a_restart_and_a_lost_lock_never_unlocks(served, rogue, tmp_path, caplog):
    server = Changing(tmp_path)
    served.write({"a": rogue.entry(*server.flags)})
    lock_config(served.path)
    server.offer(definition("notes", "Changed."))
    served.start(watch=True)
    assert text(served.call("a__count")) == "count=1" and "a__notes" not in served.tools()
    Path(f"{served.path}.lock").unlink()
    assert eventually(lambda: "is gone" in caplog.text) and "a__notes" not in served.tools()
    lock_config(served.path)
    assert eventually(lambda: "a__notes" in served.tools())
    assert text(served.call("a__count")) == "count=2"


def test_a_listing_that_waits_through_a_reload_holds_the_new_servers_tools(served, rogue, tmp_path):
    served.start({"a": gated(rogue.entry(), tmp_path / "never")}, watch=True)
    first = served.gateway.config
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(served.tools)
        time.sleep(0.3)  # if the listing comes later than the reload, it only has less to get right
        served.write({"a": gated(rogue.entry(), tmp_path / "gate")})
        assert eventually(lambda: served.gateway.config is not first)
        time.sleep(0.5)
        (tmp_path / "gate").touch()
        assert "a__add" in listing.result(20)


@pytest.mark.parametrize(
    "fault", ["__all__ = ['gone']", "__all__ = [3]", "def __getattr__(name): raise OSError(name)\n__all__ = ['x']"]
)
def test_a_local_file_that_cannot_be_read_does_not_end_the_watch(served, tmp_path, fault, caplog):
    source = "from mcpbridge import tool\n@tool\ndef late() -> str: return 'here'\n"
    (local := tmp_path / "late_tools.py").write_text(source + fault)
    served.start({}, watch=True)
    served.write({}, local=[local.name])
    assert eventually(lambda: "late_tools.py" in caplog.text)
    local.write_text(source)
    served.write({}, local=[local.name], middleware=["timeout"])
    assert eventually(lambda: "late" in served.tools())
