"""The few things that we do to messages between a transport and the SDK's Client.

The SDK's middleware could do them, but it copies every message three times.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

from mcp.shared.message import SessionMessage
from mcp_types import CLIENT_CAPABILITIES_META_KEY, JSONRPCError, JSONRPCRequest, JSONRPCResponse
from mcp_types.methods import validate_server_result
from mcp_types.version import LATEST_MODERN_VERSION
from pydantic import ValidationError

from mcpbridge.client.transports.http_client import is_cancellation
from mcpbridge.core.content import Json
from mcpbridge.core.redaction import get_logger, redact
from mcpbridge.core.text import shorten
from mcpbridge.protocol.framing import Stream, cleaned

logger = get_logger("mcpbridge.client")
declared_capabilities: ContextVar[Json | None] = ContextVar("declared_capabilities", default=None)
"""What this task's 2026-07-28 requests say that their caller can answer."""


class Tap(Stream):
    """Both streams of a connection. Cancellations go to `send_later`, if sending can wait for the server."""

    def __init__(
        self,
        read: Any,
        write: Any,
        name: str,
        on_end: Callable[[], None],
        send_later: Callable[[SessionMessage], object] | None,
    ) -> None:
        self._read, self._write, self._name = read, write, name
        self._on_end, self._send_later = on_end, send_later
        self._listings: set[int | str] = set()
        self.version = LATEST_MODERN_VERSION

    async def send(self, item: SessionMessage, /) -> None:
        request = item.message
        if type(request) is JSONRPCRequest:
            if request.method == "tools/list":
                self._listings.add(request.id)
            elif (capabilities := declared_capabilities.get()) is not None and request.params:
                request.params["_meta"][CLIENT_CAPABILITIES_META_KEY] = capabilities
        elif self._send_later and is_cancellation(request):
            self._send_later(item)  # a frozen server must not hold its caller past the deadline
            return
        await self._write.send(item)

    @property
    def last_context(self) -> Any:
        return getattr(self._read, "last_context", None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            item = await anext(self._read)
        except Exception:
            self._on_end()
            raise
        answer = getattr(item, "message", None)
        if type(answer) is JSONRPCError:
            answer.error.message = redact(answer.error.message)  # the SDK puts it in a span
        if self._listings and isinstance(answer, JSONRPCResponse | JSONRPCError) and answer.id in self._listings:
            self._listings.remove(answer.id)
            if isinstance(answer, JSONRPCResponse):
                answer.result = self._usable_listing(cleaned(answer.result))
        return item

    async def aclose(self) -> None:
        await self._read.aclose()
        await self._write.aclose()

    def _usable_listing(self, result: Json) -> Json:
        """One bad definition would make the SDK refuse the whole page."""
        tools = result.get("tools")
        if not isinstance(tools, list) or self._fault(result) is None or self._fault({**result, "tools": []}):
            return result
        usable = []
        for tool in tools:
            if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
                tool = {**tool, "inputSchema": {"type": "object", **schema}}
            if fault := self._fault({**result, "tools": [tool]}):
                name = tool.get("name") if isinstance(tool, dict) else tool
                logger.warning("[%s] Skipped the tool %s: %s", self._name, shorten(repr(name)), fault)
            else:
                usable.append(tool)
        return {**result, "tools": usable}

    def _fault(self, result: Json) -> str | None:
        try:
            validate_server_result("tools/list", self.version, result)
        except ValidationError as error:
            first = error.errors()[0]
            return f"{'.'.join(map(str, first['loc'][2:]))}: {first['msg']}"
        return None
