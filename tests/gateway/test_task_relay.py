"""Tasks through a gateway, between each pair of designs, and for callers that have none."""

import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from mcpbridge import ToolInvocationError
from tests.support import jobs
from tests.support.gateways import Served, served  # noqa: F401
from tests.support.processes import ROOT, eventually
from tests.support.scripted_tasks import DONE, EXTENSION, ScriptedTasks, error
from tests.support.serving import serving
from tests.support.wire import envelope, text

PROTOCOLS = ["auto", "legacy"]
upstreams = pytest.mark.parametrize("upstream", PROTOCOLS)
callers = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture(scope="module")
def url():
    with serving(jobs.TOOLS) as base:
        yield f"{base}/mcp"


@pytest.fixture(scope="module")
def gateway(url, tmp_path_factory):
    with Served(tmp_path_factory.mktemp("gateway")) as gateway:
        yield gateway.start({each: {"url": url, "protocol": each} for each in PROTOCOLS})


@pytest.fixture
def label():
    return uuid4().hex


@upstreams
@callers
def test_status_input_and_result_are_relayed(gateway, upstream, protocol, label):
    tools = gateway.caller(protocol=protocol, elicitation_callback=jobs.echo)
    handle = tools.start_task(f"{upstream}__job", {"label": label, "held": True, "asks": 1})
    assert eventually(lambda: tools.get_task(handle).message == f"{label} has begun")
    jobs.released.add(label)
    assert eventually(lambda: tools.get_task(handle).status == "input_required")
    assert tools.wait_for_task(handle) == [label, f"{label} 0"]
    assert jobs.started.count(label) == 1


@pytest.mark.slow
@upstreams
@callers
def test_a_cancellation_and_a_failure_are_relayed(gateway, upstream, protocol, label):
    tools = gateway.caller(protocol=protocol)
    handle = tools.start_task(f"{upstream}__job", {"label": label, "held": True})
    assert eventually(lambda: tools.get_task(handle).message)
    tools.cancel_task(handle)
    assert eventually(lambda: label in jobs.cancelled)
    with pytest.raises(ToolInvocationError, match="it broke"):
        tools[f"{upstream}__broken"].invoke()


@upstreams
def test_a_caller_without_tasks_is_waited_for_through_its_round_trips(gateway, upstream, label):
    assert gateway.tools()[f"{upstream}__job"]["execution"] == {"taskSupport": "optional"}
    call = {
        "name": f"{upstream}__job",
        "arguments": {"label": label, "asks": 2},
        "_meta": envelope({"elicitation": {}}),
    }
    result = gateway.request("tools/call", **call)["result"]
    for word in ("one", "two"):
        answers = {key: {"action": "accept", "content": {"word": word}} for key in result["inputRequests"]}
        more = {"inputResponses": answers, "requestState": result["requestState"]}
        result = gateway.request("tools/call", **call, **more)["result"]
    assert result["structuredContent"] == {"result": [label, "one", "two"]}
    assert "related-task" not in str(result) and jobs.started.count(label) == 1


@upstreams
def test_a_call_is_a_task_upstream_only_if_its_caller_or_its_tool_needs_that(gateway, upstream):
    assert text(gateway.call(f"{upstream}__how")) == "plain None"
    assert gateway.caller()[f"{upstream}__how"].invoke() == "task None"
    assert "execution" not in gateway.tools()[f"{upstream}__quick"]


def test_a_call_that_becomes_a_task_only_on_its_way_is_relayed_as_one(gateway):
    tools = gateway.caller()
    handle = tools.start_task("auto__indirect")
    assert handle.task_id and tools.wait_for_task(handle) == "task None"


@pytest.mark.slow
@upstreams
def test_an_older_caller_without_tasks_is_asked_and_can_cancel(url, serve, upstream, label):
    servers = {"a": {"url": url, "protocol": upstream}}
    wire = serve({"mcpServers": servers}, capabilities={"elicitation": {}}, version="2025-06-18")
    wire.send("tools/call", name="a__job", arguments={"label": label, "asks": 1}, _meta={"progressToken": 1})
    while (message := wire.read())["method"] != "elicitation/create":
        wire.heard.append(message)
    wire.write({"id": message["id"], "result": {"action": "accept", "content": {"word": "yes"}}})
    assert wire.receive()["result"]["structuredContent"] == {"result": [label, "yes"]}
    assert f"{label} has begun" in str(wire.heard) and "task" not in str([message, wire.heard])

    request_id = wire.send(
        "tools/call", name="a__job", arguments={"label": label, "held": True}, _meta={"progressToken": 2}
    )
    assert wire.read()["method"] == "notifications/progress"
    wire.write({"method": "notifications/cancelled", "params": {"requestId": request_id}})
    assert eventually(lambda: label in jobs.cancelled)


@pytest.mark.slow
def test_a_server_that_does_not_list_its_tasks_is_relayed_too(served):  # noqa: F811
    with ScriptedTasks() as server:
        served.start({"a": {"url": server.url}})
        older = served.caller(protocol="legacy")
        assert older.wait_for_task(older.start_task("a__job")) == "done"

        needs = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        server.script["tools/call"].insert(0, error(-32021, "Tasks are required", data=needs))
        assert [served.call("a__job")["result"]["content"] for _ in range(2)] == [DONE["content"]] * 2
        assert len(server.got("tools/call")) == 4  # it was refused once


@pytest.mark.slow
def test_a_call_that_its_upstream_has_detached_is_waited_for(served):  # noqa: F811
    with serving(jobs.TOOLS, tasks={"detach_after": 0.1}) as url:
        served.start({"a": {"url": f"{url}/mcp"}})
        assert text(served.call("a__pid", seconds=0.3)).isdigit()


@pytest.mark.slow
def test_callers_who_share_an_older_stdio_server_each_get_their_own_tasks_requests(served):  # noqa: F811
    entry = {"command": sys.executable, "args": ["-m", "tests.support.jobs"], "cwd": str(ROOT), "protocol": "legacy"}
    served.start({"a": entry})
    assert eventually(served.tools, 60)

    def call(number):
        tools = served.caller(protocol=PROTOCOLS[number % 2], elicitation_callback=lambda _: {"word": f"from {number}"})
        return tools["a__job"].invoke(label=str(number), asks=2)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(6))) == [[str(n), f"from {n}", f"from {n}"] for n in range(6)]


@pytest.mark.slow
@upstreams
def test_a_gateway_that_stops_cancels_its_servers_task(url, serve, upstream, label):
    wire = serve({"mcpServers": {"a": {"url": url, "protocol": upstream}}})
    created = wire.request("tools/call", name="a__job", arguments={"label": label, "held": True}, task={})
    task_id = created["result"]["task"]["taskId"]
    assert eventually(lambda: "statusMessage" in wire.request("tasks/get", taskId=task_id)["result"])
    wire.close()
    assert eventually(lambda: label in jobs.cancelled)
