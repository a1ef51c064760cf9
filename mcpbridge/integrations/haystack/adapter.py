"""Recognizing Haystack's objects by their shape, without importing Haystack.

Where one of its functions is needed, an object of Haystack's is in hand, so its modules are loaded already.
"""

import dataclasses
import sys
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, WithJsonSchema

from mcpbridge.core.content import Content, ImageContent, Json, TextContent
from mcpbridge.core.errors import SerializationError, describe
from mcpbridge.core.serialization import allowed_modules, generate_qualified_class_name
from mcpbridge.core.state import Merge, State

_EMBEDDINGS = ("embedding", "sparse_embedding")
_SCALARS = {str, int, float, bool, type(None)}
_DOCUMENT_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "content": {"type": "string", "description": "The document's text."},
        "meta": {"type": "object", "description": "Its metadata."},
        "id": {"type": "string"},
        "score": {"type": "number"},
    },
}
_MESSAGE_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "role": {"type": "string", "enum": ["user", "system", "assistant", "tool"]},
        "content": {
            "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "object"}}],
            "description": "The message's text.",
        },
    },
    "required": ["role", "content"],
}


def is_haystack(cls: Any, name: str) -> bool:
    """Whether `cls` is, or derives from, Haystack's class of that name."""
    return any(base.__name__ == name and is_from_haystack(base) for base in getattr(cls, "__mro__", ()))


def is_from_haystack(cls: type) -> bool:
    return cls.__module__.startswith("haystack.")


def is_component(candidate: Any) -> bool:
    return hasattr(candidate, "__haystack_input__")


def is_pipeline(candidate: Any) -> bool:
    return is_haystack(type(candidate), "Pipeline")


def is_in_pipeline(component: Any) -> bool:
    return getattr(component, "__haystack_added_to_pipeline__", None) is not None


def input_sockets(component: Any) -> Json:
    return dict(component.__haystack_input__._sockets_dict)


def output_sockets(component: Any) -> Json:
    return dict(component.__haystack_output__._sockets_dict)


def is_variadic(socket: Any) -> bool:
    """Whether `run` takes a list of the socket's type, with an item for each sender."""
    return bool(socket.is_variadic and socket.wrap_input_in_list)


def wrapped_component(tool: Any) -> Any:
    """The component behind a Haystack ComponentTool or PipelineTool, else None."""
    return tool._component if is_haystack(type(tool), "ComponentTool") else None


def living_parts(target: Any) -> list[Any]:
    """What to warm up and close for `target`. Haystack's wrappers would pass on each twin, so twice in all."""
    cls = type(target)
    if not all(is_from_haystack(getattr(cls, method, cls)) for method in ("warm_up", "close")):
        return [target]
    if is_pipeline(target):
        return [part for _, component in target.walk() for part in living_parts(component)]
    if is_haystack(cls, "_SuperComponent"):
        return living_parts(target.pipeline)
    return living_parts(wrapped_component(target)) if is_haystack(cls, "ComponentTool") else [target]


def is_block(cls: type) -> bool:
    return is_haystack(cls, "TextContent") or is_haystack(cls, "ImageContent")


def as_block(value: Any) -> Content:
    """Our content block for one of Haystack's."""
    if is_haystack(type(value), "TextContent"):
        return TextContent(value.text)
    return ImageContent(value.base64_image, value.mime_type or "image/jpeg")


def without_embeddings(value: Any) -> Any:
    """`value` with Haystack's data classes, at any depth, as dicts. Documents lose embeddings and empty fields."""
    return _reduced(value) if "haystack" in sys.modules else value


def _reduced(value: Any) -> Any:
    """Returns `value` itself where nothing in it is Haystack's."""
    cls = type(value)
    if cls in _SCALARS:
        return value
    if isinstance(value, Mapping):
        changed = _changed(value)
        return {**value, **changed} if changed else value
    if isinstance(value, list | tuple):
        items = [_reduced(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, BaseModel):
        changed = _changed(dict(value))
        return {**value.model_dump(exclude=set(changed), by_alias=True), **changed} if changed else value
    if not dataclasses.is_dataclass(cls):
        return value
    if is_haystack(cls, "ChatMessage"):
        return _reduced(value.to_dict())
    fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(cls)}
    if is_haystack(cls, "Document"):
        return _reduced({name: item for name, item in fields.items() if item is not None and name not in _EMBEDDINGS})
    reduced = _reduced(fields)
    return reduced if reduced is not fields or is_from_haystack(cls) else value


def _changed(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: new for key, old in mapping.items() if (new := _reduced(old)) is not old}


def stand_in(annotation: Any) -> Any:
    """For Document and ChatMessage, a type with a short schema that converts to them. Others are returned as is."""
    return _stand_in(annotation) if isinstance(annotation, type) else annotation


@cache
def _stand_in(cls: type) -> Any:
    for name, schema in (("Document", _DOCUMENT_SCHEMA), ("ChatMessage", _MESSAGE_SCHEMA)):
        if is_haystack(cls, name):
            return Annotated[Any, BeforeValidator(partial(_built, cls)), WithJsonSchema(schema)]
    return cls


def _built(cls: Any, value: Any) -> Any:
    if isinstance(value, cls):
        return value
    if not isinstance(value, dict):
        raise ValueError(f"expected a {cls.__name__}, not {type(value).__name__}")
    try:
        if isinstance(blob := value.get("blob"), dict) and isinstance(blob.get("data"), str):
            value = {**value, "blob": {**blob, "data": b64decode(blob["data"], b"-_")}}
        return cls.from_dict(value)
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"not a {cls.__name__} ({describe(error)})") from None


class StateView:
    """Our State with the methods of Haystack's, for code that was written against those."""

    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def data(self) -> Json:
        return self._state.data

    def has(self, key: str) -> bool:
        return key in self._state

    def get(self, key: str, default: Any = None) -> Any:
        return self._state.get(key, default)

    def set(self, key: str, value: Any, handler_override: Merge | None = None) -> None:
        self._state.set(key, value, handler_override)


def is_saved_by_haystack(cls: type) -> bool:
    """Whether `cls` is one of Haystack's pipelines, tools or toolsets, or a component of its kind."""
    registry = sys.modules["haystack"].component.registry if "haystack" in sys.modules else {}
    return cls in registry.values() or any(is_haystack(cls, name) for name in ("Pipeline", "Tool", "Toolset"))


def dump(target: Any) -> Json:
    """Haystack's own saved form. A pipeline's names no class, so it gets an envelope."""
    with _as_our_error(f"{type(target).__name__} cannot be saved"):
        if is_component(target):
            saved: Json = sys.modules["haystack.core.serialization"].component_to_dict(target, type(target).__name__)
            return saved
        saved = target.to_dict()
        return {"type": generate_qualified_class_name(type(target)), "data": saved} if is_pipeline(target) else saved


def load(cls: Any, saved: Json) -> Any:
    """The reverse of `dump`, with the modules that our caller allows added to Haystack's own list."""
    security = sys.modules["haystack.core.serialization_security"]
    saved = deepcopy(saved)  # Haystack loads in place
    with (
        _as_our_error(f"The saved {cls.__name__} cannot be loaded"),
        security._deserialization_context(allowed_modules()),
    ):
        if is_haystack(cls, "Pipeline"):
            return cls.from_dict(saved["data"])
        return sys.modules["haystack.core.serialization"].component_from_dict(cls, saved, cls.__name__)


@contextmanager
def _as_our_error(what: str) -> Iterator[None]:
    try:
        yield
    except SerializationError:
        raise
    except Exception as error:
        raise SerializationError(f"{what}: {describe(error)}") from error
