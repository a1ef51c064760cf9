"""Our tools as a toolset for Google's Agent Development Kit."""

from base64 import b64decode
from dataclasses import replace
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.integrations.bridge import API, APIRules, Bridge, needs_extra
from mcpbridge.integrations.control_flow import called_by, framework_context
from mcpbridge.integrations.gemini import response_of
from mcpbridge.integrations.images import ANTHROPIC_IMAGES, GEMINI_IMAGES
from mcpbridge.integrations.model_api import Offer, leave_out

with needs_extra("adk"):
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.base_toolset import BaseToolset
    from google.adk.tools.tool_context import ToolContext
    from google.adk.workflow._errors import NodeInterruptedError
    from google.genai import types

__all__ = ["to_adk", "tool_context"]
_CONTROL_FLOW = (NodeInterruptedError,)
_ANY_API = APIRules(replace(ANTHROPIC_IMAGES, types=GEMINI_IMAGES.types), renames_parameters=True)
_RESERVED_NAMES = {
    *("adk_request_confirmation", "adk_request_credential", "adk_request_input"),
    *("set_model_response", "transfer_to_agent"),
}
"""A tool of such a name would be called in the place of ADK's own."""


def to_adk(tools: Any, *, images: bool = True, api: API | None = None) -> BaseToolset:
    """A toolset for `LlmAgent(tools=[...])`. It connects at the first run, and is read again at each step.

    Closing the Runner closes the tools.

    Args:
        tools: A Toolset, a list, or a ToolInvoker, whose middleware then applies.
        images: Without it, each becomes a short note. Models before Gemini 3 take no image in a result.
        api: The API that the model is behind, whose limits on images and parameters' names then hold.
    """
    return _BridgedToolset(Bridge(tools, images, api, _ANY_API))


def tool_context() -> ToolContext:
    """ADK's context for the running call, for a middleware, an approval callback or a local tool.

    Raises:
        LookupError: The call did not come through `to_adk`.
    """
    return framework_context(ToolContext, "to_adk")


class _BridgedToolset(BaseToolset):
    def __init__(self, bridge: Bridge) -> None:
        super().__init__(disable_invocation_cache=True)
        self._bridge = bridge

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        tools: list[BaseTool] = []
        for name, offer in (await self._bridge.fresh_offers()).items():
            if name in _RESERVED_NAMES:
                leave_out(name, "ADK keeps that name for itself")
            else:
                tools.append(_BridgedTool(self._bridge, offer))
        return [tool for tool in tools if self._is_tool_selected(tool, readonly_context)]

    async def close(self) -> None:
        await self._bridge.invoker.close_async()


class _BridgedTool(BaseTool):
    def __init__(self, bridge: Bridge, offer: Offer) -> None:
        super().__init__(name=offer.name, description=offer.description, title=offer.tool.title)
        self._bridge, self._offer = bridge, offer

    def _get_declaration(self) -> types.FunctionDeclaration:
        schema = self._bridge.schema_of(self._offer)
        return types.FunctionDeclaration(name=self.name, description=self.description, parameters_json_schema=schema)

    async def run_async(self, *, args: Json, tool_context: ToolContext) -> Json:
        with called_by(tool_context, _CONTROL_FLOW):
            message = await self._bridge.run(self._offer.call(tool_context.function_call_id or "", args))
        response, images = response_of(message, self._bridge.images)
        if images:  # ADK moves them out of the response, into its parts
            response["images"] = [
                types.Part.from_bytes(data=b64decode(each.data), mime_type=each.mime_type) for each in images
            ]
        return response
