"""Edits to `auth` and to env files under `--watch`."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from mcpbridge import MCPToolset, SSEServerInfo, StreamableHttpServerInfo, TokenAuth, ToolServer, open_gateway
from tests.support.issuer import Issuer
from tests.support.processes import alive, cli, eventually
from tests.support.serving import serving
from tests.support.wire import HTTP, INITIALIZE, envelope, failed, post, text

TOOLS = """
import asyncio
from pathlib import Path
from mcpbridge import resource, tool

@tool(annotations={"readOnlyHint": True})
def look() -> str: return "seen"

@tool
def write() -> str: return "written"

async def _until_told(tag):
    here = Path(__file__).parent
    (here / f"{tag}.began").touch()
    try:
        while not (here / "go").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        (here / f"{tag}.cancelled").touch()
        raise
    return "done"

@tool
async def wait(tag: str) -> str: return await _until_told(tag)

@tool(task=True)
async def long(tag: str) -> str: return await _until_told(tag)

@resource("notes://a")
def note() -> str: return "a"
"""
WAYS = [(path, protocol) for path in ("/mcp", "/sse") for protocol in ("auto", "legacy")]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Team:
    """A watched gateway, on which ada and bob have a token each."""

    def __init__(self, served):
        self.served, self.folder = served, served.path.parent
        (self.folder / "team_tools.py").write_text(TOOLS)
        self.set_tokens(ADA="ada-first", BOB="bob-first")
        self.ada, self.bob = {"env": "ADA", "name": "ada"}, {"env": "BOB", "name": "bob"}

    def set_tokens(self, **values):
        (self.folder / "tokens.env").write_text("".join(f"{name}={value}\n" for name, value in values.items()))

    def content(self, *tokens, auth=None, **sections):
        auth = {"envFile": "tokens.env", "tokens": list(tokens), **(auth or {})}
        return {"mcpServers": {}, "local": "team_tools.py", "auth": auth, **sections}

    def write(self, *tokens, **sections):
        self.served.path.write_text(json.dumps(self.content(*tokens, **sections), indent=1))

    def start(self, **sections):
        self.write(self.ada, self.bob, **sections)
        self.url = self.served.start(watch=True).url
        return self

    def status(self, token):
        return post(f"{self.url}/mcp", "tools/list", headers=bearer(token)).status_code

    def connect(self, token, path="/mcp", protocol="auto"):
        kind = SSEServerInfo if path == "/sse" else StreamableHttpServerInfo
        return self.served.enter_context(MCPToolset(kind(self.url + path, token=token), protocol=protocol))

    def has(self, name):
        return eventually((self.folder / name).exists)


@pytest.fixture
def team(served, caplog):
    caplog.set_level(logging.INFO, "mcpbridge")
    team = Team(served)
    yield team
    (team.folder / "go").touch()


@pytest.mark.slow
def test_revoking_ends_that_callers_calls_on_every_transport_and_nobody_elses(team, caplog):
    team.start()
    with ThreadPoolExecutor(8) as pool:
        callers = {(who, n): team.connect(f"{who}-first", *way) for who in ("ada", "bob") for n, way in enumerate(WAYS)}
        calls = {key: pool.submit(each["wait"].invoke, tag=f"{key[0]}{key[1]}") for key, each in callers.items()}
        assert all(team.has(f"{who}{n}.began") for who, n in calls)
        sessions = [callers["ada", n].connection.current for n in range(4)]
        team.write(team.ada)
        for n in range(4):
            assert team.has(f"bob{n}.cancelled"), WAYS[n]
            assert calls["bob", n].exception(20) is not None
        (team.folder / "go").touch()
        assert [calls["ada", n].result(20) for n in range(4)] == ["done"] * 4
    assert [callers["ada", n].connection.current for n in range(4)] == sessions
    assert (team.status("ada-first"), team.status("bob-first")) == (200, 401)
    assert eventually(lambda: "Applied the changes to gateway.json: revoked bob." in caplog.text)
    assert not [
        each for each in caplog.records if each.levelno >= logging.ERROR and "mcpbridge.client" not in each.name
    ]


def test_a_replaced_token_loses_its_session_and_its_streams(team, caplog):
    team.start()
    opened = HTTP.post(f"{team.url}/mcp", json=INITIALIZE, headers=bearer("bob-first"))
    session = {"Mcp-Session-Id": opened.headers["mcp-session-id"]}
    params = {"_meta": envelope(), "notifications": {"toolsListChanged": True}}
    listen = {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params}
    modern = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "subscriptions/listen"}
    with (
        HTTP.stream("GET", f"{team.url}/mcp", headers=session | bearer("bob-first")) as older,
        HTTP.stream("GET", f"{team.url}/sse", headers=bearer("bob-first")) as sse,
        HTTP.stream("POST", f"{team.url}/mcp", json=listen, headers=modern | bearer("bob-first")) as newer,
    ):
        assert [each.status_code for each in (older, sse, newer)] == [200] * 3
        team.set_tokens(ADA="ada-first", BOB="bob-second")
        for stream in (older, sse, newer):
            stream.read()  # which returns only at its end
    assert (team.status("bob-first"), team.status("bob-second")) == (401, 200)
    assert eventually(lambda: "replaced a token of bob" in caplog.text)
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    assert HTTP.post(f"{team.url}/mcp", json=ping, headers=session | bearer("bob-second")).status_code == 404
    assert "bob-second" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("modern", [True, False])
def test_rights_and_revocation_hold_after_many_calls_on_one_connection(team, modern):
    team.start()
    with httpx.Client(headers={**HTTP.headers, **bearer("bob-first")}) as client:
        if not modern:
            client.headers["Mcp-Session-Id"] = client.post(f"{team.url}/mcp", json=INITIALIZE).headers["mcp-session-id"]
            client.post(f"{team.url}/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"})

        def send(method, **params):
            headers = {"MCP-Protocol-Version": "2026-07-28" if modern else "2025-11-25"}
            if modern:
                headers |= {"Mcp-Method": method} | ({"Mcp-Name": params["name"]} if params else {})
                params["_meta"] = envelope()
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return client.post(f"{team.url}/mcp", json=message, headers=headers)

        for _ in range(100):
            assert text(send("tools/call", name="write").json()) == "written"
            assert '"write"' in send("tools/list").text
        before = team.served.gateway.config
        team.write(team.ada, {**team.bob, "allow": {"tools": "*", "read_only": True}})
        assert eventually(lambda: team.served.gateway.config is not before)
        assert failed(send("tools/call", name="write").json()) and '"write"' not in send("tools/list").text
        assert text(send("tools/call", name="look").json()) == "seen"
        before = team.served.gateway.config
        team.write(team.ada)
        assert eventually(lambda: team.served.gateway.config is not before)
        assert send("tools/call", name="look").status_code == 401


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_a_caller_whose_rights_change_is_told_and_stays_connected(team, protocol):
    bob = team.start().connect("bob-first", protocol=protocol)
    assert "write" in bob
    session = bob.connection.current
    team.write(team.ada, {**team.bob, "deny": {"tools": "write"}})
    assert eventually(lambda: "write" not in bob)
    assert bob.connection.current is session


@pytest.mark.slow
def test_revoking_ends_that_callers_processes_and_tasks_and_a_rotation_does_not(team, rogue):
    team.start(mcpServers={"own": {**rogue.entry(), "per_caller": True}})
    extensions = envelope({"extensions": {"io.modelcontextprotocol/tasks": {}}})
    for who in ("ada", "bob"):
        headers = bearer(f"{who}-first")
        assert text(post(f"{team.url}/mcp", "tools/call", {"name": "own__count"}, headers).json()) == "count=1"
        call = {"name": "long", "arguments": {"tag": who}, "_meta": extensions}
        assert "taskId" in post(f"{team.url}/mcp", "tools/call", call, headers).text
        assert team.has(f"{who}.began")
    adas, bobs = rogue.events("start")[-2:]
    team.set_tokens(ADA="ada-second")
    assert team.has("bob.cancelled") and eventually(lambda: not alive(bobs))
    assert text(post(f"{team.url}/mcp", "tools/call", {"name": "own__count"}, bearer("ada-second")).json()) == "count=2"
    assert alive(adas) and not (team.folder / "ada.cancelled").exists()


@pytest.mark.slow
def test_a_task_ends_when_its_tool_is_closed_to_its_caller(team):
    team.start()
    extensions = envelope({"extensions": {"io.modelcontextprotocol/tasks": {}}})
    for who in ("ada", "bob"):
        call = {"name": "long", "arguments": {"tag": who}, "_meta": extensions}
        assert "taskId" in post(f"{team.url}/mcp", "tools/call", call, bearer(f"{who}-first")).text
        assert team.has(f"{who}.began")
    team.write({**team.ada, "deny": {"tools": "write"}}, {**team.bob, "allow": {"tools": "*", "read_only": True}})
    assert team.has("bob.cancelled") and not (team.folder / "ada.cancelled").exists()


@pytest.mark.slow
def test_one_subject_of_an_issuer_is_revoked_while_the_issuer_is_down(team):
    with Issuer() as issuer, ThreadPoolExecutor() as pool:
        jwt = {"issuer": issuer.url, "audience": "urn:team"}
        team.start(auth={"jwt": jwt})
        tokens = {who: issuer.token("urn:team", sub=who) for who in ("eve", "joe")}
        calls = {who: pool.submit(team.connect(token)["wait"].invoke, tag=who) for who, token in tokens.items()}
        assert team.has("eve.began") and team.has("joe.began")
        issuer.down = True
        team.write(team.ada, auth={"jwt": {**jwt, "revoked": "eve"}})
        assert team.has("eve.cancelled")
        (team.folder / "go").touch()
        assert calls["joe"].result(20) == "done"
        assert "revoked" in str(calls["eve"].exception(20))
        assert (team.status(tokens["eve"]), team.status(tokens["joe"])) == (401, 200)


@pytest.mark.parametrize("fault", ["server", "auth", "syntax"])
def test_a_broken_edit_still_revokes_and_grants_nothing(team, caplog, fault):
    team.set_tokens(ADA="ada-first", BOB="bob-first", EVE="eve-first")
    team.start()
    mended = team.content(team.ada, {"env": "EVE"})
    broken = {
        "server": json.dumps({**mended, "mcpServers": {"a": {"args": 1}}}),
        "auth": json.dumps(team.content({**team.ada, "alow": {}}, {"env": "EVE"})),
        "syntax": json.dumps(mended) + "}\n// BOB has left",
    }
    team.served.path.write_text(broken[fault])
    assert eventually(lambda: "Applied all the same: revoked bob" in caplog.text)
    assert [team.status(f"{who}-first") for who in ("ada", "bob", "eve")] == [200, 401, 401]
    team.served.path.unlink()
    assert eventually(lambda: "No token is revoked" in caplog.text) and team.status("bob-first") == 401
    team.served.path.write_text(json.dumps(mended))
    assert eventually(lambda: team.status("eve-first") == 200)


@pytest.mark.slow
def test_nothing_opens_the_gateway_or_locks_everyone_out_by_accident(team, caplog):
    team.start()
    without = {"mcpServers": {}, "local": "team_tools.py"}
    accidents = [
        (lambda: team.served.path.write_text(json.dumps(without)), "auth is gone"),
        (lambda: team.served.path.write_text(json.dumps({**without, "auth": None})), "auth is gone"),
        (lambda: team.served.path.write_text(""), "auth is gone"),
        (lambda: (team.write(team.ada, team.bob), (team.folder / "tokens.env").unlink()), "there is no file"),
    ]
    for make, said in accidents:
        caplog.clear()
        make()
        assert eventually(lambda: "No token is revoked" in caplog.text) and said in caplog.text
        assert [team.status(token) for token in ("ada-first", "bob-first", "stranger")] == [200, 200, 401]


@pytest.mark.slow
def test_the_last_token_can_be_revoked_and_two_callers_never_share_one(team, caplog):
    team.start().set_tokens(ADA="the-same", BOB="the-same")
    assert eventually(lambda: team.status("ada-first") == 401)
    assert team.status("the-same") == 401 and "ADA holds the same token as BOB" in caplog.text
    team.set_tokens(ADA="ada-second")
    assert eventually(lambda: team.status("ada-second") == 200)
    team.write()
    assert eventually(lambda: team.status("ada-second") == 401)
    assert post(f"{team.url}/mcp", "tools/list").status_code == 401


@pytest.mark.slow
def test_auth_that_is_added_shuts_out_those_who_were_in(team):
    team.url = team.served.start({}, watch=True, local="team_tools.py").url
    with HTTP.stream("GET", f"{team.url}/sse") as stream:
        team.write(team.ada)
        stream.read()
    assert (team.status("ada-first"), post(f"{team.url}/mcp", "tools/list").status_code) == (200, 401)
    team.write(team.bob)
    assert eventually(lambda: team.status("ada-first") == 401)


@pytest.mark.slow
def test_the_tokens_of_flags_outlast_the_configs(team, monkeypatch):
    monkeypatch.setenv("FLAG", "flag-first")
    team.write(team.ada)
    gateway = open_gateway(team.served.path, watch=True)
    with serving(ToolServer(gateway.tools, auth=[TokenAuth("FLAG"), *gateway.auth])) as team.url:
        team.served.write({})
        assert eventually(lambda: team.status("ada-first") == 401)
        assert team.status("flag-first") == 200


@pytest.mark.slow
def test_a_rotation_with_two_tokens_side_by_side_cuts_no_call(team, caplog):
    team.set_tokens(ADA="ada-first", BOB="bob-first", NEXT="ada-second")
    team.start().write(team.ada, following := {**team.ada, "env": "NEXT"})
    assert eventually(lambda: "added a token for ada" in caplog.text)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(team.connect("ada-second", protocol="legacy")["wait"].invoke, tag="ada")
        assert team.has("ada.began") and team.status("ada-first") == 200
        team.write(following)
        assert eventually(lambda: "revoked a token of ada" in caplog.text)
        (team.folder / "go").touch()
        assert (call.result(20), team.status("ada-first")) == ("done", 401)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_a_caller_hears_no_more_of_a_resource_that_is_now_denied(team, caplog, protocol):
    team.start()
    (note,) = [each for each in team.served.gateway.tools.loaded() if getattr(each, "uri", "") == "notes://a"]
    heard = {"ada": [], "bob": []}
    for who, updates in heard.items():
        team.connect(f"{who}-first", protocol=protocol).subscribe("notes://a", updates.append)
    assert eventually(lambda: note.notify_updated() or all(heard.values()))
    team.write(team.ada, {**team.bob, "deny": {"resources": "notes://*"}})
    assert eventually(lambda: "changed the rights of bob" in caplog.text)
    counts = {who: len(updates) for who, updates in heard.items()}
    assert eventually(lambda: note.notify_updated() or len(heard["ada"]) > counts["ada"] + 3)
    assert len(heard["bob"]) <= counts["bob"] + 1  # one may have been on its way


def test_a_token_whose_line_was_deleted_does_not_stop_the_next_start(team, caplog):
    team.set_tokens(ADA="ada-first")
    assert team.start().status("ada-first") == 200 and "BOB admits nobody" in caplog.text


@pytest.mark.slow
def test_require_auth_keeps_a_config_without_it_from_starting(served):
    served.write({})
    done = cli("serve", served.path, "--transport", "http", "--port", "0", "--require-auth")
    assert done.returncode != 0 and "no caller would be checked" in done.stderr


def test_the_log_names_each_guard_that_went(team, rogue, caplog):
    team.bob |= {"allow": {"tools": "*", "read_only": True}, "deny": {"tools": "hr__*"}}
    entry = {**rogue.entry(), "env": {"COLOUR": "a-value-to-keep"}}
    rules = {"tools": "wait", "require": ["tag == 'a'", "tag != 'b'"]}
    guarded = {**entry, "read_only": True, "exclude": "drop"}
    team.start(mcpServers={"db": guarded}, middleware=[{"approval": {"tools": "write"}}, {"rules": rules}])
    bob = {"env": "BOB", "name": "bob", "allow": {"tools": "*"}}
    team.write(team.ada, bob, mcpServers={"db": entry}, middleware=[{"rules": {**rules, "require": "tag != 'b'"}}])
    assert eventually(lambda: "removed a guard" in caplog.text)
    (warning,) = [each.getMessage() for each in caplog.records if "removed a guard" in each.getMessage()]
    assert warning.removeprefix("gateway.json: the edit removed a guard: ").removesuffix(".").split("; ") == [
        "read_only of server db",
        "exclude 'drop' of server db",
        "middleware approval (write)",
        "rule \"tag == 'a'\"",
        "deny.tools 'hr__*' for bob",
        "read_only for bob",
    ]
    assert "changed exclude, read_only of server db" in caplog.text and "a-value-to-keep" not in caplog.text


@pytest.mark.slow
def test_a_file_that_is_written_slowly_is_never_served_in_part(served, monkeypatch, caplog):
    monkeypatch.setattr("mcpbridge.gateway.watch.POLL_SECONDS", 0.2)
    caplog.set_level(logging.INFO, "mcpbridge")
    served.path = served.path.with_suffix(".yaml")
    first, second = "mcpServers: {}\n", "middleware: [approval]\n"
    served.path.write_text(first + second)
    served.start(watch=True)
    with served.path.open("w") as file:
        print(first, file=file, flush=True)
        time.sleep(1.2)  # longer than the wait for an ordinary edit
        file.write(second.replace("]", ", timeout]"))
    assert eventually(lambda: "added middleware timeout" in caplog.text)
    assert "removed" not in caplog.text


@pytest.mark.slow
def test_a_server_restarts_for_a_new_value_in_its_env_file_and_the_others_do_not(served, rogue, tmp_path):
    (env := tmp_path / "a.env").write_text("COLOUR=red\n")
    served.start({"a": {**rogue.entry(), "envFile": "a.env"}, "b": rogue.entry()}, watch=True)
    assert (text(served.call("a__env", name="COLOUR")), text(served.call("b__count"))) == ("red", "count=1")
    env.write_text("COLOUR=blue\n")
    assert eventually(lambda: text(served.call("a__env", name="COLOUR")) == "blue")
    assert text(served.call("b__count")) == "count=2"
