"""servers/tracker.py, tested in memory as its author would."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from mcpbridge import MCPConnectionError, MCPToolset, ResourceNotFoundError, ToolInvocationError
from servers import tracker
from tests.support.processes import CLI, ROOT, run
from tests.support.serving import serving
from tests.support.wire import post, text


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_DB", str(tmp_path / "tracker.db"))
    with closing(tracker.connect()) as db:
        yield db


def client(name, **options):
    return MCPToolset(tracker.server, token=tracker.make_key(name), **options)


def test_issues_are_opened_listed_and_closed_under_their_authors_name():
    steps = []
    with client("ada", progress_callback=lambda done, total, _: steps.append((done, total))) as tools:
        assert tools["add_issues"].invoke(titles=["Crash", "Typo"]) == [1, 2]
        assert tools["close_issue"].invoke(id=2) == "Closed issue 2."
        (left,) = tools["list_issues"].invoke()
    assert (left["title"], left["author"], steps) == ("Crash", "ada", [(1, 2), (2, 2)])


def test_each_session_has_its_own_project():
    with client("ada") as ada, client("bob") as bob:
        ada["use_project"].invoke(name="engine")
        ada["add_issues"].invoke(titles=["Stalls"])
        assert (len(ada["list_issues"].invoke()), bob["list_issues"].invoke()) == (1, [])
        bob["use_project"].invoke(name="engine")
        assert len(bob["list_issues"].invoke()) == 1


def test_the_resource_and_the_prompt_read_the_database():
    with client("ada") as tools:
        tools["add_issues"].invoke(titles=["Crash"])
        assert json.loads(tools.read_resource("issues://1")[0].text)["title"] == "Crash"
        assert tools.get_prompt("triage", {"project": "inbox"}).messages[0].content.text.endswith("\n1. Crash")
        with pytest.raises(ResourceNotFoundError, match="There is no issue 9"):
            tools.read_resource("issues://9")


def test_a_wrong_key_is_refused():
    with pytest.raises(MCPConnectionError, match="not one that this server accepts"):
        MCPToolset(tracker.server, token="guessed-key").warm_up()


def test_a_caller_reads_the_errors_that_are_meant_for_them_and_no_others(database, caplog):
    with client("ada") as tools:
        with pytest.raises(ToolInvocationError, match="There is no issue 9"):
            tools["close_issue"].invoke(id=9)
        database.execute("DROP TABLE issues")
        with pytest.raises(ToolInvocationError, match="internal error") as raised:
            tools["list_issues"].invoke()
    assert "table" not in str(raised.value)
    assert sqlite3.OperationalError.__name__ in caplog.text


def test_over_http_a_key_is_needed_and_stops_working_when_it_is_deleted(database):
    key = {"Authorization": f"Bearer {tracker.make_key('ada')}"}
    closing_one = {"name": "close_issue", "arguments": {"id": 9}}
    with serving(tracker.server) as url:
        assert post(f"{url}/mcp", "tools/call", closing_one).status_code == 401
        for _ in range(2):  # the second takes the fast path
            assert text(post(f"{url}/mcp", "tools/call", closing_one, key).json()) == "There is no issue 9."
        database.execute("DELETE FROM keys")
        assert post(f"{url}/mcp", "tools/call", closing_one, key).status_code == 401


@pytest.mark.slow
def test_the_commands_use_its_lifespan(database):
    file = ROOT / "servers" / "tracker.py"
    assert len(run(sys.executable, file, "ada").stdout) > 40
    assert json.loads(run(*CLI, "call", file, "add_issues", 'titles=["Crash"]').stdout) == [1]
    assert json.loads(run(*CLI, "read", file, "issues://1").stdout)["title"] == "Crash"
    assert "1. Crash" in run(*CLI, "prompt", file, "triage", "project=inbox").stdout
    assert "triage" in run(*CLI, "list", file).stdout
    assert run(*CLI, "doctor", file).returncode == 0
    database.execute("CREATE TRIGGER broken BEFORE INSERT ON issues BEGIN SELECT RAISE(FAIL, 'disk full'); END")
    log = run(*CLI, "call", file, "add_issues", 'titles=["Typo"]').stderr
    assert "Traceback" in log and "disk full" in log and "disk full" not in log.splitlines()[-1]
