"""A target as a ToolServer."""

from collections.abc import Callable
from typing import Any

from mcpbridge.client.options import with_default_timeout
from mcpbridge.config.targets import Target
from mcpbridge.core.errors import ConfigError
from mcpbridge.gateway.python.serving import python_server
from mcpbridge.gateway.targets import load_toolset
from mcpbridge.server.server import ToolServer


def server_for(
    target: Target, upstreams: dict[str, Any], *, watch: bool, over_http: bool
) -> tuple[ToolServer, Callable[[str], object]]:
    """The server, with all the guards that the target has, and what is to be told its URL.

    Args:
        upstreams: `MCPToolset`'s options, for the servers behind it.

    Raises:
        ConfigError: The target cannot be loaded, or cannot be watched.
    """
    if target.kind == "config":
        from mcpbridge.gateway.gateway import open_gateway

        gateway = open_gateway(target.path, watch=watch, **upstreams)
        auth = gateway.auth if over_http else None
        return ToolServer(gateway.tools, middlewares=gateway.middlewares, auth=auth or None), gateway.listening_at
    if target.kind in ("file", "module"):
        return python_server(target, watch=watch, **upstreams), str
    if watch:
        raise ConfigError("--watch is for a config file, a Python file or a module.")
    return ToolServer(load_toolset(target, safe_names=True, **with_default_timeout(upstreams))), str
