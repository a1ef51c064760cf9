"""Putting middleware around a call."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import SerializationError, ToolInvocationError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, ToolMessage
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset


async def through(middlewares: Sequence[Middleware], last: CallNext, call: ToolCall) -> ToolMessage:
    """As in an invoker, each one sees a failure further in as an error result."""
    try:
        if not middlewares:
            return await last(call)
        return await middlewares[0](call, partial(through, middlewares[1:], last))
    except ToolInvocationError as error:
        return ToolMessage.failure(call, error)


class Guarded(Toolset):
    def __init__(self, tools: Toolset, middlewares: Sequence[Middleware]) -> None:
        self._middlewares = middlewares
        self._guarded: dict[int, GuardedTool] = {}  # each holds its tool, so an id is never another's
        super().__init__([tools])

    def loaded(self) -> Iterator[Item]:
        items = list(super().loaded())
        tools = [item for item in (*items, *super().unlisted()) if isinstance(item, Tool)]
        self._guarded = guarded = {id(tool): self._guard(tool) for tool in tools}
        return (guarded.get(id(item), item) for item in items)

    def unlisted(self) -> Iterator[Tool]:
        return map(self._guard, super().unlisted())

    def _guard(self, tool: Tool) -> "GuardedTool":
        return self._guarded.get(id(tool)) or GuardedTool(tool, self._middlewares)


class GuardedTool(Tool):
    """A tool whose every call passes the middleware, whoever makes it."""

    def __init__(self, tool: Tool, middlewares: Sequence[Middleware]) -> None:
        vars(self).update(vars(tool), function=None, async_function=None)
        self._tool, self._middlewares = tool, middlewares

    def usable_by(self, caller: Caller) -> bool:
        return self._tool.usable_by(caller)

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments))

    async def _run(self, arguments: Mapping[str, Any], context: Context) -> Any:
        return await self.call_async(arguments, context)

    async def call_async(self, arguments: Mapping[str, Any], context: Context | None = None) -> ToolResult:
        async def run(call: ToolCall) -> ToolMessage:
            return ToolMessage.of(call, await call.tool.call_async(call.arguments, call.context))

        context = context or Context()
        decoded = self._tool.decoded(dict(arguments))
        call = ToolCall(context.call_id, self.name, decoded, tool=self._tool, context=context)
        message = await through(self._middlewares, run, call)
        if message.error is not None:
            raise message.error
        return ToolResult(message.content, message.structured, message.is_error, message.meta, value=message.value)

    def _identity(self) -> tuple[Any, ...]:
        return (self._tool, self._middlewares)

    def to_dict(self) -> Json:
        raise SerializationError(f"Alone, {self.name!r} would lose its config's middleware. Save the whole toolset.")
