"""The results of the four methods that list what a server has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.protocol import apps, wire
from mcpbridge.server.audience import StdioAudience
from mcpbridge.server.service import ItemT, Service
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool

LIST_METHODS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
"""Each with the key of its result."""


@dataclass
class Listing:
    result: Json
    made_here: Json
    """The result without what servers behind this one have listed. It is checked before it is sent."""


async def listing(service: Service, method: str, version: str, caller: Caller, declared: Json) -> Listing:
    """What `caller` is offered. `declared` holds its capabilities, as it sent them."""
    key = LIST_METHODS[method]
    if key == "tools":
        tools = await service.listed("tools", Tool, caller)
        if not isinstance(service.audience, StdioAudience) and not _shows_apps(declared):
            # Shared servers are told that Apps work. This caller would show a model what is only for their pages.
            tools = [tool for tool in tools if tool.unknown_fields is None or tool.is_visible_to("model")]
        return _encoded(key, tools, wire.encode_tool)
    if key == "prompts":
        return _encoded(key, await service.listed("prompts", Prompt, caller), wire.encode_prompt)
    resources = await service.listed("resources", Resource, caller)
    wanted = [each for each in resources if each.is_template == (key == "resourceTemplates")]
    return _encoded(key, wanted, wire.encode_resource)


def _shows_apps(declared: Json) -> bool:
    extensions = declared.get("extensions")
    return isinstance(extensions, dict) and apps.EXTENSION in extensions


def _encoded(key: str, items: Sequence[ItemT], encode: Callable[[ItemT], Json]) -> Listing:
    encoded = [encode(item) for item in items]
    made_here = [each for item, each in zip(items, encoded, strict=True) if item.unknown_fields is None]
    return Listing({key: encoded}, {key: made_here})
