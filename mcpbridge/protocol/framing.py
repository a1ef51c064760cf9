"""JSON-RPC messages as lines, and the streams that carry them to the SDK."""

from __future__ import annotations

import asyncio
import json
import re
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from pydantic_core import PydanticSerializationError, to_json

from mcpbridge.core.content import Json
from mcpbridge.protocol import sdk
from mcpbridge.tools.outputs import json_text

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
END_BYTES = 512
"""How much of each end of a refused message is kept, for `salvage_id` to search."""
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:-]*")'
_PLAIN_MEMBER = rb'"\w+"\s*:\s*"[^"\\]*"'
_ID_AT_START = re.compile(rb"\s*\{\s*(?:" + _PLAIN_MEMBER + rb"\s*,\s*)*" + _ID)
_ID_AT_END = re.compile(_ID + rb"\s*(?:,\s*" + _PLAIN_MEMBER + rb"\s*)*\}\s*$")


def dumps(message: Any) -> bytes:
    """Valid JSON in valid UTF-8, even where a value holds `NaN` or a lone surrogate."""
    try:
        return to_json(message, inf_nan_mode="null")
    except PydanticSerializationError:
        return json_text(message).encode()


def cleaned(message: Json) -> Json:
    """`message` as `dumps` would send it, for the SDK's own writers, which such values would stop."""
    return json.loads(dumps(message))  # type: ignore[no-any-return]  # pydantic's reader stops at 200 levels


def typed_message(data: Any) -> sdk.JSONRPCMessage:
    """Raises ValueError if `data` is no JSON-RPC message."""
    if not isinstance(data, dict):
        raise ValueError("a message must be a JSON object")
    if "method" in data:
        return sdk.JSONRPCRequest.model_validate(data) if "id" in data else sdk.JSONRPCNotification.model_validate(data)
    return sdk.JSONRPCResponse.model_validate(data) if "result" in data else sdk.JSONRPCError.model_validate(data)


def line_of(message: sdk.JSONRPCMessage) -> bytes:
    if isinstance(message, sdk.JSONRPCError):
        return dumps(error_message(message.id, message.error.code, message.error.message, message.error.data)) + b"\n"
    return dumps({name: value for name, value in vars(message).items() if value is not None}) + b"\n"


def error_message(request_id: Any, code: int, message: str, data: Any = None) -> Json:
    error = {"code": code, "message": message, **({} if data is None else {"data": data})}
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def over_limit(limit: int) -> str:
    """Why a server's message was refused."""
    return f"its message is over the limit of {limit} bytes (max_message_bytes)."


def salvage_id(line: bytes) -> int | str | None:
    """The id of a message that cannot be parsed, so that its sender need not wait for a timeout."""
    found = _ID_AT_START.match(line[:END_BYTES]) or _ID_AT_END.search(line[-END_BYTES:])
    return json.loads(found[1].lstrip(b"0") or b"0") if found and not found[1].startswith(b"-0") else None


class Stream:
    """The closing half of the SDK's stream protocols."""

    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


class Inbox(Stream):
    """A read stream that is fed without awaiting."""

    def __init__(self) -> None:
        self._items: deque[sdk.SessionMessage] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._ended = False

    def put(self, message: sdk.JSONRPCMessage) -> None:
        if not self._ended:
            self._items.append(sdk.SessionMessage(message))
            self._wake()

    def end(self) -> None:
        self._ended = True
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> sdk.SessionMessage:
        while not self._items:
            if self._ended:
                raise StopAsyncIteration
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return self._items.popleft()

    async def receive(self) -> sdk.SessionMessage:
        try:
            return await anext(self)
        except StopAsyncIteration:
            import anyio  # the SDK has loaded it by now

            raise anyio.EndOfStream from None


class Outbox(Stream):
    """A write stream that hands each message straight to a function."""

    def __init__(self, deliver: Callable[[sdk.JSONRPCMessage], None]) -> None:
        self._deliver = deliver

    async def send(self, item: sdk.SessionMessage, /) -> None:
        self._deliver(item.message)
