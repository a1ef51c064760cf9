"""Keeping a long result from filling a model's context."""

import json
import threading
from bisect import bisect_left
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from typing import Any

from mcpbridge.core.content import (
    AudioContent,
    Content,
    EmbeddedResource,
    ImageContent,
    Json,
    TextContent,
    UnknownContent,
    as_text,
)
from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.core.schema.validation import Validator
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.tools.outputs import as_blocks, text_of

WAS_CUT = "mcpbridge/cut"
"""Set in the `meta` of a result whose text was cut and which still has structured content."""
_SHORT = 200  # names, ids and records up to this long stay whole while dropping list items is enough


@dataclass
class SizeCap(ScopedMiddleware):
    """Cuts a long result, and adds a note of how much was cut. `plain`, which programs read, stays whole.

    What a call streams, in chunks and progress text together, has the same limits.

    Long structured content is dropped, unless the tool has an output schema. Then it is shortened so that it still fits
    the schema; where that cannot be done, the result becomes an error, which clients do not check.

    Where cut text goes with structured content, the result's `meta` has `"mcpbridge/cut": true`, and the model adapters
    show only the text.

    Args:
        max_chars: The most characters of text, and of structured content, that a result may have.
        max_media_bytes: Images, sounds, blobs and unknown blocks that are larger than this are left out. By default
            there is no limit.
        tools: Globs of the tools that it applies to. None means all.

    Raises:
        ConfigError: An option is out of range.
    """

    max_chars: int = 50_000
    _: KW_ONLY
    max_media_bytes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("max_chars", self.max_chars, whole=True)
        if self.max_media_bytes is not None:
            self._require_number("max_media_bytes", self.max_media_bytes, whole=True, zero=True)

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        stream = None
        if call.context.channel.wants_progress:
            stream = _CappedStream(self.max_chars, self.max_media_bytes)
            call = call.map_chunks(stream.admit)
        message = await call_next(call)
        too_long = message.structured is not None and _size(message.structured) > self.max_chars
        content, notes = self._cut(message.content or ([TextContent(message.text)] if too_long else []))
        if not notes and not too_long:
            if stream is None or not stream.was_cut:
                return message
            content = content or [TextContent(message.text)]
            notes.append("The result is whole, but some of what was streamed before it was cut.")
        capped = replace(message, value=message.plain)
        if too_long:
            schema = None if message.is_error else call.tool.output_schema
            capped.structured = None
            if schema is not None:
                capped.structured = await in_thread(lambda: _shortened(message.structured, schema, self.max_chars))
            fate = "left out" if capped.structured is None else "shortened"
            notes.append(f"The structured content, {_size(message.structured)} characters, was {fate}.")
            if schema is not None and capped.structured is None:
                notes.append(reason := f"Tool {call.name!r} ran, but its result is too long. Ask for less.")
                capped.is_error, capped.error = True, ToolRefusedError(reason)
        if capped.structured is not None and len(message.text) > self.max_chars:
            capped.meta = {**(message.meta or {}), WAS_CUT: True}
        capped.content = [*content, TextContent(f"[{' '.join(notes)}]")]
        return capped

    def _cut(self, blocks: list[Content]) -> tuple[list[Content], list[str]]:
        kept: list[Content] = []
        notes, seen = [], 0
        for block in blocks:
            if (size := _media_bytes(block)) is not None:
                if self.max_media_bytes is None or size <= self.max_media_bytes:
                    kept.append(block)
                else:
                    notes.append(f"Left out {as_text(block)}, {size} bytes.")
                continue
            text, room = as_text(block), self.max_chars - seen
            seen += len(text)
            if len(text) <= room:
                kept.append(block)
            elif room > 0:
                kept.append(TextContent(text[:room], annotations=getattr(block, "annotations", None)))
        if seen > self.max_chars:
            notes.insert(0, f"Cut {seen - self.max_chars} of {seen} characters.")
        return kept, notes


class _CappedStream:
    """One call's chunks, which together get as much room as its result."""

    def __init__(self, max_chars: int, max_media_bytes: int | None) -> None:
        self._room, self._max_media_bytes = max_chars, max_media_bytes
        self._lock = threading.Lock()
        self.was_cut = False

    def admit(self, chunk: Any) -> Any:
        """Text is cut where the room ends. Any other chunk goes whole or not at all."""
        blocks = as_blocks(chunk) or [TextContent(text_of(chunk))]
        media = [size for size in map(_media_bytes, blocks) if size is not None]
        if self._max_media_bytes is not None and max(media, default=0) > self._max_media_bytes:
            self.was_cut = True
            return None
        length = sum(len(as_text(block)) for block in blocks if _media_bytes(block) is None)
        with self._lock:
            room = self._room
            self._room = max(room - length, 0)
        if length <= room:
            return chunk
        self.was_cut = True
        return chunk[:room] if isinstance(chunk, str) and room else None


def _media_bytes(block: Content) -> int | None:
    match block:
        case ImageContent() | AudioContent():
            data = block.data
        case EmbeddedResource() if block.resource.blob is not None:
            data = block.resource.blob
        case UnknownContent():
            return _size(block.extra)
        case _:
            return None
    return len(data.rstrip("=")) * 3 // 4


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _shortened(value: Any, schema: Json, max_chars: int) -> Any:
    """The most of `value` that fits both the size and the schema, or None."""
    validator = Validator(schema)

    def longest(floor: int) -> Any:
        lengths = range(1, max_chars + 1)
        fitting = bisect_left(lengths, True, key=lambda length: _size(_trimmed(value, length, floor)) > max_chars)
        return _trimmed(value, fitting, floor) if fitting else None

    return next((each for each in map(longest, (_SHORT, 0)) if each is not None and validator.accepts(each)), None)


def _trimmed(value: Any, length: int, floor: int) -> Any:
    """`value` with lists cut to `length`, and strings and objects to that or to `floor`."""
    most = max(length, floor)
    if isinstance(value, str):
        return value if len(value) <= most else f"{value[: most - 1]}…"
    if isinstance(value, list):
        return [_trimmed(item, length, floor) for item in value[:length]]
    if isinstance(value, dict):
        return {key: _trimmed(item, length, floor) for key, item in islice(value.items(), most)}
    return value
