"""Reshaping JSON Schemas."""

import math
from collections.abc import Callable, Collection
from itertools import count
from typing import Any, TypeGuard
from urllib.parse import unquote

from mcpbridge.core.content import Json

_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_DIRECT = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
}
# Inlining may multiply the number of a schema's parts by the first, or else bring it up to the second.
_GROWTH, _SMALL = 3, 200


def map_subschemas(schema: Json, change: Callable[[Json], Any]) -> Json:
    """A copy with `change` applied to each schema directly inside. Names, defaults and examples are left alone."""

    def apply(value: Any) -> Any:
        if isinstance(value, list):
            return [apply(item) for item in value]
        return change(value) if isinstance(value, dict) else value

    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _DIRECT:
            changed[keyword] = apply(value)
        elif keyword in _BY_NAME and isinstance(value, dict):
            changed[keyword] = {name: apply(member) for name, member in value.items()}
    return changed


def is_pointer(reference: Any) -> TypeGuard[str]:
    """Whether a `$ref` is a path inside its own schema, not an anchor or another document."""
    return isinstance(reference, str) and (reference == "#" or reference.startswith("#/"))


def follow_pointer(root: Json, reference: Any) -> Json | bool | None:
    """The schema that a `$ref` points at, or None if it points outside or at nothing."""
    if not is_pointer(reference):
        return None
    found: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            found = found[int(step)] if isinstance(found, list) else found[step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return found if isinstance(found, dict | bool) else None


class _OverBudgetError(Exception):
    pass


def inline_references(schema: Json) -> Json:
    """Put each definition that pydantic generated where it is used. Recursive ones stay in `$defs`.

    Where that would make the schema much larger, only the outermost references are replaced.
    """
    try:
        return _inlined(schema, deepest=math.inf, budget=max(_GROWTH * _size(schema), _SMALL))
    except _OverBudgetError:
        return _inlined(schema, deepest=1, budget=math.inf)


def _size(schema: Json) -> int:
    """How many schemas it is made of."""
    sizes = [1]
    map_subschemas(schema, lambda inner: sizes.append(_size(inner)))
    return sum(sizes)


def _inlined(schema: Json, deepest: float, budget: float) -> Json:
    definitions = {f"#/$defs/{name}": definition for name, definition in schema.get("$defs", {}).items()}
    kept: list[str] = []
    made = count(1)

    def inline(node: Json, within: tuple[str, ...]) -> Json:
        reference = node.get("$ref")
        if reference in definitions and reference not in within and len(within) < deepest:
            beside = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
            return inline({**definitions[reference], **beside}, (*within, reference))
        if next(made) > budget:
            raise _OverBudgetError
        if reference in definitions:
            if reference not in kept:
                kept.append(reference)
            return node
        # A discriminator's mapping points at definitions that may be about to go.
        node = {keyword: value for keyword, value in node.items() if keyword not in ("$defs", "discriminator")}
        return map_subschemas(node, lambda inner: inline(inner, within))

    inlined = inline(schema, ())
    for reference in kept:  # grows while it is walked
        inlined.setdefault("$defs", {})[reference.removeprefix("#/$defs/")] = inline(definitions[reference], (*kept,))
    return inlined


def without_properties(schema: Json, names: Collection[str]) -> Json:
    """An object's schema less some of its properties."""
    trimmed = dict(schema)
    if "properties" in schema:
        trimmed["properties"] = {name: value for name, value in schema["properties"].items() if name not in names}
    if "required" in schema:
        trimmed["required"] = [name for name in schema["required"] if name not in names]
    return trimmed


def wrap_result_schema(schema: Json) -> Json:
    """The schema of `{"result": value}`: MCP before 2026-07-28 takes only objects as structured content."""

    def moved(node: Json) -> Json:
        reference = node.get("$ref")
        if is_pointer(reference) and not reference.startswith(("#/$defs/", "#/definitions/")):
            node = {**node, "$ref": f"#/properties/result{reference[1:]}"}
        return map_subschemas(node, moved)

    inner = moved(schema)
    at_root: Json = {key: inner.pop(key) for key in ("$schema", "$id", "$defs", "definitions") if key in inner}
    return {"type": "object", "properties": {"result": inner}, "required": ["result"], **at_root}


def is_result_wrapper(schema: Json | None) -> bool:
    return schema is not None and list(schema.get("properties", ())) == ["result"]
