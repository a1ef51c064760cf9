"""Fixtures around mirror_server.py, on stdio and over HTTP."""

import itertools
import json
import queue
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.mirror_server import Mirror

MIRROR = str(Path(__file__).with_name("mirror_server.py"))
UI = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}


@pytest.fixture
def mirror(tmp_path):
    """The config entry of a mirror with this script."""
    numbers = itertools.count()

    def entry(**script):
        path = tmp_path / f"script{next(numbers)}.json"
        path.write_text(json.dumps(script))
        return {"command": sys.executable, "args": [MIRROR, str(path)]}

    return entry


@pytest.fixture
def web():
    """Starts a mirror on HTTP. `style` is json, stream or sse. `intercept(handler, message)` is true if it answered."""
    servers = ExitStack()

    def start(style="json", intercept=lambda *_: False, **script):
        mirror, streams, sessions = Mirror(script), [], itertools.count(1)

        class Handler(QuietHandler):
            def reply(self, status, body="", kind="application/json", headers=()):
                body = body.encode() if isinstance(body, str) else body
                self.send_response(status)
                for name, value in {"Content-Type": kind, "Content-Length": len(body), **dict(headers)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)
                return True

            def do_DELETE(self):
                self.reply(200)

            def do_GET(self):
                if intercept(self, {}) or (style != "sse" and self.reply(405)):
                    return
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                streams.append(events := queue.Queue())
                event = b"event: endpoint\ndata: /inbox\n\n"
                while event:
                    self.wfile.write(event)
                    event = events.get()

            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if intercept(self, message) or ((answer := mirror.answer(message)) is None and self.reply(202)):
                    return
                headers = {"Mcp-Session-Id": f"s{next(sessions)}"} if message["method"] == "initialize" else {}
                self.answer(json.dumps(answer).encode(), headers)

            def answer(self, body, headers=()):
                """Send these bytes where this style puts an answer."""
                event = b"event: message\ndata: " + body + b"\n\n"
                if style == "json":
                    return self.reply(200, body, headers=headers)
                if style == "stream":
                    return self.reply(200, event, "text/event-stream", headers)
                streams[-1].put(event)
                return self.reply(202)

        server = servers.enter_context(LoopbackServer(Handler, "/mcp"))
        servers.callback(_end_streams, streams)
        return server.url

    with servers:
        yield start


def _end_streams(streams):
    for events in streams:
        events.put("")
