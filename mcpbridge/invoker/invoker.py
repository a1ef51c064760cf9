"""The one way from a call, a model's or the wire's, to a tool and back."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from mcpbridge.components.component import component
from mcpbridge.core.adapters import adapter_for, adapters_in_use
from mcpbridge.core.callers import Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError, MCPToolNotFoundError
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.runtime.threads import call_either
from mcpbridge.core.serialization import (
    Serializable,
    deserialize_callable,
    dump_optional,
    from_dict,
    load_optional,
    serialize_callable,
)
from mcpbridge.core.state import CallerSessions, SessionValues, State
from mcpbridge.invoker.batch import Batch, Slots
from mcpbridge.invoker.call_options import with_options
from mcpbridge.invoker.composition import compose, error_result
from mcpbridge.invoker.index import CallersIndexes, Index, index_of, is_behind_a_view
from mcpbridge.invoker.inputs import Calls, arguments_text, calls_of, decode_arguments
from mcpbridge.invoker.messages import Event, Message, Middleware, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.audit import audits_among
from mcpbridge.invoker.missing import missing_tool_error
from mcpbridge.invoker.pausing.checkpoint import load_checkpoint
from mcpbridge.invoker.pausing.records import CallRecord, take_answers
from mcpbridge.invoker.recording.events import CallEvent
from mcpbridge.invoker.recording.forwarding import forward, note_forwarded
from mcpbridge.invoker.recording.meter import CallMeter
from mcpbridge.invoker.recording.turned_away import turned_away
from mcpbridge.invoker.streaming import blocking, events_of
from mcpbridge.tools.callers.binding import CallerTool, acting_for
from mcpbridge.tools.callers.identity import identity_of
from mcpbridge.tools.lifecycle import Lifecycle
from mcpbridge.tools.outputs import to_result
from mcpbridge.tools.proxy import leads_to
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset, as_toolset

logger = get_logger("mcpbridge.invoker")
Handler = Callable[[str, str], Any]
_HANDLERS = ("unknown_tools_handler", "tool_arguments_handler")


class ToolInvoker(Lifecycle, Serializable):
    """Runs tool calls and gives one `ToolMessage` for each, in the order of the calls.

    Args:
        tools: A Toolset, or a list of tools and toolsets.
        unknown_tools_handler: Called when a model names a tool that does not exist. It takes the name and the arguments
            as JSON text, and the text that it returns is the call's result.
        execute_sequentially: Run a batch's calls one after another, each seeing the State that the last left. Otherwise
            they overlap, and what they write to the State is merged in call order when the batch ends.
        tool_arguments_handler: Takes a tool's name and its arguments as JSON text, and returns the JSON text to use.
        middlewares: What each call passes through. Each is `async (call, call_next) -> ToolMessage`, and the first is
            outermost.
        max_concurrency: How many calls run at once on one event loop. Calls that a tool makes do not count.
        raise_on_failure: Raise the first failure once the batch has ended, instead of returning error results.
        aliases: Other names that a model may use, as `{alias: name}`. Names are case-sensitive. If an alias is another
            tool's real name, that tool wins and a warning is logged.
        pause_for_input: When a tool asks the user for input and no callback answers, raise `BatchPaused`. Otherwise
            that call fails.

    Raises:
        TypeError: A middleware or a handler is not callable, or `tools` holds something that is no tool.
        ValueError: Two tools have the same name, or an option is out of range.
    """

    meter: CallMeter | None = None
    """Counts its calls, once a server that has metrics has set it."""

    def __init__(
        self,
        tools: Any,
        *,
        unknown_tools_handler: Handler | None = None,
        execute_sequentially: bool = False,
        tool_arguments_handler: Handler | None = None,
        middlewares: Sequence[Middleware] = (),
        max_concurrency: int = 128,
        raise_on_failure: bool = False,
        aliases: Mapping[str, str] | None = None,
        pause_for_input: bool = False,
    ) -> None:
        if not isinstance(middlewares, Iterable):
            raise TypeError("middlewares takes a list: write middlewares=[...].")
        middlewares = tuple(middlewares)
        for each in (*middlewares, *filter(None, (unknown_tools_handler, tool_arguments_handler))):
            if not callable(each) or isinstance(each, type):
                raise TypeError(f"A middleware or handler must be a function or a callable object, not {each!r}.")
        if max_concurrency < 1:
            raise ValueError("max_concurrency must be at least 1.")
        self.pause_for_input = pause_for_input
        self.tools = as_toolset(tools)
        self.unknown_tools_handler, self.tool_arguments_handler = unknown_tools_handler, tool_arguments_handler
        self.execute_sequentially, self.raise_on_failure = execute_sequentially, raise_on_failure
        self.max_concurrency = max_concurrency
        self.aliases = dict(aliases or {})
        if not all(isinstance(name, str) for pair in self.aliases.items() for name in pair):
            raise ValueError('aliases must map each alias to one name, as in {"plus": "add"}.')
        self.middlewares = middlewares
        self._slots = Slots()
        self._sessions = CallerSessions()
        self._shadowed_aliases: set[str] = set()
        if self.aliases:
            self._reindex()  # to warn of an alias now, where the tools are known already

    @property
    def tools(self) -> Toolset:
        """All that it was given, as one toolset."""
        return self._tools

    @tools.setter
    def tools(self, tools: Toolset) -> None:
        self._tools, self._changes = tools, tools.change_feed
        self._index: Index = {}
        self._callers_indexes: CallersIndexes | None = None
        self._indexed_at: int | None = None
        self._warmed_at: int | None = None
        self._bound_caller: tuple[int, Caller | None] | None = None
        if self.pause_for_input:
            tools.offer_elicitation()

    @property
    def middlewares(self) -> Sequence[Middleware]:
        return self._middlewares

    @middlewares.setter
    def middlewares(self, middlewares: Sequence[Middleware]) -> None:
        self._middlewares = tuple(middlewares)
        self._chain = compose(self._middlewares)

    def invoke(
        self, calls: Calls, state: State | None = None, *, caller: Caller | None = None, tools: Any = None
    ) -> list[ToolMessage]:
        """The sync variant of `invoke_async`."""
        return run_blocking(self.invoke_async(calls, state, **_given(caller=caller, tools=tools)))

    async def invoke_async(
        self, calls: Calls, state: State | None = None, *, caller: Caller | None = None, tools: Any = None
    ) -> list[ToolMessage]:
        """Run an assistant message's calls, or a list of them.

        Args:
            calls: The message or the list.
            state: It is updated in place, in call order.
            caller: Whose calls they are: tools and middleware see it, and servers get their credentials.
            tools: Tools for this batch alone, in place of the invoker's. They are warmed up, and not closed.

        Raises:
            BatchPaused: Some calls wait for an answer. See `resume`.
        """
        return await self._batch(calls, state, caller, tools).run()

    def stream(
        self, calls: Calls, state: State | None = None, *, caller: Caller | None = None, tools: Any = None
    ) -> Generator[Event, None, None]:
        """The sync variant of `stream_async`."""
        return blocking(self.stream_async(calls, state, **_given(caller=caller, tools=tools)))

    def stream_async(
        self, calls: Calls, state: State | None = None, *, caller: Caller | None = None, tools: Any = None
    ) -> AsyncGenerator[Event, None]:
        """Yield each call's `ToolChunk`s and `ToolProgress` as they come, then its `ToolMessage`.

        `calls`, `state`, `caller` and `tools` are as for `invoke`.
        """
        return events_of(self._batch(calls, state, caller, tools).run)

    def resume(
        self,
        checkpoint: Json,
        answers: Mapping[str, Any],
        state: State | None = None,
        *,
        caller: Caller | None = None,
        tools: Any = None,
    ) -> list[ToolMessage]:
        """The sync variant of `resume_async`."""
        return run_blocking(self.resume_async(checkpoint, answers, state, caller=caller, tools=tools))

    async def resume_async(
        self,
        checkpoint: Json,
        answers: Mapping[str, Any],
        state: State | None = None,
        *,
        caller: Caller | None = None,
        tools: Any = None,
    ) -> list[ToolMessage]:
        """Go on with a paused batch, in any process. Returns the whole batch's messages; no finished call runs again.

        Args:
            checkpoint: That of a `BatchPaused`. Keeping it from being changed or used twice is up to you.
            answers: The answers, by call id. True approves or accepts, and False or None refuses or declines. A mapping
                gives an approved call new arguments, or fills in a form. A text refuses an approval, and tells the
                model why. An `Answer` works for both kinds of question.
            state: The State as the pause left it. A checkpoint does not hold it.
            caller: Who resumes. It must have the name of the batch's caller, who is the default.
            tools: As for `invoke`.

        Raises:
            BatchPaused: A call has no answer yet, or has another question.
            ValueError: The checkpoint is damaged or another caller's, or an answer fits no question. Nothing ran.
        """
        _check_caller(caller)
        invoker = self._with_tools(tools)
        records, caller = load_checkpoint(checkpoint, caller or invoker._owner())
        take_answers(records, answers)
        return await Batch(invoker, records, state, caller=caller).run()

    @component.output_types(tool_messages=list[ToolMessage])
    def run(self, messages: list[Message], state: State | None = None, context: Context | None = None) -> Json:
        """Run the calls in `messages`, a model's replies, as a pipeline step.

        The tools read and write `state`. With `context`, they have that call's caller. Replies that are a framework's
        own chat messages are answered with its own.
        """
        return run_blocking(self.run_async(messages, state, context))

    @component.output_types(tool_messages=list[ToolMessage])
    async def run_async(
        self, messages: list[Message], state: State | None = None, context: Context | None = None
    ) -> Json:
        """The async variant of `run`."""

        async def run(calls: list[ToolCall], state: State | None) -> list[ToolMessage]:
            return await Batch(self, list(map(CallRecord, calls)), state, context, self._owner()).run()

        messages = list(messages)
        for cls in set(map(type, messages)):
            if adapter_for(cls).is_chat_message(cls):
                return {"tool_messages": await adapter_for(cls).answer_messages(messages, self, run, state)}
        return {"tool_messages": await run([call for message in messages for call in calls_of(message)], state)}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Another library's pipeline looks for attributes of its own on a step, so they are made on demand."""
            for adapter in adapters_in_use():
                adapter.equip_invoker(self, name)
            return object.__getattribute__(self, name)

    def _batch(self, calls: Calls, state: State | None, caller: Caller | None, tools: Any) -> Batch:
        _check_caller(caller)
        invoker = self._with_tools(tools)
        records = list(map(CallRecord, calls_of(calls)))
        return Batch(invoker, records, state, None, caller or invoker._owner())

    def _owner(self) -> Caller | None:
        """Whose the tools are, if they are a view. Finding out visits every member, so it is done once."""
        revision = self._changes.revision
        if self._bound_caller is None or self._bound_caller[0] != revision:
            self._bound_caller = (revision, self.tools.bound_caller())
        return self._bound_caller[1]

    def _with_tools(self, tools: Any) -> Self:
        """A view that shares this invoker's middleware and concurrency limit. Nested calls stay within it."""
        if tools is None:
            return self
        view = copy(self)
        view.tools = as_toolset(tools)
        return view

    async def prepare(self) -> asyncio.Semaphore:
        """Warm the tools up for a batch. Returns what limits the calls on the running event loop."""
        if self._warmed_at != self._changes.revision:
            await self._open()
        return self._slots.on_this_loop(self.max_concurrency)

    def session_of(self, caller: Caller) -> SessionValues:
        return self._sessions.of(identity_of(caller))

    def context_for(self, call_id: str, channel: Channel, state: State | None) -> Context:
        return Context(call_id, channel, state, self)

    def find(self, name: str, caller: Caller) -> Tool | None:
        """The tool of that name or alias, if it is loaded and the caller may use it."""
        if self._indexed_at != self._changes.revision:
            self._reindex()
        index = self._index if self._callers_indexes is None else self._callers_indexes.of(caller)
        tool = index.get(name) or index.get(self.aliases.get(name, ""))
        if tool is None or caller.allowed is None:
            return tool
        return tool if tool.usable_by(caller) else None

    def holds(self, tool: Tool, caller: Caller) -> bool:
        if leads_to(self.find(tool.name, replace(caller, allowed=None, denied=None)), tool):
            return True
        return self._callers_indexes is not None and is_behind_a_view(tool, self.tools)

    async def resolve(self, name: str, caller: Caller) -> Tool:
        """Like `find`, but waits for a source that is still loading."""
        if tool := self.find(name, caller):
            return tool
        try:
            seen = await self.tools.listed_for(caller, "tools", self.aliases.get(name, name))
        except MCPBridgeError:
            self._index_afresh(caller)
            if tool := self.find(name, caller):  # it is not of the server that failed
                return tool
            raise
        index = self._index_afresh(caller)
        if (tool := self.find(name, caller)) is None:
            raise missing_tool_error(name, self.aliases.get(name, name), caller, seen, index)
        return tool

    def _index_afresh(self, caller: Caller) -> Index:
        """A subclass's tools may have changed without a word."""
        if self._callers_indexes is None or self._indexed_at != self._changes.revision:
            self._reindex()
        if self._callers_indexes is None:
            return self._index
        self._callers_indexes.forget(caller)
        return self._callers_indexes.of(caller)

    def _reindex(self) -> None:
        revision = self._changes.revision
        self._index = index_of(self.tools)
        self._callers_indexes = CallersIndexes(self.tools) if self.tools.is_per_caller else None
        self._indexed_at = revision
        for alias, name in self.aliases.items():
            if alias != name and alias in self._index and alias not in self._shadowed_aliases:
                self._shadowed_aliases.add(alias)
                logger.warning("The alias %r for %r is not used, because another tool has that name.", alias, name)

    async def call(self, call: ToolCall, context: Context) -> ToolMessage:
        """Run one call. A failure is its error result; cancellation, `InputRequired` and control flow are raised."""
        tool, caller = None, context.channel.caller
        try:
            try:
                tool = self.find(call.name, caller) or await self.resolve(call.name, caller)
            except MCPToolNotFoundError as unknown:
                if self.unknown_tools_handler is None:
                    message = ToolMessage.failure(call, unknown)
                else:
                    answer = await call_either(self.unknown_tools_handler, call.name, arguments_text(call.arguments))
                    message = ToolMessage.of(call, to_result(answer))
                self.record_turned_away(call, caller, unknown)
                return message
            if type(tool) is CallerTool:  # so that the middleware sees its caller too
                context = acting_for(tool.caller, context)
            if call.timeout is not None or call.progress_callback is not None:
                context = with_options(context, call.timeout, call.progress_callback)
            arguments = call.arguments
            if self.tool_arguments_handler is not None:
                arguments = await call_either(self.tool_arguments_handler, tool.name, arguments_text(arguments))
                if arguments is None:
                    raise TypeError("tool_arguments_handler returned None instead of the arguments")
            if type(arguments) is not dict:
                arguments = decode_arguments(tool.name, arguments)
            if tool.hidden:
                arguments = tool.with_state(arguments, context.state)
            if self._middlewares:
                arguments = tool.decoded(arguments)
        except BaseException as error:
            self.record_turned_away(call, caller, error, tool)
            return error_result(call, error)
        ready = ToolCall(call.id, tool.name, arguments, tool=tool, context=context)
        try:
            if tool.forwards:
                return await forward(self._chain, ready, self.record_turned_away)
            if self.meter is None:
                return await self._chain(ready)
            return await self.meter.timed(self._chain, ready)
        except BaseException as error:
            return error_result(call, error)

    def record(self, event: CallEvent) -> None:
        """Tell the audit logs and the meter of something that has passed no middleware."""
        if self.meter is not None and event.name is not None:
            self.meter.of(event.tool, event.upstream).outcomes[event.outcome] += 1
        for audit in audits_among(self._middlewares):
            audit.record(event)

    def record_turned_away(
        self, call: ToolCall, caller: Caller, error: BaseException, tool: Tool | None = None
    ) -> None:
        self.record(turned_away(call, caller, error, tool, self.tools))

    async def call_nested(self, name: str, arguments: Mapping[str, Any], context: Context) -> ToolMessage:
        note_forwarded()
        return await self.call(ToolCall(context.call_id, name, arguments), context)

    async def _open(self) -> None:
        if self.pause_for_input:
            self.tools.offer_elicitation()  # to those that were added since
        await self.tools.warm_up_async()
        self._warmed_at = self._changes.revision

    async def _shut(self) -> None:
        self._warmed_at, self._sessions = None, CallerSessions()
        await self.tools.close_async()

    def _to_data(self) -> Json:
        return {
            "tools": [member.to_dict() for member in self.tools.members],
            **{key: dump_optional(getattr(self, key)) for key in _HANDLERS},
            **{key: getattr(self, key) for key in ("execute_sequentially", "max_concurrency", "raise_on_failure")},
            "aliases": dict(self.aliases),
            **({"pause_for_input": True} if self.pause_for_input else {}),
            "middlewares": [dump_middleware(each) for each in self.middlewares],
        }

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        data["tools"] = [from_dict(each) for each in data["tools"]]
        data["middlewares"] = [load_middleware(each) for each in data.get("middlewares", ())]
        return cls(**{**data, **{key: load_optional(data.get(key)) for key in _HANDLERS}})


def dump_middleware(middleware: Middleware) -> Json | str:
    return middleware.to_dict() if hasattr(middleware, "to_dict") else serialize_callable(middleware)


def load_middleware(saved: Json | str) -> Middleware:
    return deserialize_callable(saved) if isinstance(saved, str) else from_dict(saved)


def _given(**options: Any) -> Json:
    """Without those that are None, which a subclass's override may not take."""
    return {name: value for name, value in options.items() if value is not None}


def _check_caller(caller: object) -> None:
    if caller is not None and not isinstance(caller, Caller):
        raise TypeError("caller must be a Caller: write Caller(name).")
