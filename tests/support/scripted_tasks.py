"""An HTTP server on none of our code, with one tool, `job`, whose task goes as the test says."""

import json
import socket
import threading
import time
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EXTENSION = "io.modelcontextprotocol/tasks"
RELATED = {"io.modelcontextprotocol/related-task": {"taskId": "t-1"}}
DONE = {"content": [{"type": "text", "text": "done"}]}
WORKING, COMPLETED = {"status": "working"}, {"status": "completed", "result": DONE}
DROP = object()
Seen = namedtuple("Seen", "method params headers at")


def error(code, message, **more):
    return {"rpc_error": {"code": code, "message": message, **more}}


def asking(*keys):
    params = {key: {"message": key, "requestedSchema": {"type": "object", "properties": {}}} for key in keys}
    requests = {key: {"method": "elicitation/create", "params": params[key]} for key in keys}
    return {"status": "input_required", "inputRequests": requests}


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """A client may hang up."""


class ScriptedTasks:
    """`script` has the answers by method, of which the last repeats.

    An answer is a result, an `error(...)`, an HTTP status, DROP, or a function that gives one of those.
    """

    def __init__(self, modern=True, support=None, offers=True, interval=100):
        self.seen = []
        self.modern = modern
        task = {"taskId": "t-1", "status": "working", "pollIntervalMs" if modern else "pollInterval": interval}
        self.tool = {"name": "job", "inputSchema": {"type": "object", "properties": {}}}
        if support or not modern:
            self.tool["execution"] = {"taskSupport": support or "required"}
        offered = {"extensions": {EXTENSION: {}}} if modern else {"tasks": {"requests": {"tools": {"call": {}}}}}
        hello = {"capabilities": {"tools": {}, **(offered if offers else {})}}
        self.script = {
            "tools/list": [{"tools": [self.tool]}],
            "tools/call": [{"resultType": "task", **task} if modern else {"task": task}],
            "tasks/get": [COMPLETED],
            "tasks/cancel": [{}],
            "tasks/update": [{}],
            "tasks/result": [{**DONE, "_meta": RELATED}],
        }
        if modern:
            self.script["server/discover"] = [{**hello, "supportedVersions": ["2026-07-28"]}]
        else:
            self.script["initialize"] = [{**hello, "protocolVersion": "2025-11-25"}]
        self.release = threading.Event()
        self._server = _Server(("127.0.0.1", 0), type("Handler", (_Handler,), {"scripted": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}/mcp"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()

    def never_end(self):
        self.script["tasks/get"] = [WORKING]
        self.script["tasks/result"] = [lambda: self.release.wait(60) and DONE]

    def got(self, method):
        return [each for each in self.seen if each.method == method]

    def answer(self, method):
        answers = self.script.get(method, [error(-32601, "Method not found")])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        return answer() if callable(answer) else answer


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send(405)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in request:
            return self._send(202)
        method = request["method"]
        self.scripted.seen.append(Seen(method, request.get("params", {}), self.headers, time.monotonic()))
        answer = self.scripted.answer(method)
        if answer is DROP:
            return self.connection.shutdown(socket.SHUT_RDWR)
        if isinstance(answer, int):
            return self._send(answer)
        body = {"error": answer["rpc_error"]} if "rpc_error" in answer else {"result": answer}
        return self._send(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}).encode())

    def _send(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
