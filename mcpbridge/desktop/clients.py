"""The desktop clients: where each keeps its servers, and how it starts them."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.system import DESKTOP_PATH, find_program
from mcpbridge.core.text import suggest


@dataclass(frozen=True)
class Client:
    """One desktop client, as far as writing its file goes."""

    name: str
    title: str
    key: str
    """What its servers are listed under."""
    user_file: str
    """Begins with `~`, or else lies in the system's folder for applications' settings."""
    project_file: str | None = None
    folder_variable: str | None = None
    """Names another folder for `user_file`."""
    reference: str | None = None
    """How a value refers to the variable NAME."""
    optional_reference: str | None = None
    """The same for one that may be unset, where that differs."""
    lists_variables: bool = False
    """It passes on the variables that are named under `env_vars`."""
    start_seconds: float | None = None
    """How long it waits for a server, unless `startup_timeout_sec` says otherwise."""
    needs_type: bool = False
    takes_urls: bool = True
    takes_cwd: bool = False
    has_codex_keys: bool = False
    """Its entries take `enabled`, tool filters and timeouts, as Codex spells them."""
    runs_in_terminal: bool = False

    @property
    def passes_variables(self) -> bool:
        """Whether an entry can take a variable from the client's environment."""
        return self.reference is not None or self.lists_variables

    def reference_to(self, variable: str, *, optional: bool = False) -> str:
        """How a value refers to a variable, for a client that has references."""
        form = self.optional_reference if optional and self.optional_reference else self.reference
        assert form is not None
        return form.replace("NAME", variable)

    def config_path(self, platform: str = sys.platform) -> Path:
        """The file that holds its servers for all of the user's projects."""
        folder = os.environ.get(self.folder_variable or "")
        if folder:
            return Path(folder, Path(self.user_file).name).expanduser()
        if self.user_file.startswith("~"):
            return Path(self.user_file).expanduser()
        if self.name == "zed" and platform == "darwin":
            return Path.home() / ".config" / self.user_file
        if self.name == "zed" and platform == "win32":
            return _folder("APPDATA", "AppData/Roaming") / "Zed" / "settings.json"
        if platform == "darwin":
            return Path.home() / "Library" / "Application Support" / self.user_file
        if platform != "win32":
            return _folder("XDG_CONFIG_HOME", ".config") / self.user_file
        if self.name == "claude-desktop":  # the Microsoft Store's build reads a private copy of the folder
            private = sorted(_folder("LOCALAPPDATA", "AppData/Local").glob("Packages/Claude_*/LocalCache/Roaming"))
            if private:
                return private[0] / self.user_file
        return _folder("APPDATA", "AppData/Roaming") / self.user_file


CLIENTS = (
    Client("claude-desktop", "Claude Desktop", "mcpServers", "Claude/claude_desktop_config.json", takes_urls=False),
    Client(
        "claude-code",
        "Claude Code",
        "mcpServers",
        "~/.claude.json",
        ".mcp.json",
        folder_variable="CLAUDE_CONFIG_DIR",
        reference="${NAME}",
        optional_reference="${NAME:-}",
        needs_type=True,
        runs_in_terminal=True,
    ),
    Client("cursor", "Cursor", "mcpServers", "~/.cursor/mcp.json", ".cursor/mcp.json", reference="${env:NAME}"),
    Client(
        "vscode",
        "VS Code",
        "servers",
        "Code/User/mcp.json",
        ".vscode/mcp.json",
        reference="${env:NAME}",
        needs_type=True,
        takes_cwd=True,
    ),
    Client(
        "codex",
        "Codex",
        "mcp_servers",
        "~/.codex/config.toml",
        ".codex/config.toml",
        folder_variable="CODEX_HOME",
        lists_variables=True,
        start_seconds=10,
        takes_cwd=True,
        has_codex_keys=True,
        runs_in_terminal=True,
    ),
)
_READ_ONLY_CLIENTS = (
    Client("gemini", "Gemini CLI", "mcpServers", "~/.gemini/settings.json", reference="${NAME}", runs_in_terminal=True),
    Client("zed", "Zed", "context_servers", "zed/settings.json"),
)


def client_named(name: str) -> Client:
    """The client that a command line calls `name`.

    Raises:
        ConfigError: There is none whose file we can write.
    """
    known = {client.name: client for client in CLIENTS}
    if name not in known:
        raise ConfigError(f"There is no client {name!r}.{suggest(name, known)} The clients are: {', '.join(known)}.")
    return known[name]


def installed_files() -> dict[Path, Client]:
    """The user's own file of each client that has one."""
    paths = {client.config_path(): client for client in (*CLIENTS, *_READ_ONLY_CLIENTS)}
    return {path: client for path, client in paths.items() if path.is_file()}


def project_files() -> dict[Path, Client]:
    """The clients' files of the project in the current folder."""
    paths = {Path.cwd() / client.project_file: client for client in CLIENTS if client.project_file}
    return {path: client for path, client in paths.items() if path.is_file() and path not in installed_files()}


def programs_off_path(command: str, path: str = DESKTOP_PATH) -> list[Path]:
    """What `command` needs that this shell finds and `path` lacks: itself, or the interpreter of its `#!` line."""
    found = find_program(command)
    if found is None:
        return []
    missing = [name for name in (command, *_interpreter(found)) if not find_program(name, path)]
    return [Path(each).absolute() for each in map(find_program, missing) if each]


def _interpreter(script: str) -> list[str]:
    try:
        with Path(script).open("rb") as file:
            words = os.fsdecode(file.readline(200)).split()
    except (OSError, UnicodeError):
        return []
    if not words or not words[0].startswith("#!") or not words[0].endswith("/env"):
        return []
    return [word for word in words[1:] if not word.startswith("-") and "=" not in word][:1]


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default)
