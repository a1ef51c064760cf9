"""`detach_after`, for clients that lack tasks."""

import asyncio
import threading

import pytest

from mcpbridge import Context, MCPToolset, SearchableToolset, Timeout, ToolServer, tool
from tests.support.long_calls import WITH_TASKS, Jobs, MemoryWire, accept, needs_input, polled
from tests.support.wire import failed, text

SOON = {"detach_after": 0.02}
ID = "mcpbridge/taskId"


@pytest.fixture
def jobs():
    return Jobs(task=False)


@pytest.fixture(params=["2026-07-28", "2025-11-25", "2024-11-05"])
def wire(request, jobs):
    with MemoryWire(jobs.server(tasks=SOON), request.param > "2026", {"elicitation": {}}, request.param) as wire:
        yield wire


def detached(reply):
    assert not failed(reply)
    task_id = reply["result"]["_meta"][ID]
    assert f'wait_for_task with task_id "{task_id}"' in text(reply)
    return task_id


def finished(wire, reply):
    """Wait again for as long as a reply says so, as a model would."""
    while task_id := reply.get("result", {}).get("_meta", {}).get(ID):
        reply = wire.call("wait_for_task", task_id=task_id)
    return reply


def test_a_long_call_runs_on_once_and_is_collected(wire, jobs):
    task_id = detached(wire.call("count", to=9))
    still = wire.call("wait_for_task", task_id=task_id)
    assert detached(still) == task_id
    assert text(still).endswith("Its latest status: Counting")
    jobs.release.set()
    assert finished(wire, still)["result"]["structuredContent"] == {"result": 9}
    assert text(wire.call("wait_for_task", task_id=task_id)) == "9"
    assert "had ended already" in text(wire.call("cancel_task", task_id=task_id))
    assert jobs.events == ["began"]


def test_cancel_task_reaches_the_tool(wire, jobs):
    task_id = detached(wire.call("grind"))
    assert "is cancelled" in text(wire.call("cancel_task", task_id=task_id))
    assert jobs.saw("began", "cancelled")
    reply = wire.call("wait_for_task", task_id=task_id)
    assert failed(reply)
    assert "was cancelled" in text(reply)


def test_failures_and_mistakes_are_error_results(wire, jobs):
    reply = wire.call("crash")
    jobs.release.set()
    for shown, reason in (
        (finished(wire, reply), "the disk is full"),
        (wire.call("wait_for_task", task_id="guess"), "There is no task 'guess'"),
        (wire.call("cancel_task"), "task_id"),
    ):
        assert shown["result"]["isError"]
        assert reason in text(shown)


@pytest.mark.parametrize("is_modern", [True, False])
def test_a_quick_call_is_answered_exactly_as_without_it(jobs, is_modern):
    jobs.release.set()
    seen = []
    for tasks in (None, {"detach_after": 60}):
        with MemoryWire(jobs.server(tasks=tasks), is_modern) as wire:
            with_progress = wire.request("tools/call", name="count", _meta={"progressToken": 1})
            seen.append([wire.call("add", a=1, b=2), wire.call("crash"), wire.call("ad"), with_progress, wire.heard])
    assert seen[0] == seen[1]


def test_cancelling_the_request_before_it_detaches_cancels_the_call(jobs):
    with MemoryWire(jobs.server(tasks={"detach_after": 60})) as wire:
        request_id = wire.send("tools/call", name="count")
        assert jobs.saw("began")
        wire.write({"method": "notifications/cancelled", "params": {"requestId": request_id}})
        assert jobs.saw("began", "cancelled")


def test_the_listing_promises_nothing_that_a_detached_call_would_break(wire):
    tools = wire.tools()
    assert list(tools)[-2:] == ["wait_for_task", "cancel_task"]
    assert not [name for name, each in tools.items() if "outputSchema" in each]
    assert tools["insist"]["execution"] == {"taskSupport": "optional"}
    assert detached(wire.call("insist"))


def test_our_client_gets_the_same_values_without_the_schemas(jobs):
    for protocol in ("auto", "legacy"):
        with MCPToolset(jobs.server(tasks={"detach_after": 60}), protocol=protocol) as tools:
            assert tools["add"].invoke(a=1, b=2) == 3


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_our_client_never_takes_the_text_for_a_result(protocol):
    @tool
    async def confirm(context: Context) -> int:
        await asyncio.sleep(0.1)
        return len((await context.elicit_async("Go on?", str)).data)

    server = ToolServer([confirm], tasks=SOON)
    with MCPToolset(server, protocol=protocol, elicitation_callback=lambda _: {"value": "yes"}) as tools:
        assert tools["confirm"].invoke() == 3


def test_a_caller_with_the_extension_keeps_the_schemas_and_gets_a_real_task(jobs):
    with MemoryWire(jobs.server(tasks=SOON), True, WITH_TASKS) as wire:
        tools = wire.tools()
        assert "outputSchema" in tools["add"]
        assert "wait_for_task" not in tools
        assert tools["add"]["execution"] == {"taskSupport": "optional"}
        task_id = wire.call("count")["result"]["taskId"]
        jobs.release.set()
        assert text(polled(wire, task_id)) == "3"


def test_an_older_caller_is_asked_while_it_waits(jobs):
    with MemoryWire(jobs.server(tasks=SOON), capabilities={"elicitation": {}}) as wire:
        task_id, words = detached(wire.call("interview")), ["a", "b"]
        jobs.release.set()
        wire.send("tools/call", name="wait_for_task", arguments={"task_id": task_id})
        while "method" in (message := wire.read()) or ID in message["result"].get("_meta", ()):
            if "method" in message:
                wire.write({"id": message["id"], "result": accept(words.pop(0))})
            else:
                wire.send("tools/call", name="wait_for_task", arguments={"task_id": task_id})
        assert text(message) == "a+b"


def test_a_2026_caller_is_asked_by_round_trips_of_the_wait(jobs):
    with MemoryWire(jobs.server(tasks=SOON), True, {"elicitation": {}}) as wire:
        task_id, words, answers = detached(wire.call("interview")), ["a", "b"], {}
        jobs.release.set()
        while True:
            reply = wire.request("tools/call", name="wait_for_task", arguments={"task_id": task_id}, **answers)
            result, answers = reply["result"], {}
            if result["resultType"] == "input_required":
                responses = {key: accept(words.pop(0)) for key in result["inputRequests"]}
                answers = {"requestState": result["requestState"], "inputResponses": responses}
            elif ID not in result["_meta"]:
                break
        assert text(reply) == "a+b"
        assert jobs.events == ["began"]


def test_a_question_that_is_open_when_the_call_detaches_can_still_be_answered():
    @tool
    async def ask(context: Context) -> str:
        return (await context.elicit_async("Well?", str)).data

    with MemoryWire(ToolServer([ask], tasks={"detach_after": 0.1}), capabilities={"elicitation": {}}) as wire:
        reply = wire.call("ask")
        detached(reply)
        [question] = wire.heard
        wire.write({"id": question["id"], "result": accept("late")})
        assert text(finished(wire, reply)) == "late"


def test_a_call_that_detaches_while_a_round_trip_is_ending_runs_no_step_twice(jobs):
    @tool
    async def ask(context: Context) -> str:
        return (await context.elicit_async("Well?", str)).data

    @tool
    async def both(context: Context) -> str:
        results = await asyncio.gather(context.call_tool_async("count"), context.call_tool_async("ask"))
        return "+".join(result.text for result in results)

    with MemoryWire(ToolServer([*jobs.tools, ask, both], tasks={"detach_after": 0.1}), True, WITH_TASKS) as wire:
        task_id = wire.call("both")["result"]["taskId"]
        jobs.release.set()
        [key] = polled(wire, task_id, needs_input)["inputRequests"]
        wire.request("tasks/update", taskId=task_id, inputResponses={key: accept("yes")})
        assert text(polled(wire, task_id)) == "3+yes"
        assert jobs.events == ["began"]


def test_a_timeout_still_ends_the_call_and_never_the_wait(jobs):
    with MemoryWire(jobs.server(tasks=SOON, middlewares=[Timeout(0.001, per_tool={"count": 0.2})])) as wire:
        assert "'count' timed out after 0.2 s" in text(finished(wire, wire.call("count")))
        assert jobs.saw("began", "cancelled")


def test_behind_a_search_the_two_tools_are_listed_and_call_tool_reaches_them(jobs):
    with MemoryWire(ToolServer(SearchableToolset(jobs.tools), tasks=SOON)) as wire:
        assert list(wire.tools()) == ["search_tools", "call_tool", "wait_for_task", "cancel_task"]
        reply = wire.request("tools/call", name="call_tool", arguments={"name": "count"})
        assert "The call to count is" in text(reply)
        waiting = {"name": "wait_for_task", "arguments": {"task_id": detached(reply)}}
        assert detached(wire.request("tools/call", name="call_tool", arguments=waiting)) == detached(reply)
        jobs.release.set()
        assert text(finished(wire, reply)) == "3"


def test_a_tool_of_the_same_name_gives_way_with_a_warning(caplog):
    @tool
    def cancel_task(task_id: str) -> str:
        return "theirs"

    with MemoryWire(ToolServer([cancel_task], tasks=SOON)) as wire:
        assert [each["name"] for each in wire.request("tools/list")["result"]["tools"]].count("cancel_task") == 1
    assert "'cancel_task' is not served" in caplog.text


def test_with_no_room_for_a_task_the_caller_goes_on_waiting(jobs):
    with MemoryWire(jobs.server(tasks={**SOON, "max_running": 1})) as wire:
        detached(wire.call("count"))
        threading.Timer(0.15, jobs.release.set).start()
        assert text(wire.call("count", to=5)) == "5"
