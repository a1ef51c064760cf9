"""A tool such as search's `call_tool` gets no record, since the call that it makes has one. Unless it makes none."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage

_accounted_for: ContextVar[set[bool]] = ContextVar("accounted_for")


async def forward(
    run: CallNext, call: ToolCall, record: Callable[[ToolCall, Caller, BaseException], None]
) -> ToolMessage:
    """If it fails before its own call is made, `record` is told of that call."""
    accounted_for: set[bool] = set()
    token = _accounted_for.set(accounted_for)
    try:
        message = await run(call)
    finally:
        with suppress(ValueError):  # the garbage collector ends an abandoned call in another context
            _accounted_for.reset(token)
    if message.is_error and not accounted_for:
        name = call.arguments.get("name")
        meant = ToolCall(call.id, name, call.arguments.get("arguments") or {}) if isinstance(name, str) else call
        record(meant, call.context.caller, message.error or ToolInvocationError(message.text))
    note_forwarded()  # for a server that stands in front of this one
    return message


def note_forwarded() -> None:
    _accounted_for.get(set()).add(True)
