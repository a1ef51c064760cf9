"""Adding a target to a desktop client's servers, and taking it out again."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcpbridge.config.targets import Target, parse_target
from mcpbridge.core.errors import ConfigError
from mcpbridge.desktop.client_file import ClientFile
from mcpbridge.desktop.clients import Client, client_named
from mcpbridge.desktop.launch import default_name, plan_launch
from mcpbridge.desktop.trial import try_launch

Action = Literal["added", "replaced", "removed", "unchanged"]


@dataclass(frozen=True)
class Installation:
    """What was done to a client's file, or would be without `dry_run`."""

    action: Action
    name: str
    path: Path
    diff: str = ""
    backup: Path | None = None
    tools: int | None = None
    """How many the entry offered when it was tried."""
    variables: tuple[str, ...] = ()
    """What must be set in the environment that the client is started in."""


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
        env: `NAME` passes a variable on, and `NAME=value` writes one out.
        serve_flags: More arguments for `serve`, such as `--search`.
        write_secrets: Allow a secret in the file, where the client has no way to refer to it.
        check: Start the entry before writing it.
        force: Replace a different entry of the same name.

    Raises:
        ConfigError: Nothing was written.
    """
    known = client_named(client)
    target = target if isinstance(target, Target) else parse_target(target)
    name = default_name(target) if name is None else name
    if not name.strip() or not name.isprintable():
        raise ConfigError("An entry's name must be one line of visible text.")
    file = _file_of(known, config_path)
    launch = plan_launch(target, serve_flags, env)
    if target.kind == "config" and file.path.exists() and file.path.samefile(target.path):
        raise ConfigError(
            f"{known.title} would start each server of {file.path} twice, once itself and once behind mcpbridge. "
            "Move the servers to a file of their own, and install that."
        )
    entry = launch.entry(known, write_secrets=write_secrets)

    def action_on(file: ClientFile) -> Action:
        if name not in file.servers:
            return "added"
        if file.servers[name] != entry and not force:
            raise ConfigError(
                f"{file.path} has a different entry named {name!r}. "
                "Choose another name with --name, or replace it with --force (add --dry-run to see the change)."
            )
        return "unchanged" if file.servers[name] == entry else "replaced"

    tools = try_launch(launch) if action_on(file) != "unchanged" and check else None
    file = ClientFile(known, file.path)  # a running client may have saved it during the trial
    if (action := action_on(file)) == "unchanged":
        return Installation(action, name, file.path)
    text = file.edited(name, entry)
    variables = tuple(key for key, is_required in launch.variables.items() if is_required and known.passes_variables)
    return Installation(
        action, name, file.path, file.diff(text), None if dry_run else file.save(text), tools, variables
    )


def uninstall(
    client: str,
    name: str,
    *,
    config_path: str | os.PathLike[str] | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Installation:
    """Remove the entry of that name, or the one that `install` names after that target.

    Raises:
        ConfigError: The file cannot be edited, or the entry does not start mcpbridge and `force` is not set.
    """
    file = _file_of(client_named(client), config_path)
    if name not in file.servers and (target := parse_target(name, commands=True)).kind != "command":
        name = default_name(target)
    if name not in file.servers:
        return Installation("unchanged", name, file.path)
    if not force and not _starts_mcpbridge(file.servers[name]):
        raise ConfigError(f"The entry {name!r} in {file.path} does not start mcpbridge. --force removes it anyway.")
    text = file.edited(name, None)
    return Installation("removed", name, file.path, file.diff(text), None if dry_run else file.save(text))


def _file_of(client: Client, path: str | os.PathLike[str] | None) -> ClientFile:
    return ClientFile(client, client.config_path() if path is None else Path(path).expanduser().absolute())


def _starts_mcpbridge(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("args"), list):
        return False
    words = [Path(str(word)).stem for word in (entry.get("command"), *entry["args"])]
    return "mcpbridge" in words and "serve" in words
