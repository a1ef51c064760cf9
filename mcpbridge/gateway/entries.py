"""From a config's entries to toolsets. Nothing here connects."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from mcpbridge.client.endpoints import ServerInfo, SSEServerInfo, StdioServerInfo, StreamableHttpServerInfo
from mcpbridge.client.lock import Servers, read_lock
from mcpbridge.client.options import with_default_timeout
from mcpbridge.config.models import ApiEntry, Config, ServerEntry
from mcpbridge.config.targets import parse_target
from mcpbridge.config.variables import anchored
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import default_prefix
from mcpbridge.core.secrets.settings import declared_ordinary, passed_on
from mcpbridge.gateway.auth import client_auth
from mcpbridge.gateway.python.contents import load_python
from mcpbridge.gateway.recipes import BuildOptions, Recipe
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.tools.toolset import Toolset

_TOOLSET_OPTIONS = {
    *("include", "exclude", "read_only", "rename", "descriptions", "fixed_arguments", "retry"),
    *("connection_timeout", "invocation_timeout", "on_demand", "idle_timeout", "protocol", "max_message_bytes"),
    *("progress_extends_timeout", "per_caller", "max_connections", "relay_roots"),
}
_SETTINGS = {"command", "args", "cwd", "url", "headers", "token", "fixed_arguments"}
_API_SETTINGS = {"spec", "base_url", "headers", "token", "server_variables", "fixed_arguments"}
_API_OPTIONS = {"credentials", "tags", "exclude_tags", "methods", "output_schemas", "max_answer_bytes", "env_file"}


def local_recipes(config: Config, lock: Servers | None, options: BuildOptions) -> list[Recipe]:
    return [
        Recipe(
            written,
            (written, options.code_version),
            partial(build_local, written, config.base),
            may_fail=options.must_stay_up,
            replaces_only_if_good=True,
        )
        for written in dict.fromkeys(config.local)
    ]


def server_recipes(config: Config, lock: Servers | None, options: BuildOptions) -> list[Recipe]:
    """One for each enabled entry, in the file's order."""
    lock_path = None if lock is None else config.lock_path
    recipes = []
    for name, entry in config.servers.items():
        if not entry.disabled:
            started = entry.model_copy(update={"env": {**entry.env, **options.env}})
            build = partial(build_server, name, started, config.base, lock_path, **options.defaults)
            recipes.append(Recipe(name, entry.model_dump(exclude_unset=True), build, may_fail=config.is_clients_file))
    return recipes


def api_recipes(config: Config, lock: Servers | None, options: BuildOptions) -> list[Recipe]:
    lock_path = None if lock is None else config.lock_path
    recipes = []
    for name, entry in config.apis.items():
        if not entry.disabled:
            build = partial(build_server, name, entry, config.base, lock_path, **options.defaults)
            recipes.append(Recipe(name, entry.model_dump(exclude_unset=True), build))
    return recipes


def build_servers(config: Config) -> dict[str, Upstream]:
    """Each enabled server and API as it is now: held to no lock file, and started without waiting for a call."""
    return {
        name: build_server(name, entry.model_copy(update={"on_demand": False}), config.base, None)
        for name, entry in config.enabled.items()
    }


def current_lock(config: Config) -> Servers | None:
    return read_lock(config.lock_path) if os.path.lexists(config.lock_path) else None


def build_server(name: str, entry: ServerEntry | ApiEntry, base: Path, lock: Path | None, **defaults: Any) -> Upstream:
    prefix = default_prefix(name) if entry.prefix is None else entry.prefix
    try:
        if isinstance(entry, ServerEntry):
            entry = _with_declarations(entry)
        own = {key: getattr(entry, key) for key in _TOOLSET_OPTIONS & entry.model_fields_set}
        options = {
            **with_default_timeout({**defaults, **own}),
            "name": name,
            "prefix": prefix,
            "safe_names": True,
            "lock": lock,
        }
        if isinstance(entry, ApiEntry):
            from mcpbridge.gateway.routing.api_upstream import ApiUpstream  # slow to import

            return ApiUpstream(**options | _api_options(entry))
        return Upstream(build_endpoint(entry, base), **options)
    except ConfigError as error:
        raise ConfigError(f"The server {name!r}: {error}") from None


def _api_options(entry: ApiEntry) -> dict[str, Any]:
    settings = {key: getattr(entry, key) for key in _API_SETTINGS & entry.model_fields_set}
    options = {key: getattr(entry, key) for key in _API_OPTIONS & entry.model_fields_set}
    if entry.auth is not None:
        options["auth"] = client_auth(entry.auth)
    return {**declared_ordinary(settings, entry.not_secret), **options}


def _with_declarations(entry: ServerEntry) -> ServerEntry:
    """With `env_vars` among its `env`, and its settings marked with what `not_secret` says of them."""
    settings = {key: getattr(entry, key) for key in _SETTINGS & entry.model_fields_set}
    settings["env"] = {**{name: passed_on(name) for name in entry.env_vars}, **entry.env}
    optional_headers = {header: passed_on(name) for header, name in entry.env_http_headers.items()}
    settings["headers"] = {**entry.headers, **optional_headers}
    return entry.model_copy(update=declared_ordinary(settings, entry.not_secret))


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
        ConfigError: It is no Python file or module, cannot be imported, or has a server with auth.
    """
    try:
        target = parse_target(written)
    except ConfigError:
        target = None
    if target is None or not target.is_python:
        raise ConfigError("An item of local must be tools.py or a module that can be imported, perhaps with :name.")
    toolset = load_python(base / target.path if target.kind == "file" else target.location, target.name)
    if toolset.skips_auth:
        raise ConfigError(
            f"{written} has a server with auth, which cannot apply to an item of local. Move the auth to the config, "
            "or run that server over HTTP and put its URL under mcpServers."
        )
    return toolset
