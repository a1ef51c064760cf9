"""Finding the resource that a URI names."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ResourceNotFoundError
from mcpbridge.core.text import shorten
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.toolset import Toolset

if TYPE_CHECKING:
    from mcp.shared.uri_template import UriTemplate


def match_resource(candidates: Iterable[object], uri: str) -> tuple[Resource, Json] | None:
    """The resource with exactly that URI, else the first template that fits, with its variables."""
    resources = [each for each in candidates if isinstance(each, Resource)]
    if exact := next((each for each in resources if each.uri == uri and not each.is_template), None):
        return exact, {}
    for resource in resources:
        template = _parsed(resource.uri) if resource.is_template else None
        if template is not None and (variables := template.match(uri)) is not None:
            return resource, dict(variables)
    return None


async def find_resource(toolset: Toolset, uri: str) -> tuple[Resource, Json]:
    if found := match_resource(toolset.loaded(), uri):
        return found
    await toolset.ensure_listed("resources", uri)
    if found := match_resource(toolset.loaded(), uri):
        return found
    if claimed := toolset.claim_resource(uri):
        return claimed, {}
    raise ResourceNotFoundError(f"There is no resource at {shorten(uri)}.")


@lru_cache(maxsize=1024)
def _parsed(template: str) -> "UriTemplate | None":
    from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate  # the SDK takes a second to import

    try:
        return UriTemplate.parse(template)
    except InvalidUriTemplate:
        return None
