import asyncio
import json
import shutil
import sys
import webbrowser

import pytest
from cryptography.hazmat.primitives import serialization
from typer.testing import CliRunner

from mcpbridge import (
    BrowserOAuth,
    ClientCredentials,
    ConfigError,
    Context,
    JWTAuth,
    MCPConnectionError,
    MCPToolset,
    Secret,
    SerializationError,
    SSEServerInfo,
    StreamableHttpServerInfo,
    ToolServer,
    from_dict,
    load_toolset,
    tool,
)
from mcpbridge.cli.main import app
from mcpbridge.client.oauth import tokens
from tests.support.issuer import CLIENT_SECRET, Issuer
from tests.support.processes import ROOT, free_port
from tests.support.serving import serving
from tests.support.wire import HTTP


@tool
def whoami(context: Context) -> str:
    return " ".join([context.caller.name, *context.caller.scopes])


@pytest.fixture(scope="module")
def protected():
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    with Issuer() as issuer:
        auth = JWTAuth(issuer.url, url, required_scopes=["mcp"])
        with serving([whoami], auth=auth, http={"port": port}):
            yield issuer, url


@pytest.fixture
def url(protected):
    return protected[1]


@pytest.fixture
def issuer(protected):
    issuer = protected[0]
    issuer.hits.clear()
    issuer.refresh_tokens.clear()
    issuer.lifetime, issuer.declines = 3600, False
    return issuer


@pytest.fixture(autouse=True)
def browser(monkeypatch, tmp_path):
    """The addresses that a browser was opened at. It follows them, as a user who consents would."""
    opened = []

    def visit(address):
        opened.append(address)
        HTTP.get(address, follow_redirects=True)

    monkeypatch.setattr(webbrowser, "open", visit)
    monkeypatch.setenv("MCPBRIDGE_DATA_DIR", str(tmp_path / "data"))
    return opened


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    return result.output + (str(result.exception) if isinstance(result.exception, Exception) else "")


def caller(endpoint):
    with MCPToolset(endpoint) as tools:
        return tools["whoami"].invoke()


@pytest.mark.parametrize(("kind", "path"), [(StreamableHttpServerInfo, "/mcp"), (SSEServerInfo, "/sse")])
def test_the_browser_opens_once_and_the_tokens_are_kept(issuer, url, browser, kind, path):
    endpoint = kind(url.replace("/mcp", path), auth=BrowserOAuth())
    assert caller(endpoint) == caller(from_dict(endpoint.to_dict())) == "ada mcp"
    assert len(browser) == 1


def test_an_issuer_that_does_not_advertise_pkce_needs_the_option_that_the_error_names(
    issuer, url, monkeypatch, tmp_path
):
    monkeypatch.setattr(issuer, "pkce_methods", [])
    with pytest.raises(MCPConnectionError, match="set assume_pkce_support to true"):
        caller(StreamableHttpServerInfo(url, auth=BrowserOAuth()))
    assert "set assume_pkce_support to true" in command("login", url)
    entry = {"url": url, "auth": {"type": "oauth", "assume_pkce_support": True}}
    (config := tmp_path / "config.json").write_text(json.dumps({"mcpServers": {"a": entry}}))
    assert "Signed in" in command("login", config)
    endpoint = StreamableHttpServerInfo(url, auth=BrowserOAuth(assume_pkce_support=True))
    assert caller(from_dict(endpoint.to_dict())) == "ada mcp"


def test_after_login_a_plain_endpoint_is_signed_in_until_logout(issuer, url):
    with pytest.raises(MCPConnectionError, match="mcpbridge login"):
        caller(StreamableHttpServerInfo(url))
    assert f"Signed in to {url}" in command("login", url)
    assert caller(StreamableHttpServerInfo(url)) == "ada mcp"
    assert caller(StreamableHttpServerInfo(url, token=issuer.token(url, sub="bob", scope="mcp"))) == "bob mcp"
    assert command("logout", url) == f"Signed out of {url}.\n"
    assert not issuer.refresh_tokens
    assert not tokens.folder_for(url).exists()
    with pytest.raises(MCPConnectionError, match="mcpbridge login"):
        caller(StreamableHttpServerInfo(url))
    assert "Not signed in" in command("logout", url)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_only_the_owner_can_read_the_tokens(issuer, url):
    command("login", url)
    folder = tokens.folder_for(url)
    assert [each.stat().st_mode & 0o777 for each in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_an_expired_token_is_refreshed_and_a_revoked_one_names_the_command(issuer, url, browser):
    issuer.lifetime = -1
    command("login", url)
    issuer.lifetime = 3600
    assert caller(StreamableHttpServerInfo(url)) == caller(StreamableHttpServerInfo(url)) == "ada mcp"
    assert issuer.hits["refresh_token"] == 1
    issuer.lifetime = -1
    command("login", url)
    issuer.refresh_tokens.clear()
    with pytest.raises(MCPConnectionError, match=f"mcpbridge login {url}"):
        caller(StreamableHttpServerInfo(url))
    assert len(browser) == 2


def test_a_served_toolset_never_opens_a_browser(issuer, url, browser):
    server = ToolServer(MCPToolset(StreamableHttpServerInfo(url, auth=BrowserOAuth())))
    with pytest.raises(MCPConnectionError, match=f"mcpbridge login {url}"):
        server.run("http", port=0)
    assert not browser


def test_login_takes_a_config_and_its_settings(issuer, url, browser, tmp_path):
    auth = {"client_id": "ours", "issuer": issuer.url, "scopes": ["mcp", "more"]}
    servers = {"team": {"url": url, "auth": auth}, "open": {"url": f"{url}?x"}, "local": {"command": "none"}}
    (config := tmp_path / "config.json").write_text(json.dumps({"mcpServers": servers}))
    assert "Did you mean 'team'" in command("login", config, "taem")
    assert "needs no login" in command("login", config, "local")
    assert "Signed in to team.\n" in command("login", config)
    config.write_text(json.dumps({"mcpServers": {"team": servers["team"]}}))
    with load_toolset(config) as tools:
        assert tools["team__whoami"].invoke() == "ada mcp more"
    assert (len(browser), issuer.hits["/registration"]) == (1, 0)
    assert command("logout", config, "team") == "Signed out of team.\n"
    with pytest.raises(MCPConnectionError, match="mcpbridge login CONFIG"):
        caller(StreamableHttpServerInfo(url, auth=BrowserOAuth(open_browser=False, **auth)))


def test_a_login_that_fails_says_why_and_leaves_nothing(issuer, url):
    issuer.declines = True
    assert f"Cannot sign in to {url}" in command("login", url)
    assert not tokens.has_login(url)
    assert "Cannot sign in" in command("login", f"http://127.0.0.1:{free_port()}/mcp")
    assert "URL, or a config file" in command("login", "tools.py")


def test_logout_clears_a_damaged_store(issuer, url):
    command("login", url)
    for file in tokens.folder_for(url).iterdir():
        file.write_bytes(b"not a database" * 100)
    assert f"mcpbridge logout {url}" in command("login", url)
    assert "did not revoke" in command("logout", url)
    assert "Signed in" in command("login", url)


def test_tokens_saved_by_the_first_release_still_open(tmp_path):
    shutil.copytree(ROOT / "tests" / "samples" / "v1.login", tmp_path / "data")
    login = BrowserOAuth(open_browser=False).build("http://127.0.0.1:53331/mcp")
    saved = asyncio.run(login.get_tokens())
    assert (saved.access_token, saved.refresh_token) == ("sample-access-token", "sample-refresh-token")


def test_client_credentials_with_a_secret_or_a_key(issuer, url, monkeypatch):
    pem = issuer.client_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    monkeypatch.setenv("SECRET", CLIENT_SECRET)
    monkeypatch.setenv("KEY", pem.decode())

    def signed_in(**proof):
        auth = ClientCredentials(issuer=issuer.url, client_id="robot", scopes=["mcp"], **proof)
        saved = json.dumps(StreamableHttpServerInfo(url, auth=auth).to_dict())
        assert CLIENT_SECRET not in saved
        return caller(from_dict(json.loads(saved)))

    assert signed_in(client_secret=Secret.from_env_var("SECRET")) == "robot mcp"
    assert signed_in(private_key="${KEY}", algorithm="ES256") == "robot mcp"
    with pytest.raises(MCPConnectionError, match="not a PEM private key for the algorithm RS256"):
        signed_in(private_key="${KEY}")
    with pytest.raises(MCPConnectionError, match="UNSET is not set"):
        signed_in(client_secret="${UNSET}")
    monkeypatch.setenv("SECRET", "a-wrong-secret")
    with pytest.raises(MCPConnectionError, match="invalid_client"):
        signed_in(client_secret="${SECRET}")


def test_a_literal_secret_is_neither_shown_nor_saved():
    auth = ClientCredentials(issuer="https://id.example", client_id="robot", client_secret="hunter2-literal")
    assert "hunter2" not in repr(auth)
    with pytest.raises(SerializationError, match="client_secret"):
        StreamableHttpServerInfo("https://tools.example/mcp", auth=auth).to_dict()


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ("basic", "oauth or client_credentials"),
        ({"scope": "a"}, "Did you mean 'scopes'"),
        ({"scopes": 5}, "scopes must be"),
        ({"allow_insecure_http": "false"}, "true or false"),
        ({"client_id": "x"}, "needs issuer"),
        ({"client_secret": "${X}"}, "needs its client_id"),
        ({"type": "client_credentials", "client_id": "x"}, r"a\.auth\.issuer is missing"),
        ({"type": "client_credentials", "client_id": "x", "issuer": "y"}, "client_secret or private_key"),
    ],
)
def test_a_mistake_in_a_servers_auth_is_named(section, complaint, tmp_path):
    (config := tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"a": {"url": "http://h", "auth": section}}}))
    with pytest.raises(ConfigError, match=complaint):
        load_toolset(config)
