"""What model APIs and Python frameworks refuse in a tool. One such tool fails the whole request."""

from collections.abc import Iterator, Mapping

from mcpbridge.core.content import Json
from mcpbridge.core.names import is_safe_name
from mcpbridge.core.schema.reshaping import map_subschemas
from mcpbridge.core.text import shorten
from mcpbridge.integrations.python_schemas import python_faults
from mcpbridge.integrations.schemas import types_of

_NOT_AT_ROOT = ("anyOf", "oneOf", "allOf", "enum", "not")
_NAMED = 5
_BAD_NAME = "a name is up to 64 letters, digits, '_' and '-', and starts with a letter or '_'"
_BAD_PATTERN = "the schema has a pattern that Python's re cannot read"


def refusals(schemas: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    """For input schemas by tool name: the kind of each fault, and a message that names the tools that have it."""
    tools: dict[str, list[str]] = {}
    for name, schema in schemas.items():
        for fault in dict.fromkeys(_faults(name, schema)):
            tools.setdefault(fault, []).append(repr(shorten(name, 80)))
    for fault, names in tools.items():
        listed = ", ".join(names[:_NAMED])
        if len(names) > _NAMED:
            listed += f" and {len(names) - _NAMED} more"
        if fault == _BAD_NAME:
            fix = "A gateway rewrites such names; `rename` picks a better one."
            yield "name", f"A model API may refuse {listed}: {fault}. {fix}"
        elif fault == _BAD_PATTERN:
            fix = "Mend or exclude it, unless the framework gets it through an mcpbridge adapter."
            yield "schema", f"A Python framework may refuse {listed}: {fault}. {fix}"
        else:
            yield "schema", f"A model API may refuse {listed}: {fault}. Mend or exclude it."


def _faults(name: str, schema: Json) -> Iterator[str]:
    if not is_safe_name(name):
        yield _BAD_NAME
    combined = [keyword for keyword in _NOT_AT_ROOT if keyword in schema]
    if combined:
        yield f"the schema has {combined[0]} at its root"
    elif schema.get("type") != "object" or "properties" not in schema:
        yield "the schema's root is not an object with properties"
    for node in _nodes(schema):
        refused = list(python_faults(node))
        for fault in refused:
            yield _BAD_PATTERN if fault.validator_value == "regex" else "the schema is not valid in draft 2020-12"
        has_valid_type = not any(fault.absolute_path[0] == "type" for fault in refused)
        if has_valid_type and "array" in types_of(node) and "items" not in node:
            yield "the schema has an array without items"
        if not str(node.get("$ref", "#")).startswith("#"):
            yield "the schema refers to another document"


def _nodes(schema: Json) -> list[Json]:
    nodes = [schema]
    for node in nodes:  # grows while it is walked
        map_subschemas(node, nodes.append)
    return nodes
