"""`detach_after` in front of other servers, and under the guards of a config."""

import json

import pytest

from mcpbridge import Context, MCPToolset, SSEServerInfo, ToolServer, open_gateway, tool
from tests.support.long_calls import WITH_TASKS, Jobs, MemoryWire, polled
from tests.support.processes import CLI, run
from tests.support.serving import serving
from tests.support.wire import Wire, text

ID = "mcpbridge/taskId"
NAPPING = """
import asyncio, pathlib
from mcpbridge import ToolServer, tool

@tool
async def nap(marker: str) -> str:
    try:
        await asyncio.sleep(600)
    finally:
        pathlib.Path(marker).write_text("cleaned up")

server = ToolServer([nap], tasks=TASKS)
"""


def finished(wire, reply):
    while task_id := reply["result"].get("_meta", {}).get(ID):
        reply = wire.call("wait_for_task", task_id=task_id)
    return reply


@pytest.fixture
def jobs():
    jobs = Jobs(task=False)
    jobs.tools[0].annotations = {"readOnlyHint": True}
    with serving(jobs.tools) as jobs.url:
        yield jobs
        jobs.release.set()


def write_config(folder, jobs, entry, **sections):
    path = folder / "gateway.json"
    servers = {"jobs": {"url": f"{jobs.url}/mcp", "prefix": "", **entry}}
    path.write_text(json.dumps({"mcpServers": servers, "tasks": {"detach_after": 0.05}, **sections}))
    return path


def caller_of(path):
    gateway = open_gateway(path)
    return MemoryWire(ToolServer(gateway.tools, middlewares=gateway.middlewares, tasks=gateway.tasks))


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_an_upstreams_call_runs_on_and_is_cancelled_there(jobs, protocol, tmp_path):
    log = tmp_path / "audit.jsonl"
    path = write_config(tmp_path, jobs, {"protocol": protocol}, middleware=[{"audit": {"path": str(log)}}])
    with caller_of(path) as wire:
        cancelled = wire.call("count")["result"]["_meta"][ID]
        assert jobs.saw("began")
        wire.call("cancel_task", task_id=cancelled)
        assert jobs.saw("began", "cancelled")
        reply = wire.call("count", to=8)
        task_id = reply["result"]["_meta"][ID]
        polled(wire, task_id, lambda task: task.get("statusMessage") == "Counting")
        jobs.release.set()
        assert finished(wire, reply)["result"]["structuredContent"] == {"result": 8}
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["tool"], line["outcome"], line["task"]) for line in lines] == [
        ("count", "cancelled", cancelled),
        ("count", "ok", task_id),
    ]


def test_invocation_timeout_still_ends_a_detached_call(jobs, tmp_path):
    with caller_of(write_config(tmp_path, jobs, {"invocation_timeout": 0.4})) as wire:
        reply = wire.call("count")
        assert ID in reply["result"]["_meta"]
        assert "raise invocation_timeout" in text(finished(wire, reply))


@pytest.mark.slow
def test_read_only_and_a_lock_leave_the_two_tools_listed(jobs, tmp_path):
    path = write_config(tmp_path, jobs, {"read_only": True})
    assert run(*CLI, "lock", path).returncode == 0
    assert "wait_for_task" not in path.with_name("gateway.json.lock").read_text()
    assert run(*CLI, "doctor", path).returncode == 0
    with Wire([*CLI, "serve", path]) as wire:
        assert list(wire.tools()) == ["count", "wait_for_task", "cancel_task"]
        reply = wire.call("count")
        assert ID in reply["result"]["_meta"]
        jobs.release.set()
        assert text(finished(wire, reply)) == "3"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "flags"), [(None, ["--detach-after", "0.05"]), ({"detach_after": 0.05}, ["--watch"])]
)
def test_a_python_file_detaches_and_its_tool_cleans_up_when_the_client_leaves(tasks, flags, tmp_path):
    path, marker = tmp_path / "napping.py", tmp_path / "marker"
    path.write_text(NAPPING.replace("TASKS", repr(tasks)))
    with Wire([*CLI, "serve", path, *flags]) as wire:
        assert ID in wire.call("nap", marker=str(marker))["result"]["_meta"]
    assert wire.process.returncode == 0
    assert marker.read_text() == "cleaned up"


def test_a_call_that_an_upstream_detaches_is_a_task_in_front_of_it_too():
    jobs = Jobs(task=False)
    with (
        serving(jobs.tools, tasks={"detach_after": 0.05}) as url,
        MemoryWire(ToolServer(MCPToolset(f"{url}/mcp")), True, WITH_TASKS) as wire,
    ):
        task_id = wire.call("count")["result"]["taskId"]
        jobs.release.set()
        assert text(polled(wire, task_id)) == "3"


def test_the_extension_works_over_sse():
    @tool(task="required")
    def whose(context: Context) -> str:
        return context.channel.task_id

    with serving([whose]) as url, MCPToolset(SSEServerInfo(f"{url}/sse")) as tools:
        handle = tools.start_task("whose", {})
        assert tools.wait_for_task(handle) == handle.task_id


@pytest.mark.slow
@pytest.mark.posix
def test_sigterm_on_stdio_tells_whoever_waits_and_lets_the_tool_clean_up(tmp_path):
    path, marker = tmp_path / "napping.py", tmp_path / "marker"
    path.write_text(NAPPING.replace("TASKS", "{'detach_after': 0.05}"))
    with Wire([*CLI, "serve", path, "--shutdown-seconds", "0.1"]) as wire:
        task_id = wire.call("nap", marker=str(marker))["result"]["_meta"][ID]
        wire.send("tasks/result", taskId=task_id)
        assert wire.request("tasks/get", taskId=task_id)["result"]["status"] == "working"
        wire.process.terminate()
        assert "It may have partly run" in wire.receive()["error"]["message"]
        assert wire.process.wait(20) == 0
    assert marker.read_text() == "cleaned up"
