"""OpenAPI's schemas, of any version, as JSON Schema 2020-12."""

import json
from collections.abc import Callable
from typing import Any, Literal

from mcpbridge.core.content import Json
from mcpbridge.core.schema.mending import mend_keywords
from mcpbridge.core.schema.reshaping import map_subschemas
from mcpbridge.openapi.description.references import References, Unusable

_TYPES: dict[str, tuple[type, ...]] = {
    **{"string": (str,), "integer": (int, float), "number": (int, float), "boolean": (bool,)},
    **{"object": (dict,), "array": (list,), "null": (type(None),)},
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_TEXTS = ("description", "format", "pattern", "contentMediaType", "contentEncoding")
_SINGLE_SCHEMAS = ("additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_HOLD_SCHEMAS = {*_SINGLE_SCHEMAS, "anyOf", "oneOf", "prefixItems", "patternProperties", "dependentSchemas"}
# Where two members of an `allOf` have one of these, both still hold.
_CUMULATIVE = {*_BOUNDS, *_COUNTS, "pattern", "enum", "anyOf", "oneOf", "not"}
_LONGEST_EXAMPLE = 120


class Definitions:
    """The converted schemas that others refer to, as `#/$defs/NUMBER`. None is a bare reference itself."""

    def __init__(self) -> None:
        self.schemas: dict[str, Json] = {}
        self.names: dict[str, str] = {}
        """What the description calls each."""

    def resolved(self, schema: Json) -> Json:
        return self.schemas[schema["$ref"]] if "$ref" in schema else schema

    def without_null(self, schema: Json) -> Json:
        """Resolved, and if it is a choice between null and one other thing, that thing."""
        schema = self.resolved(schema)
        others = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
        if len(others) != 1 or "properties" in schema:
            return schema
        return self.resolved(others[0]) | {key: value for key, value in schema.items() if key != "anyOf"}

    def standalone(self, schema: Json) -> Json:
        """With all that it refers to."""
        needed: Json = {}
        unvisited = [schema]
        while unvisited:
            node = unvisited.pop()
            map_subschemas(node, unvisited.append)
            if "$ref" in node and _number(node["$ref"]) not in needed:
                needed[_number(node["$ref"])] = self.resolved(node)
                unvisited.append(self.resolved(node))
        return {**schema, "$defs": needed}


def _number(reference: str) -> str:
    return reference.rpartition("/")[2]


def types_in(schema: Json) -> list[str]:
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


class Converter:
    """Converts the schemas of one direction.

    Each `allOf` becomes one schema, and each `oneOf` an `anyOf`: in real descriptions its choices overlap, so that
    right values would be refused. A keyword with a value that it cannot have is left out.

    Args:
        left_out: The mark of the properties that do not travel in this direction.
        warn: Is told of each reference that cannot be followed. Any value is allowed in its place.
    """

    def __init__(
        self, references: References, left_out: Literal["readOnly", "writeOnly"], warn: Callable[[str], None]
    ) -> None:
        self._references, self._left_out, self._warn = references, left_out, warn
        self.definitions = Definitions()
        self._known: dict[tuple[int, ...], tuple[str, list[Json]]] = {}
        """By the identities of a definition's members. They are held, so that no other object gets one."""
        self._waiting: list[tuple[str, list[Json]]] = []
        self._converted: dict[int, tuple[Json, Any]] = {}
        """Likewise by identity, since hundreds of operations may share one parameter."""

    def convert(self, node: Any) -> Json:
        if id(node) not in self._converted:
            self._converted[id(node)] = (self._schema(node), node)
        while self._waiting:  # not by recursion, since references run thousands deep
            reference, members = self._waiting.pop()
            self.definitions.schemas[reference] = self._merged(members)
        return self._converted[id(node)][0]

    def _schema(self, *nodes: Any) -> Json:
        """The schema of what fits all of `nodes`."""
        if nodes == (False,):
            return {"not": {}}
        members = self._members(nodes)
        if len(nodes) <= 1 and all(each is nodes[0] for each in members):
            return self._merged(members)
        key = tuple(map(id, members))
        if key not in self._known:
            reference = f"#/$defs/{len(self._known)}"
            self._known[key] = (reference, members)
            self._waiting.append((reference, members))
            self.definitions.schemas[reference] = {}
            if isinstance(nodes[0], dict) and "$ref" in nodes[0]:
                self.definitions.names[reference] = _number(str(nodes[0]["$ref"]))
        return {"$ref": self._known[key][0]}

    def _members(self, nodes: tuple[Any, ...]) -> list[Json]:
        """The plain schemas that `nodes` join by `$ref` and `allOf`. A later one overrides an earlier one."""
        if len(nodes) == 1 and isinstance(nodes[0], dict) and "$ref" not in nodes[0] and "allOf" not in nodes[0]:
            return [nodes[0]]
        members: list[Json] = []
        seen: set[int] = set()

        def add(node: Any) -> None:
            if not isinstance(node, dict) or id(node) in seen:
                return
            seen.add(id(node))
            if isinstance(node.get("$ref"), str):
                try:
                    add(self._references.target(node["$ref"]))
                except Unusable as reason:
                    self._warn(f"A schema allows any value, since {reason}")
            for each in _listed(node.get("allOf")):
                add(each)
            if node.keys() - {"$ref", "allOf"}:
                members.append(node)

        for node in nodes:
            add(node)
        return members

    def _merged(self, members: list[Json]) -> Json:
        node: Json = {}
        properties: dict[str, list[Any]] = {}
        required, items, displaced = [], [], []
        for member in members:
            for keyword, value in mend_keywords(member).items():
                if keyword == "properties" and isinstance(value, dict):
                    for name, each in value.items():
                        properties.setdefault(name, []).append(each)
                elif keyword == "required":
                    required += [name for name in _listed(value) if isinstance(name, str)]
                elif keyword == "items":
                    items.append(value)
                elif keyword not in ("anyOf", "oneOf") or not self._offers(value, members, member):
                    if keyword in _CUMULATIVE and node.get(keyword, value) != value:
                        displaced.append({keyword: node[keyword]})
                    node[keyword] = value
        if "anyOf" in node and "oneOf" in node:
            displaced.append({"anyOf": node.pop("anyOf")})

        schema = _plain_keywords(node)
        if not _HOLD_SCHEMAS.isdisjoint(node):
            schema |= self._inner_schemas(node)
        hidden = {name for name, nodes in properties.items() if self._is_left_out(nodes)}
        if properties:
            kept = {name: nodes for name, nodes in properties.items() if name not in hidden}
            schema["properties"] = {name: self._schema(*nodes) for name, nodes in kept.items()}
        if set(required) - hidden:
            schema["required"] = [name for name in dict.fromkeys(required) if name not in hidden]
        if items or "array" in types_in(schema):
            schema["items"] = self._schema(*items)
        if displaced:
            schema["allOf"] = [self._merged([each]) for each in displaced]
        _mend_enum(schema)
        if node.get("nullable") is True or node.get("x-nullable") is True:
            return _or_null(schema)
        return schema

    def _offers(self, choices: Any, members: list[Json], holder: Json) -> bool:
        """Whether a base lists the schema that is being merged among its kinds, as with a discriminator."""
        if holder is members[-1]:
            return False
        return any(each is members[-1] for each in self._members(tuple(_listed(choices))))

    def _is_left_out(self, nodes: list[Any]) -> bool:
        marks = [each[self._left_out] for each in self._members(tuple(nodes)) if self._left_out in each]
        return bool(marks) and marks[-1] is True

    def _inner_schemas(self, node: Json) -> Json:
        inner: Json = {}
        for keyword in _SINGLE_SCHEMAS:
            if isinstance(node.get(keyword), dict):
                inner[keyword] = self._schema(node[keyword])
        if isinstance(node.get("additionalProperties"), bool):
            inner["additionalProperties"] = node["additionalProperties"]
        for keyword, ours in (("anyOf", "anyOf"), ("oneOf", "anyOf"), ("prefixItems", "prefixItems")):
            if _listed(node.get(keyword)):
                inner[ours] = [self._schema(each) for each in node[keyword]]
        for keyword in ("patternProperties", "dependentSchemas"):
            if isinstance(node.get(keyword), dict):
                inner[keyword] = {name: self._schema(each) for name, each in node[keyword].items()}
        return inner


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _plain_keywords(node: Json) -> Json:
    """Those that hold no schema."""
    schema: Json = {}
    written = _listed(node.get("type")) or [node.get("type", "")]
    kinds = list(dict.fromkeys("null" if each is None else str(each) for each in written))
    if kinds == ["file"]:
        return _plain_keywords({**node, "type": "string", "format": "binary"})
    if all(kind in _TYPES for kind in kinds):
        schema["type"] = kinds[0] if len(kinds) == 1 else kinds
    for keyword, value in node.items():
        if (
            (keyword in _TEXTS and isinstance(value, str) and value)
            or (keyword in _BOUNDS and type(value) in (int, float) and (keyword != "multipleOf" or value > 0))
            or (keyword in _COUNTS and type(value) is int and value >= 0)
            or (keyword in ("uniqueItems", "deprecated") and value is True)
            or (keyword == "enum" and _listed(value))
            or (keyword == "dependentRequired" and _is_names_by_name(value))
            or keyword in ("const", "default")
        ):
            schema[keyword] = value
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if schema.get("pattern", "").startswith("/^"):  # written as JavaScript's literal, which nothing could match
        del schema["pattern"]
    examples = [node["example"]] if "example" in node else _listed(node.get("examples"))[:1]
    if examples and "enum" not in schema and len(json.dumps(examples)) <= _LONGEST_EXAMPLE:
        schema["examples"] = examples
    return schema


def _is_names_by_name(value: Any) -> bool:
    lists = value.values() if isinstance(value, dict) else [None]
    return all(isinstance(names, list) and all(isinstance(name, str) for name in names) for names in lists)


def _mend_enum(schema: Json) -> None:
    """Where no listed value has the schema's type, nothing could be sent."""
    classes = tuple(cls for kind in types_in(schema) for cls in _TYPES[kind])
    if "enum" not in schema or not classes or any(type(each) in classes for each in schema["enum"]):
        return
    if schema["type"] == "array":
        schema["items"] = {"enum": schema.pop("enum")}
    elif schema["type"] == "string":
        schema["enum"] = [json.dumps(each) for each in schema["enum"]]
    else:
        del schema["type"]


def _or_null(schema: Json) -> Json:
    if "const" in schema or "not" in schema or "allOf" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    if "type" in schema and "null" not in types_in(schema):
        schema["type"] = [*types_in(schema), "null"]
    if None not in schema.get("enum", [None]):
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema:
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    return schema
