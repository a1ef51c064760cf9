"""A result as a model is shown it: texts, the images that its API takes, and one copy of structured content."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcpbridge.core.content import Content, EmbeddedResource, ImageContent, TextContent, as_text
from mcpbridge.core.result import ToolResult
from mcpbridge.core.text import well_formed
from mcpbridge.invoker.middleware.size_cap import WAS_CUT

NO_IMAGES = 0
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def parts_of(result: ToolResult, most_image_chars: float) -> list[str | ImageContent]:
    """Never empty, since the APIs refuse that. A block that is neither text nor a fit image becomes a short note."""
    parts = [_image(block, most_image_chars) or well_formed(as_text(block)) for block in result.content]
    if result.structured is not None and not _is_carried(result):
        parts.append(well_formed(json.dumps(result.structured, ensure_ascii=False)))
    shown = [each for each in parts if not isinstance(each, str) or each.strip()]
    if shown:
        return shown
    return ["The tool failed and gave no reason." if result.is_error else "(no output)"]


def _image(block: Content, most_chars: float) -> ImageContent | None:
    if isinstance(block, EmbeddedResource):
        block = ImageContent(block.resource.blob or "", block.resource.mime_type or "")
    if isinstance(block, ImageContent) and block.mime_type in _IMAGE_TYPES and 0 < len(block.data) <= most_chars:
        data = "".join(block.data.split())  # some encoders break lines
        with suppress(ValueError):  # one bad image would fail the whole request
            b64decode(data, validate=True)
            return ImageContent(data, block.mime_type)
    return None


def _is_carried(result: ToolResult) -> bool:
    """Whether the blocks say what the structured content does, as JSON or value by value."""
    if not result.content:
        return False
    if WAS_CUT in (result.meta or ()):  # a second copy would undo the cap
        return True
    for block in result.content:
        if not isinstance(block, TextContent):
            continue
        with suppress(ValueError, RecursionError):
            decoded = json.loads(block.text)
            if result.structured in (decoded, {"result": decoded}):
                return True
    text = "\n".join(map(as_text, result.content))
    words = set(re.findall(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|true|false", text.lower()))
    media = {getattr(block, "data", None) for block in result.content}

    def is_said(leaf: Any) -> bool:
        if not isinstance(leaf, str):
            return json.dumps(leaf) in words
        return leaf in media or leaf in text or json.dumps(leaf, ensure_ascii=False)[1:-1] in text

    return all(map(is_said, _leaves(result.structured)))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value
