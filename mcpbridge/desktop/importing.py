"""Moving a client's servers into a config, and leaving one gateway entry in their place."""

import os
from collections.abc import Iterator
from pathlib import Path

from mcpbridge.config.edits.secrets import unused_name
from mcpbridge.config.models import Config
from mcpbridge.config.targets import Target
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.files import editing
from mcpbridge.core.text import counted
from mcpbridge.desktop.changes import Change, gateway_notes, lock_notes
from mcpbridge.desktop.client_file import ClientFile
from mcpbridge.desktop.clients import client_named
from mcpbridge.desktop.config_file import ConfigFile, config_path_of
from mcpbridge.desktop.from_client import ClientServers, Movable, meaning_of
from mcpbridge.desktop.interpreter import lasting_python
from mcpbridge.desktop.launch import default_name, holds_a_path, plan_gateway, require_visible_name, variables_of

_YEAR_IN_SECONDS = 365 * 24 * 3600


def import_servers(
    client: str,
    config: str | os.PathLike[str],
    *,
    name: str | None = None,
    config_path: str | os.PathLike[str] | None = None,
    check: bool = True,
    dry_run: bool = False,
) -> Change:
    """Move a client's servers behind the gateway. One that would not work the same there stays where it is.

    The config is written before the client's file, so a failure in between loses no server.

    Args:
        client: claude-desktop, claude-code, cursor, vscode or codex.
        config: The file to keep them in. It is made if it is missing, and merged with if not.
        name: The gateway entry's name. By default, the config's.
        config_path: The client's file. By default, the user's own.
        check: Start each server first, and leave those that fail.
        dry_run: Write nothing.

    Raises:
        ConfigError: The client's file is as it was.
    """
    known, path = client_named(client), config_path_of(config)
    source = ClientFile(known, config_path)
    if not source.path.exists():
        raise ConfigError(f"{known.title} has no file {source.path}. Name its file with --config-path.")
    if os.path.realpath(path) == os.path.realpath(source.path):
        raise ConfigError("CONFIG is the client's own file. Name a new one to keep the servers in: servers.yaml.")
    if name is not None:
        require_visible_name(name)
    lasting_python()
    if not dry_run:
        source.require_writable()
    ConfigFile(path, must_exist=False).read()
    failures = _failures(ClientServers(source, path)) if check else {}
    with editing(path, source.path, dry_run=dry_run):
        # Both are read again, since a running client may have saved its file during the trial.
        move = _Move(ClientFile(known, source.path), ConfigFile(path, must_exist=False), failures)
        change = move.plan(name)
        if not dry_run and change.diff:
            move.config.save(backup=False)
            change.backup = move.source.save(backup=True)
            change.notes += move.closing_notes(change.backup)
    return change


def _failures(servers: ClientServers) -> dict[str, str]:
    """Why each server does not start. One that needs a variable which only its client has is not tried."""
    entries = {}
    for name, movable in servers.movable.items():
        lacks_a_variable = any(must and each not in os.environ for each, must in variables_of(movable.checked))
        if not movable.checked.disabled and not lacks_a_variable:
            entries[name] = movable.checked
    if not servers.movable:
        return {}
    from mcpbridge.desktop.trial import require_mcpbridge_starts, try_servers  # only these need the SDK

    require_mcpbridge_starts()
    outcomes = try_servers(entries, servers.base)
    return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}


class _Move:
    def __init__(self, source: ClientFile, config: ConfigFile, failures: dict[str, str]) -> None:
        self.source, self.config, self._client = source, config, source.client
        self._servers = ClientServers(source, config.path)
        self._staying = dict(self._servers.staying)
        for name, cause in failures.items():
            self._staying[name] = f"it does not start here (--no-check moves it anyway). {cause}"
        self._moving = {name: each for name, each in self._servers.movable.items() if name not in self._staying}
        self._notes: list[str] = []
        self._added: dict[str, list[str]] = {}
        """The servers that are new to the config, with the variables of their env files."""

    def plan(self, gateway_name: str | None) -> Change:
        """Make the changes to both files, in memory."""
        gateways = self.source.gateways_of(self.config.path)
        if self._moving:
            self._move_servers()
        if self._moving or gateways:
            self._write_gateway(gateways[0] if gateways else gateway_name)
        for name in self._moving:
            if name not in self.source.gateways_of(self.config.path):  # the gateway may have taken its name
                self.source.remove_entry(name)
        notes = [f"{name} stays in {self._client.title}: {reason}" for name, reason in self._staying.items()]
        notes += [*self._notes, *self._servers.warnings]
        summary = f"Moved {counted(len(self._moving), 'server')} to {self.config.path}: {', '.join(self._moving)}"
        if not self._moving and self.source.is_changed:
            summary = f"Updated {gateways[0]!r} in {self.source.path}"
        elif not self._moving:
            summary = f"Nothing changed: {self.source.path} has no server to move."
        return Change(summary, "\n".join(filter(None, [self.config.diff(), self.source.diff()])), notes)

    def closing_notes(self, backup: Path | None) -> Iterator[str]:
        after = self.config.read()
        if any(each.secrets for each in self._moving.values()):
            yield f"The secrets are now in {self.config.private_folder}, which only you can read."
            if backup is not None:
                yield f"{backup.name} still holds them in clear. Delete it once all works."
        yield from lock_notes(after, self._added)
        yield from gateway_notes(after, apart_from=self.source.path)
        if self._moving:
            yield f"Tools are now named SERVER__TOOL, so allow or block them again in {self._client.title}."
        yield f"Restart {self._client.title} to see the change."

    def _move_servers(self) -> None:
        before = self.config.read()
        meanings = {name: meaning_of(self.config, before, name) for name in before.servers}
        originals = self.config.originals()
        noted = originals.setdefault(str(self.source.path), {})
        for name, movable in self._moving.items():
            new_name = self._merge(name, movable, meanings, noted)
            noted[new_name] = {"name": name, "entry": movable.original, "unused": movable.unused_keys}
            noted[new_name] |= {"spelling": movable.spelling, "imported_as": self.config.servers[new_name]}
            if movable.unused_keys:
                keys = ", ".join(movable.unused_keys)
                self._notes.append(f"{name} has {keys}, which the gateway does not use. eject puts that back.")
        self.config.set_originals(originals)

    def _merge(self, name: str, movable: Movable, meanings: dict[str, Json | None], noted: Json) -> str:
        """Add the server unless the config has it. Returns its name there."""
        for known, meaning in meanings.items():
            noted_name = noted.get(known, {}).get("name", name)
            is_claimed = noted_name != name and noted_name in self._moving  # the client runs it under two names
            if meaning == movable.meaning and not is_claimed and (known == name or known not in self._moving):
                if known != name:
                    self._notes.append(f"{name} is in the config already, as {known!r}.")
                return known
        new_name = name
        if name in self.config.servers:
            new_name = unused_name(f"{name}-{self._client.name}", [*self.config.servers, *self._moving], "-")
            self._notes.append(f"The config has a different {name!r}, so this one is called {new_name!r} there.")
        entry = movable.entry
        if self.config.path.suffix.lower() == ".toml" and entry.get("invocation_timeout", 0) is None:
            entry = {**entry, "invocation_timeout": _YEAR_IN_SECONDS}  # TOML has no null
        self.config.set_server(new_name, entry, movable.secrets)
        self._added[new_name] = list(movable.secrets)
        return new_name

    def _write_gateway(self, name: str | None) -> None:
        staying = [each for each in self.source.servers if each not in self._moving]
        old: Json = {}
        if name is None:
            name = unused_name(default_name(Target("config", str(self.config.path))), staying, "-")
        elif name in self.source.gateways_of(self.config.path):
            old = self.source.servers[name]
        elif name in staying:
            raise ConfigError(f"{self.source.path} has a different entry named {name!r}. Choose another --name.")
        entry = self._gateway_entry(self.config.read())
        if old:
            entry = _updated(old, entry)
        if entry != old:
            self.source.set_entry(name, entry)

    def _gateway_entry(self, config: Config) -> Json:
        client = self._client
        launch = plan_gateway(config, ["--watch"], self._added)
        if client.runs_in_terminal:
            launch.values.pop("PATH", None)  # its servers had the terminal's whole PATH, and keep it
        if not client.passes_variables:
            unreachable = [name for name in launch.variables if not holds_a_path(name)]
            lacking = [name for name in unreachable if launch.variables.pop(name)]
            if lacking:
                self._notes.append(f"{client.title} cannot pass {', '.join(lacking)} on. Give that server an envFile.")
        return launch.entry(client, inputs=self.source.inputs)


def _updated(old: Json, needed: Json) -> Json:
    """A gateway's entry with the variables and folders that it lacks. The user's own flags and variables stay."""
    entry = dict(old)
    env = {**needed.get("env", {}), **(old.get("env") or {})}
    if "PATH" in needed.get("env", {}):
        folders = str(env["PATH"]).split(os.pathsep)
        lacking = [folder for folder in needed["env"]["PATH"].split(os.pathsep) if folder not in folders]
        env["PATH"] = os.pathsep.join([*lacking, *folders])
    if env:
        entry["env"] = env
    for name in needed.get("env_vars", ()):
        if name not in entry.get("env_vars", ()):
            entry["env_vars"] = [*entry.get("env_vars", ()), name]
    return entry
