"""Telling a desktop client's own file from one of ours, and the rules by which each client reads its file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcpbridge.core.content import Json

_PROJECT_FOLDERS = (".vscode", ".cursor", ".zed", ".gemini", ".codex")
_PROJECT_FILES = (".roo/mcp.json", ".claude/settings*.json", ".claude-plugin/plugin.json")
_ONLY_OURS = {"local", "pipelines", "middleware", "middlewares"}
_GEMINI_KEYS = {"httpUrl", "trust", "includeTools", "excludeTools"}


@dataclass(frozen=True)
class ClientRules:
    """How a client reads its file, where clients differ."""

    title: str
    files: tuple[str, ...]
    """Globs for the end of its files' paths."""
    section: str | None = "mcpServers"
    """Where it looks for servers."""
    timeout_unit: Literal["seconds", "milliseconds"] | None = None
    """None if it is unknown, or differs between the client's versions."""
    fills_variables: bool = True


CLAUDE_CODE = ClientRules(
    "Claude Code", (".mcp.json", ".claude.json", ".claude/settings*.json", ".claude-plugin/plugin.json")
)
GEMINI = ClientRules("Gemini CLI", (".gemini/settings.json",), timeout_unit="milliseconds")
_CODEX = ClientRules("Codex", (".codex/config.toml",), "mcp_servers", fills_variables=False)
_ZED = ClientRules("Zed", (".zed/settings.json", "[Zz]ed/settings.json"), "context_servers", fills_variables=False)
_KNOWN = (
    ClientRules("Claude Desktop", ("claude_desktop_config.json",), fills_variables=False),
    CLAUDE_CODE,
    ClientRules("Cursor", (".cursor/mcp.json",)),
    ClientRules("VS Code", (".vscode/mcp.json", "User/mcp.json", "User/profiles/*/mcp.json"), "servers"),
    ClientRules("VS Code", (".vscode/settings.json", "User/settings.json"), "mcp.servers"),
    ClientRules("Windsurf", ("mcp_config.json",)),
    _ZED,
    _CODEX,
    GEMINI,
    ClientRules("Roo Code", (".roo/mcp.json", "mcp_settings.json"), timeout_unit="seconds"),
    ClientRules("Cline", ("cline_mcp_settings.json",), timeout_unit="seconds"),
)
UNKNOWN = ClientRules("its client", ("mcp.json", "mcp-config.json", "settings.json"), None)
"""For the names that many clients use."""


def client_of(path: Path, document: Json) -> ClientRules | None:
    """The rules of the client whose file this is, or None for one of ours."""
    for client in _KNOWN:
        if _is_among(path, client.files):
            return client
    if document.keys() & _ONLY_OURS:
        return None
    if name_of(path) == "config.toml" and "mcp_servers" in document:  # CODEX_HOME may be any folder
        return _CODEX
    if name_of(path) == "settings.json" and "context_servers" in document:
        return _ZED
    if _is_among(path, UNKNOWN.files):
        return UNKNOWN
    return None


def name_of(path: Path) -> str:
    """The file's name as clients spell it. On Windows and macOS, mcp.JSON is the very file that they read."""
    return path.stem + path.suffix.lower()


def base_folder(path: Path) -> Path:
    """Where the file's relative paths start: the project for a client's project file, else the file's folder."""
    if path.parent.name in _PROJECT_FOLDERS or _is_among(path, _PROJECT_FILES):
        return path.parent.parent
    return path.parent


def resembles_gemini(path: Path, document: Json) -> bool:
    """Whether a file of no known client may be a copy of Gemini CLI's, in which `$NAME` is a variable."""
    entries = mapping_at(document, "mcpServers").values()
    if not entries:
        return False
    if name_of(path) == "settings.json" or path.parent.name == ".gemini":
        return True
    return any(isinstance(entry, dict) and _GEMINI_KEYS & entry.keys() for entry in entries)


def value_at(document: Any, keys: str) -> Any:
    """The value at a dotted key path, or None."""
    for key in keys.split("."):
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def mapping_at(document: Any, keys: str) -> Json:
    """The mapping at a dotted key path. Anything else there gives an empty one."""
    value = value_at(document, keys)
    return value if isinstance(value, dict) else {}


def _is_among(path: Path, globs: tuple[str, ...]) -> bool:
    return any((path.parent / name_of(path)).match(glob) for glob in globs)
