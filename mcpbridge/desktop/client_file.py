"""A desktop client's file, with the servers that it lists."""

import os
from pathlib import Path
from typing import Any

from mcpbridge.config import dialects
from mcpbridge.config.clients import base_folder
from mcpbridge.config.edits.file import EditedFile
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.desktop.clients import Client
from mcpbridge.desktop.paths import absolute


class ClientFile(EditedFile):
    """A client's file, open for editing.

    Args:
        client: Whose it is.
        path: Where it is. By default, the file for all of the user's projects.

    Raises:
        ConfigError: The file exists and cannot be understood.
    """

    def __init__(self, client: Client, path: str | os.PathLike[str] | None = None) -> None:
        super().__init__(client.config_path() if path is None else absolute(path), Path(client.user_file).suffix)
        self.client = client
        if not isinstance(self.data.get(client.key), dict | None):
            raise ConfigError(f"{self.path} must hold the servers in a mapping, {client.key!r}. It was left as it is.")

    @property
    def servers(self) -> Json:
        """Its entries as they are written, by name."""
        return self.data.get(self.client.key) or {}

    @property
    def inputs(self) -> list[str]:
        """The names of the values that VS Code asks its user for."""
        return list(dialects.input_defaults(self.data))

    @property
    def project(self) -> Path | None:
        """The folder of the project whose file this is, if it is one project's."""
        project_file = self.client.project_file
        if project_file and self.path.match(project_file) and self.path != self.client.config_path():
            return base_folder(self.path)
        return None

    def set_entry(self, name: str, entry: Json) -> None:
        """Add or replace a server."""
        self.set([self.client.key, name], entry)

    def remove_entry(self, name: str) -> None:
        """Take a server out."""
        self.remove([self.client.key, name])

    def gateways_of(self, config: Path) -> list[str]:
        """The names of the entries that serve `config` through mcpbridge."""
        return [name for name, entry in self.servers.items() if self._serves(entry, config)]

    def _serves(self, entry: Any, config: Path) -> bool:
        if not starts_mcpbridge(entry):
            return False
        folder = self.project or self.path.parent
        for word in map(str, entry["args"]):
            word = word.replace("${workspaceFolder}", str(folder)).replace("${userHome}", "~")
            if "\0" not in word and os.path.realpath(absolute(word, folder)) == os.path.realpath(config):
                return True
        return False


def starts_mcpbridge(entry: Any) -> bool:
    """Whether a client's entry runs `mcpbridge serve`."""
    if not isinstance(entry, dict) or not isinstance(entry.get("args"), list):
        return False
    words = [Path(str(word)).stem for word in (entry.get("command"), *entry["args"])]
    return "mcpbridge" in words and "serve" in words
