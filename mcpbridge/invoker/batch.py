"""Running the calls of one model reply together, merging what they write to State, and pausing."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakValueDictionary

from mcpbridge.core.callers import Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.result import failure_text
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.core.state import State
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.invoker.pausing import checkpoint
from mcpbridge.invoker.pausing.channel import BatchChannel
from mcpbridge.invoker.pausing.records import CallRecord
from mcpbridge.invoker.streaming import Emit, StreamChannel
from mcpbridge.tools.running import as_failure

_FORMS_AND_URLS: Json = {"elicitation": {"form": {}, "url": {}}}


class Slots:
    """What limits an invoker's calls: a semaphore for each event loop."""

    def __init__(self) -> None:
        self._by_loop: WeakValueDictionary[tuple[int, int], asyncio.Semaphore] = WeakValueDictionary()
        self._latest: asyncio.Semaphore | None = None

    def on_this_loop(self, size: int) -> asyncio.Semaphore:
        key = (id(asyncio.get_running_loop()), size)
        slots = self._by_loop.get(key) or self._by_loop.setdefault(key, asyncio.Semaphore(size))
        self._latest = slots  # kept alive, so that a run of batches does not make one each
        return slots

    def __reduce__(self) -> tuple[Any, ...]:
        return (Slots, ())  # a copy of an invoker has a limit of its own


class BatchInvoker(Protocol):
    """What a batch needs of its `ToolInvoker`."""

    execute_sequentially: bool
    raise_on_failure: bool
    pause_for_input: bool

    async def prepare(self) -> asyncio.Semaphore: ...

    def context_for(self, call_id: str, channel: Channel, state: State | None) -> Context: ...

    async def call(self, call: ToolCall, context: Context) -> ToolMessage: ...


@dataclass(slots=True)
class Batch:
    invoker: BatchInvoker
    records: Sequence[CallRecord]
    state: State | None = None
    outer: Context | None = None
    """The call that this batch is a step of. Its caller is the batch's, and it is what pauses."""
    caller: Caller | None = None

    async def run(self, emit: Emit | None = None) -> list[ToolMessage]:
        """One message for each call, in the order of the calls.

        Raises:
            BatchPaused: Some calls wait for an answer.
            InputRequired: They do, and the batch is a step of another call.
        """
        records = self.records
        if not records:
            return []
        slots = await self.invoker.prepare()
        if self.state is not None and not isinstance(self.state, State):
            raise TypeError("state must be a State: write State({...}).")
        if len(records) == 1 or self.invoker.execute_sequentially:
            for record in records:
                if context := await self._advance(record, slots, emit):
                    self._merge_state(record, context, emit)
                if record.message is None:
                    break  # the later calls may depend on this one
        else:
            contexts = await gather([self._advance(record, slots, emit) for record in records])
            for record, context in zip(records, contexts, strict=True):
                if context:
                    self._merge_state(record, context, emit)
        messages = [record.message for record in records if record.message is not None]
        if len(messages) < len(records):
            raise self._interruption()
        if self.invoker.raise_on_failure:
            for message in messages:
                if message.is_error:
                    raise message.error or ToolInvocationError(failure_text(message.name, message))
        return messages

    async def _advance(self, record: CallRecord, slots: asyncio.Semaphore, emit: Emit | None) -> Context | None:
        """Run a call until it ends or asks. Returns its context if that has writes for `_merge_state`."""
        if record.message is not None or record.questions:
            return None
        call, outer = record.call, self.outer
        channel = outer.channel if outer else self._channel_for(record, emit)
        context = self.invoker.context_for(call.id, channel, self.state)
        await slots.acquire()
        try:
            if outer is None:
                record.message = await self.invoker.call(call, context)
            else:
                record.message = await self._call_within(outer, call, context)
        except InputRequired as needed:
            await self._hold(record, needed, channel)
        finally:
            slots.release()
        if emit and isinstance(channel, StreamChannel):
            channel.end()
        has_failed = record.message is not None and record.message.is_error
        if context.writes and self.state is not None and not has_failed:
            return context
        if emit and record.message is not None:
            emit(record.message)
        return None

    def _channel_for(self, record: CallRecord, emit: Emit | None) -> Channel:
        channel = StreamChannel(record.call.id, emit) if emit else BatchChannel()
        if record.replay is not None:
            channel.replay = record.replay
        if self.caller is not None:
            channel.caller = self.caller
        if self.invoker.pause_for_input:
            channel.capabilities = _FORMS_AND_URLS
            channel.session = sys.intern(f"caller {channel.caller.name!r}")  # sessions are compared by identity
        return channel

    async def _call_within(self, outer: Context, call: ToolCall, context: Context) -> ToolMessage:
        """Run a call as a step of another, so that it is not repeated when that one asks for input."""

        async def step(child: Context) -> ToolMessage:
            context.path = child.path
            return await self.invoker.call(call, context)

        result = await outer.run_step(call.name, {"arguments": call.arguments}, step)
        return result if isinstance(result, ToolMessage) else ToolMessage.of(call, result)

    async def _hold(self, record: CallRecord, needed: InputRequired, channel: Channel) -> None:
        record.questions = needed.questions
        if self.outer is None and channel.replay is not None:
            record.replay = channel.replay
            await record.replay.close()
            record.message = checkpoint.why_unsavable(record)

    def _merge_state(self, record: CallRecord, context: Context, emit: Emit | None) -> None:
        """Apply all of a call's writes, or none if a handler fails. A waiting call's are its finished steps'."""
        assert self.state is not None
        try:
            self.state.set_all(context.writes)
        except Exception as error:
            what = f"Tool {record.call.name!r} ran, but writing its result to State"
            record.message = ToolMessage.failure(record.call, as_failure(what, error))
        if emit and record.message is not None:
            emit(record.message)

    def _interruption(self) -> BaseException:
        if self.outer is None:
            return checkpoint.paused(self.records, self.caller or Caller())
        asking = [record.questions or {} for record in self.records if record.message is None]
        return InputRequired({key: question for questions in asking for key, question in questions.items()})
