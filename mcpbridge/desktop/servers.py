"""Adding a server to a config, removing one, and switching one on or off."""

import json
import os
import re
from collections.abc import Sequence

from mcpbridge.config.descriptions import is_description_url
from mcpbridge.config.models import ServerEntry
from mcpbridge.config.reader import config_of
from mcpbridge.config.targets import command_words
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.files import editing
from mcpbridge.core.text import counted
from mcpbridge.desktop.changes import Change, gateway_notes, lock_notes
from mcpbridge.desktop.config_file import ConfigFile, config_path_of, without_secrets
from mcpbridge.desktop.launch import parse_variables, require_visible_name
from mcpbridge.desktop.paths import with_absolute_paths

_ADDRESS_KEYS = ("type", "command", "args", "url", "envFile")


def entry_for(words: Sequence[str], env: Sequence[str] = (), credentials: Json | None = None) -> Json:
    """The config entry for what was typed on a command line.

    Args:
        words: A URL, or a command and its arguments. Relative paths start in the current folder.
        env: For a command: each is NAME, to pass that variable on, or NAME=value.
        credentials: For a URL: its `headers` and `token`.

    Raises:
        ConfigError: They do not fit together.
    """
    if re.match(r"(?i)https?://", words[0]):
        if len(words) > 1 or env:
            raise ConfigError("A URL takes no arguments and no --env. Use --header or --token-env.")
        return {"url": words[0], **(credentials or {})}
    if credentials:
        raise ConfigError("--header and --token-env are for a URL. For a command, use --env.")
    if len(words) == 1 and words[0].strip() and not os.path.exists(words[0]):  # noqa: PTH110 - it may be long
        words = command_words(words[0])  # quoted whole, as other commands take it
    command, *arguments = with_absolute_paths(list(words))
    entry: Json = {"command": command}
    if arguments:
        entry["args"] = arguments
    for name, value in parse_variables(env).items():
        entry.setdefault("env", {})[name] = f"${{{name}}}" if value is None else value
    return entry


def add_server(
    config: str | os.PathLike[str],
    name: str,
    entry: Json,
    *,
    check: bool = True,
    force: bool = False,
    dry_run: bool = False,
) -> Change:
    """Try a server, and add it to a config. Its secrets go to an env file.

    Args:
        config: The file. It is made if it is missing.
        name: The server's name there.
        entry: As `entry_for` gives it.
        check: Start the server first.
        force: Replace an entry of the same name.
        dry_run: Write nothing.

    Raises:
        ConfigError: Nothing was written.
    """
    path = config_path_of(config)
    require_visible_name(name)
    written, secrets = without_secrets(name, entry)

    def edited() -> tuple[ConfigFile, object]:
        """The file with the new entry, and the entry that it had under that name."""
        file = ConfigFile(path, must_exist=False)
        before = file.servers
        if name in before and not force:
            raise ConfigError(f"{path} has a server named {name!r} already. Choose another name, or add --force.")
        file.set_server(name, written, secrets)
        return file, before.get(name)

    file, replaced = edited()
    alone = config_of({"mcpServers": {name: entry}}, path)
    if name in alone.refused:
        raise ConfigError(f"{name} cannot be served: {alone.refused[name]}")
    after = file.read()
    needs_caller = bool(alone.servers[name].taken_from_callers)
    tools = f" ({counted(_tried(name, alone.servers[name], file), 'tool')})" if check and not needs_caller else ""
    backup = None
    if not dry_run:
        with editing(path):
            file, replaced = edited()  # it may have been saved during the trial
            backup = file.save(backup=force)
    notes = [f"Its secrets are in {each}, which only you can read." for each in file.new_env_files]
    if isinstance(replaced, dict) and (lost := [key for key in replaced if key not in (*written, *_ADDRESS_KEYS)]):
        notes.append(f"The entry that it replaces had {', '.join(lost)}, which this one has not.")
    if check and needs_caller:
        notes.append("It is reached as each caller, so it was not tried. `mcpbridge doctor` tries it as one of them.")
    notes += [*lock_notes(after, [name]), *([] if dry_run else gateway_notes(after))]
    return Change(f"Added {name!r}{tools} to {path}", file.diff(), notes, backup)


def remove_server(config: str | os.PathLike[str], name: str, *, dry_run: bool = False) -> Change:
    """Take a server out of a config, and keep the old file as a backup.

    Args:
        config: The file.
        name: The server's name there.
        dry_run: Write nothing.

    Raises:
        ConfigError: There is no such server, or the file cannot be edited.
    """
    path = config_path_of(config)
    ConfigFile(path).require_server(name)
    with editing(path, dry_run=dry_run):
        file = ConfigFile(path)
        file.require_server(name)
        entry = file.servers[name]
        place = file.place_of(name)
        while name in file.servers:  # a file that is meant for two clients has it twice
            file.remove(file.place_of(name))
        if place[0] not in file.data:  # in TOML the section goes with its last server
            file.set(place[:1], {})
        backup = None if dry_run else file.save(backup=True)
    notes = _chain_notes(file, name, entry)
    if isinstance(entry, dict) and entry.get("envFile"):
        notes.append(f"Its env file is still there: {entry['envFile']}")
    return Change(f"Removed {name!r} from {path}", file.diff(), notes, backup)


def switch_server(config: str | os.PathLike[str], name: str, *, enabled: bool, dry_run: bool = False) -> Change:
    """Switch a config's server on or off.

    Args:
        config: The file.
        name: The server's name there.
        enabled: Whether it is to be served.
        dry_run: Write nothing.

    Raises:
        ConfigError: There is no such server, or the file cannot be edited.
    """
    path = config_path_of(config)
    state = "enabled" if enabled else "disabled"
    ConfigFile(path).require_server(name)
    with editing(path, dry_run=dry_run):
        file = ConfigFile(path)
        file.require_server(name)
        _switch(file, name, enabled)
        if not file.is_changed:
            return Change(f"Nothing changed: {name!r} is {state} already.")
        if not dry_run:
            file.save(backup=False)
    notes = list(gateway_notes(file.read())) if enabled else _chain_notes(file, name, file.servers[name])
    return Change(f"{state.capitalize()} {name!r} in {path}", file.diff(), notes)


def _switch(file: ConfigFile, name: str, enabled: bool) -> None:
    place, entry = file.place_of(name), file.servers[name]
    if not isinstance(entry, dict):
        raise ConfigError(f"{'.'.join(place)} in {file.path} is no server. Mend it, or remove it.")
    if "enabled" in entry or place[0] == "mcp_servers":  # Codex's spelling
        if entry.get("enabled", True) != enabled:
            file.set([*place, "enabled"], enabled)
    elif not enabled and not entry.get("disabled"):
        file.set([*place, "disabled"], True)
    if enabled and entry.get("disabled"):
        file.remove([*place, "disabled"])
    if enabled:
        after = file.read()
        if name not in after.servers or after.servers[name].disabled:
            reason = after.refused.get(name, "a list elsewhere in its client's settings switches it off.")
            raise ConfigError(f"{name} cannot be enabled: {reason}")


def _tried(name: str, entry: ServerEntry, file: ConfigFile) -> int:
    from mcpbridge.desktop.trial import try_servers  # only this needs the SDK

    outcome = try_servers({name: entry}, file.base)[name]
    if isinstance(outcome, str):
        if is_description_url(entry.url or ""):
            outcome += f" If that is an OpenAPI description, list it under openapi in {file.path}."
        raise ConfigError(
            f"Nothing was written, because {name} does not start. {outcome}\n--no-check adds it as it is."
        )
    return outcome


def _chain_notes(file: ConfigFile, name: str, entry: object) -> list[str]:
    prefix = entry.get("prefix") if isinstance(entry, dict) else None
    chains = file.data.get("pipelines")
    if not isinstance(chains, dict):
        return []
    calls_it = json.dumps({"tool": prefix or f"{name}__"})[1:-2]
    users = [chain for chain, spec in chains.items() if calls_it in json.dumps(spec, default=str)]
    return [f"The chain {chain!r} calls its tools, and is withheld without them." for chain in users]
