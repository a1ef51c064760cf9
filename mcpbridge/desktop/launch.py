"""What a client must be told, so that it can start a target from any folder and with a bare environment."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS

from mcpbridge.client.toolset import MCPToolset
from mcpbridge.config.models import ServerEntry
from mcpbridge.config.reader import read_config
from mcpbridge.config.targets import Target, parse_target
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import remember_secret
from mcpbridge.core.runtime.system import DESKTOP_PATH, find_program
from mcpbridge.core.secrets.credentials import expand, names_a_credential, read_env_file
from mcpbridge.desktop.clients import Client, programs_off_path
from mcpbridge.gateway.targets import load_toolset

# -P keeps the client's working folder, which may hold anything, off the import path.
MCPBRIDGE = ("-P", "-m", "mcpbridge")
_REFERENCE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)(:-[^}]*)?\}")
_STARTUP_SECONDS = 60


@dataclass
class Launch:
    target: Target
    """With absolute paths."""
    flags: list[str]
    values: dict[str, str] = field(default_factory=dict)
    """Variables to write out."""
    variables: dict[str, bool] = field(default_factory=dict)
    """Variables to pass on from the client's environment, and whether each must be set."""
    literal_secrets: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> list[str]:
        target = self.target
        return [*MCPBRIDGE, "serve", target.location + (f":{target.name}" if target.name else ""), *self.flags]

    def environment(self) -> dict[str, str]:
        """Raises ConfigError if a variable that must be set is not."""
        for name, is_required in self.variables.items():
            if is_required and name not in os.environ:
                raise ConfigError(f"The target needs the environment variable {name}, which is not set.")
        passed_on = {name: expand(f"${{{name}}}", os.environ) for name in self.variables if name in os.environ}
        return {**passed_on, **self.values}

    def entry(self, client: Client, *, write_secrets: bool) -> Json:
        """Raises ConfigError if it would hold a secret in clear, unless that is asked for."""
        env, secrets = dict(self.values), list(self.literal_secrets)
        if client.reference is not None:
            for name, is_required in self.variables.items():
                form = client.reference if is_required else client.optional_reference or client.reference
                env[name] = form.replace("NAME", name)
        elif not client.lists_variables:
            env = self.environment()
            for name in env.keys() - self.values.keys():
                if names_a_credential(name) or not Path(env[name]).is_absolute():
                    remember_secret(env[name])
                    secrets.append(name)
        if secrets and not write_secrets:
            fix = "Write ${NAME} in its place"
            if not client.passes_variables:
                fix = f"{client.title} cannot pass variables on. Use a config whose entry has an envFile"
            raise ConfigError(
                f"The entry would hold {', '.join(sorted(secrets))} in clear. {fix}, or allow it with --write-secrets."
            )
        entry = {
            "type": client.needs_type and "stdio",
            "command": sys.executable,  # not resolved: a virtualenv is known by where its link lies
            "args": self.arguments,
            "startup_timeout_sec": client.start_seconds and _STARTUP_SECONDS,
            "env_vars": client.lists_variables and sorted(self.variables),
            "env": dict(sorted(env.items())),
        }
        return {key: value for key, value in entry.items() if value}


def plan_launch(target: Target, flags: Sequence[str], env: Sequence[str]) -> Launch:
    """Each of `env` is NAME, to pass that variable on, or NAME=value."""
    launch = Launch(_absolute(target), list(flags))
    commands, modules, is_remote = [], [target], target.kind == "url"
    if target.kind == "config":
        config = read_config(launch.target.path)
        entries = [entry for entry in config.servers.values() if not entry.disabled]
        _need(launch, _references([each.model_dump() for each in config.middleware]))
        for entry in entries:
            _need(launch, _variables_of(entry))
            with suppress(ConfigError):
                commands += [expand(entry.command, os.environ)] if entry.command else []
        modules, is_remote = [parse_target(each) for each in config.local], any(entry.url for entry in entries)
    elif target.kind in ("url", "command"):
        toolset = load_toolset(launch.target)
        assert isinstance(toolset, MCPToolset)
        launch.literal_secrets = toolset.server_info.literal_credentials()
        _need(launch, _references(target.location))
        commands = shlex.split(launch.target.location)[:1] if target.kind == "command" else []
    found = {
        "PATH": _path_for(commands),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(_import_folders(modules))),
        "MCPBRIDGE_DATA_DIR": is_remote and os.environ.get("MCPBRIDGE_DATA_DIR"),  # where a login's tokens are
    }
    launch.values = {name: value for name, value in found.items() if value}
    for position, (name, has_value, value) in enumerate((each.partition("=") for each in env), 1):
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ConfigError(f"--env number {position} must be NAME or NAME=value.")
        launch.values.pop(name, None)
        launch.variables.pop(name, None)
        if has_value:
            launch.values[name] = value
        else:
            launch.variables[name] = True
    return launch


def default_name(target: Target) -> str:
    if target.kind == "url":
        name = urlsplit(target.location).hostname or ""
    elif target.kind == "module":
        name = target.location.rpartition(".")[2]
    elif target.kind == "command":  # its script or package says more than `python` or `npx`
        program, *words = target.location.split()
        runs_another = re.fullmatch(r"python[\d.]*|node|npx|uvx|bunx|deno", Path(program).stem)
        name = Path(next((word for word in words if runs_another and word[0] != "-"), program).strip("'\"")).stem
    else:
        name = target.path.stem
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-") or "mcpbridge"


def _absolute(target: Target) -> Target:
    if target.kind in ("file", "config"):
        if not target.path.is_file():
            raise ConfigError(f"There is no file {target.path.absolute()}.")
        return replace(target, location=_from_root(target.location))
    if target.kind != "command":
        return target
    endpoint = load_toolset(target).server_info  # type: ignore[attr-defined]
    program = find_program(str(Path(endpoint.command).expanduser()))
    if program is None:
        raise ConfigError(f"The command {endpoint.command!r} was not found. Install it, or give its full path.")
    words = [_from_root(word) if _is_path(word) else word for word in endpoint.args]
    return replace(target, location=shlex.join([_from_root(program), *words]))


def _is_path(word: str) -> bool:
    """A plain word, such as `run`, is not taken for a folder that happens to have its name."""
    return bool(re.search(r"[./\\]", word)) and os.path.exists(word)  # noqa: PTH110 - Path raises for a long word


def _from_root(path: str | Path) -> str:
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100 - links stay links


def _need(launch: Launch, variables: Iterator[tuple[str, bool]]) -> None:
    for name, is_required in variables:
        if name not in DEFAULT_INHERITED_ENV_VARS:
            launch.variables[name] = is_required or launch.variables.get(name, False)


def _variables_of(entry: ServerEntry) -> Iterator[tuple[str, bool]]:
    in_file = read_env_file(entry.env_file)
    optional = [*entry.env_vars, *entry.env_http_headers.values()]
    used = [*_references(entry.model_dump(exclude={"descriptions"})), *((name, False) for name in optional)]
    return (each for each in used if each[0] not in in_file)


def _references(value: Any) -> Iterator[tuple[str, bool]]:
    if isinstance(value, str):
        yield from ((name, not default) for name, default in _REFERENCE.findall(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def _path_for(commands: Sequence[str]) -> str:
    """Only the folders that are needed, so that the entry is the same from any shell. Empty if none is."""
    needed = {str(program.parent) for command in commands for program in programs_off_path(command)}
    in_order = dict.fromkeys(folder for folder in map(_from_root, os.get_exec_path()) if folder in needed)
    return os.pathsep.join([*in_order, DESKTOP_PATH]) if in_order else ""


def _import_folders(targets: Sequence[Target]) -> Iterator[str]:
    """Where the modules are that are importable only from here."""
    folders = [_from_root(each) for each in (*os.environ.get("PYTHONPATH", "").split(os.pathsep), ".")]
    for package in (each.location.partition(".")[0] for each in targets if each.kind == "module"):
        yield from [folder for folder in folders if PathFinder.find_spec(package, [folder])][:1]
