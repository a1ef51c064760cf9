"""Changing one value of a TOML file, and no other line."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from mcpbridge.config.edits.key_paths import has_value, nested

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
        return _with_table(text, path[:-1], tomlkit.dumps(nested(path, value)).replace("\n", newline), newline)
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


def span_of(text: str, path: Sequence[str]) -> tuple[int, int] | None:
    """From the first header under that path to the end of the last one's last value. None if it has no header."""
    headers = _headers(text)
    own = [index for index, (_, keys) in enumerate(headers) if has_value(keys, path)]
    if not own:
        return None
    is_last = own[-1] == len(headers) - 1
    lines = text[: None if is_last else headers[own[-1] + 1][0].start()].splitlines(keepends=True)
    while not lines[-1].strip() or lines[-1].lstrip().startswith("#"):
        lines.pop()
    return headers[own[0]][0].start(), len("".join(lines).rstrip("\r\n"))


def _with_table(text: str, section: Sequence[str], table: str, newline: str) -> str:
    """`text` with `table` after the section's other tables, or else at the end."""
    span = span_of(text, section) if section else None
    if span is not None and _HEADER.search(text, span[1]):
        return text[: span[1]] + newline * 2 + table.removesuffix(newline) + text[span[1] :]
    if text:
        text += newline if text.endswith("\n") else newline * 2
    return text + table


def _headers(text: str) -> list[tuple[re.Match[str], dict[str, Any]]]:
    """Each table's header, with its keys as nested mappings."""
    headers = []
    table_start = 0
    for header in _HEADER.finditer(text):
        with suppress(tomllib.TOMLDecodeError):  # a line inside an array or a string may start with a bracket too
            tomllib.loads(text[table_start : header.start()])
            headers.append((header, tomllib.loads(header[0])))
            table_start = header.start()
    return headers


def _table_at(document: Any, path: Sequence[str]) -> Any:
    for key in path:
        document = document.get(key, {})
    return document


def _after_header(text: str, path: Sequence[str]) -> int | None:
    return next((header.end() for header, keys in _headers(text) if keys == nested(path, {})), None)


def _closing_comments(lines: list[str]) -> list[str]:
    found = re.search(r"(?m)^[ \t]*#.*(?:\n[ \t\r]*(?:#.*)?)*\Z", "".join(lines))
    return [found[0]] if found else []
