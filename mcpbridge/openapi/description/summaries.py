"""Schemas as a model sees them: without references, and within a budget.

A summary only ever allows more than the whole schema, against which the arguments are checked before they are sent.
"""

import json
from dataclasses import dataclass

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import map_subschemas
from mcpbridge.openapi.description.schemas import Definitions
from mcpbridge.protocol.framing import dumps

_LEAST_BYTES_OF_A_SCHEMA = 8
# With a summary inside them, these could refuse what the whole would accept.
_NEED_THE_WHOLE = ("not", "if", "then", "else")
_COMBINATORS = ("anyOf", "allOf")
_OF_A_SCALAR = {"type", "description", "enum", "default", "format", "examples", "minimum", "maximum"}
_NAMED_FIELDS = 12


@dataclass(frozen=True)
class _Detail:
    depth: int
    """How many levels of properties and items are spelled out."""
    text: int
    """The characters that are kept of a description."""
    choices: int
    """The longest `enum` that is kept."""


_WHOLE = _Detail(20, 10**6, 10**6)
_EVER_MORE = (
    _Detail(1, 0, 0),
    *(_Detail(depth, 120, 40) for depth in (1, 2, 3)),
    *(_Detail(depth, 500, 300) for depth in (3, 4, 5, 6, _WHOLE.depth)),
)


class _OverBudget(Exception):
    pass


def fitted(schema: Json, definitions: Definitions, budget: int) -> Json:
    """An object's schema in as much detail as `budget` bytes of compact JSON allow."""

    def attempt(detail: _Detail) -> Json | None:
        try:
            shown = _Expansion(definitions, detail, budget).of(schema)
        except _OverBudget:
            return None
        return shown if size_of(shown) <= budget else None

    best = attempt(_WHOLE)
    if best is None:
        for shown in map(attempt, _EVER_MORE):
            if shown is None:
                break
            best = shown
    return best or _names_only(definitions.resolved(schema), budget)


def size_of(value: object) -> int:
    """In bytes of compact JSON, from a writer that escapes all but ASCII."""
    quickly = dumps(value)
    return len(quickly if quickly.isascii() else json.dumps(value, separators=(",", ":")))


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit].rstrip()}..."


class _Expansion:
    def __init__(self, definitions: Definitions, detail: _Detail, budget: int) -> None:
        self._definitions, self._detail = definitions, detail
        self._room = budget
        """A generous guess at what is left, by which a hopeless attempt ends early."""
        self._summaries = 0

    def of(self, schema: Json, depth: int = 0, within: tuple[str, ...] = ()) -> Json:
        self._room -= _LEAST_BYTES_OF_A_SCHEMA
        if self._room < 0 or len(within) > 3 * _WHOLE.depth:
            raise _OverBudget
        reference = schema.get("$ref")
        schema = self._definitions.resolved(schema)
        if reference in within:
            name = self._definitions.names.get(reference, "value")
            return self._summary(schema, f"Another {cut(name, 80)}, of the same shape as the one that holds it.")
        if reference is not None:
            within = (*within, reference)
        if depth >= self._detail.depth and self._has_depth(schema):
            return self._summary(schema, _fields_of(self._definitions.resolved(schema.get("items", schema))))

        if schema.keys() <= _OF_A_SCALAR:
            return self._shortened(dict(schema))

        before = self._summaries
        inner = {keyword: value for keyword, value in schema.items() if keyword not in _COMBINATORS}
        shown = map_subschemas(inner, lambda each: self.of(each, depth + 1, within))
        for keyword in _COMBINATORS:
            if keyword in schema:
                shown[keyword] = [self.of(each, depth, within) for each in schema[keyword]]
        if self._summaries > before:
            shown = {keyword: value for keyword, value in shown.items() if keyword not in _NEED_THE_WHOLE}
        return self._shortened(shown)

    def _has_depth(self, schema: Json) -> bool:
        inner: list[Json] = []
        map_subschemas(schema, inner.append)
        if "properties" in schema or self._detail.text == 0:
            return bool(inner)
        return any("$ref" in each or "properties" in each or self._has_depth(each) for each in inner)

    def _summary(self, schema: Json, note: str) -> Json:
        self._summaries += 1
        shown = self._shortened({key: schema[key] for key in ("type", "description") if key in schema})
        if "items" in schema:
            shown["items"] = {}
        return self._noted(shown, note)

    def _shortened(self, shown: Json) -> Json:
        detail = self._detail
        self._room -= sum(map(len, shown))
        if "description" in shown:
            shown["description"] = cut(shown["description"], detail.text)
            self._room -= len(shown["description"])
        if detail.text == 0:
            shown.pop("description", None)
            shown.pop("examples", None)
        if "default" in shown and len(str(shown["default"])) > detail.text:
            del shown["default"]
        if len(shown.get("enum", ())) > detail.choices:
            self._summaries += 1
            choices = shown.pop("enum")
            some = cut(json.dumps(choices[:5], ensure_ascii=False)[1:-1], 120)
            return self._noted(shown, f"One of {len(choices)} values, such as {some}.")
        return shown

    def _noted(self, shown: Json, note: str) -> Json:
        if self._detail.text:
            shown["description"] = f"{shown.get('description', '')} {note}".strip()
        return shown


def _fields_of(schema: Json) -> str:
    names = list(dict.fromkeys([*schema.get("required", ()), *schema.get("properties", ())]))
    if not names:
        return "Its details are left out here."
    more = f" and {len(names) - _NAMED_FIELDS} more" if len(names) > _NAMED_FIELDS else ""
    return f"Fields: {cut(', '.join(names[:_NAMED_FIELDS]), 400)}{more}."


def _names_only(schema: Json, budget: int) -> Json:
    """For thousands of properties: as many names as fit, the required ones first."""
    required = schema.get("required", [])
    shown: Json = {"type": "object", "description": "Not all are listed.", "properties": {}, "required": []}
    room = budget - size_of(shown)
    for name in dict.fromkeys([*required, *schema.get("properties", ())]):
        room -= (size_of(name) + 4) * (2 if name in required else 1)
        if room < 0:
            break
        shown["properties"][name] = {}
        if name in required:
            shown["required"].append(name)
    return shown
