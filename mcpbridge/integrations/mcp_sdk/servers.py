"""The SDK's `MCPServer` and low-level `Server`, for a client in the same process."""

from typing import Any

from mcpbridge.protocol.memory import MemoryLink, MemoryServer

__all__ = ["MemoryLink", "MemoryServer", "SDKServer", "run_low_level"]


class SDKServer(MemoryServer):
    def __init__(self, server: Any) -> None:
        self._server, self.name = server, server.name

    @property
    def has_auth(self) -> bool:
        return getattr(getattr(self._server, "settings", None), "auth", None) is not None

    async def serve_in_memory(self, link: MemoryLink) -> None:
        # The SDK's own in-memory transport reads this private name too.
        await run_low_level(getattr(self._server, "_lowlevel_server", self._server), link)


async def run_low_level(server: Any, link: MemoryLink) -> None:
    await link.run_sdk_server(lambda read, write: server.run(read, write, server.create_initialization_options()))
