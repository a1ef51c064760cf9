"""What a server does for each request, whichever transport or path brought it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import mcp_types as types
from mcp import MCPError

from mcpbridge.core.callers import Audience, Caller, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import (
    ConfigError,
    MCPBridgeError,
    MCPToolNotFoundError,
    MissingCapabilityError,
    ResourceNotFoundError,
    ToolArgumentError,
)
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.state import State
from mcpbridge.core.text import printable, shorten, suggest
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall
from mcpbridge.protocol import wire
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.protocol.uris import find_resource
from mcpbridge.server import request_state
from mcpbridge.server.channel import WireChannel
from mcpbridge.server.limits import Limits
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool

logger = get_logger("mcpbridge.server")
ItemT = TypeVar("ItemT", Tool, Resource, Prompt)
Handler = Callable[[Json, Context, WireChannel], Awaitable[Json]]
_LEGACY_NOT_FOUND = -32002


class Service:
    def __init__(self, invoker: ToolInvoker, state: State, limits: Limits) -> None:
        self.invoker, self.tools, self.limits = invoker, invoker.tools, limits
        self._state = state
        self.in_flight = 0
        self.draining = False
        self.started = asyncio.Event()

    async def start(self) -> None:
        self.tools.serve_to(Audience())
        await self.invoker.warm_up_async()
        tools = [item for item in self.tools.loaded() if isinstance(item, Tool)]
        for tool in tools:
            for key, parameter in tool.required_state().items():
                if key not in self._state:
                    raise ConfigError(
                        f"Tool {tool.name!r} takes {parameter!r} from the State key {key!r}, which has no value. "
                        f"Pass state={{{key!r}: ...}} to ToolServer, or give the parameter a default."
                    )
        self.started.set()

    async def drain(self, seconds: float) -> None:
        """Refuse new calls, and give those in flight some time to end."""
        self.draining = True
        deadline = asyncio.get_running_loop().time() + seconds
        while self.in_flight and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)

    async def run(self, handler: Handler, call_id: object, params: Json, channel: WireChannel) -> Json:
        """Run a request that reaches the user's code. Raises only MCPError and cancellation."""
        if self.draining:
            raise MCPError(types.INTERNAL_ERROR, "The server is shutting down. The call did not run.")
        if self.in_flight >= self.limits.max_calls:
            raise MCPError(types.INTERNAL_ERROR, self.limits.refusal("max_calls"))
        self.in_flight += 1
        try:
            if not self.started.is_set():
                await self.started.wait()
            if channel.peer.modern and ("requestState" in params or "inputResponses" in params):
                channel.replay = request_state.restore(params)
            state = self._state.copy() if self._state.data else None
            return await handler(params, self.invoker.context_for(str(call_id), channel, state), channel)
        except InputRequired as needed:
            assert channel.replay is not None
            return request_state.input_required(needed, channel.replay)
        except MCPBridgeError as error:
            raise protocol_error(error, params, modern=channel.peer.modern) from None
        finally:
            self.in_flight -= 1

    async def call_tool(self, params: Json, context: Context, channel: WireChannel) -> Json:
        name, arguments = params["name"], params.get("arguments") or {}
        if self.invoker.find(name, channel.caller) is None:
            await self.invoker.resolve(name, channel.caller)
        if self.limits.is_too_deep(arguments):
            raise MCPError(types.INVALID_PARAMS, self.limits.refusal("max_depth"))
        message = await self.invoker.call(ToolCall(context.call_id, name, arguments), context)
        modern, error = channel.peer.modern, message.error
        if error is not None:
            if isinstance(error, MissingCapabilityError) and modern:
                raise error
            if isinstance(error, RemoteError) and error.code == types.URL_ELICITATION_REQUIRED:
                raise error
            cause = error.__cause__ if logger.isEnabledFor(logging.DEBUG) else None
            logger.info("%s", printable(shorten(message.text, 1000)), exc_info=cause)
        return wire.encode_result(message, objects_only=not modern)

    async def read_resource(self, params: Json, context: Context, channel: WireChannel) -> Json:
        resource, variables = await self.resource_at(params["uri"], channel.caller)
        contents = await resource.read_async(params["uri"], variables, context)
        return {"contents": [wire.encode_contents(each) for each in contents]}

    async def get_prompt(self, params: Json, context: Context, channel: WireChannel) -> Json:
        prompt = await self._named("prompts", Prompt, params["name"], channel.caller)
        return wire.encode_prompt_result(await prompt.get_async(params.get("arguments"), context))

    async def complete(self, params: Json, context: Context, channel: WireChannel) -> Json:
        reference, argument = params["ref"], params["argument"]
        target: Prompt | Resource
        if reference["type"] == "ref/prompt":
            target = await self._named("prompts", Prompt, reference["name"], channel.caller)
        else:
            target = await self._named("resources", Resource, reference["uri"], channel.caller)
        others = (params.get("context") or {}).get("arguments")
        return {"completion": await target.complete_async(argument["name"], argument["value"], others)}

    async def listed(self, kind: Kind, cls: type[ItemT], caller: Caller) -> list[ItemT]:
        await self.started.wait()
        await self.tools.ensure_listed(kind)
        return list(self._usable(kind, cls, caller).values())

    async def resource_at(self, uri: str, caller: Caller) -> tuple[Resource, Json]:
        if not caller.may_use("resources", uri):
            raise ResourceNotFoundError(f"There is no resource at {shorten(uri)}.")
        return await find_resource(self.tools, uri)

    async def _named(self, kind: Kind, cls: type[ItemT], name: str, caller: Caller) -> ItemT:
        if name not in self._usable(kind, cls, caller):
            await self.tools.ensure_listed(kind, name)
        usable = self._usable(kind, cls, caller)
        if name not in usable:
            raise MCPToolNotFoundError(f"There is no {kind[:-1]} named {shorten(name)!r}.{suggest(name, usable)}")
        return usable[name]

    def _usable(self, kind: Kind, cls: type[ItemT], caller: Caller) -> dict[str, ItemT]:
        usable: dict[str, ItemT] = {}
        for item in self.tools.loaded():
            if isinstance(item, cls):
                key = item.uri if isinstance(item, Resource) else item.name
                if item.usable_by(caller) if isinstance(item, Tool) else caller.may_use(kind, key):
                    usable.setdefault(key, item)
        return usable


def protocol_error(error: MCPBridgeError, params: Json, *, modern: bool) -> MCPError:
    code = types.INTERNAL_ERROR
    details: Any = None
    if isinstance(error, ResourceNotFoundError):
        code, details = types.INVALID_PARAMS if modern else _LEGACY_NOT_FOUND, {"uri": params.get("uri")}
    elif isinstance(error, MCPToolNotFoundError | ToolArgumentError):
        code = types.INVALID_PARAMS
    elif isinstance(error, MissingCapabilityError) and modern:
        code, details = types.MISSING_REQUIRED_CLIENT_CAPABILITY, {"requiredCapabilities": error.capabilities}
    elif isinstance(error, RemoteError) and error.code in (types.INVALID_PARAMS, types.URL_ELICITATION_REQUIRED):
        code, details = error.code, error.data
    return MCPError(code, printable(str(error)), details)
