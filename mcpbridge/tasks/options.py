"""What `ToolServer(tasks=...)` and a config's `tasks` may say."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import shorten, suggest

_MIB = 1024 * 1024
_LONGEST_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class TaskOptions:
    """How long calls are served."""

    detach_after: float | None = None
    """Seconds after which a call answers with a task's id and runs on. It adds wait_for_task and cancel_task."""
    enforce_required: bool = False
    """Refuse a caller without tasks where a tool requires them, instead of waiting on that caller's behalf."""
    max_running: int = 1000
    """Tasks that have not ended, in one process."""
    max_running_per_caller: int = 100
    """The same for each verified caller."""
    max_seconds: float = 24 * 3600
    """How long a task may run, waiting for input included."""
    keep_seconds: float = 3600
    """How long a task and its result are kept after its end."""
    max_result_bytes: int = 16 * _MIB
    """The largest result to keep, as JSON."""
    max_kept_bytes: int = 256 * _MIB
    """All that is kept in memory of tasks that have ended. Past it, whoever keeps most loses their oldest."""

    def __post_init__(self) -> None:
        if type(self.enforce_required) is not bool:
            raise ConfigError("tasks.enforce_required must be true or false.")
        for name in ("max_running", "max_running_per_caller", "max_result_bytes", "max_kept_bytes"):
            _require_positive(name, getattr(self, name), (int,), math.inf, "a positive whole number")
        for name in ("detach_after", "max_seconds", "keep_seconds"):
            if name != "detach_after" or self.detach_after is not None:
                wanted = "a positive number of seconds, up to a year"
                _require_positive(name, getattr(self, name), (int, float), _LONGEST_SECONDS, wanted)
        if self.max_result_bytes > self.max_kept_bytes:
            raise ConfigError(
                f"tasks.max_result_bytes ({self.max_result_bytes}) must not be more than tasks.max_kept_bytes "
                f"({self.max_kept_bytes})."
            )

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a mapping of these keys. Raises ConfigError."""
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping | None):
            raise ConfigError('tasks must be a mapping of keys to values, such as {"detach_after": 45}.')
        known = [each.name for each in fields(cls)]
        for key in given or ():
            if key not in known:
                hint = suggest(str(key), known) or f" The keys here are {', '.join(known)}."
                raise ConfigError(f"tasks.{shorten(str(key))} is not a known key.{hint}")
        return cls(**{key: value for key, value in (given or {}).items() if value is not None})


def _require_positive(name: str, value: Any, kinds: tuple[type, ...], most: float, wanted: str) -> None:
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, kinds) or not 0 < number <= most:
        raise ConfigError(f"tasks.{name} must be {wanted}.")
