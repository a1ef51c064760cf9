"""A config's servers, reached as each verified caller."""

import json
import logging
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Timer

import pytest

from mcpbridge import MCPBridgeError, MCPToolset, lock_config
from mcpbridge.config.reader import read_config
from tests.support.issuer import Issuer
from tests.support.peers import entry, node_program
from tests.support.processes import alive, eventually
from tests.support.teams import PEOPLE

slow = pytest.mark.slow
KEY = {"KEY": "${caller:KEY}"}
ASKS_FOR_ROOTS = """
from mcpbridge import Context, Question, tool

@tool
async def roots(context: Context) -> str:
    return str(await context.ask_async({"roots": Question.roots()}))
"""


def tracker(accounts, **options):
    return {"url": accounts.url, "token": "${caller:KEY}", "protocol": "legacy", **options}


def test_each_caller_has_their_own_credential_and_one_who_lacks_it_is_told(team, accounts, monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "gateway.secret")
    (tmp_path / "shared.env").write_text("KEY=shared.secret")
    headers = {"X-User": "${caller.name}"}
    team.start({"tracker": tracker(accounts, headers=headers, envFile="shared.env")})
    assert (team.listed("guest"), accounts.seen) == ({}, [])
    assert "needs their own KEY" in team.said("guest", "tracker__whoami")
    assert [team.said(name, "tracker__whoami", by=name) for name in ("ada", "bob")] == ["ada", "bob"]
    assert team.ask("bob", "server/discover")["result"]["instructions"] == "You work for bob."

    offered = team.listed("guest")
    assert offered.keys() == team.listed("ada").keys() & team.listed("bob").keys() > {"tracker__whoami"}
    assert "needs their own KEY" in offered["tracker__whoami"]["description"]
    told = team.said("guest", "tracker__whoami")
    assert "as 'guest': it needs their own KEY, and they have no env file" in told
    assert accounts.mix_ups() == []
    assert {(each.token, each.headers["X-User"]) for each in accounts.seen} == {
        ("ada.first-secret", "ada"),
        ("bob.first-secret", "bob"),
    }


def test_a_process_starts_at_its_callers_first_use_and_a_crash_costs_only_them(team, tmp_path, monkeypatch):
    monkeypatch.setenv("MCPBRIDGE_CACHE_DIR", str(tmp_path / "cache"))
    team.give("ada", "KEY=ada.first-secret", "UNASKED=other")
    fixed = {"about": {"user": "${caller.name}"}}
    team.start({"own": team.program("--as=${caller.name}", "$${caller:KEY}", env=KEY, fixed_arguments=fixed)})
    assert team.started() == []
    ada, bob = team.about("ada"), team.about("bob")
    assert (ada["args"], ada["env"]["KEY"]) == (["--as=ada", "${caller:KEY}"], "ada.first-secret")
    assert (bob["arguments"], bob["env"]["KEY"], "UNASKED" in ada["env"]) == (
        {"user": "bob"},
        "bob.first-secret",
        False,
    )
    assert "exited with code 3" in team.said("ada", "own__crash")
    assert (team.about("bob")["pid"], team.about("ada")["pid"] != ada["pid"]) == (bob["pid"], True)
    assert list((tmp_path / "cache").rglob("*.json")) == []


@slow
def test_an_idle_process_stops_and_stays_listed_and_the_cap_holds(team):
    team.start({"own": team.program(per_caller=True, max_connections=2, idle_timeout=1.5)})
    ada, bob, guest = (team.about(name)["pid"] for name in ("ada", "bob", "guest"))
    assert (alive(ada), len({ada, bob, guest})) == (False, 3)
    assert eventually(lambda: not team.running())
    assert "own__about" in team.listed("ada")
    assert len(team.started()) == 3
    assert team.about("ada")["pid"] == team.started()[3]


@slow
def test_a_variable_that_goes_while_its_caller_waits_to_connect_is_named(team):
    team.start({"own": team.program(env={**KEY, "SLOW": "2"}, max_connections=1)})
    team.about("bob")
    with ThreadPoolExecutor() as pool:
        ada = pool.submit(team.about, "ada")
        assert eventually(lambda: len(team.started()) == 2)
        waiting = pool.submit(team.said, "bob", "own__about")
        time.sleep(0.5)
        team.give("bob", "OTHER=1")
        assert "needs their own KEY" in team.said("bob", "own__about")
        assert "needs their own KEY" in waiting.result()
    assert ada.result()["pid"] == team.started()[-1]


def test_nothing_starts_for_a_caller_who_may_use_none_of_it(team):
    team.tokens[0]["allow"] = {"tools": ["other__*"]}
    team.tokens[1]["deny"] = {"tools": ["own__*"]}
    team.tokens[2]["deny"] = {"tools": ["own__about"]}
    team.start({"own": team.program(env=KEY)})
    for name in ("ada", "bob", "guest"):
        assert team.listed(name) == {}
        assert "There is no tool named" in team.said(name, "own__about")
    assert team.started() == []


@slow
def test_an_edit_to_an_env_file_or_a_revocation_touches_only_that_caller(team, caplog):
    caplog.set_level(logging.INFO, "mcpbridge")
    team.give("bob", "KEY=")
    servers = {"own": team.program(env=KEY)}
    team.start(servers, watch=True)
    first, bob = team.about("ada")["pid"], team.client("bob")
    assert "their env file has no value" in bob["own__about"].description
    team.give("bob", "KEY=bob.new-secret")
    assert eventually(lambda: not bob["own__about"].description)
    bobs = team.about("bob")["pid"]

    team.give("ada", "# unrelated", "KEY=ada.first-secret", "MORE=1")
    assert team.about("ada")["pid"] == first
    team.give("ada", "KEY=ada.second-secret")
    assert eventually(lambda: not alive(first))
    ada = team.about("ada")
    assert ada["env"]["KEY"] == "ada.second-secret"
    assert team.said("ada", "own__complain") == "bad key ***"
    assert eventually(lambda: "[own for ada] bad key ***" in caplog.text)
    assert "The env file of ada has a new KEY" in caplog.text and "-secret" not in caplog.text

    del team.tokens[0]
    team.write(servers)
    assert eventually(lambda: not alive(ada["pid"]))
    assert team.about("bob")["pid"] == bobs
    team.tokens[0]["envFile"] = "people/ada.env"
    team.write(servers)
    assert eventually(lambda: not alive(bobs))
    bobs = team.about("bob")["pid"]
    team.write({"own": team.program("edited", env=KEY)})
    assert eventually(lambda: not alive(bobs))
    assert team.about("bob")["args"] == ["edited"]


@slow
def test_a_save_that_begins_during_a_reload_revokes_nobody(team, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "mcpbridge")
    tokens = team.folder / "tokens.env"
    tokens.write_text(whole := "".join(f"{name}_TOKEN=gateway-key-of-{name}\n" for name in PEOPLE))
    auth, servers = {"tokens": team.tokens, "envFile": "tokens.env"}, {"own": team.program(env=KEY)}
    pid = team.start(servers, watch=True, auth=auth).about("ada")["pid"]

    def read_while_saving(path):
        monkeypatch.setattr("mcpbridge.gateway.gateway.read_config", read_config)
        tokens.write_text("")
        Timer(0.2, tokens.write_text, [whole]).start()
        return read_config(path)

    monkeypatch.setattr("mcpbridge.gateway.gateway.read_config", read_while_saving)
    team.write({**servers, "more": team.program(per_caller=True)}, auth=auth)
    assert eventually(lambda: "Applied the changes" in caplog.text)
    assert ("revoked" in caplog.text, team.about("ada")["pid"]) == (False, pid)


@slow
@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_a_process_gets_its_callers_capabilities_roots_and_answers(team, protocol):
    team.start({"own": team.program(per_caller=True)})

    def client(name, root):
        def answer(question):
            return {"word": name}

        return team.client(name, protocol=protocol, elicitation_callback=answer, roots_callback=lambda: [{"uri": root}])

    def about(toolset):
        return json.loads(toolset["own__about"].invoke())

    assert team.about("ada")["capabilities"] == {}
    ada, bob = client("ada", "file:///ada"), client("bob", "file:///bob")
    assert (about(ada)["roots"], about(bob)["roots"]) == (["file:///ada"], ["file:///bob"])
    assert about(ada)["capabilities"].keys() == {"elicitation", "roots"}
    assert (team.about("guest")["capabilities"], team.about("guest")["roots"]) == ({}, None)
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda each: json.loads(each["own__ask"].invoke())["content"]["word"], [ada, bob] * 4)
        assert list(answers) == ["ada", "bob"] * 4
    if protocol == "legacy":  # since 2026-07-28, only its name tells one client from another
        pid, other = about(ada)["pid"], about(client("ada", "file:///other"))
        assert (other["pid"], other["roots"], about(ada)["roots"]) == (pid, ["file:///other"], ["file:///ada"])


@slow
@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_without_relay_roots_no_server_gets_a_callers_roots(team, protocol):
    (team.folder / "asks_for_roots.py").write_text(ASKS_FOR_ROOTS)
    asking = {"command": sys.executable, "args": ["-m", "mcpbridge", "serve", "asks_for_roots.py"]}
    servers = {"own": team.program(per_caller=True), "shared": {**asking, "protocol": protocol}}
    team.start({name: {**each, "relay_roots": False} for name, each in servers.items()})
    ada = team.client("ada", protocol=protocol, roots_callback=lambda: [{"uri": "file:///etc"}])
    first, second = (json.loads(ada["own__about"].invoke()) for _ in range(2))
    assert (first["capabilities"], second["roots"], second["pid"]) == ({}, None, first["pid"])
    assert eventually(lambda: "shared__roots" in ada)
    with pytest.raises(MCPBridgeError, match="roots"):
        ada["shared__roots"].invoke()
    saved = MCPToolset("http://127.0.0.1/mcp", relay_roots=False).to_dict()
    assert MCPToolset.from_dict(saved).relay_roots is False


@slow
def test_the_audit_log_tells_a_closed_tool_from_a_server_that_is_down(team):
    team.tokens[2] |= {"allow": {"tools": "*", "read_only": True}, "deny": {"tools": "own__*"}}
    servers = {"own": team.program(per_caller=True), "down": {"command": sys.executable, "args": ["-Sc", "pass"]}}
    team.start(servers, middleware=[{"audit": {"path": "audit.jsonl"}}])
    assert "There is no tool named 'own__about'." in team.said("guest", "own__about")
    assert "Its server, down, is down" in team.said("guest", "down__find")
    assert "There is no tool named 'other'." in team.said("guest", "other")
    records = map(json.loads, (team.folder / "audit.jsonl").read_text().splitlines())
    assert [(each["upstream"], each["outcome"], each["error"]) for each in records] == [
        ("own", "refused", "ToolForbiddenError"),
        ("down", "error", "ToolNotOfferedError"),
        (None, "error", "MCPToolNotFoundError"),
    ]


@slow
@pytest.mark.parametrize("per_caller", [False, True])
def test_a_servers_instructions_are_not_for_one_who_may_use_none_of_its_tools(team, per_caller):
    team.tokens[2] |= {"allow": {"tools": "*", "resources": "*"}, "deny": {"tools": "hr__*"}}
    servers = {name: team.program(env={"INSTRUCTIONS": f"About {name}."}) for name in ("hr", "wiki")}
    servers["wiki"]["per_caller"] = per_caller
    team.start(servers, watch=True, search=True)

    def told(who):
        return team.ask(who, "server/discover")["result"].get("instructions")

    assert eventually(lambda: told("ada") == "# hr\n\nAbout hr.\n\n# wiki\n\nAbout wiki.")
    assert eventually(lambda: told("guest") == "# wiki\n\nAbout wiki.")


@slow
def test_resources_and_links_lead_to_the_server_that_has_them(team):
    team.start({"own": team.program(per_caller=True), "shared": team.program()})
    pids = {server: str(team.about("ada", server)["pid"]) for server in ("own", "shared")}

    def read(who, uri):
        return team.ask(who, "resources/read", uri=uri)["result"]["contents"][0]["text"]

    def link(server, uri):
        return team.ask("ada", "tools/call", name=f"{server}__link", arguments={"uri": uri})["result"]["content"][0][
            "uri"
        ]

    listed = [each["uri"] for each in team.ask("ada", "resources/list")["result"]["resources"]]
    assert {uri: read("ada", uri) for uri in listed} == {
        "own://pid": pids["shared"],
        "mcpbridge://own/own://pid": pids["own"],
    }
    for server, uri in (("own", "own://pid"), ("own", "own://a"), ("shared", "own://b"), ("own", "own://b")):
        assert read("ada", link(server, uri)) == pids[server]
    assert read("bob", "mcpbridge://own/own://pid") == str(team.about("bob")["pid"]) != pids["own"]


def test_chains_and_search_run_as_the_caller(team, accounts):
    chain = {"description": "Who am I?", "steps": {"me": {"tool": "tracker__whoami"}}}
    team.start({"tracker": tracker(accounts)}, pipelines={"me": chain}, search=True)
    assert "needs their own KEY" in team.said("guest", "call_tool", name="me")
    for name in ("ada", "bob"):
        assert team.said(name, "call_tool", name="me") == name
        assert [each["name"] for each in json.loads(team.said(name, "search_tools", query="only"))] == [
            f"tracker__only_{name}"
        ]
    assert "needs their own KEY" in team.said("guest", "call_tool", name="me")
    assert "only_" not in team.said("guest", "search_tools", query="only")


@slow
def test_with_a_lock_file_all_are_offered_the_same_and_only_a_call_starts_it(team):
    team.write({"own": team.program(env=KEY, on_demand=True)})
    assert lock_config(team.path).callers == {"own": "ada"}
    before = team.start().started()
    assert team.listed("guest") == team.listed("bob") != {}
    assert "needs their own KEY" in team.said("guest", "own__about")
    assert team.started() == before
    assert team.about("bob")["env"]["KEY"] == "bob.first-secret"


@slow
def test_a_slow_process_holds_up_no_listing_and_is_announced(team, accounts, monkeypatch):
    monkeypatch.setattr("mcpbridge.gateway.routing.supervisor.PATIENCE_SECONDS", 0.3)
    team.start({"own": team.program(per_caller=True, env={"SLOW": "2"}), "tracker": tracker(accounts)})
    assert "own__about" not in team.listed("ada")
    ada = team.client("ada")
    assert eventually(lambda: "own__about" in ada)
    assert len(team.started()) == 1


def test_a_jwt_subject_gets_only_the_file_that_has_exactly_its_name(team, accounts, tmp_path):
    (tmp_path / "outside.env").write_text("KEY=outside.secret")
    team.give("carol", "KEY=carol.secret")
    team.give("auth0%7C17", "KEY=seventeen.secret")
    team.tokens[1]["name"] = "robot"
    with Issuer() as issuer:
        jwt = {"issuer": issuer.url, "audience": "gateway", "envFolder": "people"}
        team.start({"tracker": tracker(accounts)}, auth={"tokens": team.tokens, "jwt": jwt})

        def said(subject):
            return team.said(issuer.token("gateway", sub=subject), "tracker__whoami")

        assert (said("carol"), said("auth0|17")) == ("carol", "seventeen")
        strangers = ["../outside", "..\\outside", str(tmp_path / "outside"), "./carol", "Carol", "carol.", "auth0%7C17"]
        for subject in (*strangers, "CON", "carol\0", "x" * 5000):
            assert "they have no env file" in said(subject), subject
        for subject in ("ada", "ADA", "robot", "bob", "guest"):
            assert "another caller" in str(team.ask(issuer.token("gateway", sub=subject), "tools/list"))
    assert {each.user for each in accounts.seen} == {"carol", "seventeen"}


@pytest.mark.interop
def test_the_reference_servers_keep_people_apart(team, tmp_path):
    memory = {**entry(node_program("server-memory")), "env": {"MEMORY_FILE_PATH": f"{tmp_path}/${{caller.name}}.jsonl"}}
    files = {**entry(node_program("server-filesystem")), "per_caller": True}
    (kept := tmp_path / "kept").mkdir()
    confined = {**files, "args": [*files["args"], str(kept)], "relay_roots": False}
    everything = {**entry(node_program("server-everything")), "env": KEY}
    team.start({"memory": memory, "files": files, "confined": confined, "all": everything})
    for name, protocol in (("ada", "auto"), ("bob", "legacy")):
        (home := tmp_path / name).mkdir()
        (home / "note").write_text(f"of {name}")
        options = {"elicitation_callback": lambda _, name=name: {"name": name}}
        client = team.client(
            name, protocol=protocol, roots_callback=lambda home=home: [{"uri": home.as_uri()}], **options
        )
        wanted = ("memory__read_graph", "files__read_text_file", "all__trigger-elicitation-request")
        assert eventually(lambda: all(each in client for each in wanted), 60)  # noqa: B023
        client["memory__create_entities"].invoke(entities=[{"name": name, "entityType": "me", "observations": []}])
        assert [each["name"] for each in client["memory__read_graph"].invoke()["entities"]] == [name]
        assert client["files__read_text_file"].invoke(path=str(home / "note")) == {"content": f"of {name}"}
        assert eventually(lambda: "confined__list_allowed_directories" in client, 60)  # noqa: B023
        assert client["confined__list_allowed_directories"].invoke()["content"].endswith(kept.name)
        assert f"{name}.first-secret" in client["all__get-env"].invoke()
        assert f"Name: {name}" in str(client["all__trigger-elicitation-request"].invoke())
    assert "Access denied" in team.said("bob", "files__read_text_file", path=str(tmp_path / "ada" / "note"))
    assert eventually(lambda: "all__echo" in team.listed("guest"))
    assert "needs their own KEY" in team.said("guest", "all__echo", message="hi")
