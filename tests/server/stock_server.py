"""Our handlers on the SDK's own stdio transport and dispatcher: the reference for the fast path."""

import asyncio
import sys

from mcp.server.runner import serve_dual_era_loop
from mcp.server.stdio import stdio_server

from mcpbridge import ToolServer, load_toolset
from mcpbridge.server.state.connection import Connection


async def main():
    async with ToolServer(load_toolset(sys.argv[1]))._serving() as handlers, stdio_server() as streams:
        await handlers.service.start()
        await serve_dual_era_loop(handlers, *streams, lifespan_state=Connection())


asyncio.run(main())
