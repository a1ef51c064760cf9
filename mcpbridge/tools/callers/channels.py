"""Changing one thing about the way back to a caller, for one call and those that it makes."""

from typing import TYPE_CHECKING, Any

from mcpbridge.core.callers import Channel
from mcpbridge.core.context import Context

if TYPE_CHECKING:
    _AsChannel = Channel
else:
    _AsChannel = object  # Channel's defaults would hide what the channel beneath has


class Overlay(_AsChannel):
    """Another channel, but for what is set here or defined by a subclass. Whoever holds that one sees no change."""

    def __init__(self, beneath: Channel) -> None:
        self.beneath = beneath

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("beneath"), name)


def with_channel(context: Context, channel: Channel) -> Context:
    """The same call, with another way back."""
    changed = context.fork()
    changed.channel = channel
    return changed
