"""JSON with comments and trailing commas, as editors write it.

Both are blanked out at their own length, so that the standard decoder gives positions in the real text.
"""

import json
import re
from typing import Any

# Each pattern takes all that it keeps in one step, and never fails half-way: a large file costs one pass.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = r"//[^\r\n]*+|/\*.*?\*/"
_UP_TO_COMMENTS = re.compile(
    rf'(?P<kept>(?:[^"/]++|{_STRING}|/(?![/*]))*+)(?:(?P<dropped>(?:(?:{_COMMENT})[ \t\r\n]*+)++)|(?P<unclosed>.*))',
    re.DOTALL,
)
_UP_TO_TRAILING_COMMA = re.compile(
    rf'(?P<kept>(?:[^",\[{{]++|{_STRING}|[\[{{]\s*+,?|,(?!\s*+[}}\]]))*+)(?P<dropped>,?)', re.DOTALL
)
_ON_A_LINE = re.compile(r"[^\r\n]+")


def loads(text: str, **hooks: Any) -> Any:
    """The value that `text` holds. Nothing but comments gives an empty object.

    Args:
        text: The whole file.
        hooks: As for `json.loads`.

    Raises:
        json.JSONDecodeError: With the position in `text`.
        RecursionError: It is nested too deeply.
    """
    plain = as_plain_json(text)
    if not plain.strip():
        return {}
    return json.loads(plain, **hooks)


def as_plain_json(text: str) -> str:
    """`text` with spaces in place of its comments and trailing commas."""
    return _UP_TO_TRAILING_COMMA.sub(_blanked, without_comments(text))


def without_comments(text: str) -> str:
    """`text` with spaces in place of its comments. One that is never closed stays, for the decoder to refuse."""
    return _UP_TO_COMMENTS.sub(_blanked, text)


def _blanked(found: re.Match[str]) -> str:
    if not found["dropped"]:
        return found[0]
    return found["kept"] + _ON_A_LINE.sub(lambda line: " " * len(line[0]), found["dropped"])
