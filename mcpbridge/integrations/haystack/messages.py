"""Haystack's ChatMessages as our calls, and our results as its messages."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from uuid import uuid4

from haystack.components.agents import State as AgentState
from haystack.dataclasses import ChatMessage, ImageContent, TextContent

from mcpbridge.core.result import ToolResult
from mcpbridge.integrations.bridge import API, APIRules, Bridge
from mcpbridge.integrations.from_haystack.values import StateView
from mcpbridge.integrations.haystack.shared_state import SharedState
from mcpbridge.integrations.images import NO_IMAGES, ImageRules
from mcpbridge.integrations.model_api import call_of
from mcpbridge.integrations.results import only_text, parts_of
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall, ToolMessage


def haystack_bridge(invoker: ToolInvoker, images: bool = True, api: API | None = None) -> Bridge:
    """Without `api`, images of any size and parameters' own names go through, which programs rely on."""
    return Bridge(invoker, images, api, APIRules(ImageRules(), renames_parameters=False))


async def answer_messages(
    messages: Sequence[ChatMessage],
    bridge: Bridge,
    run: Callable[[list[ToolCall], Any], Awaitable[list[ToolMessage]]],
    state: object,
) -> list[ChatMessage]:
    """One tool message for each call in `messages`, whose names are those that `to_haystack` gave the model."""
    if not all(isinstance(message, ChatMessage) for message in messages):
        raise TypeError("Give only Haystack's ChatMessages, or only our Messages.")
    requests = [request for message in messages for request in message.tool_calls]
    if not requests:
        return []
    offers = await bridge.fresh_offers()
    calls = [call_of(offers, each.id or uuid4().hex, each.tool_name, each.arguments) for each in requests]
    if isinstance(state, AgentState):
        state = SharedState(state)
    elif isinstance(state, StateView):  # the component is a step of a pipeline of ours
        state = state.state
    try:
        results = await run(calls, state)
    finally:  # where one call raises or pauses, the others have run
        if isinstance(state, SharedState):
            state.commit()
    return [
        ChatMessage.from_tool(for_model(result, bridge), request, error=result.is_error)
        for request, result in zip(requests, results, strict=True)
    ]


def for_model(result: ToolResult, bridge: Bridge) -> str | list[TextContent | ImageContent]:
    parts = parts_of(result, NO_IMAGES if result.is_error else bridge.images)
    return only_text(parts) or [
        TextContent(part) if isinstance(part, str) else ImageContent(part.data, part.mime_type) for part in parts
    ]
