"""A config with callers, where nobody is verified: in commands, on stdio and in Python."""

import json

import pytest

from mcpbridge import (
    Caller,
    ConfigError,
    ToolConnectionError,
    check_lock,
    diagnose,
    from_dict,
    load_toolset,
    lock_config,
)
from mcpbridge.config.reader import read_config
from mcpbridge.desktop.bundles.pack import pack
from mcpbridge.desktop.ejecting import eject_servers
from mcpbridge.desktop.install import install
from mcpbridge.desktop.servers import add_server
from tests.support.processes import CLI, ROOT, cli
from tests.support.wire import Wire, text

KEY = {"KEY": "${caller:KEY}"}


@pytest.fixture
def config(team):
    team.tokens.reverse()  # so that the first lacks the variable
    team.write({"own": team.program(env=KEY), "plain": team.program(per_caller=True)})
    return team.path


def test_lock_and_doctor_list_as_the_first_who_can_or_as_told(config):
    locked = lock_config(config)
    assert (locked.tools, locked.callers) == ({"own": 5, "plain": 5}, {"own": "bob"})
    own, plain = diagnose(config, caller="ada").servers
    assert (own.caller, own.tools, plain.status, plain.tools) == ("ada", 5, "ok", 5)
    assert [each.message.partition(".")[0] for each in own.findings] == ["No KEY for: guest"]
    (config.parent / "people" / "bob.env").unlink()
    assert "bob.env, does not exist" in diagnose(config).servers[0].findings[0].message
    with pytest.raises(ConfigError, match=r"no caller named 'adda'\. Did you mean 'ada'"):
        check_lock(config, caller="adda")


def test_doctor_tells_when_there_is_nobody_to_list_as(team):
    jwt = {"issuer": "https://issuer.example", "audience": "gateway", "envFolder": "people"}
    for auth, status, advice in ((None, "broken", "no auth"), ({"jwt": jwt}, "warning", "--as NAME")):
        team.write({"own": team.program(env=KEY)}, auth=auth)
        report = diagnose(team.path).servers[-1]
        assert (report.status, advice in report.findings[0].message) == (status, True)
    assert diagnose(team.path, caller="ada").servers[0].tools == 5


@pytest.mark.slow
def test_a_listing_may_borrow_a_caller_and_a_call_never_does(config):
    listed = cli("list", config)
    assert "own__about" in listed.stdout and "own is listed as bob" in listed.stderr
    refused = cli("call", config, "own__about")
    assert (refused.returncode, "--as NAME" in refused.stderr) == (1, True)
    assert json.loads(cli("call", config, "own__about", "--as", "ada").stdout)["env"]["KEY"] == "ada.first-secret"


@pytest.mark.slow
def test_on_stdio_there_is_one_user(config):
    with Wire([*CLI, "serve", config, "--as", "ada"], capabilities={"sampling": {}}) as wire:
        about = json.loads(text(wire.call("own__about")))
        assert (about["env"]["KEY"], about["capabilities"]) == ("ada.first-secret", {"sampling": {}})
    with Wire([*CLI, "serve", config]) as wire:
        assert "pid" in text(wire.call("plain__about"))
        assert "own__about" not in wire.tools()
        assert "--as NAME" in wire.stderr


def test_in_python_a_caller_brings_their_file_and_the_saved_form_holds_no_value(team, config):
    ada = Caller("ada", env_file=str(team.folder / "people" / "ada.env"))
    saved = load_toolset(config).to_dict()
    with from_dict(saved) as toolset:
        with pytest.raises(ToolConnectionError, match="no caller is named"):
            list(toolset)
        view = toolset.for_caller(ada)
        assert json.loads(view["own__about"].invoke())["env"]["KEY"] == "ada.first-secret"
        assert toolset.to_dict() == saved
        with pytest.raises(ToolConnectionError, match="needs their own KEY"):
            toolset.for_caller(Caller("ada"))["own__about"].invoke()


def test_a_desktop_client_is_not_given_an_entry_that_needs_a_caller_in_silence(config, tmp_path):
    options = {"config_path": tmp_path / "cursor.json", "dry_run": True}
    assert "own takes values from each caller" in install("cursor", config, check=False, **options).warnings[0]
    assert "own cannot go back: it takes values" in eject_servers("cursor", config, **options).notes[0]
    with pytest.raises(ConfigError, match="a bundle has one user"):
        pack(config, output=tmp_path / "team.mcpb")


def test_a_guard_that_add_or_pack_cannot_keep_is_named(team, tmp_path):
    rules = {"rules": {"require": "repo == 'a'", "roles": "writer"}}
    tracker = {"url": "https://tracker.example/mcp"}
    team.write({"tracker": {**tracker, "per_caller": True, "relay_roots": False}}, middleware=[rules])
    (note,) = add_server(team.path, "tracker", tracker, check=False, force=True, dry_run=True).notes
    assert "had per_caller, relay_roots, which this one has not" in note
    assert any("a bundle's user has no role" in each for each in pack(team.path, output=tmp_path / "a.mcpb").notes)


def test_the_stored_forms_open():
    samples = ROOT / "tests" / "samples"
    config = read_config(samples / "v1.team.yaml")
    assert [each.taken_from_callers for each in config.enabled.values()] == [["TRACKER_TOKEN", "caller.name"], []]
    tracker, browser = from_dict(json.loads((samples / "v1.team.descriptor.json").read_text())).sources.values()
    assert (tracker.taken_from_callers, browser.per_caller, browser.max_connections) == (
        ["TRACKER_TOKEN", "caller.name"],
        True,
        10,
    )
