"""The blocks that results, prompts and resources are made of.

What came from a server has `extra`: its fields that we have no attribute for, which a gateway passes on.
For what was made here it is None.
"""

from base64 import b64encode
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(slots=True)
class TextContent:
    """A text.

    Args:
        text: The text.
        annotations: MCP's hints, such as `audience` and `priority`.
        meta: MCP's `_meta`.
        extra: Fields from a server that we have no attribute for.
    """

    text: str
    _: KW_ONLY
    annotations: Json | None = None
    meta: Json | None = None
    extra: Json | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True, init=False)
class _Media:
    data: str
    mime_type: str
    annotations: Json | None
    meta: Json | None
    extra: Json | None = field(default=None, repr=False, compare=False)

    def __init__(
        self,
        data: str | bytes,
        mime_type: str,
        *,
        annotations: Json | None = None,
        meta: Json | None = None,
        extra: Json | None = None,
    ) -> None:
        self.data = data if isinstance(data, str) else b64encode(data).decode()
        self.mime_type, self.annotations, self.meta, self.extra = mime_type, annotations, meta, extra


class ImageContent(_Media):
    """An image.

    Args:
        data: Bytes or base64 text. It is kept as base64 text.
        mime_type: Such as `image/png`.
        annotations: MCP's hints, such as `audience` and `priority`.
        meta: MCP's `_meta`.
        extra: Fields from a server that we have no attribute for.
    """


class AudioContent(_Media):
    """A sound.

    Args:
        data: Bytes or base64 text. It is kept as base64 text.
        mime_type: Such as `audio/wav`.
        annotations: MCP's hints, such as `audience` and `priority`.
        meta: MCP's `_meta`.
        extra: Fields from a server that we have no attribute for.
    """


@dataclass(slots=True)
class ResourceContents:
    """What a resource holds.

    Args:
        uri: The resource's URI.
        text: Its text. Give this or `blob`.
        blob: Its bytes, in base64.
        mime_type: Such as `text/markdown`.
        meta: MCP's `_meta`.
        extra: Fields from a server that we have no attribute for.
    """

    uri: str
    _: KW_ONLY
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None
    meta: Json | None = None
    extra: Json | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class EmbeddedResource:
    """A resource's contents, as a block.

    Args:
        resource: The contents.
        annotations: MCP's hints, such as `audience` and `priority`.
        meta: MCP's `_meta`.
        extra: Fields from a server that we have no attribute for.
    """

    resource: ResourceContents
    _: KW_ONLY
    annotations: Json | None = None
    meta: Json | None = None
    extra: Json | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class ResourceLink:
    """A pointer to a resource, which the caller may read.

    Args:
        uri: The resource's URI.
        name: Its name for programs.
        title: Its name for people.
        description: What it holds.
        mime_type: Such as `text/markdown`.
        size: Its size in bytes.
        icons: MCP's icons.
        annotations: MCP's hints, such as `audience` and `priority`.
        meta: MCP's `_meta`.
        extra: Fields from a server that we have no attribute for.
    """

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
    extra: Json | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class UnknownContent:
    """A server's block of a kind that we do not know. A gateway passes it on, and a model is shown a short note.

    Args:
        extra: The whole block, its `type` included.
    """

    extra: Json


Content = TextContent | ImageContent | AudioContent | EmbeddedResource | ResourceLink | UnknownContent


BLOCK_TYPES: dict[str, type[Content]] = {
    "text": TextContent,
    "image": ImageContent,
    "audio": AudioContent,
    "resource": EmbeddedResource,
    "resource_link": ResourceLink,
}
"""By MCP's `type`. Checkpoints store blocks under these names too."""


def as_text(block: Content) -> str:
    """A block's text, or a short note that stands for it where only text can go."""
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=ResourceContents(text=str(text))):
            return text
        case EmbeddedResource(resource=resource):
            return f"[resource: {resource.uri}, {resource.mime_type or 'binary'}]"
        case ResourceLink():
            return f"[link: {block.name}, {block.uri}]"
        case UnknownContent():
            return f"[{block.extra.get('type')}: a kind of content that cannot be shown here]"
        case ImageContent():
            return f"[image: {block.mime_type}]"
        case _:
            return f"[audio: {block.mime_type}]"
