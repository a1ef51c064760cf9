"""What a server does for each request, whichever transport or path brought it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from mcpbridge.core.callers import Audience, Caller, Kind
from mcpbridge.core.content import Json, TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.errors import (
    MCPBridgeError,
    MCPToolNotFoundError,
    MissingCapabilityError,
    ResourceNotFoundError,
    ToolRefusedError,
)
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.result import ToolResult
from mcpbridge.core.schema.validation import is_plain_json, non_finite_argument
from mcpbridge.core.text import printable, shorten, suggest
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall, ToolMessage, error_as_shown
from mcpbridge.protocol import apps, sdk, wire
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.protocol.uris import find_resource
from mcpbridge.server import request_state
from mcpbridge.server.answers import can_pass_on, details_of, protocol_error, require_valid
from mcpbridge.server.limits import Limits
from mcpbridge.server.masking import MaskingInvoker, is_for_the_caller, masked
from mcpbridge.server.state.lifetime import Lifetime
from mcpbridge.server.state.sessions import Sessions
from mcpbridge.server.tasks.calls import ServedTasks
from mcpbridge.tasks.options import TaskOptions
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset

if TYPE_CHECKING:
    from mcpbridge.server.channel import Peer, WireChannel

logger = get_logger("mcpbridge.server")
ItemT = TypeVar("ItemT", Tool, Resource, Prompt)
Handler = Callable[[Json, Context, "WireChannel"], Coroutine[Any, Any, Json]]
_HANDSHAKE_SECONDS = 5.0
_STOPPING = "The server is shutting down. The call did not run."


@runtime_checkable
class _RelaysCompletion(Protocol):
    """A server's own prompt or resource, which takes the request whole and gives the result whole."""

    async def relay_completion(self, params: Json, context: Context) -> Json: ...


class Service:
    def __init__(
        self,
        invoker: ToolInvoker,
        lifetime: Lifetime,
        limits: Limits,
        audience: Audience,
        tasks: TaskOptions,
        name: str,
    ) -> None:
        self.audience = audience
        audience.lacks_task_options = tasks == TaskOptions()
        self.invoker, self.tools, self.limits = invoker, invoker.tools, limits
        self._lifetime = lifetime
        self.sessions = Sessions(limits, audience)
        self.tasks = ServedTasks(tasks, name, invoker, lifetime, self.as_protocol_error, self._result_of_rerun)
        self.in_flight = 0
        self.draining = False
        self.started = asyncio.Event()

    async def start(self) -> None:
        self.tools.serve_to(self.audience)
        await self.tasks.store.start()
        await self._lifetime.start(self)
        self._lifetime.require_state()
        self.started.set()

    async def close(self) -> None:
        try:
            await self.tasks.close()
        finally:
            await self._lifetime.leave(self, self.limits.shutdown_seconds)

    async def described_for(self, caller: Caller) -> Toolset:
        """Give a handshake the chance to carry the instructions. One that cannot start is not answered at all."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                await self.started.wait()
                await self.tools.ensure_described()
                if self.tools.is_per_caller:
                    await self.tools.as_seen_by(caller).ensure_described()
        return self.tools.as_seen_by(caller)

    def as_protocol_error(self, error: MCPBridgeError, params: Json, *, modern: bool) -> sdk.MCPError:
        if isinstance(self.invoker, MaskingInvoker) and not is_for_the_caller(error):
            named = params.get("name") or params.get("uri")
            error = masked(repr(named) if named else "The request", error)
        return protocol_error(error, params, modern=modern)

    async def drain(self, seconds: float) -> None:
        """Refuse new calls, and give those in flight and the running tasks some time to end."""
        self.draining = True
        deadline = asyncio.get_running_loop().time() + seconds
        while (self.in_flight or self.tasks.is_busy) and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)
        await self.tasks.stop()  # while those who wait for one can still be told

    async def run(self, handler: Handler, call_id: object, params: Json, channel: WireChannel) -> Json:
        """Run a request that reaches the user's code. Raises only MCPError and cancellation."""
        if self.draining or self.in_flight >= self.limits.max_calls:
            reason = _STOPPING if self.draining else self.limits.refusal("max_calls")
            if handler == self.call_tool:
                self.record_turned_away(str(call_id), params, channel.caller, ToolRefusedError(reason))
            raise sdk.MCPError(sdk.INTERNAL_ERROR, reason)
        self.in_flight += 1
        try:
            if not self.started.is_set():
                await self.started.wait()
            if channel.peer.modern and ("requestState" in params or "inputResponses" in params):
                channel.replay = request_state.restore(params)
            state = self._lifetime.state_for_call()
            context = self.invoker.context_for(str(call_id), channel, state)
            return await self._lifetime.on_its_loop(handler(params, context, channel))
        except InputRequired as needed:
            assert channel.replay is not None
            await channel.replay.close()
            return request_state.input_required(needed, channel.replay)
        except MCPBridgeError as error:
            raise self.as_protocol_error(error, params, modern=channel.peer.modern) from None
        finally:
            self.in_flight -= 1

    async def call_tool(self, params: Json, context: Context, channel: WireChannel) -> Json:
        name, arguments, peer = params["name"], params.get("arguments") or {}, channel.peer
        detached = self.tasks.detached
        if detached is not None and name in detached.tools:
            return await detached.call(name, arguments, context, peer)
        try:
            tool = self.invoker.find(name, channel.caller) or await self._resolve(name, channel.caller)
            if not is_plain_json(arguments, self.limits.max_depth):
                if self.limits.is_too_deep(arguments):
                    raise sdk.MCPError(sdk.INVALID_PARAMS, self.limits.refusal("max_depth"))
                if problem := non_finite_argument(arguments):
                    raise sdk.MCPError(sdk.INVALID_PARAMS, f"Invalid arguments for {tool.name!r}: {problem}")
        except BaseException as error:
            self.record_turned_away(context.call_id, params, channel.caller, error)
            raise
        if self.tasks.concerns(tool, params, peer):
            return await self._call_that_may_be_a_task(tool, params, context, peer)
        return await self._result_of(tool, arguments, peer, context)

    async def _call_that_may_be_a_task(self, tool: Tool, params: Json, context: Context, peer: Peer) -> Json:
        has_begun = False

        def work(context: Context) -> Coroutine[Any, Any, Json]:
            nonlocal has_begun
            has_begun = True
            return self._result_of(tool, params.get("arguments") or {}, peer, context)

        try:
            return await self.tasks.call(tool, params, context, peer, work)
        except Exception as error:
            if not has_begun:
                self.record_turned_away(context.call_id, params, context.caller, error)
            raise

    def record_turned_away(self, call_id: str, params: Json, caller: Caller, error: BaseException) -> None:
        """For a call that never reaches the invoker."""
        if isinstance(error, sdk.MCPError):
            error = ToolRefusedError(error.message)
        call = ToolCall(call_id, params["name"], params.get("arguments") or {})
        tool = None if isinstance(error, MCPToolNotFoundError) else self.invoker.find(call.name, caller)
        self.invoker.record_turned_away(call, caller, error, tool)

    async def _result_of(self, tool: Tool, arguments: Json, peer: Peer, context: Context) -> Json:
        message = await self.invoker.call(ToolCall(context.call_id, tool.name, arguments), context)
        if message.error is not None:
            message = _as_error_result(message, message.error, tool, peer)
        if not _is_plain_text(message):
            made_here = replace(message, content=[block for block in message.content if block.extra is None])
            if message.extra is None or made_here.content:
                require_valid("tools/call", peer.version, wire.encode_result(made_here, peer.version))
        return wire.encode_result(message, peer.version)

    async def _result_of_rerun(self, call: Json, peer: Peer, context: Context) -> Json:
        tool = await self._resolve(call["name"], context.caller)
        if not tool.rerun:  # this replica has another release of it
            raise ToolRefusedError("The task's server has gone. It may have run, and its tool may not run again.")
        return await self._result_of(tool, call["arguments"], peer, context)

    async def _resolve(self, name: str, caller: Caller) -> Tool:
        """A served name, or else the name by which an App's page knows a tool."""
        try:
            return await self.invoker.resolve(name, caller)
        except MCPToolNotFoundError:
            tool = apps.tool_for_page(self.tools.as_seen_by(caller), name)
            if tool is None or not tool.usable_by(caller):
                raise
            return tool

    async def read_resource(self, params: Json, context: Context, channel: WireChannel) -> Json:
        resource, variables = await self.resource_at(params["uri"], channel.caller)
        result = wire.encode_read_result(await resource.read_async(params["uri"], variables, context))
        if resource.unknown_fields is None:
            require_valid("resources/read", channel.peer.version, result)
        return result

    async def get_prompt(self, params: Json, context: Context, channel: WireChannel) -> Json:
        prompt = await self._named("prompts", Prompt, params["name"], channel.caller)
        answer = await prompt.get_async(params.get("arguments"), context)
        result = wire.encode_prompt_result(answer, channel.peer.version)
        if answer.extra is None:
            require_valid("prompts/get", channel.peer.version, result)
        return result

    async def complete(self, params: Json, context: Context, channel: WireChannel) -> Json:
        reference, argument = params["ref"], params["argument"]
        target: Prompt | Resource
        if reference["type"] == "ref/prompt":
            target = await self._named("prompts", Prompt, reference["name"], channel.caller)
        else:
            target = await self._named("resources", Resource, reference["uri"], channel.caller)
        if isinstance(target, _RelaysCompletion):
            return await target.relay_completion(params, context)
        others = (params.get("context") or {}).get("arguments")
        return {"completion": await target.complete_async(argument["name"], argument["value"], others)}

    async def listed(self, kind: Kind, cls: type[ItemT], caller: Caller) -> list[ItemT]:
        await self.started.wait()
        await self.tools.listed_for(caller, kind)
        return list(self._usable(kind, cls, caller).values())

    async def resource_at(self, uri: str, caller: Caller) -> tuple[Resource, Json]:
        if not caller.may_use("resources", uri):
            raise ResourceNotFoundError(f"There is no resource at {shorten(uri)}.")
        return await find_resource(self.tools.as_seen_by(caller), uri)

    async def _named(self, kind: Kind, cls: type[ItemT], name: str, caller: Caller) -> ItemT:
        if name not in self._usable(kind, cls, caller):
            await self.tools.listed_for(caller, kind, name)
        usable = self._usable(kind, cls, caller)
        if name not in usable:
            raise MCPToolNotFoundError(f"There is no {kind[:-1]} named {shorten(name)!r}.{suggest(name, usable)}")
        return usable[name]

    def _usable(self, kind: Kind, cls: type[ItemT], caller: Caller) -> dict[str, ItemT]:
        usable: dict[str, ItemT] = {}
        for item in self.tools.as_seen_by(caller).loaded():
            if isinstance(item, cls):
                key = item.uri if isinstance(item, Resource) else item.name
                if item.usable_by(caller) if isinstance(item, Tool) else caller.may_use(kind, key):
                    usable.setdefault(key, item)
        return usable


def _as_error_result(message: ToolMessage, error: BaseException, tool: Tool, peer: Peer) -> ToolMessage:
    """Raises `error` where the caller is to get it as a JSON-RPC error instead."""
    if isinstance(error, MissingCapabilityError) and peer.modern:
        raise error
    if isinstance(error, RemoteError) and error.code == sdk.URL_ELICITATION_REQUIRED:
        raise error
    shown = error_as_shown(message) or error
    if can_pass_on(shown) and tool.unknown_fields is not None:  # as the caller would have had it directly
        raise shown
    cause = error.__cause__ if logger.isEnabledFor(logging.DEBUG) else None
    logger.info("%s", printable(shorten(message.text, 1000)), exc_info=cause)
    details = details_of(shown)
    return replace(message, meta={**(message.meta or {}), **details}) if details else message


def _is_plain_text(result: ToolResult) -> bool:
    """Most results are, and need no check."""
    if len(result.content) != 1 or result.meta is not None or type(result.is_error) is not bool:
        return False
    block = result.content[0]
    return type(block) is TextContent and type(block.text) is str and block.annotations is None and block.meta is None
