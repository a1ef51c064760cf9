"""Running the calls of one model reply together, and merging what they write to State."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from mcpbridge.core.callers import Caller, Channel
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.core.state import State
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.invoker.streaming import Emit, StreamChannel
from mcpbridge.tools.running import as_failure


class BatchInvoker(Protocol):
    """What a batch needs of its `ToolInvoker`."""

    execute_sequentially: bool
    raise_on_failure: bool

    async def prepare(self) -> asyncio.Semaphore: ...

    def context_for(self, call_id: str, channel: Channel, state: State | None) -> Context: ...

    async def call(self, call: ToolCall, context: Context) -> ToolMessage: ...


@dataclass(slots=True)
class Batch:
    invoker: BatchInvoker
    calls: list[ToolCall]
    state: State | None = None
    outer: Context | None = None
    """The call that this batch is a step of. Its caller is the batch's."""
    caller: Caller | None = None

    async def run(self, emit: Emit | None = None) -> list[ToolMessage]:
        """One message for each call, in the order of the calls."""
        if not isinstance(self.caller, Caller | None):
            raise TypeError("caller must be a Caller: write Caller(name).")
        if not self.calls:
            return []
        slots = await self.invoker.prepare()
        if self.state is not None and not isinstance(self.state, State):
            raise TypeError("state must be a State: write State({...}).")
        if self.invoker.execute_sequentially:
            messages = [(await self._run_call(call, slots, emit))[0] for call in self.calls]
        else:
            messages = []
            outcomes = await gather([self._run_call(call, slots, emit) for call in self.calls])
            for call, outcome in zip(self.calls, outcomes, strict=True):
                messages.append(_merge_state(call, *outcome))
                if emit and _awaits_merge(*outcome):
                    emit(messages[-1])
        for message in messages:
            if self.invoker.raise_on_failure and message.is_error:
                raise message.error or ToolInvocationError(f"Tool {message.name!r} failed: {message.text}")
        return messages

    async def _run_call(
        self, call: ToolCall, slots: asyncio.Semaphore, emit: Emit | None
    ) -> tuple[ToolMessage, Context]:
        invoker, outer = self.invoker, self.outer
        channel = StreamChannel(call.id, emit) if emit else None
        context = invoker.context_for(call.id, outer.channel if outer else channel or Channel(), self.state)
        if self.caller is not None:
            context.channel.caller = self.caller
        async with slots:
            if outer is None:
                message = await invoker.call(call, context)
            else:
                message = await self._call_within(outer, call, context)
        if invoker.execute_sequentially:
            message = _merge_state(call, message, context)
            context.writes = []
        if emit and channel:
            channel.end()
            if not _awaits_merge(message, context):
                emit(message)
        return message, context

    async def _call_within(self, outer: Context, call: ToolCall, context: Context) -> ToolMessage:
        """Run a call as a step of another, so that it is not repeated when that one asks for input."""

        async def step(child: Context) -> ToolMessage:
            context.path = child.path
            return await self.invoker.call(call, context)

        result = await outer.run_step(call.name, {"arguments": call.arguments}, step)
        return result if isinstance(result, ToolMessage) else ToolMessage.of(call, result)


def _awaits_merge(message: ToolMessage, context: Context) -> bool:
    return context.state is not None and bool(context.writes) and not message.is_error


def _merge_state(call: ToolCall, message: ToolMessage, context: Context) -> ToolMessage:
    """Apply a call's writes: all of them, or none if the call or a handler failed."""
    state = context.state
    if state is None or not _awaits_merge(message, context):
        return message
    try:
        state.set_all(context.writes)
    except Exception as error:
        return ToolMessage.failure(call, as_failure(f"Tool {call.name!r} ran, but writing its result to State", error))
    return message
