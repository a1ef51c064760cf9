"""Which images a model API takes. One that it refuses fails the whole request, and every later one of that chat."""

import math
import re
from base64 import b64decode
from dataclasses import dataclass
from io import BytesIO

from mcpbridge.core.content import Content, EmbeddedResource, ImageContent, as_text

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "image/gif": re.compile(rb"GIF8[79]a"),
}


@dataclass(frozen=True)
class ImageRules:
    types: tuple[str, ...] = tuple(_SIGNATURES)
    most_chars: float = math.inf
    """Of base64."""
    longest_side: float = math.inf


NO_IMAGES = ImageRules(types=())
OPENAI_IMAGES = ImageRules(most_chars=20_000_000)
ANTHROPIC_IMAGES = ImageRules(most_chars=5 * 1024 * 1024, longest_side=8000)
GEMINI_IMAGES = ImageRules(("image/png", "image/jpeg", "image/webp"), most_chars=7_000_000)


def image_or_text(block: Content, rules: ImageRules) -> ImageContent | str:
    """An image that fits the rules, under the type that its bytes have. For any other block, its text or a note."""
    image = block
    if isinstance(block, EmbeddedResource) and block.resource.blob is not None:
        image = ImageContent(block.resource.blob, block.resource.mime_type or "")
    if not rules.types or not isinstance(image, ImageContent):
        return as_text(block)
    if image is not block and not image.mime_type.startswith("image/"):
        return as_text(block)
    try:
        return _checked(image, rules)
    except _Refused as reason:
        return f"{as_text(block)} (not shown: {reason})"


class _Refused(Exception):
    pass


def _checked(image: ImageContent, rules: ImageRules) -> ImageContent:
    # Here, since it imports urllib and an XML parser, which a program without images need not wait for.
    import imagesize  # type: ignore[import-untyped]

    data = "".join(image.data.split())  # some encoders break lines
    if len(data) > rules.most_chars:
        raise _Refused("too large")
    try:
        decoded = b64decode(data, validate=True)
    except ValueError:
        raise _Refused("damaged") from None
    real_type = next((name for name in rules.types if _SIGNATURES[name].match(decoded)), None)
    if real_type is None:
        raise _Refused("not in a format that the model takes")
    sides = imagesize.get(BytesIO(decoded))
    if min(sides) < 1:
        raise _Refused("damaged")
    if max(sides) > rules.longest_side:
        raise _Refused(f"over {rules.longest_side} pixels on a side")
    return ImageContent(data, real_type)
