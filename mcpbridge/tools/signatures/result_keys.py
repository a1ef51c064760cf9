"""Whether a result's keys are its fields' names or their aliases, so that it agrees with its schema."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaSerializer, core_schema

from mcpbridge.tools.signatures.annotations import Names
from mcpbridge.tools.signatures.type_schemas import NO_SCHEMA, adapter_for, declines_aliases, nodes_of

_BASE64: core_schema.CoreConfig = {"ser_json_bytes": "base64"}
_BY_CLASS = SchemaSerializer(core_schema.any_schema(), _BASE64)
Fallback = Callable[[Any], Any]


class ResultKeys:
    """A plain dump gives models their aliases. This is for the types that need more.

    Those are a class that declines its aliases, and a TypedDict or a dataclass, whose aliases only its type knows.
    """

    def __init__(self, annotation: Any, names: Names | None = None) -> None:
        self._annotation, self._names = annotation, names

    def applied(self, value: Any, fallback: Fallback) -> Any:
        """`value` as JSON values under the right keys, or itself where a plain dump has them."""
        serializer, declines = self._plan
        declines = declines or _holds_declining_model(value)
        if serializer is None and not declines:
            return value
        return (serializer or _BY_CLASS).to_python(
            value, mode="json", by_alias=None if declines else True, warnings=False, fallback=fallback
        )

    @cached_property
    def _plan(self) -> tuple[SchemaSerializer | None, bool]:
        """The type's own serializer if it is needed, and whether a class in it declines its aliases."""
        if self._annotation is not Any and not isinstance(self._annotation, str):
            with suppress(*NO_SCHEMA):
                adapter = adapter_for(self._annotation, self._names)
                serializer = None
                if any("serialization_alias" in node for node in nodes_of(adapter.core_schema, skip="model")):
                    serializer = SchemaSerializer(_keeping_unknown_keys(adapter.core_schema), _BASE64)
                return serializer, declines_aliases(adapter)
        return None, False


class OutputKeys(ResultKeys):
    """For a mapping of named outputs, each with a type of its own."""

    def __init__(self, outputs: Mapping[str, Any]) -> None:
        super().__init__(Any)
        self._outputs = {name: ResultKeys(each) for name, each in outputs.items() if not isinstance(each, dict)}

    def applied(self, value: Any, fallback: Fallback) -> Any:
        if not isinstance(value, Mapping):
            return super().applied(value, fallback)
        parts = {name: keys.applied(value[name], fallback) for name, keys in self._outputs.items() if name in value}
        return value if all(part is value[name] for name, part in parts.items()) else {**value, **parts}


def _holds_declining_model(value: Any) -> bool:
    """For a result of no declared type. Looking deeper would slow down every large one."""
    items = value.values() if type(value) is dict else value
    classes = set(map(type, items)) if type(value) in (dict, list, tuple) else [type(value)]
    return any(issubclass(cls, BaseModel) and cls.model_config.get("serialize_by_alias") is False for cls in classes)


def _keeping_unknown_keys(node: Any) -> Any:
    """A copy of a core schema whose TypedDicts drop nothing, such as a key that is an alias already."""
    if type(node) in (list, tuple):
        return type(node)(map(_keeping_unknown_keys, node))
    if not isinstance(node, dict) or node.get("type") == "model":
        return node
    copied = {key: _keeping_unknown_keys(value) for key, value in node.items()}
    if node.get("type") == "typed-dict":
        copied |= {"extra_behavior": "allow", "config": {**_BASE64, **node.get("config", {})}}
    return copied
