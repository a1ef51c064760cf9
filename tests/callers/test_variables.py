"""What `${caller:NAME}` and `${caller.name}` may hold, and where."""

import asyncio
import json

import pytest

from mcpbridge import Caller, ConfigError, StdioServerInfo, StreamableHttpServerInfo, load_toolset
from mcpbridge.client.toolsets.variables import UnusableVariables, VariablesReader
from mcpbridge.config.reader import config_of
from mcpbridge.core.redaction import redact
from mcpbridge.core.secrets.personal import CallerVariables
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.teams import save

URL = "https://x.example"
NAME, VALUE = "${caller.name}", "${caller:V}"


def filled(setting, text, value):
    endpoint = StdioServerInfo("program").bound_to(CallerVariables(value, {"V": value}))
    return endpoint.resolve_setting(setting, text)


@pytest.mark.parametrize(
    ("setting", "text", "value", "expected"),
    [
        ("url", f"{URL}/{NAME}/mcp", "../a?b#c@d", f"{URL}/..%2Fa%3Fb%23c%40d/mcp"),
        ("url", f"{URL}/mcp?key={VALUE}", "a&admin=1", f"{URL}/mcp?key=a%26admin%3D1"),
        ("url", f"https://{VALUE}/mcp", "host:8443", "https://host:8443/mcp"),
        ("url", f"{VALUE}/mcp", f"{URL}/a", f"{URL}/a/mcp"),
        ("headers", NAME, "auth0|17", "auth0|17"),
        ("args", NAME, "Ada Lovelace", "Ada Lovelace"),
        ("args", f"/data/{NAME}.db", "zoë@x.example", "/data/zoë@x.example.db"),
        ("args", f"--key={VALUE}", "-a; $(b) ${HOME}", "--key=-a; $(b) ${HOME}"),
        ("env", f"${VALUE} {VALUE}", NAME, f"{VALUE} {NAME}"),
    ],
)
def test_a_value_stays_one_value(setting, text, value, expected):
    assert filled(setting, text, value) == expected


@pytest.mark.parametrize(
    ("setting", "text", "values"),
    [
        ("url", f"{URL}/{NAME}/mcp", ["..", "."]),
        ("url", NAME, [URL]),
        ("headers", VALUE, ["a\r\nX-Admin: 1", "ö"]),
        ("headers", NAME, ["ada ", "ada\n"]),
        ("headers", f"user={NAME}", ["a; admin=1"]),
        ("args", VALUE, ["--all", "a\0"]),
        ("args", NAME, ["--all", "../x", "a/b", "a\\b", ".."]),
        ("args", f"run {NAME}", ["a;b", "a b", "$(b)", "a|b"]),
        ("env", f"/data/{NAME}", ["../x", "CON", "nul.txt", "ada.", "ada:stream"]),
        ("cwd", VALUE, ["relative"]),
    ],
)
def test_one_that_would_change_its_surroundings_is_refused(setting, text, values):
    for value in values:
        with pytest.raises(ConfigError, match=f"cannot stand in {setting}"):
            filled(setting, text, value)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"url": URL, "token": "${caller:KEY:-shared}"}, "token: A caller's own value is written"),
        ({"url": URL, "token": "${KEY:-${caller:KEY}}"}, "token: A caller's own value is written"),
        ({"url": URL, "headers": {"X": "${caller.email}"}}, "headers: A caller's own value is written"),
        ({"command": VALUE}, "command is the same for all callers"),
        ({"command": "x", "envFile": f"{NAME}.env"}, "envFile is the same for all callers"),
        ({"url": URL, "auth": {"client_id": VALUE, "issuer": URL}}, "auth is the same for all callers"),
        ({"url": URL, "token": VALUE, "per_caller": False}, "per_caller cannot be false"),
        ({"url": URL, "per_caller": True, "max_connections": 0}, "max_connections"),
    ],
)
def test_a_mistake_in_an_entry_is_named(tmp_path, entry, said):
    with pytest.raises(ConfigError, match=said):
        config_of({"mcpServers": {"x": entry}}, tmp_path / "team.yaml")


def test_a_callers_credential_can_have_no_rival():
    with pytest.raises(ConfigError, match="could be replaced by another"):
        StreamableHttpServerInfo(URL, token=VALUE, headers={"Authorization": "${SHARED}"})


def test_a_file_is_read_literally_and_only_once_it_is_at_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("OURS", "the gateway's own")
    save(path := tmp_path / "ada.env", "\ufeffV=${OURS}\r\nexport W='w'\r\n")
    reader = VariablesReader("server", Caller("ada", env_file=str(path)), ["V", "W"], lambda _: None)

    async def read():
        first = await reader.current()
        assert first.values == {"V": "${OURS}", "W": "w"}
        path.write_text("V=${OU")
        asyncio.get_running_loop().call_soon(path.write_text, "W=w\nV=${OURS}")
        assert await reader.current() is first
        save(path, "")  # emptied for a save, and its time is not yet set
        asyncio.get_running_loop().call_soon(path.write_text, "W=w\nV=${OURS}")
        assert await reader.current() is first
        path.write_bytes("V=v".encode("utf-16"))
        with pytest.raises(UnusableVariables, match="cannot be read: it is not UTF-8"):
            await reader.current()

    asyncio.run(read())


def test_secrets_are_masked_and_names_and_paths_are_not():
    values = {
        "A": "under-a-secret-key",
        "API_TOKEN": "tok en/1",
        "HOME_DIR": "/home/alexandra",
        "REGION": "by-the-lake",
    }
    env = {"PASSWORD": "${caller:A}", "AUTH_USER": NAME, **{name: f"${{caller:{name}}}" for name in list(values)[1:]}}
    endpoint = StdioServerInfo("program", env=env).bound_to(CallerVariables("alexandra-the-first", values))
    assert list(map(redact, endpoint.resolve()["env"].values())) == [
        *("***", "alexandra-the-first", "***", "/home/alexandra", "by-the-lake")
    ]


class _Echo(QuietHandler):
    def do_GET(self):
        body = json.dumps([self.path, self.headers["X-Key"], self.headers["X-User"]]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_an_api_is_called_as_each_caller(team):
    description = {
        "openapi": "3.1.0",
        "info": {"title": "Echo", "version": "1"},
        "paths": {"/me": {"get": {"operationId": "me", "responses": {"200": {"description": "Who."}}}}},
        "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}},
    }
    (team.folder / "echo.json").write_text(json.dumps(description))
    with LoopbackServer(_Echo) as api:
        shared = {"spec": "echo.json", "base_url": api.url}
        apis = {
            "a": {**shared, "token": "${caller:KEY}", "headers": {"X-User": NAME}},
            "b": {**shared, "base_url": f"{shared['base_url']}/{NAME}", "credentials": {"key": "${caller:KEY}"}},
        }
        team.start({}, openapi=apis)
        for name in ("ada", "bob"):
            assert json.loads(team.said(name, "a__me")) == ["/me", f"{name}.first-secret", name]
            assert json.loads(team.said(name, "b__me")) == [f"/{name}/me", f"{name}.first-secret", None]
        team.give("ada", "KEY=ada.second-secret")
        assert json.loads(team.said("ada", "a__me"))[1] == "ada.second-secret"
        assert team.listed("guest").keys() == {"a__me", "b__me"}
        assert "needs their own KEY" in team.said("guest", "b__me")
        assert "secret" not in json.dumps(load_toolset(team.path).to_dict())
