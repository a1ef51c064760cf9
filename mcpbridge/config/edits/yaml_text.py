"""Changing one value of a YAML file, and no other line.

A YAML library that loads and dumps would indent the whole file anew, so the parser only says where things are.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events

from mcpbridge.config.edits.key_paths import nested

_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)\Z)[A-Za-z_/][\w./-]*", re.ASCII)
_COMMA = re.compile(r"(?:\s|#.*)*+,")
_COLON = re.compile(r"\s*:")


@dataclass
class _Node:
    start: int
    end: int
    """After its last character, before any comment."""
    text: str | None = None
    """A scalar's value."""
    members: "list[tuple[_Node, _Node]] | None" = None
    """A mapping's keys and values."""
    is_flow: bool = False

    def find(self, key: str) -> "tuple[_Node, _Node] | None":
        return next((member for member in self.members or () if member[0].text == key), None)


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    """`text` with `value` at that path of keys. Mappings on the way are made if they are missing.

    Raises:
        ValueError: The way there leads through an alias, a list or a scalar.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    holder = _root(text)
    if holder is None:
        gap = newline if text and not text.endswith("\n") else ""
        return text + gap + _block(path[0], nested(path[1:], value), "", "  ", newline) + newline
    unit = _indent_unit(text, holder)
    for depth, name in enumerate(path):
        if holder.members is None:
            raise ValueError("not a mapping")
        rest = path[depth + 1 :]
        member = holder.find(name)
        if member is None:
            return _appended(text, holder, name, nested(rest, value), unit, newline)
        key, old = member
        if not rest or old.members == [] or old.text in ("", "~", "null"):
            return _replaced(text, holder, key, old, nested(rest, value), unit, newline)
        holder = old
    return text


def without_value(text: str, path: Sequence[str]) -> str:
    """`text` without the key at that path. Comments on the key's own lines go with it; those above it stay."""
    holder = _root(text)
    for name in path[:-1]:
        member = holder.find(name) if holder else None
        holder = member[1] if member else None
    member = holder.find(path[-1]) if holder else None
    if holder is None or holder.members is None or member is None:
        return text
    key, value = member
    if not holder.is_flow:
        start, end = _line_start(text, key.start), _line_end(text, value.end)
        if end == len(text):
            return text[:start].removesuffix("\n").removesuffix("\r")
        return text[:start] + text[text.index("\n", end) + 1 :]
    start = key.start
    before = len(text[:start].rstrip())
    # The space before it goes too, unless that would pull what follows into a comment.
    if "\n" not in text[before:start] or "#" not in text[_line_start(text, before) : before]:
        start = before
    comma = _COMMA.match(text, value.end)
    if comma:
        return text[:start] + text[value.end : comma.end() - 1] + text[comma.end() :]
    text = text[:start] + text[value.end :]
    comma = _COMMA.match(text, holder.members[-2][1].end) if len(holder.members) > 1 else None
    return text[: comma.end() - 1] + text[comma.end() :] if comma else text


def _appended(text: str, holder: _Node, name: str, value: Any, unit: str, newline: str) -> str:
    members = holder.members or []
    if holder.is_flow:
        at = members[-1][1].end if members else holder.end - 1
        comma = ", " if members else ""
        return f"{text[:at]}{comma}{_flow(name)}: {_flow(value)}{text[at:]}"
    indent = " " * _column(text, members[0][0].start)
    at = _line_end(text, holder.end)
    # Comments that are indented further belong to the last member.
    comments = re.compile(rf"(?:\r?\n{indent} +#[^\r\n]*)*").match(text, at)
    at = comments.end() if comments else at
    return text[:at] + newline + indent + _block(name, value, indent, unit, newline) + text[at:]


def _replaced(text: str, holder: _Node, key: _Node, old: _Node, value: Any, unit: str, newline: str) -> str:
    if holder.is_flow or not (isinstance(value, dict) and value):
        return f"{text[: key.end]}: {_flow(value)}{text[old.end :]}"
    end = _line_end(text, old.end)
    indent = " " * _column(text, key.start) + unit
    lines = "".join(newline + indent + _block(name, item, indent, unit, newline) for name, item in value.items())
    return f"{text[: key.end]}:{text[old.end : end]}{lines}{text[end:]}"


def _block(key: str, value: Any, indent: str, unit: str, newline: str) -> str:
    if not (isinstance(value, dict) and value):
        return f"{_flow(key)}: {_flow(value)}"
    inner = indent + unit
    lines = [newline + inner + _block(name, item, inner, unit, newline) for name, item in value.items()]
    return f"{_flow(key)}:{''.join(lines)}"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    written = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in written)


def _root(text: str) -> _Node | None:
    stream = iter(YAML(typ="safe", pure=True).parse(text))
    for event in stream:
        if isinstance(event, events.NodeEvent):
            root = _node(text, event, stream)
            return None if root.text == "" else root
    return None


def _node(text: str, opening: Any, stream: Iterator[Any]) -> _Node:
    start = opening.start_mark.index
    if not isinstance(opening, events.CollectionStartEvent):
        written = text[start : opening.end_mark.index]
        return _Node(start, start + len(written.rstrip()), getattr(opening, "value", None))
    is_mapping = isinstance(opening, events.MappingStartEvent)
    children: list[_Node] = []
    event = next(stream)
    while not isinstance(event, events.CollectionEndEvent):
        child = _node(text, event, stream)
        if is_mapping and len(children) % 2 and child.start == child.end:  # the parser may place an empty value later
            colon = _COLON.match(text, children[-1].end)
            child.start = child.end = colon.end() if colon else children[-1].end
        children.append(child)
        event = next(stream)
    end = event.end_mark.index if opening.flow_style else children[-1].end
    members = list(zip(children[::2], children[1::2], strict=True)) if is_mapping else None
    return _Node(start, end, members=members, is_flow=bool(opening.flow_style))


def _indent_unit(text: str, root: _Node) -> str:
    for key, value in root.members or ():
        if value.members and not value.is_flow:
            return " " * (_column(text, value.members[0][0].start) - _column(text, key.start))
    return "  "


def _column(text: str, at: int) -> int:
    return at - _line_start(text, at)


def _line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def _line_end(text: str, at: int) -> int:
    return at + len(text[at:].partition("\n")[0].removesuffix("\r"))
