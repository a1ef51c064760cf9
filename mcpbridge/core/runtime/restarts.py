"""How often each server had to be started or connected to again. The count outlives a reload and a caller."""

from collections import Counter

_MOST_NAMES = 10_000  # a program may make toolsets without end
restarts: Counter[str] = Counter()


def count_restart(name: str) -> None:
    if name in restarts or len(restarts) < _MOST_NAMES:
        restarts[name] += 1
