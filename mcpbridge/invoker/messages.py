"""What goes into an invoker and what comes out."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

from mcpbridge.core.content import TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.errors import (
    ToolArgumentError,
    ToolConnectionError,
    ToolInvocationError,
    ToolRefusedError,
    ToolTimeoutError,
    describe,
)
from mcpbridge.core.result import ToolResult
from mcpbridge.invoker.call_options import ProgressCallback
from mcpbridge.invoker.chunks import MappedChannel
from mcpbridge.tools.callers.channels import with_channel
from mcpbridge.tools.tool import Tool

_KINDS_OF_FAILURE = (ToolArgumentError, ToolConnectionError, ToolRefusedError, ToolTimeoutError)


@dataclass(slots=True)
class ToolCall:
    """A model's request. A middleware gets it with the tool's real name and decoded arguments.

    Args:
        id: What its result is to be known by.
        name: The tool's name.
        arguments: A mapping, or JSON text.
        timeout: The seconds that the tool has, whether it is local or remote. It replaces the toolset's
            `invocation_timeout`, so it may be longer or shorter. Time in middleware, such as an approval, does not
            count, but waiting for the answer to the tool's own question does. A `Timeout` middleware still applies.
        progress_callback: Takes `progress`, `total` and `message`, from this call and from those that it makes. The
            toolset's own callback hears them too. It may be async. It runs on the event loop, so it must be quick. A
            checkpoint keeps `timeout`, but not this.
        tool: The tool. The invoker sets it.
        context: The call's Context. The invoker sets it.
    """

    id: str
    name: str
    arguments: Any = field(default_factory=dict)
    _: KW_ONLY
    timeout: float | None = field(default=None, repr=False, compare=False)
    progress_callback: ProgressCallback | None = field(default=None, repr=False, compare=False)
    tool: Tool = field(default=None, repr=False, compare=False)  # type: ignore[assignment]
    context: Context = field(default=None, repr=False, compare=False)  # type: ignore[assignment]

    @property
    def shown_arguments(self) -> Mapping[str, Any]:
        """The arguments without those from State, which no model, caller or log should see."""
        return {name: value for name, value in self.arguments.items() if name not in self.tool.hidden}

    def map_chunks(self, change: Callable[[Any], Any]) -> Self:
        """This call, for a middleware to pass on, with all that it streams going through `change`.

        `change` takes a chunk or the text of a progress report, and returns what to send, or None for nothing. It
        may run on any thread, and must be quick. The call's final message does not go through it.
        """
        return replace(self, context=with_channel(self.context, MappedChannel(self.context.channel, change)))


@dataclass
class Message:
    """A chat message.

    Args:
        role: Who says it. Only an `assistant`'s can hold tool calls.
        content: Its text.
        tool_calls: The calls that it makes.
    """

    role: str
    content: str | None = None
    tool_calls: Sequence[ToolCall] = ()


@dataclass(kw_only=True)
class ToolMessage(ToolResult):
    """The result of one call: a `ToolResult` that knows which.

    Args:
        tool_call_id: The call's `id`.
        name: The tool's name.
        error: The exception behind an error result, where there was one.
    """

    tool_call_id: str
    name: str
    error: BaseException | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, call: ToolCall, result: ToolResult | str) -> Self:
        if isinstance(result, str):
            result = ToolResult([TextContent(result)])
        return cls(
            result.content,
            result.structured,
            result.is_error,
            result.meta,
            value=result.value,
            extra=result.extra,
            tool_call_id=call.id,
            name=call.name,
        )

    @classmethod
    def failure(cls, call: ToolCall, reason: BaseException | str) -> Self:
        """An error result for `call`. A model reads `reason`, which is a text or an exception."""
        error = None if isinstance(reason, str) else reason
        text = reason if isinstance(reason, str) else describe(reason)
        return cls([TextContent(text)], is_error=True, tool_call_id=call.id, name=call.name, error=error)


def error_as_shown(message: ToolMessage) -> BaseException | None:
    """What to raise in place of a message. Its own `error` still has the text that a middleware has cut or changed."""
    error = message.error
    if error is None or message.text == describe(error):
        return error
    kind = next((each for each in _KINDS_OF_FAILURE if isinstance(error, each)), ToolInvocationError)
    changed = kind(message.text)
    changed.__cause__, changed.retry_after = error, getattr(error, "retry_after", None)
    return changed


@dataclass(frozen=True)
class ToolChunk:
    """One value that a generator tool yielded.

    Args:
        tool_call_id: The call's `id`.
        value: The value.
    """

    tool_call_id: str
    value: Any


@dataclass(frozen=True)
class ToolProgress:
    """How far a call has got.

    Args:
        tool_call_id: The call's `id`.
        progress: How much is done.
        total: How much there is to do, if that is known.
        message: What it is doing.
    """

    tool_call_id: str
    progress: float
    total: float | None = None
    message: str | None = None


CallNext = Callable[[ToolCall], Awaitable[ToolMessage]]
"""The rest of a call's way to its tool. A failure comes back as an error result."""
Middleware = Callable[[ToolCall, CallNext], Awaitable[ToolMessage]]
"""An async function of a call and its next step."""
Event = ToolChunk | ToolProgress | ToolMessage
