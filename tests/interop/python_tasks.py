"""Makes long calls with the Python SDK 1.x's client or FastMCP's, and prints what it saw, as JSON.

Usage: python_tasks.py (tasks | detached | fastmcp-tasks | fastmcp-detached) (http URL | sse URL | stdio COMMAND ARG...)
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from functools import partial

way, kind, target, *arguments = sys.argv[1:]
ID = "mcpbridge/taskId"


@asynccontextmanager
async def sdk_session():
    import mcp
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client

    async def accept(context, params):
        return mcp.types.ElicitResult(action="accept", content={"value": "yes"})

    if kind == "stdio":
        transport = mcp.stdio_client(mcp.StdioServerParameters(command=target, args=arguments))
    else:
        transport = sse_client(target) if kind == "sse" else streamable_http_client(target)
    async with transport as streams, mcp.ClientSession(*streams[:2], elicitation_callback=accept) as session:
        await session.initialize()
        yield session


def fastmcp_client():
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    if way == "fastmcp-tasks":
        import fastmcp_tasks  # noqa: F401 - which makes its clients declare the extension

    async def accept(*_):
        return {"value": "yes"}

    transport = StdioTransport(target, arguments, keep_alive=False) if kind == "stdio" else target
    return Client(transport, elicitation_handler=accept)


def as_seen(task_id, result):
    result = result.model_dump(by_alias=True, mode="json")
    return {"taskId": task_id, **({"error": result["content"][0]["text"]} if result["isError"] else {"result": result})}


async def as_task(session, name, given, cancel=False):
    from mcp import McpError, types

    if name == "add":
        return as_seen(None, await session.call_tool(name, given))
    tasks = session.experimental
    task_id = (await tasks.call_tool_as_task(name, given)).task.taskId
    assert task_id in [task.taskId for task in (await tasks.list_tasks()).tasks]
    if cancel:
        await tasks.cancel_task(task_id)
    async for task in tasks.poll_task(task_id):
        if task.status == "input_required":
            break
    try:
        return as_seen(task_id, await tasks.get_task_result(task_id, types.CallToolResult))
    except McpError as error:
        return {"taskId": task_id, "error": str(error)}


async def as_fastmcp_task(client, name, given, cancel=False):
    from fastmcp_tasks import call_tool_task

    if name == "add":
        return as_seen(None, await client.call_tool_mcp(name, given))
    task = await call_tool_task(client, name, given, raise_on_error=False)
    if cancel:
        await task.cancel()
        return {"taskId": task.task_id, "error": (await task.wait()).status}
    result = await task.result()
    if result.is_error:
        return {"taskId": task.task_id, "error": result.content[0].text}
    content = [{"text": block.text} for block in result.content]
    return {"taskId": task.task_id, "result": {"content": content, "structuredContent": result.structured_content}}


async def detached(call_tool, name, given, cancel=False):
    result = await call_tool(name, given)
    task_id = (result.meta or {}).get(ID)
    if cancel:
        await call_tool("cancel_task", {"task_id": task_id})
    while ID in (result.meta or {}):
        result = await call_tool("wait_for_task", {"task_id": task_id})
    return as_seen(task_id, result)


async def main():
    is_fastmcp = way.startswith("fastmcp")
    async with fastmcp_client() if is_fastmcp else sdk_session() as client:
        await client.list_tools()
        if way.endswith("tasks"):
            call = partial(as_fastmcp_task if is_fastmcp else as_task, client)
        else:
            call = partial(detached, client.call_tool_mcp if is_fastmcp else client.call_tool)
        seen = {
            "quick": await call("add", {"a": 1, "b": 2}),
            "slow": await call("measure", {"seconds": 0.6}),
            "asking": await call("confirm", {"seconds": 0.6}),
            "failing": await call("crash", {"seconds": 0.6}),
            "cancelled": await call("measure", {"seconds": 60}, cancel=True),
        }
    print(json.dumps({**seen, "errors": []}))


asyncio.run(main())
