"""Asking before a call runs."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MissingCapabilityError
from mcpbridge.core.runtime.threads import call_either
from mcpbridge.core.serialization import deserialize_callable, serialize_callable
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.invoker.pausing.approvals import APPROVAL_KEY, ApprovalRequest, approval_text, carry_out, verdict_of


@dataclass(init=False)
class Approval(ScopedMiddleware):
    """Runs a call only if a callback agrees. With no callback, the caller's user is asked.

    A caller who cannot be asked is refused.

    Args:
        callback: Takes the call, sync or async. It returns True to allow it, a mapping to run it with those arguments
            instead, or a text that says why not. Anything else refuses. It may be an import path in an allowed module.
        tools: Globs of the tools that it applies to. None means all.
        pause: Pause the invoker's batch, which raises `BatchPaused`, so that your program can get the answer. Behind a
            server there is no batch to pause, so the caller's user is asked.

    Raises:
        ConfigError: `callback` is not callable, or is given with `pause`.
    """

    callback: Callable[[ToolCall], Any] | None
    pause: bool = field(default=False, kw_only=True)

    def __init__(
        self, callback: Callable[[ToolCall], Any] | str | None = None, *, tools: Any = None, pause: bool = False
    ) -> None:
        super().__init__(tools=tools)
        self.callback = deserialize_callable(callback) if isinstance(callback, str) else callback
        if self.callback is not None and not callable(self.callback):
            raise ConfigError("Approval: callback must be a function. To choose tools, write Approval(tools=[...]).")
        self._require_flag("pause", pause)
        if pause and self.callback is not None:
            raise ConfigError("Approval: give a callback or pause=True, not both. Two Approvals can do one each.")
        self.pause = pause

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        channel = call.context.channel
        if self.callback is None and channel.pauses and (self.pause or "elicitation" in channel.capabilities):
            verdict = await _pause(call)
        else:
            shown = replace(call, arguments=dict(call.shown_arguments), context=call.context.fork())
            shown.context.loop = asyncio.get_running_loop()
            verdict = await call_either(self.callback or _ask_caller, shown)
            if verdict is True:
                verdict = shown.arguments
        return await carry_out(verdict, call, call_next)

    def _to_data(self) -> Json:
        data = {"callback": self.callback and serialize_callable(self.callback), "tools": self.tools and [*self.tools]}
        return {**data, "pause": True} if self.pause else data


async def _pause(call: ToolCall) -> Any:
    reply = (await call.context.ask_async({APPROVAL_KEY: ApprovalRequest.about(call)}))[APPROVAL_KEY]
    return verdict_of(reply, call)


async def _ask_caller(call: ToolCall) -> bool | str:
    try:
        answer = await call.context.elicit_async(approval_text(call), key="approval")
    except MissingCapabilityError:
        return "it needs approval, and this caller cannot be asked."
    return bool(answer) or "the user did not approve it."
