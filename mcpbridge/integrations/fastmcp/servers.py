"""A FastMCP server, for a client in the same process. It is run as FastMCP runs it on stdio, by private names."""

import sys
from typing import Any

from mcpbridge.integrations.mcp_sdk.servers import MemoryLink, MemoryServer, run_low_level


class FastMCPServer(MemoryServer):
    def __init__(self, server: Any) -> None:
        self._server, self.name = server, server.name

    @property
    def has_auth(self) -> bool:
        return self._server.auth is not None

    @property
    def mask_errors(self) -> bool:
        return bool(self._server._mask_error_details)

    def mounted(self) -> list[Any]:
        return [each for provider in self._server.providers for each in provider._served_servers()]

    async def serve_in_memory(self, link: MemoryLink) -> None:
        audience = link.served_to()
        if audience is not None and not audience.is_shared:
            # There FastMCP skips a tool's own auth check, which would else hide the tool.
            sys.modules["fastmcp.server.context"].set_transport("stdio")
        async with self._server._lifespan_manager():
            await run_low_level(self._server._mcp_server, link)
