"""The one way from a call, a model's or the wire's, to a tool and back."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, Self
from weakref import WeakValueDictionary

from mcpbridge.components.component import component
from mcpbridge.core.callers import Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPToolNotFoundError, ToolArgumentError
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.runtime.threads import call_either
from mcpbridge.core.schema.validation import decode_json
from mcpbridge.core.serialization import (
    Serializable,
    deserialize_callable,
    dump_optional,
    from_dict,
    load_optional,
    serialize_callable,
)
from mcpbridge.core.state import State
from mcpbridge.core.text import shorten, suggest
from mcpbridge.invoker.batch import Batch
from mcpbridge.invoker.composition import compose, error_result
from mcpbridge.invoker.messages import Event, Message, Middleware, ToolCall, ToolMessage
from mcpbridge.invoker.streaming import blocking, events_of
from mcpbridge.tools.lifecycle import Lifecycle
from mcpbridge.tools.outputs import json_text, to_result
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset, as_toolset

Calls = Message | Iterable[ToolCall]
Handler = Callable[[str, str], Any]
_HANDLERS = ("unknown_tools_handler", "tool_arguments_handler")


class ToolInvoker(Lifecycle, Serializable):
    """Runs tool calls and gives one `ToolMessage` for each, in the order of the calls.

    Args:
        tools: A Toolset, or a list of tools and toolsets.
        unknown_tools_handler: Takes a name and JSON arguments; its text is the result for an unknown name.
        execute_sequentially: Run a batch's calls one after another, each seeing the State that the last left.
        tool_arguments_handler: Takes a name and JSON arguments, and returns the JSON to use instead.
        middlewares: Each is `async (call, call_next) -> ToolMessage`. The first is outermost.
        max_concurrency: How many calls run at once. Nested calls do not count.
        raise_on_failure: Raise the first failure once the batch has ended, instead of returning error results.
        aliases: Other names that a model may use, as `{alias: name}`.

    Raises:
        TypeError: A middleware or a handler is not callable, or `tools` holds something that is no tool.
        ValueError: Two tools have the same name, or an option is out of range.
    """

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
    ) -> None:
        if not isinstance(middlewares, Iterable):
            raise TypeError("middlewares takes a list: write middlewares=[...].")
        middlewares = tuple(middlewares)
        for each in (*middlewares, *filter(None, (unknown_tools_handler, tool_arguments_handler))):
            if not callable(each) or isinstance(each, type):
                raise TypeError(f"A middleware or handler must be a function or a callable object, not {each!r}.")
        if max_concurrency < 1:
            raise ValueError("max_concurrency must be at least 1.")
        self.tools = as_toolset(tools)
        self.unknown_tools_handler, self.tool_arguments_handler = unknown_tools_handler, tool_arguments_handler
        self.execute_sequentially, self.raise_on_failure = execute_sequentially, raise_on_failure
        self.max_concurrency = max_concurrency
        self.aliases = dict(aliases or {})
        if not all(isinstance(name, str) for pair in self.aliases.items() for name in pair):
            raise ValueError('aliases must map each alias to one name, as in {"plus": "add"}.')
        self.middlewares = middlewares
        self._slots: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()

    @property
    def tools(self) -> Toolset:
        """All that it was given, as one toolset."""
        return self._tools

    @tools.setter
    def tools(self, tools: Toolset) -> None:
        self._tools, self._changes = tools, tools.change_feed
        self._index: dict[str, Tool] = {}
        self._indexed_at: int | None = None
        self._warmed_at: int | None = None

    @property
    def middlewares(self) -> Sequence[Middleware]:
        return self._middlewares

    @middlewares.setter
    def middlewares(self, middlewares: Sequence[Middleware]) -> None:
        self._middlewares = tuple(middlewares)
        self._chain = compose(self._middlewares)

    def invoke(self, calls: Calls, state: State | None = None, *, caller: Caller | None = None) -> list[ToolMessage]:
        """The sync variant of `invoke_async`."""
        return run_blocking(self.invoke_async(calls, state, caller=caller))

    async def invoke_async(
        self, calls: Calls, state: State | None = None, *, caller: Caller | None = None
    ) -> list[ToolMessage]:
        """Run an assistant message's calls, or a list of them. `state` is updated in place, in call order.

        With `caller`, the calls are theirs: tools and middleware see it, and servers get their credentials.
        """
        return await Batch(self, _calls_of(calls), state, caller=caller).run()

    def stream(
        self, calls: Calls, state: State | None = None, *, caller: Caller | None = None
    ) -> Generator[Event, None, None]:
        """The sync variant of `stream_async`."""
        return blocking(self.stream_async(calls, state, caller=caller))

    def stream_async(
        self, calls: Calls, state: State | None = None, *, caller: Caller | None = None
    ) -> AsyncGenerator[Event, None]:
        """Yield each call's `ToolChunk`s and `ToolProgress` as they come, then its `ToolMessage`."""
        return events_of(Batch(self, _calls_of(calls), state, caller=caller).run)

    @component.output_types(tool_messages=list[ToolMessage])
    def run(self, messages: list[Message], state: State | None = None, context: Context | None = None) -> Json:
        """Run the calls in a model's replies, as a pipeline step. With `context`, they have that call's caller."""
        return run_blocking(self.run_async(messages, state, context))

    @component.output_types(tool_messages=list[ToolMessage])
    async def run_async(
        self, messages: list[Message], state: State | None = None, context: Context | None = None
    ) -> Json:
        """The async variant of `run`."""
        calls = [call for message in messages for call in _calls_of(message)]
        return {"tool_messages": await Batch(self, calls, state, context).run()}

    async def prepare(self) -> asyncio.Semaphore:
        """Warm the tools up for a batch. Returns what limits the calls on the running event loop."""
        if self._warmed_at != self._changes.revision:
            await self._open()
        return self._slots.setdefault(id(asyncio.get_running_loop()), asyncio.Semaphore(self.max_concurrency))

    def context_for(self, call_id: str, channel: Channel, state: State | None) -> Context:
        return Context(call_id, channel, state, self)

    def find(self, name: str, caller: Caller) -> Tool | None:
        """The tool of that name or alias, if it is loaded and the caller may use it."""
        if self._indexed_at != self._changes.revision:
            self._reindex()
        tool = self._index.get(name) or self._index.get(self.aliases.get(name, ""))
        if tool is None or caller.allowed is None:
            return tool
        return tool if tool.usable_by(caller) else None

    def holds(self, tool: Tool) -> bool:
        return self.find(tool.name, Caller()) == tool

    async def resolve(self, name: str, caller: Caller) -> Tool:
        """Like `find`, but waits for a source that is still loading."""
        if tool := self.find(name, caller):
            return tool
        await self.tools.ensure_listed("tools", self.aliases.get(name, name))
        self._reindex()
        if (tool := self.find(name, caller)) is None:
            if caller.may_use("tools", name) and (reason := self.tools.why_missing(name)):
                raise MCPToolNotFoundError(f"The tool {shorten(name)!r} is not offered now. {reason}")
            usable = [
                known for known, each in self._index.items() if each.usable_by(caller) and each.is_visible_to("model")
            ]
            raise MCPToolNotFoundError(f"There is no tool named {shorten(name)!r}.{suggest(name, usable)}")
        return tool

    def _reindex(self) -> None:
        revision = self._changes.revision
        items = [*self.tools.loaded(), *self.tools.unlisted()]
        self._index = {item.name: item for item in reversed(items) if isinstance(item, Tool)}
        self._indexed_at = revision

    async def call(self, call: ToolCall, context: Context) -> ToolMessage:
        """Run one call. A failure is its error result; only cancellation and `InputRequired` are raised."""
        try:
            caller = context.channel.caller
            try:
                tool = self.find(call.name, caller) or await self.resolve(call.name, caller)
            except MCPToolNotFoundError as unknown:
                if self.unknown_tools_handler is None:
                    return ToolMessage.failure(call, unknown)
                answer = await call_either(self.unknown_tools_handler, call.name, _as_text(call.arguments))
                return ToolMessage.of(call, to_result(answer))
            arguments = call.arguments
            if self.tool_arguments_handler is not None:
                arguments = await call_either(self.tool_arguments_handler, tool.name, _as_text(arguments))
                if arguments is None:
                    raise TypeError("tool_arguments_handler returned None instead of the arguments")
            if type(arguments) is not dict:
                arguments = _decoded(tool.name, arguments)
            if tool.hidden:
                arguments = tool.with_state(arguments, context.state)
            if self._middlewares:
                arguments = tool.decoded(arguments)
            return await self._chain(ToolCall(call.id, tool.name, arguments, tool=tool, context=context))
        except BaseException as error:
            return error_result(call, error)

    async def call_nested(self, name: str, arguments: Mapping[str, Any], context: Context) -> ToolMessage:
        return await self.call(ToolCall(context.call_id, name, arguments), context)

    async def _open(self) -> None:
        await self.tools.warm_up_async()
        self._warmed_at = self._changes.revision

    async def _shut(self) -> None:
        self._warmed_at = None
        await self.tools.close_async()

    def _to_data(self) -> Json:
        return {
            "tools": [member.to_dict() for member in self.tools.members],
            **{key: dump_optional(getattr(self, key)) for key in _HANDLERS},
            **{key: getattr(self, key) for key in ("execute_sequentially", "max_concurrency", "raise_on_failure")},
            "aliases": dict(self.aliases),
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


def _calls_of(calls: Calls) -> list[ToolCall]:
    if isinstance(calls, Message):
        if calls.role != "assistant":
            raise ValueError(f"Only an assistant's message holds tool calls; this one's role is {calls.role!r}.")
        calls = calls.tool_calls or ()
    listed = list(calls) if isinstance(calls, Iterable) else None
    if listed is None or not all(isinstance(call, ToolCall) for call in listed):
        raise TypeError(
            "Expected an assistant Message or a list of ToolCall. For a model API's reply, use its adapter's `calls`."
        )
    return listed


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json_text(arguments or {})


def _decoded(name: str, arguments: Any) -> Json:
    if isinstance(arguments, str):
        try:
            arguments = decode_json(arguments) if arguments.strip() else {}
        except ValueError as error:
            raise ToolArgumentError(
                f"The arguments for {name!r} are not valid JSON ({error}). Send the call again with one whole object."
            ) from None
    if arguments is not None and not isinstance(arguments, Mapping):
        raise ToolArgumentError(f"The arguments for {name!r} must be a JSON object of named values.")
    return dict(arguments or {})
