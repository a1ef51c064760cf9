"""The one table of what a config can serve."""

from mcpbridge.gateway.entries import api_recipes, local_recipes, server_recipes
from mcpbridge.gateway.recipes import SourceKind

SOURCE_KINDS: dict[str, SourceKind] = {
    "local": local_recipes,
    "mcpServers": server_recipes,
    "openapi": api_recipes,
}
"""By top-level key. Where two sources want one name, the earlier kind gets it."""
