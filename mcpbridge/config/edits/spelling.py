"""How a key and its value were written in a JSON or TOML file, so that they can come back with their comments."""

import re
from typing import TypedDict

_COMMENT_LINE = re.compile(r"[ \t]*(?://.*|#.*|/\*.*\*/[ \t\r]*)\n")


class Spelling(TypedDict):
    """Plain data, so that it can be saved."""

    above: str
    """The lines of comment straight above the key."""
    text: str
    """From the key to the end of the value."""


def spelling_at(text: str, start: int, end: int) -> Spelling:
    """That of the key and value at `text[start:end]`."""
    *lines, lead = re.split(r"(?<=\n)", text[:start])
    above = ""
    while lines and not lead.strip() and _COMMENT_LINE.fullmatch(lines[-1]):
        above = lines.pop() + above
    return {"above": above, "text": text[start:end]}


def with_comment_moved(text: str, comment: str, start: int) -> str:
    """`text` with those lines moved down to just above `start`, if it still has them, and only once."""
    line_start = text.rfind("\n", 0, start) + 1
    pieces = ("\n" + text[:line_start]).split("\n" + comment)
    if not comment or len(pieces) != 2 or text[line_start:start].strip():
        return text
    return "\n".join(pieces)[1:] + comment + text[line_start:]
