"""Arguments that are small or ordinary, and that a validator can spend without bound on."""

import time
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel, TypeAdapter, field_validator, model_validator
from typing_extensions import TypedDict

from mcpbridge import ToolInvocationError, tool
from mcpbridge.core.schema.validation import Validator


def filter_schema(keyword, tag):
    def group(op):
        return {"type": "object", "properties": {"op": tag(op), "parts": {"items": {"$ref": "#/$defs/Filter"}}}}

    leaf = {"type": "object", "properties": {"op": tag("eq"), "value": {"type": "integer"}}, "required": ["value"]}
    groups = [{**group(op), "required": ["parts"]} for op in ("and", "or", "not")]
    return {"properties": {"where": {"$ref": "#/$defs/Filter"}}, "$defs": {"Filter": {keyword: [*groups, leaf]}}}


def nested(value, depth, width=1):
    where = {"op": "eq", "value": value}
    for _ in range(depth):
        where = {"op": "not", "parts": [where] * width}
    return {"where": where}


def cheaply(work):
    before = time.thread_time()
    result = work()
    assert time.thread_time() - before < 1.5
    return result


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize("tag", [lambda op: {"const": op}, lambda op: {"enum": [op]}], ids=["const", "enum"])
def test_a_wrong_leaf_in_a_deep_filter_is_named(keyword, tag):
    validator = Validator(filter_schema(keyword, tag))
    (problem,) = cheaply(lambda: validator.problems(nested("one", 40)))
    assert problem == "where" + ".parts.0" * 40 + '.value: "one" is not of type "integer"'
    assert cheaply(lambda: validator.decode_strings(nested("1", 40))) == nested(1, 40)


class And(BaseModel):
    op: Literal["and"] = "and"
    parts: list["Filter"]


@dataclass
class Or:
    op: Literal["or", "either"]
    parts: list["Filter"]


class Nor(TypedDict):
    op: Literal["nor"]
    parts: list["Filter"]


class Not(BaseModel):
    op: Literal["not"]
    parts: list["Filter"]


class Leaf(BaseModel):
    value: int

    @field_validator("value")
    @classmethod
    def is_not_negative(cls, value):
        assert value >= 0, "it is negative"
        return value


class Retagged(BaseModel):
    op: Literal["old"]
    was: str

    @model_validator(mode="before")
    @classmethod
    def takes_any_tag(cls, data):
        return {**data, "op": "old"} if isinstance(data, dict) else data


Filter = And | Or | Nor | Not | Leaf | Retagged | int


@tool
def query(where: Filter):
    return where


def test_a_deep_filter_of_models_without_a_discriminator_is_converted_cheaply():
    assert cheaply(lambda: query.invoke(**nested(1, 10))).parts[0].op == "not"  # a failure at 40 would never end
    where = cheaply(lambda: query.invoke(**nested(1, 40)))
    for _ in range(40):
        assert type(where) is Not
        (where,) = where.parts
    assert where == Leaf(value=1)
    with pytest.raises(ToolInvocationError, match=r": where(\.Not\.parts\.0){3}\.Leaf\.value: .*it is negative"):
        cheaply(lambda: query.invoke(**nested(-1, 3)))


@pytest.mark.parametrize("op", ["and", "or", "either", "nor", "not", "old", "other", None])
@pytest.mark.parametrize("more", [{"value": 1}, {"value": 1, "parts": [2, {"parts": []}]}, {"was": "x", "value": 1}])
def test_such_a_filter_becomes_what_pydantic_makes_of_it(op, more):
    where = {"op": "not", "parts": [{"op": op, **more}]}
    assert repr(query.invoke(where=where)) == repr(TypeAdapter(Filter).validate_python(where))


def test_branches_that_cannot_be_told_apart_cost_no_more():
    validator = Validator(filter_schema("anyOf", lambda op: {"title": op}))
    assert cheaply(lambda: validator.problems(nested("one", 30)))[0].startswith("where" + ".parts.0" * 10)


def test_a_filter_that_is_wrong_in_thousands_of_leaves_is_refused_cheaply():
    validator = Validator(filter_schema("anyOf", lambda op: {"const": op}))
    arguments = nested("one", 8, width=3)
    assert cheaply(lambda: validator.problems(validator.decode_strings(arguments)))[0].startswith("where.parts.0")


@pytest.mark.parametrize("optional", [False, True])
def test_a_long_list_of_wrong_items_is_refused_for_its_first(optional):
    numbers = {"type": "array", "items": {"type": "integer"}}
    validator = Validator({"properties": {"n": {"anyOf": [numbers, {"type": "null"}]} if optional else numbers}})
    problems = cheaply(lambda: validator.problems(validator.decode_strings({"n": ["x"] * 300_000})))
    assert problems == ['n.0: "x" is not of type "integer"']


@pytest.mark.parametrize(
    "schema",
    [
        {
            "$defs": {"a b/c%~é": {"anyOf": [{"type": "integer"}, {"type": "null"}]}},
            "$ref": "#/$defs/a%20b~1c%25~0%C3%A9",
        },
        {
            "$id": "https://tools.example/outer",
            "$ref": "inner",
            "$defs": {"x": {"$id": "inner", "oneOf": [{"$ref": "#/$defs/n"}], "$defs": {"n": {"type": "integer"}}}},
        },
        {
            "$ref": "#/components/n",
            "components": {"n": {"anyOf": [{"type": "integer", "multipleOf": 0.1}, {"type": "null"}]}},
        },
        {"$schema": "http://json-schema.org/draft-04/schema#", "anyOf": [{"type": "integer"}, {"type": "null"}]},
    ],
)
def test_a_union_is_opened_wherever_it_is_defined(schema):
    assert Validator(schema).problems("x") == ['"x" is not of type "integer"']


def test_a_union_still_counts_towards_unevaluated_properties():
    schema = {"anyOf": [{"properties": {"a": {}}}], "required": ["b"], "unevaluatedProperties": False}
    assert Validator(schema).problems({"a": 1}) == ['"b" is a required property']


@pytest.mark.parametrize("pattern", [r"^(?:(?!foo).)*$", r"(?<!x)b$", r"^(?!\s*$).+$", r"^(?:(a)\1|b)*$"])
def test_long_text_is_held_to_a_pattern_that_looks_around(pattern):
    validator = Validator({"anyOf": [{"type": "string", "pattern": pattern}, {"type": "null"}]})
    assert validator.accepts("a" * 1_100_000 + "b")
    assert not validator.accepts("a" * 20_000 + "b\n")
    assert "does not match" in validator.problems("\nfoo xb")[0]


def test_text_that_a_pattern_cannot_be_run_on_in_time_is_refused_as_such():
    (problem,) = Validator({"pattern": r"^(?=a)(a|aa)+\b$"}).problems("a" * 20_000 + "!")
    assert problem == r'20001 characters are too many to check against "^(?=a)(a|aa)+\b$" in time'
