"""From a file to a checked `Config`."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from mcpbridge.config import clients, dialects
from mcpbridge.config.access import FileAccess, Unservable, require_servable, unapplied_keys
from mcpbridge.config.auth import lacks_a_text
from mcpbridge.config.descriptions import is_description_file
from mcpbridge.config.documents import Repeating, read_document, swallowed_key
from mcpbridge.config.middleware import unknown_roles
from mcpbridge.config.models import ApiEntry, Config, ServerEntry, SourceEntry
from mcpbridge.config.recursion import ITSELF, starts_gateway
from mcpbridge.config.variables import Variables, anchored, anchored_unless_url, literal
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.schema.sections import key_path, shown_key, validated
from mcpbridge.core.secrets import personal
from mcpbridge.core.secrets.settings import taken_from_callers
from mcpbridge.core.text import printable, shorten
from mcpbridge.tasks.options import TaskOptions

_OUR_SECTIONS = ("local", "pipelines", "middleware", "auth")
_SECTIONS = (*_OUR_SECTIONS, *dialects.SERVER_SECTIONS, "openapi", "middlewares")
_CLIENTS_OWN_SECTIONS = ("mcp", "locale", "author", "oauth")
_WITH_VARIABLES = ("command", "args", "env", "envFile", "cwd", "url", "headers", "token", "auth", "fixed_arguments")
_APIS_WITH_VARIABLES = (*_WITH_VARIABLES, "spec", "base_url", "credentials", "server_variables")


def read_config(path: str | os.PathLike[str]) -> Config:
    """Our own file or a desktop client's. Nothing is imported or started, and no variable is filled in.

    Args:
        path: A JSON, YAML or TOML file. Its name and folder tell whether it is a client's, and which client's.
            An OpenAPI description stands for a config with that API alone.

    Raises:
        ConfigError: The file is broken. The error gives the line or the key path, and no value. In a client's
            file, a broken entry is listed in `refused` instead.
    """
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 - a link's own folder counts
    if is_description_file(path):
        return config_of({"openapi": {path.stem: {"spec": literal(str(path)), "prefix": ""}}}, path)
    return config_of(read_document(path), path)


def config_of(document: Json, path: Path) -> Config:
    """As `read_config`, for a file that has been parsed already.

    Args:
        document: The file's content.
        path: Where it lies, as an absolute path.

    Raises:
        ConfigError: As for `read_config`.
    """
    try:
        return _Reader(document, path).read()
    except ConfigError as error:
        raise ConfigError(printable(f"{path}: {error}{swallowed_key(document)}")) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None


def _has_our_task_keys(section: Any) -> bool:
    """An editor's settings may have `tasks` of their own."""
    return isinstance(section, dict) and any(each.name in section for each in fields(TaskOptions))


class _SignInMistake(ConfigError):
    """Costs only its entry in our own files too, since stored configs that have one must keep loading."""


class _Reader:
    def __init__(self, document: Json, path: Path) -> None:
        self.document, self.path, self.base = document, path, clients.base_folder(path)
        self.sections = dict(dialects.server_sections(document))
        may_be_a_plugins = clients.name_of(path) in (".mcp.json", "mcp.json")
        plugins_servers = dialects.top_level_servers(document) if may_be_a_plugins else {}
        if plugins_servers:
            self.sections = {"": plugins_servers}
            self.document = {key: value for key, value in document.items() if key not in plugins_servers}
        self.repeated = document.repeated if isinstance(document, Repeating) else []
        self.client = clients.client_of(path, self.document)
        self.warnings: list[str] = []
        self.refused: dict[str, str] = {}
        self.broken: list[str] = []
        self.access = FileAccess(self.document, path, self.client, self.warnings.append)
        bare = self.client is clients.GEMINI
        if self.client in (None, clients.UNKNOWN):
            bare = clients.resembles_gemini(path, document)
        inputs = dialects.input_defaults(document)
        self.variables = Variables(self.base, inputs, bare, self.warnings.append, self.client)

    def read(self) -> Config:
        ours = self._our_sections()
        if self.sections:
            ours["mcpServers"] = self._servers()
        if self.document.get("openapi") is not None:
            ours["openapi"] = self._apis(ours.get("mcpServers", {}))
        config = validated(Config, ours, "")
        self.warnings += unknown_roles(config.middleware, config.auth)
        found = {
            "path": self.path,
            "base": self.base,
            "is_clients_file": self.client is not None,
            "warnings": [printable(each) for each in dict.fromkeys(self.warnings)],
            "refused": self.refused,
            "broken": self.broken,
            "other_sections": {key: value for key, value in self.document.items() if key not in (*_SECTIONS, *ours)},
        }
        return config.model_copy(update=found)

    def _our_sections(self) -> Json:
        document = self.document
        for key in self.repeated:
            if key in _SECTIONS and key in document:
                raise ConfigError(f"{key} is there twice. Merge the two.")
        self._warn_of_misspellings("", document, _SECTIONS, _CLIENTS_OWN_SECTIONS)
        ours = {key: document[key] for key in _OUR_SECTIONS if key in document}
        if "middlewares" in document:  # as in Python; a mere warning would let calls run without their approval
            if "middleware" in ours:
                raise ConfigError("it has both middleware and middlewares. Keep one.")
            ours["middleware"] = document["middlewares"]
        if self.client is None and "search" in document:  # an editor's settings may have a `search` of their own
            ours["search"] = document["search"]
        if "tasks" in document and (self.client is None or _has_our_task_keys(document["tasks"])):
            ours["tasks"] = document["tasks"]
        for key, value in ours.items():
            _refuse_repeats(value, key)
        if ours.get("tasks") is not None:
            ours["tasks"] = replace(self.variables, client=None).translated(ours["tasks"], "tasks")
            TaskOptions.of(ours["tasks"])  # which refuses a wrong key or value
        if ours.get("auth") is not None:
            # Ours alone, so no client's rule makes an unset variable in it empty.
            ours["auth"] = replace(self.variables, client=None).translated(ours["auth"], "auth")
        elif "auth" in ours:
            self.warnings.append("auth has nothing under it, so it keeps nobody out.")
        return ours

    def _servers(self) -> dict[str, ServerEntry]:
        servers: dict[str, ServerEntry] = {}
        for name, copies in self._entries_by_name().items():
            place, written = copies[0]
            earlier_warnings = len(self.warnings)
            is_mistake = False
            try:
                _refuse_namesakes(name, copies)
                servers[name] = self._server(name, written, place)
            except Unservable as reason:
                self.refused[name] = str(reason)
            except ConfigError as error:
                if self.client is None and not isinstance(error, _SignInMistake):
                    raise
                self.refused[name], is_mistake = printable(str(error)), True
            if name not in servers or servers[name].disabled:
                del self.warnings[earlier_warnings:]  # how it would have run is beside the point
            if name in self.refused and not self._is_off(name, written):
                self.warnings.append(f"{place} is not served: {self.refused[name].replace(f'{place} ', 'it ', 1)}")
                if is_mistake:
                    self.broken.append(name)
        return servers

    def _apis(self, servers: Collection[str]) -> dict[str, ApiEntry]:
        section = self.document["openapi"]
        if not isinstance(section, dict):
            raise ConfigError("openapi must be a mapping of names to APIs, each with a spec.")
        _refuse_repeats(section, "openapi")
        variables = replace(self.variables, client=None)  # the section is ours alone
        apis = {}
        for name, written in section.items():
            place = key_path("openapi", name)
            if not name.strip() or name in servers:
                raise ConfigError(f"{place} needs a name of its own, which no server has.")
            if not isinstance(written, dict):
                raise ConfigError(f"{place} must be a mapping with a spec.")
            settings = {key: written[key] for key in _APIS_WITH_VARIABLES if key in written}
            entry = validated(ApiEntry, written | variables.translated(settings, place), place)
            if entry.base_url is not None and not re.match(r"(?i)https?://|\$\{", entry.base_url):
                raise ConfigError(f"{place}.base_url must start with http:// or https://.")
            self._check_per_caller(entry, place)
            env_file = entry.env_file and anchored(entry.env_file, self.base)
            spec = anchored_unless_url(entry.spec, self.base, env_file)
            apis[name] = entry.model_copy(update={"env_file": env_file, "spec": spec})
        return apis

    def _is_off(self, name: str, written: Any) -> bool:
        if clients.value_at(written, "disabled") is True or clients.value_at(written, "enabled") is False:
            return True
        return self.access.is_switched_off(name)

    def _entries_by_name(self) -> dict[str, list[tuple[str, Any]]]:
        """Each name with the place and content of its entry, or of several if the file has the name twice."""
        found: dict[str, list[tuple[str, Any]]] = {}
        clients_own = self.sections.get(self.client.section or "") if self.client else None
        for section, entries in self._sections_with_entries():
            repeated = entries.repeated if isinstance(entries, Repeating) else []
            if not section:
                repeated = self.repeated
            for name, written in entries.items():
                place = f"{section}.{shorten(name, 80)}".removeprefix(".")
                # A file that is meant for two clients has each server twice. Its own client's section counts.
                if isinstance(clients_own, dict) and entries is not clients_own and name in clients_own:
                    continue
                found.setdefault(name, []).append((place, written))
                if name in repeated:
                    found[name].append((place, written))
        return found

    def _sections_with_entries(self) -> Iterator[tuple[str, Json]]:
        has_servers = any(isinstance(entries, dict) for entries in self.sections.values())
        for section, entries in self.sections.items():
            if isinstance(entries, dict):
                yield section, entries
            elif entries is not None:
                problem = f"{section} must be a mapping of names to servers."
                if self.client is None or not has_servers:
                    raise ConfigError(problem)
                self.warnings.append(f"{problem} It is ignored.")

    def _server(self, name: str, written: Any, place: str) -> ServerEntry:
        if not isinstance(written, dict):
            raise ConfigError(f"{place} must be a mapping with a command or a url.")
        _refuse_repeats(written, place)
        require_servable(written, self.access.sandbox_key)
        translation = dialects.Translation(written, place, self.client, self.warnings.append)
        data, spelled = translation.entry, translation.spelled
        if self.access.is_switched_off(name):
            data["disabled"] = True
        misspelled = self._warn_of_misspellings(place, data, ServerEntry.known_keys(), dialects.CLIENTS_OWN_KEYS)
        data |= self.variables.translated_entry({key: data[key] for key in _WITH_VARIABLES if key in data}, place)
        if data.get("url") == "" and not data.get("command"):
            raise ConfigError(f"{place} is a placeholder with an empty url. Fill it in or remove it.")
        entry = validated(ServerEntry, {**data, "auth": None}, place, spelled)  # auth is checked only where it is used
        if entry.disabled:
            return entry
        _check_endpoint(entry, place, data)
        if entry.type in ("http", "sse") or not entry.command:
            entry = _with_auth(data, place, spelled)
        elif data.get("auth"):
            self.warnings.append(f"{place}.{spelled.get('auth', 'auth')} is not applied. It is for a url.")
        self._check_per_caller(entry, place)
        unknown = {key: value for key, value in data.items() if key not in (*ServerEntry.known_keys(), *misspelled)}
        for key, consequence in unapplied_keys(unknown):
            self.warnings.append(f"{key_path(place, key)} is not applied. {consequence}")
        env_file = entry.env_file and anchored(entry.env_file, self.base)
        entry = entry.model_copy(update={"env_file": env_file, "cwd": anchored(entry.cwd or ".", self.base, env_file)})
        if starts_gateway(entry, self.path):
            raise Unservable(ITSELF)
        return entry

    def _check_per_caller(self, entry: SourceEntry, place: str) -> None:
        for key, value in entry.model_dump(include={*_APIS_WITH_VARIABLES, "env_file"}, by_alias=True).items():
            try:
                taken = taken_from_callers(value)
            except ConfigError as error:
                raise ConfigError(f"{place}.{key}: {error}") from None
            if taken and key not in personal.SETTINGS:
                raise ConfigError(f"{place}.{key} is the same for all callers, so it cannot hold ${{caller...}}.")
            if taken and "per_caller" in entry.model_fields_set and not entry.per_caller:
                raise ConfigError(f"{place}.{key} differs from caller to caller, so per_caller cannot be false.")
        if "max_connections" in entry.model_fields_set and not (entry.per_caller or entry.taken_from_callers):
            self.warnings.append(f"{place}.max_connections is not applied. It is for an entry with per_caller.")

    def _warn_of_misspellings(
        self, place: str, given: Json, known: Collection[str], harmless: Collection[str]
    ) -> list[str]:
        """Returns the keys that it has warned of."""
        folded = {key.lower(): key for key in known}
        misspelled = []
        for key in given:
            if key not in known and key not in harmless:
                for near in difflib.get_close_matches(key[:64].lower(), folded, n=1, cutoff=0.75):
                    self.warnings.append(f"{key_path(place, key)} is ignored. Did you mean {folded[near]!r}?")
                    misspelled.append(key)
        return misspelled


def _with_auth(data: Json, place: str, spelled: dict[str, str]) -> ServerEntry:
    try:
        return validated(ServerEntry, data, place, spelled)
    except ConfigError as error:
        if lacks_a_text(data.get("auth")):
            raise _SignInMistake(str(error)) from None
        raise


def _refuse_namesakes(name: str, copies: list[tuple[str, Any]]) -> None:
    place, written = copies[0]
    if not name.strip():
        raise ConfigError(f"{place.removesuffix(name).rstrip('.') or 'the file'} has an entry without a name.")
    for other_place, other in copies[1:]:
        if other_place == place:
            raise ConfigError(f"{place} is there twice. Rename or remove one.")
        if other != written:
            raise ConfigError(f"{place} and {other_place} have one name. Rename or remove one.")


def _check_endpoint(entry: ServerEntry, place: str, keys: Iterable[str]) -> None:
    usable = ["command", "url"]
    if entry.type is not None:
        usable = ["command"] if entry.type == "stdio" else ["url"]
    given = [key for key in usable if getattr(entry, key)]
    if not given:
        others = [key for key in keys if key not in ("command", "url")]
        hint = ""
        for wanted in ("command", "url"):
            for near in difflib.get_close_matches(wanted, others, n=1, cutoff=0.65):
                hint += f" Is {shown_key(near)!r} misspelled?"
        raise ConfigError(f"{place} needs a {' or a '.join(usable)}.{hint}")
    if len(given) == 2:
        raise ConfigError(f"{place} has both a command and a url. Keep one, or give its type.")
    if given == ["url"] and not re.match(r"(?i)https?://|\$\{", entry.url or ""):
        raise ConfigError(f"{place}.url must start with http:// or https://.")
    if any("=" in name or not name for name in entry.env):
        raise ConfigError(f"{place}.env must map each variable's name to its value, as in NAME: value.")


def _refuse_repeats(value: Any, place: str) -> None:
    if isinstance(value, Repeating):
        raise ConfigError(f"{key_path(place, value.repeated[0])} is there twice. Rename or remove one.")
    if isinstance(value, dict):
        for key, item in value.items():
            _refuse_repeats(item, key_path(place, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _refuse_repeats(item, key_path(place, index))
