"""Patterns that need backtracking, on long text.

The validator's own engine gives up after a million steps, and then reports a mismatch. Here a second one decides.
"""

import json
import re
from typing import Any

import jsonschema_rs

from mcpbridge.core.content import Json
from mcpbridge.core.text import shorten

_LONG = 10_000
_CHARACTERS_A_SECOND = 1_000_000
_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9kbB]")
_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|[$.]", re.DOTALL)
# What ECMA-262 means by these, in Python's dialect.
_IN_PYTHON = {"$": r"\Z", ".": r"[^\n\r\u2028\u2029]", r"\s": r"(?u:\s)", r"\S": r"(?u:\S)"}


def needs_backtracking(pattern: Any) -> bool:
    """Whether it has a lookaround, a backreference or a word boundary."""
    return isinstance(pattern, str) and _BACKTRACKS.search(pattern) is not None


class PatternKeyword:
    """Takes the place of the validator's `pattern`."""

    def __init__(self, _schema: Json, pattern: str, _path: list[str | int]) -> None:
        self._pattern = pattern
        self._compiled = jsonschema_rs.Draft202012Validator({"pattern": pattern})

    def validate(self, text: Any) -> None:
        if self._compiled.is_valid(text):
            return
        if len(text) < _LONG or not needs_backtracking(self._pattern) or not self._matches_long(text):
            shown = json.dumps(shorten(text, 100), ensure_ascii=False)
            raise ValueError(f'{shown} does not match "{self._pattern}"')

    def _matches_long(self, text: str) -> bool:
        import regex  # unlike `re`, it can be given a time limit

        pattern = _PIECE.sub(lambda piece: _IN_PYTHON.get(piece[0], piece[0]), self._pattern)
        seconds = max(0.1, len(text) / _CHARACTERS_A_SECOND)
        try:
            return regex.search(pattern, text, regex.ASCII, timeout=seconds) is not None
        except (TimeoutError, MemoryError, regex.error):
            raise ValueError(
                f'{len(text)} characters are too many to check against "{self._pattern}" in time'
            ) from None
