"""Serving tasks, in the extension of 2026-07-28 and as 2025-11-25 has them."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

import pytest

from mcpbridge import Approval, Audit, Context, Pipeline, PipelineTool, SearchableToolset, ToolServer, component, tool
from tests.support.long_calls import EXTENSION, WITH_TASKS, Jobs, MemoryWire, accept, needs_input, polled
from tests.support.processes import eventually
from tests.support.wire import text

RELATED = "io.modelcontextprotocol/related-task"


@pytest.fixture
def jobs():
    return Jobs()


@pytest.fixture
def modern(jobs):
    with MemoryWire(jobs.server(), True, WITH_TASKS) as wire:
        yield wire


@pytest.fixture
def built_in(jobs):
    with MemoryWire(jobs.server(), capabilities={"elicitation": {}}) as wire:
        yield wire


def begin(wire, name, task=None, **arguments):
    if wire.modern:
        return wire.call(name, **arguments)["result"]["taskId"]
    return wire.request("tools/call", name=name, arguments=arguments, task=task or {})["result"]["task"]["taskId"]


def outcome(wire, task_id):
    """The reply that the call itself would have had."""
    return polled(wire, task_id) if wire.modern else wire.request("tasks/result", taskId=task_id)


@pytest.fixture(params=["modern", "built_in"])
def either(request):
    return request.getfixturevalue(request.param)


def test_each_version_is_told_of_its_own_design(jobs, modern, built_in):
    assert modern.handshake["result"]["capabilities"]["extensions"][EXTENSION] == {}
    assert "tasks" not in modern.handshake["result"]["capabilities"]
    assert built_in.handshake["result"]["capabilities"]["tasks"]["requests"] == {"tools": {"call": {}}}
    support = {name: each.get("execution", {}).get("taskSupport") for name, each in built_in.tools().items()}
    assert (support["count"], support["insist"], support["add"]) == ("optional", "required", None)
    with MemoryWire(jobs.server(), version="2025-06-18") as older:
        assert "tasks" not in older.handshake["result"]["capabilities"]
        assert older.request("tasks/list")["error"]["code"] == -32601
        assert text(older.request("tools/call", name="fill", arguments={"size": 1}, task={})) == "x"


def test_progress_is_the_status_message_until_the_result_is_there(either, jobs):
    task_id = begin(either, "count", to=7)
    assert polled(either, task_id, lambda task: task.get("statusMessage") == "Counting")["status"] == "working"
    jobs.release.set()
    assert outcome(either, task_id)["result"]["structuredContent"] == {"result": 7}
    task = polled(either, task_id)
    assert (task["status"], task.get("statusMessage")) == ("completed", None)


@pytest.mark.parametrize("name", ["count", "grind"])
def test_cancellation_reaches_the_tool_and_is_final(either, jobs, name):
    task_id = begin(either, name)
    polled(either, task_id, lambda task: task.get("statusMessage") in ("Counting", "2 of 5"))
    answer = either.request("tasks/cancel", taskId=task_id)["result"]
    assert answer.get("status") == (None if either.modern else "cancelled")
    assert jobs.saw("began", "cancelled")
    assert polled(either, task_id)["status"] == "cancelled"
    again = either.request("tasks/cancel", taskId=task_id)
    assert "result" in again if either.modern else again["error"]["code"] == -32602


def test_a_tools_failure_is_a_result_whose_status_depends_on_the_design(either, jobs):
    jobs.release.set()
    task_id = begin(either, "crash")
    reply = outcome(either, task_id)
    assert reply["result"]["isError"]
    assert "the disk is full" in text(reply)
    assert polled(either, task_id)["status"] == ("completed" if either.modern else "failed")


def test_an_unknown_task_is_invalid_params(either):
    for method in ("tasks/get", "tasks/cancel", "tasks/update" if either.modern else "tasks/result"):
        assert either.request(method, taskId="0" * 32, inputResponses={})["error"]["code"] == -32602
        assert either.request(method, taskId=[1])["error"]["code"] == -32602


def test_the_extension_shows_each_input_request_and_the_tool_goes_on_from_there(modern, jobs):
    jobs.release.set()
    task_id, keys = begin(modern, "interview"), []
    for message, word in (("First?", "a"), ("Second?", "b")):
        [(key, request)] = polled(modern, task_id, needs_input)["inputRequests"].items()
        assert request["params"]["message"] == message
        malformed = modern.request("tasks/update", taskId=task_id, inputResponses={key: {"action": "maybe"}})
        assert malformed["error"]["code"] == -32602
        stale = {each: accept("stale") for each in keys}
        assert "result" in modern.request("tasks/update", taskId=task_id, inputResponses={**stale, key: accept(word)})
        keys.append(key)
    assert text(polled(modern, task_id)) == "a+b"
    assert jobs.events == ["began"]


def test_several_input_requests_can_be_answered_one_at_a_time(modern):
    task_id = begin(modern, "survey")
    first, second = polled(modern, task_id, lambda task: len(task.get("inputRequests", ())) == 2)["inputRequests"]
    modern.request("tasks/update", taskId=task_id, inputResponses={second: {"action": "decline"}})
    assert list(modern.request("tasks/get", taskId=task_id)["result"]["inputRequests"]) == [first]
    modern.request("tasks/update", taskId=task_id, inputResponses={first: {"action": "accept"}})
    assert text(polled(modern, task_id)) == "a=accept,b=decline"


def test_the_extension_answers_directly_what_never_reaches_a_tasks_tool(modern):
    assert text(modern.call("add", a=1, b=2)) == "3"
    assert "Invalid arguments" in text(modern.call("count", to="many"))
    assert modern.request("tasks/list")["error"]["code"] == -32601


def test_a_caller_without_the_extension_makes_plain_calls(jobs):
    jobs.release.set()
    with MemoryWire(jobs.server(), True) as wire:
        assert text(wire.call("count")) == "3"
        refusals = [
            wire.call("insist"),
            wire.request("tasks/get", taskId="x"),
            wire.request("subscriptions/listen", notifications={"taskIds": ["x"]}),
        ]
    for reply in refusals:
        assert reply["error"]["code"] == -32021
        assert reply["error"]["data"] == {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}


def test_an_approval_comes_before_the_task_which_is_audited_when_it_ends(jobs, tmp_path):
    log = tmp_path / "audit.jsonl"
    with MemoryWire(jobs.server(middlewares=[Approval(), Audit(log)]), True, WITH_TASKS) as wire:
        asked = wire.call("count")["result"]
        answers = {"requestState": asked["requestState"], "inputResponses": {"approval": {"action": "accept"}}}
        task_id = wire.request("tools/call", name="count", **answers)["result"]["taskId"]
        assert jobs.saw("began")
        assert '"ok"' not in log.read_text()
        jobs.release.set()
        assert text(polled(wire, task_id)) == "3"
    outcomes = [json.loads(line)["outcome"] for line in log.read_text().splitlines()]
    assert outcomes.count("ok") == 1
    assert outcomes[-1] == "ok"


def test_polling_passes_no_middleware(jobs):
    seen = []

    async def watch(call, call_next):
        seen.append(call.name)
        return await call_next(call)

    jobs.release.set()
    for is_modern in (True, False):
        with MemoryWire(jobs.server(middlewares=[watch]), is_modern, WITH_TASKS) as wire:
            assert text(outcome(wire, begin(wire, "count"))) == "3"
    assert seen == ["count", "count"]


def test_a_tool_behind_a_search_is_a_task_too(jobs):
    with MemoryWire(ToolServer(SearchableToolset(jobs.tools)), True, WITH_TASKS) as wire:
        task_id = wire.request("tools/call", name="call_tool", arguments={"name": "count"})["result"]["taskId"]
        jobs.release.set()
        assert text(polled(wire, task_id)) == "3"


def test_in_2025_the_caller_chooses_within_what_the_tool_allows(built_in, jobs):
    jobs.release.set()
    assert text(built_in.call("count")) == "3"
    assert built_in.call("insist")["error"]["code"] == -32601
    assert built_in.request("tools/call", name="add", arguments={"a": 1, "b": 2}, task={})["error"]["code"] == -32601
    assert built_in.request("tasks/update", taskId="x")["error"]["code"] == -32601


def test_in_2025_input_requests_are_sent_while_the_result_is_awaited(built_in, jobs):
    jobs.release.set()
    task_id = begin(built_in, "interview")
    polled(built_in, task_id, needs_input)
    built_in.send("tasks/result", taskId=task_id)
    for word in "ab":
        request = built_in.next_request()
        assert request["params"]["_meta"][RELATED] == {"taskId": task_id}
        built_in.write({"id": request["id"], "result": accept(word)})
    reply = built_in.receive()
    assert text(reply) == "a+b"
    assert reply["result"]["_meta"][RELATED] == {"taskId": task_id}


def test_in_2025_a_refusal_to_answer_fails_the_tool(built_in, jobs):
    jobs.release.set()
    built_in.send("tasks/result", taskId=begin(built_in, "interview"))
    built_in.write({"id": built_in.next_request()["id"], "error": {"code": -1, "message": "nobody is home"}})
    assert "nobody is home" in text(built_in.receive())


def test_in_2025_cancelling_ends_a_wait_that_is_asking(built_in, jobs):
    jobs.release.set()
    task_id = begin(built_in, "interview")
    waiting = built_in.send("tasks/result", taskId=task_id)
    built_in.next_request()
    built_in.send("tasks/cancel", taskId=task_id)
    replies = {reply["id"]: reply for reply in (built_in.receive(), built_in.receive())}
    assert "was cancelled" in replies[waiting]["error"]["message"]


def test_in_2025_progress_and_the_end_are_also_notified(built_in, jobs):
    jobs.release.set()
    reply = built_in.request("tools/call", name="count", task={}, _meta={"progressToken": "p"})
    task_id = reply["result"]["task"]["taskId"]
    while len(built_in.heard) < 2:
        built_in.heard.append(built_in.read())
    progress, status = (each["params"] for each in built_in.heard)
    assert (progress["progressToken"], progress["_meta"][RELATED]) == ("p", {"taskId": task_id})
    assert (status["taskId"], status["status"]) == (task_id, "completed")


def test_in_2025_tasks_are_listed_in_pages(built_in):
    begun = [begin(built_in, "fill", size=1) for _ in range(103)]
    first = built_in.request("tasks/list")["result"]
    second = built_in.request("tasks/list", cursor=first["nextCursor"])["result"]
    assert (len(first["tasks"]), "nextCursor" in second) == (100, False)
    assert sorted(task["taskId"] for task in first["tasks"] + second["tasks"]) == sorted(begun)
    assert built_in.request("tasks/list", cursor="nonsense")["error"]["code"] == -32602


def test_mask_errors_covers_a_task(jobs):
    jobs.release.set()
    with MemoryWire(jobs.server(mask_errors=True)) as wire:
        task_id = begin(wire, "crash")
        shown = json.dumps([outcome(wire, task_id), polled(wire, task_id), wire.heard])
    assert "internal error" in shown
    assert "disk" not in shown


def test_the_end_of_the_connection_cancels_its_servers_tasks(either, jobs):
    begin(either, "count")
    assert jobs.saw("began")
    either.close()
    assert jobs.events == ["began", "cancelled"]


def test_a_task_runs_on_its_lifespans_loop_whichever_connection_began_it():
    @asynccontextmanager
    async def lifespan():
        yield {"loop": asyncio.get_running_loop()}

    @tool(task=True, inputs_from_state={"loop": "loop"})
    async def where(context: Context, loop: object) -> str:
        word = (await context.elicit_async("Well?", str)).data
        return f"{word} {loop is asyncio.get_running_loop()}"

    server = ToolServer([where], lifespan=lifespan)
    with MemoryWire(server), MemoryWire(server, True, WITH_TASKS) as second:
        task_id = begin(second, "where")
        [key] = polled(second, task_id, needs_input)["inputRequests"]
        second.request("tasks/update", taskId=task_id, inputResponses={key: accept("there")})
        assert text(polled(second, task_id)) == "there True"


def test_a_pipeline_runs_as_a_task_and_cancelling_it_spares_its_later_steps():
    ran, release = [], threading.Event()

    @component
    class Step:
        @component.output_types(number=int)
        def run(self, number: int):
            ran.append(number)
            release.wait(20)
            return {"number": number + 1}

    pipeline = Pipeline()
    pipeline.add_component("first", Step())
    pipeline.add_component("second", Step())
    pipeline.connect("first.number", "second.number")
    with MemoryWire(ToolServer([PipelineTool(pipeline, name="up", description="", task=True)])) as wire:
        cancelled = begin(wire, "up", number=10)
        assert eventually(lambda: ran == [10])
        wire.request("tasks/cancel", taskId=cancelled)
        release.set()
        assert "22" in text(outcome(wire, begin(wire, "up", number=20)))
    assert ran == [10, 20, 21]
