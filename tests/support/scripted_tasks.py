"""An HTTP server on none of our code, with one tool, `job`, whose task goes as the test says."""

import json
import socket
import threading
import time
from collections import namedtuple

from tests.support.loopback import LoopbackServer, QuietHandler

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


class ScriptedTasks(LoopbackServer):
    """`script` has the answers by method, of which the last repeats.

    An answer is a result, an `error(...)`, an HTTP status, DROP, or a function that gives one of those.
    """

    def __init__(self, modern=True, support=None, offers=True, interval=100):
        super().__init__(_Handler, "/mcp")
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

    def __exit__(self, *error):
        self.release.set()
        super().__exit__(*error)

    def never_end(self):
        self.script["tasks/get"] = [WORKING]
        self.script["tasks/result"] = [lambda: self.release.wait(60) and DONE]

    def got(self, method):
        return [each for each in self.seen if each.method == method]

    def answer(self, method):
        answers = self.script.get(method, [error(-32601, "Method not found")])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        return answer() if callable(answer) else answer


class _Handler(QuietHandler):
    def do_GET(self):
        self._send(405)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in request:
            return self._send(202)
        method = request["method"]
        self.server.seen.append(Seen(method, request.get("params", {}), self.headers, time.monotonic()))
        answer = self.server.answer(method)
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
