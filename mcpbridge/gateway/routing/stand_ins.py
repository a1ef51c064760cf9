"""What is listed for a caller who cannot reach a server as themselves, so that a call can tell them why."""

from collections.abc import Iterable, Sequence

from mcpbridge.core.content import Json

ToolNames = dict[str, bool]
"""Whether each tool is marked as read-only, since access may depend on that."""


def names_in(listing: Iterable[Json]) -> ToolNames:
    return {each["name"]: (each.get("annotations") or {}).get("readOnlyHint") is True for each in listing}


def common_to(listings: Sequence[ToolNames]) -> ToolNames:
    """Without what only some accounts have."""
    shared = [name for name in listings[0] if all(name in each for each in listings)]
    return {name: all(each[name] for each in listings) for name in shared}


def stand_ins(names: ToolNames, reason: str) -> list[Json]:
    """Only the names come from others' listings. A description or a schema may tell of their accounts."""
    return [
        {
            "name": name,
            "description": f"Not available now. {reason}",
            "inputSchema": {"type": "object", "additionalProperties": True},
            "annotations": {"readOnlyHint": is_read_only},
        }
        for name, is_read_only in names.items()
    ]
