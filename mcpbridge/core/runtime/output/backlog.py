"""Lines that wait to be written."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Literal

Kind = Literal["log", "audit"]
MOST_BYTES = 4 * 1024 * 1024
_BYTES_OF_AN_ENTRY = 48  # what Python needs to hold one, besides its text
dropped_lines: Counter[Kind] = Counter()
"""How many this process has dropped, of each kind."""


class Backlog:
    """Past its limit the oldest go, since the last lines before an exit matter most. Its owner locks it.

    Args:
        kind: What its dropped lines are counted as.
        notice: Gives the line that takes the place of so many dropped ones.
    """

    def __init__(self, kind: Kind, notice: Callable[[int], bytes]) -> None:
        self._kind, self.notice = kind, notice
        self._entries: deque[bytes] = deque()
        self._size = self._untold = 0

    def __bool__(self) -> bool:
        return bool(self._entries or self._untold)

    @property
    def lines(self) -> int:
        """How many it holds, or has dropped without a notice so far."""
        return self._untold + sum(entry.count(b"\n") for entry in self._entries)

    @property
    def has_gap(self) -> bool:
        """Whether the next entry is a notice."""
        return self._untold > 0

    def add(self, entry: bytes) -> None:
        self._entries.append(entry)
        self._size += len(entry) + _BYTES_OF_AN_ENTRY
        while self._size > MOST_BYTES and len(self._entries) > 1:
            lines = self._pop().count(b"\n")
            self._untold += lines
            dropped_lines[self._kind] += lines

    def take(self, size: int = 0) -> bytes:
        """The notice if one is due, or else the oldest entry and as many more as make up about `size` bytes."""
        if self._untold:
            count, self._untold = self._untold, 0
            return self.notice(count)
        taken = bytearray(self._pop())
        while self._entries and len(taken) < size:
            taken += self._pop()
        return bytes(taken)

    def clear(self) -> None:
        self._entries.clear()
        self._size = self._untold = 0

    def _pop(self) -> bytes:
        entry = self._entries.popleft()
        self._size -= len(entry) + _BYTES_OF_AN_ENTRY
        return entry
