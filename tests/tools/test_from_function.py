from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, IntEnum
from functools import lru_cache, partial, wraps
from typing import Annotated, Literal, NotRequired, TypedDict

import jsonschema
import pytest
from hypothesis import given, settings, strategies as st
from pydantic import Base64Bytes, BaseModel, Field, TypeAdapter

from mcpbridge import SchemaGenerationError, create_tool_from_function, tool
from tests.support.calls import call


class Color(Enum):
    RED = "red"


class Level(IntEnum):
    LOW = 1


class Book(BaseModel):
    title: Annotated[str, "Its title"]


class Row(TypedDict):
    n: int
    note: NotRequired[str]


@dataclass
class Tree:
    children: list[Tree] = field(default_factory=list)


def identity(annotation):
    def function(x):
        received.append(x)
        return x

    received = []
    function.__annotations__ = {"x": annotation, "return": annotation}
    return tool(function), received


def test_names_descriptions_and_defaults_come_from_the_function():
    def plan(
        a: Annotated[int, "A"],
        b: Annotated[int, Field(description="B")],
        c: int = 3,
        d: Annotated[int, "D"] | None = None,
    ):
        """Plan it.

        Args:
            c: C
        """

    made = create_tool_from_function(plan)
    assert made.tool_spec == {"name": "plan", "description": "Plan it.", "parameters": made.parameters}
    assert [each["description"] for each in made.parameters["properties"].values()] == list("ABCD")
    assert (made.parameters["required"], made.parameters["properties"]["c"]["default"]) == (["a", "b"], 3)
    assert (tool(name="x", description="")(plan).name, tool(description="")(plan).description) == ("x", "")


def test_titles_go_and_references_are_inlined_unless_recursive():
    book = {
        "type": "object",
        "properties": {"title": {"type": "string", "description": "Its title"}},
        "required": ["title"],
    }
    assert identity(Book)[0].parameters["properties"]["x"] == identity(Book)[0].output_schema == book
    assert list(identity(Tree)[0].parameters["$defs"]) == ["Tree"]


def test_a_missing_or_unusable_type_is_refused():
    with pytest.raises(ValueError, match="has no type"):
        tool(lambda x: x)
    for annotation in (Callable, "Unknown"):
        with pytest.raises(SchemaGenerationError, match="'x'"):
            identity(annotation)


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (Tree, {"children": [{}]}, Tree([Tree()])),
        (Book, {"title": "a"}, Book(title="a")),
        (Row, {"n": 1}, {"n": 1}),
        (Literal[Color.RED], "red", Color.RED),
        (Base64Bytes, "aGk=", b"hi"),
        (dict[Level, int], {"1": 2}, {Level.LOW: 2}),
    ],
)
def test_the_function_receives_real_objects(annotation, sent, expected):
    made, received = identity(annotation)
    assert not call(made, {"x": sent}).is_error
    assert received == [expected]


TYPES = st.recursive(
    st.sampled_from([int, str, bool, date, Color, Literal[1, "a"]]),
    lambda inner: inner.flatmap(lambda cls: st.sampled_from([list[cls], dict[str, cls], tuple[cls, int], cls | None])),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(TYPES, st.data())
def test_a_value_that_fits_the_schema_reaches_the_function(annotation, data):
    value = data.draw(st.from_type(annotation))
    made, received = identity(annotation)
    arguments = {"x": TypeAdapter(annotation).dump_python(value, mode="json")}
    jsonschema.validate(arguments, made.parameters)
    message = call(made, json.dumps(arguments))
    assert received == [value] and not message.is_error
    jsonschema.validate(message.structured, made.output_schema or {})


def test_postponed_annotations_may_name_types_defined_in_a_function():
    @dataclass
    class Inner:
        n: int

    @dataclass
    class Outer:
        inner: Inner

    @tool
    def unwrap(outer: Outer) -> Inner:
        return outer.inner

    assert unwrap.invoke(outer={"inner": {"n": 1}}) == Inner(1)
    assert list(unwrap.output_schema["properties"]) == ["n"]


def test_any_argument_name_works():
    @tool
    def odd(
        first: int, /, self: int, name: int, _hidden: int, model_config: int, *, context: int, function: int
    ) -> int:
        return first + self + name + _hidden + model_config + context + function

    assert odd.invoke(**dict.fromkeys(odd.parameters["properties"], 1)) == 7


def test_what_a_partial_fixed_is_not_shown():
    def fetch(key: str, limit: float = float("inf")) -> str:
        return key

    made = tool(partial(fetch, key="marker"))
    assert (made.parameters["properties"], made.invoke()) == ({"limit": {"type": "number"}}, "marker")


@pytest.mark.parametrize(
    "sections",
    [
        "Args:\n    path (str): The\n        file.\n\nReturns:\n    An id.",
        "Parameters\n----------\npath : str\n    The file.\n\nRaises\n------\nOSError\n    If gone.",
        ":param path: The\n    file.\n:type path: str\n:returns: An id.",
        "@param path: The file.\n@rtype: str",
    ],
)
def test_a_description_keeps_all_but_the_sections_on_parameters_results_and_errors(sections):
    def delete(path: str): ...

    rest = "Notes\n-----\nNever a folder.\n\nExample:\n    path='a'\n\n:from: is an operator."
    delete.__doc__ = f"Delete.\n\n{sections}\n\n{rest}"
    made = tool(delete)
    assert made.description == f"Delete.\n\n{rest}"
    assert made.parameters["properties"]["path"]["description"] == "The file."


def test_a_section_that_cannot_be_read_stays_in_the_description():
    def delete(path: str): ...

    delete.__doc__ = "Delete.\n\nArgs:\n    path - the file"
    assert tool(delete).description == delete.__doc__


def test_a_default_of_none_admits_null():
    @tool
    def find(a: str = None, b: Annotated[int, Field(ge=1), "B"] = None, c: Book = Field(None)):  # noqa: B008, RUF013
        return [a, b, c]

    nulls = {name: each["default"] for name, each in find.parameters["properties"].items()}
    assert find.invoke(**nulls) == [None, None, None]
    assert find.parameters["properties"]["b"]["description"] == "B" and call(find, {"b": 0}).is_error


def test_methods_and_decorated_functions_keep_their_signatures():
    class Shop:
        def price(self, item: str) -> str:
            """Its price."""
            return item

    @wraps(Shop().price)
    def logged(*arguments, **named):
        return logged.__wrapped__(*arguments, **named)

    for function in (Shop().price, logged, lru_cache(logged)):
        assert tool(function).tool_spec == tool(Shop().price).tool_spec and tool(function).invoke(item="a") == "a"
    with pytest.raises(ValueError, match=r"tool\(instance.method\)"):
        tool(Shop.price)
    with pytest.raises(ValueError, match=r"functools\.wraps"):
        tool(lambda *arguments, **named: None)
    with pytest.raises(TypeError, match="a tool already"):
        tool(tool(logged))


def test_a_pattern_that_looks_ahead_names_its_fix():
    with pytest.raises(SchemaGenerationError, match=r"re\.compile"):
        identity(Annotated[str, Field(pattern="^(?!x)")])
    made, _ = identity(Annotated[str, Field(pattern=re.compile("^(?!x)"))])
    assert [call(made, {"x": text}).is_error for text in "ax"] == [False, True]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str


@pytest.mark.parametrize(
    ("annotation", "sent", "told"),
    [
        (Cat | Dog | None, {"kind": "dog"}, 'x: "name" is a required property'),
        (
            Cat | Dog,
            {"kind": "cow", "lives": 1, "name": ""},
            'x.kind: "cat" was expected, or x.kind: "dog" was expected',
        ),
        (list[int] | None, "a,b", 'x: "a,b" is not of type "array"'),
        (Book | str, {"title": 1}, 'x.title: 1 is not of type "string"'),
    ],
)
def test_a_misfit_in_a_union_is_told_of_the_branch_that_was_meant(annotation, sent, told):
    assert call(identity(annotation)[0], {"x": sent}).text == f"Invalid arguments for 'function': {told}"


def test_a_result_of_the_wrong_type_is_named_as_it_was_returned():
    @tool
    def find(missing: bool) -> Book:
        return None if missing else "no such book"

    assert call(find, {"missing": True}).text.endswith('null is not of type "object"')
    assert call(find, {"missing": False}).text.endswith('"no such book" is not of type "object"')


def test_a_callable_object_is_described_by_its_call_method():
    class Finder:
        def __call__(self, query: str):
            """Find it."""

    assert tool(Finder()).description == "Find it."
    Finder.__call__.__doc__ = None
    assert tool(Finder()).description == ""


def test_an_async_generator_behind_a_sync_decorator_is_drained():
    async def spell():
        yield "a"

    assert tool(wraps(spell)(lambda: spell())).invoke() == "a"
