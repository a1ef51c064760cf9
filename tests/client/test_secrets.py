import asyncio
import json
import logging
import sys
import traceback

import pytest

from mcpbridge import (
    MCPConnectionError,
    MCPToolset,
    NotSecret,
    Secret,
    SSEServerInfo,
    StdioServerInfo,
    StreamableHttpServerInfo,
    from_dict,
)
from mcpbridge.protocol import wire
from tests.support.loopback import LoopbackServer, QuietHandler

URL = "https://tools.example/mcp"
LITERALS = {
    "GITHUB_TOKEN": lambda s: StdioServerInfo("x", env={"GITHUB_TOKEN": s}),
    "PGPASSWORD": lambda s: StdioServerInfo("x", env={"PGPASSWORD": s}),
    "apiKey": lambda s: StdioServerInfo("x", env={"apiKey": s}),
    "API_KEY": lambda s: StdioServerInfo("x", env={"API_KEY": f"${{UNSET:-{s}}}"}),
    "DATABASE_URL": lambda s: StdioServerInfo("x", env={"DATABASE_URL": f"postgres://me:{s}@db/app"}),
    "Authorization": lambda s: StdioServerInfo("x", env={"HEADERS": f'{{"Authorization": "Bearer {s}"}}'}),
    "--api-key": lambda s: StdioServerInfo("x", ["--api-key", s]),
    "--token": lambda s: StdioServerInfo("x", [f"--token={s}"]),
    "SLACK_TOKEN": lambda s: StdioServerInfo("docker", ["run", "-e", f"SLACK_TOKEN={s}"]),
    "X-Api-Key": lambda s: StdioServerInfo("x", ["--header", f"X-Api-Key: {s}"]),
    "--secret": lambda s: StdioServerInfo("sh", ["-c", f"server --secret {s} --quiet"]),
    "token": lambda s: StreamableHttpServerInfo(URL, token=s),
    "X-Custom": lambda s: StreamableHttpServerInfo(URL, headers={"X-Custom": Secret.from_token(s)}),
    "Cookie": lambda s: SSEServerInfo(URL, headers={"Cookie": f"id={s}"}),
    "password": lambda s: SSEServerInfo(f"https://me:{s}@tools.example/sse"),
    "api_key": lambda s: StreamableHttpServerInfo(f"{URL}?v=1&api_key={s}"),
}


@pytest.mark.parametrize("key", LITERALS)
@pytest.mark.parametrize("secret", ["hunter2-marker", "Zq9"])
def test_a_literal_credential_is_masked_and_never_saved(key, secret):
    tools = MCPToolset(LITERALS[key](secret))
    with pytest.raises(ValueError, match=f"{key}.*from_env_var") as refusal:
        tools.to_dict()
    assert secret not in f"{refusal.value} {tools!r} {tools.server_info!r} {tools.name}"


@pytest.mark.parametrize(
    "endpoint",
    [
        StdioServerInfo("x", ["--no-auth", "folder", "--token-file", "/run/t", "--auth", "--port", "1"]),
        StdioServerInfo("x", env={"MAX_TOKENS": "500", "AUTH_ENABLED": "true", "AUTHOR": "me", "PWD": "/"}),
        StdioServerInfo("x", ["--token", "${T}", "--key", Secret.from_env_var(["A", "B"], strict=False)]),
        StdioServerInfo("x", env={"SORT_KEY": NotSecret("name"), "TEMPLATE": "$${X}"}),
        StreamableHttpServerInfo(URL + "?key=${K}", token=Secret.from_env_var("T"), sse_fallback=True),
        SSEServerInfo("https://me:${PASSWORD}@tools.example/sse", headers={"Authorization": "Bearer ${T}"}),
    ],
    ids=range(6),
)
def test_references_and_ordinary_literals_are_saved_as_written(endpoint, monkeypatch):
    monkeypatch.setenv("T", "resolved-marker")
    saved = json.dumps(endpoint.to_dict())
    assert "resolved-marker" not in saved
    assert from_dict(json.loads(saved)) == endpoint


def test_references_are_resolved_when_connecting(connect, rogue, monkeypatch, tmp_path):
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfFROM_FILE=filed\r\n# note\r\nB='quoted b'\r\n")
    env = {
        "A": Secret.from_env_var("SRC"),
        "C": "${B}|${NONE:-d}|$${B}",
        "D": Secret.from_env_var("NONE", strict=False),
    }
    tools = connect(rogue.endpoint(env=env, env_file=tmp_path / ".env"))
    monkeypatch.setenv("SRC", "${B} stays")
    monkeypatch.setenv("NOT_PASSED_ON", "x")
    values = [tools["env"].invoke(name=name) for name in ("A", "C", "D", "FROM_FILE", "NOT_PASSED_ON")]
    assert values == ["${B} stays", "quoted b|d|${B}", "unset", "filed", "unset"]


def test_a_secret_that_a_server_repeats_is_masked(connect, monkeypatch, caplog):
    monkeypatch.setenv("SERVICE", "marker-from-the-environment")
    script = "import os, sys; print(os.environ['A']); sys.exit('bad: ' + os.environ['A'] + sys.argv[2])"
    endpoint = StdioServerInfo(sys.executable, ["-c", script, "--password", "marker-literal"], env={"A": "${SERVICE}"})
    with caplog.at_level(logging.DEBUG), pytest.raises(MCPConnectionError, match=r"bad: \*{6}") as failure:
        connect(endpoint).warm_up()
    assert "marker-" not in caplog.text + "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize("kind", [StreamableHttpServerInfo, SSEServerInfo])
def test_http_credentials_are_sent_and_never_logged(connect, caplog, monkeypatch, kind):
    seen = []

    class Refuser(QuietHandler):
        def do_POST(self):
            seen.append((self.path, self.headers["Authorization"]))
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            error = {"code": -32000, "message": f"{seen[-1]} is wrong"}
            self.send_response(403)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": 1, "error": error}).encode())

        do_GET = do_POST

    monkeypatch.setenv("T", "marker-token\n")
    with LoopbackServer(Refuser) as server:
        endpoint = kind(f"{server.url}/?key=marker-query", token=Secret.from_env_var("T"))
        with caplog.at_level(logging.DEBUG), pytest.raises(MCPConnectionError, match="403") as failure:
            connect(endpoint).warm_up()
    assert seen[0] == ("/?key=marker-query", "Bearer marker-token")
    assert "marker-" not in caplog.text + "".join(traceback.format_exception(failure.value))


def test_a_variable_cannot_add_a_header(connect, monkeypatch):
    monkeypatch.setenv("TEAM", "a\r\nX-Admin: 1")
    with pytest.raises(MCPConnectionError, match="the header 'X-Team' holds a line break"):
        connect(StreamableHttpServerInfo("http://127.0.0.1:1/mcp", headers={"X-Team": "${TEAM}"})).warm_up()


def test_haystacks_secrets_are_accepted():
    from haystack.utils import Secret as Theirs

    endpoint = StreamableHttpServerInfo(URL, token=Theirs.from_env_var("T"), headers={"X": Theirs.from_token("abcd")})
    assert (endpoint.token, endpoint.headers["X"]) == (Secret.from_env_var("T"), Secret.from_token("abcd"))


def test_every_part_of_an_error_result_is_masked(connect, mirror):
    secret = "marker-in-every-part"
    notes = {"_meta": {"why": secret}, "novel": secret}
    content = [
        {"type": "text", "text": secret, **notes},
        {"type": "image", "data": "aGk=", "mimeType": "image/png", **notes},
        {"type": "resource_link", "uri": f"a://{secret}", "name": secret, "description": secret, **notes},
        {"type": "resource", "resource": {"uri": f"a://{secret}", "text": secret, **notes}, **notes},
        {"type": "hologram", **notes},
    ]
    result = {"isError": True, "content": content, "structuredContent": notes, **notes}
    tools = connect(StdioServerInfo(**mirror(replies={"work": {"result": result}}), env={"API_TOKEN": secret}))
    relayed = wire.encode_result(asyncio.run(tools["work"].call_async({})))
    assert relayed == json.loads(json.dumps(result).replace(secret, "***"))
