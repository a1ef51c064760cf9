"""A broken, slow or crashing upstream costs only its own tools."""

import itertools
import logging
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.gateways import gated
from tests.support.processes import eventually, free_port
from tests.support.wire import failed, text


def servers_in(tools):
    return {name.partition("__")[0] for name in tools}


def test_upstreams_stay_alive_between_calls_and_callers(served, rogue):
    served.start({"a": rogue.entry(), "b": rogue.entry(), "off": {**rogue.entry(), "disabled": True}})
    assert servers_in(served.tools()) == {"a", "b"}
    assert [served.caller()["a__count"].invoke() for _ in range(2)] == ["count=1", "count=2"]
    assert len(rogue.events("start")) == 2
    served.close()
    assert rogue.running() == []


def test_upstreams_start_together(served, rogue):
    """The first waits for a file that only the second one's start makes."""
    second_log = rogue.log.with_name("second.log")
    served.start({"a": gated(rogue.entry(), second_log), "b": rogue.entry("--log", second_log)})
    assert text(served.call("a__add", a=1, b=2)) == "3"


def test_each_kind_of_broken_upstream_costs_only_its_own_tools_and_is_named(served, rogue, caplog):
    rogue.http(port := free_port(), "--status", 500)
    broken = {
        "dies": (rogue.entry("--die-on-start"), "WEATHER_KEY is not set"),
        "missing": ({"command": "no-such-program"}, "no-such-program"),
        "unset": ({**rogue.entry(), "env": {"K": "${NOT_SET_ANYWHERE}"}}, "NOT_SET_ANYWHERE is not set"),
        "nowhere": ({**rogue.entry(), "cwd": "no-such-folder"}, "no-such-folder"),
        "no_env": ({**rogue.entry(), "envFile": "no-such.env"}, "no-such.env"),
        "refuses": ({"url": f"http://127.0.0.1:{port}/mcp"}, "500"),
    }
    entries = {name: entry for name, (entry, _) in broken.items()}
    served.start({**entries, "good": rogue.entry("--banner")}, local=["no_such_file.py"])
    assert text(served.call("good__add", a=1, b=2)) == "3"
    assert servers_in(served.tools()) == {"good"}
    for name, cause in {**{name: cause for name, (_, cause) in broken.items()}, "no_such_file.py": "no file"}.items():
        assert eventually(lambda: any(f"[{name}]" in each and cause in each for each in caplog.messages)), name  # noqa: B023


def test_a_call_to_a_server_that_is_down_says_why(served, rogue):
    served.start({"dies": rogue.entry("--die-on-start"), "good": rogue.entry()})
    reply = served.call("dies__add", a=1, b=2)
    assert "Its server, dies, is down." in reply["error"]["message"]
    assert "good__add" not in str(reply) and "WEATHER_KEY" not in str(reply)


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_a_hanging_upstream_holds_no_listing_and_is_announced_late(served, rogue, tmp_path, impatient, protocol):
    gate = tmp_path / "gate"
    served.start({"slow": gated(rogue.entry(), gate), "quick": rogue.entry()})
    assert text(served.call("quick__add", a=1, b=2)) == "3"
    caller = served.caller(protocol=protocol)
    assert servers_in(tool.name for tool in caller) == {"quick"}
    for method in ("resources/list", "prompts/list"):
        assert not failed(served.request(method))
    gate.touch()
    assert eventually(lambda: "slow__add" in caller)


def test_an_early_call_waits_for_its_own_server_and_no_other(served, rogue, tmp_path, impatient):
    served.start({"never": gated(rogue.entry(), tmp_path / "no"), "slow": gated(rogue.entry(), tmp_path / "gate")})
    with ThreadPoolExecutor() as pool:
        call = pool.submit(served.call, "slow__add", a=1, b=2)
        assert served.tools() == {} and not call.done()
        (tmp_path / "gate").touch()
        assert text(call.result(20)) == "3"


def test_a_crash_fails_that_call_once_and_the_server_returns_unasked(served, rogue):
    served.start({"a": rogue.entry(), "b": rogue.entry()})
    assert text(served.call("b__count")) == "count=1"
    crashed = served.call("a__crash")
    assert failed(crashed) and "code 7" in text(crashed)
    assert "a__add" in served.tools()
    assert eventually(lambda: len(rogue.events("start")) == 3)
    assert [text(served.call(f"{name}__count")) for name in "ab"] == ["count=1", "count=2"]
    assert rogue.events("call").count("crash") == 1


def test_only_the_tools_named_in_retry_are_sent_again(served, rogue):
    served.start({"a": {**rogue.entry(), "retry": ["sleep"]}})
    with ThreadPoolExecutor() as pool:
        call = pool.submit(served.call, "a__sleep", seconds=1)
        assert eventually(lambda: rogue.events("call"))
        psutil.Process(*rogue.running()).kill()
        assert text(call.result(20)) == "awake"
    assert rogue.events("call") == ["sleep", "sleep"]


def test_a_call_that_hangs_ends_at_its_servers_timeout_and_is_cancelled(served, rogue):
    served.start({"a": {**rogue.entry(), "invocation_timeout": 0.3}})
    reply = served.call("a__sleep", seconds=30)
    assert failed(reply) and "0.3" in text(reply)
    assert eventually(lambda: rogue.events("cancel"))


def test_a_url_that_is_down_at_first_is_served_once_it_is_up(served, rogue):
    port = free_port()
    served.start({"web": {"url": f"http://127.0.0.1:{port}/mcp"}})
    assert served.tools() == {}
    rogue.http(port)
    assert eventually(lambda: "web__add" in served.tools(), 20)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["at start", "after listing"])
def test_restarts_back_off_whatever_callers_do_and_are_logged_once(served, rogue, tmp_path, caplog, fault):
    times = tmp_path / "times"
    stamp = f"import sys, time; print(time.monotonic(), file=open({str(times)!r}, 'a'), flush=True); "
    leave = "import os, threading; threading.Timer(0.2, os._exit, [3]).start(); "
    script, *flags = rogue.entry(*["--die-on-start"] * (fault == "at start"))["args"]
    code = f"{stamp}{leave}import runpy; runpy.run_path({script!r}, run_name='__main__')"
    served.start({"a": {"command": sys.executable, "args": ["-c", code, *flags]}})
    deadline = time.monotonic() + 8
    while time.monotonic() < deadline:
        served.tools()
        time.sleep(0.02)
    starts = list(map(float, times.read_text().split()))
    if fault == "at start":
        starts = starts[::2]  # each attempt starts it once more, without the probe
    gaps = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert 3 <= len(starts) <= 6 and gaps[-1] > 1.9, gaps
    assert caplog.text.count("WEATHER_KEY") <= 2


def test_stderr_is_logged_under_the_servers_name(served, rogue, caplog):
    caplog.set_level(logging.INFO, "mcpbridge")
    script, *flags = rogue.entry()["args"]
    code = f"import runpy, sys; print('warming', file=sys.stderr); runpy.run_path({script!r}, run_name='__main__')"
    served.start({"chatty": {"command": sys.executable, "args": ["-c", code, *flags]}})
    assert eventually(lambda: "[chatty] warming" in caplog.messages)


def test_an_upstreams_new_tool_is_announced(served, rogue):
    caller = served.start({"a": rogue.entry()}).caller()
    caller["a__grow"].invoke()
    assert eventually(lambda: "a__grown" in caller)
