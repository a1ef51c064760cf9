"""`server-everything`'s tool that runs only as a task, through our client and our gateway."""

import json

import pytest

from mcpbridge import MCPToolset, StdioServerInfo, ToolInvocationError
from tests.interop.test_their_servers import everything
from tests.support.peers import entry, node_program
from tests.support.processes import CLI, eventually, free_port
from tests.support.wire import text

pytestmark = pytest.mark.interop
TOOL, AMBIGUOUS = "simulate-research-query", {"topic": "python", "ambiguous": True}
REPORT = "# Research Report: python (snake)"
ANSWER = {"action": "accept", "content": {"interpretation": "snake"}}
CONFIG = {"mcpServers": {"e": entry(node_program("server-everything"))}}
RELATED = "io.modelcontextprotocol/related-task"


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_invoke_waits_for_it(transport):
    messages = []
    callbacks = {
        "progress_callback": lambda *step: messages.append(step[2]),
        "elicitation_callback": lambda _: ANSWER["content"],
    }
    with everything(transport, free_port()) as endpoint, MCPToolset(endpoint, **callbacks) as tools:
        assert tools[TOOL].task == "required"
        assert tools[TOOL].invoke(**AMBIGUOUS).startswith(REPORT)
    assert "Generating report..." in messages


def test_its_handle_works_only_in_the_session_that_started_it():
    with everything("streamableHttp", free_port()) as endpoint, MCPToolset(endpoint) as tools:
        kept, dropped = (tools.start_task(TOOL, {"topic": topic}) for topic in ("kept", "dropped"))
        tools.cancel_task(dropped)
        with pytest.raises(ToolInvocationError, match="was cancelled"):
            tools.wait_for_task(dropped)
        with MCPToolset(endpoint) as other, pytest.raises(ToolInvocationError, match="the session that started it"):
            other.wait_for_task(kept)
        assert tools.wait_for_task(kept).startswith("# Research Report: kept")


def test_the_gateway_waits_for_a_caller_without_tasks(serve):
    assert text(serve(CONFIG, version="2025-06-18").call(f"e__{TOOL}", topic="cats")).startswith("# Research Report")


def test_the_gateway_relays_it_to_an_older_caller_with_tasks(serve):
    wire = serve(CONFIG, capabilities={"elicitation": {}})
    task_id = wire.request("tools/call", name=f"e__{TOOL}", arguments=AMBIGUOUS, task={})["result"]["task"]["taskId"]
    wire.send("tasks/result", taskId=task_id)
    while (request := wire.read())["method"] != "elicitation/create":
        pass
    assert request["params"]["_meta"] == {RELATED: {"taskId": task_id}}
    wire.write({"id": request["id"], "result": ANSWER})
    reply = wire.receive()
    assert text(reply).startswith(REPORT) and reply["result"]["_meta"] == {RELATED: {"taskId": task_id}}


def test_the_gateway_relays_it_to_a_caller_with_the_extension(tmp_path):
    (path := tmp_path / "servers.json").write_text(json.dumps(CONFIG))
    gateway = StdioServerInfo(**entry([*CLI, "serve", str(path)]))
    with MCPToolset(gateway, elicitation_callback=lambda _: ANSWER["content"]) as tools:
        assert eventually(lambda: len(tools) > 0, 60)  # a server that starts slowly is announced late
        handle = tools.start_task(f"e__{TOOL}", AMBIGUOUS)
        assert handle.task_id and tools.wait_for_task(handle).startswith(REPORT)
