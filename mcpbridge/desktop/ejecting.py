"""Putting a config's servers back as a client's own entries."""

import os
import re
from collections.abc import Iterator
from typing import Any

from mcpbridge.config.dialects import CLIENTS_OWN_KEYS
from mcpbridge.config.edits.secrets import unused_name
from mcpbridge.config.variables import anchored
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.files import editing
from mcpbridge.core.secrets.credentials import read_env_file
from mcpbridge.core.secrets.settings import map_leaves
from mcpbridge.core.text import counted
from mcpbridge.desktop.changes import Change, command_line
from mcpbridge.desktop.client_file import ClientFile
from mcpbridge.desktop.clients import client_named
from mcpbridge.desktop.config_file import ConfigFile, config_path_of
from mcpbridge.desktop.from_client import PLACEHOLDER
from mcpbridge.desktop.to_client import ClientEntry, for_client


def eject_servers(
    client: str,
    config: str | os.PathLike[str],
    *,
    config_path: str | os.PathLike[str] | None = None,
    write_secrets: bool = False,
    dry_run: bool = False,
) -> Change:
    """Give a client the config's servers as its own entries, in place of the gateway. The config stays as it is.

    An entry that was imported from this client, and has not changed since, comes back as the client had it.

    Args:
        client: claude-desktop, claude-code, cursor, vscode or codex.
        config: The file that keeps the servers.
        config_path: The client's file. By default, the user's own.
        write_secrets: Allow secrets from this shell's variables in the file, and others' secrets in a project's file.
        dry_run: Write nothing.

    Raises:
        ConfigError: Nothing was written.
    """
    known, source = client_named(client), ConfigFile(config_path_of(config))
    path = ClientFile(known, config_path).path
    if os.path.realpath(source.path) == os.path.realpath(path):
        raise ConfigError("CONFIG is the client's own file. Name the config that the servers were imported into.")
    with editing(path, dry_run=dry_run):
        file = ClientFile(known, path)
        change = _Ejection(source, file, write_secrets).plan()
        if not dry_run and change.diff:
            change.backup = file.save(backup=True)
            change.notes.append(f"{source.path.name} is as it was. Restart {known.title} to see the change.")
    return change


class _Ejection:
    def __init__(self, source: ConfigFile, file: ClientFile, write_secrets: bool) -> None:
        self._source, self._file, self._write_secrets = source, file, write_secrets
        self._config = source.read()
        self._noted: Json = source.originals().get(str(file.path), {})
        self._notes = [f"{name} cannot go back: {reason}" for name, reason in self._config.refused.items()]

    def plan(self) -> Change:
        """Make the changes to the client's file, in memory."""
        file = self._file
        gateways = file.gateways_of(self._config.path)
        written, with_secrets = [], []
        # The client's own come first, so that each gets its old name and order.
        own = [name for name in self._noted if name in self._config.servers]
        for name in dict.fromkeys([*own, *self._config.servers]):
            try:
                translated = self._translated(name)
            except ConfigError as error:
                self._notes.append(f"{name} cannot go back: {error}")
                continue
            own_name = self._name_for(name, translated.entry)
            if own_name is None:
                continue
            file.set_entry(own_name, translated.entry)
            self._respell(name, own_name)
            written.append(own_name)
            if translated.holds_secrets:
                with_secrets.append(own_name)
            if translated.lost_keys:
                lost = ", ".join(translated.lost_keys)
                self._notes.append(f"{own_name} is now without {lost}, which {file.client.title} has nothing for.")
        for name in gateways:
            if name not in written:
                file.remove_entry(name)
        if with_secrets:
            self._notes.append(f"{file.path.name} now holds the secrets of {', '.join(with_secrets)} in clear.")
        summary = f"Put {counted(len(written), 'server')} back in {file.path}: {', '.join(written) or 'none'}"
        if not file.is_changed:
            summary = f"Nothing changed: {file.path} has no gateway for this config, and no server to get from it."
        return Change(summary, file.diff(), [*self._notes, *self._left_behind()])

    def _name_for(self, name: str, entry: Json) -> str | None:
        """None if the client has that very entry already."""
        wanted: str = self._noted.get(name, {}).get("name", name)
        gateways = self._file.gateways_of(self._config.path)
        others = {key: value for key, value in self._file.servers.items() if key not in gateways}
        namesakes = [key for key in others if re.fullmatch(rf"{re.escape(wanted)}(-\d+)?", key)]
        if any(others[key] == entry for key in namesakes):
            return None
        if wanted not in others:
            return wanted
        free = unused_name(wanted, [*others, *self._config.servers], "-")
        self._notes.append(f"{self._file.client.title} has a different {wanted!r}, so {name!r} is called {free!r}.")
        return free

    def _translated(self, name: str) -> ClientEntry:
        if self._config.servers[name].taken_from_callers:
            raise ConfigError("it takes values from each caller, which only a gateway can fill in.")
        written = self._source.servers.get(name, {})
        noted = self._noted.get(name)
        if noted is not None and noted["imported_as"] == written:
            restored = self._restored(noted["entry"], name)
            if restored is not None:
                return restored
        translated = for_client(self._file, self._config, name, written, write_secrets=self._write_secrets)
        if translated.holds_secrets and self._file.project and noted is None and not self._write_secrets:
            raise ConfigError(
                "its secrets would be in a project's file, which others may see. --write-secrets allows it."
            )
        translated.entry |= {key: value for key, value in written.items() if key in CLIENTS_OWN_KEYS}
        if noted is not None:
            translated.entry |= {key: noted["entry"][key] for key in noted["unused"]}
        return translated

    def _restored(self, original: Json, name: str) -> ClientEntry | None:
        """The client's old entry with today's secrets. None if its env file no longer has just those."""
        wanted = set(PLACEHOLDER.findall(str(original)))
        if not wanted:
            return ClientEntry(original)
        secrets = self._secrets_of(name)
        if wanted != secrets.keys():
            return None
        return ClientEntry(_filled(original, secrets), holds_secrets=True)

    def _respell(self, name: str, own_name: str) -> None:
        """Give an imported entry its old layout and comments."""
        spelling = self._noted.get(name, {}).get("spelling")
        if spelling is not None:
            secrets = self._secrets_of(name) if PLACEHOLDER.search(str(spelling)) else {}
            self._file.respell([self._file.client.key, own_name], _filled(spelling, secrets))

    def _secrets_of(self, name: str) -> dict[str, str]:
        env_file = self._config.servers[name].env_file
        return read_env_file(env_file and anchored(env_file, self._config.base))

    def _left_behind(self) -> Iterator[str]:
        config = self._config
        for written in config.local:
            command = command_line("install", self._file.client.name, written)
            yield f"The local tools {written} cannot go back. To serve them alone, run {command} in {config.base}."
        if config.apis:
            yield f"The APIs under openapi cannot go back, since only mcpbridge serves them: {', '.join(config.apis)}."
        if config.pipelines:
            yield f"Chains cannot go back: {', '.join(config.pipelines)}."
        if config.middleware:
            listed = ", ".join(each.built_in or each.use or "" for each in config.middleware)
            yield f"Middleware cannot go back, so calls no longer pass through it: {listed}."
        if config.search is not None:
            yield "The search cannot go back, so every tool is listed."
        if config.tasks:
            yield "The section tasks cannot go back, so a long call lasts only as long as the client waits."
        if os.path.lexists(config.lock_path):
            yield "The lock file cannot go back, so a tool that changes is no longer withheld."
        for key in config.other_sections:
            if not key.startswith(("$", "x-")) and key != "inputs":
                yield f"The section {key!r} cannot go back."


def _filled(noted: Any, secrets: dict[str, str]) -> Any:
    """What an import noted, with the secrets in place of their placeholders."""

    def fill(_: str, leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        return PLACEHOLDER.sub(lambda found: secrets.get(found[1], found[0]), leaf)

    return map_leaves("", noted, fill)
