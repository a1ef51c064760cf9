"""Each client's way of writing a variable, turned into `${NAME}`. Nothing is looked up until a server starts."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.credentials import expand, read_env_file

_WRITTEN = re.compile(r"\$(?:\$?\{([^{}]*)\}|([A-Za-z_]\w*))", re.ASCII)
_OURS = re.compile(r"\$\{[A-Za-z_]\w*(?::-[^}]*)?\}")
_EDITORS_OWN = re.compile(r"(config|command|file):.*")


@dataclass
class Variables:
    workspace: Path
    inputs: Mapping[str, Any]
    """The default, or None, of each of VS Code's inputs."""
    bare: bool
    """Whether `$NAME` is a variable, as in Gemini CLI. Anywhere else it may be part of a password."""
    warn: Callable[[str], object]

    def translated(self, value: Any, place: str) -> Any:
        if isinstance(value, dict):
            return {key: self.translated(item, f"{place}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [self.translated(item, place) for item in value]
        if not isinstance(value, str):
            return value
        if not self.bare and re.fullmatch(r"(Bearer )?\$[A-Z]+(_[A-Z]+)*", value):
            self.warn(f"{place} starts a word with $, and is passed on as it is. For a variable, write ${{NAME}}.")
        return _WRITTEN.sub(lambda found: self._reference(found, place), value)

    def _reference(self, found: re.Match[str], place: str) -> str:
        inside, bare_name = found.groups()
        if bare_name:
            return f"${{{bare_name}}}" if self.bare else found[0]
        if found[0].startswith("$$"):
            return found[0] if _OURS.fullmatch(found[0][1:]) else found[0][1:]
        if inside.startswith("env:") and _OURS.fullmatch(plain := f"${{{inside[4:]}}}"):
            return plain
        if inside.startswith("input:"):
            return self._input(inside.removeprefix("input:"), place)
        if _EDITORS_OWN.fullmatch(inside):
            self.warn(f"{place} has a ${{{inside.partition(':')[0]}:...}}, which only its editor can fill in.")
        known = self._predefined(inside)
        return found[0] if known is None else literal(known)

    def _predefined(self, name: str) -> str | None:
        if name == "userHome":
            return str(Path.home())
        return {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot"), str(self.workspace)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": self.workspace.name,
        }.get(name)

    def _input(self, name: str, place: str) -> str:
        variable = "MCPBRIDGE_INPUT_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
        default = self.inputs.get(name)
        if isinstance(default, str) and "}" not in default:
            return f"${{{variable}:-{default}}}"
        if variable not in os.environ:
            self.warn(f"{place} takes the input {name!r}, and nobody can be asked for it. Set {variable}.")
        return f"${{{variable}}}"


def literal(text: str) -> str:
    """`text`, written so that nothing in it is taken for a variable."""
    return _OURS.sub(lambda found: f"${found[0]}", text)


def anchored(path: str, base: Path, env_file: str | None = None) -> str:
    """A path that no longer depends on the working folder. Its variables stay references."""
    filled = os.sep  # with a variable unset, the server fails to start and names it
    with suppress(ConfigError):
        filled = expand(path, {**os.environ, **read_env_file(env_file)}) if "${" in path else path
    if filled.startswith(("~", os.sep)) or Path(filled).is_absolute():
        return path
    return f"{literal(str(base))}{os.sep}{path}"
