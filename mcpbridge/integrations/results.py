"""A result as a model is shown it: texts, the images that its API takes, and one copy of structured content."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from mcpbridge.core.content import ImageContent, TextContent, as_text
from mcpbridge.core.result import ToolResult
from mcpbridge.core.text import well_formed
from mcpbridge.integrations.images import ImageRules, image_or_text
from mcpbridge.invoker.middleware.size_cap import WAS_CUT


def parts_of(result: ToolResult, images: ImageRules) -> list[str | ImageContent]:
    """Never empty, since the APIs refuse that. A block that is neither text nor a fit image becomes a short note."""
    parts = [image_or_text(block, images) for block in result.content]
    if result.structured is not None and not _is_carried(result):
        parts.append(json.dumps(result.structured, ensure_ascii=False))
    parts = [well_formed(part) if isinstance(part, str) else part for part in parts]
    shown = [each for each in parts if not isinstance(each, str) or each.strip()]
    if shown:
        return shown
    return ["The tool failed and gave no reason." if result.is_error else "(no output)"]


def only_text(parts: list[str | ImageContent]) -> str | None:
    """The parts as one text, or None if there is an image among them."""
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else None


def data_or_text(result: ToolResult, text: str) -> Any:
    """For a form that holds data: the structured content if `text` is just its JSON, and else the text."""
    if result.structured is not None:
        with suppress(ValueError, TypeError):  # it refuses a lone surrogate, which no request could carry
            decoded = from_json(text)
            if result.structured in (decoded, {"result": decoded}):
                return decoded
    return text


def _is_carried(result: ToolResult) -> bool:
    """Whether the blocks say what the structured content does, as JSON or value by value."""
    if not result.content:
        return False
    if WAS_CUT in (result.meta or ()):  # a second copy would undo the cap
        return True
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    if any(data_or_text(result, each) is not each for each in texts):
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
