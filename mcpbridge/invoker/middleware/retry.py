"""Running a failed call again."""

import asyncio
import random
from dataclasses import KW_ONLY, dataclass, replace

from mcpbridge.core.errors import ConfigError, MissingCapabilityError, ToolArgumentError, ToolRefusedError
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.state import DraftState
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware

_FINAL = (ToolArgumentError, ToolRefusedError, MissingCapabilityError)


@dataclass
class Retry(ScopedMiddleware):
    """Runs a failed call again. Bad arguments and refusals are final.

    What a failed try wrote to the State is dropped. Chunks that it has streamed cannot be taken back.

    Args:
        tools: Globs of the tools that are safe to run twice. It must be given.
        attempts: How many tries a call gets in all.
        backoff: The longest wait before the second try, in seconds. It doubles after each try, and each wait is
            shortened at random by up to half.
        max_backoff: The longest that any wait may be, in seconds.

    Raises:
        ConfigError: `tools` is missing, or an option is out of range.
    """

    _: KW_ONLY
    attempts: int = 3
    backoff: float = 0.5
    max_backoff: float = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tools:
            raise ConfigError('Retry: name the tools that are safe to run twice, as in tools=["read_*"].')
        self._require_number("attempts", self.attempts, whole=True)
        self._require_number("backoff", self.backoff, zero=True)
        self._require_number("max_backoff", self.max_backoff, zero=True)

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        message, wait = await _attempt(call, call_next), self.backoff
        for _ in range(self.attempts - 1):
            if not message.is_error or isinstance(message.error, _FINAL):
                break
            wait = min(wait, self.max_backoff)
            await asyncio.sleep(random.uniform(wait / 2, wait))  # calls that failed together do not return together
            message, wait = await _attempt(call, call_next), wait * 2
        return message


async def _attempt(call: ToolCall, call_next: CallNext) -> ToolMessage:
    """One try, whose writes to State count only if it succeeds."""
    context = call.context.fork()
    context.writes = []
    context.state = draft = None if context.state is None else DraftState(context.state)

    def keep_writes() -> None:
        call.context.writes.extend(context.writes)
        if draft is not None:
            draft.commit()

    try:
        message = await call_next(replace(call, arguments=dict(call.arguments), context=context))
    except InputRequired:
        keep_writes()  # the nested calls that made them will not run again
        raise
    if not message.is_error:
        keep_writes()
    return message
