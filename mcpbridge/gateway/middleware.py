"""A config's middleware: built by name, and bound to tools where no invoker of ours would apply it."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from mcpbridge.config.models import Config
from mcpbridge.config.variables import anchored
from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ConfigError, SerializationError, ToolInvocationError
from mcpbridge.core.names import matches
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.secrets.credentials import expand
from mcpbridge.core.text import suggest
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, ToolMessage
from mcpbridge.invoker.middleware import Approval, Audit, RateLimit, Retry, SizeCap, Timeout
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset

_BY_NAME: dict[str, type[ScopedMiddleware]] = {
    "approval": Approval,
    "audit": Audit,
    "rate_limit": RateLimit,
    "retry": Retry,
    "size_cap": SizeCap,
    "timeout": Timeout,
}


def build_middlewares(config: Config) -> list[ScopedMiddleware]:
    """Raises ConfigError for an option that is out of range."""
    built = []
    for index, spec in enumerate(config.middleware):
        ((name, options),) = spec.model_dump(exclude_none=True).items()
        try:
            if "path" in options:
                options["path"] = expand(anchored(options["path"], config.base), os.environ)
            built.append(_BY_NAME[name](**options))
        except ConfigError as error:
            raise ConfigError(f"{config.path}: middleware[{index}]: {error}") from None
    return built


def unmatched_globs(middlewares: Sequence[ScopedMiddleware], names: Collection[str]) -> Iterator[str]:
    """A warning for each glob that fits none of the served names: misspelled, it leaves a tool unguarded."""
    for index, middleware in enumerate(middlewares):
        timed = middleware.per_tool if isinstance(middleware, Timeout) else None
        for glob in (*(middleware.tools or ()), *(timed or ())):
            if not any(matches(name, [glob]) for name in names):
                yield f"middleware[{index}] has {glob!r}, which matches no tool.{suggest(glob, names)}"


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
