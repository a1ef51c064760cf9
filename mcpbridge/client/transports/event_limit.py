"""The message limit on event streams. The SDK's own ends the whole stream, and on SSE every call with it."""

from collections.abc import AsyncIterator
from typing import Any

import httpx2
from mcp_types import PARSE_ERROR

from mcpbridge.protocol.framing import END_BYTES, dumps, error_message, over_limit, salvage_id

EVENT_OVERHEAD = 1024
"""How far above the limit the SDK's own must be, so that it is only the last resort."""


def is_event_stream(response: httpx2.Response) -> bool:
    kind: str = response.headers.get("content-type", "")
    return kind.lower().startswith("text/event-stream")


async def limit_events(limit: int, response: httpx2.Response) -> None:
    """A response hook. An answer past `limit` is passed over, and an error for its request takes its place."""
    if is_event_stream(response) and "content-encoding" not in response.headers:
        response.stream = _Lines(response.stream, limit)


class _Lines(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, limit: int) -> None:
        self._stream, self._limit = stream, limit
        self._chunks: AsyncIterator[bytes] = aiter(stream)
        self._kept: list[bytes] = []
        self._size = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        return b"".join(map(self._take, (await anext(self._chunks)).splitlines(keepends=True)))

    def _take(self, piece: bytes) -> bytes:
        """The line that `piece` completes, if it does."""
        self._kept.append(piece)
        self._size += len(piece)
        too_long = self._size > self._limit + len(b"data: \r\n")
        if too_long:
            kept = b"".join(self._kept)
            self._kept = [kept[:END_BYTES], kept[END_BYTES:][-END_BYTES:]]
        if not piece.endswith((b"\r", b"\n")):
            return b""
        line, self._kept, self._size = b"".join(self._kept), [], 0
        return self._refusal(line) + line[len(line.rstrip(b"\r\n")) :] if too_long else line

    def _refusal(self, ends: bytes) -> bytes:
        request_id = None if b'"method"' in ends else salvage_id(ends.removeprefix(b"data:"))
        if request_id is None:
            return b":"  # a comment: it is no answer, so no call of ours waits for it
        return b"data: " + dumps(error_message(request_id, PARSE_ERROR, over_limit(self._limit)))

    async def aclose(self) -> None:
        await self._stream.aclose()
