"""Running a user's function: on the loop if it is async, on a thread if not, and chunk by chunk if it yields."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError, ToolInvocationError, describe, root_cause
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.tools.signatures.signature import Signature


def is_async(function: Any) -> bool:
    function = function.func if isinstance(function, partial) else function
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, type(function).__call__)
    )


async def run_function(
    function: Callable[..., Any], on_loop: bool, signature: Signature, arguments: Json, context: Context
) -> Any:
    """Call `function` with converted arguments, and return its value or all that it yielded."""
    if signature.context_names:
        context = context.fork()
        context.loop = asyncio.get_running_loop()
    call = signature.bind(function, arguments, context)
    try:
        value = call() if on_loop else await in_thread(call)
        if inspect.iscoroutine(value):
            return await value
        if inspect.isasyncgen(value):
            return await drain_async(value, context)
        if inspect.isgenerator(value):
            context = context if signature.context_names else context.fork()
            return await in_thread(partial(drain, value, context))
        return value
    except asyncio.CancelledError:
        context.cancel()
        raise


def drain(chunks: Generator[Any, Any, Any], context: Context) -> Any:
    """A generator's return value if it has one, else its chunks: joined if all are text, or as a list."""
    seen = []
    with closing(chunks):
        while not context.cancelled:
            try:
                seen.append(next(chunks))
            except StopIteration as end:
                return _joined(seen) if end.value is None else end.value
            context.channel.chunk(seen[-1])
    return None


async def drain_async(chunks: AsyncGenerator[Any, Any], context: Context) -> Any:
    seen = []
    async with aclosing(chunks):
        async for chunk in chunks:
            seen.append(chunk)
            context.channel.chunk(chunk)
    return _joined(seen)


def _joined(chunks: list[Any]) -> Any:
    return "".join(chunks) if all(isinstance(chunk, str) for chunk in chunks) else chunks


def as_failure(what: str, error: BaseException) -> BaseException:
    """What to raise for an exception from a user's code: a ToolInvocationError, unless it is no failure at all."""
    if isinstance(error, asyncio.CancelledError):
        # A tool that awaited some cancelled task has failed; only our own task's cancellation passes through.
        task = asyncio.current_task()
        if task is None or task.cancelling():
            return error
    cause = root_cause(error)
    if isinstance(cause, ToolInvocationError | InputRequired | GeneratorExit):
        return cause
    failure = ToolInvocationError(
        str(cause) if isinstance(cause, MCPBridgeError) else f"{what} failed: {describe(cause)}"
    )
    failure.__cause__ = error
    return failure
