"""Each client's way of writing a variable, turned into `${NAME}`. Nothing is looked up until a server starts."""

import os
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcpbridge.config.clients import CLAUDE_CODE, GEMINI, ClientRules
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.schema.sections import key_path
from mcpbridge.core.secrets.credentials import expand, read_env_file

_WRITTEN = re.compile(r"\$(?:\$?\{([^{}]*)\}|([A-Za-z_]\w*))", re.ASCII)
_OURS = re.compile(r"\$\{(?:(?:caller:)?[A-Za-z_]\w*|caller\.name)(?::-[^}]*)?\}")
_WITHOUT_DEFAULT = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)\}")
_WINDOWS_VARIABLE = re.compile(r"%([A-Za-z_]\w*)%", re.ASCII)
_EDITORS_OWN = re.compile(r"(config:|command:|file:|user_config\.).*")


@dataclass
class Variables:
    """The variables of one file."""

    workspace: Path
    inputs: Mapping[str, Any]
    """The default, or None, of each of VS Code's inputs."""
    bare: bool
    """Whether `$NAME` is a variable, as in Gemini CLI. Anywhere else it may be part of a password."""
    warn: Callable[[str], object]
    client: ClientRules | None = None
    platform: str = sys.platform

    def translated(self, value: Any, place: str) -> Any:
        """`value`, which stands at the key path `place`, with each variable in our spelling."""
        return _with_texts(value, place, self._translated_text)

    def translated_entry(self, entry: Json, place: str) -> Json:
        """The keys of an entry that may hold variables, with their client's rule for one that is not set."""
        if self.client is GEMINI and self.platform == "win32" and "env" in entry:
            entry = {**entry, "env": _with_texts(entry["env"], place, _without_percent_signs)}
        entry = {key: self.translated(value, f"{place}.{key}") for key, value in entry.items()}
        if self.client is GEMINI:
            return {key: _with_texts(value, f"{place}.{key}", self._empty_if_unset) for key, value in entry.items()}
        if self.client is not None and not self.client.fills_variables and "envFile" not in entry:
            return entry | self._left_to_the_server(entry, place, self.client)
        return entry

    def _empty_if_unset(self, text: str, place: str) -> str:
        for name in _WITHOUT_DEFAULT.findall(text):
            if name not in os.environ:
                self.warn(f"{place} takes the variable {name}, which is not set. As in Gemini CLI, it is empty.")
        return _WITHOUT_DEFAULT.sub(r"${\1:-}", text)

    def _left_to_the_server(self, entry: Json, place: str, client: ClientRules) -> Json:
        """Its client passes `${NAME}` on, and a shell or a server such as mcp-remote fills it in from `env`."""
        env = entry.get("env")
        own = {name for name, value in env.items() if "${" not in str(value)} if isinstance(env, dict) else set()

        def escaped(text: str, place: str) -> str:
            for name in dict.fromkeys(_WITHOUT_DEFAULT.findall(text)):
                if name in os.environ and name not in own:
                    continue
                if name not in own:
                    self.warn(f"{place} has ${{{name}}}, which is not set. As in {client.title}, it stays as it is.")
                text = re.sub(rf"(?<!\$)(?=\$\{{{name}\}})", "$", text)
            return text

        return {key: _with_texts(entry[key], f"{place}.{key}", escaped) for key in ("args", "env") if key in entry}

    def _translated_text(self, text: str, place: str) -> str:
        if not self.bare and re.fullmatch(r"(Bearer )?\$[A-Z]+(_[A-Z]+)*", text):
            self.warn(f"{place} starts a word with $, and is passed on as it is. For a variable, write ${{NAME}}.")
        return _WRITTEN.sub(lambda found: self._reference(found, place), text)

    def _reference(self, found: re.Match[str], place: str) -> str:
        written = found[0]
        inside, bare_name = found.groups()
        if bare_name:
            return f"${{{bare_name}}}" if self.bare else written
        if written.startswith("$$"):
            return written if _OURS.fullmatch(written[1:]) else written[1:]
        without_prefix = f"${{{inside.removeprefix('env:')}}}"
        if inside.startswith("env:") and _OURS.fullmatch(without_prefix):
            return without_prefix
        if inside.startswith("input:"):
            return self._input(inside.removeprefix("input:"), place)
        editors_own = _EDITORS_OWN.fullmatch(inside)
        if editors_own:
            self.warn(f"{place} has a ${{{editors_own[1]}...}}, which only its editor can fill in.")
        known = self._predefined(inside)
        return written if known is None else literal(known)

    def _predefined(self, name: str) -> str | None:
        if name == "cwd":
            return str(Path.cwd())
        if name == "userHome":
            return str(Path.home())
        if name in ("workspaceFolder", "workspaceRoot"):
            return str(self.workspace)
        if name == "workspaceFolderBasename":
            return self.workspace.name
        if name in ("pathSeparator", "/"):
            return os.sep
        is_claude_codes = self.client is CLAUDE_CODE and name in ("CLAUDE_PLUGIN_ROOT", "CLAUDE_PROJECT_DIR")
        if is_claude_codes and name not in os.environ:
            return str(self.workspace)
        return None

    def _input(self, name: str, place: str) -> str:
        variable = input_variable(name)
        default = self.inputs.get(name)
        if isinstance(default, str) and "}" not in default:
            return f"${{{variable}:-{default}}}"
        if variable not in os.environ:
            self.warn(f"{place} takes the input {name!r}, and nobody can be asked for it. Set {variable}.")
        return f"${{{variable}}}"


def _with_texts(value: Any, place: str, change: Callable[[str, str], str]) -> Any:
    """`value` with `change(text, key path)` in place of each text, at any depth."""
    if isinstance(value, dict):
        return {key: _with_texts(item, key_path(place, key), change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, place, change) for item in value]
    if isinstance(value, str):
        return change(value, place)
    return value


def _without_percent_signs(text: str, place: str) -> str:
    return _WINDOWS_VARIABLE.sub(r"${\1}", text)


def input_variable(name: str) -> str:
    """The variable that stands for one of VS Code's inputs."""
    return "MCPBRIDGE_INPUT_" + re.sub(r"[^A-Z0-9]", "_", name.upper())


def literal(text: str) -> str:
    """`text`, written so that nothing in it is taken for a variable."""
    return _OURS.sub(lambda found: f"${found[0]}", text)


def anchored(path: str, base: Path, env_file: str | None = None) -> str:
    """A path that no longer depends on the working folder. Its variables stay references."""
    filled = _filled_for_now(path, env_file)
    if filled.startswith(("~", os.sep)) or Path(filled).is_absolute():
        return path
    return f"{literal(str(base))}{os.sep}{path}"


def anchored_unless_url(place: str, base: Path, env_file: str | None) -> str:
    if re.match(r"(?i)https?://", _filled_for_now(place, env_file)):
        return place
    return anchored(place, base, env_file)


def _filled_for_now(text: str, env_file: str | None) -> str:
    start = re.split(r"(?<=[^$])\$\{caller[:.]", text)[0]  # which tells as much, and is the same for all callers
    with suppress(ConfigError):
        return expand(start, ChainMap(read_env_file(env_file), os.environ)) if "${" in start else start
    return os.sep  # with a variable unset, the server fails to start and names it
