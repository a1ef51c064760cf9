"""list, call, read and prompt: what they start, send and show."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support import workshop
from tests.support.homes import home  # noqa: F401
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.mirror_server import define

LIBRARY = """\
from mcpbridge import prompt, resource

@resource("notes://{topic}")
def note(topic: str) -> str:
    return f"About {topic}."

@resource("files://logo")
def logo() -> bytes:
    return b"PNG"

@prompt
def review(code: str, tone: str = "kind") -> str:
    return f"Be {tone}: {code}"
"""
TRIPWIRE = {"command": sys.executable, "args": ["-c", "open('started', 'w')"]}


def config(servers, **more):
    Path("c.json").write_text(json.dumps({"mcpServers": servers, **more}))
    return "c.json"


def test_read_and_prompt(command):
    Path("library.py").write_text(LIBRARY)
    assert command("read", "library.py", "notes://tea") == (0, "About tea.\n", "")
    assert command("read", "library.py", "files://logo") == (0, "PNG", "")
    assert json.loads(command("read", "library.py", "files://logo", "--json")[1])["contents"][0]["blob"] == "UE5H"
    assert command("prompt", "library.py", "review", "code=x=1") == (0, "Be kind: x=1\n", "")
    for arguments, cause in [
        (("read", "library.py", "other://x"), "no resource at other://x"),
        (("prompt", "library.py", "reveiw"), "Did you mean 'review'?"),
        (("prompt", "library.py", "review"), "needs code=VALUE"),
    ]:
        code, _, error = command(*arguments)
        assert code == 1 and cause in error


def test_a_call_starts_only_the_servers_that_it_needs(command, mirror):
    chain = {"description": "d", "steps": {"only": {"tool": "a__one"}}}
    target = config({"a": mirror(tools=[define("one")]), "b": TRIPWIRE}, pipelines={"chain": chain})
    for name in ("a__one", "chain"):
        code, shown, _ = command("call", target, name)
        assert code == 0 and "one" in shown
    assert "prefix: a__, b__" in command("call", target, "c__one")[2]
    assert not Path("started").exists()
    assert command("call", target, "b__one")[0] == 1 and Path("started").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["config", "command"])
def test_a_call_lasts_while_it_makes_progress_as_in_the_gateway(command, mirror, monkeypatch, kind):
    entry = mirror()
    target = config({"a": {**entry, "prefix": ""}})
    if kind == "command":
        target = shlex.join([entry["command"], *entry["args"]])
    monkeypatch.setattr("mcpbridge.client.options.SILENCE_SECONDS", 3)
    assert command("call", target, "work", '{"seconds": 4}')[0] == 0  # with progress every second
    monkeypatch.setattr("mcpbridge.client.options.SILENCE_SECONDS", 0.3)
    code, _, error = command("call", target, "work", '{"seconds": 1}')
    assert code == 1 and "0.3 s" in error


@pytest.mark.parametrize("arguments", [["list"], ["doctor"], ["call", "seen"], ["read", "a://b"]])
def test_a_url_gets_its_headers_and_its_token(command, web, monkeypatch, arguments):
    def guard(handler, _):
        sent = handler.headers["Authorization"], handler.headers["X-Team"]
        return sent != ("Bearer token-marker", "blue") and handler.reply(401)

    name, *rest = arguments
    words = [name, web(intercept=guard, pages={"a://b": "page"}), *rest, "--header", "X-Team: ${TEAM}"]
    monkeypatch.setenv("TEAM", "blue")
    monkeypatch.setenv("THE_TOKEN", "token-marker")
    assert command(*words, "--token-env", "THE_TOKEN")[0] == 0
    monkeypatch.setenv("THE_TOKEN", "wrong-marker")
    for variable, cause in [("THE_TOKEN", "401"), ("UNSET_TOKEN", "UNSET_TOKEN is not set")]:
        code, *shown = command(*words, "--token-env", variable)
        assert code == 1 and cause in "".join(shown) and "marker" not in "".join(shown)


def test_a_web_page_is_not_taken_for_a_broken_connection(command):
    class Site(QuietHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(405)

    with LoopbackServer(Site, "/docs") as site:
        code, _, error = command("list", site.url)
    assert code == 1 and "it answered with a web page. Check the URL's path" in error


def test_a_guarded_url_is_installed_with_its_token_and_refused_with_the_cause(command, web, monkeypatch):
    url = web(intercept=lambda handler, _: handler.headers["Authorization"] != "Bearer marker" and handler.reply(401))
    words = ["install", "cursor", url, "--name", "team", "--config-path", "mcp.json", "--detach-after", 45]
    code, _, error = command(*words)
    assert code == 1 and "HTTP 401" in error
    monkeypatch.setenv("THE_TOKEN", "marker")
    assert command(*words, "--token-env", "THE_TOKEN")[0] == 0
    entry = json.loads(Path("mcp.json").read_text())["mcpServers"]["team"]
    assert entry["args"][-3:] == ["--header", "Authorization: Bearer ${THE_TOKEN}", "--detach-after=45"]
    assert entry["env"]["THE_TOKEN"] == "${env:THE_TOKEN}"
    code, _, error = command("install", "cursor", f"openapi:{url}", "--token-env", "THE_TOKEN")
    assert code == 1 and "use --header" in error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["http://127.0.0.1:1/mcp", "--header", "Bearer a-marker"], "'Name: value'"),
        (["http://127.0.0.1:1/mcp", "--token-env", "sk-a-marker"], "name of the variable"),
        ([workshop.__file__, "--token-env", "TOKEN"], "for a URL"),
    ],
)
def test_misplaced_credentials_are_refused_unquoted(command, arguments, cause):
    code, _, error = command("list", *arguments)
    assert code == 1 and cause in error and "marker" not in error


@pytest.mark.parametrize("columns", [30, 50, 80])
def test_list_fits_a_narrow_terminal_and_splits_no_name(command, mirror, monkeypatch, columns):
    name, parameter = "create_or_update_pull_request_review_comment", "pull_request_number"
    schema = {"type": "object", "properties": {parameter: {"type": "integer"}}}
    tools = [define(name, description="Says something on a line of a change. " * 3, inputSchema=schema)]
    monkeypatch.setenv("COLUMNS", str(columns))
    code, shown, _ = command("list", config({"github": mirror(tools=tools)}))
    assert code == 0 and {f"github__{name}", f"{parameter}?:"} <= set(shown.split())
    assert [line for line in shown.splitlines() if len(line) > columns and line != f"github__{name}"] == []
