"""Our handlers on the SDK's own stdio transport and dispatcher: the reference for the fast path."""

import asyncio
import sys

from mcp.server.stdio import stdio_server

from mcpbridge import ToolServer, load_toolset


async def main():
    async with ToolServer(load_toolset(sys.argv[1]))._serving() as handlers, stdio_server() as streams:
        await handlers.service.start()
        await handlers.run(*streams, handlers.create_initialization_options())


asyncio.run(main())
