"""The keys and spellings of desktop clients' files, turned into ours."""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import suggest

SERVER_SECTIONS = ("mcpServers", "servers", "context_servers", "mcp_servers")
_PROJECT_FOLDERS = (".vscode", ".cursor", ".zed", ".gemini", ".codex")
_SYNONYMS = {
    "type": ("transport", "transportType"),
    "url": ("serverUrl", "httpUrl"),
    "headers": ("http_headers",),
    "envFile": ("env_file",),
    "auth": ("oauth",),
    "include": ("includeTools", "enabled_tools"),
    "connection_timeout": ("startup_timeout_sec",),
    "invocation_timeout": ("tool_timeout_sec",),
    "read_only": ("readOnly",),
    "on_demand": ("onDemand",),
    "fixed_arguments": ("fixedArguments",),
}
_EXCLUSIONS = ("exclude", "excludeTools", "disabled_tools", "disabledTools")
CLIENTS_OWN_KEYS = {
    *("alwaysAllow", "autoApprove", "description", "dev", "gallery", "icon", "name", "required", "settings"),
    *("source", "trust", "version", "scopes", "tools", "remote"),
}
"""Keys that mean nothing here, and are no misspelling either."""
_TRANSPORTS = {"stdio": "stdio", "local": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}
_OTHER_TRANSPORTS = ("ws", "websocket", "sdk", "sseide", "wside")
_OAUTH_IGNORED = ("enabled", "audiences")
_OAUTH_KEYS = {
    **dict.fromkeys(("clientId", "CLIENT_ID"), "client_id"),
    **dict.fromkeys(("clientSecret", "CLIENT_SECRET"), "client_secret"),
    "redirectUri": "redirect_uri",
}
_METADATA_URL = re.compile(r"(https?://.+)/\.well-known/(?:oauth-authorization-server|openid-configuration)(.*)")
_GEMINI_KEYS = {"httpUrl", "trust", "includeTools", "excludeTools"}


class Unservable(Exception):
    """An entry that is right for its client, and that we cannot start as it is."""


def base_folder(path: Path) -> Path:
    return path.parent.parent if path.parent.name in _PROJECT_FOLDERS else path.parent


def server_sections(document: Json) -> Iterator[tuple[str, Any]]:
    """Each place that holds servers, with its key path."""
    yield from ((key, value) for key, value in document.items() if key in SERVER_SECTIONS)
    if "servers" in (nested := _mapping(document.get("mcp"))):  # VS Code's settings.json
        yield "mcp.servers", nested["servers"]


def input_defaults(document: Json) -> Json:
    inputs = document.get("inputs") or _mapping(document.get("mcp")).get("inputs")
    listed = map(_mapping, inputs if isinstance(inputs, list) else ())
    return {str(each.get("id")): each.get("default") for each in listed}


def is_gemini(path: Path, document: Json) -> bool:
    entries = _mapping(document.get("mcpServers")).values()
    named_so = path.name == "settings.json" or path.parent.name == ".gemini"
    return bool(entries) and (named_so or any(_GEMINI_KEYS & _mapping(each).keys() for each in entries))


def is_switched_off(name: str, document: Json) -> bool:
    """Gemini CLI keeps lists of servers apart from their entries."""
    allowed, excluded = (_mapping(document.get("mcp")).get(key) for key in ("allowed", "excluded"))
    return (isinstance(allowed, list) and name not in allowed) or (isinstance(excluded, list) and name in excluded)


def in_our_spelling(written: Json, place: str) -> tuple[Json, dict[str, str]]:
    """An entry with our keys, and what each was called in the file.

    Raises:
        ConfigError: Two keys contradict each other, or one of a client's has the wrong type.
        Unservable: As it is, only its own client can start it.
    """
    entry = {key: value for key, value in written.items() if value is not None or key == "invocation_timeout"}
    spelled: dict[str, str] = {}

    def take(key: str, kind: Any, wanted: str, use: Callable[[Any], object]) -> None:
        if key in entry:
            if not isinstance(entry[key], kind):
                raise ConfigError(f"{place}.{key} must be {wanted}.")
            use(entry.pop(key))

    if isinstance(nested := entry.get("command"), dict):  # older Zed
        entry |= {"command": nested.get("path"), **{key: nested[key] for key in ("args", "env") if nested.get(key)}}
    if "httpUrl" in entry:
        entry.pop("url", None)  # as Gemini CLI does
        entry.setdefault("type", "http")
    for ours, theirs in _SYNONYMS.items():
        for key in [each for each in theirs if each in entry]:
            if entry.setdefault(ours, entry[key]) not in (entry.pop(key), None):
                raise ConfigError(f"{place} has both {spelled.get(ours, ours)} and {key}. Keep one.")
            spelled[ours] = key
    hidden: list[Any] = []
    for key in _EXCLUSIONS:
        take(key, list | str, "a list of names", lambda names: hidden.extend([names] if type(names) is str else names))
    entry["exclude"] = hidden
    take("enabled", bool, "true or false", lambda enabled: enabled or entry.update(disabled=True))
    take("startup_timeout_ms", int | float, "a number", lambda ms: entry.setdefault("connection_timeout", _seconds(ms)))
    take("timeout", int | float, "a number", lambda time: entry.setdefault("invocation_timeout", _either_unit(time)))
    take("bearer_token_env_var", str, "a variable's name", lambda name: entry.setdefault("token", f"${{{name}}}"))
    take("env_http_headers", dict, "a mapping", lambda names: _add_headers(entry, names))
    if isinstance(entry.get("env"), dict):
        entry["env"] = {name: value for name, value in entry["env"].items() if value is not None or "=" in name}
    if "type" in entry:
        entry["type"] = _transport(entry["type"], f"{place}.{spelled.get('type', 'type')}")
    if not {"command", "url"} & entry.keys() and ("settings" in entry or entry.get("source") == "extension"):
        raise Unservable("it belongs to an editor's extension, and has no command of its own.")
    if "auth" in entry:
        entry["auth"] = _oauth(entry["auth"], is_a_clients=spelled.get("auth") == "oauth")
    _split_command(entry)
    return entry, spelled


def _transport(written: Any, place: str) -> str:
    folded = re.sub(r"[-_ ]", "", written.lower()) if isinstance(written, str) else ""
    if folded in _OTHER_TRANSPORTS:
        raise Unservable(f"its transport, {written}, is not one of MCP's.")
    if folded not in _TRANSPORTS:
        raise ConfigError(f"{place} must be stdio, http or sse.{suggest(folded, ('stdio', 'http', 'sse'))}")
    return _TRANSPORTS[folded]


def _oauth(written: Any, *, is_a_clients: bool) -> Any:
    if not isinstance(written, dict):
        return "oauth" if written is True else written or None
    if written.get("enabled") is False:
        return None
    section: Json = {
        _OAUTH_KEYS.get(key, str(key)): value for key, value in written.items() if key not in _OAUTH_IGNORED
    }
    if "callbackPort" in section:
        section["redirect_uri"] = f"http://localhost:{section.pop('callbackPort')}/callback"
    if published := _METADATA_URL.fullmatch(str(section.get("authServerMetadataUrl"))):
        section.setdefault("issuer", "".join(published.groups()))
    if written.keys() & {"clientId", "CLIENT_ID"} and not section.get("issuer"):
        # Its own client would send the id and secret to whichever issuer the server names. We must be told.
        raise Unservable('it has an OAuth client id. Add "issuer" beside that: the URL of whoever gave it out.')
    # What else a client is told of the authorization server, we discover.
    return {key: value for key, value in section.items() if key.islower() or not is_a_clients} or "oauth"


def _split_command(entry: Json) -> None:
    """Cursor takes a whole command line. A path may hold spaces, so only a bare program name starts one."""
    command = entry.get("command")
    if isinstance(command, str) and not entry.get("args") and re.match(r"[\w.-]+ +\S", command):
        try:
            entry["command"], *entry["args"] = shlex.split(command.replace("\\", "\\\\"))
        except ValueError:
            return  # starting it will say where arguments go


def _add_headers(entry: Json, variables: Json) -> None:
    if isinstance(headers := entry.get("headers", {}), dict):
        entry["headers"] = {**headers, **{header: f"${{{name}}}" for header, name in variables.items()}}


def _either_unit(time: float) -> float | None:
    """Some clients count `timeout` in seconds and others in milliseconds. No call is given under a second."""
    return _seconds(time) if time >= 1000 else time if time != 0 else None


def _seconds(milliseconds: float) -> float:
    return max(min(milliseconds, 10**12), -1) / 1000


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
