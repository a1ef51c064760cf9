"""`read_only`, `deny` and roles, on every way to a tool."""

import json

import pytest

from mcpbridge import (
    Caller,
    ConfigError,
    JWTAuth,
    Role,
    Rules,
    TokenAuth,
    ToolCall,
    ToolInvoker,
    diagnose,
    open_gateway,
    tool,
)
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.server.auth.providers import TokenRefused
from tests.support.gateways import Served
from tests.support.issuer import Issuer
from tests.support.processes import ROOT
from tests.support.wire import HTTP, failed, post, text

TOOLS = """
from mcpbridge import Context, prompt, resource, tool

@tool(annotations={"readOnlyHint": True})
def notes_read() -> str:
    "Read the notes."
    return "read"

@tool
def notes_write() -> str:
    "Write the notes."
    return "written"

@tool(annotations={"readOnlyHint": True})
def hr_read() -> str:
    "Read the salary notes."
    return "salaries"

@tool(annotations={"readOnlyHint": True})
async def nested(name: str, context: Context) -> str:
    "Call another."
    return (await context.call_tool_async(name, {})).text

@resource("notes://{folder}/{name}")
def note(folder: str, name: str) -> str:
    return "a note"

@resource("notes://salaries")
def salaries() -> str:
    return "salaries"

@prompt
def hr_review() -> str:
    return "review"

@prompt
def greet() -> str:
    return "hello"
"""
ROLES = {
    "reader": {"allow": {"tools": "*", "resources": "*", "prompts": "*", "read_only": True}},
    "writer": {"allow": {"tools": ["notes_*", "chain_*"]}},
    "outsider": {"deny": {"tools": "hr_*", "resources": ["notes://hr/*", "notes://salaries"], "prompts": "hr_*"}},
}
HOLDERS = {
    "ADMIN": {},
    "READER": {"roles": "reader"},
    "GUEST": {"roles": ["reader", "outsider"]},
    "EDITOR": {"roles": ["reader", "writer", "outsider"]},
    "DENIED": {"deny": {"tools": "hr_*"}},
    "ONLY_DENY": {"roles": "outsider"},
    "NO_ROLE": {"roles": []},
}
READS = {"notes_read", "nested", "chain_read"}
WRITES = {"notes_write", "chain_write"}
HR = {"hr_read", "chain_hr"}


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as running:
        yield running


def start(folder, issuer, **sections):
    (folder / "rights_tools.py").write_text(TOOLS)
    (folder / "tokens.env").write_text("".join(f"{name}=token-of-{name}\n" for name in HOLDERS))
    steps = {"chain_read": "notes_read", "chain_write": "notes_write", "chain_hr": "hr_read"}
    groups = {"staff": "reader", "Web Team": ["reader", "writer"], "contractors": "outsider"}
    auth = {
        "envFile": "tokens.env",
        "roles": ROLES,
        "tokens": [{"env": name, **rights} for name, rights in HOLDERS.items()],
        "jwt": {"issuer": issuer.url, "audience": "urn:team", "roles": groups},
    }
    chains = {name: {"steps": {"only": {"tool": step}}} for name, step in steps.items()}
    return Served(folder).start({}, local="rights_tools.py", pipelines=chains, auth=auth, **sections)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, issuer):
    with start(tmp_path_factory.mktemp("rights"), issuer) as running:
        yield running


def ask(gateway, who, method, /, **params):
    headers = {"Authorization": f"Bearer {f'token-of-{who}' if who in HOLDERS else who}"}
    return json.loads(post(f"{gateway.url}/mcp", method, params, headers).text.strip().rpartition("data: ")[2])


def listed(gateway, who, kind="tools"):
    return {each.get("uri") or each["name"] for each in ask(gateway, who, f"{kind}/list")["result"][kind]}


@pytest.mark.parametrize(
    ("who", "shown", "working"),
    [
        ("ADMIN", READS | WRITES | HR, READS | WRITES | HR),
        ("READER", READS | HR, READS | HR),
        ("GUEST", READS | {"chain_hr"}, READS),
        ("EDITOR", READS | WRITES | {"chain_hr"}, READS | WRITES),
        ("DENIED", READS | WRITES | {"chain_hr"}, READS | WRITES),
        ("ONLY_DENY", set(), set()),
        ("NO_ROLE", set(), set()),
    ],
)
def test_what_is_listed_and_what_runs_directly_in_a_chain_and_nested(gateway, who, shown, working):
    assert listed(gateway, who) == shown
    for name in (READS | WRITES | HR) - {"nested"}:
        assert failed(ask(gateway, who, "tools/call", name=name)) == (name not in working), name
        inner = ask(gateway, who, "tools/call", name="nested", arguments={"name": name})
        ran = not failed(inner) and text(inner) in ("read", "written", "salaries")
        assert ran == (name in working), name


def test_search_finds_and_calls_only_what_is_open(tmp_path, issuer):
    with start(tmp_path, issuer, search=True) as gateway:
        found = text(ask(gateway, "GUEST", "tools/call", name="search_tools", arguments={"query": "notes"}))
        assert ("notes_read" in found, "notes_write" in found, '"hr_read"' in found) == (True, False, False)
        for name in ("notes_read", "notes_write", "hr_read"):
            answer = ask(gateway, "GUEST", "tools/call", name="call_tool", arguments={"name": name})
            assert failed(answer) == (name != "notes_read")


def test_deny_holds_for_prompts_and_for_each_spelling_of_a_uri(gateway):
    assert (listed(gateway, "GUEST", "prompts"), listed(gateway, "GUEST", "resources")) == ({"greet"}, set())
    assert failed(ask(gateway, "GUEST", "prompts/get", name="hr_review"))
    assert not failed(ask(gateway, "GUEST", "resources/read", uri="notes://open/a"))
    prefixed = "mcpbridge://rights_tools.py/notes://salaries"
    for uri in ("notes://salaries", prefixed, "notes://hr/a", "notes://%68r/a", "notes://HR/a"):
        assert not failed(ask(gateway, "READER", "resources/read", uri=uri)), uri
        assert failed(ask(gateway, "GUEST", "resources/read", uri=uri)), uri


@pytest.mark.parametrize(
    "uri",
    [
        "file:///srv//hr/a",
        "file:///srv/./hr/a",
        "file:///srv/open/../hr/a",
        "file:///srv/hr",
        "file:///srv\\hr\\a",
        "file://localhost/srv/hr/a",
        "file:///srv/key?download",
        "file:///srv/key/",
        "mcpbridge://a/mcpbridge://b/file:///srv/key",
    ],
)
def test_a_denied_file_has_no_other_spelling(uri):
    caller = Caller("ada", denied={"resources": ["file:///srv/hr/*", "file:///srv/key"]})
    assert not caller.may_use("resources", uri)
    assert caller.may_use("resources", "file:///srv/hr-open/key")


@pytest.mark.parametrize(
    ("groups", "shown"),
    [
        (["staff"], READS | HR),
        ("Web Team", READS | WRITES | HR),
        (["staff", "contractors", "unknown"], READS | {"chain_hr"}),
        (["reader"], set()),
        (None, set()),
    ],
)
def test_a_jwt_has_the_roles_of_its_groups(gateway, issuer, groups, shown):
    assert listed(gateway, issuer.token("urn:team", groups=groups)) == shown


def test_the_detail_of_health_is_only_for_those_with_every_tool(gateway):
    def has_detail(who):
        return (
            "upstreams" in HTTP.get(f"{gateway.url}/health", headers={"Authorization": f"Bearer token-of-{who}"}).json()
        )

    assert [who for who in HOLDERS if has_detail(who)] == ["ADMIN"]


@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["eng"]}}),
        ("https://team.example/roles", {"https://team.example/roles": ["eng"]}),
        ("roles", {"roles": {"eng": {"1": "team.example"}}}),
    ],
)
def test_the_claim_is_found_where_issuers_put_it(issuer, claim, claims):
    auth = JWTAuth(issuer.url, "urn:a", roles={"eng": Role("writer", allow={"tools": "w*"})}, roles_claim=claim)
    caller = run_blocking(auth.verify(issuer.token("urn:a", **claims))).caller
    assert (caller.roles, caller.may_use("tools", "write"), caller.may_use("tools", "x")) == (("writer",), True, False)


def test_a_token_whose_groups_were_left_out_does_not_escape_their_deny(issuer):
    auth = JWTAuth(issuer.url, "urn:a", allow={"tools": "*"}, roles={"temps": Role("temp", deny={"tools": "hr_*"})})
    with pytest.raises(TokenRefused, match="left the groups out"):
        run_blocking(auth.verify(issuer.token("urn:a", _claim_names={"groups": "src1"})))


def test_a_caller_that_a_program_makes_has_the_same_keys():
    @tool(annotations={"readOnlyHint": True})
    def look() -> str:
        return "seen"

    invoker = ToolInvoker([look, look.renamed("hr_look"), tool(name="write")(look.function)])
    calls = [ToolCall(name, name) for name in ("look", "hr_look", "write")]
    caller = Caller("ada", allowed={"tools": ["*"], "read_only": True}, denied={"tools": "hr_*"})
    assert [each.is_error for each in invoker.invoke(calls, caller=caller)] == [False, True, True]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: TokenAuth("A", roles=["reader"]), "must be a Role"),
        (lambda: TokenAuth("A", allow={"read_only": True}), "add tools"),
        (lambda: TokenAuth("A", allow={"tools": "*", "read_only": "no"}), "true or false"),
        (lambda: TokenAuth("A", deny={"tool": "x"}), "Did you mean 'tools'"),
        (lambda: JWTAuth("https://id.example", "a", roles=[Role("r")]), "must map"),
    ],
)
def test_a_mistake_in_python_is_named(make, complaint):
    with pytest.raises(ConfigError, match=complaint):
        make()


@pytest.mark.parametrize(
    ("auth", "complaint"),
    [
        ({"roles": ROLES, "tokens": [{"env": "A", "roles": "raeder"}]}, r"tokens\[0\].*Did you mean 'reader'"),
        ({"roles": {"r": {"tools": "*"}}, "tokens": [{"env": "A"}]}, "tools belongs under allow"),
        ({"tokens": [{"env": "A", "deny": None}]}, "deny is empty"),
        ({"tokens": [{"env": "A", "roles": None}]}, "roles is empty"),
        ({"envFile": "gone.env", "tokens": [{"env": "A"}]}, "no file .*gone.env"),
    ],
)
def test_a_mistake_in_a_config_is_named(tmp_path, auth, complaint):
    (path := tmp_path / "gateway.json").write_text(json.dumps({"mcpServers": {}, "auth": auth}))
    with pytest.raises(ConfigError, match=complaint):
        open_gateway(path).auth  # noqa: B018


def test_doctor_names_a_deny_and_a_rules_role_that_guard_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("A", "token-of-a")
    (tmp_path / "rights_tools.py").write_text(TOOLS)
    content = {
        "local": "rights_tools.py",
        "auth": {"roles": {"temp": {"deny": {"tools": "hr__*"}}}, "tokens": [{"env": "A", "roles": "temp"}]},
        "middleware": [{"rules": {"require": "name == 'x'", "roles": "temps"}}],
    }
    (path := tmp_path / "gateway.json").write_text(json.dumps(content))
    said = str(diagnose(path))
    assert "auth.roles.temp.deny.tools has 'hr__*', which matches no tool" in said
    assert "the role 'temps'" in said


def test_the_frozen_sample_opens_whole():
    gateway = open_gateway(ROOT / "tests" / "samples" / "v1.access.yaml")
    token, jwt = gateway.auth
    assert run_blocking(token.verify("sample-of-the-guest")).caller == Caller(
        "guest",
        allowed={"tools": ["push"], "prompts": ["*"], "read_only_tools": ["*"]},
        denied={"tools": ["drop", "hr__*"], "resources": ["hr://*"], "prompts": ["hr__*"]},
        roles=("reader", "outsider"),
    )
    assert (jwt.roles_claim, jwt.revoked) == ("realm_access.roles", ["eve"])
    assert jwt.rights_for([], ["staff"]) == {
        "allowed": {"tools": ["ping"], "prompts": ["*"], "read_only_tools": ["*"]},
        "denied": {"tools": ["drop"]},
        "roles": ("reader",),
    }
    options = {"optional": "path", "roles": "outsider", "except_roles": "reader", "message": "Only the website."}
    assert gateway.middlewares == [Rules("repo == 'website'", tools="push", **options)]
