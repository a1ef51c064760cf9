"""MCP's annotations and icons as the protocol spells them, however they were written."""

from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from mcpbridge.core.adapters import as_ours
from mcpbridge.core.content import Json

Hints = Json | BaseModel
"""A mapping, or the SDK's model."""
_PYTHON_NAMES = {
    "read_only_hint",
    "destructive_hint",
    "idempotent_hint",
    "open_world_hint",
    "last_modified",
    "mime_type",
}


def in_mcp_spelling(hints: Any) -> Any:
    """For a mapping, another library's object, or a list of either. What we do not know stays as it is.

    Raises:
        ValueError: A hint is given in both spellings, with different values.
    """
    if isinstance(hints, list):
        return [in_mcp_spelling(each) for each in hints]
    hints = as_ours(hints)
    if not isinstance(hints, dict) or _PYTHON_NAMES.isdisjoint(hints):
        return hints
    spelled: Json = {}
    for key, value in hints.items():
        name = to_camel(key) if key in _PYTHON_NAMES else key
        if value is not None and spelled.setdefault(name, value) != value:
            raise ValueError(f"{name} is given in two spellings, with different values. Keep one.")
    return spelled
