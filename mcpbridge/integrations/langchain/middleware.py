"""Tools that may change while an agent runs, which `create_agent` takes only through a middleware."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.integrations.bridge import API, Bridge, needs_extra
from mcpbridge.integrations.langchain.agent_tools import bridged_tools
from mcpbridge.integrations.model_api import leave_out

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest


def to_langchain_middleware(tools: Any, *, images: bool = True, api: API | None = None) -> AgentMiddleware[Any, Any]:
    """For `create_agent(middleware=[...])`: tools that connect at the first run, and are read again at each step.

    Args:
        tools: A Toolset, a list, or a ToolInvoker, whose middleware then applies.
        images: Without it, each becomes a short note, for a model whose API takes none in a result.
        api: The API that the model is behind, whose limits on images and parameters' names then hold.
    """
    return _ToolsMiddleware(Bridge(tools, images, api))


class _ToolsMiddleware(AgentMiddleware[Any, Any]):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._name = f"mcpbridge-{uuid4().hex[:8]}"

    @property
    def name(self) -> str:
        return self._name  # an agent refuses two of one name

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return handler(run_blocking(self._with_tools(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await handler(await self._with_tools(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return handler(run_blocking(self._with_tool(request)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await handler(await self._with_tool(request))

    async def _with_tools(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        offers = await self._bridge.fresh_offers()
        for tool in request.tools:
            if not isinstance(tool, dict) and offers.pop(tool.name, None) is not None:
                leave_out(tool.name, "the agent has another tool of that name")
        return request.override(tools=[*request.tools, *bridged_tools(self._bridge, offers)])

    async def _with_tool(self, request: ToolCallRequest) -> ToolCallRequest:
        if request.tool is not None:
            return request
        name = request.tool_call["name"]
        offers = await self._bridge.fresh_offers()
        found = bridged_tools(self._bridge, {name: offers[name]} if name in offers else {})
        return request.override(tool=found[0]) if found else request
