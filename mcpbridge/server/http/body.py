"""Reading a request's JSON-RPC message, within the limits."""

import asyncio
from typing import Any

import mcp_types as types
from pydantic_core import from_json
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope

from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError
from mcpbridge.protocol.framing import END_BYTES, salvage_id
from mcpbridge.server.http.host_check import refusal
from mcpbridge.server.limits import Limits

_LARGE_BYTES = 1024 * 1024
_OTHERS_SECONDS = 0.005


class Unreadable(MCPBridgeError):
    """`remains` is what was kept of the body, in which a request's id may be found."""

    def __init__(self, status: int, code: int, reason: str, remains: bytes) -> None:
        super().__init__(reason)
        self.status, self.code = status, code
        self.request_id = salvage_id(remains) if b'"method"' in remains else None

    def response(self) -> Response:
        return refusal(self.status, str(self), self.request_id, self.code)


async def read_message(
    scope: Scope, receive: Receive, limits: Limits, *, skim: bool = False
) -> tuple[Json | list[Any], Receive]:
    """The message or batch, and a `receive` that gives its body again.

    A body that is too large is refused at once, or with `skim` passed over to its end, where its id may be.

    Raises:
        Unreadable: It is too large or deep, or is not JSON.
        ClientDisconnect: The caller left before it had sent it all.
    """
    limit, size = limits.max_message_bytes, 0
    chunks: list[bytes] = []
    declared = int(dict(scope["headers"]).get(b"content-length", 0))
    more = skim or declared <= limit
    while more:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(event.get("body", b""))
        size += len(chunks[-1])
        if size > limit or declared > limit:  # only its two ends are kept
            kept = b"".join(chunks)
            chunks = [kept[:END_BYTES], kept[END_BYTES:][-END_BYTES:]]
        more = event.get("more_body", False) and (skim or size <= limit)
    unread = [b"".join(chunks)]
    chunks.clear()
    if size > limit or declared > limit:
        raise Unreadable(413, types.INVALID_REQUEST, limits.refusal("max_message_bytes"), unread[0])
    try:
        parsed: Any = from_json(unread[0])
    except ValueError as error:
        raise Unreadable(400, types.PARSE_ERROR, limits.parse_refusal(error), unread[0]) from None
    if size > _LARGE_BYTES:  # those who waited while it was parsed need not also wait while it is checked
        await asyncio.sleep(_OTHERS_SECONDS)

    async def replay() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await receive()

    return parsed if type(parsed) in (dict, list) else {}, replay
