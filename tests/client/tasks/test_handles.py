"""Starting a task, and collecting it later."""

import asyncio
import json
import sys
import time
from uuid import uuid4

import pytest

from mcpbridge import (
    BatchPaused,
    Caller,
    MCPToolNotFoundError,
    MCPToolset,
    SerializationError,
    StdioServerInfo,
    TaskHandle,
    TaskStatus,
    TokenAuth,
    ToolArgumentError,
    ToolCall,
    ToolInvocationError,
    ToolInvoker,
    ToolRefusedError,
    ToolTimeoutError,
    from_dict,
)
from tests.support import jobs
from tests.support.processes import ROOT, eventually, run
from tests.support.serving import serving

both = pytest.mark.parametrize("protocol", ["auto", "legacy"])
STDIO = StdioServerInfo(sys.executable, ["-m", "tests.support.jobs"], cwd=str(ROOT))


@pytest.fixture(scope="module")
def url():
    with serving(jobs.TOOLS) as base:
        yield f"{base}/mcp"


@pytest.fixture
def label():
    return uuid4().hex


@both
def test_a_handle_outlives_its_toolset_and_a_wait_that_was_given_up(url, toolset, protocol, label):
    with MCPToolset(url, protocol=protocol, prefix="a", fixed_arguments={"job": {"label": label}}) as first:
        saved = json.dumps(first.start_task("a__job", {"held": True, "asks": 0}).to_dict())
    assert label not in saved and "127.0.0.1" not in saved
    tools, handle = toolset(url, protocol=protocol), from_dict(json.loads(saved))
    assert eventually(lambda: tools.get_task(handle) == TaskStatus("working", f"{label} has begun"))
    with pytest.raises(ToolTimeoutError, match=r"no result within 0.1 s. It was not cancelled"):
        tools.wait_for_task(handle, 0.1)
    jobs.released.add(label)
    assert tools.wait_for_task(handle) == asyncio.run(tools.wait_for_task_async(handle)) == [label]
    tools.cancel_task(handle)
    assert tools.get_task(handle).status == "completed"
    assert jobs.started.count(label) == 1


@both
def test_a_task_is_cancelled_by_its_handle(url, toolset, protocol, label):
    tools = toolset(url, protocol=protocol)
    handle = tools.start_task("job", {"label": label, "held": True})
    assert eventually(lambda: label in jobs.started)
    tools.cancel_task(handle)
    assert eventually(lambda: label in jobs.cancelled) and tools.get_task(handle).has_ended
    with pytest.raises(ToolInvocationError, match="was cancelled"):
        tools.wait_for_task(handle)


@pytest.mark.slow
@both
def test_whoever_waits_answers(url, toolset, protocol, label):
    options = {"protocol": protocol, "elicitation_callback": jobs.echo}
    handle = toolset(url, **options).start_task("job", {"label": label, "asks": 2})
    assert toolset(url, **options).wait_for_task(handle) == [label, f"{label} 0", f"{label} 1"]


@both
def test_a_failure_is_raised_as_invoke_raises_it(url, toolset, protocol):
    tools = toolset(url, protocol=protocol)
    with pytest.raises(ToolInvocationError, match="it broke"):
        tools.wait_for_task(tools.start_task("broken"))


def test_a_tool_without_tasks_is_refused_or_its_answer_is_kept(url, toolset):
    with pytest.raises(ToolInvocationError, match="did not run: it cannot run as a task"):
        toolset(url, protocol="legacy").start_task("quick")
    tools = toolset(url)
    handle = from_dict(tools.start_task("quick").to_dict())
    assert (handle.task_id, tools.get_task(handle).status, tools.wait_for_task(handle)) == (None, "completed", "quick")


def test_a_stored_handle_gives_its_result(scripted, toolset):
    server = scripted()
    server.tool["name"] = "build_report"
    samples = json.loads((ROOT / "tests/samples/v1.task_handles.descriptors.json").read_text())
    values = [toolset(server).wait_for_task(from_dict(saved)) for saved in samples.values()]
    assert values == ["done", {"result": "ready"}]
    assert server.got("tasks/get")[0].params["taskId"] == "6f1c0d5be2a94c7f8d3b41a07e95c2d8"


def test_mistakes_are_named(url, toolset):
    tools = toolset(url)
    with pytest.raises(MCPToolNotFoundError, match="Did you mean 'job'"):
        tools.start_task("jobb")
    with pytest.raises(ToolArgumentError, match="label"):
        tools.start_task("job")
    with pytest.raises(MCPToolNotFoundError, match="Is this the server that started the task"):
        tools.wait_for_task(TaskHandle("other", "1"))
    with pytest.raises(ToolInvocationError, match="does not know the task"):
        tools.cancel_task(TaskHandle("job", "1"))
    with pytest.raises(TypeError, match=r"TaskHandle\.from_dict"):
        tools.wait_for_task(TaskHandle("job", "1").to_dict())
    with pytest.raises(SerializationError, match="either a task_id or a result"):
        from_dict({"type": "mcpbridge.TaskHandle", "data": {"tool": "job"}})
    with pytest.raises(SerializationError, match="Upgrade mcpbridge"):
        from_dict({**TaskHandle("job", "1").to_dict(), "version": 2})


def test_with_credentials_by_caller_a_task_is_its_callers(stack, toolset, monkeypatch):
    for name in ("ann", "bob"):
        monkeypatch.setenv(f"TOKEN_{name}", f"{name}-0123456789abcdef0123456789abcdef")
    auth = [TokenAuth(f"TOKEN_{name}", name=name) for name in ("ann", "bob")]
    url = stack.enter_context(serving(jobs.TOOLS, auth=auth)) + "/mcp"
    first, second = (toolset(url, token=lambda caller: f"{caller.name}-{'0123456789abcdef' * 2}") for _ in range(2))
    handle = first.for_caller(Caller("ann")).start_task("how")
    assert "0123456789abcdef" not in json.dumps(handle.to_dict())
    with pytest.raises(ToolInvocationError, match="does not know the task"):
        second.for_caller(Caller("bob")).wait_for_task(handle)
    with pytest.raises(ToolRefusedError, match="may not use 'how'"):
        second.for_caller(Caller("ann", allowed={"tools": ["job"]})).cancel_task(handle)
    with pytest.raises(ToolInvocationError, match="for_caller"):
        second.wait_for_task(handle)
    assert second.for_caller(Caller("ann")).wait_for_task(handle) == "task ann"


@pytest.mark.slow
@both
def test_a_batch_pauses_for_a_task_and_resumes_the_same_one(url, toolset, protocol, label):
    invoker = ToolInvoker(MCPToolset(url, protocol=protocol), pause_for_input=True)
    with invoker:
        with pytest.raises(BatchPaused) as paused:
            invoker.invoke([ToolCall("1", "job", {"label": label, "asks": 1})])
        (pending,) = paused.value.pending
        (message,) = invoker.resume(json.loads(json.dumps(paused.value.checkpoint)), {pending.call.id: {"word": "yes"}})
    assert message.plain == [label, "yes"] and jobs.started.count(label) == 1


@pytest.mark.slow
def test_another_process_collects_it(url, toolset, label):
    saved = toolset(url).start_task("job", {"label": label}).to_dict()
    code = f"import json, mcpbridge as m; print(m.MCPToolset({url!r}).wait_for_task(m.from_dict(json.loads(input()))))"
    assert run(sys.executable, "-c", code, input=json.dumps(saved)).stdout.strip() == str([label])


@pytest.mark.slow
def test_a_task_on_stdio_keeps_its_process_from_idling_and_ends_with_it(toolset):
    tools = toolset(STDIO, idle_timeout=0.2)
    handle = tools.start_task("pid")
    time.sleep(0.6)
    assert isinstance(tools.wait_for_task(handle), int)
    assert eventually(lambda: not tools.connection.in_use)
    with pytest.raises(ToolInvocationError, match="on stdio or in memory loses its tasks with its process"):
        tools.wait_for_task(handle)
