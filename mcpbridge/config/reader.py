"""From a file to a checked `Config`."""

import difflib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from mcpbridge.config import dialects
from mcpbridge.config.documents import Repeating, read_document
from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.config.recursion import ITSELF, starts_gateway
from mcpbridge.config.variables import Variables, anchored
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.schema.sections import key_path, shown_key, validated
from mcpbridge.core.text import printable, shorten

_OUR_SECTIONS = ("local", "pipelines", "middleware", "auth")
_WITH_VARIABLES = ("command", "args", "env", "envFile", "cwd", "url", "headers", "token", "auth", "fixed_arguments")


def read_config(path: str | os.PathLike[str]) -> Config:
    """Our own file or a desktop client's. Nothing is imported or started, and no variable is filled in.

    Raises:
        ConfigError: The file is broken. The error gives the line or the key path, and no value.
    """
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 - a link's own folder counts
    return config_of(read_document(path), path)


def config_of(document: Json, path: Path) -> Config:
    try:
        return _Reader(document, path).read()
    except ConfigError as error:
        raise ConfigError(printable(f"{path}: {error}")) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None


class _Reader:
    def __init__(self, document: Json, path: Path) -> None:
        self.document, self.path, self.base = document, path, dialects.base_folder(path)
        self.warnings: list[str] = []
        self.refused: dict[str, str] = {}
        bare = dialects.is_gemini(path, document)
        self.variables = Variables(self.base, dialects.input_defaults(document), bare, self.warnings.append)

    def read(self) -> Config:
        document = self.document
        sections = (*_OUR_SECTIONS, *dialects.SERVER_SECTIONS, "middlewares")
        for key in document.repeated if isinstance(document, Repeating) else ():
            if key in sections:
                raise ConfigError(f"{key} is there twice. Merge the two.")
        self._warn_of_misspellings("", document, sections, harmless=("mcp", "locale", "author", "oauth"))
        ours = {key: document[key] for key in _OUR_SECTIONS if key in document}
        if "middlewares" in document:  # as in Python; a mere warning would let calls run without their approval
            if "middleware" in ours:
                raise ConfigError("it has both middleware and middlewares. Keep one.")
            ours["middleware"] = document["middlewares"]
        for key, value in ours.items():
            _refuse_repeats(value, key)
        if "auth" in ours:
            ours["auth"] = self.variables.translated(ours["auth"], "auth")
        if any(dialects.server_sections(document)):
            ours["mcpServers"] = self._servers()
        config = validated(Config, ours, "", {})
        warnings = [printable(each) for each in dict.fromkeys(self.warnings)]
        found = {"path": self.path, "base": self.base, "warnings": warnings, "refused": self.refused}
        found["other_sections"] = {key: value for key, value in document.items() if key not in sections}
        return config.model_copy(update=found)

    def _servers(self) -> dict[str, ServerEntry]:
        servers: dict[str, ServerEntry] = {}
        places: dict[str, str] = {}
        for section, entries in dialects.server_sections(self.document):
            if not isinstance(entries, dict | None):
                raise ConfigError(f"{section} must be a mapping of names to servers.")
            _refuse_repeats(entries, section)
            for name, written in (entries or {}).items():
                place = f"{section}.{shorten(name, 80)}"
                if not name.strip():
                    raise ConfigError(f"{section} has an entry without a name.")
                if name in places:
                    raise ConfigError(f"{places[name]} and {place} have one name. Rename or remove one.")
                places[name] = place
                try:
                    servers[name] = self._server(name, written, place)
                except dialects.Unservable as reason:
                    self.refused[name] = str(reason)
                    self.warnings.append(f"{place} is not served: {reason}")
        return servers

    def _server(self, name: str, written: Any, place: str) -> ServerEntry:
        if not isinstance(written, dict):
            raise ConfigError(f"{place} must be a mapping with a command or a url.")
        data, spelled = dialects.in_our_spelling(written, place)
        if dialects.is_switched_off(name, self.document):
            data["disabled"] = True
        self._warn_of_misspellings(f"{place}.", data, ServerEntry.known_keys(), dialects.CLIENTS_OWN_KEYS)
        data |= {key: self.variables.translated(data[key], f"{place}.{key}") for key in _WITH_VARIABLES if key in data}
        entry = validated(ServerEntry, {**data, "auth": None}, place, spelled)
        if entry.disabled:
            return entry
        _check_endpoint(entry, place, data)
        if entry.type in ("http", "sse") or not entry.command:
            entry = validated(ServerEntry, data, place, spelled)
        env_file = entry.env_file and anchored(entry.env_file, self.base)
        entry = entry.model_copy(update={"env_file": env_file, "cwd": anchored(entry.cwd or ".", self.base, env_file)})
        if starts_gateway(entry, self.path):
            raise dialects.Unservable(ITSELF)
        return entry

    def _warn_of_misspellings(self, at: str, given: Json, known: Collection[str], harmless: Collection[str]) -> None:
        folded = {key.lower(): key for key in known}
        for key in given:
            if key not in known and key not in harmless:
                for near in difflib.get_close_matches(key[:64].lower(), folded, n=1, cutoff=0.75):
                    self.warnings.append(f"{at}{shown_key(key)} is ignored. Did you mean {folded[near]!r}?")


def _check_endpoint(entry: ServerEntry, place: str, keys: Iterable[str]) -> None:
    wanted = "command" if entry.type == "stdio" else "url" if entry.type else None
    given = [key for key in ("command", "url") if getattr(entry, key) and wanted in (None, key)]
    if not given:
        near = [key for each in ("command", "url") for key in difflib.get_close_matches(each, list(keys), 1, 0.65)]
        hint = "".join(f" Is {shown_key(key)!r} misspelled?" for key in near if key not in ("command", "url"))
        raise ConfigError(f"{place} needs a {wanted or 'command or a url'}.{hint}")
    if len(given) == 2:
        raise ConfigError(f"{place} has both a command and a url. Keep one, or give its type.")
    if given == ["url"] and not re.match(r"(?i)https?://|\$\{", entry.url or ""):
        raise ConfigError(f"{place}.url must start with http:// or https://.")
    if any("=" in name or not name for name in entry.env):
        raise ConfigError(f"{place}.env must map each variable's name to its value, as in NAME: value.")


def _refuse_repeats(value: Any, place: str) -> None:
    if isinstance(value, Repeating):
        raise ConfigError(f"{place}.{shown_key(value.repeated[0])} is there twice. Rename or remove one.")
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_repeats(item, key_path(place, key))
