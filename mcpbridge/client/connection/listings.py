"""A server's listings: harmless slips are mended, and a definition that cannot be used costs only itself."""

from typing import Any

from mcpbridge.client.connection.results import drop_misfits, malformed
from mcpbridge.core.content import Json
from mcpbridge.core.schema.mending import mend_schema
from mcpbridge.core.text import shorten
from mcpbridge.protocol.framing import cleaned, dumps

# By method: the result's key, what an item is called, and the field that identifies it.
_LISTS = {
    "tools/list": ("tools", "tool", "name"),
    "prompts/list": ("prompts", "prompt", "name"),
    "resources/list": ("resources", "resource", "uri"),
    "resources/templates/list": ("resourceTemplates", "resource template", "uriTemplate"),
}
_DESCRIBED: dict[str, type] = {"title": str, "description": str, "_meta": dict}
_OPTIONAL = {**_DESCRIBED, "icons": list, "annotations": dict, "execution": dict, "mimeType": str, "size": int}
_HINTS = dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), bool)
_ANNOTATIONS = {**_HINTS, "title": str, "audience": list, "lastModified": str}


class Listing(list[Json]):
    """The usable definitions on all pages of one listing."""

    def __init__(self, method: str, *, modern: bool) -> None:
        super().__init__()
        self._key, self._noun, self._identifier = _LISTS[method]
        self._modern = modern
        self.ttl_ms: float | None = None
        """For how long the server says that it holds: the least of its pages' `ttlMs`, or None if none says."""
        self.warnings: list[str] = []
        """A sentence for each thing that was left out."""

    def add_page(self, page: Json) -> None:
        """Raises BadAnswer if the page holds no list."""
        items = page.get(self._key) or []
        if not isinstance(items, list):
            raise malformed(self._key, "a list")
        ttl_ms = page.get("ttlMs")
        if type(ttl_ms) in (int, float):
            ttl_ms = max(0, page["ttlMs"])
            self.ttl_ms = ttl_ms if self.ttl_ms is None else min(self.ttl_ms, ttl_ms)
        for item in items:
            try:
                self.append(self._mended(item))
            except (ValueError, RecursionError) as error:
                name = item.get(self._identifier, item.get("name")) if isinstance(item, dict) else item
                self.warnings.append(f"Skipped the {self._noun} {shorten(repr(name))}: {error}")

    def _mended(self, item: Any) -> Json:
        if not isinstance(item, dict):
            raise ValueError("it is not an object.")
        if not isinstance(item.get(self._identifier), str) or not item[self._identifier]:
            raise ValueError(f"it has no {self._identifier}.")
        definition = cleaned(item)  # NaN is no JSON, and would be refused further on
        if not isinstance(definition.get("name"), str):
            definition["name"] = definition[self._identifier]
        drop_misfits(definition, _OPTIONAL)
        drop_misfits(definition.get("annotations", {}), _ANNOTATIONS)
        if "icons" in definition:
            definition["icons"] = [icon for icon in definition["icons"] if _has_text(icon, "src")]
        if self._key == "tools":
            self._mend_input_schema(definition)
            self._mend_output_schema(definition)
        elif self._key == "prompts":
            _mend_arguments(definition)
        return definition

    def _mend_input_schema(self, tool: Json) -> None:
        schema = tool.get("inputSchema") or {}
        if not isinstance(schema, dict):
            raise ValueError("its inputSchema is not an object.")
        schema = mend_schema(schema)
        if schema.setdefault("type", "object") != "object":
            raise ValueError('the type of its inputSchema must be "object".')
        if self._modern and b"x-mcp-header" in dumps(schema):
            from mcp.shared.inbound import find_invalid_x_mcp_header  # few schemas need the SDK

            if fault := find_invalid_x_mcp_header(schema):
                raise ValueError(f"its x-mcp-header is not valid ({fault}).")
        tool["inputSchema"] = schema

    def _mend_output_schema(self, tool: Json) -> None:
        schema = tool.get("outputSchema")
        if isinstance(schema, dict):
            schema = tool["outputSchema"] = mend_schema(schema)
            if self._modern:
                return
            if "properties" in schema:
                schema.setdefault("type", "object")
            if schema.get("type") == "object":
                return
        # Before 2026-07-28 structured content is an object, so no result could fit this schema.
        if tool.pop("outputSchema", None):
            self.warnings.append(f"Ignored the outputSchema of {shorten(tool['name'])!r}: it is not an object's.")


def _mend_arguments(prompt: Json) -> None:
    arguments = prompt.get("arguments")
    if not arguments:
        drop_misfits(prompt, {"arguments": list})
        return
    if not isinstance(arguments, list) or not all(_has_text(argument, "name") for argument in arguments):
        raise ValueError("its arguments are not a list of objects with names.")
    for argument in arguments:
        drop_misfits(argument, {**_DESCRIBED, "required": bool})


def _has_text(holder: Any, key: str) -> bool:
    return isinstance(holder, dict) and isinstance(holder.get(key), str)
