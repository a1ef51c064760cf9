"""Offers to upgrade a connection, and more connections than the process has descriptors for."""

import json
import socket
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPResponse
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support import workshop
from tests.support.calls import returning
from tests.support.processes import CLI, eventually, free_port, listener
from tests.support.serving import serving
from tests.support.wire import HTTP, INITIALIZE

BODY = json.dumps(INITIALIZE).encode()
HEAD = (
    b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    b"HTTP2-Settings: AAMAAABk\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
)
SIZED = HEAD + b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)


@pytest.fixture(scope="module")
def port():
    with serving([returning("fine")]) as base:
        yield urlsplit(base).port


def answer(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


@pytest.mark.portable
@pytest.mark.parametrize("piece", [7, 10_000])
@pytest.mark.parametrize(
    "request_", [SIZED, CHUNKED, SIZED.replace(b"h2c", b"websocket")], ids=["sized", "chunked", "ws"]
)
def test_an_offer_to_upgrade_is_answered_as_if_it_were_not_made(port, request_, piece):
    with socket.create_connection(("127.0.0.1", port), 20) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for start in range(0, len(request_), piece):
                connection.sendall(request_[start : start + piece])
            status, body = answer(connection)
            assert status == 200 and b"serverInfo" in body


def test_connect_is_refused(port):
    with socket.create_connection(("127.0.0.1", port), 20) as connection:
        connection.sendall(b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert answer(connection)[0] == 400


@pytest.mark.slow
@pytest.mark.posix
def test_the_descriptor_limit_is_raised_and_reaching_it_is_said(tmp_path):
    port, log = free_port(), tmp_path / "log"
    limited = ["sh", "-c", 'ulimit -Sn 64; ulimit -Hn 200; exec "$@"', "-"]
    command = [*limited, *CLI, "serve", workshop.__file__, "--transport", "http", "--port", port]
    with log.open("w") as stderr, listener(command, port, stderr=stderr) as server:
        with ExitStack() as held:
            connections, statuses = [], []
            while 503 not in statuses:
                connections.append(HTTPConnection("127.0.0.1", port, timeout=20))
                held.callback(connections[-1].close)
                connections[-1].request("GET", "/health")
                response = connections[-1].getresponse()
                statuses.append(response.status)
                body = response.read()
            assert statuses.count(200) > 100
            assert b"limit of 200 open files" in body
            assert eventually(lambda: "limit of 200 open files" in log.read_text())
            connections[0].request("GET", "/health")
            assert connections[0].getresponse().status == 200
        assert eventually(lambda: psutil.Process(server.pid).num_fds() < 50)
        assert HTTP.get(f"http://127.0.0.1:{port}/health").status_code == 200
