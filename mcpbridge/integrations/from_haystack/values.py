"""Haystack's data classes and State, as a model and our tools see them."""

import dataclasses
from base64 import b64decode
from collections.abc import Mapping
from functools import cache, partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, WithJsonSchema

from mcpbridge.core.content import Content, ImageContent, Json, TextContent
from mcpbridge.core.errors import describe
from mcpbridge.core.state import Merge, State
from mcpbridge.integrations.from_haystack.internals import is_from_haystack, is_haystack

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


def is_block(cls: type) -> bool:
    return is_haystack(cls, "TextContent") or is_haystack(cls, "ImageContent")


def as_block(value: Any) -> Content:
    """Our content block for one of Haystack's."""
    if is_haystack(type(value), "TextContent"):
        return TextContent(value.text)
    return ImageContent(value.base64_image, value.mime_type or "image/jpeg")


def without_embeddings(value: Any) -> Any:
    """`value` with Haystack's data classes, at any depth, as dicts. Documents lose embeddings and empty fields.

    It is `value` itself where nothing in it is Haystack's.
    """
    cls = type(value)
    if cls in _SCALARS:
        return value
    if isinstance(value, Mapping):
        changed = _changed(value)
        return {**value, **changed} if changed else value
    if isinstance(value, list | tuple):
        items = [without_embeddings(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, BaseModel):
        changed = _changed(dict(value))
        return {**value.model_dump(exclude=set(changed), by_alias=True), **changed} if changed else value
    if not dataclasses.is_dataclass(cls):
        return value
    if is_haystack(cls, "ChatMessage"):
        return without_embeddings(value.to_dict())
    fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(cls)}
    if is_haystack(cls, "Document"):
        return without_embeddings(
            {name: item for name, item in fields.items() if item is not None and name not in _EMBEDDINGS}
        )
    reduced = without_embeddings(fields)
    return reduced if reduced is not fields or is_from_haystack(cls) else value


def _changed(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: new for key, old in mapping.items() if (new := without_embeddings(old)) is not old}


@cache
def stand_in(cls: type) -> Any:
    """For Document and ChatMessage, a type with a short schema that converts to them. Others are returned as is."""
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
        self.state = state

    @property
    def data(self) -> Json:
        return self.state.data

    def has(self, key: str) -> bool:
        return key in self.state

    def get(self, key: str, default: Any = None) -> Any:
        return self.state.get(key, default)

    def set(self, key: str, value: Any, handler_override: Merge | None = None) -> None:
        self.state.set(key, value, handler_override)
