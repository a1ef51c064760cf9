"""Calls a server with the Python SDK's own client, 1.x or 2.x, and prints what it saw, as JSON.

Usage: python_client.py CALLS_JSON (http URL | sse URL | stdio COMMAND ARG...)
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import mcp
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

calls, kind, target, *arguments = sys.argv[1:]


async def accept(context, params):
    return ElicitResult(action="accept", content={"word": "yes"})


@asynccontextmanager
async def connected(transport):
    if hasattr(mcp, "Client"):
        async with mcp.Client(transport, elicitation_callback=accept) as client:
            yield client
    else:
        async with transport as streams, mcp.ClientSession(*streams[:2], elicitation_callback=accept) as session:
            await session.initialize()
            yield session


async def main():
    if kind == "stdio":
        transport = mcp.stdio_client(mcp.StdioServerParameters(command=target, args=arguments))
    else:
        transport = sse_client(target) if kind == "sse" else streamable_http_client(target)
    async with connected(transport) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(name, given) for name, given in json.loads(calls)]
    print(json.dumps({"tools": tools, "results": [each.model_dump(by_alias=True, mode="json") for each in results]}))


asyncio.run(main())
