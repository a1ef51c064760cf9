"""Tools that carry their middleware with them, for when no invoker of ours would apply it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.result import ToolResult
from mcpbridge.invoker.composition import compose
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, error_as_shown
from mcpbridge.tools.proxy import ProxyTool, leads_to
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset


class MiddlewareToolset(Toolset):
    """Another toolset's tools, each behind the middleware."""

    def __init__(self, tools: Toolset, middlewares: Sequence[Middleware]) -> None:
        self._call = compose(middlewares)
        self._bound: dict[int, MiddlewareTool] = {}  # each holds its tool, so an id is never another's
        super().__init__([tools])

    def loaded(self) -> Iterator[Item]:
        items = list(super().loaded())
        tools = [item for item in (*items, *super().unlisted()) if isinstance(item, Tool)]
        self._bound = bound = {id(tool): self._bind(tool) for tool in tools}
        return (bound.get(id(item), item) for item in items)

    def unlisted(self) -> Iterator[Tool]:
        return map(self._bind, super().unlisted())

    def _bind(self, tool: Tool) -> "MiddlewareTool":
        return self._bound.get(id(tool)) or MiddlewareTool(tool, self._call)


class MiddlewareTool(ProxyTool):
    """A tool whose every call passes the middleware, whoever makes it."""

    has_middleware = True

    def __init__(self, tool: Tool, call: CallNext) -> None:
        self._tool, self._call = tool, call
        self.forwards, self.is_described_lazily = tool.forwards, tool.is_described_lazily
        super().__init__(tool.name)

    def target(self) -> Tool:
        return self._tool

    def wraps(self, tool: Tool) -> bool:
        return leads_to(self._tool, tool)

    def usable_by(self, caller: Caller) -> bool:
        return self._tool.usable_by(caller)

    async def call_async(self, arguments: Mapping[str, Any], context: Context | None = None) -> ToolResult:
        context = context or Context()
        decoded = self._tool.decoded(dict(arguments))
        message = await self._call(ToolCall(context.call_id, self.name, decoded, tool=self._tool, context=context))
        if error := error_as_shown(message):
            raise error
        return ToolResult(
            message.content,
            message.structured,
            message.is_error,
            message.meta,
            value=message.value,
            extra=message.extra,
        )

    def _identity(self) -> tuple[Any, ...]:
        return (self._tool, self._call)

    def to_dict(self) -> Json:
        raise SerializationError(f"Alone, {self.name!r} would lose its config's middleware. Save the whole toolset.")
