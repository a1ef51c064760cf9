"""What clients' files say about access and confinement. Each such key is honoured or named."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mcpbridge.config.clients import GEMINI, ClientRules, mapping_at, name_of, value_at
from mcpbridge.config.documents import read_document
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError

_ALLOW_LISTS = ("mcp.allowed", "allowMCPServers")
_DENY_LISTS = ("mcp.excluded", "excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers")
_ENABLEMENT_FILE = "mcp-server-enablement.json"
_HEADER_COMMANDS = ("headersHelper", "http_headers_helper")
APPROVALS_IN_ADVANCE = ("alwaysAllow", "autoApprove", "trust")
_ABOUT_ACCESS = re.compile(
    "allow|deny|block|approv|confirm|permi|polic|restrict|sandbox|trust|clude|disabl|tools"
    "|auth|token|secret|credential|header|scope|cert|tls|ssl|proxy",
    re.IGNORECASE,
)
_USE_OURS = "Use include, exclude or the approval middleware instead."


class Unservable(Exception):
    """An entry that is right for its client, and that we cannot start as it is."""


class FileAccess:
    """What holds for all of a file's servers, from the file itself and from those that its client keeps nearby.

    Args:
        document: The file's content.
        path: Where it lies.
        client: Whose it is, or None for one of ours.
        warn: Is told of each rule that is not applied.
    """

    def __init__(self, document: Json, path: Path, client: ClientRules | None, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._settings = [document]
        self._disabled: set[str] = set()
        self._name_tool_rules(document, "")
        if client is GEMINI:
            self._read_enablement(path)
        if name_of(path) == ".mcp.json":
            self._read_claude_settings(path.parent)
        self._name_servers_off_in_projects(document)
        self.sandbox_key = None
        """The setting by which the client runs inside a sandbox, and its servers with it."""
        for key in ("tools.sandbox", "sandbox") if client is GEMINI else ():
            sandbox = value_at(document, key)
            if sandbox and value_at(sandbox, "enabled") is not False:
                self.sandbox_key = key

    def is_switched_off(self, name: str) -> bool:
        """Whether a list apart from the server's entry turns it off. An empty allow-list blocks nothing."""
        name = _folded(name)
        for settings in self._settings:
            if value_at(settings, "admin.mcp.enabled") is False:
                return True
            for key in _ALLOW_LISTS:
                allowed = _names_at(settings, key)
                if allowed and name not in allowed:
                    return True
            if any(name in _names_at(settings, key) for key in _DENY_LISTS):
                return True
        return name in self._disabled

    def _read_enablement(self, settings: Path) -> None:
        """Gemini CLI has one such file, beside the user's settings. It holds for projects' servers too."""
        home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())
        for path in dict.fromkeys([settings.with_name(_ENABLEMENT_FILE), home / ".gemini" / _ENABLEMENT_FILE]):
            for name, state in self._read_nearby(path).items():
                if value_at(state, "enabled") is False:
                    self._disabled.add(_folded(name))

    def _read_claude_settings(self, project: Path) -> None:
        for name in (".claude/settings.json", ".claude/settings.local.json"):
            settings = self._read_nearby(project / name)
            self._settings.append(settings)
            self._name_tool_rules(settings, f" in {name}")
        home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home())
        for folder, settings in mapping_at(self._read_nearby(home / ".claude.json"), "projects").items():
            if Path(folder) in (project, project.resolve()):
                self._settings.append(settings)

    def _name_servers_off_in_projects(self, document: Json) -> None:
        """Claude Code's own file switches a user's servers off for one project at a time."""
        projects = mapping_at(document, "projects").values()
        off = {name for settings in projects for name in _names_at(settings, "disabledMcpServers")}
        for name in mapping_at(document, "mcpServers"):
            if _folded(name) in off:
                self._warn(f"{name} is switched off for some projects (disabledMcpServers), and is served to all here.")

    def _read_nearby(self, path: Path) -> Json:
        if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises in a folder that we may not read
            return {}
        try:
            return read_document(path)
        except ConfigError as error:
            self._warn(f"a file that may switch servers off is not applied. {error}")
            return {}

    def _name_tool_rules(self, settings: Json, where: str) -> None:
        keys = [key for key in ("tools.exclude", "excludeTools", "agent.tool_permissions") if value_at(settings, key)]
        for key in ("permissions.deny", "permissions.ask"):
            if any(rule.startswith("mcp__") for rule in _names_at(settings, key)):
                keys.append(key)
        for profile in mapping_at(settings, "agent.profiles").values():
            if value_at(profile, "context_servers") or value_at(profile, "enable_all_context_servers") is False:
                keys.append("agent.profiles")
        for key in keys:
            self._warn(f"{key}{where} may limit the servers' tools in their client, and is not applied. {_USE_OURS}")


def require_servable(entry: Json, sandbox_key: str | None) -> None:
    """Refuse an entry that would run here with less confinement, or other credentials, than in its client.

    Args:
        entry: As it is written.
        sandbox_key: The file's setting that confines every command, if it has one.

    Raises:
        Unservable: It says why.
    """
    if entry.get("sandboxEnabled"):
        sandbox_key = "sandboxEnabled"
    elif entry.get("sandbox") and entry.get("sandboxEnabled") is not False:
        sandbox_key = "sandbox"
    if sandbox_key and entry.get("command"):
        raise Unservable(f"its client runs it in a sandbox ({sandbox_key}), and here it would run unconfined.")
    for key in ("experimental_environment", "environment_id"):
        if entry.get(key) not in (None, "local"):
            raise Unservable(f"its client runs it in another environment ({key}), and here it would run locally.")
    for key in _HEADER_COMMANDS:
        if entry.get(key):
            raise Unservable(
                f"its headers come from a command ({key}), which is not run here. "
                "Give them under headers, with ${NAME} for a secret."
            )
    if entry.get("auth") == "chatgpt":
        raise Unservable("it signs in with Codex's own ChatGPT login (auth).")
    if entry.get("authProviderType") not in (None, "dynamic_discovery"):
        raise Unservable("it signs in with Gemini CLI's own Google credentials (authProviderType).")


def unapplied_keys(unknown: Json) -> Iterator[tuple[str, str]]:
    """Those of an entry's unknown keys that may bear on access, each with a sentence on what follows."""
    for key, value in unknown.items():
        if key in APPROVALS_IN_ADVANCE:
            if value:
                yield key, "The client that calls the gateway decides when to ask."
        elif key == "default_tools_approval_mode" or (key == "tools" and _has_approval_modes(value)):
            yield key, "To be asked before a call, add the approval middleware."
        elif _ABOUT_ACCESS.search(key) and not _is_idle(key, value):
            yield key, "It may bear on access, and only its own client knows it."


def _has_approval_modes(tools: Any) -> bool:
    return isinstance(tools, dict) and any(value_at(each, "approval_mode") for each in tools.values())


def _is_idle(key: str, value: Any) -> bool:
    """Whether the setting asks for nothing. An empty allow-list may ask for much."""
    if key in ("sandboxEnabled", "sandbox", *_HEADER_COMMANDS):
        return not value
    return key in ("authProviderType", "supports_parallel_tool_calls") or value in ("", {})


def _names_at(settings: Json, key: str) -> list[str]:
    names = value_at(settings, key)
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, list):
        return []
    return [_folded(str(name)) for name in names]


def _folded(name: str) -> str:
    return name.strip().lower()
