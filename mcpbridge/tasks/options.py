"""What `ToolServer(tasks=...)` and a config's `tasks` may say."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from importlib.util import find_spec
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.installation import command_for_extra
from mcpbridge.core.secrets.settings import Setting, adopted, resolved
from mcpbridge.core.secrets.values import Secret
from mcpbridge.core.text import shorten, suggest

_MIB = 1024 * 1024
_LONGEST_SECONDS = 365 * 24 * 3600
_REDIS_SCHEMES = {"unix", *(tls + kind for tls in ("redis", "rediss") for kind in ("", "+sentinel", "+cluster"))}


@dataclass(frozen=True)
class TaskOptions:
    """How long calls are served, and their limits. It has no effect on `load_toolset`, where a call simply waits."""

    detach_after: float | None = None
    """The seconds after which a call answers with a task's id and runs on. Setting it adds the tools `wait_for_task`
    and `cancel_task`.
    """
    enforce_required: bool = False
    """Refuse a caller without tasks where a tool requires them, instead of waiting on that caller's behalf."""
    max_running: int = 1000
    """How many tasks may be running in one process. One more is refused before its tool runs, and a call that would
    have detached keeps its caller waiting.
    """
    max_running_per_caller: int = 100
    """The same limit as `max_running`, for each verified caller."""
    max_seconds: float = 24 * 3600
    """How long a task may run, waiting for input included. After that it fails, and its tool is cancelled."""
    keep_seconds: float = 3600
    """How long a task and its result are kept after its end. A 2025-11-25 caller's `ttl` can shorten that."""
    max_result_bytes: int = 16 * _MIB
    """The largest result to keep, as JSON (16 MiB). A larger one fails the task, which says that the tool ran."""
    max_kept_bytes: int = 256 * _MIB
    """How much memory all ended tasks may take (256 MiB). Past it, the caller who keeps most loses their oldest. It
    cannot be set with `redis`.
    """
    redis: Setting | None = field(default=None, repr=False)
    """The URL of a Redis or Valkey through which replicas share their tasks. It needs the extra `redis`. The URL begins
    with `redis://`, `rediss://` for TLS, `unix://`, `redis+sentinel://` or `redis+cluster://`.
    """
    lost_after: float = 15
    """With `redis`, the seconds of silence after which a replica's tasks count as lost. It must be at least 2."""

    def __post_init__(self) -> None:
        if type(self.enforce_required) is not bool:
            raise ConfigError("tasks.enforce_required must be true or false.")
        for name in ("max_running", "max_running_per_caller", "max_result_bytes", "max_kept_bytes"):
            _require_positive(name, getattr(self, name), (int,), math.inf, "a positive whole number")
        for name in ("detach_after", "max_seconds", "keep_seconds", "lost_after"):
            if name != "detach_after" or self.detach_after is not None:
                wanted = "a positive number of seconds, up to a year"
                _require_positive(name, getattr(self, name), (int, float), _LONGEST_SECONDS, wanted)
        if self.redis is not None:
            self._check_for_redis()
        elif self.lost_after != TaskOptions.lost_after:
            raise ConfigError("tasks.lost_after is for replicas that share their tasks, so it needs tasks.redis.")
        elif self.max_result_bytes > self.max_kept_bytes:
            raise ConfigError(
                f"tasks.max_result_bytes ({self.max_result_bytes}) must not be more than tasks.max_kept_bytes "
                f"({self.max_kept_bytes})."
            )

    def _check_for_redis(self) -> None:
        object.__setattr__(self, "redis", adopted("redis", self.redis))
        if not isinstance(self.redis, str | Secret):
            raise ConfigError("tasks.redis must be a URL, such as redis://localhost:6379/0.")
        if self.lost_after < 2:
            raise ConfigError("tasks.lost_after must be 2 seconds or more, or a busy replica would count as dead.")
        if self.max_kept_bytes != TaskOptions.max_kept_bytes:
            raise ConfigError("tasks.max_kept_bytes does not bound Redis. Remove it, and set maxmemory in Redis.")

    def redis_url(self) -> str | None:
        """With its references filled in, and its password masked from now on.

        Raises:
            ConfigError: It is no URL of Redis, a variable is not set, or the extra is not installed.
        """
        url = resolved("redis", self.redis, os.environ)
        if url is None:
            return None
        url = adopted("redis", url.strip())
        if not _is_redis_url(url):  # which is not quoted, since in a broken URL the password cannot be found
            raise ConfigError(
                "tasks.redis must be a URL such as redis://:PASSWORD@localhost:6379/0, or rediss:// for TLS, also for "
                "Valkey. In the password, write / as %2F, ? as %3F and # as %23."
            )
        if find_spec("docket") is None:
            raise ConfigError(f"tasks.redis needs an extra: {command_for_extra('redis')}")
        return str(url)

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a mapping of these keys. Raises ConfigError."""
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping | None):
            raise ConfigError('tasks must be a mapping of keys to values, such as {"detach_after": 45}.')
        known = {each.name: each.type for each in fields(cls)}
        for key in given or ():
            if key not in known:
                hint = suggest(str(key), list(known)) or f" The keys here are {', '.join(known)}."
                raise ConfigError(f"tasks.{shorten(str(key))} is not a known key.{hint}")
        return cls(**{key: _unquoted(value, known[key]) for key, value in (given or {}).items() if value is not None})


def _unquoted(value: Any, kind: Any) -> Any:
    """A number or a flag may stand in quotes, as in a config's other sections."""
    if isinstance(value, str) and kind in (bool, int, float, float | None):
        with suppress(ValidationError):
            return TypeAdapter(kind).validate_python(value)
    return value


def _is_redis_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if parts.scheme not in _REDIS_SCHEMES or "@" in parts.path + parts.query or parts.fragment:
            return False
        if parts.scheme == "unix" or parts.scheme.endswith("+sentinel"):
            return bool(parts.path)
        return bool(parts.hostname) and parts.port != 0 and (parts.path.strip("/") or "0").isdigit()
    except ValueError:
        return False


def _require_positive(name: str, value: Any, kinds: tuple[type, ...], most: float, wanted: str) -> None:
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, kinds) or not 0 < number <= most:
        raise ConfigError(f"tasks.{name} must be {wanted}.")
