"""Mending the slips that real servers make in their schemas, where only one thing can be meant."""

from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import map_subschemas

_KEYWORDS = {
    *("type", "enum", "format", "pattern", "title", "description", "examples", "$schema", "$ref", "$id"),
    *("properties", "patternProperties", "additionalProperties", "required", "$defs", "definitions"),
    *("items", "prefixItems", "allOf", "anyOf", "oneOf", "not", "uniqueItems", "deprecated", "readOnly", "writeOnly"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_TAKE_OBJECTS = ("properties", "patternProperties", "$defs", "definitions", "additionalProperties", "items")
_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")
_TYPE_NAMES = {
    **{name: name for name in _TYPES},
    **{"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object", "list": "array"},
}


def mend_schema(schema: Json) -> Json:
    """A copy without the slips, at any depth. A valid schema comes back equal.

    The slips are null for a keyword that is absent, `[]` for an empty object (PHP has one spelling for both),
    a name that is required twice, `required` as true or false on the property itself and the type "any" (both from
    draft 3), and a type in capitals or by its Python name.
    """
    return map_subschemas(mend_keywords(schema), mend_schema)


def mend_keywords(schema: Json) -> Json:
    """As `mend_schema`, but the schemas inside it are left as they are."""
    mended = {keyword: value for keyword, value in schema.items() if value is not None or keyword not in _KEYWORDS}
    for keyword in _TAKE_OBJECTS:
        if mended.get(keyword) == []:
            mended[keyword] = {}
    kind = mended.get("type")
    if kind == "any":
        del mended["type"]
    elif isinstance(kind, str):
        mended["type"] = _TYPE_NAMES.get(kind.lower(), kind)
    if isinstance(mended.get("required"), bool) or mended.get("required") == {}:
        del mended["required"]
    properties = mended.get("properties")
    flagged: list[str] = []
    if isinstance(properties, dict):
        mended["properties"] = {name: _as_schema(member) for name, member in properties.items()}
        flagged = [name for name, member in properties.items() if _says_required(member)]
    required = mended.get("required", [])
    if isinstance(required, list) and all(isinstance(name, str) for name in required) and (required or flagged):
        mended["required"] = list(dict.fromkeys([*required, *flagged]))
    return mended


def _as_schema(member: Any) -> Any:
    return {} if member is None or member == [] else member


def _says_required(member: Any) -> bool:
    return isinstance(member, dict) and member.get("required") is True
