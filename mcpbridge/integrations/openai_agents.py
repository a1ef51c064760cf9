"""Our tools for the OpenAI Agents SDK."""

from contextlib import suppress
from typing import Any

from mcpbridge.core.schema.validation import decode_json
from mcpbridge.integrations.bridge import API, Bridge, needs_extra
from mcpbridge.integrations.control_flow import called_by, framework_context
from mcpbridge.integrations.model_api import Offer
from mcpbridge.integrations.openai import data_url, flagged_parts
from mcpbridge.integrations.results import only_text

with needs_extra("openai-agents"):
    import agents
    from agents.tool_context import ToolContext

__all__ = ["to_openai_agents", "tool_context"]
_CONTROL_FLOW = (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)


def to_openai_agents(tools: Any, *, images: bool = True, api: API | None = None) -> list[agents.FunctionTool]:
    """Tools for `Agent(tools=...)`. It connects now, since the SDK takes a fixed list.

    A tool that its server withdraws is no longer offered. For new ones, call this again.

    Args:
        tools: A Toolset, a list, or a ToolInvoker, whose middleware then applies.
        images: Without it, each becomes a short note. The SDK's Chat Completions model drops images.
        api: The API that the model is behind, whose limits on images and parameters' names then hold.
    """
    bridge = Bridge(tools, images, api)
    return [_function_tool(bridge, offer) for offer in bridge.offers().values()]


def tool_context() -> ToolContext[Any]:
    """The SDK's context for the running call, for a middleware, an approval callback or a local tool.

    Raises:
        LookupError: The call did not come through `to_openai_agents`.
    """
    return framework_context(ToolContext, "to_openai_agents")


def _function_tool(bridge: Bridge, offer: Offer) -> agents.FunctionTool:
    async def invoke(context: ToolContext[Any], text: str) -> Any:
        arguments: Any = text
        with suppress(ValueError, RecursionError):  # the invoker tells the model what is wrong
            decoded = decode_json(text)
            if isinstance(decoded, dict):
                arguments = decoded
        with called_by(context, _CONTROL_FLOW):
            message = await bridge.run(offer.call(context.tool_call_id, arguments))
        parts = flagged_parts(message, bridge.images)
        return only_text(parts) or [
            agents.ToolOutputText(text=part)
            if isinstance(part, str)
            else agents.ToolOutputImage(image_url=data_url(part))
            for part in parts
        ]

    async def is_enabled(context: object, agent: object) -> bool:
        return await bridge.has(offer)

    schema = bridge.schema_of(offer)
    return agents.FunctionTool(
        offer.name, offer.description, schema, invoke, strict_json_schema=False, is_enabled=is_enabled
    )
