"""What goes on the wire."""

from base64 import b64encode
from urllib.parse import parse_qsl, unquote

import pytest

from mcpbridge import ToolArgumentError
from tests.support.apis import BINARY, INTEGER, STRING, body, described, one, parameter, record, ref

LIST, OBJECT = ["blue", "black"], {"R": 100, "G": 200}
BYTES = bytes(range(256))
BASE64 = b64encode(BYTES).decode()
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


@pytest.mark.parametrize(
    ("location", "style", "explode", "expected"),
    [
        ("path", None, None, ["blue", "blue,black", "R,100,G,200"]),
        ("path", "simple", True, ["blue", "blue,black", "R=100,G=200"]),
        ("path", "label", False, [".blue", ".blue,black", ".R,100,G,200"]),
        ("path", "label", True, [".blue", ".blue.black", ".R=100.G=200"]),
        ("path", "matrix", False, [";c=blue", ";c=blue,black", ";c=R,100,G,200"]),
        ("path", "matrix", True, [";c=blue", ";c=blue;c=black", ";R=100;G=200"]),
        ("query", None, None, ["c=blue", "c=blue&c=black", "R=100&G=200"]),
        ("query", "form", False, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("query", "spaceDelimited", None, ["c=blue", "c=blue%20black", "c=R%20100%20G%20200"]),
        ("query", "pipeDelimited", False, ["c=blue", "c=blue%7Cblack", "c=R%7C100%7CG%7C200"]),
        ("query", "deepObject", True, ["c=blue", "c%5B0%5D=blue&c%5B1%5D=black", "c%5BR%5D=100&c%5BG%5D=200"]),
        ("header", None, None, ["blue", "blue,black", "R,100,G,200"]),
        ("header", "simple", True, ["blue", "blue,black", "R=100,G=200"]),
        ("cookie", "form", False, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("cookie", "cookie", None, ["c=blue", "c=blue; c=black", "R=100; G=200"]),
    ],
)
def test_each_style(api, op, location, style, explode, expected):
    how = {key: value for key, value in {"style": style, "explode": explode}.items() if value is not None}
    tool = op(path="/x/{c}" if location == "path" else "/x", parameters=[parameter("c", location, **how)])
    for value in ("blue", LIST, OBJECT):
        tool.invoke(c=value)
    header = {"header": "c", "cookie": "Cookie"}.get(location)
    assert [each.headers[header] if header else each.target[3:] for each in api.requests] == expected


def test_scalars_are_spelled_as_json_spells_them(api, op):
    tool = op(parameters=[parameter(name) for name in "abcdef"] + [parameter("H", "header")])
    tool.invoke(a=True, b=0, c=1e-7, d=3.0, e="", f=None, H=False)
    assert (api.last.target, api.last.headers["H"]) == ("/x?a=true&b=0&c=0.0000001&d=3&e=", "false")


def test_a_parameter_with_content_is_json_and_a_querystring_is_the_whole_query(api, op):
    op(parameters=[{"name": "q", "in": "query", "content": {"application/json": {}}}]).invoke(q={"a": [1]})
    assert unquote(api.last.target) == '/x?q={"a":[1]}'
    op("query", parameters=[{"name": "q", "in": "querystring", "content": {FORM: {}}}]).invoke(q={"a": "&", "b": 2})
    assert (api.last.method, api.last.target) == ("QUERY", "/x?a=%26&b=2")


@pytest.mark.parametrize(
    ("value", "segment"),
    [
        ("..", "%2E%2E"),
        (".", "%2E"),
        ("../b?c#d", "..%2Fb%3Fc%23d"),
        ("%2e é\\", "%252e%20%C3%A9%5C"),
        ("{id}", "%7Bid%7D"),
    ],
)
def test_a_path_value_is_one_segment(api, op, value, segment):
    op(path="/a/{id}/z", parameters=[parameter("id", "path", allowReserved=True)]).invoke(id=value)
    assert api.last.target == f"/a/{segment}/z"


def test_a_value_cannot_start_another_parameter_or_cookie(api, op):
    tool = op(parameters=[parameter("q"), parameter("r", allowReserved=True), parameter("c", "cookie")])
    tool.invoke(q="a&b=c#", r="a/b:c&d=e", c="1; admin=1")
    assert api.last.target == "/x?q=a%26b%3Dc%23&r=a/b:c%26d%3De"
    assert api.last.headers["Cookie"] == "c=1%3B%20admin=1"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, '"id" is a required'),
        ({"id": ""}, "cannot be empty"),
        ({"id": "1", "X-A": "a\r\nX-B: b"}, "line break"),
        ({"id": "1", "limit": "many"}, "limit"),
        ({"id": "1", "limt": 1}, "Did you mean 'limit'"),
        ({"id": "1", "code": "abc"}, "does not match"),
        ({"id": "1", "more": {"limit": 5}}, "a parameter of its own"),
        ({"id": "x" * 70_000}, "no URL"),
    ],
)
def test_wrong_arguments_send_nothing(api, op, arguments, problem):
    code = parameter("code", schema={"type": "string", "pattern": "^[0-9]+$"})
    tool = op(
        path="/{id}",
        parameters=[parameter("X-A", "header"), parameter("limit", schema=INTEGER), code, parameter("more")],
    )
    with pytest.raises(ToolArgumentError, match=problem):
        tool.invoke(**arguments)
    assert api.requests == []


def test_a_clash_is_settled_by_location(api, op):
    parameters = [parameter("id", "header"), parameter("id"), parameter("id", "path")]
    tool = op("put", "/{id}", parameters=parameters, requestBody=body(record(id={}, query_id={})))
    assert list(tool.parameters["properties"]) == ["id", "query_id_2", "header_id", "body_id", "query_id"]
    tool.invoke(id=1, query_id_2=2, header_id=3, body_id=4, query_id=5)
    assert (api.last.target, api.last.headers["id"], api.last.json) == ("/1?id=2", "3", {"id": 4, "query_id": 5})


def test_an_argument_has_a_name_that_model_apis_take(api, op):
    tool = op(parameters=[parameter("$top"), parameter("filter[a]")], options={"fixed_arguments": {"op": {"top": 5}}})
    assert list(tool.parameters["properties"]) == ["filter_a"]
    tool.invoke(filter_a=1)
    tool.invoke(**{"filter[a]": 1})
    assert [unquote(each.target) for each in api.requests] == ["/x?$top=5&filter[a]=1"] * 2
    with pytest.raises(ToolArgumentError, match="twice"):
        tool.invoke(**{"$top": 1000})


def test_null_is_sent_only_where_it_is_allowed(api, op):
    schemas = {"State": {"type": "string", "enum": ["open"]}}
    fields = record(a={**STRING, "nullable": True}, b=STRING, c={"allOf": [ref("State")], "nullable": True})
    tool = op("patch", requestBody=body(fields), top={"version": "3.0.3", "components": {"schemas": schemas}})
    tool.invoke(a=None, b=None, c=None)
    assert (api.last.json, api.last.headers["Content-Type"]) == ({"a": None, "c": None}, "application/json")


def test_an_optional_body_is_whole_or_absent(api, op):
    tool = op("post", requestBody=body(record("name", name=STRING, age=INTEGER), required=False))
    tool.invoke()
    assert (api.last.body, api.last.headers["Content-Type"]) == (b"", None)
    with pytest.raises(ToolArgumentError, match='"name" is a required'):
        tool.invoke(age=3)
    op("post", requestBody=body(record(age=INTEGER))).invoke()
    assert api.last.body == b"{}"


def test_more_fields_are_taken_where_the_description_says_so(api, op):
    op("post", requestBody=body({**record(a=STRING), "additionalProperties": INTEGER})).invoke(a="x", b=2)
    assert api.last.json == {"a": "x", "b": 2}


@pytest.mark.parametrize(
    ("media_type", "schema", "value", "sent", "sent_as"),
    [
        ("application/json", {"type": "array"}, [1, "é"], '[1,"é"]'.encode(), None),
        ("application/json", {"type": "object"}, {"any": 1}, b'{"any":1}', None),
        ("application/json", {"oneOf": [record(a={}), record(b={})]}, {"a": 1}, b'{"a":1}', None),
        ("application/merge-patch+json", STRING, "a", b'"a"', None),
        ("text/plain", STRING, "é", "é".encode(), "text/plain; charset=utf-8"),
        ("application/xml", record(a=STRING), "<a/>", b"<a/>", None),
        ("application/x-ndjson", {"type": "array"}, [{"a": 1}, 2], b'{"a":1}\n2\n', None),
        ("image/png", {}, BASE64, BYTES, None),
        ("*/*", BINARY, BASE64, BYTES, "application/octet-stream"),
    ],
)
def test_a_body_without_named_fields_is_one_argument(api, op, media_type, schema, value, sent, sent_as):
    op("post", requestBody=body(schema, media_type)).invoke(body=value)
    assert (api.last.body, api.last.headers["Content-Type"]) == (sent, sent_as or media_type)


def test_a_form_with_nested_fields(api, op):
    encoding = {"items": {"style": "deepObject", "explode": True}, "ids": {"explode": False}}
    tool = op("post", requestBody=body(record(items={}, ids={}, tags={}, place={}, ok={}), FORM, encoding=encoding))
    tool.invoke(items=[{"price": {"id": "a&b"}, "on": True}], ids=[1, 2], tags=["x", "y"], place={"z": 1}, ok=False)
    assert api.last.headers["Content-Type"] == FORM
    assert parse_qsl(api.last.body.decode()) == [
        *[("items[0][price][id]", "a&b"), ("items[0][on]", "true"), ("ids", "1,2")],
        *[("tags", "x"), ("tags", "y"), ("place", '{"z":1}'), ("ok", "false")],
    ]


def test_uploads(api, op):
    fields = record(file=BINARY, more={"type": "array", "items": BINARY}, note=STRING, meta={"type": "object"})
    tool = op("post", requestBody=body(fields, MULTIPART))
    tool.invoke(file=BASE64, more=["YQ==", "Yg=="], more_filename=["a.png"], note="é", meta={"a": 1})
    assert api.last.parts == [
        ("file", "file", "application/octet-stream", BYTES),
        ("more", "a.png", "image/png", b"a"),
        ("more", "more", "application/octet-stream", b"b"),
        ("note", None, None, "é".encode()),
        ("meta", None, "application/json", b'{"a":1}'),
    ]
    tool.invoke(note="alone")
    assert api.last.parts == [("note", None, None, b"alone")]


def test_an_upload_is_never_read_from_the_disk(api, op, tmp_path):
    (path := tmp_path / "private.txt").write_text("private")
    tool = op("post", requestBody=body(record(file=BINARY), MULTIPART))
    for value in (str(path), path.as_uri(), f"@{path}"):
        with pytest.raises(ToolArgumentError, match="base64"):
            tool.invoke(file=value)
    with pytest.raises(ToolArgumentError, match="line break"):
        tool.invoke(file="YQ==", file_filename="a\r\nX: y")
    assert api.requests == []


def test_swagger_2(api, load):
    def array(name, location, **more):
        return {"name": name, "in": location, "type": "array", "items": INTEGER, **more}

    lists = [
        array("a", "query"),
        array("b", "query", collectionFormat="multi"),
        array("c", "query", collectionFormat="tsv"),
    ]
    paths = {
        "/form": {"post": {"parameters": [*lists, array("d", "formData", collectionFormat="pipes")]}},
        "/file": {"post": {"parameters": [{"name": "file", "in": "formData", "type": "file", "required": True}]}},
        "/json": {"post": {"parameters": [{"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}]}},
    }
    host = api.url.removeprefix("http://")
    definitions = {"Pet": record(name={**STRING, "x-nullable": True})}
    tools = load(described(paths, "2.0", host=host, basePath="/v2/", schemes=["http"], definitions=definitions))
    tools["post_form"].invoke(a=[1, 2], b=[1, 2], c=[1, 2], d=[1, 2])
    assert (api.last.target, api.last.body) == ("/v2/form?a=1,2&b=1&b=2&c=1%092", b"d=1%7C2")
    tools["post_file"].invoke(file="YQ==")
    assert api.last.parts == [("file", "file", "application/octet-stream", b"a")]
    tools["post_json"].invoke(name=None)
    assert api.last.json == {"name": None}


def test_server_variables_and_a_paths_own_server(api, elsewhere, load):
    servers = [{"url": api.url + "/{stage}/{v}", "variables": {"stage": {"default": "live"}, "v": {"default": "v1"}}}]
    paths = {"/a": {"get": {}}, "/b": {"get": {}, "servers": [{"url": f"{elsewhere.url}/up"}]}}
    for tool in load(described(paths, servers=servers), server_variables={"v": "v2"}):
        tool.invoke()
    assert (api.last.target, elsewhere.last.target) == ("/live/v2/a", "/up/b")


def test_a_base_url_replaces_every_host(api, elsewhere, load):
    paths = {"/a": {"get": {}}, "/b": {"get": {"servers": [{"url": elsewhere.url}]}}}
    for tool in load(described(paths, servers=[{"url": f"{elsewhere.url}/v1"}]), base_url=f"{api.url}/v9/?rev=2"):
        tool.invoke()
    assert ([each.target for each in api.requests], elsewhere.requests) == (["/v9/a?rev=2", "/v9/b?rev=2"], [])


def test_a_relative_server_starts_at_the_descriptions_address(api, load):
    api.answers["/docs/api.json"] = (200, {}, described(one(), servers=[{"url": "/v3"}]))
    load(f"{api.url}/docs/api.json?v=1")["op"].invoke()
    assert api.last.target == "/v3/x"


def test_a_base_url_replaces_a_host_in_a_variable(api, elsewhere, op):
    op(servers=[{"url": "{where}", "variables": {"where": {"default": elsewhere.url}}}]).invoke()
    assert (api.last.target, elsewhere.requests) == ("/x", [])


@pytest.mark.parametrize("media_type", [FORM, MULTIPART])
def test_an_exploded_field_cannot_replace_a_fixed_one(api, op, media_type):
    form = body(record(role=STRING, more={"type": "object"}), media_type, encoding={"more": {"explode": True}})
    tool = op("post", requestBody=form, options={"fixed_arguments": {"op": {"role": "user"}}})
    with pytest.raises(ToolArgumentError, match="of its own"):
        tool.invoke(more={"role": "admin"})
    assert api.requests == []


def test_an_upload_goes_as_multipart_though_json_is_offered(api, op):
    content = {kind: {"schema": record(file=BINARY, n=INTEGER)} for kind in ("application/json", FORM, MULTIPART)}
    tool = op("post", requestBody={"content": content})
    tool.invoke(file="YQ==", n=1)
    assert api.last.parts == [("file", "file", "application/octet-stream", b"a"), ("n", None, None, b"1")]
    tool.invoke(n=1)
    assert api.last.json == {"n": 1}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({}, "YQ=="),
        ({"type": "array", "items": {}}, ["YQ=="]),
        ({"oneOf": [BINARY, {"type": "array", "items": BINARY}]}, "YQ=="),
        ({"oneOf": [BINARY, {"type": "array", "items": BINARY}]}, ["YQ=="]),
    ],
)
def test_other_ways_to_describe_an_upload(api, op, schema, value):
    op("post", requestBody=body(record(file=schema), MULTIPART)).invoke(file=value)
    assert api.last.parts == [("file", "file", "application/octet-stream", b"a")]


@pytest.mark.parametrize(("version", "schema"), [("3.0.3", {}), ("3.1.0", {"title": "FastAPI's Any"})])
def test_a_part_whose_type_is_merely_missing_is_text(api, op, version, schema):
    op("post", requestBody=body(record(note=schema), MULTIPART), top={"version": version}).invoke(note="hi")
    assert api.last.parts == [("note", None, None, b"hi")]


def test_multipart_keeps_its_boundary_under_a_users_content_type(api, op):
    options = {"headers": {"Content-Type": "application/json"}}
    op("post", requestBody=body(record(n=STRING), MULTIPART), options=options).invoke(n="a")
    assert api.last.parts == [("n", None, None, b"a")]


@pytest.mark.parametrize("offered", [["image/jpeg", "image/png"], ["image/*"]])
def test_a_caller_says_which_type_its_bytes_have(api, op, offered):
    tool = op("put", requestBody={"content": {kind: {"schema": BINARY} for kind in offered}})
    with pytest.raises(ToolArgumentError, match="content_type"):
        tool.invoke(body=BASE64, content_type="image/png\r\nX: y")
    tool.invoke(body=BASE64, content_type="image/png")
    assert [(each.headers["Content-Type"], each.body) for each in api.requests] == [("image/png", BYTES)]
