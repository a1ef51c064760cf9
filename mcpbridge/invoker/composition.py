"""The one place where middleware is put around a call."""

import asyncio
from collections.abc import Sequence
from functools import partial

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError, ToolTimeoutError
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.audit import Audit
from mcpbridge.invoker.pausing.approvals import APPROVAL_KEY, carry_out, verdict_of
from mcpbridge.tools.proxy import ProxyTool
from mcpbridge.tools.running import as_failure


async def run_tool(call: ToolCall) -> ToolMessage:
    """The innermost step of every call."""
    try:
        channel = call.context.channel
        if channel.is_resumed and (reply := _unclaimed_approval(call)):
            return await carry_out(verdict_of(reply, call), call, _call_tool)
        if channel.timeout is not None:
            return await _call_tool(call)
        return ToolMessage.of(call, await call.tool.call_async(call.arguments, call.context))
    except BaseException as error:
        return error_result(call, error)


async def _call_tool(call: ToolCall) -> ToolMessage:
    seconds = call.context.channel.timeout
    try:
        async with asyncio.timeout(seconds) as limit:
            return ToolMessage.of(call, await call.tool.call_async(call.arguments, call.context))
    except TimeoutError:
        if not limit.expired():
            raise
    raise ToolTimeoutError(
        f"Tool {call.name!r} timed out after {seconds:g} s, the call's own timeout, and was cancelled. It may have run."
    )


def _unclaimed_approval(call: ToolCall) -> Json | None:
    """A person's verdict holds even where the invoker that resumes a batch lacks the Approval that paused it."""
    replay = call.context.channel.replay
    if replay is None or (isinstance(call.tool, ProxyTool) and call.tool.has_middleware):
        return None
    return replay.fresh.get(call.context.path + APPROVAL_KEY)


def compose(middlewares: Sequence[Middleware], innermost: CallNext = run_tool) -> CallNext:
    """The first is outermost. Each sees a failure further in as an error result."""
    call_next = innermost
    again = [each for each in middlewares[:-1] if getattr(each, "also_runs_last", False) is True]
    for middleware in reversed([*_with_audits_outermost(middlewares), *again]):
        call_next = partial(_enter, middleware, call_next)
    return call_next


def _with_audits_outermost(middlewares: Sequence[Middleware]) -> list[Middleware]:
    """An audit that is not first would miss what those before it refuse, so part of it goes before them all."""
    outer: list[Middleware] = []
    inner = list(middlewares)
    for index, middleware in enumerate(middlewares):
        if index and isinstance(middleware, Audit) and (parts := middleware.in_two()):
            outer.append(parts[0])
            inner[index] = parts[1]
    return outer + inner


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
