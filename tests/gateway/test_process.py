"""`mcpbridge serve CONFIG` as a process."""

import json
import signal
import sys
import time

import psutil
import pytest

from tests.support.gateways import gated
from tests.support.peers import entry
from tests.support.processes import CLI, alive, eventually, free_port, listener
from tests.support.wire import post, text

pytestmark = [pytest.mark.slow, pytest.mark.portable]
SIGNALS = [pytest.param(name, marks=pytest.mark.posix) for name in ("SIGTERM", "SIGINT", "SIGHUP")]


@pytest.mark.parametrize("end", ["end of input", *SIGNALS])
def test_no_process_outlives_the_gateway(serve, rogue, tmp_path, end):
    servers = {
        "parent": rogue.entry("--child"),
        "stubborn": rogue.entry("--stubborn"),
        "starting": gated(rogue.entry(), tmp_path / "never"),
    }
    wire = serve({"mcpServers": servers}, "--shutdown-seconds", 1)
    assert text(wire.call("parent__add", a=1, b=2)) == "3"
    wire.send("tools/call", name="stubborn__sleep", arguments={"seconds": 60})
    assert eventually(lambda: "sleep" in rogue.events("call"))
    family = [each.pid for each in psutil.Process(wire.process.pid).children(recursive=True)]
    assert len(family) >= 4
    wire.process.stdin.close() if end == "end of input" else wire.process.send_signal(signal.Signals[end])
    assert wire.process.wait(30) == 0
    assert eventually(lambda: not any(map(alive, family)), 2)
    assert "Traceback" not in wire.stderr


@pytest.mark.parametrize("modern", [False, True])
def test_the_handshake_and_the_first_listing_share_one_wait_for_a_slow_server(serve, rogue, tmp_path, modern):
    wire = serve({"mcpServers": {"slow": gated(rogue.entry(), tmp_path / "gate"), "a": rogue.entry()}}, modern=modern)
    began = time.monotonic()
    names = wire.tools()
    assert time.monotonic() - began < (7 if modern else 3)  # a modern caller has not waited in a handshake
    assert ("a__add" in names, "slow__add" in names) == (True, False)
    began = time.monotonic()
    assert "slow__add" not in wire.tools()
    assert time.monotonic() - began < 3
    if modern:
        wire.send("subscriptions/listen", notifications={"toolsListChanged": True})
        assert wire.read()["method"] == "notifications/subscriptions/acknowledged"
    (tmp_path / "gate").touch()
    assert wire.read()["method"] == "notifications/tools/list_changed"
    assert "slow__add" in wire.tools()


@pytest.mark.parametrize(
    "how", ["plainly", "by a script", "by a script that clears the environment", "by another file"]
)
def test_a_config_that_includes_the_gateway_itself_serves_the_rest(serve, rogue, tmp_path, how):
    command = [*CLI, "serve", str(tmp_path / "config.json")]
    if how == "by another file":
        (tmp_path / "other.json").write_text(json.dumps({"mcpServers": {"back": entry(command)}}))
        command = [*CLI, "serve", "other.json"]
    elif how != "plainly":
        cleared = "os.environ.pop('MCPBRIDGE_SERVING'); " if "clears" in how else ""
        command = [sys.executable, "-c", f"import os, subprocess; {cleared}subprocess.run({command!r})"]
    wire = serve({"mcpServers": {"itself": entry(command), "a": rogue.entry()}})
    assert text(wire.call("a__add", a=1, b=2)) == "3"
    assert eventually(lambda: "it is this gateway itself" in wire.stderr, 60), wire.stderr
    assert not [name for name in wire.tools() if name.startswith("itself")]
    assert len(rogue.events("start")) == 1


def test_over_http_it_refuses_its_own_url_and_asks_for_the_configs_tokens(rogue, tmp_path):
    port, config, log = free_port(), tmp_path / "config.json", tmp_path / "stderr"
    url = f"http://127.0.0.1:{port}/mcp"
    auth = {"tokens": [{"env": "READER", "allow": {"tools": "*__${ALLOWED}"}}]}
    config.write_text(json.dumps({"mcpServers": {"itself": {"url": url}, "a": rogue.entry()}, "auth": auth}))
    command, env = (
        [*CLI, "serve", config, "--transport", "http", "--port", port],
        {"READER": "r" * 32, "ALLOWED": "add"},
    )
    with log.open("w") as stderr, listener(command, port, env=env, stderr=stderr):
        assert post(url, "tools/list").status_code == 401
        listing = post(url, "tools/list", headers={"Authorization": f"Bearer {env['READER']}"})
        assert "a__add" in listing.text and "a__echo" not in listing.text
    assert "itself is not served: it is this gateway itself" in log.read_text()


def test_watch_applies_an_edit_behind_search(serve, rogue, tmp_path):
    wire = serve({"mcpServers": {"a": rogue.entry()}}, "--watch", "--search")
    assert text(wire.call("call_tool", name="a__count")) == "count=1"
    (tmp_path / "config.json").write_text(json.dumps({"mcpServers": {"a": rogue.entry(), "b": rogue.entry()}}))
    assert eventually(lambda: "b__picture" in text(wire.call("search_tools", query="picture")))
    assert text(wire.call("call_tool", name="a__count")) == "count=2"
