"""A gateway on a thread of the test's own process, and callers for it."""

import json
from contextlib import ExitStack

from mcpbridge import MCPToolset, SSEServerInfo, StreamableHttpServerInfo, ToolServer
from mcpbridge.gateway import open_gateway
from tests.support.serving import serving
from tests.support.wire import HTTP, post


class Served(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.path = folder / "gateway.json"

    def write(self, servers, **sections):
        self.path.write_text(json.dumps({"mcpServers": servers, **sections}))

    def start(self, servers=None, *, watch=False, port=0, **sections):
        if servers is not None:
            self.write(servers, **sections)
        self.gateway = gateway = open_gateway(self.path, watch=watch)
        server = ToolServer(gateway.tools, middlewares=gateway.middlewares)
        self.url = self.enter_context(serving(server, http={"port": port}))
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
