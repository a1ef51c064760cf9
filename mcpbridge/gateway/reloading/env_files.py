"""Noticing edits to the file of tokens, and to each entry's `envFile`."""

import os
from contextlib import suppress
from pathlib import Path

from mcpbridge.config.models import Config
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.credentials import expand
from mcpbridge.gateway.auth import tokens_file
from mcpbridge.gateway.watch import Status, status_of


class EnvFiles:
    """All that any edit has named, since making a missing one may be what mends that edit."""

    def __init__(self) -> None:
        self._when_first_named: dict[Path, Status] = {}

    def follow(self, config: Config) -> None:
        """Call it before the files are read, so that no edit falls in between."""
        paths = []
        with suppress(ConfigError):  # whatever reads the file says which variable is not set
            paths.append(tokens_file(config))
        for entry in config.enabled.values():
            with suppress(ConfigError):
                paths.append(Path(expand(entry.env_file, os.environ)).expanduser() if entry.env_file else None)
        for path in filter(None, paths):
            self._when_first_named.setdefault(path, status_of(path))

    def fingerprint(self) -> frozenset[tuple[Path, Status]]:
        """Of those that have been edited, so that following one more is no change."""
        now = {path: status_of(path) for path in self._when_first_named}
        return frozenset(now.items() - self._when_first_named.items())
