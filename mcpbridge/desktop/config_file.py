"""The config that keeps one's servers, and the private folder beside it that keeps their secrets."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mcpbridge.config.clients import base_folder, mapping_at
from mcpbridge.config.dialects import SERVER_SECTIONS
from mcpbridge.config.edits.file import EditedFile
from mcpbridge.config.edits.secrets import REFERENCE, Extraction, env_file_text, references_in, unused_name
from mcpbridge.config.models import Config, SourceEntry
from mcpbridge.config.reader import config_of
from mcpbridge.config.targets import parse_target
from mcpbridge.config.variables import literal
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.files import replace_file
from mcpbridge.core.secrets.settings import map_leaves
from mcpbridge.core.text import suggest
from mcpbridge.desktop.paths import absolute

_KEYS_WITH_SECRETS = ("args", "env", "url", "headers", "token", "auth", "fixed_arguments", "spec", "base_url")
_ORIGINALS = "imported.json"


def config_path_of(path: str | os.PathLike[str]) -> Path:
    """`path` from the root.

    Raises:
        ConfigError: It is not named like a config file.
    """
    kind = parse_target(path, commands=True).kind
    if kind == "openapi":
        raise ConfigError("That is an OpenAPI description, and no config. A config lists it under openapi.")
    if kind != "config":
        raise ConfigError("CONFIG must be a JSON, YAML or TOML file, such as servers.yaml.")
    return absolute(path)


def entry_data(entry: SourceEntry) -> Json:
    """What a config must say to mean `entry`, whichever client's spelling it came in."""
    data = entry.model_dump(by_alias=True, exclude_unset=True)
    if entry.auth is not None:
        data["auth"] = {"type": entry.auth.type, **entry.auth.model_dump(exclude_unset=True, exclude_none=True)}
    has_a_meaning: Json = {"invocation_timeout": None, "include": [], "tags": [], "methods": [], "prefix": ""}
    result = {}
    for key, value in data.items():
        if value or value == has_a_meaning.get(key, ...):
            result[key] = int(value) if isinstance(value, float) and value.is_integer() else value
    return result


def as_written(entry: Json) -> Json:
    """`entry`, with the text escaped that reading it again would take for a client's variable, such as `${env:X}`."""

    def escape(found: re.Match[str]) -> str:
        return found[0] if REFERENCE.fullmatch(found[0]) else f"${found[0]}"

    def escaped(_: str, leaf: Any) -> Any:
        return re.sub(r"\$\{[^{}]*\}", escape, leaf) if isinstance(leaf, str) else leaf

    settings = {key: entry[key] for key in ("command", *_KEYS_WITH_SECRETS) if key in entry}
    return {**entry, **map_leaves("", settings, escaped)}


def without_secrets(
    name: str, entry: Json, *, own_env_file: bool = True, taken: Iterable[str] = ()
) -> tuple[Json, dict[str, str]]:
    """An entry that refers to its secrets, and their values by variable.

    Args:
        name: The server's. New variables are named after it.
        entry: In our spelling.
        own_env_file: Whether no other server sees the variables, so that a secret in `env` can keep its name.
        taken: Variables that mean something else already.

    Raises:
        ConfigError: A secret cannot be told from the variables around it.
    """
    taken = [*taken, *(variable for variable, _ in references_in(entry))]
    extraction = Extraction(name, [*taken, *entry.get("env_vars", ())], entry.get("not_secret", ()))
    settings = {key: entry[key] for key in _KEYS_WITH_SECRETS if key in entry}
    if own_env_file and "env" in settings:
        settings["env"] = extraction.from_environment(settings["env"])
    return {**entry, **extraction.from_settings(settings)}, extraction.values


class ConfigFile(EditedFile):
    """One of our configs, open for editing.

    Args:
        path: As `config_path_of` gives it.
        must_exist: Whether a missing file is an error. Otherwise it is empty.

    Raises:
        ConfigError: The file cannot be understood.
    """

    def __init__(self, path: Path, *, must_exist: bool = True) -> None:
        if must_exist and not path.exists():
            neighbours = [each.name for each in path.parent.glob("*.*")]
            raise ConfigError(f"There is no file {path}.{suggest(path.name, neighbours)}")
        super().__init__(path)
        self.base = base_folder(path)
        self.private_folder = path.with_name(f"{path.stem}.private")
        self._private_files: dict[Path, str] = {}

    def read(self) -> Config:
        """What the file means, with the changes so far.

        Raises:
            ConfigError: It is broken.
        """
        return config_of(self.data, self.path)

    @property
    def servers(self) -> Json:
        """Its entries as they are written, by name."""
        return {name: entry for section in self._sections() for name, entry in self.data[section].items()}

    def place_of(self, name: str) -> list[str]:
        """The key path of that entry, or of where a new one goes."""
        sections = [section for section in self._sections() if name in self.data[section]]
        sections += [section for section in self.data if section in SERVER_SECTIONS]
        return [sections[0] if sections else "mcpServers", name]

    def require_server(self, name: str) -> None:
        """Raises ConfigError if there is no such entry."""
        if name not in self.servers and name in mapping_at(self.data, "openapi"):
            raise ConfigError(f"{name} is an API, which this command does not edit. See openapi in {self.path}.")
        if name not in self.servers:
            hint = suggest(name, self.servers) or f" It has: {', '.join(self.servers) or 'none'}."
            raise ConfigError(f"{self.path} has no server named {name!r}.{hint}")

    def set_server(self, name: str, entry: Json, secrets: dict[str, str]) -> None:
        """Add or replace an entry. Its secrets get an env file that no other server sees.

        Raises:
            ConfigError: The file cannot hold it.
        """
        if secrets:
            env_file = self._new_env_file(name, env_file_text(secrets))
            entry = {**entry, "envFile": literal(env_file.relative_to(self.base).as_posix())}
        self.set(self.place_of(name), entry)

    @property
    def new_env_files(self) -> list[Path]:
        """The env files that `save` writes."""
        return [path for path in self._private_files if path.suffix == ".env"]

    def originals(self) -> Json:
        """What imports have noted for `eject`: by client's file and by server, the entry as the client had it.

        Raises:
            ConfigError: The notes cannot be read.
        """
        path = self.private_folder / _ORIGINALS
        try:
            noted: Any = json.loads(path.read_bytes()) if path.exists() else {"version": 1, "files": {}}
            if noted["version"] == 1:
                return dict(noted["files"])
        except (OSError, ValueError, LookupError, TypeError):
            pass
        raise ConfigError(f"Cannot read {path}. Restore it, or delete it and lose the clients' own keys that it kept.")

    def set_originals(self, files: Json) -> None:
        """Replace what `originals` gives."""
        text = json.dumps({"version": 1, "files": files}, indent=2, default=str)
        self._private_files[self.private_folder / _ORIGINALS] = text + "\n"

    def save(self, *, backup: bool) -> Path | None:
        """As `EditedFile.save`. The env files come first, so that the config never names one that is missing."""
        if self.is_changed:
            self.require_writable()
        created = [path for path in self._private_files if not path.exists()]
        try:
            self._save_private_files()
            return super().save(backup=backup)
        except ConfigError:
            for path in filter(Path.exists, created):
                path.unlink()
            raise

    def _save_private_files(self) -> None:
        try:
            if self._private_files and not self.private_folder.is_dir():
                self.private_folder.mkdir(0o700)
            for path, text in self._private_files.items():
                if not path.with_name(".gitignore").exists():
                    replace_file(path.with_name(".gitignore"), b"*\n")
                replace_file(path, text.encode(), private=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot write in {self.private_folder}: {error.strerror}. No server was moved."
            ) from None

    def _new_env_file(self, name: str, text: str) -> Path:
        """Never one that is there already: it may hold the only copy of another secret."""
        taken = [path.stem for path in (*self._private_files, *self.private_folder.glob("*.env"))]
        stem = unused_name(re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:80] or "server", taken, "-")
        path = self.private_folder / f"{stem}.env"
        self._private_files[path] = text
        return path

    def _sections(self) -> list[Any]:
        return [key for key, value in self.data.items() if key in SERVER_SECTIONS and isinstance(value, dict)]
