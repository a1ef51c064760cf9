"""When to look at a task again."""

import time

from mcpbridge.core.content import Json

SHORTEST_SECONDS, DEFAULT_SECONDS, LONGEST_SECONDS = 0.1, 1.0, 30.0
_FIRST_SECONDS = 0.05
_EARLY_SECONDS = 0.5
_LAST_LOOK_SECONDS = 0.5


class Pace:
    """The server's interval, within bounds. Many tasks end soon, so the first looks come sooner.

    Args:
        timeout: The wait's limit. One look comes just before it, so that a finished task is not given up.
    """

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._interval = DEFAULT_SECONDS
        self.hurry()
        self.restart()

    def hurry(self) -> None:
        """The task is new, or has just been answered."""
        self._young_since: float | None = None

    def restart(self) -> None:
        """The limit counts from now."""
        self._since = time.monotonic()

    @property
    def time_left(self) -> float | None:
        return None if self._timeout is None else self._since + self._timeout - time.monotonic()

    def follow(self, task: Json) -> None:
        suggested = task.get("pollIntervalMs", task.get("pollInterval"))
        if isinstance(suggested, int | float):
            self._interval = max(SHORTEST_SECONDS, min(suggested, LONGEST_SECONDS * 1000) / 1000)

    def next_pause(self) -> float:
        if self._young_since is None:
            self._young_since = time.monotonic()
            return _FIRST_SECONDS
        pause = min(self._interval, max(_EARLY_SECONDS, (time.monotonic() - self._young_since) / 2))
        left = self.time_left
        if left is not None and self._timeout is not None:
            until_last_look = left - min(_LAST_LOOK_SECONDS, self._timeout / 4)
            if until_last_look > _FIRST_SECONDS:
                return min(pause, until_last_look)
        return pause
