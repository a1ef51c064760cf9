"""Why a call failed, without what its caller gave. An error often repeats an argument: whole, cut or respelled."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from mcpbridge.core.redaction import MASK, redact
from mcpbridge.tools.outputs import json_value

LONGEST_REASON = 400
_MOST_SEARCHED = 128 * 1024
_WITHHELD = "The error's text is left out, since the arguments that it may repeat are too large to look for."
_STDERR_TAIL = " Its last lines on stderr:"  # which hold whatever any caller gave
_WORD = re.compile(r"[^\W_]+")
_MASKS = re.compile(rf"{re.escape(MASK)}(?:[\W_]{{0,3}}{re.escape(MASK)})+")
# Found in any prose, and in our own errors. They are masked only where one is a whole value.
_COMMON_WORDS = frozenset(
    """a after again all an and are arguments as at be but by call cannot did error failed for from has have in invalid
    is it its limit may no not of on one or out per rate refused required run s server some than that the there this
    timed to tool try type was were with""".split()  # noqa: SIM905
)


def reason_without(text: str, private: Collection[Any], tool_name: str) -> str:
    """The start of `text`, with secrets masked, and each word that comes from one of the `private` values."""
    text = redact(text).partition(_STDERR_TAIL)[0].strip()
    ending = "..." if len(text) > LONGEST_REASON else ""
    text = text[:LONGEST_REASON]
    values = _spellings(private)
    if values is None:
        return _WITHHELD
    everything = "\n".join(values)
    words = set(_WORD.findall(everything))
    folded = text.casefold()
    inside = [word for word in words - _COMMON_WORDS if (len(word) > 3 or not word.isascii()) and word in folded]

    def masked(found: re.Match[str]) -> str:
        word = found[0].casefold()
        if word in _COMMON_WORDS:
            return MASK if word in values else found[0]
        is_given = word in words or (len(word) > 3 and word in everything) or any(each in word for each in inside)
        return MASK if is_given else found[0]

    named = repr(tool_name)
    parts = (_WORD.sub(masked, part) for part in text.split(named))
    return _MASKS.sub(MASK, named.join(parts)) + ending


def _spellings(private: Collection[Any]) -> set[str] | None:
    """Each value as it is, and as JSON, Python and a URL escape it. None if that would take long."""
    spellings, size = set(), 0
    for text in _texts(private):
        size += len(text) + 16
        if size > _MOST_SEARCHED:
            return None
        spellings.add(text)
        if not (text.isascii() and text.isalnum()):
            spellings |= {json.dumps(text), repr(text), ascii(text), quote(text, errors="replace")}
    return {each.casefold() for each in spellings}


def _texts(values: Collection[Any]) -> Iterator[str]:
    """One for each value and key at any depth, and an empty one for each container, which may hold itself."""
    unread = [iter(values)]
    while unread:
        for value in unread[-1]:
            if isinstance(value, str):
                yield value
            elif isinstance(value, bytes):
                yield value.decode(errors="replace")
            elif isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 1024):
                yield str(value)
            elif value is not None:
                yield ""
                unread.append(_inside(value))
                break
        else:
            unread.pop()


def _inside(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from value
        yield from value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    else:
        try:
            plain = json_value(value)
        except Exception:  # such as a database connection from State
            return
        yield plain
