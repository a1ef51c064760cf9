"""A stdio server spoken to in raw JSON-RPC, with no SDK in between."""

import json
import subprocess
import tempfile
from contextlib import suppress

import httpx

from tests.support.processes import PATIENCE

CLIENT = {"name": "wire", "version": "1"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
HTTP = httpx.Client(
    headers={"Accept": "application/json, text/event-stream"},
    limits=httpx.Limits(max_keepalive_connections=0),
    timeout=30,
)


def envelope(capabilities=None):
    """What each 2026-07-28 request carries in `_meta`."""
    return {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        "io.modelcontextprotocol/clientInfo": CLIENT,
    }


def text(reply):
    return reply["result"]["content"][0]["text"]


def failed(reply):
    return "error" in reply or reply["result"].get("isError", False)


class Wire:
    def __init__(self, command, modern=False, capabilities=None, version="2025-11-25", **popen):
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._stderr}
        self.process = subprocess.Popen(list(map(str, command)), **{**pipes, **popen})
        self._begin(modern, capabilities, version)

    def _begin(self, modern, capabilities, version):
        self.modern, self.capabilities = modern, capabilities or {}
        self.last_id = 0
        self.roots = None
        """What `receive` answers `roots/list` with, if anything."""
        self.heard = []
        """The notifications and requests that `receive` passed over."""
        if modern:
            self.handshake = self.request("server/discover")
        else:
            hello = {"protocolVersion": version, "capabilities": self.capabilities, "clientInfo": CLIENT}
            self.handshake = self.request("initialize", **hello)
            self.write({"method": "notifications/initialized"})

    @property
    def stderr(self):
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace")

    def write_raw(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def write(self, message):
        self.write_raw(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def send(self, method, /, **params):
        self.last_id += 1
        if self.modern:
            params["_meta"] = {**envelope(self.capabilities), **params.get("_meta", {})}
        self.write({"id": self.last_id, "method": method, "params": params})
        return self.last_id

    def read(self):
        line = self.process.stdout.readline()
        assert line, f"the server closed its output:\n{self.stderr}"
        return json.loads(line)

    def receive(self):
        """The next response."""
        while "method" in (message := self.read()):
            self.heard.append(message)
            if message["method"] == "roots/list" and self.roots is not None:
                self.write({"id": message["id"], "result": {"roots": self.roots}})
        return message

    def request(self, method, /, **params):
        self.send(method, **params)
        return self.receive()

    def call(self, name, /, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list")["result"]["tools"]}

    def close(self):
        with suppress(OSError):  # it has gone
            self.process.stdin.close()
        try:
            self.process.wait(8 * PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process.stdout.close()
        self._stderr.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()


def post(url, method, params=None, headers=None):
    """One 2026-07-28 request over HTTP."""
    params = {"_meta": envelope(), **(params or {})}
    routing = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    if name := params.get("name") or params.get("uri"):
        routing["Mcp-Name"] = name
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return HTTP.post(url, json=message, headers={**routing, **(headers or {})})


def open_session(url, capabilities=None, headers=None):
    """The headers of a new 2025-11-25 session over HTTP."""
    hello = {"protocolVersion": "2025-11-25", "capabilities": capabilities or {}, "clientInfo": CLIENT}
    opened = HTTP.post(url, json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}, headers=headers)
    return {"MCP-Protocol-Version": "2025-11-25", "Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}


def events_of(response):
    """The messages in an HTTP response as they come, whether it is JSON or an event stream."""
    return (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if "{" in line)
