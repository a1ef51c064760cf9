"""JSON Schemas from Python types, by way of pydantic."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import SchemaError

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import inline_references, map_subschemas
from mcpbridge.tools.signatures.annotations import Names, note_of, resolved
from mcpbridge.tools.signatures.docstrings import description_of, parameter_descriptions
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
        return self._class_schema(super().dataclass_schema, schema)

    def model_schema(self, schema: Any) -> Json:
        return self._class_schema(super().model_schema, schema)

    def typed_dict_schema(self, schema: Any) -> Json:
        return self._class_schema(super().typed_dict_schema, schema)

    def _class_schema(self, generate: Callable[[Any], Json], schema: Any) -> Json:
        generated = generate(schema)
        properties, fields = generated.get("properties", {}), _fields_in(schema)
        cls = schema.get("cls")
        for name, note in _notes(cls).items():
            alias = fields.get(name, {}).get(f"{self.mode}_alias")
            key = alias if self.by_alias and isinstance(alias, str) else name
            if key in properties:
                properties[key].setdefault("description", note)
        if cls is not None and generated.get("description") == inspect.cleandoc(cls.__doc__ or ""):
            described = parameter_descriptions(cls)
            if described and described.keys() <= fields.keys():  # which now have that text themselves
                del generated["description"]
                if summary := description_of(cls):
                    generated["description"] = summary
        return generated


class _ConfiguredKeysGenerator(_Generator):
    """Each class has aliases only if its `serialize_by_alias` says so, as when pydantic dumps it."""

    def _class_schema(self, generate: Callable[[Any], Json], schema: Any) -> Json:
        outer = self.by_alias
        self.by_alias = schema.get("config", {}).get("serialize_by_alias", False)
        try:
            return super()._class_schema(generate, schema)
        finally:
            self.by_alias = outer


def _fields_in(core_schema: Any) -> Json:
    while "fields" not in core_schema or core_schema["type"] == "dataclass":  # whose `fields` are only names
        if "schema" not in core_schema:
            return {}
        core_schema = core_schema["schema"]
    fields = core_schema["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def _notes(cls: Any) -> dict[str, str]:
    """By field, the descriptions that pydantic ignores: in `Annotated[T, "text"]`, or else in a docstring."""
    notes: dict[str, str] = {}
    for owner in reversed(getattr(cls, "__mro__", ())):
        if owner is BaseModel:
            continue
        notes |= parameter_descriptions(owner)
        for name, annotation in inspect.get_annotations(owner).items():
            if note := note_of(resolved(annotation, owner, {})):
                notes[name] = note
    return notes


def nodes_of(core_schema: Any, *, skip: str | None = None) -> Iterator[Json]:
    """Every node of one of pydantic's core schemas, but for those of the type `skip` and what they hold."""
    if isinstance(core_schema, list | tuple):
        for item in core_schema:
            yield from nodes_of(item, skip=skip)
    elif isinstance(core_schema, dict) and (skip is None or core_schema.get("type") != skip):
        yield core_schema
        is_node = isinstance(core_schema.get("type"), str)  # else it holds fields by name
        for key, value in core_schema.items():
            if not is_node or key not in ("default", "metadata"):
                yield from nodes_of(value, skip=skip)


def declines_aliases(adapter: TypeAdapter[Any]) -> bool:
    """Whether the type holds a class with `serialize_by_alias=False`. Results have aliases where none does."""
    return any(node.get("serialize_by_alias") is False for node in nodes_of(adapter.core_schema))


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
    """The schema of an object with these properties: no generated titles, and few references."""
    simple = {id(_simple_adapter(cls)): name for cls, name in SIMPLE_TYPES.items()}
    if all(id(adapter) in simple for adapter in adapters.values()):  # by far the commonest case, and ten times faster
        return {"type": "object", "properties": {name: {"type": simple[id(each)]} for name, each in adapters.items()}}
    inputs = [(name, mode, adapter) for name, adapter in adapters.items()]
    generator = _Generator
    if mode == "serialization" and any(map(declines_aliases, adapters.values())):
        generator = _ConfiguredKeysGenerator
    schemas, definitions = TypeAdapter.json_schemas(inputs, schema_generator=generator)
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
