"""The one place where middleware is put around a call."""

from collections.abc import Sequence
from functools import partial

from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, ToolMessage
from mcpbridge.tools.running import as_failure


async def run_tool(call: ToolCall) -> ToolMessage:
    """The innermost step of every call."""
    try:
        return ToolMessage.of(call, await call.tool.call_async(call.arguments, call.context))
    except BaseException as error:
        return error_result(call, error)


def compose(middlewares: Sequence[Middleware], innermost: CallNext = run_tool) -> CallNext:
    """The first is outermost. Each sees a failure further in as an error result."""
    call_next = innermost
    for middleware in reversed(middlewares):
        call_next = partial(_enter, middleware, call_next)
    return call_next


def error_result(call: ToolCall, error: BaseException) -> ToolMessage:
    """Raises `error` itself if it is no failure, as cancellation and `InputRequired` are not."""
    failure = as_failure(f"Tool {call.name!r}", error)
    if not isinstance(failure, ToolInvocationError):
        raise failure
    return ToolMessage.failure(call, failure)


async def _enter(middleware: Middleware, call_next: CallNext, call: ToolCall) -> ToolMessage:
    try:
        message = await middleware(call, call_next)
        if not isinstance(message, ToolMessage):
            raise TypeError(f"a middleware returned {type(message).__name__} instead of a ToolMessage")
    except BaseException as error:
        return error_result(call, error)
    return message
