"""What the adapters for agent frameworks share: an invoker, what it offers, and one call through it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcpbridge.core.callers import Caller
from mcpbridge.core.state import State
from mcpbridge.integrations.model_api import Offer, offers_of
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.tools.tool import Tool


class Bridge:
    """Over what `tools=` takes, or over a ToolInvoker with its middleware. Making one connects nothing."""

    def __init__(self, tools: Any) -> None:
        self.invoker = tools if isinstance(tools, ToolInvoker) else ToolInvoker(tools)

    def offers(self) -> dict[str, Offer]:
        """What is known now. It blocks only to connect a toolset that has not been warmed up."""
        return offers_of(self.invoker.tools)

    async def fresh_offers(self) -> dict[str, Offer]:
        """Like `offers`, but it also waits for a change that a server has announced."""
        await self.invoker.warm_up_async()
        await self.invoker.tools.ensure_listed("tools")
        return offers_of(item for item in self.invoker.tools.loaded() if isinstance(item, Tool))

    async def has(self, offer: Offer) -> bool:
        """Whether a tool that was offered earlier is still there."""
        await self.invoker.prepare()
        return self.invoker.find(offer.tool.name, Caller()) is not None

    async def run(self, call: ToolCall, state: State | None = None) -> ToolMessage:
        [message] = await self.invoker.invoke_async([call], state)
        return message

    def __deepcopy__(self, memo: dict[int, Any]) -> "Bridge":
        return self  # frameworks copy their tools, and this holds connections


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around a framework's imports, which fail where it is missing or too old."""
    try:
        yield
    except ImportError as error:
        fix = f"pip install --upgrade 'mcpbridge[{extra}]'"
        raise type(error)(f"This needs the {extra} extra: {fix} ({error})", name=error.name) from error
