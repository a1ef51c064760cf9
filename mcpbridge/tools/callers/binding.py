"""Tools, resources and prompts that run as one caller, whoever holds them."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json, ResourceContents
from mcpbridge.core.context import Context
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.result import ToolResult
from mcpbridge.tools.callers.channels import Overlay, with_channel
from mcpbridge.tools.callers.identity import identity_of, require_same
from mcpbridge.tools.prompt import Prompt, PromptResult
from mcpbridge.tools.proxy import ProxyTool, leads_to
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool

Item = Tool | Resource | Prompt
CANNOT_SAVE = "What for_caller gives cannot be saved, since it would lose its caller. Save the toolset itself."


def acting_for(caller: Caller, context: Context | None) -> Context:
    """`context`, or if it names nobody, the same call as `caller`.

    Raises:
        ToolRefusedError: It names another caller.
    """
    context = context or Context()
    require_same(caller, context.caller)
    if context.caller.name or context.caller is caller:
        return context
    channel = Overlay(context.channel)
    channel.caller = caller
    return with_channel(context, channel)


class CallerTool(ProxyTool):
    def __init__(self, tool: Tool, caller: Caller) -> None:
        self._tool, self.caller = tool, caller
        self.forwards, self.is_described_lazily = tool.forwards, tool.is_described_lazily
        self.has_middleware = isinstance(tool, ProxyTool) and tool.has_middleware
        super().__init__(tool.name)

    def target(self) -> Tool:
        return self._tool

    def bound_caller(self) -> Caller:
        return self.caller

    def wraps(self, tool: Tool) -> bool:
        return leads_to(self._tool, tool)

    def usable_by(self, caller: Caller) -> bool:
        return self._tool.usable_by(caller)

    async def call_async(self, arguments: Mapping[str, Any], context: Context | None = None) -> ToolResult:
        return await self._tool.call_async(arguments, acting_for(self.caller, context))

    def _identity(self) -> tuple[Any, ...]:
        return (self.name, self._tool, identity_of(self.caller))

    def __repr__(self) -> str:
        return repr(self._tool)

    def to_dict(self) -> Json:
        raise SerializationError(CANNOT_SAVE)


async def _read_as(
    caller: Caller,
    resource: Resource,
    uri: str | None = None,
    variables: Mapping[str, Any] | None = None,
    context: Context | None = None,
) -> list[ResourceContents]:
    return await resource.read_async(uri, variables, acting_for(caller, context))


async def _get_as(
    caller: Caller, prompt: Prompt, arguments: Mapping[str, str] | None = None, context: Context | None = None
) -> PromptResult:
    return await prompt.get_async(arguments, acting_for(caller, context))


class Binder:
    """Binds what a caller may use to that caller. An unchanged item stays the same object."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._bound: dict[int, tuple[Item, Any]] = {}  # each holds its item, so an id is never another's

    def bind_all(self, items: Iterable[Item]) -> list[Any]:
        """It forgets the items of the time before."""
        usable = [item for item in items if self._is_usable(item)]
        self._bound = bound = {id(item): self._bound.get(id(item)) or (item, self.bind(item)) for item in usable}
        return [bound[id(item)][1] for item in usable]

    def bind(self, item: Item) -> Any:
        if isinstance(item, Tool):
            return CallerTool(item, self._caller)
        if isinstance(item, Resource):
            return item.replaced(read_async=partial(_read_as, self._caller, item))
        return item.replaced(get_async=partial(_get_as, self._caller, item))

    def _is_usable(self, item: Item) -> bool:
        if isinstance(item, Tool):
            return item.usable_by(self._caller)
        if isinstance(item, Resource):
            return self._caller.may_use("resources", item.uri)
        return self._caller.may_use("prompts", item.name)
