"""HTTP errors: a call is sent again only on proof that it did not run, and a forgotten session is renewed."""

import json
import logging
import threading
from collections import Counter

import httpx2
import pytest

from mcpbridge import MCPConnectionError, SSEServerInfo, StreamableHttpServerInfo, ToolInvocationError


@pytest.fixture(params=["json", "sse"])
def refusing(request, connect, web):
    """A toolset whose server answers what `refuses(method, counts)` picks with an HTTP error, and those counts."""

    def start(refuses, status, body, headers=(), **options):
        counts = Counter()

        def intercept(handler, message):
            counts[method := message.get("method")] += 1
            if "id" in message and refuses(method, counts):
                return handler.reply(status, body.replace("$ID", str(message["id"])), headers=headers)
            return False

        kind = SSEServerInfo if request.param == "sse" else StreamableHttpServerInfo
        return connect(kind(web(request.param, intercept)), invocation_timeout=10, **options), counts

    return start


def error(message, request_id="$ID"):
    return f'{{"jsonrpc":"2.0","id":{request_id},"error":{{"code":-32000,"message":"{message}"}}}}'


def every_call(method, counts):
    return method == "tools/call"


def first_session(method, counts):
    return counts["initialize"] == 1 and method in ("tools/call", "ping")


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, '{"detail": "No receipt"}'),
        (400, error("No receipt in the checkout session")),
        (400, error("No receipt in the checkout session", "null")),
        (404, error("No receipt")),
        (404, "No receipt"),
        (500, "No receipt"),
    ],
)
def test_a_call_that_may_have_run_is_sent_once_and_the_servers_words_are_told(refusing, status, body):
    tools, counts = refusing(every_call, status, body)
    with pytest.raises(ToolInvocationError, match="No receipt") as raised:
        tools["seen"].invoke()
    assert counts["tools/call"] == 1 and "did not run" not in str(raised.value)
    assert (tools.connection.live is None) == ("session" in body)  # a new session would lose the server's state


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, error("Server not initialized")),
        (400, error("Bad request", "null")),
        (400, "Session expired"),
        (401, error("session not found", '"server-error"')),
        (400, ""),
        (410, "Gone"),
        (500, error("Unknown session")),
    ],
)
def test_after_an_answer_that_may_mean_a_lost_session_the_next_call_works(refusing, status, body):
    tools, counts = refusing(first_session, status, body)
    with pytest.raises(ToolInvocationError):
        tools["seen"].invoke()
    assert counts["tools/call"] == 1
    assert tools["seen"].invoke() and counts["initialize"] == 2


@pytest.mark.parametrize(
    ("status", "body", "options"),
    [(404, "", {}), (400, error("Server not initialized", "null"), {}), (400, "", {"retry": ["seen"]})],
)
def test_no_call_is_lost_if_its_session_was_refused_or_it_is_safe_to_repeat(refusing, status, body, options):
    tools, counts = refusing(first_session, status, body, **options)
    assert tools["seen"].invoke() and counts["tools/call"] == 2


def test_a_404_that_no_ping_confirms_is_no_proof_and_the_next_call_works(connect, web):
    counts, thawed = Counter(), threading.Event()

    def restart_then_freeze(handler, message):
        counts[method := message.get("method")] += 1
        if not first_session(method, counts):
            return False
        if method == "ping":
            thawed.wait(10)
        return handler.reply(404, "")

    tools = connect(StreamableHttpServerInfo(web("json", restart_then_freeze)))
    with pytest.raises(ToolInvocationError, match="may have run: it answered HTTP 404"):
        tools["seen"].invoke()
    assert counts["tools/call"] == 1
    thawed.set()
    assert tools["seen"].invoke() and counts["initialize"] == 2


def test_a_server_that_refuses_the_probe_outright_is_spoken_to_in_the_older_way(refusing):
    tools, counts = refusing(lambda method, _: method == "server/discover", 400, "Unknown method")
    assert tools["seen"].invoke() and counts["initialize"] == 1


@pytest.mark.parametrize("body", ["Slow down", error("Slow down")])
def test_retry_after_reaches_the_caller(refusing, body):
    tools, counts = refusing(every_call, 429, body, {"Retry-After": "17"}, retry=["seen"])
    with pytest.raises(ToolInvocationError, match=r"Retry after 17 s\.") as raised:
        tools["seen"].invoke()
    assert raised.value.retry_after == "17" and "Slow down" in str(raised.value)
    assert counts["tools/call"] == 1


def test_retry_after_is_told_when_connecting_too(refusing):
    date = "Wed, 21 Oct 2026 07:28:00 GMT"
    tools, _ = refusing(lambda *_: True, 503, "", {"Retry-After": date})
    with pytest.raises(MCPConnectionError, match=f"HTTP 503 Service Unavailable. Retry after {date}"):
        tools.warm_up()


def test_a_page_in_place_of_an_answer_is_quoted(connect, web):
    url = web(intercept=lambda handler, _: handler.reply(200, "<title>Sign in</title>", "text/html"))
    with pytest.raises(MCPConnectionError, match=r"not a valid JSON-RPC message\. It sent: <title>Sign in"):
        connect(StreamableHttpServerInfo(url)).warm_up()


def test_libraries_logs_are_masked_for_our_connections_alone_and_only_while_they_last(connect, web, caplog):
    url, filters = web() + "?api_key=made-up-key-123", list(logging.getLogger("httpx2").filters)
    caplog.set_level(logging.DEBUG)
    with connect(StreamableHttpServerInfo(url)) as tools:
        tools["seen"].invoke()
        httpx2.get(url + "&from=host")
    ours = [line for line in caplog.messages if "from=host" not in line]
    assert any("HTTP Request: POST" in line for line in ours) and "made-up-key-123" not in json.dumps(ours)
    assert any("made-up-key-123&from=host" in line for line in caplog.messages)
    assert logging.getLogger("httpx2").filters == filters
