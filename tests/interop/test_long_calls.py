"""Other people's clients make long calls to us: as tasks, and through `detach_after`."""

import json
from pathlib import Path

import pytest

from mcpbridge import load_toolset
from tests.support.peers import NODE, NODE_MODULES, OLD_SDK_PYTHON, PEERS, entry
from tests.support.processes import CLI, run
from tests.support.serving import serving

pytestmark = pytest.mark.interop
HERE = Path(__file__).parent
FASTMCP_PYTHON = PEERS / "fastmcp_tasks" / "bin" / "python"
TYPESCRIPT = [NODE, HERE / "typescript_tasks.mjs", NODE_MODULES]
CLIENTS = {
    "typescript-tasks": [*TYPESCRIPT, "tasks"],
    "typescript-detached": [*TYPESCRIPT, "detached"],
    "python-1-tasks": [OLD_SDK_PYTHON, HERE / "python_tasks.py", "tasks"],
    "python-1-detached": [OLD_SDK_PYTHON, HERE / "python_tasks.py", "detached"],
    "fastmcp-tasks": [FASTMCP_PYTHON, HERE / "python_tasks.py", "fastmcp-tasks"],
    "fastmcp-detached": [FASTMCP_PYTHON, HERE / "python_tasks.py", "fastmcp-detached"],
}
TOOLS = """
import asyncio
from dataclasses import dataclass
from mcpbridge import Context, tool

@dataclass
class Size:
    width: int
    height: int

@tool
async def add(a: int, b: int) -> int:
    return a + b

@tool(task=TASK)
async def measure(seconds: float, context: Context) -> Size:
    context.progress(1, 2, "Measuring")
    await asyncio.sleep(seconds)
    return Size(3, 4)

@tool(task=TASK)
async def confirm(seconds: float, context: Context) -> str:
    await asyncio.sleep(seconds)
    return (await context.elicit_async("Go on?", str)).data

@tool(task=TASK)
async def crash(seconds: float) -> str:
    await asyncio.sleep(seconds)
    raise RuntimeError("the disk is full")
"""
DETACHING = {"detach_after": 0.3}


def write_tools(folder, task):
    path = folder / f"long_tools_{task}.py"
    path.write_text(TOOLS.replace("TASK", str(task)))
    return path


def check(done):
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen.pop("errors") == []
    assert all(each["taskId"] for name, each in seen.items() if name != "quick")
    assert seen["quick"]["result"]["structuredContent"] == {"result": 3}
    assert seen["slow"]["result"]["structuredContent"] == {"width": 3, "height": 4}
    assert seen["asking"]["result"]["content"][0]["text"] == "yes"
    assert "failed" in seen["failing"]["error"]
    assert "cancelled" in seen["cancelled"]["error"]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
def test_their_client_makes_long_calls(client, transport, tmp_path, monkeypatch):
    if (client, transport) == ("fastmcp-tasks", "sse"):
        pytest.skip("FastMCP has tasks only in 2026-07-28, which it does not speak over SSE.")
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
    has_tasks = client.endswith("tasks")
    tools, tasks = write_tools(tmp_path, has_tasks), {} if has_tasks else DETACHING
    if transport == "stdio":
        config = tmp_path / "gateway.json"
        config.write_text(json.dumps({"local": [tools.name], "tasks": tasks}))
        check(run(*CLIENTS[client], "stdio", *CLI, "serve", config))
    else:
        with serving(load_toolset(tools), tasks=tasks) as url:
            check(run(*CLIENTS[client], transport, f"{url}/{'mcp' if transport == 'http' else 'sse'}"))


def test_the_typescript_client_collects_a_long_call_of_an_upstream_without_tasks(tmp_path):
    """An upstream's output schema is the case that this client would refuse."""
    config = tmp_path / "gateway.json"
    upstream = {**entry([*CLI, "serve", str(write_tools(tmp_path, False))]), "prefix": "", "protocol": "legacy"}
    config.write_text(json.dumps({"mcpServers": {"one": upstream}, "tasks": DETACHING}))
    check(run(*CLIENTS["typescript-detached"], "stdio", *CLI, "serve", config))
