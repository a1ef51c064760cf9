"""From what `MCPToolset` is given to an endpoint."""

import re
from typing import Any, Protocol

from mcpbridge.client.endpoints import ServerInfo, SSEServerInfo, StreamableHttpServerInfo
from mcpbridge.client.in_memory import InMemoryServerInfo, as_memory_server

_KINDS = "a StdioServerInfo, a StreamableHttpServerInfo, an SSEServerInfo, a URL or a server object"


class ServerObject(Protocol):
    """How a type checker knows a ToolServer, an MCPServer or a FastMCP object, none of which we can import here."""

    @property
    def name(self) -> str: ...

    @property
    def run(self) -> Any: ...


def endpoint_for(server: Any, **credentials: Any) -> ServerInfo:
    """`credentials` are the `token`, `headers` and `auth` for a URL or a server object.

    Raises:
        TypeError: `server` is none of those, or cannot take the credentials.
    """
    given = {name: value for name, value in credentials.items() if value is not None}
    if isinstance(server, ServerInfo):
        for name in given:
            raise TypeError(f"With a {type(server).__name__}, {name} goes to that, and not to the toolset.")
        return server
    if isinstance(server, str) and re.match(r"(?i)https?://|\$\{", server):
        if re.search(r"/sse/?(\?|$)", server):
            return SSEServerInfo(server, **given)
        return StreamableHttpServerInfo(server, sse_fallback=True, **given)
    if as_memory_server(server) is None:
        hint = " For a file or a config, use load_toolset." if isinstance(server, str) else ""
        raise TypeError(f"server_info must be {_KINDS}.{hint}")
    if "auth" in given:
        raise TypeError("auth is for a URL. Give a server in memory a token instead.")
    return InMemoryServerInfo(server, **given)
