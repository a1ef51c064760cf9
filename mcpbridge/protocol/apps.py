"""MCP Apps: a tool names a page, which the host shows, and which calls tools of its own server."""

from collections.abc import Callable

from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPToolNotFoundError
from mcpbridge.core.text import shorten
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset

EXTENSION = "io.modelcontextprotocol/ui"
SCHEME = "ui://"
_OLDER_KEY = "ui/resourceUri"


def is_page(uri: object) -> bool:
    return isinstance(uri, str) and uri.startswith(SCHEME)


def pages_of(meta: Json | None) -> list[str]:
    """The addresses that a tool's `_meta` names, in either spelling."""
    if not meta:
        return []
    ui = meta.get("ui")
    named = [ui.get("resourceUri") if isinstance(ui, dict) else None, meta.get(_OLDER_KEY)]
    return [str(uri) for uri in named if is_page(uri)]


def with_pages(meta: Json, address_of: Callable[[str], str]) -> Json:
    """A copy of a tool's `_meta` that names its page by another address."""
    changed = dict(meta)
    ui = meta.get("ui")
    if isinstance(ui, dict) and is_page(ui.get("resourceUri")):
        changed["ui"] = {**ui, "resourceUri": address_of(ui["resourceUri"])}
    if is_page(meta.get(_OLDER_KEY)):
        changed[_OLDER_KEY] = address_of(meta[_OLDER_KEY])
    return changed


def tool_for_page(toolset: Toolset, name: str) -> Tool | None:
    """The tool that a page means by `name`, whatever it is served as.

    Raises:
        MCPToolNotFoundError: Several Apps have a tool of that name, and a call does not say which page made it.
    """
    items = [*toolset.loaded(), *toolset.unlisted()]
    found = [each for each in items if isinstance(each, Tool) and each.name_in_app == name]
    if len(found) > 1 or (found and toolset.hides_app_tool(name)):
        raise MCPToolNotFoundError(
            f"Several MCP Apps have a tool named {shorten(name)!r}, so it is not clear which is meant. "
            "Serve those servers from different gateways."
        )
    return found[0] if found and found[0].is_visible_to("app") else None
