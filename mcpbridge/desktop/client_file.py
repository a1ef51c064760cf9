"""A client's file, read so that one entry can change and all else stays as it was."""

import codecs
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from difflib import unified_diff
from itertools import count
from pathlib import Path
from typing import Any

from mcpbridge.config.edits import json_text, toml_text
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import MASK, redact
from mcpbridge.core.runtime.files import replace_file
from mcpbridge.core.secrets.credentials import literal_credentials
from mcpbridge.desktop.clients import Client


class ClientFile:
    """Raises ConfigError if the file exists and cannot be understood."""

    def __init__(self, client: Client, path: Path) -> None:
        self.path, self._key = path, client.key
        self._format = toml_text if client.user_file.endswith(".toml") else json_text
        try:
            content = path.read_bytes() if path.exists() else b""
            self.text = content.decode("utf-8-sig")
            self._data = self._format.parse(self.text)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            reason = "it is not UTF-8" if isinstance(error, UnicodeError) else error
            raise ConfigError(f"Cannot parse {path}: {reason}. It was left as it is; mend it and try again.") from None
        self._mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        if not isinstance(self._data, dict) or not isinstance(self._data.get(self._key), dict | None):
            raise ConfigError(f"{path} must hold an object with the servers under {self._key!r}. It was left as it is.")
        self.servers: Json = self._data.get(self._key) or {}

    def edited(self, name: str, entry: Json | None) -> str:
        """The text with that entry set, or removed for None."""
        servers = {key: value for key, value in self.servers.items() if key != name} | ({name: entry} if entry else {})
        text: str
        try:
            if entry is None:
                text = self._format.without_entry(self.text, self._key, name)
            else:
                text = self._format.with_entry(self.text, self._key, name, entry)
            is_sound = {self._key: {}, **self._format.parse(text)} == {**self._data, self._key: servers}
        except ValueError:
            is_sound = False
        if not is_sound:
            raise ConfigError(f"Cannot change {name!r} in {self.path} without disturbing the rest. Edit it by hand.")
        return text

    def diff(self, text: str) -> str:
        """Without context, and with credentials masked: the lines nearby hold other servers' secrets."""
        lines = unified_diff(
            self.text.splitlines(), text.splitlines(), str(self.path), str(self.path), n=0, lineterm=""
        )
        shown = "\n".join(lines)
        secrets = {*_credentials("", self._data), *_credentials("", self._format.parse(text))}
        for secret in sorted(secrets, key=len, reverse=True):
            for spelling in (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], secret):
                shown = shown.replace(spelling, MASK)
        return redact(shown)

    def save(self, text: str) -> Path | None:
        """Returns where the old contents are kept, if there were any."""
        backup = None
        try:
            if self.path.exists():
                if not os.access(self.path, os.W_OK):
                    raise ConfigError(f"{self.path} is read-only. Make it writable, or use --dry-run and edit by hand.")
                names = (self.path.with_name(f"{self.path.name}.{number}.bak") for number in count(1))
                backup = next(each for each in names if not os.path.lexists(each))
                backup.touch(0o600, exist_ok=False)
                shutil.copyfile(self.path, backup)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self.path, self._mark + text.encode(), private=True)
        except OSError as error:
            raise ConfigError(f"Cannot write {self.path}: {error.strerror}. It was left as it is.") from None
        return backup


def _credentials(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _credentials(name, item)
    elif isinstance(value, list):
        for before, item in zip(["", *value], value, strict=False):
            yield from _credentials(before if str(before).startswith("-") else "", item)
    elif isinstance(value, str) and "${env:" not in value and "${input:" not in value:
        yield from (secret for _, secret in literal_credentials(key, value))
