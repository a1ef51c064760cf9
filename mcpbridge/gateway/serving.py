"""A target as a ToolServer. Each kind imports only what it needs, since a client waits for the start."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mcpbridge.client.options import with_default_timeout
from mcpbridge.config.targets import Target
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import get_logger
from mcpbridge.gateway.python.contents import read_python
from mcpbridge.server.server import ToolServer

logger = get_logger("mcpbridge.gateway")
_UNTIMED = "--timeout does not limit the tools that Python code defines or connects. Use the timeout middleware."


def server_for(
    target: Target,
    upstreams: dict[str, Any],
    *,
    watch: bool,
    over_http: bool,
    auth: Sequence[Any] = (),
    caller: str | None = None,
) -> tuple[ToolServer, Callable[[str], object]]:
    """The server, with all the guards that the target has, and what is to be told its URL.

    Args:
        upstreams: `MCPToolset`'s options, for the servers behind it.
        auth: The ways in that flags add.
        caller: For a config on stdio, whose name and env file its servers get.

    Raises:
        ConfigError: The target cannot be loaded, or cannot be watched.
    """
    if target.kind == "config":
        from mcpbridge.gateway.gateway import open_gateway

        gateway = open_gateway(target.path, watch=watch, **upstreams)
        if "invocation_timeout" in upstreams and gateway.config.local:
            logger.warning(_UNTIMED)
        auth = [*auth, *(gateway.auth or ())] if over_http else []
        if not over_http:
            gateway.serve_one_user(caller)
        elif not auth:
            for name, entry in gateway.config.enabled.items():
                if entry.per_caller or entry.taken_from_callers:
                    logger.warning("[%s] It is not offered, since it is per caller, and no auth says who calls.", name)
        server = ToolServer(gateway.tools, middlewares=gateway.middlewares, auth=auth or None, tasks=gateway.tasks)
        server.is_gateway = True
        return server, gateway.listening_at
    if target.is_python:
        if watch:
            from mcpbridge.gateway.python.watched import WatchedTools

            server = WatchedTools(partial(_python_server, target, upstreams)).front
        else:
            server = _python_server(target, upstreams)
        if auth:
            had_auth = server.has_auth
            server.add_auth(auth)
            if had_auth:
                logger.warning("The flags admit callers besides those whom the server's own auth admits.")
        return server, str
    if watch:
        raise ConfigError("--watch is for a config file, a Python file or a module.")
    from mcpbridge.gateway.targets import load_toolset

    tools = load_toolset(target, safe_names=True, **with_default_timeout(upstreams))
    server = ToolServer(tools, auth=auth or None)
    server.is_gateway = True
    return server, str


def _python_server(target: Target, options: dict[str, Any]) -> ToolServer:
    """The target's own ToolServer, or one for its tools. `options` are for another library's server."""
    contents = read_python(target.path if target.kind == "file" else target.location, target.name, **options)
    if seconds := options.get("invocation_timeout"):
        members = [contents] if isinstance(contents, ToolServer) else contents.members
        if any(getattr(each, "invocation_timeout", None) != seconds for each in members):
            logger.warning(_UNTIMED)
    if isinstance(contents, ToolServer):
        return contents
    names = [server.name for server in contents.wrapped_servers()]  # another library's server keeps its name
    return ToolServer(contents, name=names[0]) if len(names) == 1 else ToolServer(contents)
