"""The blocks that results, prompts and resources are made of."""

from base64 import b64encode
from dataclasses import KW_ONLY, dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(slots=True)
class TextContent:
    text: str
    _: KW_ONLY
    annotations: Json | None = None
    meta: Json | None = None


@dataclass(slots=True, init=False)
class _Media:
    data: str
    mime_type: str
    annotations: Json | None
    meta: Json | None

    def __init__(
        self, data: str | bytes, mime_type: str, *, annotations: Json | None = None, meta: Json | None = None
    ) -> None:
        self.data = data if isinstance(data, str) else b64encode(data).decode()
        self.mime_type, self.annotations, self.meta = mime_type, annotations, meta


class ImageContent(_Media):
    """An image. `data` is given as bytes or base64 text, and kept as base64 text."""


class AudioContent(_Media):
    """A sound. `data` is given as bytes or base64 text, and kept as base64 text."""


@dataclass(slots=True)
class ResourceContents:
    """What a resource holds: `text`, or a `blob` in base64."""

    uri: str
    _: KW_ONLY
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None
    meta: Json | None = None


@dataclass(slots=True)
class EmbeddedResource:
    resource: ResourceContents
    _: KW_ONLY
    annotations: Json | None = None
    meta: Json | None = None


@dataclass(slots=True)
class ResourceLink:
    uri: str
    name: str
    _: KW_ONLY
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    size: int | None = None
    icons: list[Json] | None = None
    annotations: Json | None = None
    meta: Json | None = None


Content = TextContent | ImageContent | AudioContent | EmbeddedResource | ResourceLink


def as_text(block: Content) -> str:
    """A block's text, or a short note that stands for it where only text can go."""
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=ResourceContents(text=str(text))):
            return text
        case EmbeddedResource(resource=resource):
            return f"[resource: {resource.uri}, {resource.mime_type or 'binary'}]"
        case ResourceLink():
            return f"[link: {block.name}, {block.uri}]"
        case _:
            return f"[{'image' if isinstance(block, ImageContent) else 'audio'}: {block.mime_type}]"
