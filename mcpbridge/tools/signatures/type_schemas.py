"""JSON Schemas from Python types, by way of pydantic."""

import inspect
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import SchemaError

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import inline_references, map_subschemas
from mcpbridge.tools.signatures.annotations import Names, note_of, resolved
from mcpbridge.tools.signatures.typed_dicts import StandIns

SIMPLE_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
NO_SCHEMA = (PydanticUserError, SchemaError, TypeError, NameError)
"""What pydantic raises for a type that it cannot describe."""


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value

    def dict_schema(self, schema: Any) -> Json:
        generated = super().dict_schema(schema)
        keys = self.resolve_ref_schema(generated.get("propertyNames", {}))
        if not all(isinstance(key, str) for key in keys.get("enum", ())):  # JSON's keys are always text
            generated["propertyNames"] = {"enum": [str(key) for key in keys["enum"]]}
        return generated

    def dataclass_schema(self, schema: Any) -> Json:
        return _with_notes(super().dataclass_schema(schema), schema["cls"])

    def model_schema(self, schema: Any) -> Json:
        return _with_notes(super().model_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> Json:
        return _with_notes(super().typed_dict_schema(schema), schema.get("cls"))


def _with_notes(schema: Json, cls: Any) -> Json:
    """Describe the fields that are typed `Annotated[T, "text"]`, which pydantic ignores."""
    properties = schema.get("properties", {})
    for owner in getattr(cls, "__mro__", ()):
        for name, annotation in inspect.get_annotations(owner).items():
            if name not in properties:
                continue
            note = note_of(resolved(annotation, owner, {}))
            if note:
                properties[name].setdefault("description", note)
    return schema


def adapter_for(annotation: Any, names: Names | None = None) -> TypeAdapter[Any]:
    if any(annotation is simple for simple in SIMPLE_TYPES):
        return _simple_adapter(annotation)
    stand_ins = StandIns(names or {})
    with warnings.catch_warnings():
        # Pydantic warns that a `Field`'s default or alias means nothing outside a model; we read the default ourselves.
        warnings.simplefilter("ignore")
        adapter: TypeAdapter[Any] = TypeAdapter(stand_ins.put_into(annotation))
        if not adapter.pydantic_complete:
            adapter.rebuild(_types_namespace=names or {})
    stand_ins.take_out_of(adapter)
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


def schema_of(annotation: Any, mode: JsonSchemaMode = "validation", names: Names | None = None) -> Json:
    holder = schemas_of({"it": adapter_for(annotation, names)}, mode)
    schema: Json = dict(holder["properties"]["it"])
    if "$defs" in holder:
        schema["$defs"] = holder["$defs"]
    return schema


def _without_titles(schema: Json) -> Json:
    return map_subschemas({keyword: value for keyword, value in schema.items() if keyword != "title"}, _without_titles)
