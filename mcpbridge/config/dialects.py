"""The keys and spellings of desktop clients' files, turned into ours."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from mcpbridge.config.access import Unservable
from mcpbridge.config.clients import UNKNOWN, ClientRules, mapping_at, value_at
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.schema.sections import as_list, key_path
from mcpbridge.core.text import suggest

SERVER_SECTIONS = ("mcpServers", "servers", "context_servers", "mcp_servers")
CLIENTS_OWN_KEYS = {
    *("alwaysAllow", "autoApprove", "description", "dev", "gallery", "icon", "name", "required", "settings"),
    *("source", "trust", "version", "scopes", "tools", "remote", "note", "notes"),
}
"""Keys that are not ours, and are no misspelling either."""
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
    "per_caller": ("perCaller",),
    "fixed_arguments": ("fixedArguments",),
}
_EXCLUSIONS = ("exclude", "excludeTools", "disabled_tools", "disabledTools")
_TRANSPORTS = {"stdio": "stdio", "local": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}
_OTHER_TRANSPORTS = ("ws", "websocket", "sdk", "sseide", "wside")
_OAUTH_KEYS = {
    "clientId": "client_id",
    "CLIENT_ID": "client_id",
    "clientSecret": "client_secret",
    "CLIENT_SECRET": "client_secret",
    "redirectUri": "redirect_uri",
    "callback_url": "redirect_uri",
    "callback_port": "callbackPort",
}
_OAUTH_DISCOVERED = ("authServerMetadataUrl", "authorizationUrl", "tokenUrl", "registrationUrl")
_METADATA_URL = re.compile(r"(https?://.+)/\.well-known/(?:oauth-authorization-server|openid-configuration)(.*)")
_DOUBTFUL_TIMEOUTS_END = 10_000  # below this, a number is as likely to be seconds as milliseconds


def server_sections(document: Json) -> Iterator[tuple[str, Any]]:
    """Each place that holds servers, with its key path."""
    for key, value in document.items():
        if key in SERVER_SECTIONS:
            yield key, value
    if "servers" in mapping_at(document, "mcp"):  # VS Code's settings.json
        yield "mcp.servers", document["mcp"]["servers"]


def top_level_servers(document: Json) -> Json:
    """The servers of a plugin's `.mcp.json`, which may stand under no key."""
    if any(server_sections(document)):
        return {}
    return {
        name: entry
        for name, entry in document.items()
        if isinstance(entry, dict) and entry.keys() & {"command", "url", "type"}
    }


def input_defaults(document: Json) -> Json:
    """The default, or None, of each of VS Code's inputs."""
    inputs = document.get("inputs") or value_at(document, "mcp.inputs")
    if not isinstance(inputs, list):
        return {}
    return {str(value_at(each, "id")): value_at(each, "default") for each in inputs}


class Translation:
    """One entry with our keys.

    Args:
        written: The entry as the file has it.
        place: Its key path.
        client: Whose file it is, or None for one of ours.
        warn: Is told of what is read in a doubtful way.

    Raises:
        ConfigError: Two keys contradict each other, or one of a client's has the wrong type.
        Unservable: As it is, only its own client can start it.
    """

    def __init__(self, written: Json, place: str, client: ClientRules | None, warn: Callable[[str], object]) -> None:
        self.entry = {key: value for key, value in written.items() if value is not None or key == "invocation_timeout"}
        self.spelled: dict[str, str] = {}
        """What the file calls each key that was renamed."""
        self._place, self._client, self._warn = place, client or UNKNOWN, warn
        self._flatten_command()
        self._rename_keys()
        self._read_filters()
        self._read_timeouts()
        self._read_environment()
        self._read_header_variables()
        self._read_transport()
        self._read_auth()
        self._split_command()

    def _take(self, key: str, kind: Any, wanted: str) -> Any:
        """Remove a client's key, and return its value or None."""
        value = self.entry.pop(key, None)
        if value is not None and not isinstance(value, kind):
            raise ConfigError(f"{self._place}.{key} must be {wanted}.")
        return value

    def _flatten_command(self) -> None:
        """Older Zed has `command: {path, args, env}`."""
        nested = self.entry.get("command")
        if isinstance(nested, dict):
            self.entry["command"] = nested.get("path")
            self.entry |= {key: nested[key] for key in ("args", "env", "timeout") if nested.get(key)}

    def _rename_keys(self) -> None:
        entry = self.entry
        if "httpUrl" in entry:
            entry.pop("url", None)  # as Gemini CLI does
            entry.setdefault("type", "http")
        for ours, synonyms in _SYNONYMS.items():
            for theirs in synonyms:
                if theirs not in entry:
                    continue
                value = entry.pop(theirs)
                if entry.setdefault(ours, value) not in (value, None):
                    raise ConfigError(f"{self._place} has both {self.spelled.get(ours, ours)} and {theirs}. Keep one.")
                self.spelled[ours] = theirs

    def _read_filters(self) -> None:
        entry = self.entry
        hidden: list[Any] = []
        for key in _EXCLUSIONS:
            hidden += as_list(self._take(key, list | str, "a list of names") or [])
        entry["exclude"] = hidden
        if self._take("enabled", bool, "true or false") is False:
            entry["disabled"] = True
        listed = entry.get("tools")  # Copilot's allow-list
        if isinstance(listed, list) and listed and all(isinstance(name, str) and name for name in listed):
            if "*" in listed:
                del entry["tools"]
            elif "include" not in entry:
                entry["include"] = entry.pop("tools")

    def _read_timeouts(self) -> None:
        to_start = self._take("startup_timeout_ms", int | float, "a number")
        if to_start is not None and "connection_timeout" not in self.entry:
            self.entry["connection_timeout"] = _from_milliseconds(to_start)
            self.spelled["connection_timeout"] = "startup_timeout_ms"
        timeout = self._take("timeout", int | float, "a number")
        if timeout is not None and "invocation_timeout" not in self.entry:
            self.entry["invocation_timeout"] = self._in_seconds(timeout)
            self.spelled["invocation_timeout"] = "timeout"

    def _in_seconds(self, timeout: float) -> float | None:
        if timeout == 0:
            return None
        unit = self._client.timeout_unit
        if unit == "seconds" or (unit is None and timeout < 1000):
            return timeout
        seconds = _from_milliseconds(timeout)
        if 0 < timeout < (1000 if unit else _DOUBTFUL_TIMEOUTS_END):
            self._warn(
                f"{self._place}.timeout is read as milliseconds, so a call gets {seconds:g} seconds. "
                f"For {timeout:g} seconds, write invocation_timeout: {timeout:g}."
            )
        return seconds

    def _read_environment(self) -> None:
        entry = self.entry
        if isinstance(entry.get("env"), dict):
            # `NAME=value` as a key has no value either, and is kept to be refused.
            entry["env"] = {name: value for name, value in entry["env"].items() if value is not None or "=" in name}
        if isinstance(entry.get("env_vars"), list):
            entry["env_vars"] = [_variable_name(each) for each in entry["env_vars"]]
        variable = self._take("bearer_token_env_var", str, "a variable's name")
        if variable is not None:
            entry.setdefault("token", f"${{{variable}}}")

    def _read_header_variables(self) -> None:
        """A header that has both a value and a variable keeps the value for when the variable is not set."""
        written = self.entry.get("env_http_headers")
        if not isinstance(written, dict):
            return
        variables = {header: name for header, name in written.items() if name}
        headers = dict(mapping_at(self.entry, "headers"))
        for header in headers.keys() & variables.keys():
            if "}" not in str(headers[header]):
                headers[header] = f"${{{variables.pop(header)}:-{headers[header]}}}"
                self.entry["headers"] = headers
        self.entry["env_http_headers"] = variables

    def _read_transport(self) -> None:
        entry = self.entry
        if "type" in entry:
            entry["type"] = _transport(entry["type"], f"{self._place}.{self.spelled.get('type', 'type')}")
        if not entry.keys() & {"command", "url"} and ("settings" in entry or entry.get("source") == "extension"):
            raise Unservable("it belongs to an editor's extension, and has no command of its own.")
        if entry.get("type") != "stdio" and str(entry.get("url")).lower().startswith(("unix://", "pipe://")):
            raise Unservable("its url is a socket or a named pipe, and only http:// and https:// are reached here.")

    def _read_auth(self) -> None:
        entry = self.entry
        written = entry.get("auth")
        if isinstance(written, dict):
            entry["auth"] = self._oauth(written)
        elif written is True:
            entry["auth"] = "oauth"
        elif "auth" in entry:
            entry["auth"] = written or None
        self._read_scopes()

    def _oauth(self, written: Json) -> Json | str | None:
        if written.get("enabled") is False:
            return None
        is_a_clients = self.spelled.get("auth") == "oauth"
        section = {_OAUTH_KEYS.get(key, key): value for key, value in written.items() if key != "enabled"}
        if "callbackPort" in section:
            section["redirect_uri"] = f"http://localhost:{section.pop('callbackPort')}/callback"
        published = _METADATA_URL.fullmatch(str(section.get("authServerMetadataUrl")))
        if published:
            section.setdefault("issuer", "".join(published.groups()))
        has_clients_id = written.keys() & {"clientId", "CLIENT_ID"} or (is_a_clients and section.get("client_id"))
        if has_clients_id and not section.get("issuer"):
            # Its own client would send the id and secret to whichever issuer the server names. We must be told.
            raise Unservable('it has an OAuth client id. Add "issuer" beside that: the URL of whoever gave it out.')
        theirs = [key for key in section if key == "audiences" or (is_a_clients and not key.islower())]
        for key in theirs:
            if section.pop(key) and key not in _OAUTH_DISCOVERED:
                place = key_path(f"{self._place}.{self.spelled.get('auth', 'auth')}", key)
                self._warn(f"{place} is not applied. Only its own client knows it.")
        return section or "oauth"

    def _read_scopes(self) -> None:
        """Codex has the scopes of a login beside the URL. Where a token is given, there is no login."""
        entry = self.entry
        headers = [*mapping_at(entry, "headers"), *mapping_at(entry, "env_http_headers")]
        has_token = "token" in entry or any(name.lower() == "authorization" for name in headers)
        if self._client.section != "mcp_servers" or not entry.get("scopes") or "url" not in entry or has_token:
            return
        if entry.get("auth") in (None, "oauth"):
            entry["auth"] = {}
        if isinstance(entry["auth"], dict) and "scopes" not in entry["auth"]:
            entry["auth"]["scopes"] = entry.pop("scopes")

    def _split_command(self) -> None:
        """Cursor takes a whole command line. A path may hold spaces, so only a bare program name starts one."""
        command = self.entry.get("command")
        if isinstance(command, str) and not self.entry.get("args") and re.match(r"[\w.-]+ +\S", command):
            try:
                self.entry["command"], *self.entry["args"] = shlex.split(command.replace("\\", "\\\\"))
            except ValueError:
                return  # starting it will say where arguments go


def _transport(written: Any, place: str) -> str:
    folded = re.sub(r"[-_ ]", "", written.lower()) if isinstance(written, str) else ""
    if folded in _OTHER_TRANSPORTS:
        raise Unservable(f"its transport, {written}, is not one of MCP's.")
    if folded not in _TRANSPORTS:
        raise ConfigError(f"{place} must be stdio, http or sse.{suggest(folded, ('stdio', 'http', 'sse'))}")
    return _TRANSPORTS[folded]


def _variable_name(written: Any) -> Any:
    """Codex also writes an item of `env_vars` as {name, source}."""
    if not isinstance(written, dict) or "name" not in written:
        return written
    if written.get("source") not in (None, "local"):
        raise Unservable("one of its env_vars comes from a remote environment that only Codex reaches.")
    return written["name"]


def _from_milliseconds(milliseconds: float) -> float:
    return max(min(milliseconds, 10**12), -1) / 1000  # bounded, since a huge whole number has no float
