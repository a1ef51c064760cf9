"""`mcpbridge serve` as a team would run it: from a config or flags, with tokens in front and OAuth behind."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from mcpbridge import JWTAuth, SSEServerInfo, StreamableHttpServerInfo, ToolInvocationError, ToolServer
from tests.deploy.hosting import hosted
from tests.support import workshop
from tests.support.issuer import Issuer
from tests.support.processes import CLI, cli, eventually, free_port, listener
from tests.support.serving import serving
from tests.support.wire import HTTP, failed, post, text

pytestmark = pytest.mark.slow

WAYS = [
    (kind, path, era)
    for kind, path in ((StreamableHttpServerInfo, "/mcp"), (SSEServerInfo, "/sse"))
    for era in ("auto", "legacy")
]
TOKENS = {"ADMIN": "token-of-the-admin", "INTERN": "token-of-the-intern", "UPSTREAM": "token-of-the-gateway"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@contextmanager
def served(target, *flags):
    port = free_port()
    with listener([*CLI, "serve", target, "--transport", "http", "--port", port, *flags], port, env=TOKENS):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def upstream():
    """Its URL, and every header and byte that it has been sent."""
    items = [workshop.add, workshop.record, workshop.interview, workshop.index, workshop.logo, workshop.review]
    app, received = ToolServer(items).asgi_app(), []

    async def recording(scope, receive, send):
        async def noted():
            received.append(event := await receive())
            return event

        received.append(scope.get("headers"))
        await app(scope, noted, send)

    with hosted(recording) as base:
        yield f"{base}/mcp", received


@pytest.fixture(scope="module")
def config(upstream, tmp_path_factory):
    def chain(tool, **arguments):
        steps = {"only": {"tool": tool, "with": arguments}}
        return {"description": "One step.", "steps": steps, "output": {"from": "only"}}

    server = {"url": upstream[0], "headers": bearer("${UPSTREAM}")}
    allow = {"tools": ["*__add", "*__interview", "chain_*"], "resources": ["notes://index"]}
    content = {
        "mcpServers": {"new": server, "old": {**server, "protocol": "legacy"}},
        "pipelines": {"chain_add": chain("new__add", a=1, b=2), "chain_record": chain("new__record", tag="chained")},
        "auth": {"tokens": [{"env": "ADMIN"}, {"env": "INTERN", "allow": allow}]},
    }
    (path := tmp_path_factory.mktemp("team") / "gateway.json").write_text(json.dumps(content))
    return path


@pytest.fixture(scope="module")
def gateway(config):
    with served(config) as base:
        assert eventually(lambda: HTTP.get(f"{base}/health").json() == {"status": "ok"}, 60)
        yield base


@pytest.mark.parametrize(("kind", "path", "era"), WAYS)
def test_a_limited_token_reaches_no_further_through_a_chain(gateway, connect, kind, path, era):
    tools = connect(kind(gateway + path, token=TOKENS["INTERN"]), protocol=era)
    assert [each.name for each in tools if "record" in each.name] == ["chain_record"]
    assert ([each.uri for each in tools.resources], tools.prompts) == (["notes://index"], [])
    assert tools["chain_add"].invoke() == {"result": 3}
    with pytest.raises(ToolInvocationError, match="no tool named 'new__record'"):
        tools["chain_record"].invoke()
    assert "recorded chained" not in workshop.events.invoke()


def test_a_limited_token_reads_and_follows_only_its_own_resources_under_any_of_their_uris(gateway, connect):
    admin = connect(StreamableHttpServerInfo(f"{gateway}/mcp", token=TOKENS["ADMIN"]))
    intern = connect(StreamableHttpServerInfo(f"{gateway}/mcp", token=TOKENS["INTERN"]), protocol="legacy")
    closed = [each.uri for each in admin.resources if each.uri != "notes://index"]
    assert len(closed) == 3
    assert intern.read_resource("notes://index")[0].text == "# Notes"
    for uri in closed:
        assert admin.read_resource(uri)
        for use in (intern.read_resource, lambda uri: intern.subscribe(uri, print)):
            with pytest.raises(Exception, match="no resource"):
                use(uri)


def test_a_limited_token_reaches_no_further_through_search(config):
    def call(token, tool, **arguments):
        return post(f"{base}/mcp", "tools/call", {"name": tool, "arguments": arguments}, bearer(TOKENS[token])).json()

    with served(config, "--search") as base:
        assert eventually(lambda: "new__record" in text(call("ADMIN", "search_tools", query="record")), 60)
        assert "new__record" not in text(call("INTERN", "search_tools", query="record"))
        recording = {"name": "new__record", "arguments": {"tag": "searched"}}
        assert failed(call("INTERN", "call_tool", **recording))
        assert not failed(call("ADMIN", "call_tool", **recording))


def test_nothing_of_a_callers_credentials_goes_upstream(gateway, upstream, connect):
    for kind, path, era in WAYS:
        endpoint = kind(gateway + path, token=TOKENS["ADMIN"], headers={"Cookie": "session=cookie-of-the-admin"})
        tools = connect(endpoint, protocol=era, elicitation_callback=lambda question: {"word": "w"})
        for server in ("new", "old"):
            assert tools[f"{server}__interview"].invoke(tag="t") == "w+w"
            assert tools.get_prompt(f"{server}__review", {"topic": "tea"}).messages
        assert tools.read_resource("notes://index")
    received = repr(upstream[1])
    assert TOKENS["UPSTREAM"] in received
    assert "of-the-admin" not in received
    assert "of-the-intern" not in received


def test_health_names_each_upstream_to_an_admin_alone(gateway):
    upstreams = HTTP.get(f"{gateway}/health", headers=bearer(TOKENS["ADMIN"])).json()["upstreams"]
    assert {name: (each["state"], each["protocol"], each["tools"]) for name, each in upstreams.items()} == {
        "new": ("up", "2026-07-28", 3),
        "old": ("up", "2025-11-25", 3),
    }
    assert HTTP.get(f"{gateway}/health", headers=bearer(TOKENS["INTERN"])).json() == {"status": "ok"}


def test_flags_alone_set_up_tokens_and_jwts():
    with Issuer() as issuer:
        flags = ["--token-env", "ADMIN", "--jwt-issuer", issuer.url, "--jwt-audience", "urn:a", "--require-scope", "s"]
        tokens = [TOKENS["ADMIN"], issuer.token("urn:a", scope="s"), issuer.token("urn:a"), TOKENS["INTERN"]]
        with served(workshop.__file__, *flags) as base:
            answers = [post(f"{base}/mcp", "tools/list", headers=bearer(token)) for token in tokens]
    assert [each.status_code for each in answers] == [200, 200, 403, 401]


def test_list_shows_a_protected_servers_resources_and_prompts(gateway, tmp_path):
    server = {"url": f"{gateway}/mcp", "headers": bearer("${ADMIN}")}
    (path := tmp_path / "client.json").write_text(json.dumps({"mcpServers": {"team": server}}))
    listed = cli("list", path, env=TOKENS).stdout
    assert all(name in listed for name in ("team__new__add", "notes://index", "team__new__review"))


def test_a_gateway_on_stdio_names_the_login_command_and_needs_no_restart_after_it(serve, tmp_path):
    port, env = free_port(), {"MCPBRIDGE_DATA_DIR": str(tmp_path / "data"), "BROWSER": "false"}
    url = f"http://127.0.0.1:{port}/mcp"
    with Issuer() as issuer, serving([workshop.add], auth=JWTAuth(issuer.url, url), http={"port": port}):
        wire = serve({"mcpServers": {"team": {"url": url, "auth": "oauth"}}}, env=env)
        assert eventually(lambda: f"mcpbridge login {url}" in wire.stderr, 60)
        assert wire.tools() == {}
        assert issuer.hits["/authorization"] == 0

        command = [*CLI, "login", url, "--no-browser"]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as login:
            HTTP.get(login.stderr.readline().split()[-1], follow_redirects=True)
            assert login.communicate(timeout=60)[0] == f"Signed in to {url}.\n"
        assert eventually(lambda: not failed(wire.call("team__add", a=1, b=2)), 60)
