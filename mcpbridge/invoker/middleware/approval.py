"""Asking before a call runs."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MissingCapabilityError, ToolRefusedError
from mcpbridge.core.redaction import redact
from mcpbridge.core.runtime.threads import call_either
from mcpbridge.core.serialization import deserialize_callable, serialize_callable
from mcpbridge.core.text import printable
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.tools.outputs import json_text


@dataclass(init=False)
class Approval(ScopedMiddleware):
    """Runs a call only if a callback, or else the caller's user, agrees.

    Args:
        callback: Takes the call, sync or async. It returns True to allow it, a mapping to run it with those arguments
            instead, or a text that says why not. Anything else refuses. It may be an import path in an allowed module.
        tools: Globs of the tools that it applies to. None means all.

    Raises:
        ConfigError: `callback` is not callable.
    """

    callback: Callable[[ToolCall], Any] | None

    def __init__(self, callback: Callable[[ToolCall], Any] | str | None = None, *, tools: Any = None) -> None:
        super().__init__(tools=tools)
        self.callback = deserialize_callable(callback) if isinstance(callback, str) else callback
        if self.callback is not None and not callable(self.callback):
            raise ConfigError("Approval: callback must be a function. To choose tools, write Approval(tools=[...]).")

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        shown = replace(call, arguments=dict(call.shown_arguments), context=call.context.fork())
        shown.context.loop = asyncio.get_running_loop()
        verdict = await call_either(self.callback or _ask_caller, shown)
        if verdict is True:
            verdict = shown.arguments
        if not isinstance(verdict, Mapping):
            reason = f": {verdict}" if isinstance(verdict, str) and verdict else "."
            return ToolMessage.failure(call, ToolRefusedError(f"The call to {call.name!r} was refused{reason}"))
        from_state = {name: value for name, value in call.arguments.items() if name in call.tool.hidden}
        approved = replace(call, arguments=verdict).shown_arguments
        return await call_next(replace(call, arguments={**approved, **from_state}))

    def _to_data(self) -> Json:
        return {"callback": self.callback and serialize_callable(self.callback), "tools": self.tools and [*self.tools]}


async def _ask_caller(call: ToolCall) -> bool | str:
    # The arguments are shown whole: what is cut out is approved unseen.
    question = printable(redact(f"Allow {call.name} to run with {json_text(call.arguments)}?"))
    try:
        return bool(await call.context.elicit_async(question, key="approval")) or "the user did not approve it."
    except MissingCapabilityError:
        return "it needs approval, and this caller cannot be asked."
