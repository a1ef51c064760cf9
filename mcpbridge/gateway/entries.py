"""From a config's entries to toolsets. Nothing here connects."""

import os
import re
from pathlib import Path
from typing import Any

from mcpbridge.client.endpoints import ServerInfo, SSEServerInfo, StdioServerInfo, StreamableHttpServerInfo
from mcpbridge.client.lock import Servers, read_lock
from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.config.targets import parse_target
from mcpbridge.config.variables import anchored
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.settings import declared_ordinary, passed_on
from mcpbridge.gateway.auth import client_auth
from mcpbridge.gateway.python_files import load_python
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.tools.toolset import Toolset

_TOOLSET_OPTIONS = {
    *("include", "exclude", "read_only", "rename", "descriptions", "fixed_arguments", "retry"),
    *("connection_timeout", "invocation_timeout", "on_demand", "idle_timeout", "protocol", "max_message_bytes"),
}
_SETTINGS = {"command", "args", "cwd", "url", "headers", "token", "fixed_arguments"}


def build_servers(config: Config, *, locked: bool = True, **defaults: Any) -> dict[str, Upstream]:
    """An MCPToolset for each enabled entry, in the file's order. `defaults` are for options that it does not set.

    With `locked`, a lock file beside the config holds for all of them. Without, they show their servers as they
    are now, and none waits for a call to start.

    Raises:
        ConfigError: The lock file is there and cannot be read.
    """
    lock = config.lock_path if locked and current_lock(config) is not None else None
    enabled = {name: entry for name, entry in config.servers.items() if not entry.disabled}
    if not locked:
        enabled = {name: entry.model_copy(update={"on_demand": False}) for name, entry in enabled.items()}
    return {name: build_server(name, entry, config.base, lock, **defaults) for name, entry in enabled.items()}


def current_lock(config: Config) -> Servers | None:
    return read_lock(config.lock_path) if os.path.lexists(config.lock_path) else None


def build_server(name: str, entry: ServerEntry, base: Path, lock: Path | None, **defaults: Any) -> Upstream:
    prefix = default_prefix(name) if entry.prefix is None else entry.prefix
    try:
        entry = _with_declarations(entry)
        own = {key: getattr(entry, key) for key in _TOOLSET_OPTIONS & entry.model_fields_set}
        options = {**defaults, **own, "name": name, "prefix": prefix, "safe_names": True, "lock": lock}
        return Upstream(build_endpoint(entry, base), **options)
    except ConfigError as error:
        raise ConfigError(f"The server {name!r}: {error}") from None


def _with_declarations(entry: ServerEntry) -> ServerEntry:
    """With `env_vars` among its `env`, and its settings marked with what `not_secret` says of them."""
    settings = {key: getattr(entry, key) for key in _SETTINGS & entry.model_fields_set}
    settings["env"] = {**{name: passed_on(name) for name in entry.env_vars}, **entry.env}
    optional_headers = {header: passed_on(name) for header, name in entry.env_http_headers.items()}
    settings["headers"] = {**entry.headers, **optional_headers}
    return entry.model_copy(update=declared_ordinary(settings, entry.not_secret))


def default_prefix(name: str) -> str:
    """`My Server` gives `My_Server__`: mended here, or each of its tools would get a digest."""
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name) + "__"


def build_endpoint(entry: ServerEntry, base: Path) -> ServerInfo:
    if entry.command and entry.type in (None, "stdio"):
        # With a cwd of its own, a relative command may start there or beside the file.
        beside = Path(entry.command).name != entry.command and os.path.isfile(base / entry.command)  # noqa: PTH113
        command = anchored(entry.command, base) if beside else entry.command
        return StdioServerInfo(command, entry.args, env=entry.env, cwd=entry.cwd, env_file=entry.env_file)
    options: dict[str, Any] = {"token": entry.token, "headers": entry.headers, "env_file": entry.env_file}
    if entry.auth is not None:
        options["auth"] = client_auth(entry.auth)
    if entry.type == "sse":
        return SSEServerInfo(entry.url or "", **options)
    return StreamableHttpServerInfo(entry.url or "", sse_fallback=entry.type is None, **options)


def build_local(written: str, base: Path) -> Toolset:
    """Import one item of `local`.

    Raises:
        ConfigError: It is no Python file or module, or cannot be imported.
    """
    try:
        target = parse_target(written)
    except ConfigError:
        target = None
    if target is None or target.kind not in ("file", "module"):
        raise ConfigError("An item of local must be tools.py, tools.py:name or package.module:name.")
    return load_python(base / target.path if target.kind == "file" else target.location, target.name)
