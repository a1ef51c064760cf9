"""A target as a Toolset."""

import os
import re
from typing import Unpack

from mcpbridge.client.options import ToolsetOptions
from mcpbridge.config.targets import TARGET_KINDS, Target, command_words, parse_target, starts_with_program
from mcpbridge.core.errors import ConfigError
from mcpbridge.gateway.python_files import load_python
from mcpbridge.tools.toolset import Toolset


def load_toolset(target: str | os.PathLike[str] | Target, **options: Unpack[ToolsetOptions]) -> Toolset:
    """The tools of a Python file or module, a config file or a URL. Nothing connects until they are used.

    Args:
        target: `tools.py`, `tools.py:name`, `package.module:name`, a config file's path or a URL.
        options: `MCPToolset`'s, for a URL or for each server of a config that does not set them itself.

    Raises:
        ConfigError: The target is missing, fails to import or parse, or holds no tools.
    """
    target = target if isinstance(target, Target) else parse_target(target)
    if target.kind in ("file", "module"):
        return load_python(target.path if target.kind == "file" else target.location, target.name)
    if target.kind == "config":
        from mcpbridge.gateway.config_toolset import load_config

        return load_config(target.path, **options)
    from mcpbridge.client.endpoints import SSEServerInfo, StdioServerInfo, StreamableHttpServerInfo
    from mcpbridge.client.toolset import MCPToolset

    if target.kind == "command":
        if os.path.isdir(target.location) and not starts_with_program(target.location):  # noqa: PTH112 - it may be long
            raise ConfigError(f"{target.location!r} is a folder. {TARGET_KINDS}")
        command, *arguments = command_words(target.location)
        return MCPToolset(StdioServerInfo(command, arguments), **options)
    if re.search(r"/sse/?(\?|$)", target.location):
        return MCPToolset(SSEServerInfo(target.location, **target.credentials), **options)
    return MCPToolset(StreamableHttpServerInfo(target.location, sse_fallback=True, **target.credentials), **options)
