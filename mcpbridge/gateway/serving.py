"""A target as a ToolServer."""

from collections.abc import Callable, Sequence
from typing import Any

from mcpbridge.client.options import with_default_timeout
from mcpbridge.config.targets import Target
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import get_logger
from mcpbridge.gateway.python.serving import python_server
from mcpbridge.gateway.targets import load_toolset
from mcpbridge.server.server import ToolServer

logger = get_logger("mcpbridge.gateway")


def server_for(
    target: Target, upstreams: dict[str, Any], *, watch: bool, over_http: bool, auth: Sequence[Any] = ()
) -> tuple[ToolServer, Callable[[str], object]]:
    """The server, with all the guards that the target has, and what is to be told its URL.

    Args:
        upstreams: `MCPToolset`'s options, for the servers behind it.
        auth: The ways in that flags add.

    Raises:
        ConfigError: The target cannot be loaded, or cannot be watched.
    """
    if target.kind == "config":
        from mcpbridge.gateway.gateway import open_gateway

        gateway = open_gateway(target.path, watch=watch, **upstreams)
        auth = [*auth, *(gateway.auth or ())] if over_http else []
        return ToolServer(gateway.tools, middlewares=gateway.middlewares, auth=auth or None), gateway.listening_at
    if target.kind in ("file", "module"):
        server = python_server(target, watch=watch, **upstreams)
        if auth:
            had_auth = server.has_auth
            server.add_auth(auth)
            if had_auth:
                logger.warning("The flags admit callers besides those whom the server's own auth admits.")
        return server, str
    if watch:
        raise ConfigError("--watch is for a config file, a Python file or a module.")
    tools = load_toolset(target, safe_names=True, **with_default_timeout(upstreams))
    return ToolServer(tools, auth=auth or None), str
