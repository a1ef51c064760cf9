"""A JSON, YAML or TOML file, read so that some values can change and all else stays as it was."""

import codecs
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import unified_diff
from itertools import count
from pathlib import Path
from typing import Any

from mcpbridge.config.documents import parse_document
from mcpbridge.config.edits import json_text, key_paths, toml_text, yaml_text
from mcpbridge.config.edits.secrets import secrets_in
from mcpbridge.config.edits.spelling import Spelling, spelling_at, with_comment_moved
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import MASK, redact
from mcpbridge.core.runtime.files import replace_file
from mcpbridge.core.secrets.settings import map_leaves

_EDITORS = {".yaml": yaml_text, ".yml": yaml_text, ".toml": toml_text}


class EditedFile:
    """Changes are kept in memory until `save`. To save, read the file inside `core.runtime.files.editing`.

    Args:
        path: The file. One that is missing is empty.
        suffix: Names its format, where the file's own name may not.

    Raises:
        ConfigError: The file exists and cannot be understood.
    """

    def __init__(self, path: Path, suffix: str | None = None) -> None:
        self.path = path
        self._format_path = path.with_suffix(suffix) if suffix else path
        self._editor = _EDITORS.get(self._format_path.suffix.lower(), json_text)
        try:
            self._content = path.read_bytes() if path.exists() else None
            self.text = (self._content or b"").decode("utf-8-sig")
            self.data: Json = parse_document(self.text, self._format_path)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        except (UnicodeError, ConfigError) as error:
            reason = error if isinstance(error, ConfigError) else f"{path} is not UTF-8."
            raise ConfigError(f"{reason} It was left as it is; mend it and try again.") from None
        self._old_text, self._old_data = self.text, self.data

    @property
    def is_changed(self) -> bool:
        """Whether there is anything to save."""
        return self.text != self._old_text

    def set(self, path: Sequence[str], value: Any) -> None:
        """Put `value` at that path of keys.

        Raises:
            ConfigError: That would change something else too.
        """
        expected = key_paths.with_value(self.data, path, value)
        self._apply(path, lambda: self._editor.with_value(self.text, path, value), lambda data: data == expected)

    def remove(self, path: Sequence[str]) -> None:
        """Take out the key at that path.

        Raises:
            ConfigError: That would change something else too.
        """
        # Set and compared, since a mapping that has lost its last key may read as null or be gone.
        marker = object()
        expected = key_paths.with_value(self.data, path, marker)

        def is_sound(data: Json) -> bool:
            return not key_paths.has_value(data, path) and key_paths.with_value(data, path, marker) == expected

        self._apply(path, lambda: self._editor.without_value(self.text, path), is_sound)

    def spelling_of(self, path: Sequence[str]) -> Spelling | None:
        """How the key at that path is written. None in YAML, and for a TOML key that has no table of its own."""
        span = self._span_of(path)
        return span and spelling_at(self.text, *span)

    def respell(self, path: Sequence[str], spelling: Spelling) -> None:
        """Write the key at that path as it once was, under its old comment, as far as that changes no value."""
        span = self._span_of(path)
        if span is None:
            return
        start, end = span
        for written in (spelling["text"], self.text[start:end]):
            text = with_comment_moved(self.text[:start] + written + self.text[end:], spelling["above"], start)
            with suppress(ConfigError):
                if parse_document(text, self._format_path) == self.data:
                    self.text = text
                    return

    def _span_of(self, path: Sequence[str]) -> tuple[int, int] | None:
        return None if self._editor is yaml_text else self._editor.span_of(self.text, path)

    def _apply(self, path: Sequence[str], edit: Callable[[], str], is_sound: Callable[[Json], bool]) -> None:
        refusal = ConfigError(
            f"Cannot change {'.'.join(path)} in {self.path} without disturbing the rest. Edit it by hand."
        )
        try:
            text = edit()
            text.encode()
            data = parse_document(text, self._format_path)
        except ValueError:
            raise refusal from None
        if not is_sound(data):
            raise refusal
        self.text, self.data = text, data

    def diff(self) -> str:
        """The changes, with secrets masked. There is no context, since the lines nearby hold other servers' secrets."""
        name = str(self.path)
        shown = "\n".join(
            unified_diff(self._old_text.splitlines(), self.text.splitlines(), name, name, n=0, lineterm="")
        )
        secrets: set[str] = set()

        def collect(key: str, leaf: Any) -> None:
            text = str(leaf)
            if "${env:" in text or "${input:" in text:
                key = ""  # the value as a whole is a client's reference
            secrets.update(secret for _, secret in secrets_in(key, text) if not secret.startswith("${"))

        map_leaves("", [self._old_data, self.data], collect)
        for secret in sorted(secrets, key=len, reverse=True):
            escaped = json.dumps(secret)[1:-1]
            spellings = [escaped, escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]]
            for spelling in (*spellings, secret.replace("'", "''"), secret):
                shown = shown.replace(spelling, MASK)
        return redact(shown)

    def require_writable(self) -> None:
        """Raises ConfigError if the file is read-only."""
        if self._content is not None and not os.access(self.path, os.W_OK):
            raise ConfigError(f"{self.path} is read-only. Make it writable, or use --dry-run and edit by hand.")

    def save(self, *, backup: bool) -> Path | None:
        """Replace the file in one step, if it has changed.

        Args:
            backup: Keep the old contents beside it, for the owner's eyes only. The result says where.

        Raises:
            ConfigError: It cannot be written. It is as it was, and no backup is left.
        """
        if not self.is_changed:
            return None
        self.require_writable()
        old = self._content
        mark = codecs.BOM_UTF8 if old and old.startswith(codecs.BOM_UTF8) else b""
        kept = None
        try:
            if backup and old is not None:
                names = (self.path.with_name(f"{self.path.name}.{number}.bak") for number in count(1))
                kept = next(each for each in names if not os.path.lexists(each))
                replace_file(kept, old, private=True)
            replace_file(self.path, mark + self.text.encode(), private=True)
        except OSError as error:
            if kept is not None:
                kept.unlink(missing_ok=True)
            raise ConfigError(f"Cannot write {self.path}: {error.strerror}. It was left as it is.") from None
        return kept
