"""Which calls may become tasks, and what their requests are answered with."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast
from weakref import WeakKeyDictionary

from mcpbridge.core.callers import Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError, MissingCapabilityError, ToolRefusedError
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.replay import Replay
from mcpbridge.core.runtime.concurrency import gather, run_on
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.recording.events import CallEvent
from mcpbridge.protocol import sdk, wire
from mcpbridge.server.state.lifetime import Lifetime
from mcpbridge.server.tasks.detaching import DetachedCalls, still_running
from mcpbridge.server.tasks.listing import support_of
from mcpbridge.tasks import designs
from mcpbridge.tasks.options import TaskOptions
from mcpbridge.tasks.record import TaskRecord
from mcpbridge.tasks.runner import TaskNotFoundError, TaskRunner
from mcpbridge.tasks.running import LongCall, Terms
from mcpbridge.tools.callers.channels import with_channel
from mcpbridge.tools.tool import Tool

if TYPE_CHECKING:
    from mcpbridge.server.channel import Peer, WireChannel

logger = get_logger("mcpbridge.server")
Work = Callable[[Context], Coroutine[Any, Any, Json]]
_SECONDS_TO_REACH_THE_TOOL = 5.0  # a middleware or a server that takes longer does not hold the request up


class AsProtocolError(Protocol):
    def __call__(self, error: MCPBridgeError, params: Json, *, modern: bool) -> sdk.MCPError: ...


class ServedTasks(TaskRunner):
    def __init__(
        self,
        options: TaskOptions,
        name: str,
        invoker: ToolInvoker,
        lifetime: Lifetime,
        as_protocol_error: AsProtocolError,
        result_of_rerun: Callable[[Json, Peer, Context], Coroutine[Any, Any, Json]],
    ) -> None:
        super().__init__(options, name)
        self._result_of_rerun = result_of_rerun
        self._invoker, self._lifetime, self._as_protocol_error = invoker, lifetime, as_protocol_error
        self._loop = asyncio.get_running_loop()
        self._marks: WeakKeyDictionary[object, str] = WeakKeyDictionary()
        self.detached = None if options.detach_after is None else DetachedCalls(self, options.detach_after)

    async def get(self, task_id: str, caller: Caller) -> TaskRecord:
        record = await super().get(task_id, caller)
        if not self.is_open_to(caller, record.tool):
            raise TaskNotFoundError(task_id)
        return record

    def on_lost(self, record: TaskRecord) -> None:
        """Its own replica would have audited it at its end."""
        caller, reason = Caller(record.caller_name), "Its replica stopped responding. It may have run."
        tool, seconds = self._invoker.find(record.tool, Caller()), record.updated_at - record.created_at
        self._invoker.record(
            CallEvent(
                record.id, caller, record.tool, "error", reason, tool=tool, seconds=seconds, began=record.created_at
            )
        )

    def is_open_to(self, caller: Caller, name: str) -> bool:
        """Whether they may still use the tool of that name, with this token. It need not be offered now."""
        if caller.allowed is None:
            return True
        tool = self._invoker.find(name, replace(caller, allowed=None, denied=None))
        return caller.may_use("tools", name, read_only=True) if tool is None else tool.usable_by(caller)

    def mark_of(self, peer: Peer) -> str | None:
        """What tells an unverified caller's tasks from other such callers', in a list."""
        if peer.caller.name is not None or peer.modern:
            return None
        if peer.connection not in self._marks:
            self._marks[peer.connection] = secrets.token_hex(8)
        return self._marks[peer.connection]

    def concerns(self, tool: Tool, params: Json, peer: Peer) -> bool:
        """Whether the call has to go through `call`."""
        if tool.task or self.detached is not None or "task" in params:
            return True
        return peer.takes_tasks and tool.may_reach_task

    async def call(self, tool: Tool, params: Json, context: Context, peer: Peer, work: Work) -> Json:
        """The result of `work`, or the task that it has become. From any loop."""
        if tool.forwards and self.detached is not None and _name_meant(tool, params) in self.detached.tools:
            inner = params["arguments"]
            arguments = inner["arguments"] if isinstance(inner.get("arguments"), dict) else {}
            return await self.detached.call(inner["name"], arguments, context, peer)
        is_asked_for = peer.version == designs.BUILT_IN_VERSION and params.get("task") is not None
        self._require_fitting(tool, peer, is_asked_for)
        if not is_asked_for and not peer.takes_tasks and self.detached is None:
            return await work(context)
        serve = self._as_asked if is_asked_for else self._if_long
        return await run_on(self._loop, serve(tool, params, context, peer, work))

    def _require_fitting(self, tool: Tool, peer: Peer, is_asked_for: bool) -> None:
        support = support_of(tool, self.options)
        if is_asked_for and support is None:
            raise sdk.MCPError(sdk.METHOD_NOT_FOUND, f"Tool {tool.name!r} does not run as a task. Call it without one.")
        if support == "required" and not is_asked_for and not peer.takes_tasks:
            reason = (
                f"Tool {tool.name!r} runs only as a task, and this call does not allow one. For clients that lack "
                "tasks, the server needs tasks.detach_after."
            )
            if peer.modern:
                raise missing_extension(reason)
            raise sdk.MCPError(sdk.METHOD_NOT_FOUND, reason)

    async def _as_asked(self, tool: Tool, params: Json, context: Context, peer: Peer, work: Work) -> Json:
        """In 2025-11-25 the caller asks for a task, and gets one before anything has run."""
        from mcpbridge.server.tasks.session_channel import TaskSessionChannel  # which needs the SDK

        channel, terms = TaskSessionChannel(peer, params), self._terms(tool, params, peer, caller_takes_tasks=True)
        terms.on_status = channel.tell_status
        ttl_ms = params["task"].get("ttl")
        if isinstance(ttl_ms, int) and ttl_ms > 0:
            terms.keep_seconds = min(ttl_ms, self.options.keep_seconds * 1000) / 1000
        call = LongCall(self, channel, terms)

        async def as_a_task() -> Json:
            await call.begin()
            channel.task_id = call.channel.task_id
            return await self._to_its_end(call, context, work)

        record = await call.run(as_a_task())
        assert isinstance(record, TaskRecord)
        return {"task": designs.built_in_task(record)}

    async def _if_long(self, tool: Tool, params: Json, context: Context, peer: Peer, work: Work) -> Json:
        terms = self._terms(tool, params, peer, caller_takes_tasks=peer.takes_tasks)
        terms.begin_after = self.options.detach_after
        if peer.takes_tasks and tool.task:
            terms.begin_after = min(terms.begin_after or _SECONDS_TO_REACH_THE_TOOL, _SECONDS_TO_REACH_THE_TOOL)
        call = LongCall(self, context.channel, terms)
        outcome = await call.run(self._to_its_end(call, context, work))
        if not isinstance(outcome, TaskRecord):
            return outcome
        if peer.takes_tasks:
            return {"resultType": "task", **designs.extension_task(outcome)}
        return wire.encode_result(still_running(outcome), peer.version)

    async def rerun_if_due(self, record: TaskRecord, channel: Channel) -> TaskRecord:
        """It runs as the request that asks about it, with the rights and credentials that its caller has now."""
        stored = await self.store.call_to_rerun(record.id) if record.awaits_rerun else None
        if stored is None:
            return record
        peer = cast("WireChannel", channel).peer
        terms = Terms(record.tool, partial(self._as_error, record.tool, peer.modern), True, takes_over=record.id)
        call = LongCall(self, channel, terms)
        if channel.replay is not None:
            call.channel.replay = Replay()  # the request's own belongs to its round trips

        async def once_taken_over() -> Json:
            await call.begin()
            context = self._invoker.context_for(record.id, channel, self._lifetime.state_for_call())
            return await self._to_its_end(call, context, partial(self._result_of_rerun, stored, peer))

        with suppress(ToolRefusedError):  # another request was first, or there is no room here now
            await call.run(once_taken_over())
        return call.record or record

    def _terms(self, tool: Tool, params: Json, peer: Peer, *, caller_takes_tasks: bool) -> Terms:
        as_error = partial(self._as_error, tool.name, peer.modern)
        terms = Terms(_name_meant(tool, params), as_error, caller_takes_tasks, connection=self.mark_of(peer))
        if tool.rerun and self.options.redis is not None:
            terms.rerun_arguments = params.get("arguments") or {}
        return terms

    async def _to_its_end(self, call: LongCall, context: Context, work: Work) -> Json:
        channel: Channel = call.channel
        context = with_channel(context, channel)
        while True:
            try:
                return await self._lifetime.on_its_loop(work(context))
            except InputRequired as needed:
                if not await _has_become_a_task(call):
                    raise
                # It did so while a round trip was ending, so the task stands in for the caller's next one.
                await _answer_within_the_task(channel, needed)
                context = self._invoker.context_for(context.call_id, channel, self._lifetime.state_for_call())

    def _as_error(self, name: str, modern: bool, error: BaseException) -> Json:
        if isinstance(error, MCPBridgeError):
            error = self._as_protocol_error(error, {"name": name}, modern=modern)
        if isinstance(error, sdk.MCPError):
            return {"message": error.message, "code": error.code, "data": error.data}
        logger.error("A task of %r failed.", name, exc_info=error)
        return {"message": "Internal server error"}


def missing_extension(reason: str) -> MissingCapabilityError:
    return MissingCapabilityError(reason, {"extensions": {designs.EXTENSION: {}}})


def _name_meant(tool: Tool, params: Json) -> str:
    """Behind a search, a model sends its calls through `call_tool`."""
    name = (params.get("arguments") or {}).get("name") if tool.forwards else None
    return name if isinstance(name, str) else tool.name


async def _has_become_a_task(call: LongCall) -> bool:
    if call.keeping is None:
        return False
    try:
        await call.begin()
    except ToolRefusedError:
        return False
    return True


async def _answer_within_the_task(channel: Channel, needed: InputRequired) -> None:
    replay = channel.replay
    assert replay is not None
    await replay.close()
    answers = await gather(map(channel.ask, needed.questions.values()))
    fresh = dict(zip(needed.questions, answers, strict=True))
    channel.replay = Replay(fresh, replay.answers, replay.results, replay.suspended)
