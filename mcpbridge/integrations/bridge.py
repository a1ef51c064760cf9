"""What the adapters for agent frameworks share: an invoker, what it offers, and one call through it."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.installation import command_for_extra
from mcpbridge.core.state import State
from mcpbridge.integrations.images import ANTHROPIC_IMAGES, GEMINI_IMAGES, NO_IMAGES, OPENAI_IMAGES, ImageRules
from mcpbridge.integrations.model_api import Offer, offers_of
from mcpbridge.invoker.batch import Slots
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.invoker.pausing.records import BatchPaused
from mcpbridge.tools.tool import Tool

logger = get_logger("mcpbridge.integrations")
API = Literal["anthropic", "gemini", "openai"]


class APIRules(NamedTuple):
    images: ImageRules
    renames_parameters: bool


_RULES: dict[API, APIRules] = {
    "anthropic": APIRules(ANTHROPIC_IMAGES, renames_parameters=True),
    "gemini": APIRules(GEMINI_IMAGES, renames_parameters=True),
    "openai": APIRules(OPENAI_IMAGES, renames_parameters=False),
}
_has_turn = ContextVar("has_turn", default=False)


class Bridge:
    """Over what `tools=` takes, or over a ToolInvoker with its middleware. Making one connects nothing.

    A framework's tools do not know its model. So unless `api` names it, `default` holds, which has the lowest limits.
    """

    def __init__(
        self, tools: Any, images: bool = True, api: API | None = None, default: APIRules = _RULES["anthropic"]
    ) -> None:
        if api is not None and api not in _RULES:
            raise ValueError(f"api must be one of {', '.join(map(repr, _RULES))}, not {api!r}.")
        self.invoker = tools if isinstance(tools, ToolInvoker) else ToolInvoker(tools)
        self._rules = default if api is None else _RULES[api]
        self.images = self._rules.images if images else NO_IMAGES
        self._turns = Slots()

    def schema_of(self, offer: Offer) -> Json:
        return offer.renamed_schema if self._rules.renames_parameters else offer.schema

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
        try:
            async with self._turn():
                [message] = await self.invoker.invoke_async([call], state)
        except BatchPaused:
            logger.warning(
                "The call to %r was refused: an agent framework cannot resume what Approval(pause=True) or "
                "pause_for_input has paused. Give a callback that pauses in the framework's own way.",
                call.name,
            )
            refusal = ToolRefusedError(
                f"The call to {call.name!r} was refused: it needs the user's answer, and this agent cannot ask for one."
            )
            if self.invoker.raise_on_failure:
                raise refusal from None
            return ToolMessage.failure(call, refusal)
        return message

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """A framework sends a reply's calls separately and at once, so the invoker has no batch to keep in line."""
        if not self.invoker.execute_sequentially or _has_turn.get():  # a tool may run an agent on these same tools
            yield
            return
        async with self._turns.on_this_loop(1):
            token = _has_turn.set(True)
            try:
                yield
            finally:
                _has_turn.reset(token)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Bridge":
        return self  # frameworks copy their tools, and this holds connections


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around a framework's imports, which fail where it is missing or too old."""
    try:
        yield
    except ImportError as error:
        fix = command_for_extra(extra)
        raise type(error)(f"This needs the {extra} extra: {fix} ({error})", name=error.name) from error
