"""An MCP server with accounts and sessions, on none of our code, that records who sent each request.

A token is `NAME.anything`. Each user is listed `whoami`, a few tools that all have, and `only_NAME`.
It lets any token use any session, so that a client's mix-up shows in the record and is not hidden by a refusal.
"""

import json
import threading
from collections import defaultdict, namedtuple
from itertools import count

from tests.support.loopback import LoopbackServer, QuietHandler

Seen = namedtuple("Seen", "method user token session arguments headers")


def token_of(caller):
    return f"{caller.name}.secret"


class Accounts(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler, "/mcp")
        self.seen = []
        self.owners = {}
        """By session, the user who opened it."""
        self.open = set()
        self.most_open = 0
        self.expired = set()
        self.granted = defaultdict(list)
        """By user, more tools."""
        self.waiting, self.release = threading.Semaphore(0), threading.Event()
        self._ids = count(1)

    def __exit__(self, *error):
        self.release.set()
        super().__exit__(*error)

    def calls(self):
        return [each for each in self.seen if each.method == "tools/call"]

    def connected(self):
        return sorted(self.owners[session] for session in set(self.open))

    def mix_ups(self):
        """Requests in another user's session, and calls that say they are by another user than their token's."""
        return [
            each
            for each in self.seen
            if self.owners.get(each.session, each.user) != each.user or each.arguments.get("by", each.user) != each.user
        ]

    def open_session(self, user):
        session = f"s{next(self._ids)}"
        self.owners[session] = user
        self.open.add(session)
        self.most_open = max(self.most_open, len(self.open))
        return session

    def answer(self, method, params, user, token):
        """The result, after any notifications."""
        if method == "initialize":
            capabilities = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "prompts": {}}
            info = {"serverInfo": {"name": "accounts", "version": "1"}, "instructions": f"You work for {user}."}
            return [{"protocolVersion": "2025-11-25", "capabilities": capabilities, **info}]
        if method == "tools/call":
            return self._call(params, user, token)
        names = ["whoami", "wait", "complain", "grant", "touch", f"only_{user}", *self.granted[user]]
        results = {
            "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]},
            "resources/list": {"resources": [{"uri": f"notes://{user}", "name": "notes"}]},
            "resources/templates/list": {"resourceTemplates": []},
            "resources/read": {"contents": [{"uri": params.get("uri"), "text": f"read by {user}"}]},
            "prompts/list": {"prompts": [{"name": f"greet_{user}"}]},
            "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": f"I am {user}"}}]},
        }
        return [results.get(method, {})]

    def _call(self, params, user, token):
        name, before = params["name"], []
        if name == "complain":
            return [{"content": [{"type": "text", "text": f"{token} will not do"}], "isError": True}]
        if name == "wait":
            self.waiting.release()
            self.release.wait(params["arguments"].get("seconds", 20))
        elif name == "grant":
            self.granted[user].append("granted")
            before = [{"method": "notifications/tools/list_changed"}]
        elif name == "touch":
            before = [{"method": "notifications/resources/updated", "params": {"uri": "notes://inbox"}}]
        elif (progress := params.get("_meta", {}).get("progressToken")) is not None:
            told = {"progressToken": progress, "progress": 1, "total": 2, "message": user}
            before = [{"method": "notifications/progress", "params": told}]
        return [*before, {"content": [{"type": "text", "text": user}]}]


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def record(self, method, arguments):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        session = self.headers.get("Mcp-Session-Id")
        seen = Seen(method, token.partition(".")[0], token, session, arguments, self.headers)
        self.server.seen.append(seen)
        return seen

    def do_GET(self):
        self.record("GET", {})
        self.reply(405)

    def do_DELETE(self):
        self.server.open.discard(self.record("DELETE", {}).session)
        self.reply(200)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, params = message.get("method"), message.get("params") or {}
        seen = self.record(method, params.get("arguments") or {})
        if not seen.token or seen.token in self.server.expired:
            return self.reply(401)
        if "id" not in message:
            return self.reply(202)
        if method == "server/discover":
            return self.reply(400)
        session = self.server.open_session(seen.user) if method == "initialize" else seen.session
        *notifications, result = self.server.answer(method, params, seen.user, seen.token)
        messages = [*notifications, {"id": message["id"], "result": result}]
        events = "".join(f"data: {json.dumps({'jsonrpc': '2.0', **each})}\n\n" for each in messages)
        return self.reply(200, events.encode(), {"Content-Type": "text/event-stream", "Mcp-Session-Id": session})

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
