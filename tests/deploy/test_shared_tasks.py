"""Replicas that share their tasks through a real Redis, each called at its own port."""

import asyncio
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest

from mcpbridge import Limits, MCPToolset, StreamableHttpServerInfo, diagnose, tool
from tests.deploy.task_callers import TASK_TOOLS, TaskCaller, Work
from tests.support.processes import CLI, eventually, free_port, listener
from tests.support.redis_server import PASSWORD, redis_server
from tests.support.serving import serving
from tests.support.wire import failed, text

pytestmark = [pytest.mark.nginx, pytest.mark.timeout(240)]

TOKENS = {"ALICE": "alices-made-up-token", "BOB": "bobs-made-up-token"}
LOST_AFTER = 3


class Fleet:
    def __init__(self, folder, redis, stack):
        self.folder, self.redis, self._stack, self.processes = folder, redis, stack, {}
        config = {
            "local": [str(TASK_TOOLS)],
            "auth": {"tokens": [{"env": name, "name": name.lower()} for name in TOKENS]},
            "tasks": {"redis": "${REDIS_URL}", "lost_after": LOST_AFTER, "detach_after": 1},
            "middleware": [{"audit": {"path": str(folder / "audit.jsonl")}}],
        }
        (folder / "gateway.json").write_text(json.dumps(config))

    def start(self, name, *flags, url=None, cli=CLI):
        """Alice, at a new replica."""
        port = free_port()
        command = [*cli, "serve", self.folder / "gateway.json", "--transport", "http", "--port", port, *flags]
        environment = {**TOKENS, "REPLICA": name, "REDIS_URL": url or self.redis.url}
        log = self._stack.enter_context((self.folder / f"{name}.log").open("a"))
        self.processes[name] = self._stack.enter_context(listener(command, port, env=environment, stderr=log))
        return TaskCaller(f"http://127.0.0.1:{port}", TOKENS["ALICE"])

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def audited(self, task_id):
        return [line for line in (self.folder / "audit.jsonl").read_text().splitlines() if task_id in line]


@contextmanager
def fleet_in(folder, **options):
    with redis_server(**options) as redis, ExitStack() as stack:
        yield Fleet(folder, redis, stack)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with fleet_in(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def a(fleet):
    return fleet.start("a")


@pytest.fixture(scope="module")
def b(fleet):
    return fleet.start("b")


@pytest.fixture
def new_work(tmp_path):
    serial = count()
    return lambda: Work(tmp_path / f"work-{next(serial)}")


def refusal_of(caller, work):
    """What a new task is refused with, or "" if it is accepted."""
    reply = caller.call("job", folder=work.folder)
    return json.dumps(reply) if failed(reply) else ""


def test_a_task_is_polled_on_another_replica_by_its_caller_alone(a, b, new_work):
    work, bob = new_work(), TaskCaller(b.url, TOKENS["BOB"])
    task = a.begin("job", folder=work.folder)
    assert b.get(task)["status"] == "working"
    b.until(task, statusMessage="working on a")
    for method in ("tasks/get", "tasks/cancel"):
        assert "There is no task" in bob.request(method, taskId=task)["error"]["message"]
    work.finish()
    assert b.outcome(task) == "alice finished on a"
    b.request("tasks/cancel", taskId=task)
    assert a.get(task)["status"] == "completed"


def test_a_task_is_answered_on_another_replica(a, b):
    task = a.begin("interview")
    for replica, word in ((b, "one"), (a, "two")):
        (key,) = b.until(task, status="input_required")["inputRequests"]
        for given in (word, "too late"):
            answer = {"action": "accept", "content": {"word": given}}
            assert "error" not in replica.request("tasks/update", taskId=task, inputResponses={key: answer})
        assert key not in b.get(task).get("inputRequests", ())
    assert b.outcome(task) == "one two on a"


def test_a_2025_caller_answers_and_collects_in_a_session_with_another_replica(a, b):
    def session_with(replica):
        server = StreamableHttpServerInfo(f"{replica.url}/mcp", token=replica.token)
        return MCPToolset(server, protocol="legacy", elicitation_callback=lambda question: {"word": "yes"})

    with session_with(a) as first:
        handle = first.start_task("interview")
    with session_with(b) as second:
        assert second.wait_for_task(handle) == "yes yes on a"


def test_a_task_is_cancelled_on_another_replica(a, b, new_work):
    work = new_work()
    task = a.begin("job", folder=work.folder)
    assert work.has_logged("runs", "a")
    b.request("tasks/cancel", taskId=task)
    assert (a.get(task)["status"], b.get(task)["status"]) == ("cancelled", "cancelled")
    assert work.has_logged("stopped", "a")


def test_a_detached_call_is_collected_and_cancelled_on_another_replica(a, b, new_work):
    a, b, kept, dropped = a.without_tasks(), b.without_tasks(), new_work(), new_work()
    tasks = [a.call("slow", folder=work.folder)["result"]["_meta"]["mcpbridge/taskId"] for work in (kept, dropped)]
    kept.finish()
    assert eventually(lambda: text(b.call("wait_for_task", task_id=tasks[0])) == "alice finished on a", 40)
    assert not failed(b.call("cancel_task", task_id=tasks[1]))
    assert dropped.has_logged("stopped", "a")
    assert (kept.log("runs"), dropped.log("runs")) == ("a", "a")


def test_no_credential_and_no_argument_reaches_redis(fleet, a, b, new_work):
    work = new_work()
    tasks = [
        a.begin("job", folder=work.folder, note="a-private-note"),
        a.begin("repeatable", folder=work.folder, password="a-password-argument"),
    ]
    work.finish()
    assert [b.outcome(task) for task in tasks] == ["alice finished on a"] * 2
    written = fleet.redis.everything_written().decode(errors="replace")
    assert all(task in written for task in tasks)
    for private in (*TOKENS.values(), PASSWORD, "a-private-note", "a-password-argument"):
        assert private not in written


def test_the_tasks_of_a_killed_replica_fail_unless_their_tool_opted_in(fleet, a, b, new_work):
    doomed = fleet.start("c")
    done, polled, ignored, again, secret = (new_work() for _ in range(5))
    done.finish()
    tasks = {work: doomed.begin("job", folder=work.folder) for work in (done, polled, ignored)}
    tasks[again] = doomed.begin("repeatable", folder=again.folder)
    tasks[secret] = doomed.begin("repeatable", folder=secret.folder, password="a-password-argument")
    assert all(work.has_logged("runs", "c") for work in tasks)
    assert b.outcome(tasks[done]) == "alice finished on c"
    time.sleep(LOST_AFTER + 1)
    assert b.get(tasks[polled])["status"] == "working"  # its lease is being renewed

    fleet.processes["c"].kill()
    time.sleep(LOST_AFTER)
    lost = b.get(tasks[polled])
    assert lost["status"] == "failed"
    assert "may have run" in lost["error"]["message"]
    assert b.until(tasks[secret], status="failed")
    assert b.outcome(tasks[done]) == "alice finished on c"

    TaskCaller(a.url, TOKENS["BOB"]).get(tasks[again])
    assert b.until(tasks[again], statusMessage="working on b")
    assert a.get(tasks[again])["status"] == "working"
    again.finish()
    assert a.outcome(tasks[again]) == "alice finished on b"

    assert eventually(lambda: fleet.audited(tasks[ignored]), 40)  # though nobody has asked for it
    assert [len(fleet.audited(tasks[work])) for work in (polled, ignored, again)] == [1, 1, 1]
    assert [work.log("runs") for work in tasks] == ["c", "c", "c", "cb", "c"]


def test_a_replica_that_is_stopped_fails_its_tasks_or_hands_them_on(fleet, b, new_work):
    leaving, once, again = fleet.start("d", "--shutdown-seconds", 0.1), new_work(), new_work()
    tasks = [leaving.begin("job", folder=once.folder), leaving.begin("repeatable", folder=again.folder)]
    assert once.has_logged("runs", "d") and again.has_logged("runs", "d")
    fleet.processes["d"].terminate()
    assert fleet.processes["d"].wait(30) == 0
    assert "shut down" in b.get(tasks[0])["error"]["message"]
    again.finish()
    assert eventually(lambda: text(b.without_tasks().call("wait_for_task", task_id=tasks[1])).endswith("on b"), 40)
    assert (once.log("runs"), again.log("runs")) == ("d", "db")


def test_a_task_starts_over_once_for_many_polls_and_only_twice_in_all(fleet):
    runs = []

    @tool(task=True, rerun=True)
    async def endless() -> None:
        runs.append(1)
        await asyncio.Event().wait()

    def replica(name="ours"):
        return serving([endless], name=name, tasks={"redis": fleet.redis.url}, limits=Limits(shutdown_seconds=0.01))

    with replica() as url, replica("unrelated") as stranger:
        task = TaskCaller(url, "none").begin("endless")
        assert "There is no task" in TaskCaller(stranger, "none").get(task)["error"]["message"]
    for expected in (2, 3):
        with replica() as one, replica() as other, ThreadPoolExecutor(8) as pool:
            polls = pool.map(lambda url: TaskCaller(url, "none").get(task), [one, other] * 4)
            assert {poll["status"] for poll in polls} == {"working"}
            assert eventually(lambda expected=expected: len(runs) == expected)
    with replica() as url:
        assert "3 times" in TaskCaller(url, "none").get(task)["error"]["message"]
    assert len(runs) == 3


def test_a_replica_that_was_frozen_stops_a_task_that_was_given_up(fleet, a, b, new_work):
    work = new_work()
    task = a.begin("job", folder=work.folder)
    assert work.has_logged("runs", "a")
    fleet.processes["a"].send_signal(signal.SIGSTOP)
    try:
        b.until(task, status="failed")
    finally:
        fleet.processes["a"].send_signal(signal.SIGCONT)
    assert work.has_logged("stopped", "a")
    assert a.until(task, status="failed")


def test_a_redis_that_has_lost_its_data_gets_the_running_tasks_back(fleet, a, b, new_work):
    work = new_work()
    task = a.begin("job", folder=work.folder)
    b.until(task, statusMessage="working on a")
    with fleet.redis.client() as client:
        client.flushdb()
    b.until(task, statusMessage="working on a")
    work.finish()
    assert b.outcome(task) == "alice finished on a"


def test_tasks_outlast_an_outage_that_is_longer_than_their_lease(fleet, a, b, new_work):
    ends, goes_on, refused = new_work(), new_work(), new_work()
    tasks = [a.begin("job", folder=work.folder) for work in (ends, goes_on)]
    fleet.redis.stop()
    ends.finish()
    assert "cannot use Redis" in refusal_of(a, refused)
    assert "cannot use Redis" in b.get(tasks[1])["error"]["message"]
    time.sleep(LOST_AFTER + 1)
    assert text(a.call("quick")) == "done"
    fleet.redis.start()
    assert b.outcome(tasks[0]) == "alice finished on a"
    assert b.get(tasks[1])["status"] == "working"
    goes_on.finish()
    assert b.outcome(tasks[1]) == "alice finished on a"
    assert [work.log("runs") for work in (ends, goes_on, refused)] == ["a", "a", ""]


def test_a_full_redis_refuses_new_tasks_and_serves_those_that_it_has(fleet, a, b, new_work):
    done, ends, dropped = new_work(), new_work(), new_work()
    done.finish()
    tasks = {work: a.begin("job", folder=work.folder) for work in (done, ends, dropped)}
    assert b.outcome(tasks[done]) == "alice finished on a"
    with fleet.redis.client() as client:
        client.config_set("maxmemory", 1)
        try:
            ends.finish()
            assert "it is full" in refusal_of(a, new_work())
            time.sleep(LOST_AFTER + 1)
            for replica in (a, b):
                assert [replica.get(task).get("status") for task in tasks.values()] == ["completed", *["working"] * 2]
            b.request("tasks/cancel", taskId=tasks[dropped])
            assert dropped.has_logged("stopped", "a")
        finally:
            client.config_set("maxmemory", 0)
    assert b.outcome(tasks[ends]) == "alice finished on a"


def test_plain_calls_go_on_while_redis_is_absent_or_silent(tmp_path, new_work):
    refused, slow, accepted = new_work(), new_work(), new_work()
    with fleet_in(tmp_path, started=False) as fleet:
        replica = fleet.start("a")
        assert f"127.0.0.1:{fleet.redis.port}" in refusal_of(replica, refused)
        assert text(replica.call("quick")) == "done"
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(replica.without_tasks().call, "slow", folder=slow.folder)
            assert slow.has_logged("runs", "a")
            time.sleep(1.5)  # past detach_after
            slow.finish()
            assert text(call.result()) == "alice finished on a"

        fleet.redis.start()
        accepted.finish()
        assert eventually(lambda: not refusal_of(replica, accepted), 40)

        fleet.redis.process.send_signal(signal.SIGSTOP)
        try:
            for most_seconds in (10, 2):  # the first waits for the heartbeat to fail
                began = time.monotonic()
                assert "does not answer" in refusal_of(replica, refused)
                assert time.monotonic() - began < most_seconds
            assert text(replica.call("quick")) == "done"
            fleet.processes["a"].terminate()
            assert fleet.processes["a"].wait(30) == 0
        finally:
            fleet.redis.process.send_signal(signal.SIGCONT)
        assert refused.log("runs") == ""
        assert fleet.log("a").count("cannot use Redis, where it keeps them") >= 2
        assert "Traceback" not in fleet.log("a")


def test_a_wrong_password_is_named_as_the_reason_and_not_shown(fleet, new_work):
    replica = fleet.start("e", cli=[*CLI, "--debug"], url=fleet.redis.url.replace(PASSWORD, "a-wrong-password"))
    refusal = refusal_of(replica, new_work())
    assert "password" in refusal
    assert "a-wrong-password" not in refusal + fleet.log("e")


def test_the_doctor_tries_redis(fleet, tmp_path, monkeypatch):
    def findings(url):
        (tmp_path / "gateway.json").write_text(json.dumps({"local": [str(TASK_TOOLS)], "tasks": {"redis": url}}))
        return [
            finding.message for report in diagnose(tmp_path / "gateway.json").servers for finding in report.findings
        ]

    monkeypatch.setenv("REDIS_URL", fleet.redis.url)
    assert findings("${REDIS_URL}") == []
    written_out, refused = findings(fleet.redis.url.replace(PASSWORD, "a-wrong-password"))
    assert "written out" in written_out
    assert "tasks would be refused" in refused
    assert "a-wrong-password" not in written_out + refused
