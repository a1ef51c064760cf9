"""A ToolServer as a Toolset, with no protocol in between, so that each call keeps its own caller and session."""

import threading
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any, Self

from mcpbridge.core.callers import Audience
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError, SerializationError, ToolArgumentError
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.state import State
from mcpbridge.invoker.bound import MiddlewareTool
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.protocol.memory import refuse_skipping_auth
from mcpbridge.server.limits import Limits
from mcpbridge.server.masking import is_for_the_caller, masked
from mcpbridge.server.server import ToolServer
from mcpbridge.tasks.options import TaskOptions
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset

logger = get_logger("mcpbridge.server")


class ServerToolset(Toolset):
    """Each call passes the server's middleware, gets its State, and has its errors masked.

    Args:
        server: The server, which need not run.
        is_fronted: Whether whatever serves this toolset has taken over the server's auth and limits.
    """

    def __init__(self, server: ToolServer, *, is_fronted: bool = False) -> None:
        self.server, self._is_fronted = server, is_fronted
        self.wrapped_server = server
        self._bound: dict[int, tuple[Item, Item]] = {}  # each holds its item, so an id is never another's
        self.own_instructions = server.instructions
        self._calls: set[object] = set()
        self._use, self._started = object(), threading.Event()  # shared with the copies that callers get
        super().__init__([server.invoker.tools])

    @property
    def skips_auth(self) -> bool:
        return (self.server.has_auth and not self._is_fronted) or super().skips_auth

    @property
    def is_busy(self) -> bool:
        return bool(self._calls)

    def loaded(self) -> Iterator[Item]:
        items = list(super().loaded())
        self._bound = {id(item): (item, self._bind(item)) for item in (*items, *super().unlisted())}
        return map(self._bind, items)

    def unlisted(self) -> Iterator[Any]:
        return map(self._bind, super().unlisted())

    def serve_to(self, audience: Audience) -> None:
        server = self.server
        if server.has_auth and not self._is_fronted:
            refuse_skipping_auth(server.name, audience)
        if server.limits != Limits() and not self._is_fronted:
            logger.warning("The server %r runs inside another, whose limits apply instead of its own.", server.name)
        if server.tasks != TaskOptions() and not self._is_fronted:
            logger.warning("The server %r runs inside another, whose `tasks` apply instead of its own.", server.name)
        super().serve_to(audience)

    def is_cold(self) -> bool:
        return not self._started.is_set() or super().is_cold()

    async def _open(self) -> None:
        if not self._started.is_set():
            try:
                await self.server.lifetime.start(self._use)
            except Exception:
                await self._shut()
                raise
            self._started.set()
        await super()._open()

    async def _shut(self) -> None:
        self._started.clear()
        await self.server.lifetime.leave(self._use, self.server.limits.shutdown_seconds)

    def _bind(self, item: Item) -> Item:
        if id(item) in self._bound:
            return self._bound[id(item)][1]
        if isinstance(item, Resource):
            return item.replaced(read_async=partial(self._read_resource, item))
        if isinstance(item, Prompt):
            return item.replaced(get_async=partial(self._get_prompt, item))
        return _ServerTool(item, self._call)

    async def _call(self, call: ToolCall) -> ToolMessage:
        limits = self.server.limits
        if not self._is_fronted and limits.is_too_deep(call.arguments):
            return ToolMessage.failure(call, ToolArgumentError(limits.refusal("max_depth")))
        own = ToolCall(call.id, call.tool.name, call.arguments)
        message: ToolMessage = await self._run(call.name, partial(self.server.invoker.call, own), call.context)
        return message

    async def _read_resource(self, item: Resource, uri: Any = None, variables: Any = None, context: Any = None) -> Any:
        return await self._run(item.name, partial(item.read_async, uri, variables), context)

    async def _get_prompt(self, item: Prompt, arguments: Any = None, context: Any = None) -> Any:
        return await self._run(item.name, partial(item.get_async, arguments), context)

    async def _run(self, name: str, work: Callable[..., Coroutine[Any, Any, Any]], context: Context | None) -> Any:
        self._calls.add(mine := object())
        try:
            if not self._started.is_set():
                await self._open()
            return await self.server.lifetime.on_its_loop(work(self._own_context(context or Context())))
        except MCPBridgeError as error:
            if self.server.mask_errors and not is_for_the_caller(error):
                raise masked(repr(name), error) from None
            raise
        finally:
            self._calls.discard(mine)

    def _own_context(self, outer: Context) -> Context:
        """Nested calls stay with the outer invoker, so that they pass its middleware as well as the server's."""
        context = outer.fork()
        context.invoker = outer.invoker or self.server.invoker
        if state := self.server.lifetime.state_for_call():
            context.state = State({**(outer.state or {}), **state}, handlers=state.handlers)
        return context

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it stands for one running server

    def to_dict(self) -> Json:
        raise SerializationError(
            f"The tools of the server {self.server.name!r} would be saved without its guards and state. "
            "Save an MCPToolset that starts it with `mcpbridge serve`."
        )


class _ServerTool(MiddlewareTool):
    """The server fills its State parameters, so whoever calls it has none to fill."""

    def __init__(self, tool: Tool, call: CallNext) -> None:
        super().__init__(tool, call)
        self.hidden, self.inputs_from_state = frozenset(), None
