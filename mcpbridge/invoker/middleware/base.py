"""What the shipped middleware share: a choice of tools, checked options, and a saved form."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import as_globs, matches
from mcpbridge.core.serialization import Serializable
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage


@dataclass
class ScopedMiddleware(Serializable):
    """The base of a middleware that can be limited to some tools, named in a config, and saved.

    A subclass is a dataclass whose fields are its options, and overrides `handle`.

    Args:
        tools: Globs of the tools that it applies to. None means all.

    Raises:
        ConfigError: `tools` is not a list of names or globs.
    """

    tools: Sequence[str] | None = field(default=None, kw_only=True)
    """Globs of the tools that it applies to. None means all."""

    def __post_init__(self) -> None:
        if self.tools is not None:
            self.tools = as_globs(self.tools, f"{type(self).__name__}: tools")

    async def __call__(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        # The call that a forwarding tool makes comes through here too, and must not be counted or asked about twice.
        if call.tool.forwards or (self.tools is not None and not matches(call.name, self.tools)):
            return await call_next(call)
        return await self.handle(call, call_next)

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        """Deal with a `call` to one of its tools: await `call_next(call)`, or answer in its place."""
        raise NotImplementedError

    def _require_number(self, option: str, value: Any, *, whole: bool = False, zero: bool = False) -> None:
        is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
        if not (is_number and value < math.inf and (value > 0 or (zero and value == 0))):
            wanted = f"a {'whole ' if whole else ''}number {'of 0 or more' if zero else 'above 0'}"
            raise ConfigError(f"{type(self).__name__}: {option} must be {wanted}, not {value!r}.")

    def _require_flag(self, option: str, value: Any) -> None:
        if not isinstance(value, bool):
            raise ConfigError(f"{type(self).__name__}: {option} must be true or false, not {value!r}.")

    def _to_data(self) -> Json:
        return {each.name: deepcopy(getattr(self, each.name)) for each in fields(self)}
