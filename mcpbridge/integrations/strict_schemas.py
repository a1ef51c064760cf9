"""The strict modes, in which a model can only write arguments that fit the schema.

OpenAI's requires each property, so null stands for one that is left out. Anthropic's has limits for a whole request.
"""

import json
from collections import Counter
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import follow_pointer, map_subschemas
from mcpbridge.core.schema.validation import Validator
from mcpbridge.integrations.schemas import types_of, with_note

_BOUNDS = ("multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems")
_KEPT = {"type", "description", "enum", "const", "anyOf", "properties", "items", "$defs", *_BOUNDS}
_TOLD = ("default", "format", "pattern", "minLength", "maxLength", "uniqueItems")
_LIMITS = {"properties": 5000, "enum values": 250, "characters": 120_000}
_DEEPEST = 10

_ANTHROPIC_KEPT = {"type", "description", "enum", "const", "anyOf", "properties", "required", "items"}
_ANTHROPIC_TOLD = (*_TOLD, *_BOUNDS)
_ANTHROPIC_LIMITS = {"tools": 20, "optional parameters": 24, "unions": 16, "schemas": 5000}
"""The last is ours: references are written out, which can multiply a schema."""


class _NoStrictForm(Exception):
    pass


def strict_schema(portable: Json) -> Json | None:
    """OpenAI's strict form of a portable schema, or None where that would bar valid values."""
    used: Counter[str] = Counter()

    def strict(node: Json, depth: int) -> Json:
        node = _without_one_of(node)
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        if not _has_strict_form(node, depth):
            raise _NoStrictForm
        types = types_of(node)
        kept = {key: value for key, value in node.items() if key in _KEPT}
        kept = map_subschemas(kept, lambda inner: strict(inner, depth + bool(types)))
        kept = _telling(kept, node, _TOLD)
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


class AnthropicBudget:
    """What one request's strict tools have used of Anthropic's limits."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()

    def strict_schema(self, portable: Json) -> Json | None:
        """The strict form of a portable schema, or None where it has none or that would pass a limit."""
        used = self._used + Counter(tools=1)

        def strict(node: Json, depth: int, within: tuple[str, ...]) -> Json:
            if "$ref" in node:
                target = follow_pointer(portable, node["$ref"])
                if node["$ref"] in within or not isinstance(target, dict):  # it takes no recursive schema
                    raise _NoStrictForm
                beside = {key: value for key, value in node.items() if key != "$ref"}
                if beside.keys() & {"properties", "items", "anyOf", "oneOf"}:
                    raise _NoStrictForm
                return strict({**target, **beside}, depth, (*within, node["$ref"]))
            node = _without_one_of(node)
            types = types_of(node)
            literals = [*node.get("enum", ()), node.get("const")]
            if not _has_strict_form(node, depth) or any(isinstance(each, dict | list) for each in literals):
                raise _NoStrictForm
            kept = {key: value for key, value in node.items() if key in _ANTHROPIC_KEPT}
            if "object" in types:
                properties = {name: each for name, each in node["properties"].items() if each is not False}
                kept |= {"properties": properties, "additionalProperties": False}
                used["optional parameters"] += len(properties.keys() - set(node.get("required", ())))
            used.update(schemas=1, unions=int("anyOf" in node or len(types) > 1))
            if any(used[what] > limit for what, limit in _ANTHROPIC_LIMITS.items()):
                raise _NoStrictForm
            kept = map_subschemas(kept, lambda inner: strict(inner, depth + bool(types), within))
            return _telling(kept, node, _ANTHROPIC_TOLD)

        try:
            schema = strict(portable, 0, ())
        except _NoStrictForm:
            return None
        self._used = used
        return schema


def _without_one_of(node: Json) -> Json:
    return {("anyOf" if key == "oneOf" else key): value for key, value in node.items()}


def _telling(kept: Json, node: Json, keywords: tuple[str, ...]) -> Json:
    """`kept`, with a description that says what `node` had under those keywords."""
    told = [f"{key}: {json.dumps(node[key], ensure_ascii=False)}" for key in keywords if key in node]
    return with_note(kept, f"({', '.join(told)})") if told else kept


def _has_strict_form(node: Json, depth: int) -> bool:
    types = types_of(node)
    if depth >= _DEEPEST or "allOf" in node or "prefixItems" in node:
        return False
    if bool(types) == ("anyOf" in node):  # it needs a type or a union, and cannot have both
        return False
    if True in node.get("properties", {}).values() or any(isinstance(each, bool) for each in node.get("anyOf", ())):
        return False
    if "object" not in types:
        return True
    if node.get("patternProperties") or not node["properties"].keys() >= set(node.get("required", ())):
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
