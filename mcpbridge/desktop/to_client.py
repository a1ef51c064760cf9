"""An entry of our config as a client's own entry."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from mcpbridge.config.edits.secrets import REFERENCE, unescaped
from mcpbridge.config.models import Config
from mcpbridge.config.variables import anchored, input_variable
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.credentials import read_env_file
from mcpbridge.core.secrets.settings import map_leaves
from mcpbridge.desktop.client_file import ClientFile
from mcpbridge.desktop.config_file import entry_data
from mcpbridge.desktop.from_client import CLIENTS_FOLDER
from mcpbridge.desktop.launch import holds_a_path
from mcpbridge.desktop.paths import absolute, with_absolute_paths

_CODEX_KEYS = {
    "connection_timeout": "startup_timeout_sec",
    "invocation_timeout": "tool_timeout_sec",
    "include": "enabled_tools",
    "exclude": "disabled_tools",
}


@dataclass
class ClientEntry:
    """A server in a client's spelling."""

    entry: Json = field(default_factory=dict)
    lost_keys: list[str] = field(default_factory=list)
    """Our settings that the client has nothing for."""
    holds_secrets: bool = False
    """Whether values from an env file or the environment are written out in it."""


def for_client(file: ClientFile, config: Config, name: str, written: Json, *, write_secrets: bool) -> ClientEntry:
    """Translate one of a config's servers.

    Args:
        file: The client's file that it is for.
        config: The config that has it.
        name: Its name there.
        written: Its entry as it is written there.
        write_secrets: Allow this shell's variables in clear, where the client has no way to refer to them.

    Raises:
        ConfigError: The client cannot run it. The error says why.
    """
    return _Translation(file, config, name, written, write_secrets).result


class _Translation:
    def __init__(self, file: ClientFile, config: Config, name: str, written: Json, write_secrets: bool) -> None:
        self._file, self._client, self._write_secrets = file, file.client, write_secrets
        self._base = config.base
        self.result = ClientEntry()
        self._entry = self.result.entry
        self._rest = rest = entry_data(config.servers[name])
        """What is yet to be translated."""
        env_file = rest.pop("envFile", None)
        self._in_env_file = read_env_file(env_file and anchored(env_file, config.base))
        self._is_private = bool(env_file) and absolute(env_file).parent.name.endswith(".private")
        if rest.pop("disabled", False):
            if not self._client.has_codex_keys:
                raise ConfigError(f"it is disabled, and {self._client.title}'s file has no such switch.")
            self._entry["enabled"] = False
        if "command" in rest and rest.get("type", "stdio") == "stdio":
            self._translate_command(written.get("cwd"))
        else:
            self._translate_url()
        for ours, theirs in _CODEX_KEYS.items() if self._client.has_codex_keys else ():
            is_plain = not re.search(r"[*?]", str(rest.get(ours)))  # Codex takes names, and no globs
            if rest.get(ours) is not None and is_plain:
                self._entry[theirs] = rest.pop(ours)
        self.result.lost_keys += [key for key in rest if key not in ("type", "cwd", "not_secret")]

    def _translate_command(self, written_cwd: str | None) -> None:
        rest, entry, client = self._rest, self._entry, self._client
        if client.needs_type:
            entry["type"] = "stdio"
        words = self._filled([rest.pop("command"), *rest.pop("args", ())])
        cwd = None
        if written_cwd and written_cwd.startswith(CLIENTS_FOLDER):
            cwd = written_cwd.removeprefix(CLIENTS_FOLDER).lstrip("/\\") or None
        else:
            folder = absolute(self._filled(rest.get("cwd", ".")), self._base)
            if folder != self._file.project and written_cwd:
                cwd = str(folder)
            if folder != self._file.project and not (cwd and client.takes_cwd):
                words = with_absolute_paths(words, folder)
        entry["command"] = words[0]
        if words[1:]:
            entry["args"] = words[1:]
        if cwd and client.takes_cwd:
            entry["cwd"] = cwd
        elif cwd:
            self.result.lost_keys.append("cwd")
        self._translate_environment()

    def _translate_environment(self) -> None:
        given, client = self._rest.pop("env", {}), self._client
        passed_on = self._rest.pop("env_vars", [])
        env: Json = {}
        if not self._is_private:  # ours holds just what the entry refers to
            env = dict(self._in_env_file)
            self.result.holds_secrets |= bool(env)
        if client.lists_variables:
            own = [name for name, value in given.items() if value == f"${{{name}}}" and name not in self._in_env_file]
            given = {name: value for name, value in given.items() if name not in own}
            if passed_on or own:
                self._entry["env_vars"] = [*passed_on, *own]
        else:
            for name in passed_on:
                if client.reference is not None or name in os.environ:
                    env[name] = self._filled(f"${{{name}:-}}")
        env |= self._filled(given)
        if self._is_private:  # and whatever the user has added to it
            env |= {name: value for name, value in self._in_env_file.items() if not self._holds(value, env)}
        if env:
            self._entry["env"] = env

    def _holds(self, value: str, env: Json) -> bool:
        return any(value in text for text in (*self._entry.get("args", ()), *env.values()))

    def _translate_url(self) -> None:
        rest, entry, client = self._rest, self._entry, self._client
        if not client.takes_urls:
            raise ConfigError(f"it has a URL, and {client.title}'s file takes only commands.")
        if client.needs_type:
            entry["type"] = rest.get("type") or ("sse" if re.search(r"/sse/?(\?|$)", rest["url"]) else "http")
        entry["url"] = self._filled(rest.pop("url"))
        if rest.get("auth") == {"type": "oauth"}:
            del rest["auth"]  # clients sign in when a server asks
        headers, variables = rest.pop("headers", {}), rest.pop("env_http_headers", {})
        if "token" in rest:
            headers["Authorization"] = f"Bearer {rest.pop('token')}"
        if not client.has_codex_keys:
            headers |= {header: f"${{{name}:-}}" for header, name in variables.items()}
            if headers:
                entry["headers"] = self._filled(headers)
            return
        for header, value in list(headers.items()):
            found = re.fullmatch(r"(Bearer )?\$\{(\w+)\}", value)
            if found is None or found[2] in self._in_env_file:
                continue
            if not found[1]:
                variables[header] = found[2]
                del headers[header]
            elif header.lower() == "authorization":
                entry["bearer_token_env_var"] = found[2]
                del headers[header]
        if headers:
            entry["http_headers"] = self._filled(headers)
        if variables:
            entry["env_http_headers"] = variables

    def _filled(self, value: Any) -> Any:
        """With the client's own references, or values where it has none."""

        def fill(_: str, text: str) -> str:
            plain, *others = REFERENCE.split(text)
            result = unescaped(plain)
            for name, default, plain in zip(others[::3], others[1::3], others[2::3], strict=True):
                result += self._variable(name, default) + unescaped(plain)
            return result

        return map_leaves("", value, fill)

    def _variable(self, name: str, default: str | None) -> str:
        client = self._client
        if name in self._in_env_file:
            self.result.holds_secrets = True
            return self._in_env_file[name] or default or ""
        for each in self._file.inputs:
            if input_variable(each) == name:
                return f"${{input:{each}}}"
        if default and client.optional_reference is not None:
            return f"${{{name}:-{default}}}"
        if client.reference is not None and (not default or name in os.environ):
            return client.reference_to(name, optional=default is not None)
        if not os.environ.get(name) and default is not None:
            return default
        if name not in os.environ:
            raise ConfigError(f"{client.title} cannot fill in {name}, and it is not set here.")
        if not holds_a_path(name):
            if not self._write_secrets:
                raise ConfigError(f"{client.title} cannot fill in {name}. --write-secrets writes its value out.")
            self.result.holds_secrets = True
        return os.environ[name]
