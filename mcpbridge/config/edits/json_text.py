"""Changing one value of a JSON file with comments, and no other character."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mcpbridge.config import jsonc
from mcpbridge.config.edits.key_paths import nested

_GAP = re.compile(r"[\s:,]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    key: str
    start: int
    value: int
    end: int


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    """`text` with `value` at that path of keys. Objects on the way are made if they are missing."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if not jsonc.as_plain_json(text).strip():
        if text.strip() and not text.endswith(newline):
            text += newline
        text += "{}" + newline
    opening, depth = _deepest_object(jsonc.as_plain_json(text), path[:-1])
    return _with_member(text, opening, path[depth], nested(path[depth + 1 :], value), newline)


def without_value(text: str, path: Sequence[str]) -> str:
    """`text` without the key at that path."""
    plain = jsonc.as_plain_json(text)
    opening, depth = _deepest_object(plain, path[:-1])
    member = _find(plain, opening, path[-1])
    if depth < len(path) - 1 or member is None:
        return text
    members, _ = _members(plain, opening)
    start, end = member.start, member.end
    comma = _comma_after(text, end)
    if comma is not None:
        text = text[:comma] + text[comma + 1 :]
    lead = len(text[:start].rstrip())
    # The space before it goes too, unless that would pull what follows into a `//` comment.
    if re.match(r"[ \t]*\r?\n", text[end:]) or jsonc.without_comments(text)[lead - 1] != " ":
        start = lead
    text = text[:start] + text[end:]
    if comma is None and len(members) > 1:
        comma = _comma_after(text, members[-2].end)
        if comma is not None:
            text = text[:comma] + text[comma + 1 :]
    text = text[:opening] + re.sub(r"\A\{\s+\}", "{}", text[opening:])
    return without_value(text, path)  # a key may be repeated


def span_of(text: str, path: Sequence[str]) -> tuple[int, int] | None:
    """Where the key at that path starts, and where its value ends."""
    plain = jsonc.as_plain_json(text)
    opening, depth = _deepest_object(plain, path[:-1])
    member = _find(plain, opening, path[-1])
    if depth < len(path) - 1 or member is None:
        return None
    return member.start, member.end


def _deepest_object(plain: str, path: Sequence[str]) -> tuple[int, int]:
    """Where the last object along `path` opens, and how many keys lead to it."""
    opening = plain.index("{")
    for depth, key in enumerate(path):
        member = _find(plain, opening, key)
        if member is None or plain[member.value] != "{":
            return opening, depth
        opening = member.value
    return opening, len(path)


def _with_member(text: str, opening: int, key: str, value: Any, newline: str) -> str:
    plain = jsonc.as_plain_json(text)
    members, closing = _members(plain, opening)
    first_indented = re.search(r'\n[ \t]+(?=")', plain)
    # From `text`, since `plain` has spaces for the tabs that follow a comment.
    unit = (first_indented and _indent_at(text, first_indented.end())) or "  "
    on_one_line = bool(members) and "\n" not in text[opening:closing]
    indent = _indent_at(text, opening) + unit
    if members and "\n" in text[opening : members[-1].start]:
        indent = _indent_at(text, members[-1].start)
    written = json.dumps(value, indent=None if on_one_line else unit, ensure_ascii=False)
    written = written.replace("\n", newline + indent)
    old = _find(plain, opening, key)
    if old is not None:
        return text[: old.value] + written + text[old.end :]
    added = f"{' ' if on_one_line else newline + indent}{json.dumps(key, ensure_ascii=False)}: {written}"
    at = len(text[:closing].rstrip())  # after any comment, which stays with what it follows
    if not on_one_line and not members and "\n" not in text[at:closing]:
        added += newline + _indent_at(text, opening)
    if not members:
        return text[:at] + added + text[at:]
    last = members[-1].end
    if _comma_after(text, last) is not None:
        return f"{text[:at]}{added},{text[at:]}"
    return f"{text[:last]},{text[last:at]}{added}{text[at:]}"


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    """The members of the object that opens there, and where it closes."""
    members = []
    at = _after_gap(plain, opening + 1)
    while plain[at] != "}":
        key, after_key = _DECODER.raw_decode(plain, at)
        value = _after_gap(plain, after_key)
        members.append(_Member(key, at, value, _DECODER.raw_decode(plain, value)[1]))
        at = _after_gap(plain, members[-1].end)
    return members, at


def _find(plain: str, opening: int, key: str) -> _Member | None:
    return next((each for each in reversed(_members(plain, opening)[0]) if each.key == key), None)


def _after_gap(plain: str, at: int) -> int:
    gap = _GAP.match(plain, at)
    assert gap is not None
    return gap.end()


def _comma_after(text: str, at: int) -> int | None:
    rest = jsonc.without_comments(text[at:]).lstrip()
    return len(text) - len(rest) if rest.startswith(",") else None


def _indent_at(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]
