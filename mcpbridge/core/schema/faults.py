"""Finding out why a value does not fit a schema, at a bounded cost.

The validator would list every error of every branch of every union, which multiplies with each level of nesting.
Here it stops at a union, whose branches are opened when they are wanted, and once for each place in the value.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

import jsonschema_rs

from mcpbridge.core.content import Json
from mcpbridge.core.text import shorten

MOST_PROBLEMS = 5
_LARGE = 10_000
"""Of a value with more parts than this, only the first fault is sought."""
_BUDGET = 100_000
"""How many parts one search may have the validator look at, counting each look."""
_ROOT = "urn:mcpbridge:schema"
_UNIONS = ("anyOf", "oneOf")
Path = tuple[str | int, ...]
Compile = Callable[..., Any]


class Fault(NamedTuple):
    path: Path
    error: Any
    branches: tuple[str, ...]
    """If the value fits no branch of a union, the JSON Pointer of each."""


class Subschemas:
    """The parts of one schema by JSON Pointer, each compiled at its first use.

    Args:
        schema: The whole schema.
        compile_schema: Makes a validator, in the schema's dialect.
        keywords: The keywords that have been replaced in the schema's own validator.
    """

    def __init__(self, schema: Json, compile_schema: Compile, keywords: Json) -> None:
        self._schema, self._compile, self._keywords = schema, compile_schema, keywords
        self._compiled: dict[tuple[str, bool], Any] = {}

    def validator(self, pointer: str, *, stops_at_unions: bool) -> Any:
        key = (pointer, stops_at_unions)
        if key not in self._compiled:
            keywords = dict(self._keywords)
            if stops_at_unions:
                keywords |= dict.fromkeys(_UNIONS, partial(_UnionKeyword, self))
            reference = {"$ref": f"{_ROOT}#{quote(pointer, safe='/$')}"}
            self._compiled[key] = self._compile(reference, registry=self._registry, keywords=keywords)
        return self._compiled[key]

    def pointer_to(self, branches: list[Any]) -> str:
        """By value, since the validator's own paths start anew at each `$id`."""
        return next(pointer for pointer, each in self._unions if each == branches)

    @cached_property
    def _registry(self) -> Any:
        return jsonschema_rs.Registry([(_ROOT, self._schema)])

    @cached_property
    def _unions(self) -> list[tuple[str, Any]]:
        found = []
        unvisited: list[tuple[str, Any]] = [("", self._schema)]
        while unvisited:
            pointer, node = unvisited.pop()
            for key, inner in node.items() if isinstance(node, dict) else enumerate(node):
                if isinstance(inner, dict | list | tuple):
                    place = f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}"
                    unvisited.append((place, inner))
                    if key in _UNIONS:
                        found.append((place, list(inner)))
        return found


class _NoBranchFits(ValueError):
    def __init__(self, branches: tuple[str, ...]) -> None:
        super().__init__("the value has none of the forms that are allowed there")
        self.branches = branches


class _UnionKeyword:
    """Takes the place of `anyOf` and `oneOf`, and gives one error with nothing inside."""

    def __init__(self, subschemas: Subschemas, _schema: Json, branches: list[Any], path: list[str | int]) -> None:
        self._subschemas, self._written, self._is_exclusive = subschemas, branches, path[-1] == "oneOf"

    @cached_property
    def _branches(self) -> tuple[str, ...]:
        pointer = self._subschemas.pointer_to(self._written)
        return tuple(f"{pointer}/{index}" for index in range(len(self._written)))

    def validate(self, value: Any) -> None:
        validators = (self._subschemas.validator(each, stops_at_unions=False) for each in self._branches)
        fitting = (each for each in validators if each.is_valid(value))
        if next(fitting, None) is None:
            raise _NoBranchFits(self._branches)
        if self._is_exclusive and next(fitting, None) is not None:
            raise ValueError("the value has more than one of the forms under oneOf")


class FaultSearch:
    """The faults of one value."""

    def __init__(self, subschemas: Subschemas, value: Any) -> None:
        self._subschemas, self._budget = subschemas, _BUDGET
        self._found: dict[tuple[str, Path], list[Fault]] = {}
        self._words: dict[tuple[tuple[str, ...], Path], str] = {}
        self._outermost = self._faults("", (), value)

    def problems(self) -> list[str]:
        return [self._worded(fault) for fault in self._outermost[:MOST_PROBLEMS]]

    def leaves(self) -> Iterator[Fault]:
        """The faults in every branch, less those of the unions themselves."""
        unvisited, opened = list(self._outermost), set()
        while unvisited:
            fault = unvisited.pop()
            if not fault.branches:
                yield fault
            elif (fault.branches, fault.path) not in opened:
                opened.add((fault.branches, fault.path))
                unvisited.extend(inner for branch in self._branches_of(fault) for inner in branch)

    def _faults(self, pointer: str, path: Path, value: Any) -> list[Fault]:
        if (pointer, path) not in self._found:
            size = sum(1 for _ in islice(_parts(value), _LARGE))
            self._budget -= size
            validator = self._subschemas.validator(pointer, stops_at_unions=True)
            errors = validator.iter_errors(value) if size < _LARGE else _first_error(validator, value)
            self._found[pointer, path] = [
                Fault((*path, *error.instance_path), error, getattr(error.__cause__, "branches", ()))
                for error in errors
            ]
        return self._found[pointer, path]

    def _branches_of(self, union: Fault) -> list[list[Fault]]:
        """None at all once the budget is spent."""
        if self._budget <= 0:
            return []
        value = union.error.instance
        return [self._faults(pointer, union.path, value) for pointer in union.branches]

    def _worded(self, fault: Fault) -> str:
        """Of a union, only the branches that the value came nearest to are told."""
        key = (fault.branches, fault.path)
        if key in self._words:
            return self._words[key]
        plain = with_place(fault.path, fault.error.message)
        branches = self._branches_of(fault)
        if not branches:
            return plain
        self._words[key] = plain  # for a union that holds itself
        distances = [max((_distance(inner, fault) for inner in branch), default=0) for branch in branches]
        least = min(distances)
        nearest = [branch for branch, distance in zip(branches, distances, strict=True) if distance == least]
        told = (" and ".join(map(self._worded, branch[:MOST_PROBLEMS])) for branch in nearest[:MOST_PROBLEMS])
        self._words[key] = shorten(", or ".join(dict.fromkeys(told)), 1000)
        return self._words[key]


def with_place(path: Path, message: str) -> str:
    place = ".".join(map(str, path))
    return f"{place}: {shorten(message)}" if place else shorten(message)


def _parts(value: Any) -> Iterator[None]:
    """One item for each value inside, and for each hundred characters of text."""
    yield None
    if isinstance(value, str):
        yield from (None for _ in range(len(value) // 100))
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _parts(inner)


def _first_error(validator: Any, value: Any) -> list[Any]:
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return [error]
    return []


def _distance(fault: Fault, union: Fault) -> int:
    """How surely a fault shows that its branch was not meant: another tag, another type, or null."""
    depth, kind = len(fault.path) - len(union.path), fault.error.kind
    if kind.name == "type" and depth == 0:
        return 3 if kind.types == ["null"] else 2
    is_tag = kind.name == "const" or (kind.name == "enum" and len(kind.options) == 1)
    return int(is_tag and depth == 1)
