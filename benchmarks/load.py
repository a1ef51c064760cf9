"""Clients too thin to be the bottleneck. Every answer is checked."""

import json
import selectors
import socket
import statistics
import time

from tests.support.wire import CLIENT, envelope, text

IN_FLIGHT = 32
SECONDS = 1.0
"""How long a rate is measured for. `--seconds` sets it."""


def latency_us(wire, tool="add"):
    times, deadline = [], time.perf_counter() + SECONDS / 2
    while (started := time.perf_counter()) < deadline:
        reply = wire.call(tool, a=len(times), b=1)
        times.append(time.perf_counter() - started)
        assert text(reply) == str(len(times)), reply
    return statistics.median(times) * 1e6


def _request_template(tool, modern):
    params = {"name": tool, "arguments": {"a": "%d", "b": 2}, **({"_meta": envelope()} if modern else {})}
    request = {"jsonrpc": "2.0", "id": "%d", "method": "tools/call", "params": params}
    return json.dumps(request, separators=(",", ":")).replace('"%d"', "%d").encode()


def calls_per_second(wire, tool="add", in_flight=IN_FLIGHT):
    """Each answer is followed at once by the next request."""
    template, first = _request_template(tool, wire.modern) + b"\n", wire.last_id + 1
    waiting, number, started = set(), first, time.perf_counter()
    while (sending := time.perf_counter() - started < SECONDS) or waiting:
        if sending and len(waiting) < in_flight:
            wire.write_raw(template % (number, number))
            waiting.add(number)
            number += 1
        else:
            reply = wire.receive()
            waiting.remove(reply["id"])
            assert text(reply) == str(reply["id"] + 2), reply
    wire.last_id = number
    return (number - first) / (time.perf_counter() - started)


class _HttpConnection:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._received = b""

    def send(self, headers, body):
        self.socket.sendall(b"POST /mcp HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (headers, len(body), body))

    def read(self):
        """The head and body of a response, once it is whole."""
        data = self.socket.recv(65536)
        assert data, "the server closed the connection"
        self._received += data
        head, gap, body = self._received.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length: ")[2].partition(b"\r\n")[0]
        if not gap or not (len(body) >= int(length) if length else body.endswith(b"0\r\n\r\n")):
            return None
        self._received = b""
        return head, body

    def exchange(self, headers, message):
        self.send(headers, json.dumps({"jsonrpc": "2.0", **message}).encode())
        while (response := self.read()) is None:
            pass
        return response


def http_calls_per_second(port, modern, tool="add", token=None):
    """With `token`, each request also has an X-Request-ID of its own, as it would behind a proxy."""
    connections = [_HttpConnection(port) for _ in range(IN_FLIGHT)]
    headers = b"Host: 127.0.0.1:%d\r\nContent-Type: application/json\r\n" % port
    headers += b"Accept: application/json, text/event-stream\r\n"
    if token:
        headers += b"Authorization: Bearer %s\r\n" % token.encode()
    if modern:
        headers += b"MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: %s\r\n" % tool.encode()
    else:
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}
        head, _ = connections[0].exchange(headers, {"id": 0, "method": "initialize", "params": hello})
        session = head.lower().partition(b"mcp-session-id: ")[2].partition(b"\r\n")[0]
        headers += b"MCP-Protocol-Version: 2025-11-25\r\nMcp-Session-Id: %s\r\n" % session
        connections[0].exchange(headers, {"method": "notifications/initialized"})
    template, sent, started = _request_template(tool, modern), 0, time.perf_counter()

    def call(connection, number):
        connection.send(headers + (b"X-Request-ID: %d\r\n" % number if token else b""), template % (number, number))

    with selectors.DefaultSelector() as selector:
        for sent, connection in enumerate(connections, 1):
            selector.register(connection.socket, selectors.EVENT_READ, [connection, sent])
            call(connection, sent)
        while selector.get_map():
            for key, _ in selector.select():
                connection, number = key.data
                if (response := connection.read()) is None:
                    continue
                reply = json.loads(response[1][response[1].index(b"{") : response[1].rindex(b"}") + 1])
                assert (reply["id"], text(reply)) == (number, str(number + 2)), reply
                if time.perf_counter() - started < SECONDS:
                    key.data[1] = sent = sent + 1
                    call(connection, sent)
                else:
                    selector.unregister(key.fileobj)
                    connection.socket.close()
    return sent / (time.perf_counter() - started)
