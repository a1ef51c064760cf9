"""A description as a target, and a config's `openapi` section."""

import json
import zipfile

import jsonschema
import pytest

from mcpbridge import (
    ConfigError,
    OpenAPIToolset,
    check_lock,
    diagnose,
    from_dict,
    install,
    load_toolset,
    lock_config,
)
from mcpbridge.config.documents import read_document
from mcpbridge.config.models import json_schema
from mcpbridge.config.targets import parse_target
from mcpbridge.desktop.bundles.pack import pack
from tests.support.apis import INTEGER, described, one, parameter
from tests.support.processes import ROOT, eventually
from tests.support.wire import failed, text

PATHS = {
    "/pets/{id}": {
        "get": {"operationId": "getPet", "summary": "Find a pet", "parameters": [parameter("id", "path", INTEGER)]},
        "delete": {"operationId": "dropPet"},
    }
}


def write(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.fixture
def spec(api, tmp_path):
    return write(tmp_path / "shop.json", described(PATHS, servers=[{"url": api.url}]))


@pytest.fixture
def config(spec, tmp_path):
    def make(more=None, **entry):
        return write(tmp_path / "servers.json", {"openapi": {"shop": {"spec": spec.name, **entry}}, **(more or {})})

    return make


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ("paths: {}\nopenapi: '3.0.0'\n", "openapi"),
        ("\ufeffswagger: 2.0\r\n", "openapi"),
        ('{"paths":{},"openapi":"3.1.0"}', "openapi"),
        ("openapi:\n  3d: {spec: a.json}\n", "config"),
        ('{"mcpServers": {"a": {"command": "a", "env": {"openapi": "3"}}}}', "config"),
    ],
)
def test_a_file_is_told_by_its_content(tmp_path, content, kind):
    (path := tmp_path / "file.yaml").write_bytes(content.encode())
    assert parse_target(path).kind == kind


def test_a_url_is_told_by_its_ending_or_a_mark():
    for url in ("http://h/openapi.json?v=1", "http://h/a.YML", "http://h/v3/api-docs", "openapi:http://h/spec"):
        assert parse_target(url).kind == "openapi"
    for url in ("http://h/mcp", "http://h.json", "http://h/openapi", "http://h/mcp?a=b.json"):
        assert parse_target(url).kind == "url"


def test_a_description_is_listed_called_and_examined(command, api, elsewhere, spec, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "shop-token")
    assert isinstance(load_toolset(spec), OpenAPIToolset)
    assert "getPet" in command("list", spec)[1]
    done = command("call", spec, "getPet", "id=7", "--base-url", f"{elsewhere.url}/v1", "--token-env", "SHOP_TOKEN")
    assert json.loads(done[1]) == {"ok": True}
    assert (elsewhere.last.target, elsewhere.last.headers["Authorization"]) == ("/v1/pets/7", "Bearer shop-token")
    (report,) = diagnose(spec).servers
    assert (report.status, report.protocol, report.tools, api.requests) == ("ok", "OpenAPI 3.1.0", 2, [])


def test_a_description_has_a_lock_file_beside_it(api, spec):
    assert lock_config(spec).tools == {"shop": 2}
    write(spec, described({**PATHS, **one()}, servers=[{"url": api.url}]))
    assert [(each.tool, each.kind) for each in check_lock(spec).drift] == [("op", "added")]
    with load_toolset(spec) as tools:
        assert [tool.name for tool in tools] == ["getPet", "dropPet"]
    with pytest.raises(ConfigError, match="under openapi"):
        lock_config(f"{api.url}/openapi.json")


def test_a_configs_api_has_a_prefix_middleware_chains_and_a_saved_form(api, config, tmp_path):
    write(tmp_path / "shop.env", "SHOP_TOKEN=from-a-file")
    more = {
        "pipelines": {"seven": {"steps": {"a": {"tool": "shop__getPet", "with": {"id": 7}}}}},
        "middleware": [{"audit": {"path": "audit.log"}}],
    }
    saved = load_toolset(config(more, token="${SHOP_TOKEN}", envFile="shop.env", methods="GET")).to_dict()
    assert "from-a-file" not in json.dumps(saved)
    with from_dict(saved) as tools:
        assert [tool.name for tool in tools] == ["shop__getPet", "seven"]
        assert tools["seven"].invoke() == {"ok": True}
    assert (api.last.target, api.last.headers["Authorization"]) == ("/pets/7", "Bearer from-a-file")
    assert "shop__getPet" in (tmp_path / "audit.log").read_text()


def test_a_configs_lock_and_doctor_cover_its_apis(command, api, spec, config):
    path = config(on_demand=True)
    assert lock_config(path).tools == {"shop": 2}
    assert diagnose(path).servers[0].status == "ok"
    write(spec, described({"/pets": {"delete": {"operationId": "getPet"}}}, servers=[{"url": api.url}]))
    assert "differs from the lock file" in diagnose(path).servers[0].findings[0].message
    assert command("call", path, "shop__getPet", "id=1")[0] == 1
    assert api.requests == []
    assert "There is no file" in diagnose(config(spec="gone.json")).servers[0].findings[0].message


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ({"openapi": {"a": {}}}, r"openapi\.a\.spec is missing"),
        ({"openapi": {"a": {"spec": "a.json", "method": "GET"}}}, "Did you mean 'methods'"),
        ({"openapi": {"a": {"spec": "a.json", "base_url": "h"}}}, "must start with http"),
        ({"openapi": ["a.json"]}, "mapping of names"),
        ({"openapi": {"a": {"spec": "a.json"}}, "mcpServers": {"a": {"command": "a"}}}, "name of its own"),
    ],
)
def test_a_mistake_in_the_section_is_named(tmp_path, document, problem):
    with pytest.raises(ConfigError, match=problem):
        load_toolset(write(tmp_path / "servers.json", document))


def test_the_sample_fits_the_schema():
    jsonschema.validate(read_document(ROOT / "configs" / "gitea.yaml"), json_schema())
    assert list(load_toolset(ROOT / "configs" / "gitea.yaml").sources) == ["gitea"]


@pytest.mark.slow
def test_a_gateway_serves_an_api_through_search_and_follows_edits(api, config, serve):
    wire = serve(config(), "--search", "--watch")
    assert json.loads(text(wire.call("search_tools", query="find a pet")))[0]["name"] == "shop__getPet"
    assert failed(wire.request("tools/call", name="shop__getPet", arguments={"id": "x"}))
    assert api.requests == []
    assert wire.request("tools/call", name="shop__getPet", arguments={"id": 1})["result"]["structuredContent"]
    config(exclude=["getPet"])
    assert eventually(lambda: failed(wire.request("tools/call", name="shop__getPet", arguments={"id": 1})))


def test_install_passes_on_what_an_api_needs(command, config, tmp_path):
    def entry():
        return json.loads((tmp_path / "mcp.json").read_text())["mcpServers"].popitem()[1]

    install("cursor", config(token="${SHOP_TOKEN}"), config_path=tmp_path / "mcp.json", check=False)
    assert entry()["env"]["SHOP_TOKEN"] == "${env:SHOP_TOKEN}"
    words = [
        "install",
        "cursor",
        "openapi:http://127.0.0.1:1/spec",
        "--config-path",
        tmp_path / "mcp.json",
        "--no-check",
    ]
    assert command(*words, "--header", "X-Api-Key: spelled-out")[0] == 1
    assert command(*words, "--header", "X-Api-Key: ${KEY}", "--base-url", "http://127.0.0.1:2")[0] == 0
    assert entry()["args"][-5:] == [words[2], "--header", "X-Api-Key: ${KEY}", "--base-url", "http://127.0.0.1:2"]
    assert "KEY" in entry()["env"]


def test_a_bundle_carries_the_description_and_asks_for_the_token(api, spec, config, tmp_path, monkeypatch):
    write(tmp_path / "id.json", INTEGER)
    write(spec, described(one(parameters=[parameter("id", schema={"$ref": "id.json"})]), servers=[{"url": api.url}]))
    bundle = pack(config(token="spelled-out-token"), output=tmp_path / "shop.mcpb")
    with zipfile.ZipFile(bundle.path) as archive:
        names = [name for name in archive.namelist() if name.startswith("app/")]
        assert not any(b"spelled-out-token" in archive.read(name) for name in names)
        archive.extractall(tmp_path / "out", names)
    monkeypatch.setenv(bundle.variables[0], "given-later")
    with load_toolset(tmp_path / "out" / "app" / "bundled-config.json") as tools:
        assert tools["shop__op"].parameters["properties"] == {"id": INTEGER}
        tools["shop__op"].invoke()
    assert api.last.headers["Authorization"] == "Bearer given-later"


def test_commands_that_cannot_take_an_api_say_so(command, spec, config):
    assert "under openapi" in command("pack", spec)[2]
    assert "no config" in command("add", spec, "a", "--", "a")[2]
    assert "is an API" in command("disable", config(), "shop")[2]
