"""What one server takes on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from mcpbridge.core.redaction import get_logger
from mcpbridge.core.state import MOST_SESSIONS, SESSION_IDLE_SECONDS

logger = get_logger("mcpbridge.server")
_DEEPEST = 150  # the JSON parser itself stops at 200, envelope included


@dataclass(frozen=True)
class Limits:
    """What one server takes on. Each is also a flag of `mcpbridge serve`, such as `--max-calls`.

    A refusal comes at once and names its limit, and other calls go on.

    Args:
        max_message_bytes: The largest message to take from a caller, by default 32 MiB. A larger one gets HTTP 413, or
            a JSON-RPC error on stdio and SSE.
        max_depth: How deeply a call's arguments may nest, which can be at most 150. Deeper ones get a JSON-RPC error.
        max_calls: How many calls, reads, prompts and completions may be in flight, over all callers. One more gets a
            JSON-RPC error.
        max_sessions: How many sessions and SSE streams may be open. One more gets HTTP 503. As many subscription
            streams, and as many callers' `context.session`s, may be open besides.
        shutdown_seconds: How long calls in flight may go on after SIGTERM.
        session_idle_seconds: How long an unused session over Streamable HTTP, or a caller's `context.session`, is kept.

    Raises:
        ValueError: One is not positive, or `max_depth` is too large.
    """

    max_message_bytes: int = 32 * 1024 * 1024
    max_depth: int = 100
    max_calls: int = 1024
    max_sessions: int = MOST_SESSIONS
    shutdown_seconds: float = 10
    session_idle_seconds: float = SESSION_IDLE_SECONDS

    def __post_init__(self) -> None:
        for field in fields(self):
            if not getattr(self, field.name) > 0:
                raise ValueError(f"{field.name} must be positive.")
        if self.session_idle_seconds == math.inf:
            raise ValueError("session_idle_seconds must be finite.")
        if self.max_depth > _DEEPEST:
            raise ValueError(f"max_depth can be at most {_DEEPEST}.")

    def with_flags(self, flags: Mapping[str, Any]) -> "Limits":
        """With the flags that were given. A flag does not loosen a limit that the server has set itself."""
        changes = {}
        for name, value in flags.items():
            own = getattr(self, name)
            if value > own != getattr(Limits, name) and name.startswith("max_"):
                flag = name.replace("_", "-")
                logger.warning("--%s is not applied: the server sets %s=%s, and no flag raises it.", flag, name, own)
            else:
                changes[name] = value
        return replace(self, **changes)

    def refusal(self, name: str) -> str:
        what = {
            "max_message_bytes": "The message is too large",
            "max_depth": "The message is nested too deeply",
            "max_calls": "Too many calls are in flight; try again shortly",
            "max_sessions": "Too many sessions are open; try again later",
        }[name]
        return f"{what}. The limit is {getattr(self, name)} ({name}, --{name.replace('_', '-')})."

    def parse_refusal(self, error: ValueError) -> str:
        return self.refusal("max_depth") if "recursion limit" in str(error) else "Parse error"

    def is_too_deep(self, arguments: dict[str, Any]) -> bool:
        level: list[Any] = [arguments]
        for _ in range(self.max_depth):
            level = [
                item
                for each in level
                for item in (each.values() if type(each) is dict else each)
                if type(item) is dict or type(item) is list
            ]
            if not level:
                return False
        return True
