"""What the OpenAI, Anthropic and Gemini APIs refuse in a tool. One such tool fails the whole request."""

from collections.abc import Iterator, Mapping

import jsonschema_rs

from mcpbridge.core.content import Json
from mcpbridge.core.names import is_safe_name
from mcpbridge.core.schema.reshaping import map_subschemas
from mcpbridge.core.text import shorten

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_NOT_AT_ROOT = ("anyOf", "oneOf", "allOf", "enum", "not")
_NAMED = 5


def refusals(schemas: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    """For input schemas by tool name: the kind of each fault, and a message that names the tools that have it."""
    tools: dict[tuple[str, str], list[str]] = {}
    for name, schema in schemas.items():
        for found in dict.fromkeys(_faults(name, schema)):
            tools.setdefault(found, []).append(repr(shorten(name, 80)))
    for (kind, fault), names in tools.items():
        listed = ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
        fix = "A gateway rewrites such names; `rename` picks a better one." if kind == "name" else "Mend or exclude it."
        yield kind, f"A model API may refuse {listed}: {fault}. {fix}"


def _faults(name: str, schema: Json) -> Iterator[tuple[str, str]]:
    if not is_safe_name(name):
        yield "name", "a name is up to 64 letters, digits, '_' and '-', and starts with a letter or '_'"
    if combined := [keyword for keyword in _NOT_AT_ROOT if keyword in schema]:
        yield "schema", f"the schema has {combined[0]} at its root"
    elif schema.get("type") != "object" or "properties" not in schema:
        yield "schema", "the schema's root is not an object with properties"
    if not jsonschema_rs.meta.is_valid({**schema, "$schema": _DRAFT}):
        yield "schema", "the schema is not valid in draft 2020-12"
    for node in _nodes(schema):
        types = node.get("type")
        if "array" in (types if isinstance(types, list) else [types]) and "items" not in node:
            yield "schema", "the schema has an array without items"
        if not str(node.get("$ref", "#")).startswith("#"):
            yield "schema", "the schema refers to another document"


def _nodes(schema: Json) -> list[Json]:
    nodes = [schema]
    for node in nodes:  # grows while it is walked
        map_subschemas(node, nodes.append)
    return nodes
