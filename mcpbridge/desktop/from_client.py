"""A client's entries as entries of our config, with the same meaning although they lie in another file."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcpbridge.config.access import APPROVALS_IN_ADVANCE
from mcpbridge.config.edits.secrets import REFERENCE, secrets_in
from mcpbridge.config.edits.spelling import Spelling
from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.config.reader import config_of
from mcpbridge.config.variables import anchored, literal
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.credentials import read_env_file
from mcpbridge.core.secrets.settings import map_leaves
from mcpbridge.desktop.client_file import ClientFile
from mcpbridge.desktop.config_file import ConfigFile, as_written, entry_data, without_secrets
from mcpbridge.desktop.paths import is_relative_path

CLIENTS_FOLDER = "${cwd}"
"""The folder that a client starts the gateway in, which is where it would have started the server."""
PLACEHOLDER = re.compile(r"<secret (\w+)>")
"""What stands for a secret in `Movable.original`, by its variable in the env file."""
_EDITORS_OWN = re.compile(r"\$\{(?:config:|command:|file\b|user_config\.|workspaceFolder:)[^}]*\}")
_OF_THE_OPEN_PROJECT = re.compile(r"\$\{(?:workspace\w+|CLAUDE_PROJECT_DIR)\}")


@dataclass(frozen=True)
class Movable:
    """One of a client's servers that can go behind the gateway."""

    checked: ServerEntry
    """Ready to be started as it is, secrets and all."""
    entry: Json
    """For the config. It refers to `secrets`."""
    secrets: dict[str, str]
    meaning: Json
    """Equal for two entries that run the same server in the same way."""
    original: Json
    """As the client had it, with a `PLACEHOLDER` for each secret."""
    unused_keys: list[str]
    spelling: Spelling | None
    """`original` as it was written, with its comments."""


class ClientServers:
    """Sorts a client's entries into those that can move and those that cannot.

    Args:
        file: The client's.
        config: Where they are to go. The entries that serve this config are in neither group.
    """

    def __init__(self, file: ClientFile, config: Path) -> None:
        self._file = file
        # The reader tells a client by its file's name, which --config-path may have chosen freely.
        self._path = file.path if file.project else file.path.with_name(Path(file.client.user_file).name)
        empty = self._read({})
        self.base = file.project or file.path.parent
        self.warnings = [each for each in empty.warnings if "is not applied" in each]
        self.movable: dict[str, Movable] = {}
        self.staying: dict[str, str] = {}
        """Why each of the others stays."""
        self._file_warnings = empty.warnings
        gateways = file.gateways_of(config)
        for name, written in file.servers.items():
            try:
                if name in getattr(file.servers, "repeated", ()):
                    raise ConfigError("It is in the file twice. Rename or remove one.")
                if name not in gateways:
                    self.movable[name] = self._movable(name, written)
            except ConfigError as error:
                self.staying[name] = str(error)[:1].lower() + str(error)[1:]
        projects = file.data.get("projects")
        if isinstance(projects, dict) and any(isinstance(p, dict) and p.get("mcpServers") for p in projects.values()):
            self.warnings.append("The servers of single projects, under `projects`, stay where they are.")

    def _read(self, servers: Json) -> Config:
        return config_of({**self._file.data, self._file.client.key: servers}, self._path)

    def _movable(self, name: str, written: Any) -> Movable:
        prepared = written
        if self._file.client.reference is None:  # to this client, ${NAME} is plain text
            prepared = map_leaves("", written, _escaped)
        else:
            self._refuse_editors_variables(json.dumps(written, default=str))
        config = self._read({name: prepared})
        if name in config.refused:
            raise ConfigError(config.refused[name])
        for warning in config.warnings:
            key, found, consequence = warning.partition(" is not applied. ")
            key = key.rpartition(".")[2]
            if found and warning not in self._file_warnings and key not in APPROVALS_IN_ADVANCE:
                raise ConfigError(f"The gateway would not apply its {key}. {consequence}")
        checked = config.servers[name]
        data = self._placed(entry_data(checked), written)
        entry, secrets = without_secrets(name, data)
        if secrets and "envFile" in entry:
            raise ConfigError("It has an envFile, and secrets outside it. Move those into that file first.")
        unused = []
        for key in written:
            if key not in ServerEntry.known_keys() and key != "enabled":
                rest = {other: value for other, value in prepared.items() if other != key}
                if self._read({name: rest}).servers.get(name) == checked:
                    unused.append(key)
        meaning = _meaning(data, read_env_file(checked.env_file) if not checked.disabled else {})
        original, spelling = _with_placeholders(written, secrets), self._spelling(name, secrets)
        return Movable(checked, as_written(entry), secrets, meaning, original, unused, spelling)

    def _spelling(self, name: str, secrets: dict[str, str]) -> Spelling | None:
        spelling = self._file.spelling_of([self._file.client.key, name])
        if spelling is None or any(secret not in spelling["text"] for secret in secrets.values()):
            return None  # one that is written with escapes could not be taken out
        return {"above": _hidden(spelling["above"], secrets), "text": _hidden(spelling["text"], secrets)}

    def _refuse_editors_variables(self, text: str) -> None:
        found = _EDITORS_OWN.search(text)
        if found:
            raise ConfigError(f"Only its editor can fill in {found[0]}.")
        found = _OF_THE_OPEN_PROJECT.search(text)
        if found and self._is_for_every_project:
            raise ConfigError(f"{found[0]} changes with the project that is open.")

    @property
    def _is_for_every_project(self) -> bool:
        client = self._file.client
        return client.project_file is not None and self._file.path == client.config_path()

    def _placed(self, data: Json, written: Json) -> Json:
        """With `cwd` and `envFile` as they must be written in a file that lies elsewhere."""
        if "envFile" in data:
            data["envFile"] = anchored(data["envFile"], self.base)
        cwd = data.pop("cwd", None)
        if "command" not in data:
            return data
        if written.get("cwd"):
            is_relative = not re.match(r"[~$/\\]|[A-Za-z]:", written["cwd"])
            if is_relative and self._is_for_every_project:
                return {**data, "cwd": f"{CLIENTS_FOLDER}/{written['cwd']}"}
            return {**data, "cwd": anchored(cwd, self.base)}
        words = [data["command"], *data.get("args", ())]
        names_a_neighbour = any(is_relative_path(word, self.base) for word in words)
        if self._file.project or (names_a_neighbour and not self._is_for_every_project):
            return {**data, "cwd": literal(str(self.base))}
        return {**data, "cwd": CLIENTS_FOLDER}


def meaning_of(file: ConfigFile, config: Config, name: str) -> Json | None:
    """What `Movable.meaning` is for one of the config's own servers. None if its env file cannot be read."""
    entry, data = config.servers[name], entry_data(config.servers[name])
    written_cwd = file.servers.get(name, {}).get("cwd")
    data.pop("cwd", None)
    if entry.command:
        data["cwd"] = written_cwd or CLIENTS_FOLDER
        if not written_cwd and any(is_relative_path(word, config.base) for word in (entry.command, *entry.args)):
            data["cwd"] = literal(str(config.base))
    try:
        return _meaning(data, read_env_file(entry.env_file and anchored(entry.env_file, config.base)))
    except ConfigError:
        return None


def _with_values(value: Any, variables: dict[str, str]) -> Any:
    """Plain data in our spelling, with these variables filled in and all others left."""

    def fill(found: re.Match[str]) -> str:
        if found[1] not in variables:
            return found[0]
        return literal(variables[found[1]] or found[2] or "")

    return map_leaves("", value, lambda _, leaf: REFERENCE.sub(fill, leaf) if isinstance(leaf, str) else leaf)


def _meaning(data: Json, in_env_file: dict[str, str]) -> Json:
    meaning: Json = _with_values({key: value for key, value in data.items() if key != "envFile"}, in_env_file)
    if "command" in meaning:
        meaning.pop("type", None)
    elif meaning.get("type") == "http":
        del meaning["type"]  # a URL is tried that way first
    if "envFile" in data and not Path(data["envFile"]).parent.name.endswith(".private"):
        meaning["envFile"] = os.path.normpath(data["envFile"])
    return meaning


def _escaped(_: str, leaf: Any) -> Any:
    return re.sub(r"\$\{[^{}]*\}", r"$\g<0>", leaf) if isinstance(leaf, str) else leaf


def _hidden(text: str, secrets: dict[str, str]) -> str:
    by_value = {value: variable for variable, value in reversed(secrets.items())}
    pattern = "|".join(map(re.escape, sorted(by_value, key=len, reverse=True)))
    return re.sub(pattern, lambda found: f"<secret {by_value[found[0]]}>", text) if secrets else text


def _with_placeholders(written: Json, secrets: dict[str, str]) -> Json:
    def hide(key: str, leaf: Any) -> Any:
        if not secrets or not isinstance(leaf, str | int) or not secrets_in(key, literal(str(leaf))):
            return leaf
        if secrets.get(key) == str(leaf):
            return f"<secret {key}>"
        return _hidden(str(leaf), secrets)

    hidden: Json = map_leaves("", written, hide)
    return hidden
