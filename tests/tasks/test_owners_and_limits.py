"""Whose a task is, how many there may be, for how long, and what a shutdown does to them."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpbridge import Caller, Limits
from tests.support.long_calls import WITH_TASKS, HttpCaller, Jobs, MemoryWire, accept, needs_input, polled
from tests.support.processes import eventually
from tests.support.serving import serving
from tests.support.wire import HTTP, INITIALIZE, envelope, post, text

CALLERS = {
    "ann": Caller("ann"),
    "ann-narrow": Caller("ann", allowed={"tools": ["add"]}),
    "bob": Caller("bob"),
    "cy": Caller("cy", allowed={"tools": ["count"]}),
}


def by_token(token: str):
    return CALLERS.get(token)


def begin(caller, name, **arguments):
    return caller.call(name, **arguments)["result"]["taskId"]


def exists(caller, task_id):
    return "result" in caller.request("tasks/get", taskId=task_id)


class Session:
    """A 2025-11-25 session over Streamable HTTP."""

    def __init__(self, url, token=None):
        self._url, self._headers = f"{url}/mcp", {"Authorization": f"Bearer {token}"} if token else {}
        opened = HTTP.post(self._url, json=INITIALIZE, headers=self._headers)
        self._headers |= {"Mcp-Session-Id": opened.headers["mcp-session-id"], "MCP-Protocol-Version": "2025-11-25"}
        HTTP.post(self._url, json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=self._headers)

    def request(self, method, /, **params):
        message = {"jsonrpc": "2.0", "id": 2, "method": method, "params": params}
        return json.loads(HTTP.post(self._url, json=message, headers=self._headers).text.rpartition("data: ")[2])

    def begin(self, name):
        return self.request("tools/call", name=name, task={})["result"]["task"]["taskId"]

    def listed(self):
        return [task["taskId"] for task in self.request("tasks/list")["result"]["tasks"]]

    def end(self):
        HTTP.delete(self._url, headers=self._headers).raise_for_status()


@pytest.fixture
def jobs():
    return Jobs()


def test_to_anyone_else_a_task_does_not_exist(jobs):
    jobs.release.set()
    with serving(jobs.tools, auth=by_token, tasks={"detach_after": 30}) as url:
        ann, bob = HttpCaller(url, "ann"), HttpCaller(url, "bob")
        task_id = begin(ann, "interview")
        [key] = polled(ann, task_id, needs_input)["inputRequests"]
        unknown = bob.request("tasks/get", taskId="0" * 32)["error"]["message"].replace("0" * 32, task_id)
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            reply = bob.request(method, taskId=task_id, inputResponses={key: accept("bob")})
            assert reply["error"] == {"code": -32602, "message": unknown}
        for name in ("wait_for_task", "cancel_task"):
            assert text(bob.call(name, task_id=task_id)) == unknown
        assert Session(url, "bob").listed() == []
        assert Session(url, "ann").listed() == [task_id]
        assert not exists(HttpCaller(url, "ann-narrow"), task_id)
        assert list(ann.request("tasks/get", taskId=task_id)["result"]["inputRequests"]) == [key]

        narrow = HttpCaller(url, "cy", {}).request("tools/list")["result"]["tools"]
        assert [each["name"] for each in narrow] == ["count", "wait_for_task", "cancel_task"]


def test_without_auth_an_id_works_anywhere_and_only_its_session_lists_it(jobs):
    with serving(jobs.tools) as url:
        first, second = Session(url), Session(url)
        task_id = first.begin("count")
        assert (first.listed(), second.listed()) == ([task_id], [])
        first.end()
        jobs.release.set()
        assert text(second.request("tasks/result", taskId=task_id)) == "3"
        assert text(polled(HttpCaller(url), task_id)) == "3"

        misrouted = post(
            f"{url}/mcp", "tasks/get", {"taskId": task_id, "_meta": envelope(WITH_TASKS)}, {"Mcp-Name": "x"}
        )
        assert (misrouted.status_code, misrouted.json()["error"]["code"]) == (400, -32020)


def test_the_number_of_running_tasks_is_limited_for_each_caller_and_for_all(jobs):
    with serving(jobs.tools, auth=by_token, tasks={"max_running": 3, "max_running_per_caller": 2}) as url:
        ann, bob = HttpCaller(url, "ann"), HttpCaller(url, "bob")
        first, _ = begin(ann, "count"), begin(ann, "count")
        assert "tasks.max_running_per_caller" in text(ann.call("count"))
        begin(bob, "count")
        assert "(tasks.max_running)" in text(bob.call("count"))
        assert (
            "(tasks.max_running)"
            in Session(url, "bob").request("tools/call", name="count", task={})["error"]["message"]
        )
        assert text(bob.call("add", a=1, b=2)) == "3"
        assert jobs.events == ["began"] * 3
        ann.request("tasks/cancel", taskId=first)
        assert eventually(lambda: "taskId" in bob.call("count")["result"])
        jobs.release.set()


def test_a_result_that_is_too_large_is_not_kept(jobs):
    with MemoryWire(jobs.server(tasks={"max_result_bytes": 1000}), True, WITH_TASKS) as wire:
        assert len(text(polled(wire, begin(wire, "fill", size=100)))) == 100
        task = polled(wire, begin(wire, "fill", size=1000))
    assert (task["status"], "result" in task) == ("failed", False)
    assert "'fill' ran, but" in task["error"]["message"]
    assert "1000 (tasks.max_result_bytes)" in task["error"]["message"]


def test_whoever_keeps_most_loses_their_oldest_result(jobs):
    with serving(jobs.tools, auth=by_token, tasks={"max_result_bytes": 30_000, "max_kept_bytes": 30_000}) as url:
        ann, bob = HttpCaller(url, "ann"), HttpCaller(url, "bob")
        anns = polled(ann, begin(ann, "fill", size=10))["taskId"]
        bobs = [polled(bob, begin(bob, "fill", size=10_000))["taskId"] for _ in range(3)]
        assert [exists(bob, each) for each in bobs] == [False, True, True]
        assert exists(ann, anns)


def test_a_task_is_stopped_at_its_limit_and_forgotten_some_time_after_its_end(jobs):
    with MemoryWire(jobs.server(tasks={"max_seconds": 0.05, "keep_seconds": 0.4}), True, WITH_TASKS) as wire:
        created = wire.call("count")["result"]
        assert created["ttlMs"] in (449, 450)
        assert "(tasks.max_seconds)" in polled(wire, created["taskId"])["error"]["message"]
        assert jobs.saw("began", "cancelled")
        assert eventually(lambda: not exists(wire, created["taskId"]))


def test_a_short_ttl_shortens_the_keeping_and_never_the_work(jobs):
    with MemoryWire(jobs.server()) as wire:
        task_id = wire.request("tools/call", name="count", task={"ttl": 1})["result"]["task"]["taskId"]
        threading.Timer(0.05, jobs.release.set).start()
        assert text(wire.request("tasks/result", taskId=task_id)) == "3"
        assert eventually(lambda: not exists(wire, task_id))
        task = wire.request("tools/call", name="fill", arguments={"size": 1}, task={"ttl": 10**400})["result"]["task"]
        assert task["ttl"] <= 25 * 3600 * 1000


@pytest.mark.parametrize("ends_in_time", [True, False])
def test_a_stopping_server_waits_for_its_tasks_and_tells_whoever_waits_for_one(jobs, ends_in_time):
    server = jobs.server(limits=Limits(shutdown_seconds=30 if ends_in_time else 0.1), tasks={"detach_after": 30})
    with ThreadPoolExecutor() as pool, serving(server) as url:
        session = Session(url)
        task_id = session.begin("count")
        message = {"jsonrpc": "2.0", "id": 3, "method": "tasks/result", "params": {"taskId": task_id}}
        with HTTP.stream("POST", f"{url}/mcp", json=message, headers=session._headers) as waiting:
            assert exists(session, task_id)
            server.stop()
            if ends_in_time:
                assert eventually(lambda: "error" in session.request("ping"))
                jobs.release.set()
            reply = json.loads(pool.submit(waiting.read).result(20).decode().rpartition("data: ")[2])
    if ends_in_time:
        assert text(reply) == "3"
    else:
        assert "shut down before the task ended. It may have partly run" in reply["error"]["message"]
        assert jobs.events == ["began", "cancelled"]
