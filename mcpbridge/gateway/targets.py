"""A target as a Toolset."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack, cast

from mcpbridge.client.options import ToolsetOptions
from mcpbridge.config.targets import TARGET_KINDS, Target, command_words, parse_target, starts_with_program
from mcpbridge.config.variables import literal
from mcpbridge.core.adapters import derives_from
from mcpbridge.core.errors import ConfigError
from mcpbridge.gateway.python.contents import load_python
from mcpbridge.tools.toolset import Toolset

if TYPE_CHECKING:
    from mcpbridge.server.server import ToolServer


def load_toolset(
    target: "str | os.PathLike[str] | ModuleType | ToolServer | Target", **options: Unpack[ToolsetOptions]
) -> Toolset:
    """The tools of a Python file or module, a config, an OpenAPI description or a URL. Nothing connects yet.

    Args:
        target: `tools.py` or `package.module`, each perhaps with `:name`; a module; a ToolServer; a config file's path;
            a description's path or URL; or an MCP server's URL.
        invocation_timeout: As for `MCPToolset`. Without it, a call to a config's server ends only after ten minutes
            with no result and no progress.
        options: As for `MCPToolset`. They apply to a URL, to another library's server, and to each server of a config
            that does not set them itself. A description takes the options of `OpenAPIToolset`.

    Raises:
        ConfigError: The target is missing, fails to import or parse, or holds no tools.
    """
    if isinstance(target, ModuleType):
        return load_python(target, **options)
    if derives_from(type(target), "mcpbridge", "ToolServer"):  # by name, since the server is slow to import
        from mcpbridge.gateway.python.server_toolset import ServerToolset

        return ServerToolset(cast("ToolServer", target))
    target = target if isinstance(target, Target) else parse_target(cast(str, target))
    if target.is_python:
        return load_python(target.path if target.kind == "file" else target.location, target.name, **options)
    if target.kind == "config":
        from mcpbridge.gateway.config_toolset import load_config

        return load_config(target.path, **options)
    if target.kind == "openapi":
        return _load_api(target, options)
    from mcpbridge.client.endpoints import StdioServerInfo
    from mcpbridge.client.toolset import MCPToolset

    if target.kind == "command":
        if os.path.isdir(target.location) and not starts_with_program(target.location):  # noqa: PTH112 - it may be long
            raise ConfigError(f"{target.location!r} is a folder. {TARGET_KINDS}")
        command, *arguments = command_words(target.location)
        return MCPToolset(StdioServerInfo(command, arguments), **options)
    return MCPToolset(target.location, **target.credentials, **options)


def _load_api(target: Target, options: Mapping[str, Any]) -> Toolset:
    from mcpbridge.openapi.toolset import OpenAPIToolset

    given = {**target.credentials, **options}
    if target.is_remote:
        return OpenAPIToolset(target.location, **given)
    path = target.path.absolute()
    if os.path.lexists(f"{path}.lock"):
        given.setdefault("lock", f"{path}.lock")
    return OpenAPIToolset(literal(str(path)), **given)
