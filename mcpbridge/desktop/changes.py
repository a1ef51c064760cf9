"""What an edit to one's servers did, and what is left for the user to do."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mcpbridge.config.models import Config
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import default_prefix
from mcpbridge.desktop.client_file import ClientFile
from mcpbridge.desktop.clients import CLIENTS, installed_files, project_files
from mcpbridge.desktop.launch import plan_gateway


@dataclass
class Change:
    """What was done, or would be without `dry_run`."""

    summary: str
    """One sentence."""
    diff: str = ""
    """With secrets masked. Empty if no file changes."""
    notes: list[str] = field(default_factory=list)
    """What the user should know or do."""
    backup: Path | None = None


def command_line(*words: object) -> str:
    """An mcpbridge command to show to the user."""
    return f"`{shlex.join(['mcpbridge', *map(str, words)])}`"


def lock_notes(config: Config, names: Iterable[str]) -> Iterator[str]:
    """How to approve these servers, which the config's lock file does not know."""
    names = list(names)
    if names and os.path.lexists(config.lock_path):
        options = []
        for name in names:
            prefix = config.servers[name].prefix
            options += ["--only", f"{default_prefix(name) if prefix is None else prefix}*"]
        command = command_line("lock", config.path, *options)
        yield f"The lock file withholds new tools. To approve them, run {command}."


def installed_gateways(config: Path) -> Iterator[tuple[ClientFile, str]]:
    """Each entry of the user's or this project's clients that serves `config`: its file, and its name there."""
    for path, client in (installed_files() | project_files()).items():
        if client in CLIENTS:
            with suppress(ConfigError):  # another client's broken file is not this command's business
                file = ClientFile(client, path)
                yield from ((file, name) for name in file.gateways_of(config))


def gateway_notes(config: Config, apart_from: Path | None = None) -> Iterator[str]:
    """What the installed clients' entries for this config lack, now that its servers have changed."""
    launch = plan_gateway(config, [])
    for file, name in installed_gateways(config.path):
        if file.path == apart_from:
            continue
        client, entry = file.client, file.servers[name]
        env = entry.get("env") or {}
        passed_on = [*env, *entry.get("env_vars", ())]
        lacking = [each for each, is_required in launch.variables.items() if is_required and each not in passed_on]
        if lacking and not client.passes_variables:
            yield f"{client.title} cannot pass {', '.join(lacking)} on. Give that server an envFile."
            lacking = []
        if "PATH" in launch.values and ("PATH" in env or not client.runs_in_terminal):
            has = str(env.get("PATH", "")).split(os.pathsep)
            if any(folder not in has for folder in launch.values["PATH"].split(os.pathsep)):
                lacking.append("a folder on its PATH")
        if lacking:
            elsewhere = [] if file.path == client.config_path() else ["--config-path", file.path]
            command = command_line("import", client.name, config.path, *elsewhere)
            yield f"{client.title}'s entry {name!r} lacks {', '.join(lacking)}. To update it, run {command}."
