"""A slow server is offered as it was last time."""

import json
import os
from pathlib import Path

import pytest

from mcpbridge import lock_config
from mcpbridge.client.oauth.tokens import open_store
from tests.support.gateways import Served, gated
from tests.support.mirror_server import define
from tests.support.processes import ROOT, eventually
from tests.support.wire import failed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("impatient")]


def cached():
    return list(Path(os.environ["MCPBRIDGE_CACHE_DIR"], "listings").glob("*.json"))


@pytest.fixture
def second_run(served, mirror, tmp_path):
    """Runs a gateway once. After that its server hangs until `gate` exists, and reads `script` anew."""

    def run(env=None, **script):
        entry = mirror(**script)
        (gate := tmp_path / "gate").touch()
        served.write({"a": {**gated(entry, gate), "env": env or {}}})
        with Served(tmp_path) as first:
            first.start()
            assert eventually(lambda: "a__seen" in first.tools())
            first.request("prompts/list")
        gate.unlink()
        return gate, Path(entry["args"][1])

    return run


def test_it_is_offered_while_it_starts_and_corrected_afterwards(served, second_run):
    hello = {"instructions": "Old.", "capabilities": {"tools": {}, "prompts": {}}}
    gate, script = second_run(
        tools=[define("old")], hello=hello, replies={"prompts/list": {"result": {"prompts": [{"name": "p"}]}}}
    )
    script.write_text(json.dumps({"tools": [define("new")]}))
    served.start()
    assert served.request("server/discover")["result"]["instructions"] == "Old."
    assert "a__old" in served.tools() and served.request("prompts/list")["result"]["prompts"] == [{"name": "a__p"}]
    gate.touch()
    assert failed(served.call("a__old")) and not failed(served.call("a__seen"))
    assert {"a__old", "a__new"} & served.tools().keys() == {"a__new"}
    assert "The new tool." in cached()[0].read_text()


def test_a_lock_governs_it_and_never_reads_it(served, second_run):
    gate, script = second_run(tools=[define("old")])
    script.write_text("{}")
    gate.touch()
    assert lock_config(served.path).tools == {"a": 2}
    gate.unlink()
    assert list(served.start().tools()) == ["a__seen", "a__work"]


def test_a_server_that_no_longer_starts_is_withdrawn(served, second_run):
    gate, script = second_run()
    script.unlink()
    assert "a__seen" in served.start().tools()
    gate.touch()
    assert eventually(lambda: not served.tools())


@pytest.mark.parametrize(("name", "value"), [("API_TOKEN", "tk-cached-0123456789"), ("MAPS_KEY", "cached42")])
def test_a_listing_that_repeats_a_secret_is_not_kept(second_run, name, value):
    second_run(env={name: value}, tools=[define("who", title=f"As {value}")])
    assert cached() == []


def test_a_wrong_guess_about_another_servers_setting_does_not_cost_the_listing(served, mirror):
    served.start({"a": mirror(tools=[define("by", title="By rank")]), "b": {**mirror(), "env": {"SORT_KEY": "rank"}}})
    assert eventually(lambda: any("By rank" in path.read_text() for path in cached()))


@pytest.mark.parametrize("damage", ["{", "[]", '{"tools/list": [3, {"name": 4}], "instructions": null}'])
def test_a_damaged_file_costs_only_the_wait(served, second_run, damage):
    gate, _ = second_run()
    cached()[0].write_text(damage)
    assert served.start().tools() == {}
    gate.touch()
    assert eventually(lambda: "a__seen" in served.tools())


def test_a_file_in_the_first_format_is_offered_and_then_corrected(served, second_run):
    gate, _ = second_run()
    cached()[0].write_bytes((ROOT / "tests" / "samples" / "v1.listing.json").read_bytes())
    assert served.start().tools()["a__earlier"]["description"] == "The earlier tool."
    gate.touch()
    assert eventually(lambda: list(served.tools()) == ["a__seen", "a__work"])


def test_one_callers_listing_is_not_offered_to_another_kind_of_caller(serve, mirror):
    config = {"mcpServers": {"a": mirror(if_declared={"elicitation": [define("interview")]})}}
    assert "a__interview" in serve(config, capabilities={"elicitation": {}}).tools()
    assert "a__interview" not in serve(config).tools()


def test_another_account_in_the_env_file_is_not_offered_the_first_ones_listing(served, mirror, tmp_path):
    (gate := tmp_path / "gate").touch()
    (tmp_path / "a.env").write_text("ACCOUNT=alice")
    served.write({"a": {**gated(mirror(), gate), "envFile": "a.env"}})
    with Served(tmp_path) as first:
        first.start()
        assert eventually(lambda: first.tools() and cached())
    gate.unlink()
    (tmp_path / "a.env").write_text("ACCOUNT=bob")
    assert served.start().tools() == {}


def test_a_server_with_a_login_is_not_kept(served, web, tmp_path, monkeypatch):
    monkeypatch.setenv("MCPBRIDGE_DATA_DIR", str(tmp_path / "data"))
    signed_in, anonymous = web(tools=[define("payroll")]), web()
    open_store(signed_in)
    served.start({"a": {"url": signed_in}, "b": {"url": anonymous}})
    assert eventually(lambda: {"a__payroll", "b__seen"} <= served.tools().keys())
    assert ["payroll" in each.read_text() for each in cached()] == [False]
