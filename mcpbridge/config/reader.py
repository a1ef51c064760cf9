"""From a file to a checked `Config`."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from mcpbridge.config import dialects, models
from mcpbridge.config.documents import Repeating, read_document
from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.config.recursion import ITSELF, starts_gateway
from mcpbridge.config.variables import Variables, anchored
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import printable, shorten, suggest

ModelT = TypeVar("ModelT", bound=BaseModel)
_OUR_SECTIONS = ("local", "pipelines", "middleware", "auth")
_WITH_VARIABLES = ("command", "args", "env", "envFile", "cwd", "url", "headers", "token", "auth", "fixed_arguments")
_WANTED = {
    "list_type": "must be a list",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
    "string_type": "must be text",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "missing": "is missing",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
}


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
        config = _validated(Config, ours, "", {})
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
        self._warn_of_misspellings(f"{place}.", data, _keys(ServerEntry), dialects.CLIENTS_OWN_KEYS)
        data |= {key: self.variables.translated(data[key], f"{place}.{key}") for key in _WITH_VARIABLES if key in data}
        entry = _validated(ServerEntry, data, place, spelled)
        if entry.disabled:
            return entry
        _check_endpoint(entry, place, data)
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
                    self.warnings.append(f"{at}{_shown(key)} is ignored. Did you mean {folded[near]!r}?")


def _check_endpoint(entry: ServerEntry, place: str, keys: Iterable[str]) -> None:
    wanted = "command" if entry.type == "stdio" else "url" if entry.type else None
    given = [key for key in ("command", "url") if getattr(entry, key) and wanted in (None, key)]
    if not given:
        near = [key for each in ("command", "url") for key in difflib.get_close_matches(each, list(keys), 1, 0.65)]
        hint = "".join(f" Is {_shown(key)!r} misspelled?" for key in near if key not in ("command", "url"))
        raise ConfigError(f"{place} needs a {wanted or 'command or a url'}.{hint}")
    if len(given) == 2:
        raise ConfigError(f"{place} has both a command and a url. Keep one, or give its type.")
    if given == ["url"] and not re.match(r"(?i)https?://|\$\{", entry.url or ""):
        raise ConfigError(f"{place}.url must start with http:// or https://.")
    if any("=" in name or not name for name in entry.env):
        raise ConfigError(f"{place}.env must map each variable's name to its value, as in NAME: value.")


def _refuse_repeats(value: Any, place: str) -> None:
    if isinstance(value, Repeating):
        raise ConfigError(f"{place}.{_shown(value.repeated[0])} is there twice. Rename or remove one.")
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_repeats(item, place + _step(key))


def _validated(model: type[ModelT], data: Json, place: str, spelled: Mapping[str, str]) -> ModelT:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        # A misspelled key explains a missing one, so it comes first.
        faults = sorted(invalid.errors(include_input=False), key=lambda fault: fault["type"] != "extra_forbidden")
    first, *rest = faults[0]["loc"] or ("",)
    where = (place + "".join(map(_step, [spelled.get(str(first), first), *rest]))).strip(".")
    kind, message = faults[0]["type"], faults[0]["msg"]
    if kind == "extra_forbidden":
        known = _keys(_model_at(faults[0]["loc"]))
        hint = suggest(str(rest[-1]), known) or f" The keys here are {', '.join(known)}."
        raise ConfigError(f"{where} is not a known key.{hint}")
    problem = _WANTED.get(kind) or re.sub(r"^(Input should|Value error, it must)", "must", message)
    raise ConfigError(f"{where}{' ' if problem.startswith(('must', 'is ')) else ': '}{problem}.")


def _model_at(location: tuple[int | str, ...]) -> type[BaseModel]:
    """The model that holds the key at `location`. Only those of the middleware refuse unknown keys."""
    if len(location) == 3:
        return models.MiddlewareSpec
    options: Any = models.MiddlewareSpec.model_fields[str(location[2])].annotation
    return options.__args__[0]  # type: ignore[no-any-return]


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _step(key: int | str) -> str:
    return f"[{key}]" if isinstance(key, int) else f".{_shown(key)}"


def _shown(key: str) -> str:
    """With a colon or a space forgotten, a secret becomes part of its key."""
    return re.sub(r"(?s)([=:]).+", r"\1...", shorten(key, 80))
