"""Changing one entry of a TOML file, and no other line."""

import re
import tomllib
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

parse = tomllib.loads


def with_entry(text: str, key: str, name: str, entry: Any) -> str:
    text = without_entry(text, key, name)
    document = tomlkit.parse(text)
    if isinstance(servers := document.get(key), InlineTable):
        servers[name] = entry
        return document.as_string()
    # At the very end: tomlkit would put it between the next table and the comment above that.
    newline = "\r\n" if "\r\n" in text else "\n"
    gap = "" if not text else newline if text.endswith("\n") else newline * 2
    return text + gap + tomlkit.dumps({key: {name: entry}}).replace("\n", newline)


def without_entry(text: str, key: str, name: str) -> str:
    document: Any = tomlkit.parse(text)
    if name not in document.get(key, ()):
        return text
    del document[key][name]
    old, new = text.splitlines(keepends=True), document.as_string().splitlines(keepends=True)
    kept: list[str] = []
    for change, old_start, old_end, start, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        kept += new[start:end]
        if change == "delete":  # tomlkit counts the comments above a table as part of the one before
            kept += _closing_comments(old[old_start:old_end])
    edited = "".join(kept)
    return edited if text.endswith(("\n\n", "\n\r\n")) else re.sub(r"(?<=\n)\r?\n\Z", "", edited)


def _closing_comments(lines: list[str]) -> list[str]:
    found = re.search(r"(?m)^[ \t]*#.*(?:\n[ \t\r]*(?:#.*)?)*\Z", "".join(lines))
    return [found[0]] if found else []
