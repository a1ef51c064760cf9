"""JSON Schemas from Python types, by way of pydantic."""

import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from mcpbridge.core.content import Json
from mcpbridge.core.schema import inline_references, map_subschemas
from mcpbridge.tools.typed_dicts import admit_typed_dicts

SIMPLE_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    if any(annotation is simple for simple in SIMPLE_TYPES):
        return _simple_adapter(annotation)
    admit_typed_dicts(annotation)
    with warnings.catch_warnings():
        # Pydantic warns that a `Field`'s default or alias means nothing outside a model; we read the default ourselves.
        warnings.simplefilter("ignore")
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    return adapter


@cache
def _simple_adapter(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def schemas_of(adapters: Mapping[str, TypeAdapter[Any]], mode: JsonSchemaMode = "validation") -> Json:
    """The schema of an object with these properties: no generated titles, and no references but recursive ones."""
    simple = {id(_simple_adapter(cls)): name for cls, name in SIMPLE_TYPES.items()}
    if all(id(adapter) in simple for adapter in adapters.values()):  # by far the commonest case, and ten times faster
        return {"type": "object", "properties": {name: {"type": simple[id(each)]} for name, each in adapters.items()}}
    inputs = [(name, mode, adapter) for name, adapter in adapters.items()]
    schemas, definitions = TypeAdapter.json_schemas(inputs, schema_generator=_Generator)
    properties = {name: schemas[name, mode] for name in adapters}
    return _without_titles(inline_references({"type": "object", "properties": properties, **definitions}))


def schema_of(annotation: Any, mode: JsonSchemaMode = "validation") -> Json:
    holder = schemas_of({"it": adapter_for(annotation)}, mode)
    return {**holder["properties"]["it"], **({"$defs": holder["$defs"]} if "$defs" in holder else {})}


def _without_titles(schema: Json) -> Json:
    return map_subschemas({keyword: value for keyword, value in schema.items() if keyword != "title"}, _without_titles)
