"""Seeded properties: any schema that a server sends, and any arguments that a model writes."""

import json
import socket

import pytest
from hypothesis import given, settings, strategies as st

from mcpbridge import MCPBridgeError, Tool, ToolArgumentError, tool
from mcpbridge.core.schema.reshaping import without_properties, wrap_result_schema
from mcpbridge.core.schema.validation import Validator
from mcpbridge.integrations.anthropic import AnthropicTools
from mcpbridge.integrations.openai import ResponsesTools
from mcpbridge.protocol.wire import encode_tool
from tests.support.calls import call

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
NAMES = st.sampled_from(["a", "b", "0", "$ref", "properties", "title", ""])
SCALARS = st.none() | st.booleans() | st.integers(-2, 2**70) | st.floats(-9, 9) | st.sampled_from(["", "x", "5", "[1]"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner), max_leaves=5)
REFERENCES = ["#", "#/properties/a", "#/$defs/a", "#/definitions/b", "#/allOf/0", "#/required", "#here", "b.json#/a"]
DIALECTS = [f"http://json-schema.org/draft-0{number}/schema#" for number in (3, 4, 6, 7)] + ["urn:unheard-of"]
PLAIN = {
    "type": st.sampled_from(["object", "array", "string", "integer", ["integer", "null"]]),
    "$ref": st.sampled_from(REFERENCES),
    "$schema": st.sampled_from(DIALECTS),
    "$id": st.sampled_from(["b.json", "#here", "urn:a"]),
    "required": st.lists(NAMES, unique=True, max_size=2),
    "pattern": st.sampled_from(["^x$", "(?<", r"(?P<n>\Z)"]),
    "exclusiveMinimum": st.booleans() | st.integers(0, 1),
    "minimum": st.integers(0, 1),
    "enum": st.lists(VALUES, min_size=1, max_size=2),
    "default": VALUES,
}


def keywords(choices):
    pairs = st.one_of([st.tuples(st.just(name), values) for name, values in choices.items()])
    return st.lists(pairs, max_size=4).map(dict)


def nested(inner):
    one, many = inner | st.booleans(), st.lists(inner, min_size=1, max_size=2)
    by_name = st.dictionaries(NAMES, one, max_size=3)
    holders = dict.fromkeys(["properties", "$defs", "definitions", "patternProperties"], by_name)
    holders |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], many)
    return keywords({**PLAIN, **holders, "items": one | many, "not": one, "additionalProperties": one})


SCHEMAS = nested(st.recursive(keywords(PLAIN), nested, max_leaves=4))


@seeded
@given(SCHEMAS, st.dictionaries(NAMES, VALUES))
def test_any_schema_is_refused_or_can_be_listed_shaped_and_called(schema, arguments):
    try:
        made = Tool("it", "", {**schema, "type": "object"}, lambda **given: "ran")
    except ValueError as error:
        assert "schema" in str(error).lower()
        return
    for shaped in (encode_tool(made)["inputSchema"], without_properties(schema, ["a"]), wrap_result_schema(schema)):
        json.dumps(shaped, allow_nan=False)
    for api in (AnthropicTools([made]), ResponsesTools([made], strict=True)):
        json.dumps(api.definitions(), allow_nan=False)
    message = call(made, arguments)
    assert message.text == "ran" or isinstance(message.error, ToolArgumentError), message.error


@pytest.mark.parametrize("reference", ["http://127.0.0.1:{port}/a.json", "{file}"])
def test_a_reference_to_another_document_is_never_fetched(reference, tmp_path):
    (file := tmp_path / "a.json").write_text("false")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = reference.format(port=listener.getsockname()[1], file=file.as_uri())
        for schema in ({"properties": {"a": {"$ref": address}}}, {"$schema": address}, {"$dynamicRef": address}):
            assert Validator(schema).accepts({"a": 1})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@tool
def typed(text: str = "", number: int = 0, numbers: list[float] | None = None, either: str | int = 0) -> list:
    return [text, number, numbers, either]


@seeded
@given(st.text(), st.integers(), st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.booleans())
def test_json_text_is_decoded_only_where_no_string_fits(text, number, numbers, quoted):
    write = json.dumps if quoted else lambda value: value
    arguments = {"text": text, "number": write(number), "numbers": write(numbers), "either": str(number)}
    assert call(typed, json.dumps(arguments)).plain == [text, number, numbers, str(number)]


PIECES = [*'{}[],:" \x00\ufeff', '"text"', '"number"', '"[NaN]"', '"1e999"', "NaN", "1e999", "9" * 5000, '"\\ud800"']


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.sampled_from(["%s", "{%s}", '{"numbers":%s}']))
def test_any_argument_text_gives_a_result_or_our_error(junk, frame):
    message = call(typed, frame % junk)
    assert isinstance(message.error, MCPBridgeError) if message.is_error else len(message.plain) == 4
    assert 0 < len(message.text.encode()) < 6000
