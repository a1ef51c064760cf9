"""How a tool's calls are carried out.

A user's function runs on the loop if it is async, on a thread if not, and chunk by chunk if it yields.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing, closing
from functools import partial
from types import CoroutineType
from typing import Any

from mcpbridge.core.adapters import adapter_for, as_ours, is_control_flow
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError, ToolInvocationError, describe, root_cause
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.tools.signatures.annotations import is_array, streams
from mcpbridge.tools.signatures.signature import Signature

_FINISHED = frozenset((str, int, float, bool, dict, list, type(None)))


class Runner:
    """Carries out a tool's calls, once their arguments have been checked."""

    signature = Signature([], takes_any=True)
    function: Callable[..., Any] | None = None
    async_function: Callable[..., Any] | None = None
    begins_task = False
    """Whether it says itself when a call becomes a task. Otherwise one does as soon as its arguments are checked."""

    @property
    def uses_context(self) -> bool:
        """Whether a call can send its caller anything besides the result."""
        return True

    async def run(self, arguments: Json, context: Context) -> Any:
        raise NotImplementedError

    def run_sync(self, arguments: Json) -> Any:
        return run_blocking(self.run(arguments, Context()))


class FunctionRunner(Runner):
    """A sync function, an async one, or both. `signature` stands in for theirs.

    Raises:
        ValueError: There is no function, or one is of the wrong kind.
    """

    def __init__(
        self,
        function: Callable[..., Any] | None,
        async_function: Callable[..., Any] | None,
        signature: Signature | None = None,
    ) -> None:
        self.function, self.async_function = function, async_function
        self.signature = self._read_signature() if signature is None else signature

    def _read_signature(self) -> Signature:
        function = self.function or self.async_function
        if not callable(function):
            raise ValueError("give it a function or an async_function.")
        if self.function is not None and is_async(self.function):
            raise ValueError("function is async; pass it as async_function.")
        if self.async_function is not None and not is_async(self.async_function):
            raise ValueError("async_function is not async; pass it as function.")
        return Signature.of(function)

    @property
    def uses_context(self) -> bool:
        return streams(self.function) or streams(self.async_function) or bool(self.signature.context_names)

    def run(self, arguments: Json, context: Context) -> Coroutine[Any, Any, Any]:
        function = self.async_function or self.function
        assert function is not None
        return run_function(function, function is self.async_function, self.signature, arguments, context)

    def run_sync(self, arguments: Json) -> Any:
        """On this thread."""
        assert self.function is not None
        context = Context()
        value = self.signature.bind(self.function, arguments, context)()
        if inspect.iscoroutine(value):  # an async function behind a sync decorator
            value = run_blocking(value)
        elif inspect.isgenerator(value):
            value = drain(value, context, self.signature.returns)
        elif inspect.isasyncgen(value):
            value = run_blocking(drain_async(value, context, self.signature.returns))
        return _returned(value, self.signature.returns)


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
        value = call() if on_loop else await in_thread(call, calling=function)
        if type(value) is CoroutineType:
            value = await value
        elif inspect.isasyncgen(value):
            value = await drain_async(value, context, signature.returns)
        elif inspect.isgenerator(value):
            context = context if signature.context_names else context.fork()
            value = await in_thread(partial(drain, value, context, signature.returns), calling=function)
        return value if type(value) in _FINISHED else _returned(value, signature.returns)
    except asyncio.CancelledError:
        context.cancel()
        raise


def _returned(value: Any, returns: Any) -> Any:
    if hasattr(type(value), "__next__") and is_array(returns):  # such as `map(...)`, which can be read only once
        return list(value)
    return as_ours(value)


def drain(chunks: Generator[Any, Any, Any], context: Context, returns: Any) -> Any:
    """A generator's return value if it has one, else its chunks: joined if all are text, or as a list."""
    seen = []
    with closing(chunks):
        while not context.cancelled:
            try:
                seen.append(next(chunks))
            except StopIteration as end:
                return _joined(seen, returns) if end.value is None else end.value
            context.channel.chunk(seen[-1])
    return None


async def drain_async(chunks: AsyncGenerator[Any, Any], context: Context, returns: Any) -> Any:
    seen = []
    async with aclosing(chunks):
        async for chunk in chunks:
            seen.append(chunk)
            context.channel.chunk(chunk)
    return _joined(seen, returns)


def _joined(chunks: list[Any], returns: Any) -> Any:
    """A function that is declared to return `list[str]` may give a generator expression, whose items stay apart."""
    if is_array(returns) or not all(isinstance(chunk, str) for chunk in chunks):
        return chunks
    return "".join(chunks)


def as_our_error(error: BaseException) -> BaseException:
    """`error`, or ours from it if it is another library's way to tell a caller what went wrong."""
    cause = root_cause(error)
    ours = adapter_for(type(cause)).as_error(cause)
    if ours is cause:
        return error
    if ours is not cause.__cause__:  # else the library had only wrapped it
        ours.__cause__ = error
    return ours


def as_failure(what: str, error: BaseException) -> BaseException:
    """What to raise for an exception from a user's code: a ToolInvocationError, unless it is no failure at all."""
    if isinstance(error, asyncio.CancelledError):
        # A tool that awaited some cancelled task has failed; only our own task's cancellation passes through.
        task = asyncio.current_task()
        if task is None or task.cancelling():
            return error
    cause = root_cause(as_our_error(error))
    if isinstance(cause, ToolInvocationError | InputRequired | GeneratorExit) or is_control_flow(cause):
        return cause
    reason = str(cause) if isinstance(cause, MCPBridgeError) else f"{what} failed: {describe(cause)}"
    failure = ToolInvocationError(reason)
    failure.__cause__ = error
    return failure
