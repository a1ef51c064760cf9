"""Haystack's ChatMessages as our calls, and our results as its messages."""

from collections.abc import Awaitable, Callable, Sequence
from uuid import uuid4

from haystack.dataclasses import ChatMessage, ImageContent, TextContent

from mcpbridge.core.result import ToolResult
from mcpbridge.integrations.bridge import Bridge
from mcpbridge.integrations.images import FRAMEWORK_IMAGES, NO_IMAGES
from mcpbridge.integrations.model_api import call_of
from mcpbridge.integrations.results import only_text, parts_of
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall, ToolMessage


async def answer_messages(
    messages: Sequence[ChatMessage],
    invoker: ToolInvoker,
    run: Callable[[list[ToolCall]], Awaitable[list[ToolMessage]]],
    images: bool = True,
) -> list[ChatMessage]:
    """One tool message for each call in `messages`, whose names are those that `to_haystack` gave the model."""
    if not all(isinstance(message, ChatMessage) for message in messages):
        raise TypeError("Give only Haystack's ChatMessages, or only our Messages.")
    requests = [request for message in messages for request in message.tool_calls]
    if not requests:
        return []
    offers = await Bridge(invoker).fresh_offers()
    results = await run([call_of(offers, each.id or uuid4().hex, each.tool_name, each.arguments) for each in requests])
    return [
        ChatMessage.from_tool(for_model(result, images and not result.is_error), request, error=result.is_error)
        for request, result in zip(requests, results, strict=True)
    ]


def for_model(result: ToolResult, images: bool) -> str | list[TextContent | ImageContent]:
    parts = parts_of(result, FRAMEWORK_IMAGES if images else NO_IMAGES)
    return only_text(parts) or [
        TextContent(part) if isinstance(part, str) else ImageContent(part.data, part.mime_type) for part in parts
    ]
