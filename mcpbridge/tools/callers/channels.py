"""Changing one thing about the way back to a caller, for one call and those that it makes."""

from typing import Any, cast

from mcpbridge.core.callers import Channel
from mcpbridge.core.context import Context


class _Overlay:
    """No subclass of Channel, whose defaults would hide what the channel beneath has."""

    def __init__(self, channel: Channel, changes: dict[str, Any]) -> None:
        vars(self).update(changes, _beneath=channel)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_beneath"], name)


def with_channel(context: Context, **changes: Any) -> Context:
    """The same call, whose channel has those attributes changed. Whoever else holds the channel sees no change."""
    changed = context.fork()
    changed.channel = cast(Channel, _Overlay(context.channel, changes))
    return changed
