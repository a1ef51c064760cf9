"""What an operator learns of a server over HTTP, from its audit log and from /metrics."""

import json
import re
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from mcpbridge import Audit, JWTAuth, Limits, MCPToolset, StreamableHttpServerInfo, TokenAuth, Tool, ToolServer, tool
from mcpbridge.invoker.recording import meter
from mcpbridge.server.monitoring import strangers
from tests.support.gateways import served  # noqa: F401
from tests.support.issuer import Issuer
from tests.support.processes import CLI, eventually, free_port, listener
from tests.support.serving import serving
from tests.support.wire import HTTP, post

LEAD, GUEST = "lead-token-" + "a" * 24, "guest-token-" + "b" * 24


@tool
def echo(text: str = "") -> str:
    return text


@tool
def payroll() -> str:
    return ""


@pytest.fixture
def auth(monkeypatch):
    monkeypatch.setenv("LEAD", LEAD)
    monkeypatch.setenv("GUEST", GUEST)
    return [TokenAuth("LEAD", name="lead"), TokenAuth("GUEST", name="guest", allow={"tools": ["echo"]})]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def call(url, token, name, **arguments):
    return post(f"{url}/mcp", "tools/call", {"name": name, "arguments": arguments}, bearer(token))


def scrape(url, token=None):
    """Each sample's value, by its name and then the values of its labels in the order of their names."""
    families = text_string_to_metric_families(HTTP.get(f"{url}/metrics", headers=bearer(token)).text)
    samples = [sample for family in families for sample in family.samples]
    return {(each.name, *(each.labels[name] for name in sorted(each.labels))): each.value for each in samples}


def test_whoever_is_turned_away_is_recorded_with_the_reason(auth, log):
    with serving([echo, payroll], auth=auth, middlewares=[Audit(log)], limits=Limits(max_depth=3)) as url:
        assert call(url, "stolen-token", "echo").status_code == 401
        assert call(url, GUEST, "payroll").json()["error"]["message"] == "There is no tool named 'payroll'."
        call(url, LEAD, "nothing")
        call(url, LEAD, "echo", text=[[[["deep"]]]])
        HTTP.get(f"{url}/health")
        HTTP.get(f"{url}/health", headers=bearer("stolen-token"))
        HTTP.get(f"{url}/mcp", headers={"Origin": "http://page.example"})
    found = records(log)
    assert [(each["caller"], each["tool"], each["outcome"]) for each in found] == [
        (None, None, "refused"),
        ("guest", "payroll", "refused"),
        ("lead", "nothing", "error"),
        ("lead", "echo", "refused"),
        (None, None, "refused"),
        (None, None, "refused"),
    ]
    causes = ["token is not one", "may not use", "no tool", "max_depth", "token is not one", "Origin"]
    assert [cause for cause, each in zip(causes, found, strict=True) if cause not in each["reason"]] == []
    assert found[0]["address"] == "127.0.0.1"
    assert "stolen" not in log.read_text()


def test_a_token_that_lacks_a_scope_is_recorded_under_its_name(log):
    with Issuer() as issuer:
        jwt = JWTAuth(issuer.url, "http://127.0.0.1/mcp", required_scopes=["tools"])
        with serving([echo], auth=jwt, middlewares=[Audit(log)]) as url:
            assert call(url, issuer.token("http://127.0.0.1/mcp"), "echo").status_code == 403
    assert [(each["caller"], each["reason"]) for each in records(log)] == [
        ("ada", "The token lacks the scope 'tools'.")
    ]


def test_strangers_get_few_records_and_all_are_counted(auth, log):
    with serving([echo], auth=auth, middlewares=[Audit(log)]) as url:
        for number in range(25):
            call(url, f"guess-{number}", "echo")
        call(url, LEAD, "echo")
        assert scrape(url, LEAD)["mcpbridge_requests_refused_total", "token"] == 25
    assert [each.get("count", each["outcome"]) for each in records(log)] == [*["refused"] * 10, "ok", 15]


def test_the_count_of_strangers_is_written_when_its_window_ends(auth, log, monkeypatch):
    monkeypatch.setattr(strangers, "WINDOW_SECONDS", 0.1)
    monkeypatch.setattr(strangers, "MOST_IN_ALL", 0)
    with serving([echo], auth=auth, middlewares=[Audit(log)]) as url:
        call(url, "guess", "echo")
        assert eventually(lambda: log.exists() and '"count": 1' in log.read_text())


def test_metrics_are_for_those_who_get_the_detail_of_health(auth):
    with serving([echo], auth=auth) as url:
        statuses = [HTTP.get(f"{url}/metrics", headers=bearer(each)).status_code for each in (None, "x", GUEST, LEAD)]
    assert statuses == [401, 401, 403, 200]
    with serving([echo]) as url:
        assert HTTP.get(f"{url}/metrics", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 403
        call(url, None, "echo")
        answer = HTTP.get(f"{url}/metrics", headers={"Accept": "application/openmetrics-text; version=1.0.0"})
    assert "mcpbridge_calls" in [each.name for each in openmetrics.text_string_to_metric_families(answer.text)]


def test_no_caller_makes_a_label_value_and_a_server_only_so_many(monkeypatch):
    monkeypatch.setattr(meter, "MOST_TOOLS", 3)
    with serving([Tool(f"t{number}", "", {"type": "object"}, lambda: "") for number in range(4)]) as url:
        for name in ("made-up", "made-up-too", "t0", "t1", "t2", "t3"):
            call(url, None, name)
        found = {key[1:3]: value for key, value in scrape(url).items() if key[0] == "mcpbridge_calls_total"}
    assert found == {("error", "(unknown)"): 2, ("ok", "t0"): 1, ("ok", "t1"): 1, ("ok", "(other)"): 2}


def test_sessions_calls_in_flight_and_a_full_server_show(log):
    may_end = Event()
    wait = Tool("wait", "", {"type": "object"}, lambda: str(may_end.wait(30)))
    with (
        serving([wait], middlewares=[Audit(log)], limits=Limits(max_calls=1)) as url,
        MCPToolset(StreamableHttpServerInfo(f"{url}/mcp"), protocol="legacy") as tools,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(tools["wait"].invoke)
        assert eventually(lambda: scrape(url)["mcpbridge_calls_in_flight",] == 1)
        assert scrape(url)["mcpbridge_sessions",] == 1
        call(url, None, "wait")
        may_end.set()
        running.result()
        found = scrape(url)
    assert [found["mcpbridge_calls_total", outcome, "wait", ""] for outcome in ("refused", "ok")] == [1, 1]
    assert found["mcpbridge_call_duration_seconds_bucket", "+Inf", "wait", ""] == 1
    assert "max_calls" in records(log)[0]["reason"]


def test_a_call_that_comes_while_the_server_stops_is_recorded(auth, log):
    may_end = Event()
    wait = Tool("wait", "", {"type": "object"}, lambda: str(may_end.wait(30)))
    server = ToolServer([wait, echo], auth=auth, middlewares=[Audit(log)])
    with serving(server) as url, ThreadPoolExecutor() as pool:
        pool.submit(call, url, LEAD, "wait")
        assert eventually(lambda: scrape(url, LEAD)["mcpbridge_calls_in_flight",] == 1)
        server.stop()
        assert eventually(lambda: HTTP.get(f"{url}/health").status_code == 503)
        assert call(url, GUEST, "echo").status_code == 503
        may_end.set()
    refused, finished = records(log)
    assert (refused["caller"], refused["tool"], refused["outcome"]) == ("guest", "echo", "refused")
    assert "shutting down" in refused["reason"] and finished["outcome"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("watch", [False, True])
def test_a_gateway_names_the_upstream_also_when_it_is_down(served, rogue, log, watch):  # noqa: F811
    servers = {"up": rogue.entry(), "down": {"command": sys.executable, "args": ["-c", "raise SystemExit(1)"]}}
    middleware = [{"rate_limit": {"calls": 1, "tools": ["up__count"]}}, {"audit": {"path": str(log)}}]
    served.start(servers, watch=watch, middleware=middleware)
    for name in ("up__count", "up__count", "down__find", "up__fail", "up__crash"):
        served.call(name)
    found = records(log)
    outcomes = [("up", "ok"), ("up", "refused"), ("down", "error"), ("up", "error"), ("up", "error")]
    assert [(each["upstream"], each["outcome"]) for each in found] == outcomes
    causes = ["rate limit", "is down", "the disk is full", "exited with code 7"]
    assert [cause for cause, each in zip(causes, found[1:], strict=True) if cause not in each["reason"]] == []
    assert eventually(lambda: scrape(served.url)["mcpbridge_upstream_restarts_total", "up"] >= 1)
    metrics = scrape(served.url)
    assert metrics["mcpbridge_upstream_up", "down"] == 0
    assert metrics["mcpbridge_calls_total", "error", "(unknown)", "down"] == 1


WATCHED = """
    from mcpbridge import Audit, TokenAuth, ToolServer, tool

    @tool
    def echo() -> str:
        return ""

    server = ToolServer([echo], auth=TokenAuth("LEAD"), middlewares=[Audit("audit.jsonl")])
"""


@pytest.mark.slow
def test_a_watched_python_server_records_each_once_and_logs_as_json(log, tmp_path):
    (tmp_path / "watched.py").write_text(textwrap.dedent(WATCHED))
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*CLI, "serve", "watched.py", "--watch", "--transport", "http", "--port", port, "--log-format", "json"]
    with (
        (tmp_path / "stderr").open("w") as stderr,
        listener(command, port, env={"LEAD": LEAD}, cwd=tmp_path, stderr=stderr),
    ):
        for token, name in ((LEAD, "echo"), (LEAD, "nothing"), ("guess", "echo")):
            call(url, token, name)
        assert scrape(url, LEAD)["mcpbridge_calls_total", "ok", "echo", ""] == 1
    assert [each["outcome"] for each in records(log)] == ["ok", "error", "refused"]
    first = records(tmp_path / "stderr")[0]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]{12}\+00:00", first.pop("time"))
    assert first == {"level": "info", "logger": "mcpbridge.server", "message": f"Serving mcpbridge at {url}/mcp"}
