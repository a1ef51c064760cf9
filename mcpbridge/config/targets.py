"""What every command and `load_toolset` take: a Python file or module, a config file, a description or a URL."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from mcpbridge.config.descriptions import URL_MARK, is_description_file, is_description_url
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.system import find_program, split_command
from mcpbridge.core.secrets.credentials import looks_generated

_CONFIG_SUFFIXES = (".json", ".jsonc", ".json5", ".yaml", ".yml", ".toml")
TARGET_KINDS = (
    "A target is a Python file (tools.py, tools.py:name), a module (package.module, package.module:name), "
    f"a config file ({', '.join(_CONFIG_SUFFIXES)}), an OpenAPI description or a URL."
)
_URL = re.compile(r"(?i)https?://")
_PYTHON_FILE = re.compile(r"(?s)(.+\.py)(?::(\w+))?")
_MODULE = re.compile(r"([^\W\d][\w.]*)(?::(\w+))?")


@dataclass(frozen=True)
class Target:
    """A target, told apart by its form. Nothing has been parsed, imported or fetched."""

    kind: Literal["file", "module", "config", "openapi", "url", "command"]
    location: str
    name: str | None = None
    """Which object of a file or module."""
    credentials: Json = field(default_factory=dict, repr=False, compare=False)
    """The `headers` and `token` for a URL or a description, and the `base_url` for a description."""

    @property
    def is_python(self) -> bool:
        return self.kind in ("file", "module")

    @property
    def is_remote(self) -> bool:
        return self.kind in ("url", "openapi") and _URL.match(self.location) is not None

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
    if _URL.match(text):
        return Target("openapi" if is_description_url(text) else "url", text)
    if _URL.match(text.removeprefix(URL_MARK)):
        return Target("openapi", text.removeprefix(URL_MARK))
    python = _PYTHON_FILE.fullmatch(text)
    location = python[1] if python else text
    # "python server.py" ends like a file. It is a command if no such file exists and its first word can be run.
    if not (commands and " " in location and not os.path.exists(location) and starts_with_program(text)):  # noqa: PTH110
        if python:
            return Target("file", location, python[2])
        if text.lower().endswith(_CONFIG_SUFFIXES):
            is_description = is_description_file(Path(os.path.expanduser(text)))  # noqa: PTH111 - it may name no user
            return Target("openapi" if is_description else "config", text)
        module = _MODULE.fullmatch(text)
        if module and (module[2] or _is_module(text, commands=commands)):
            return Target("module", module[1], module[2])
    if not commands or not text.strip():
        raise ConfigError(TARGET_KINDS)
    return Target("command", text)


def _is_module(name: str, *, commands: bool) -> bool:
    """A bare name may as well be a program or a mistyped file, so it must be one that can be found. Nothing runs."""
    if not all(map(str.isidentifier, name.split("."))) or os.path.isfile(name) or (commands and find_program(name)):  # noqa: PTH113 - it may be long
        return False
    package = name.partition(".")[0]
    if package in sys.modules:
        return True
    spec = find_spec(package) or PathFinder.find_spec(package, [str(Path.cwd())])
    return spec is not None and (spec.origin is not None or "." in name)  # any folder passes for a package


def parse_credentials(headers: Sequence[str], token_variable: str | None) -> Json:
    """The `headers` and `token` of an endpoint, from `--header` and `--token-env`.

    Raises:
        ConfigError: One is malformed. The error does not quote it, since it may be a secret.
    """
    credentials: Json = {}
    for position, header in enumerate(headers, 1):
        parts = re.fullmatch(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([^\r\n]*)", header.strip(), re.ASCII)
        if parts is None:
            raise ConfigError(f"--header number {position} must be one line of the form 'Name: value'.")
        if parts[1].lower() in map(str.lower, credentials.get("headers", ())):
            raise ConfigError(f"--header has {parts[1]} twice. Join the values with a comma.")
        if token_variable is not None and parts[1].lower() == "authorization":
            raise ConfigError("--token-env sets the Authorization header. Give one of the two.")
        credentials.setdefault("headers", {})[parts[1]] = parts[2]
    if token_variable is not None:
        if not re.fullmatch(r"[A-Za-z_]\w*", token_variable) or looks_generated(token_variable):
            raise ConfigError("--token-env takes the name of the variable that holds the token, as in MCP_TOKEN.")
        credentials["token"] = f"${{{token_variable}}}"
    return credentials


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
