"""What every command and `load_toolset` take: a Python file or module, a config file or a URL."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.system import split_command
from mcpbridge.gateway.python_files import load_python
from mcpbridge.tools.toolset import Toolset

_CONFIG_SUFFIXES = (".json", ".jsonc", ".json5", ".yaml", ".yml", ".toml")
_KINDS = (
    "A target is a Python file (tools.py, tools.py:name), package.module:name, "
    f"a config file ({', '.join(_CONFIG_SUFFIXES)}) or a URL."
)
_PYTHON_FILE = re.compile(r"(?s)(.+\.py)(?::(\w+))?")
_MODULE = re.compile(r"([^\W\d][\w.]*):(\w+)")


@dataclass(frozen=True)
class Target:
    kind: Literal["file", "module", "config", "url", "command"]
    location: str
    name: str | None = None
    """Which object of a file or module."""

    @property
    def path(self) -> Path:
        return Path(self.location).expanduser()


def parse_target(target: str | os.PathLike[str], *, commands: bool = False) -> Target:
    """A command line is tried last, and only with `commands`: a mistyped file name must never be run."""
    text = os.fspath(target)
    if re.match(r"(?i)https?://", text):
        return Target("url", text)
    python = _PYTHON_FILE.fullmatch(text)
    location = python[1] if python else text
    # "python server.py" ends like a file. It is a command if no such file exists and its first word can be run.
    if not (commands and " " in location and not os.path.exists(location) and _starts_with_program(text)):  # noqa: PTH110
        if python:
            return Target("file", location, python[2])
        if text.lower().endswith(_CONFIG_SUFFIXES):
            return Target("config", text)
        if module := _MODULE.fullmatch(text):
            return Target("module", module[1], module[2])
    if not commands or not text.strip():
        raise ConfigError(_KINDS)
    return Target("command", text)


def load_toolset(target: str | os.PathLike[str] | Target, **options: Any) -> Toolset:
    """The tools of a Python file or module, a config file or a URL. Nothing connects until they are used.

    `options` are `MCPToolset`'s, for a URL or for each server of a config that does not set them itself.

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
        if os.path.isdir(target.location) and not _starts_with_program(target.location):  # noqa: PTH112 - it may be long
            raise ConfigError(f"{target.location!r} is a folder. {_KINDS}")
        command, *arguments = _words(target.location)
        return MCPToolset(StdioServerInfo(command, arguments), **options)
    if re.search(r"/sse/?(\?|$)", target.location):
        return MCPToolset(SSEServerInfo(target.location), **options)
    return MCPToolset(StreamableHttpServerInfo(target.location, sse_fallback=True), **options)


def _words(command_line: str) -> list[str]:
    try:
        return split_command(command_line)
    except ValueError as error:
        raise ConfigError(f"The command line cannot be read: {str(error).lower()}.") from None


def _starts_with_program(text: str) -> bool:
    from shutil import which

    try:
        return which(_words(text)[0]) is not None
    except (ConfigError, IndexError):
        return False
