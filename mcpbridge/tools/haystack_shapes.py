"""Recognizing Haystack's objects by their shape, without importing Haystack."""

import dataclasses
import sys
from typing import Any

from mcpbridge.core.content import Content, ImageContent, TextContent

_EMBEDDINGS = ("embedding", "sparse_embedding")


def is_haystack(cls: Any, name: str) -> bool:
    """Whether `cls` is, or derives from, Haystack's class of that name."""
    return any(base.__name__ == name and is_from_haystack(base) for base in getattr(cls, "__mro__", ()))


def is_from_haystack(cls: type) -> bool:
    return cls.__module__.startswith("haystack.")


def is_block(cls: type) -> bool:
    return is_haystack(cls, "TextContent") or is_haystack(cls, "ImageContent")


def as_block(value: Any) -> Content:
    """Our content block for one of Haystack's."""
    if is_haystack(type(value), "TextContent"):
        return TextContent(value.text)
    return ImageContent(value.base64_image, value.mime_type or "image/jpeg")


def without_embeddings(value: Any) -> Any:
    """`value` with each Document in it, at any depth, as a dict that lacks the embeddings."""
    if "haystack" not in sys.modules:
        return value
    if isinstance(value, dict):
        return {key: without_embeddings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_embeddings(item) for item in value]
    if is_haystack(type(value), "Document"):
        return {key: item for key, item in value.to_dict(flatten=False).items() if key not in _EMBEDDINGS}
    if dataclasses.is_dataclass(value) and is_from_haystack(type(value)):
        return {field.name: without_embeddings(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value
