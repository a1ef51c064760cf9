"""What a client must be told, so that it can start a target from any folder and with a bare environment."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcpbridge.config.descriptions import URL_MARK, is_description_url
from mcpbridge.config.edits.secrets import references_in
from mcpbridge.config.models import ApiEntry, Config, ServerEntry
from mcpbridge.config.reader import read_config
from mcpbridge.config.targets import TARGET_KINDS, Target, command_words, parse_target
from mcpbridge.config.variables import input_variable
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import remember_secret
from mcpbridge.core.runtime.system import DESKTOP_PATH, DESKTOP_VARIABLES, find_program
from mcpbridge.core.secrets.credentials import expand, names_a_credential, read_env_file
from mcpbridge.core.secrets.settings import literal_names
from mcpbridge.desktop.clients import Client, programs_off_path
from mcpbridge.desktop.interpreter import lasting_python
from mcpbridge.desktop.paths import absolute, with_absolute_paths

# -P keeps the client's working folder, which may hold anything, off the import path.
MCPBRIDGE = ("-P", "-m", "mcpbridge")
_STARTUP_SECONDS = 60


@dataclass
class Launch:
    """How to start `mcpbridge serve` on a target."""

    target: Target
    """With absolute paths."""
    flags: list[str]
    values: dict[str, str] = field(default_factory=dict)
    """Variables to write out."""
    variables: dict[str, bool] = field(default_factory=dict)
    """Variables to pass on from the client's environment, and whether each must be set."""
    literal_secrets: list[str] = field(default_factory=list)
    config: Config | None = None
    """The target, if it is a config."""

    @property
    def location(self) -> str:
        """The target as one argument."""
        target = self.target
        if target.kind == "openapi" and target.is_remote and not is_description_url(target.location):
            return URL_MARK + target.location
        return f"{target.location}:{target.name}" if target.name else target.location

    @property
    def arguments(self) -> list[str]:
        """What follows the interpreter on the command line."""
        return [*MCPBRIDGE, "serve", self.location, *self.flags]

    def environment(self) -> dict[str, str]:
        """The entry's variables, with this shell's values.

        Raises:
            ConfigError: One that must be set is not.
        """
        for name, is_required in self.variables.items():
            if is_required and name not in os.environ:
                raise ConfigError(f"The target needs the environment variable {name}, which is not set.")
        passed_on = {name: expand(f"${{{name}}}", os.environ) for name in self.variables if name in os.environ}
        return {**passed_on, **self.values}

    def entry(self, client: Client, *, write_secrets: bool = False, inputs: Sequence[str] = ()) -> Json:
        """The entry for a client's file.

        Args:
            client: Whose file it is.
            write_secrets: Allow a secret in clear.
            inputs: The values that the client asks its user for.

        Raises:
            ConfigError: It would hold a secret in clear, or name a Python that will not last.
        """
        env, secrets = dict(self.values), list(self.literal_secrets)
        if client.reference is not None:
            for name, is_required in self.variables.items():
                env[name] = client.reference_to(name, optional=not is_required)
            for name in inputs:
                if input_variable(name) in env:
                    env[input_variable(name)] = f"${{input:{name}}}"
        elif not client.lists_variables:
            env = self.environment()
            for name in env.keys() - self.values.keys():
                if not holds_a_path(name):
                    remember_secret(env[name])
                    secrets.append(name)
        if secrets and not write_secrets:
            fix = "Write ${NAME} in its place"
            if not client.passes_variables:
                fix = f"{client.title} cannot pass variables on. Use a config whose entry has an envFile"
            raise ConfigError(
                f"The entry would hold {', '.join(sorted(secrets))} in clear. {fix}, or allow it with --write-secrets."
            )
        entry: Json = {"type": "stdio"} if client.needs_type else {}
        entry |= {"command": lasting_python(), "args": self.arguments}
        if client.start_seconds:
            entry["startup_timeout_sec"] = _STARTUP_SECONDS
        if client.lists_variables and self.variables:
            entry["env_vars"] = sorted(self.variables)
        if env:
            entry["env"] = dict(sorted(env.items()))
        return entry

    def need(self, variables: Iterable[tuple[str, bool]]) -> None:
        """Pass these on. Each comes with whether it must be set."""
        for name, is_required in variables:
            if name not in DESKTOP_VARIABLES:
                self.variables[name] = is_required or self.variables.get(name, False)


def holds_a_path(variable: str) -> bool:
    """Whether one of this shell's variables is plainly no secret, so that its value may be written out."""
    return not names_a_credential(variable) and Path(os.environ.get(variable, "")).is_absolute()


def plan_launch(target: Target, flags: Sequence[str], env: Sequence[str]) -> Launch:
    """Work out what a target needs.

    Args:
        target: What to serve.
        flags: More arguments for `serve`.
        env: Each is NAME, to pass that variable on, or NAME=value.

    Raises:
        ConfigError: The target is missing or broken.
    """
    target = _absolute(target)
    if target.kind == "config":
        launch = plan_gateway(read_config(target.path), flags)
    elif "--watch" in flags:
        raise ConfigError("--watch is for a config file.")
    else:
        launch = Launch(target, list(flags))
        words = shlex.split(target.location) if target.kind == "command" else [target.location]
        if target.is_remote or target.kind == "command":
            launch.literal_secrets = literal_names("url" if target.is_remote else "args", words)
            launch.need(_references(words))
        launch.literal_secrets += literal_names("", target.credentials)
        launch.need(_references(target.credentials))
        commands = words[:1] if target.kind == "command" else []
        launch.values = _values_for(commands, [target], is_remote=target.kind in ("url", "openapi"))
    for name, value in parse_variables(env).items():
        launch.values.pop(name, None)
        launch.variables.pop(name, None)
        if value is None:
            launch.variables[name] = True
        else:
            launch.values[name] = value
    return launch


def plan_gateway(config: Config, flags: Sequence[str], unsaved: Mapping[str, Collection[str]] = {}) -> Launch:
    """As `plan_launch`, for a config that need not be saved yet.

    Args:
        config: What to serve.
        flags: More arguments for `serve`.
        unsaved: By server, the variables of an env file that is yet to be written.
    """
    launch = Launch(Target("config", str(config.path)), list(flags), config=config)
    launch.need(_references([each.model_dump() for each in config.middleware]))
    launch.need(_references(config.tasks))
    commands, is_remote = [], False
    for name, entry in config.enabled.items():
        launch.need(each for each in variables_of(entry) if each[0] not in unsaved.get(name, ()))
        is_remote |= isinstance(entry, ApiEntry) or bool(entry.url)
        if isinstance(entry, ServerEntry) and entry.command:
            with suppress(ConfigError):
                commands.append(expand(entry.command, os.environ))
    modules = [parse_target(each) for each in config.local]
    launch.values = _values_for(commands, modules, is_remote=is_remote)
    return launch


def parse_variables(options: Sequence[str]) -> dict[str, str | None]:
    """The `--env` options: None for NAME, and the value for NAME=value.

    Raises:
        ConfigError: One is neither.
    """
    variables: dict[str, str | None] = {}
    for position, option in enumerate(options, 1):
        name, has_value, value = option.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ConfigError(f"--env number {position} must be NAME or NAME=value.")
        variables[name] = value if has_value else None
    return variables


def variables_of(entry: ServerEntry | ApiEntry) -> list[tuple[str, bool]]:
    """The variables that a server takes from the gateway's environment, each with whether it must be set."""
    optional = [*entry.env_vars, *entry.env_http_headers.values()] if isinstance(entry, ServerEntry) else []
    used = [*_references(entry.model_dump(exclude={"descriptions"})), *((name, False) for name in optional)]
    in_file = {}
    with suppress(ConfigError):  # starting the server reports that
        in_file = read_env_file(entry.env_file)
    return [(name, is_required) for name, is_required in used if name not in in_file]


def default_name(target: Target) -> str:
    """What a client's entry for `target` is called unless the user says."""
    if target.is_remote:
        name = urlsplit(target.location).hostname or ""
    elif target.kind == "module":
        name = target.location.rpartition(".")[2]
    elif target.kind == "command":
        name, *words = target.location.split()
        operands = [word for word in words if not word.startswith("-")]
        if operands and re.fullmatch(r"python[\d.]*|node|npx|uvx|bunx|deno", Path(name).stem):
            name = operands[0]  # its script or package says more than `python` or `npx`
        name = Path(name.strip("'\"")).stem
    else:
        name = target.path.stem
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-") or "mcpbridge"


def require_visible_name(name: str) -> None:
    """Raises ConfigError if `name` cannot be an entry's."""
    if not name.strip() or not name.isprintable():
        raise ConfigError("An entry's name must be one line of visible text.")


def _absolute(target: Target) -> Target:
    if target.kind in ("file", "config", "openapi") and not target.is_remote:
        if not target.path.is_file():
            raise ConfigError(f"There is no file {target.path.absolute()}.")
        return replace(target, location=str(absolute(target.location)))
    if target.kind != "command":
        return target
    command, *words = command_words(target.location)
    program = find_program(os.path.expanduser(command))  # noqa: PTH111 - Path would drop a leading ./
    if program is None and os.path.isdir(target.location):  # noqa: PTH112 - it may be long
        raise ConfigError(f"{target.location!r} is a folder. {TARGET_KINDS}")
    if program is None:
        raise ConfigError(f"The command {command!r} was not found. Install it, or give its full path.")
    return replace(target, location=shlex.join([str(absolute(program)), *with_absolute_paths(words)]))


def _references(value: Any) -> list[tuple[str, bool]]:
    return [(name, default is None) for name, default in references_in(value)]


def _values_for(commands: Sequence[str], targets: Sequence[Target], *, is_remote: bool) -> dict[str, str]:
    values = {"PATH": _path_for(commands), "PYTHONPATH": os.pathsep.join(dict.fromkeys(_import_folders(targets)))}
    if is_remote:
        values["MCPBRIDGE_DATA_DIR"] = os.environ.get("MCPBRIDGE_DATA_DIR", "")  # where a login's tokens are
    return {name: value for name, value in values.items() if value}


def _path_for(commands: Sequence[str]) -> str:
    """Only the folders that are needed, so that the entry is the same from any shell. Empty if none is."""
    needed = {program.parent for command in commands for program in programs_off_path(command)}
    in_order = dict.fromkeys(str(folder) for folder in map(absolute, os.get_exec_path()) if folder in needed)
    return os.pathsep.join([*in_order, DESKTOP_PATH]) if in_order else ""


def _import_folders(targets: Sequence[Target]) -> Iterator[str]:
    """Where the modules are that are importable only from here."""
    folders = [str(absolute(each)) for each in (*os.environ.get("PYTHONPATH", "").split(os.pathsep), ".")]
    for target in targets:
        if target.kind == "module":
            package = target.location.partition(".")[0]
            yield from [folder for folder in folders if PathFinder.find_spec(package, [folder])][:1]
