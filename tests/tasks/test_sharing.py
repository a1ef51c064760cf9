"""What sharing tasks needs no Redis for. tests/deploy/test_shared_tasks.py has the rest."""

import json
import sys

import pytest

from mcpbridge import ConfigError, Secret, Tool, ToolServer, install, tool
from mcpbridge.core.redaction import redact, remember_secret
from mcpbridge.tasks import options
from mcpbridge.tasks.options import TaskOptions
from mcpbridge.tasks.redis.entries import Entry
from mcpbridge.tasks.reruns import storable_call
from tests.support.processes import ROOT


@tool(task=True, rerun=True)
def render(report: str) -> str:
    """Safe to repeat."""
    return report


@pytest.fixture
def with_the_extra(monkeypatch):
    monkeypatch.setattr(options, "find_spec", lambda name: name)


@pytest.mark.parametrize(
    "url",
    [
        "redis://localhost",
        "rediss://user:p%2Fss-word@[::1]:6380/2?ssl_ca_certs=ca.pem",
        "redis+sentinel://one:26379,two:26379/primary/0",
        "redis+cluster://localhost:7000",
        "unix:///run/redis.sock",
    ],
)
def test_each_kind_of_url_is_taken(url, with_the_extra):
    assert TaskOptions(redis=f"{url}\n").redis_url() == url


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:6379",
        "memory://",
        "redis://",
        "redis://host/first",
        "redis://:mark/er@host",
        "redis://:mark#er@h",
    ],
)
def test_a_wrong_url_is_refused_at_once_and_not_quoted(url):
    with pytest.raises(ConfigError, match=r"tasks\.redis must be a URL such as") as refusal:
        ToolServer([render], tasks={"redis": url})
    assert "mark" not in str(refusal.value)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({"redis": True}, "must be a URL"),
        ({"redis": "${NO_SUCH_VARIABLE}"}, "NO_SUCH_VARIABLE is not set"),
        ({"lost_after": 30}, "needs tasks.redis"),
        ({"redis": "redis://localhost", "lost_after": 0.5}, "2 seconds or more"),
        ({"redis": "redis://localhost", "max_kept_bytes": 2**30}, "maxmemory"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(tasks, message):
    with pytest.raises(ConfigError, match=message):
        ToolServer([render], tasks=tasks)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "docket", None)
    with pytest.raises(ConfigError, match=r"mcpbridge\[redis\]"):
        ToolServer([render], tasks={"redis": "redis://localhost"})


def test_the_password_is_a_secret_however_it_is_given(monkeypatch, with_the_extra):
    monkeypatch.setenv("BY_NAME", "redis://:second-marker@localhost")
    monkeypatch.setenv("BY_SECRET", "redis://:third-marker@localhost")
    for given in ("redis://:first-marker@localhost", "${BY_NAME}", Secret.from_env_var("BY_SECRET")):
        assert "marker" not in repr(ToolServer([render], tasks={"redis": given}).tasks)
    assert "marker" not in redact("first-marker second-marker third-marker")


def test_install_passes_the_urls_variable_on(tmp_path):
    config = {"local": [__file__], "tasks": {"redis": "${REDIS_URL}"}}
    (tmp_path / "gateway.json").write_text(json.dumps(config))
    install("cursor", tmp_path / "gateway.json", config_path=tmp_path / "mcp.json", check=False)
    assert "${env:REDIS_URL}" in (tmp_path / "mcp.json").read_text()


def test_arguments_with_a_credential_are_not_kept_for_a_rerun():
    remember_secret("a-known-secret")
    plain = {"key": "reports/2026", "pages": [1, 2]}
    assert storable_call("render", plain) == {"name": "render", "arguments": plain}
    for private in ({"login": {"api_key": "k"}}, {"to": ["https://me:pw@host"]}, {"text": "It is a-known-secret."}):
        assert storable_call("render", private) is None
    assert storable_call("render", {"sites": [{"credentials": {"user": "me", "pw": "mine"}}]}) is None


def test_rerun_is_checked_and_saved_with_its_tool():
    parameters = {"type": "object"}
    with pytest.raises(ValueError, match="rerun must be True or False"):
        Tool("dump", "", parameters, json.dumps, rerun="yes")
    saved = Tool("dump", "", parameters, json.dumps, rerun=True).to_dict()
    assert Tool.from_dict(saved, allowed_modules=["json"]).rerun is True


def test_tasks_that_the_first_release_left_in_redis_open_whole():
    stored = json.loads((ROOT / "tests" / "samples" / "v1.redis_tasks.json").read_text(encoding="utf-8"))
    asking, completed = (Entry.decoded(**stored[name]) for name in ("asking", "completed"))
    assert json.loads(stored["asking"]["entry"])["record"].items() <= asking.record.to_json().items()
    assert (asking.replica, asking.reruns_left) == ("00112233aabbccdd", 1)
    assert asking.answers == {"input-1": {"action": "decline"}}
    assert completed.record.result == {"content": [{"type": "text", "text": "Grüße"}], "isError": False}
