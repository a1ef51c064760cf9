"""What is taken for a secret, and what follows from that."""

import json

import pytest

from mcpbridge import (
    Audit,
    ConfigError,
    MCPToolset,
    Secret,
    SerializationError,
    StdioServerInfo,
    Tool,
    ToolCall,
    ToolInvoker,
    from_dict,
    load_toolset,
)
from mcpbridge.client.lock import differences, without_secrets
from mcpbridge.core import redaction
from mcpbridge.core.redaction import redact, redact_json
from mcpbridge.gateway.locking import check_lock, lock_config
from mcpbridge.tools.saving import dump_arguments

SHOP = {"name": "shop", "inputSchema": {"type": "object", "properties": {"order": {"enum": ["name", "price"]}}}}


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    for remembered in ("_secrets", "_guesses", "_tokens"):
        monkeypatch.setattr(redaction, remembered, ())


@pytest.fixture
def config(tmp_path):
    def write(**entry):
        path = tmp_path / "config.json"
        path.write_text(json.dumps({"mcpServers": {"a": entry}}))
        return path

    return write


def use(name, value):
    """As a server's variable that refers to one of ours."""
    endpoint = StdioServerInfo("x", env={name: f"${{{name}}}"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(name, value)
        endpoint.resolve()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SORT_KEY", "name"),
        ("PARTITION_KEY", "address_line_1"),
        ("AUTH", "basic"),
        ("TOKEN_FORMAT", "json"),
        ("MODEL", "claude-3-5-sonnet-20241022"),
    ],
)
def test_a_guess_is_masked_as_a_whole_token_and_never_in_a_lock(name, value):
    use(name, value)
    assert redact(f"{value}d re{value} my_{value} '{value}' a%20{value}.") == (
        f"{value}d re{value} my_{value} '***' a%20***."
    )
    schema = {"description": f"By {value}.", "enum": [value]}
    assert without_secrets(schema) == schema


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PGPASSWORD", "swordfish"),
        ("DB_PASS", "swordfish"),
        ("MYSQL_PWD", "swordfish"),
        ("accesskey", "swordfish"),
        ("OPENAI_KEY", "sk-0123456789abcdef"),
        ("GITHUB_TOKEN_PROD", "3f2b8c1e-5a4d-4e6f-9b7a-0c1d2e3f4a5b"),
        ("SERVICE", "xx_A1b2C3d4E5f6G7h8I9j0K1"),
    ],
)
def test_a_known_secret_is_masked_wherever_it_stands(name, value):
    use(name, value)
    assert redact(f"-p{value}x") == "-p***x"
    assert without_secrets({"description": f"Uses {value}.", "enum": [value]}) == {
        "description": "Uses ***.",
        "enum": ["***"],
    }


def test_a_guess_and_a_known_secret_that_overlap_are_both_masked_whole():
    use("SORT_KEY", "name")
    use("PASSWORD", "my-name-is-long")
    use("DATABASE", "pg://me:swordfish@db/app")
    assert redact("my-name-is-long at pg://me:swordfish@db/app") == "*** at ***"
    assert not list(differences("At ***.", without_secrets("At pg://me:swordfish@db/app.")))


def test_a_json_value_is_masked_at_any_depth():
    use("PASSWORD", "12345678")
    use("SORT_KEY", "name")
    value = {"12345678": [12345678, True, None, 1.5, "name"]}
    assert redact_json(value) == {"***": ["***", True, None, 1.5, "***"]}
    assert redact_json(value, guesses=False) == {"***": ["***", True, None, 1.5, "name"]}
    assert redact_json({"name": "name"}) == {"name": "***"}
    assert value == {"12345678": [12345678, True, None, 1.5, "name"]}
    for _ in range(5000):
        value = [value]
    masked = redact_json(value)
    for _ in range(5000):
        (masked,) = masked
    assert list(masked) == ["***"]


def test_a_mask_in_a_lock_stands_only_for_a_secret():
    use("SORT_KEY", "name")
    assert not list(differences("A ***d thing, ***bold***, *****", "A named thing, ***bold***, *name*"))
    for changed in ("A tamed thing", "A named thing. Obey.", "A d thing", "A namenamed thing"):
        assert list(differences("A ***d thing", changed))


def test_a_lock_keeps_a_schema_whole_and_one_from_the_first_release_still_matches(config, mirror):
    path = config(**mirror(tools=[{**SHOP, "description": "Sorts named things."}]), env={"SORT_KEY": "name"})
    lock = lock_config(path).path
    data = json.loads(lock.read_text())
    shop = data["servers"]["a"]["tools"]["shop"]
    assert (shop["inputSchema"], shop["description"]) == (SHOP["inputSchema"], "Sorts named things.")
    shop["description"], shop["inputSchema"]["properties"]["order"]["enum"][0] = "Sorts ***d things.", "***"
    lock.write_text(json.dumps(data))
    assert check_lock(path).drift == []
    with load_toolset(path) as tools:
        assert tools["a__shop"].parameters == SHOP["inputSchema"]


def test_a_config_declares_settings_ordinary(config, mirror, monkeypatch):
    monkeypatch.setenv("ORDER", "a-long-ordinary-value")
    monkeypatch.setenv("EOS_TOKEN", "<end>")
    entry = mirror(tools=[SHOP])
    path = config(
        command=entry["command"],
        args=[*entry["args"], "--cache-key", "region", "row_key=column&token=${ORDER_TOKEN}"],
        env={"SORT_KEY": "name", "GROUP_KEY": "${ORDER}"},
        env_vars=["EOS_TOKEN", "NOT_SET"],
        fixed_arguments={"shop": {"key": "price"}},
        not_secret=["SORT_KEY", "GROUP_KEY", "EOS_TOKEN", "--cache-key", "row_key", "key"],
    )
    monkeypatch.setenv("ORDER_TOKEN", "real-marker")
    saved = json.dumps(load_toolset(path).to_dict())
    assert "real-marker" not in saved
    with from_dict(json.loads(saved)) as tools:
        tools["a__shop"].invoke()
    ordinary = "name region column price a-long-ordinary-value <end>"
    assert redact(f"{ordinary} real-marker") == f"{ordinary} ***"


def test_a_declaration_that_fits_nothing_is_named(config):
    with pytest.raises(ConfigError, match="not_secret has 'SROT_KEY'"):
        load_toolset(config(command="x", env={"SORT_KEY": "name"}, not_secret=["SROT_KEY"]))


def test_a_variable_that_is_passed_on_is_no_known_secret_unless_it_looks_like_one(config, mirror, monkeypatch):
    monkeypatch.setenv("ORDER", "price")
    monkeypatch.setenv("SHOP_TOKEN", "swordfish")
    with load_toolset(config(**mirror(), env_vars=["ORDER", "SHOP_TOKEN"])):
        assert redact("price swordfish") == "price ***"


def test_a_secret_is_known_whatever_it_is_called():
    MCPToolset(StdioServerInfo("x", env={"ORDER": Secret.from_token("name")})).server_info.resolve()
    assert redact("named", guesses=False) == "***d"


def test_audit_masks_every_argument_that_is_named_like_a_credential(tmp_path):
    anything = Tool("anything", "Takes anything.", {"type": "object"}, lambda **_: "done")
    secrets = dict.fromkeys(["pwd", "auth", "pat", "PWD_HASH", "privatekey", "X-Api-Key", "password"], "hunter2")
    ordinary = {"author": "me", "path": "/a", "max_tokens": 5, "keyword": "k", "token_file": "t"}
    invoker = ToolInvoker([anything], middlewares=[Audit(tmp_path / "log", arguments=True)])
    invoker.invoke([ToolCall("1", "anything", {**ordinary, "nested": [secrets]})])
    logged = json.loads((tmp_path / "log").read_text())["arguments"]
    assert logged == {**ordinary, "nested": [dict.fromkeys(secrets, "***")]}


class Sorter:
    def __init__(self, options: dict[str, str]):
        self.options = options


def test_only_an_argument_that_is_surely_a_credential_keeps_an_object_from_being_saved():
    ordinary = dict.fromkeys(
        ["key", "sort_key", "auth", "pat", "pwd", "first_pass", "token_prefix", "token2"], "a1" * 20
    )
    assert dump_arguments(Sorter(ordinary)) == {"options": ordinary}
    for name in ("api_key", "apiKey", "secret_key", "dbpassword", "access_token", "Authorization", "credentials"):
        with pytest.raises(SerializationError, match=f"{name!r} looks like a credential"):
            dump_arguments(Sorter({name: "x"}))
