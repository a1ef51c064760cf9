"""The standard TypedDict, which pydantic refuses before Python 3.12."""

from dataclasses import InitVar, dataclass, field
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, Optional, Required, TypedDict, TypeVar

import pytest
import typing_extensions
from pydantic import ConfigDict, Field, with_config

from mcpbridge import ToolArgumentError, ToolCall, ToolInvoker, tool

T = TypeVar("T")


class Row(TypedDict):
    """One row."""

    size: Annotated[int, "How big."]
    note: NotRequired[str]


class Wider(Row, total=False):
    colour: str
    weight: "Required[int]"


class Node(TypedDict):
    row: Row
    children: list["Node"]


class Page(TypedDict, Generic[T]):
    items: list[T]


class Backported(typing_extensions.TypedDict):
    row: Row


class Pair(NamedTuple):
    row: Row
    times: int = 1


@dataclass(frozen=True, slots=True)
class Shelf:
    rows: list[Row]
    labels: list[str] = field(default_factory=list)


@dataclass
class Box(Generic[T]):
    item: T
    row: Row


@dataclass
class Folder:
    entries: list["Entry"]
    first: InitVar[Row | None] = None

    def __init_subclass__(cls):
        raise AssertionError("subclassed")

    def __post_init__(self, first):
        self.first_size = first and first["size"]


class Entry(TypedDict):
    folder: Folder | None


@with_config(ConfigDict(extra="forbid"))
class Cat(TypedDict):
    kind: Literal["cat"]


class Dog(TypedDict):
    kind: Literal["dog"]


CLASSES = (Row, Wider, Node, Page, Backported, Pair, Shelf, Box, Folder, Entry, Cat, Dog)
ROW = {"size": 1}
CASES = [
    (Row, ROW, ROW, {"note": "n"}),
    (Wider, {**ROW, "weight": 2}, {**ROW, "weight": 2}, ROW),
    (dict[str, list[Row | None]], {"a": [ROW, None]}, {"a": [ROW, None]}, {"a": [{}]}),
    (Optional[Annotated[Row, "A row."]], ROW, ROW, {}),  # noqa: UP045
    (Node, {"row": ROW, "children": [{"row": ROW, "children": []}]}, None, {"row": ROW, "children": [{}]}),
    (Page[Row], {"items": [ROW]}, None, {"items": [{}]}),
    (Backported, {"row": ROW}, None, {"row": {}}),
    (Pair, [ROW, 1], Pair(ROW), [{}]),
    (list[Shelf], [{"rows": [ROW], "labels": []}], [Shelf([ROW])], [{"rows": [{}]}]),
    (Box[Row], {"item": ROW, "row": ROW}, Box(ROW, ROW), {"item": {}, "row": ROW}),
    (
        Folder,
        {"entries": [{"folder": {"entries": []}}]},
        Folder([{"folder": Folder([])}]),
        {"entries": [{"folder": {"entries": [{}]}}]},
    ),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog"}, None, {"kind": "cat", "more": 1}),
]


def state():
    return [(dict(vars(cls)), dict(cls.__annotations__), type.__subclasses__(cls)) for cls in CLASSES]


@pytest.mark.parametrize(("annotation", "sent", "received", "wrong"), CASES, ids=[str(case[0]) for case in CASES])
def test_it_is_taken_and_returned_at_any_depth_and_no_class_is_changed(annotation, sent, received, wrong):
    before, seen = state(), []

    @tool
    def echo(value: annotation) -> list[annotation]:
        seen.append(value)
        return [value]

    (message,) = ToolInvoker([echo]).invoke([ToolCall("1", "echo", {"value": sent})])
    assert not message.is_error, message.text
    assert seen == [received or sent] and type(seen[0]) is type(received or sent)
    assert message.structured in ([sent], {"result": [sent]})
    assert echo.output_schema is not None
    with pytest.raises(ToolArgumentError):
        echo.invoke(value=wrong)
    assert state() == before


def test_its_schema_has_its_descriptions_and_one_definition_of_a_recursive_type():
    @tool
    def compare(row: Row, left: Node, right: Node) -> Row:
        return row

    expected = {
        "type": "object",
        "description": "One row.",
        "properties": {"size": {"type": "integer", "description": "How big."}, "note": {"type": "string"}},
        "required": ["size"],
    }
    assert compare.parameters["properties"]["row"] == compare.output_schema == expected
    assert list(compare.parameters["$defs"]) == ["Node"]


def test_a_dataclass_that_holds_one_is_built_as_usual():
    @tool
    def first_size(folder: Folder) -> int:
        return folder.first_size

    assert first_size.invoke(folder={"entries": [], "first": {"size": 7}}) == 7
    assert first_size.invoke(folder=Folder([], {"size": 8})) == 8
