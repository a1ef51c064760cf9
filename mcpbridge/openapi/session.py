"""An API in the place of an MCP server's session, so that all that holds a server holds an API as well."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from mcp import MCPError
from mcp_types import METHOD_NOT_FOUND

from mcpbridge.client.connection.dispatcher import OnProgress
from mcpbridge.client.connection.server_requests import current_call
from mcpbridge.client.connection.session import Listing, Options, ProtocolMode, Session
from mcpbridge.core.content import Json
from mcpbridge.openapi.client import ApiClient


class ApiSession(Session):
    """It is answered from the description, and only a call to a tool reaches the API."""

    def __init__(self, open_api: Callable[[Options], AbstractAsyncContextManager[ApiClient]], *others: Any) -> None:
        super().__init__(*others)
        self._open_api = open_api

    async def _connect(self, stack: AsyncExitStack) -> None:
        self._client = await stack.enter_async_context(self._open_api(self.options))

    async def _negotiate(self, mode: ProtocolMode) -> None:
        self.version, self.modern, self.capabilities = self._client.api.version, True, {"tools": {}}

    async def list_all(self, method: str) -> Listing:
        listing = Listing(method, modern=True)
        if method == "tools/list":
            listing += self._client.api.tools
            listing.warnings += self._client.api.warnings
        return listing

    async def request(
        self,
        method: str,
        params: Json,
        on_progress: OnProgress | None = None,
        capabilities: Json | None = None,
        call_id: str = "",
    ) -> Json:
        if method != "tools/call":
            raise MCPError(METHOD_NOT_FOUND, "A REST API has only tools.")
        call = current_call.get()
        assert call is not None
        limit = self.options.max_message_bytes
        return await self._client.call(params["name"], params["arguments"], call.credentials, limit)
