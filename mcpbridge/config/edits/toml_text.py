"""Changing one value of a TOML file, and no other line."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from mcpbridge.config.edits.key_paths import nested

_HEADER = re.compile(r"(?m)^[ \t]*\[.*\n")


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    """`text` with `value` at that path of keys. Tables on the way are made if they are missing.

    Raises:
        ValueError: TOML cannot hold the value.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    if isinstance(value, dict):
        text = without_value(text, path)
    document = tomlkit.parse(text)
    holder = _table_at(document, path[:-1])
    # tomlkit would put a new line between the next table and the comment above that, so we place it ourselves.
    if isinstance(value, dict) and not isinstance(holder, InlineTable):
        if text:
            text += newline if text.endswith("\n") else newline * 2
        return text + tomlkit.dumps(nested(path, value)).replace("\n", newline)
    at = _after_header(text, path[:-1])
    if at is not None and path[-1] not in holder:
        return text[:at] + tomlkit.dumps({path[-1]: value}).replace("\n", newline) + text[at:]
    holder[path[-1]] = value
    return document.as_string()


def without_value(text: str, path: Sequence[str]) -> str:
    """`text` without the key at that path."""
    document = tomlkit.parse(text)
    holder = _table_at(document, path[:-1])
    if path[-1] not in holder:
        return text
    del holder[path[-1]]
    old, new = text.splitlines(keepends=True), document.as_string().splitlines(keepends=True)
    kept: list[str] = []
    for change, old_start, old_end, start, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        kept += new[start:end]
        if change == "delete":  # tomlkit counts the comments above a table as part of the one before
            kept += _closing_comments(old[old_start:old_end])
    edited = "".join(kept)
    return edited if text.endswith(("\n\n", "\n\r\n")) else re.sub(r"(?<=\n)\r?\n\Z", "", edited)


def _table_at(document: Any, path: Sequence[str]) -> Any:
    for key in path:
        document = document.get(key, {})
    return document


def _after_header(text: str, path: Sequence[str]) -> int | None:
    for header in _HEADER.finditer(text):
        with suppress(tomllib.TOMLDecodeError):  # a line of an array may start with a bracket too
            if tomllib.loads(header[0]) == nested(path, {}):
                return header.end()
    return None


def _closing_comments(lines: list[str]) -> list[str]:
    found = re.search(r"(?m)^[ \t]*#.*(?:\n[ \t\r]*(?:#.*)?)*\Z", "".join(lines))
    return [found[0]] if found else []
