"""A gateway on a thread of the test's own process, and callers for it."""

import json
import sys
from contextlib import ExitStack

import pytest

from mcpbridge import MCPToolset, SSEServerInfo, StreamableHttpServerInfo, ToolServer, open_gateway
from tests.support.serving import serving
from tests.support.wire import HTTP, post

_AFTER_GATE = """
import os, subprocess, sys, time
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
if sys.platform == "win32":  # where exec starts another process
    sys.exit(subprocess.call(sys.argv[2:]))
os.execv(sys.argv[2], sys.argv[2:])
"""


def gated(entry, gate):
    """An entry that hangs until the file `gate` exists."""
    return {
        **entry,
        "command": sys.executable,
        "args": ["-c", _AFTER_GATE, str(gate), entry["command"], *entry["args"]],
    }


class Served(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.path = folder / "gateway.json"

    def write(self, servers, **sections):
        self.path.write_text(json.dumps({"mcpServers": servers, **sections}))

    def start(self, servers=None, *, watch=False, **sections):
        if servers is not None:
            self.write(servers, **sections)
        self.gateway = gateway = open_gateway(self.path, watch=watch)
        server = ToolServer(gateway.tools, middlewares=gateway.middlewares, auth=gateway.auth)
        self.url = self.enter_context(serving(server))
        return self

    def request(self, method, /, **params):
        """The JSON-RPC answer to a 2026-07-28 request."""
        return json.loads(post(f"{self.url}/mcp", method, params).text.strip().rpartition("data: ")[2])

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list")["result"]["tools"]}

    def call(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def health(self):
        return HTTP.get(f"{self.url}/health").json()

    def caller(self, transport="http", **options):
        endpoint = (
            SSEServerInfo(f"{self.url}/sse") if transport == "sse" else StreamableHttpServerInfo(f"{self.url}/mcp")
        )
        return self.enter_context(MCPToolset(endpoint, **options))


@pytest.fixture
def served(tmp_path, rogue):
    """It asks for `rogue` so that it is closed before the rogue servers are killed."""
    with Served(tmp_path) as gateway:
        yield gateway
