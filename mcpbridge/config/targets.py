"""What every command and `load_toolset` take: a Python file or module, a config file or a URL."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.system import find_program, split_command

_CONFIG_SUFFIXES = (".json", ".jsonc", ".json5", ".yaml", ".yml", ".toml")
TARGET_KINDS = (
    "A target is a Python file (tools.py, tools.py:name), package.module:name, "
    f"a config file ({', '.join(_CONFIG_SUFFIXES)}) or a URL."
)
_PYTHON_FILE = re.compile(r"(?s)(.+\.py)(?::(\w+))?")
_MODULE = re.compile(r"([^\W\d][\w.]*):(\w+)")


@dataclass(frozen=True)
class Target:
    """A target, told apart by its form. Nothing has been opened."""

    kind: Literal["file", "module", "config", "url", "command"]
    location: str
    name: str | None = None
    """Which object of a file or module."""

    @property
    def path(self) -> Path:
        return Path(self.location).expanduser()


def parse_target(target: str | os.PathLike[str], *, commands: bool = False) -> Target:
    """A command line is tried last, and only with `commands`: a mistyped file name must never be run.

    Args:
        target: As the user wrote it.
        commands: Whether it may be a command line.

    Raises:
        ConfigError: It has none of the forms.
    """
    text = os.fspath(target)
    if re.match(r"(?i)https?://", text):
        return Target("url", text)
    python = _PYTHON_FILE.fullmatch(text)
    location = python[1] if python else text
    # "python server.py" ends like a file. It is a command if no such file exists and its first word can be run.
    if not (commands and " " in location and not os.path.exists(location) and starts_with_program(text)):  # noqa: PTH110
        if python:
            return Target("file", location, python[2])
        if text.lower().endswith(_CONFIG_SUFFIXES):
            return Target("config", text)
        module = _MODULE.fullmatch(text)
        if module:
            return Target("module", module[1], module[2])
    if not commands or not text.strip():
        raise ConfigError(TARGET_KINDS)
    return Target("command", text)


def command_words(command_line: str) -> list[str]:
    """The program and its arguments. Raises ConfigError for a quote that is not closed."""
    try:
        return split_command(command_line)
    except ValueError as error:
        raise ConfigError(f"The command line cannot be read: {str(error).lower()}.") from None


def starts_with_program(text: str) -> bool:
    """Whether the first word is a program that can be run."""
    try:
        return find_program(command_words(text)[0]) is not None
    except (ConfigError, IndexError):
        return False
