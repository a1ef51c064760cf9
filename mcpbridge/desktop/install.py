"""Adding a target to a desktop client's servers, and taking it out again."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcpbridge.config.models import ServerEntry
from mcpbridge.config.reader import config_of
from mcpbridge.config.targets import Target, parse_target
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.files import editing
from mcpbridge.desktop.changes import command_line
from mcpbridge.desktop.client_file import ClientFile, starts_mcpbridge
from mcpbridge.desktop.clients import client_named
from mcpbridge.desktop.launch import Launch, default_name, plan_launch, require_visible_name

Action = Literal["added", "replaced", "removed", "unchanged"]


@dataclass(frozen=True)
class Installation:
    """What `install` or `uninstall` did to a client's file. With `dry_run`, what it would have done."""

    action: Action
    """What happened to the entry."""
    name: str
    """The entry's name."""
    path: Path
    """The client's file."""
    diff: str = ""
    """The change to that file, with secrets masked."""
    backup: Path | None = None
    """A copy of the file as it was, if one was made."""
    tools: int | None = None
    """How many tools the entry offered when it was tried."""
    variables: tuple[str, ...] = ()
    """The variables that must be set in the environment that the client is started in."""
    warnings: tuple[str, ...] = ()
    """A warning for each server that the client now has twice."""


def install(
    client: str,
    target: str | os.PathLike[str] | Target,
    *,
    name: str | None = None,
    config_path: str | os.PathLike[str] | None = None,
    env: Sequence[str] = (),
    serve_flags: Sequence[str] = (),
    write_secrets: bool = False,
    check: bool = True,
    force: bool = False,
    dry_run: bool = False,
) -> Installation:
    """Have a client start `mcpbridge serve TARGET`.

    Args:
        client: claude-desktop, claude-code, cursor, vscode or codex.
        target: A Python file or module, a config file or a URL.
        name: The entry's name. By default, the target's.
        config_path: The client's file. By default, the user's own.
        env: `NAME` passes a variable on, and `NAME=value` writes one out.
        serve_flags: More arguments for `serve`, such as `--search` or `--watch`.
        write_secrets: Allow a secret in the file, where the client has no way to refer to it.
        check: Start the entry before writing it.
        force: Replace a different entry of the same name.
        dry_run: Write nothing.

    Raises:
        ConfigError: Nothing was written.
    """
    known = client_named(client)
    target = target if isinstance(target, Target) else parse_target(target)
    name = default_name(target) if name is None else name
    require_visible_name(name)
    file = ClientFile(known, config_path)
    launch = plan_launch(target, serve_flags, env)
    if target.kind == "config" and file.path.exists() and file.path.samefile(target.path):
        raise ConfigError(
            f"{known.title} would start each server of {file.path} twice, once itself and once behind mcpbridge. "
            f"Move the servers to a file of their own with {command_line('import', client, 'servers.yaml')}."
        )
    entry = launch.entry(known, write_secrets=write_secrets, inputs=file.inputs)
    if _action_on(file, name, entry, force) == "unchanged":
        return Installation("unchanged", name, file.path, warnings=_warnings(file, name, launch))
    tools = None
    if check:
        from mcpbridge.desktop.trial import try_launch  # only this needs the SDK

        tools = try_launch(launch)
    with editing(file.path, dry_run=dry_run):
        file = ClientFile(known, file.path)  # a running client may have saved it during the trial
        action = _action_on(file, name, entry, force)
        if action != "unchanged":
            file.set_entry(name, entry)
        backup = None if dry_run else file.save(backup=True)
    variables = tuple(key for key, is_required in launch.variables.items() if is_required and known.passes_variables)
    return Installation(action, name, file.path, file.diff(), backup, tools, variables, _warnings(file, name, launch))


def uninstall(
    client: str,
    name: str,
    *,
    config_path: str | os.PathLike[str] | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Installation:
    """Remove an entry from a client's servers.

    Args:
        client: claude-desktop, claude-code, cursor, vscode or codex.
        name: The entry's name, or the target that `install` named it after.
        config_path: The client's file. By default, the user's own.
        force: Remove it even if it does not start mcpbridge.
        dry_run: Write nothing.

    Raises:
        ConfigError: The file cannot be edited, or the entry does not start mcpbridge and `force` is not set.
    """
    file = ClientFile(client_named(client), config_path)
    if name not in file.servers:
        target = parse_target(name, commands=True)
        if target.kind != "command":
            name = default_name(target)
    if name not in file.servers:
        return Installation("unchanged", name, file.path)
    with editing(file.path, dry_run=dry_run):
        file = ClientFile(file.client, file.path)
        if name in file.servers and not force and not starts_mcpbridge(file.servers[name]):
            raise ConfigError(f"The entry {name!r} in {file.path} does not start mcpbridge. --force removes it anyway.")
        file.remove_entry(name)
        backup = None if dry_run else file.save(backup=True)
    return Installation("removed", name, file.path, file.diff(), backup)


def _action_on(file: ClientFile, name: str, entry: Json, force: bool) -> Action:
    if name not in file.servers:
        return "added"
    if file.servers[name] == entry:
        return "unchanged"
    if not force:
        raise ConfigError(
            f"{file.path} has a different entry named {name!r}. "
            "Choose another name with --name, or replace it with --force (add --dry-run to see the change)."
        )
    return "replaced"


def _warnings(file: ClientFile, name: str, launch: Launch) -> tuple[str, ...]:
    entries = launch.config.enabled if launch.config is not None and "--as" not in launch.flags else {}
    needs_caller = [
        f"{server} takes values from each caller, so it is offered only if you add --as NAME to the entry's args."
        for server, entry in entries.items()
        if entry.taken_from_callers
    ]
    return (*_doubled(file, name, launch), *needs_caller)


def _doubled(file: ClientFile, name: str, launch: Launch) -> tuple[str, ...]:
    """A warning if the client's other entries start what the target starts."""
    target, title = launch.target, file.client.title
    served: list[list[str]] = []
    if launch.config is not None:
        served = [_identity(each) for each in launch.config.servers.values() if not each.disabled]
    elif target.kind == "url":
        served = [_identity(ServerEntry(url=target.location))]
    elif target.kind == "command":
        command, *arguments = shlex.split(target.location)
        served = [_identity(ServerEntry(command=command, args=arguments))]
    doubled = []
    with suppress(ConfigError):
        for other, entry in config_of(file.data, file.path).servers.items():
            serves_it_too = starts_mcpbridge(file.servers.get(other)) and launch.location in entry.args
            if other != name and not entry.disabled and (serves_it_too or _identity(entry) in served):
                doubled.append(other)
    if not doubled:
        return ()
    warning = f"{title} also starts {', '.join(doubled)} itself, so it will show those tools twice."
    if launch.config is not None and not set(doubled) <= set(file.gateways_of(target.path)):
        command = command_line("import", file.client.name, target.location, "--config-path", file.path)
        warning += f" To leave them to the gateway, run {command}."
    return (warning,)


def _identity(entry: ServerEntry) -> list[str]:
    if entry.command:
        return [Path(entry.command).stem, *entry.args]
    return [(entry.url or "").rstrip("/")]
