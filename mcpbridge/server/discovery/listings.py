"""The results of the four methods that list what a server has."""

import json
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.protocol import apps, sdk, wire
from mcpbridge.protocol.framing import dumps
from mcpbridge.server.audience import StdioAudience
from mcpbridge.server.service import ItemT, Service
from mcpbridge.server.tasks.listing import encode_tool
from mcpbridge.tasks.designs import declares_extension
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
_RESOURCE = attrgetter("uri", "unknown_fields", *wire.RESOURCE_KEYS)
_DESCRIPTION_OF = {
    "tools": attrgetter("unknown_fields", "task", *wire.TOOL_KEYS),
    "prompts": attrgetter("unknown_fields", *wire.PROMPT_KEYS),
    "resources": _RESOURCE,
    "resourceTemplates": _RESOURCE,
}
_MOST_KEPT = 256
_MOST_KEPT_BYTES = 32 * 1024 * 1024  # of `encoded`; `described` takes about as much again


@dataclass
class Listing:
    key: str
    encoded: bytes
    """The items, as a JSON array."""
    made_here: Json
    """The result without what servers behind this one have listed. Whoever has checked it empties it."""
    described: bytes
    """The attributes that it was made from, as they were then."""

    @property
    def result(self) -> Json:
        return {self.key: json.loads(self.encoded)}


class Listings:
    """Who may see what is decided anew for each request. Only encoding the very same items again is saved.

    So what is kept knows nothing of callers or their rights, and none can be shown what only another may see.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._revision = service.tools.change_feed.revision
        self._kept: OrderedDict[Hashable, Listing] = OrderedDict()

    async def of(self, method: str, version: str, caller: Caller, declared: Json) -> Listing:
        """What `caller` is offered. `declared` holds its capabilities, as it sent them."""
        service, key = self._service, LIST_METHODS[method]
        if key == "tools":
            tools = await service.listed("tools", Tool, caller)
            if not isinstance(service.audience, StdioAudience) and not _shows_apps(declared):
                # Shared servers are told that Apps work. This caller would show a model what is only for their pages.
                tools = [tool for tool in tools if tool.unknown_fields is None or tool.is_visible_to("model")]
            takes_tasks = version in sdk.MODERN_PROTOCOL_VERSIONS and declares_extension(declared)
            detached = None if takes_tasks else service.tasks.detached
            if detached is not None:  # the names then differ, and so does what is kept
                tools = detached.beside(tools)
            encode = partial(encode_tool, service.tasks.options, detached is not None)
            return self._encoded(key, version, tools, encode)
        if key == "prompts":
            return self._encoded(key, version, await service.listed("prompts", Prompt, caller), wire.encode_prompt)
        resources = await service.listed("resources", Resource, caller)
        wanted = [each for each in resources if each.is_template == (key == "resourceTemplates")]
        return self._encoded(key, version, wanted, wire.encode_resource)

    def _encoded(self, key: str, version: str, items: Sequence[ItemT], encode: Callable[[ItemT], Json]) -> Listing:
        revision = self._service.tools.change_feed.revision
        if revision != self._revision:
            self._revision = revision
            self._kept.clear()
        names = (key, version, *(item.name for item in items))
        # Two callers' tools may share their names, and a program may edit a tool, even inside its `parameters`.
        described = dumps(list(map(_DESCRIPTION_OF[key], items)))
        listing = self._kept.pop(names, None)
        if listing is None or listing.described != described:
            encoded = [encode(item) for item in items]
            made_here = [each for item, each in zip(items, encoded, strict=True) if item.unknown_fields is None]
            listing = Listing(key, dumps(encoded), {key: made_here}, described)
        self._kept[names] = listing
        while len(self._kept) > _MOST_KEPT or sum(len(each.encoded) for each in self._kept.values()) > _MOST_KEPT_BYTES:
            self._kept.popitem(last=False)
        return listing


def _shows_apps(declared: Json) -> bool:
    extensions = declared.get("extensions")
    return isinstance(extensions, dict) and apps.EXTENSION in extensions
