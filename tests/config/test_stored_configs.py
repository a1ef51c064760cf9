"""The frozen samples of the first config format open whole. Never edit a sample or a value here to make this pass."""

import shutil
from pathlib import Path

import pytest

from mcpbridge import (
    Approval,
    Audit,
    ConfigToolset,
    ImportedMiddleware,
    RateLimit,
    Retry,
    SizeCap,
    Timeout,
    load_toolset,
    open_gateway,
)
from mcpbridge.config.reader import read_config
from mcpbridge.gateway.middleware import build_middlewares
from mcpbridge.tasks.options import TaskOptions
from tests.samples.v1_middleware import with_argument
from tests.support.processes import ROOT

SAMPLES = ROOT / "tests" / "samples"
NOTES = {
    "type": "stdio",
    "command": "notes-server",
    "args": ["--port", "8080", "${NOTES_ROOT:-notes}", "$${KEPT}"],
    "env": {"VERBOSE": "true", "VERSION": "3.10", "NOTES_TOKEN": "${NOTES_TOKEN}"},
    "env_vars": ["LANG"],
    "include": ["read*", "add"],
    "exclude": ["read_raw"],
    "read_only": True,
    "prefix": "n",
    "rename": {"read": "open"},
    "descriptions": {"read": "Opens a «note»."},
    "fixed_arguments": {"read": {"limit": 5}},
    "retry": ["read"],
    "connection_timeout": 12,
    "invocation_timeout": 2.5,
    "on_demand": True,
    "idle_timeout": 300,
    "protocol": "legacy",
    "max_message_bytes": 2**20,
}
SHOP = {
    "spec": "https://shop.example/openapi.json",
    "base_url": "https://shop.example/v2",
    "credentials": {"key": "${SHOP_KEY}"},
    "server_variables": {"region": "eu"},
    "tags": ["order*"],
    "exclude_tags": ["orders-admin"],
    "methods": ["GET", "POST"],
    "output_schemas": True,
    "max_answer_bytes": 65536,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for name in ("v1_tools.py", "v1.env"):
        shutil.copy(SAMPLES / name, folder)
    return folder


@pytest.fixture(params=["json", "yaml", "toml"])
def sample(request, folder):
    path = Path(shutil.copy(SAMPLES / f"v1.config.{request.param}", folder))
    shutil.copy(SAMPLES / "v1.lock.json", f"{path}.lock")
    return path


def test_each_key_of_an_entry_is_read(sample):
    config = read_config(sample)
    notes = config.servers["notes"]
    assert (config.warnings, list(config.servers)) == ([], ["notes", "tracker", "wiki", "billing", "old"])
    assert {key: getattr(notes, key) for key in NOTES} == NOTES
    assert (Path(notes.cwd), Path(notes.env_file)) == (sample.parent / "work", sample.parent / "v1.env")


def test_the_endpoints_are_the_same(sample, monkeypatch):
    monkeypatch.setenv("TRACKER_TOKEN", "tracker-token")
    sources = load_toolset(sample).sources
    assert list(sources) == ["v1_tools.py", "notes", "tracker", "wiki", "billing"]
    notes, tracker, wiki, billing = (each.server_info for each in list(sources.values())[1:])
    assert notes.resolve()["args"] == ["--port", "8080", "notes", "${KEPT}"]
    assert notes.resolve()["env"]["NOTES_TOKEN"] == "from-the-env-file"
    assert [tracker.resolve()[key] for key in ("token", "headers")] == ["tracker-token", {"X-Team": "blue"}]
    assert (tracker.sse_fallback, billing.sse_fallback, type(wiki).__name__) == (True, False, "SSEServerInfo")
    assert type(wiki.auth).__name__ == "BrowserOAuth"
    assert billing.auth.to_dict()["data"] == {
        "issuer": "https://login.example",
        "client_id": "gateway",
        "client_secret": "${BILLING_SECRET}",
        "scopes": ["read"],
    }


def test_the_lock_beside_it_lists_the_server_that_starts_on_demand(sample):
    with load_toolset(sample).sources["notes"] as notes:
        assert [(each.name, each.description) for each in notes] == [("n__open", "Opens a «note».")]


def test_the_middleware_and_the_ways_in_are_the_same(sample):
    gateway = open_gateway(sample)
    assert gateway.middlewares == [
        Audit(str(sample.parent / "calls.jsonl"), arguments=True, tools=["tracker__*"]),
        Approval(tools=["billing__*"]),
        RateLimit(100, 10, per_caller=False, per_tool=True),
        Retry(tools=["wiki__*"], attempts=2, backoff=0.25, max_backoff=4),
        SizeCap(9000, max_media_bytes=100_000),
        Timeout(20, per_tool={"wiki__*": 40}),
    ]
    token, jwt = gateway.auth
    assert (token.env, token.name) == ("READER_TOKEN", "reader")
    assert token.allow == {"tools": ["n__*"], "resources": ["notes://*"], "prompts": ["review"]}
    assert (jwt.issuer, jwt.audience, jwt.resource_url) == (
        "https://login.example",
        "gateway",
        "https://gateway.example/mcp",
    )
    assert (list(jwt.required_scopes), jwt.scopes) == (["mcp"], {"notes": {"tools": ["n__*"]}})


def test_the_chain_runs(sample):
    saved = load_toolset(sample).to_dict()["data"]
    local = load_toolset(sample.with_name("v1_tools.py"))
    with ConfigToolset({"local": local}, saved["pipelines"]) as tools:  # without the servers, which do not exist
        assert tools["shout_twice"].description == "Shouts a text, and then what came of it."
        assert tools["shout_twice"].invoke() == {"said": "HELLO HELLO", "steps": 2}


def test_each_key_of_an_api_is_read():
    config = read_config(SAMPLES / "v1.options.yaml")
    assert config.warnings == []
    assert {key: getattr(config.apis["shop"], key) for key in SHOP} == SHOP
    assert config.apis["billing"].auth.model_dump(exclude_unset=True) == {
        "type": "client_credentials",
        "issuer": "https://login.example",
        "client_id": "gateway",
        "private_key": "${BILLING_KEY}",
        "algorithm": "ES256",
    }


def test_the_other_keys_of_an_entry_are_read():
    wiki, notes = read_config(SAMPLES / "v1.options.yaml").servers.values()
    assert (wiki.env_http_headers, wiki.not_secret) == ({"X-Team": "TEAM"}, ["X-Cache-Key"])
    assert (wiki.progress_extends_timeout, wiki.relay_roots) == (True, False)
    assert wiki.auth.model_dump(exclude_unset=True) == {
        "type": "oauth",
        "client_id": "gateway",
        "issuer": "http://login.example",
        "redirect_uri": "http://127.0.0.1:8765/back",
        "assume_pkce_support": True,
        "allow_insecure_http": True,
    }
    assert notes.auth.client_metadata_url == "https://gateway.example/client.json"


def test_search_shared_tasks_and_the_other_middleware_are_the_same():
    config = read_config(SAMPLES / "v1.options.yaml")
    assert (config.search.pin, config.search.embeddings) == (["wiki__read*"], "example/small-model")
    assert TaskOptions.of(config.tasks) == TaskOptions(redis="${REDIS_URL}", lost_after=30)
    assert build_middlewares(config) == [
        Audit(required=True),
        Approval(tools=["shop__*"], pause=True),
        ImportedMiddleware(with_argument, {"name": "team", "value": "blue"}),
    ]
