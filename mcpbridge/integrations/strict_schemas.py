"""OpenAI's strict mode: each property is required, so null stands for one that is left out."""

import json
from collections import Counter
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import follow_pointer, map_subschemas
from mcpbridge.core.schema.validation import Validator
from mcpbridge.integrations.schemas import types_of, with_note

_KEPT = {
    *("type", "description", "enum", "const", "anyOf", "properties", "items", "$defs"),
    *("multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"),
}
_TOLD = ("default", "format", "pattern", "minLength", "maxLength", "uniqueItems")
_LIMITS = {"properties": 5000, "enum values": 250, "characters": 120_000}
_DEEPEST = 10


class _NoStrictForm(Exception):
    pass


def strict_schema(portable: Json) -> Json | None:
    """The strict form of a portable schema, or None where that would bar valid values, as in a free-form object."""
    used: Counter[str] = Counter()

    def strict(node: Json, depth: int) -> Json:
        node = {("anyOf" if key == "oneOf" else key): value for key, value in node.items()}
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        if not _has_strict_form(node, depth):
            raise _NoStrictForm
        types = types_of(node)
        kept = {key: value for key, value in node.items() if key in _KEPT}
        kept = map_subschemas(kept, lambda inner: strict(inner, depth + bool(types)))
        told = [f"{key}: {json.dumps(node[key], ensure_ascii=False)}" for key in _TOLD if key in node]
        if told:
            kept = with_note(kept, f"({', '.join(told)})")
        if "object" in types:
            properties = {name: each for name, each in kept["properties"].items() if each is not False}
            for name in properties.keys() - set(node.get("required", ())):
                if {"type": "null"} not in properties[name].get("anyOf", ()):
                    properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
            kept |= {"properties": properties, "required": list(properties), "additionalProperties": False}
        names, values = kept.get("properties", ()), kept.get("enum", ())
        used.update({"properties": len(names), "enum values": len(values)})
        used["characters"] += sum(len(str(each)) for each in (*names, *values, kept.get("const", "")))
        return kept

    try:
        schema = strict(portable, 0)
    except _NoStrictForm:
        return None
    return schema if all(used[what] <= limit for what, limit in _LIMITS.items()) else None


def _has_strict_form(node: Json, depth: int) -> bool:
    types = types_of(node)
    if depth >= _DEEPEST or "allOf" in node or "prefixItems" in node:
        return False
    if bool(types) == ("anyOf" in node):  # it needs a type or a union, and cannot have both
        return False
    if True in node.get("properties", {}).values():
        return False
    if "object" not in types:
        return True
    if node.get("patternProperties"):
        return False
    if "additionalProperties" in node:
        return node["additionalProperties"] is False
    # A tool may have no parameters, but an inner object that names no properties is free-form.
    return depth == 0 or bool(node["properties"])


def without_filler_nulls(value: Any, portable: Json) -> Any:
    """`value` less each null for an optional property that does not admit null, so that its default applies."""

    def forms(node: Any, seen: set[int]) -> list[Json]:
        if not isinstance(node, dict) or id(node) in seen:
            return []
        seen.add(id(node))
        inner = (follow_pointer(portable, node.get("$ref")), *node.get("anyOf", ()), *node.get("oneOf", ()))
        return [node, *(form for each in inner for form in forms(each, seen))]

    def admits_null(node: Any) -> bool:
        return Validator({"allOf": [node], "$defs": portable.get("$defs", {})}).accepts(None)

    def cleaned(item: Any, nodes: list[Any]) -> Any:
        shapes = [form for node in nodes for form in forms(node, set())]
        if isinstance(item, list):
            return [cleaned(each, [shape.get("items") for shape in shapes]) for each in item]
        if not isinstance(item, dict):
            return item
        # Strict mode sends all of one branch's properties, which tells the branches of a union apart.
        shapes = [shape for shape in shapes if shape.get("properties", {}).keys() == item.keys()] or shapes
        kept = {}
        for name, each in item.items():
            inner = [shape["properties"][name] for shape in shapes if name in shape.get("properties", ())]
            if each is not None or not inner or any(map(admits_null, inner)):
                kept[name] = cleaned(each, inner)
        return kept

    return cleaned(value, [portable])
