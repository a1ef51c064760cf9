"""The same tools on the SDK's MCPServer or on FastMCP: python_peer.py (sdk | fastmcp) [PORT]"""

import sys

peer, *port = sys.argv[1:]
if peer == "sdk":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bench", log_level="ERROR")
else:
    from fastmcp import FastMCP

    server = FastMCP("bench")


@server.tool()
async def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@server.tool()
def add_sync(a: int, b: int) -> int:
    """Add, on a thread."""
    return a + b


@server.tool()
async def echo(text: str) -> str:
    """Repeat."""
    return text


quiet = {} if peer == "sdk" else {"show_banner": False, "log_level": "ERROR"}
if port:
    server.run("streamable-http", host="127.0.0.1", port=int(port[0]), **quiet)
else:
    server.run(**quiet)
