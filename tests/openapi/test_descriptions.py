"""From a description to tools."""

import json
import os

import pytest

from mcpbridge import ConfigError, MCPConnectionError, OpenAPIToolset, ToolArgumentError, ToolInvocationError
from mcpbridge.core.names import is_safe_name
from tests.support.apis import INTEGER, STRING, body, described, one, parameter, record, ref

YAML = """\
openapi: 3.0.3
info: {title: Shop, version: 1}
x-shared: &shared {in: query, required: true}
paths:
  /x:
    get:
      operationId: op
      parameters:
        - <<: *shared
          name: on
          schema: {type: string, enum: [on, no, 2024-01-01, 010, "1"], default: no}
        - {name: n, in: query, schema: {type: number, maximum: 1e3, nullable: true}}
      responses:
        200: {description: Café}
"""


def names(tools):
    return [tool.name for tool in tools]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_as_1_2(load, tmp_path, encoding):
    (path := tmp_path / "api.yaml").write_text(YAML, encoding, newline="\r\n")
    assert load(path)["op"].parameters == {
        "type": "object",
        "properties": {
            "on": {"type": "string", "enum": ["on", "no", "2024-01-01", "010", "1"], "default": "no"},
            "n": {"type": ["number", "null"], "maximum": 1000},
        },
        "required": ["on"],
    }


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("api.json", '{"openapi": "3.0.0",\n "paths": {', "line 2"),
        ("api.yaml", "openapi: 3.0.0\npaths:\n\t/x: {}", "line 3"),
        ("api.yaml", "", "no OpenAPI description"),
        ("api.yaml", "swagger: '1.2'", "version '1.2'"),
        ("api.yaml", "a: " + "[" * 5000, "nest"),
        (
            "api.yaml",
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "too large",
        ),
    ],
    ids=range(6),
)
def test_a_broken_file_is_named_with_its_fault(load, tmp_path, name, text, problem):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=problem):
        load(path).warm_up()


def test_it_is_lazy_and_reads_once(api, load):
    api.answers["/api.json"] = (200, {}, described(one()))
    tools = load(f"{api.url}/api.json")
    assert api.requests == []
    tools.warm_up()
    tools["op"].invoke()
    assert [each.target for each in api.requests] == ["/api.json", "/x"]


def test_a_url_that_is_no_description(api, load):
    api.answers = {"/docs": (200, {"Content-Type": "text/html"}, b"<html>"), "/gone": (404, {}, b"")}
    with pytest.raises(ConfigError, match="web page"):
        load(f"{api.url}/docs").warm_up()
    with pytest.raises(MCPConnectionError, match="404"):
        load(f"{api.url}/gone").warm_up()


def test_mistakes_are_caught_at_construction():
    with pytest.raises(TypeError, match="Did you mean 'base_url'"):
        OpenAPIToolset("api.json", baseurl="x")
    with pytest.raises(TypeError, match="a path, a URL or a mapping"):
        OpenAPIToolset(b"{}")
    with pytest.raises(ConfigError, match="http"):
        OpenAPIToolset("api.json", base_url="localhost:80")


def test_names_are_safe_and_do_not_depend_on_order(load):
    ids = ["a/b", "a_b", "c/d", "same", "same", "x" * 100, "x" * 101, "9é", "名前", None]
    paths = {f"/p{number}/{{id}}": {"get": {"operationId": each}} for number, each in enumerate(ids)}
    found = names(load(described(paths)))
    assert found[1:3] + found[7:] == ["a_b", "c_d", "_9_", "get_p8_id", "get_p9_id"]
    assert len(set(found)) == len(ids)
    assert all(map(is_safe_name, found))
    assert names(load(described(dict(reversed(paths.items()))))) == found[::-1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tags": ["pet*"]}, ["pets_list", "pets_delete"]),
        ({"exclude_tags": "admin"}, ["pets_list", "ping"]),
        ({"methods": ["post", "DELETE"]}, ["pets_delete", "ping"]),
        ({"read_only": True}, ["pets_list"]),
        ({"exclude": ["pets/del*"], "rename": {"pets/list": "all"}, "prefix": "p"}, ["p__all", "p__ping"]),
        ({"tool_names": ["ping"]}, ["ping"]),
    ],
)
def test_selection(load, options, expected):
    pets = {
        "get": {"operationId": "pets/list", "tags": ["pets"]},
        "delete": {"operationId": "pets/delete", "tags": ["pets", "admin"]},
    }
    assert names(load(described({"/pets": pets, "/ping": {"post": {"operationId": "ping"}}}), **options)) == expected


def test_annotations_follow_the_method(load):
    item = {"get": {}, "put": {}, "post": {}, "additionalOperations": {"COPY": {}}}
    hints = {tool.name: tool.annotations for tool in load(described({"/x": item}, "3.2.0"))}
    assert hints["get_x"] == {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True}
    assert hints["put_x"] == {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True}
    assert hints["post_x"] == hints["copy_x"] == {"readOnlyHint": False, "idempotentHint": False}


def test_one_bad_operation_costs_only_itself(load, caplog):
    paths = {
        "/dangling": {"get": {"parameters": [{"$ref": "#/nowhere"}]}},
        "/circle": {"post": {"requestBody": {"$ref": "#/paths/~1circle/post/requestBody"}}},
        "/nameless": {"get": {"parameters": [{"in": "query"}]}},
        "/text": {"get": "soon"},
        "/item": {"$ref": "#/nowhere"},
        "/loose": {"get": {"parameters": [parameter("a", schema=ref("Gone"))]}},
        "/good": {"get": {"responses": {"200": {"$ref": "#/nowhere"}}}},
    }
    assert names(load(described(paths), tags=None, exclude_tags=["nope"])) == ["get_loose", "get_good"]
    for named in ("GET /dangling", "POST /circle", "GET /nameless", "GET /text", "path /item", "Gone", "'nope'"):
        assert named in caplog.text


def test_schemas_are_merged_and_mended(op):
    schemas = {
        "Id": {**INTEGER, "readOnly": True},
        "Base": {**record("id", id=ref("Id"), size={"type": "number", "minimum": 0, "exclusiveMinimum": True})},
        "Pet": {"allOf": [ref("Base"), record("name", name={"type": "String", "maxLength": "9"}, at={"type": "date"})]},
    }
    tool = op("post", requestBody=body(ref("Pet")), top={"components": {"schemas": schemas}})
    properties = {"size": {"type": "number", "exclusiveMinimum": 0}, "name": STRING, "at": {}}
    assert tool.parameters == {"type": "object", "properties": properties, "required": ["name"]}


def test_a_recursive_schema_is_summarized_and_still_checked(api, op):
    schemas = {"Node": record(size=INTEGER, next={"allOf": [ref("Node")], "nullable": True})}
    tool = op("post", requestBody=body(ref("Node")), top={"components": {"schemas": schemas}})
    assert "$ref" not in json.dumps(tool.parameters)
    with pytest.raises(ToolArgumentError, match=r"next\.next\.next\.size"):
        tool.invoke(next={"next": {"next": {"size": "big"}}})
    tool.invoke(next={"next": {"next": None}})
    assert len(api.requests) == 1


def test_a_kind_that_extends_the_choice_that_lists_it(api, op):
    schemas = {
        "Pet": {"oneOf": [ref("Cat"), ref("Dog")]},
        "Cat": {"allOf": [ref("Pet"), record("lives", lives=INTEGER)]},
        "Dog": {"allOf": [ref("Pet"), record("bark", bark=STRING)]},
    }
    tool = op("post", requestBody=body(ref("Pet")), top={"components": {"schemas": schemas}})
    tool.invoke(body={"lives": 9})
    with pytest.raises(ToolArgumentError):
        tool.invoke(body={"lives": "many"})


def test_no_definition_passes_60_kb(api, load):
    schemas = {f"L{n}": record(**{f"f{k}": ref(f"L{n + 1}") for k in range(8)}) for n in range(12)} | {"L12": INTEGER}
    wide = record("p0", **{f"p{n}": {**STRING, "description": "é" * 50} for n in range(6000)})
    choices = record(a={"enum": [f"choice-{n}" for n in range(20_000)]}, b=record(c=INTEGER))
    paths = {
        f"/{name}": {"post": {"description": "é" * 10**5, "requestBody": body(each), "responses": {"200": body(each)}}}
        for name, each in {"deep": ref("L0"), "wide": wide, "enum": choices}.items()
    }
    tools = load(described(paths, components={"schemas": schemas}), base_url=api.url, output_schemas=True)
    for tool in tools:
        assert len(json.dumps(tool.definition, separators=(",", ":")).encode()) <= 60_000
    assert tools["post_enum"].parameters["properties"]["b"]["properties"] == {"c": INTEGER}
    deep = "text"
    for _ in range(11):
        deep = {"f0": deep}
    for name, arguments in {"deep": {"f0": deep}, "wide": {"p0": "", "p5999": 1}, "enum": {"a": "other"}}.items():
        with pytest.raises(ToolArgumentError):
            tools[f"post_{name}"].invoke(**arguments)
    assert api.requests == []


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def test_references_reach_only_the_files_beside_a_local_description(api, load, tmp_path, caplog):
    outside = write(tmp_path / "outside.json", {"description": "private"})
    targets = ["my%20parts/a.json#/A", "../outside.json", outside.as_uri(), f"{api.url}/a.json", "link.json"]
    parameters = [parameter(f"p{number}", schema={"$ref": each}) for number, each in enumerate(targets)]
    path = write(tmp_path / "api" / "api.json", described(one(parameters=parameters), N=INTEGER))
    write(tmp_path / "api" / "my parts" / "a.json", {"A": record(b={"$ref": "#/B"}), "B": {"$ref": "../api.json#/N"}})
    if os.name == "posix":
        (tmp_path / "api" / "link.json").symlink_to(outside)
    first, *others = load(path)["op"].parameters["properties"].values()
    assert (first["properties"], others, api.requests) == ({"b": INTEGER}, [{}] * 4, [])
    assert "only to the files in its folder" in caplog.text


def test_references_reach_only_a_fetched_descriptions_own_origin(api, elsewhere, load, tmp_path):
    local = write(tmp_path / "a.json", INTEGER)
    targets = ["parts/a.json", f"{elsewhere.url}/a.json", local.as_uri(), "/moved.json"]
    parameters = [parameter(f"p{number}", schema={"$ref": each}) for number, each in enumerate(targets)]
    api.answers = {
        "/v1/api.json": (200, {}, described(one(parameters=parameters))),
        "/v1/parts/a.json": (200, {}, INTEGER),
        "/moved.json": (302, {"Location": f"{elsewhere.url}/a.json"}, b""),
    }
    assert list(load(f"{api.url}/v1/api.json")["op"].parameters["properties"].values()) == [INTEGER, {}, {}, {}]
    assert elsewhere.requests == []


def test_a_lock_withholds_an_operation_that_comes_to_mean_another_request(api, load, tmp_path):
    lock = tmp_path / "api.lock"
    load(described({**one(), "/y": {"get": {}}}), base_url=api.url).write_lock(lock)
    changed = load(described({**one(path="/other"), "/y": {"get": {}}}), base_url=api.url, lock=lock)
    assert names(changed) == ["get_y"]
    with pytest.raises(ToolInvocationError, match="only tools"):
        changed.get_prompt("any")
