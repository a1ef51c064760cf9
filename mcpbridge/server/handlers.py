"""The SDK's low-level Server, with each method handed to the Service."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import mcp_types as types
from mcp import MCPError, Method
from mcp.server import NotificationOptions, Server
from mcp.server.context import CallNext, HandlerResult
from mcp.server.models import InitializationOptions
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.subscriptions import ListenHandler
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcpbridge.core.callers import LOG_LEVELS, Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MCPBridgeError, ResourceNotFoundError
from mcpbridge.core.schema.validation import is_plain_json
from mcpbridge.core.version import __version__
from mcpbridge.protocol.framing import cleaned
from mcpbridge.server.answers import in_envelope, require_valid
from mcpbridge.server.audience import StdioAudience
from mcpbridge.server.channel import ANSWER_SECONDS, Peer, Request, SessionChannel, SoleChannel
from mcpbridge.server.discovery.handshake import Handshake
from mcpbridge.server.discovery.listings import LIST_METHODS, Listing, Listings
from mcpbridge.server.notifications import Notifier
from mcpbridge.server.service import Handler, Service
from mcpbridge.server.state.capabilities import ManyCallers
from mcpbridge.server.state.connection import Connection
from mcpbridge.server.tasks.methods import TASK_METHODS, TaskMethods, require_extension

CALLER = "mcpbridge.caller"
"""The key in an ASGI scope under which authorization leaves the verified Caller."""
_MOST_SUBSCRIPTIONS = 1024
_PLAIN_LEVELS = 150
_UNVERIFIED = Caller()


class _Answered(Exception):
    """Takes a handler's result past the SDK's models, once the SDK has checked the request."""

    def __init__(self, result: Json) -> None:
        self.result = result


class Handlers(Server[Any]):
    def __init__(self, service: Service, name: str, instructions: str | None, state_keys: Sequence[str]) -> None:
        super().__init__(name, version=__version__, get_tool_input_schema=self.input_schema)
        self.service, self._handshake = service, Handshake(service, name, instructions)
        self.notifier = Notifier(service.tools)
        self._listings = Listings(service)
        self.listen_streams = 0
        self._listening: set[ListenHandler] = set()
        try:
            security = RequestStateSecurity(keys=state_keys or [os.urandom(32)], ttl=ANSWER_SECONDS)
        except ValueError as error:
            raise ConfigError(f"MCPBRIDGE_STATE_KEYS: {error}") from None
        self.boundary = RequestStateBoundary(security, default_audience=name)
        self.middleware += [self._on_handshake, self.boundary, self._send_whole]
        self._sole_caller = service.audience if isinstance(service.audience, StdioAudience) else None
        self._many_callers = service.audience if isinstance(service.audience, ManyCallers) else None
        methods: dict[str, tuple[Any, Callable[[Request, Any], Awaitable[Any]]]] = {
            **dict.fromkeys(LIST_METHODS, (types.PaginatedRequestParams, self._list)),
            "tools/call": (types.CallToolRequestParams, partial(self._run, service.call_tool)),
            "prompts/get": (types.GetPromptRequestParams, partial(self._run, service.get_prompt)),
            "resources/read": (types.ReadResourceRequestParams, partial(self._run, service.read_resource)),
            "completion/complete": (types.CompleteRequestParams, partial(self._run, service.complete)),
            "resources/subscribe": (types.SubscribeRequestParams, self._subscribe),
            "resources/unsubscribe": (types.UnsubscribeRequestParams, self._unsubscribe),
            "subscriptions/listen": (types.SubscriptionsListenRequestParams, self._serve_listen),
            "logging/setLevel": (types.SetLevelRequestParams, self._set_level),
        }
        for method, (params_type, handler) in methods.items():
            self.add_request_handler(method, params_type, partial(self._answer, handler))
        self._task_methods = TaskMethods(service.tasks, service.limits, service.started)
        for method, name_param in TASK_METHODS.items():
            declared = Method(method, types.RequestParams, types.Result, name_param=name_param)
            self.add_method(declared, partial(self._answer, self._about_tasks))

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(True, True, True))

    def end_listening(self) -> None:
        for listen in self._listening:
            listen.close()

    async def _answer(self, handler: Callable[[Request, Any], Awaitable[Any]], ctx: Request, params: Any) -> Any:
        try:
            result = await handler(ctx, params)
        except MCPBridgeError as error:
            raise self._as_protocol_error(error, ctx) from None
        if isinstance(result, dict):
            raise _Answered(result)
        return result

    def _as_protocol_error(self, error: MCPBridgeError, ctx: Request) -> MCPError:
        modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        return self.service.as_protocol_error(error, dict(ctx.params or {}), modern=modern)

    async def _on_handshake(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        """Meet the caller, and tell it what the servers behind us say of themselves."""
        if ctx.request_id is None:
            self._on_notification(ctx.method, _connection_of(ctx))
            return await call_next(ctx)
        connection = _connection_of(ctx)
        if connection is not None and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            connection.version = ctx.protocol_version
        is_handshake = ctx.method in ("initialize", "server/discover")
        if not is_handshake:
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:  # which needs none
                self._introduce(ctx)
            return await call_next(ctx)

        result: Any = await call_next(ctx)
        peer = None
        if ctx.method == "initialize" and connection is not None:
            peer = self._open_session(connection, ctx, result["protocolVersion"], ctx.params or {})
        self._introduce(ctx)
        caller = _verified(ctx) or Caller()
        try:
            result = await self._handshake.result(result.get("protocolVersion", ctx.protocol_version), caller)
        except MCPBridgeError as error:
            raise self._as_protocol_error(error, ctx) from None
        if connection is not None and peer is not None and not peer.closed:
            self.notifier.admit(peer, caller)
            connection.version = peer.version
        return cleaned(result)

    def _introduce(self, ctx: Request) -> None:
        if self._sole_caller is not None and self._sole_caller.is_waiting:
            self._sole_caller.introduce(SoleChannel(self.peer_of(ctx), ctx))
        elif self._many_callers is not None and _verified(ctx) is not None:
            self.peer_of(ctx)  # which meets them

    def _on_notification(self, method: str, connection: Connection | None) -> None:
        if method == "notifications/roots/list_changed" and connection is not None and connection.peer is not None:
            connection.peer.roots_version = object()
        if self._sole_caller is None:
            return
        if method == "notifications/initialized":
            self._sole_caller.note_initialized()
        elif method == "notifications/roots/list_changed":
            self._sole_caller.note_roots_changed()

    async def _send_whole(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        try:
            return await call_next(ctx)
        except _Answered as answered:
            result = answered.result
        if not is_plain_json(result, _PLAIN_LEVELS):  # a large result is not copied for nothing
            result = cleaned(result)
        if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return in_envelope(ctx.method, result, {types.SERVER_INFO_META_KEY: self.server_info_stamp})
        return result

    def _open_session(self, connection: Connection, ctx: Request, version: str, hello: Mapping[str, Any]) -> Peer:
        """`hello` holds the params of `initialize`."""
        if connection.peer is not None:  # it has begun again
            self._forget(connection.peer)
        caller, declared = Caller(client=_name_in(hello.get("clientInfo"))), hello.get("capabilities", {})
        connection.peer = Peer(ctx.session, connection, version, caller, declared, "debug", self.service.sessions.of)
        connection.peer.roots_version = object()
        connection.on_end.callback(self._forget, connection.peer)
        return connection.peer

    def peer_of(self, ctx: Request) -> Peer:
        """Whose request the SDK has brought."""
        connection, verified = _connection_of(ctx), _verified(ctx)
        headers = getattr(ctx.request, "headers", None) or (connection.headers if connection else {})
        if connection is None or ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return self.peer_for(connection, (ctx.params or {}).get("_meta") or {}, verified, headers)
        if connection.peer is None:  # the SDK lets a caller in on `initialized` alone
            peer = self._open_session(connection, ctx, ctx.protocol_version, {})
            self.notifier.admit(peer, verified or Caller())
            if self._sole_caller is not None:
                self._sole_caller.stop_waiting()
        return self.peer_for(connection, None, verified, headers)

    def peer_for(
        self, connection: Connection | None, envelope: Json | None, verified: Caller | None, headers: Mapping[str, str]
    ) -> Peer:
        """Whose a request is, on either path.

        Args:
            envelope: Its `_meta`, or None before 2026-07-28, when the connection's handshake has told the same.
            verified: The caller that authorization has found for this very request.
        """
        if envelope is None:
            assert connection is not None and connection.peer is not None
            peer = connection.peer
            if verified is not peer.verified:  # a refreshed token may allow other things
                peer.caller, peer.verified = replace(verified or _UNVERIFIED, client=peer.caller.client), verified
                self._meet(peer)
            peer.headers = headers
            return peer
        declared, level = envelope.get(types.CLIENT_CAPABILITIES_META_KEY), envelope.get(types.LOG_LEVEL_META_KEY)
        peer = Peer(
            None,
            connection or object(),
            envelope[types.PROTOCOL_VERSION_META_KEY],
            replace(verified or _UNVERIFIED, client=_name_in(envelope.get(types.CLIENT_INFO_META_KEY))),
            declared if isinstance(declared, dict) else {},
            level if level in LOG_LEVELS else None,
            self.service.sessions.of,
            verified,
            headers,
            is_connected=connection is not None,
        )
        self._meet(peer)
        return peer

    def _meet(self, peer: Peer) -> None:
        if peer.verified is not None and self._many_callers is not None:
            self._many_callers.meet(peer.verified, peer.capabilities, peer.extensions)

    def _forget(self, peer: Peer) -> None:
        peer.closed = True
        self.service.sessions.end(peer)
        self.notifier.dismiss(peer)
        while peer.subscriptions:
            peer.subscriptions.popitem()[1]()

    def input_schema(self, name: str) -> Json | None:
        tool = self.service.invoker.find(name, _UNVERIFIED)
        return None if tool is None else tool.parameters

    async def _run(self, handler: Handler, ctx: Request, _: Any) -> Json:
        channel = SessionChannel(self.peer_of(ctx), ctx)
        try:
            result = await self.service.run(handler, ctx.request_id, dict(ctx.params or {}), channel)
            await channel.flush()
        finally:
            channel.end()
        return result

    async def _about_tasks(self, ctx: Request, _: Any) -> Json:
        channel = SessionChannel(self.peer_of(ctx), ctx)
        try:
            return await self._task_methods.answer(ctx.method, dict(ctx.params or {}), channel)
        finally:
            channel.end()

    async def _list(self, ctx: Request, _: Any) -> Json:
        return (await self.listing(ctx.method, self.peer_of(ctx))).result

    async def listing(self, method: str, peer: Peer) -> Listing:
        """Raises only MCPError."""
        try:
            listing = await self._listings.of(method, peer.version, peer.caller, peer.declared)
        except MCPBridgeError as error:
            raise self.service.as_protocol_error(error, {}, modern=peer.modern) from None
        if listing.made_here:
            require_valid(method, peer.version, listing.made_here)
            listing.made_here = {}
        return listing

    async def _follow(self, uri: str, peer: Peer) -> Callable[[], None]:
        await self.service.started.wait()
        resource, _ = await self.service.resource_at(uri, peer.caller)
        return await resource.follow(uri)

    async def _subscribe(self, ctx: Request, params: types.SubscribeRequestParams) -> Json:
        peer = self.peer_of(ctx)
        if len(peer.subscriptions) >= _MOST_SUBSCRIPTIONS:
            raise MCPError(types.INVALID_PARAMS, f"A session may have at most {_MOST_SUBSCRIPTIONS} subscriptions.")
        stop = await self._follow(params.uri, peer)
        if peer.closed or peer.subscriptions.setdefault(params.uri, stop) is not stop:
            stop()
        return {}

    async def _unsubscribe(self, ctx: Request, params: types.UnsubscribeRequestParams) -> Json:
        self.peer_of(ctx).subscriptions.pop(params.uri, lambda: None)()
        return {}

    async def _serve_listen(self, ctx: Request, params: types.SubscriptionsListenRequestParams) -> Any:
        if self.listen_streams >= self.service.limits.max_sessions:
            raise MCPError(types.INTERNAL_ERROR, self.service.limits.refusal("max_sessions"))
        peer, followed = self.peer_of(ctx), []
        if (ctx.params or {})["notifications"].get("taskIds"):  # the acknowledgement says that none is followed
            require_extension(peer, "taskIds")
        self.listen_streams += 1
        try:
            with ExitStack() as stops:
                for uri in (params.notifications.resource_subscriptions or [])[:_MOST_SUBSCRIPTIONS]:
                    try:
                        stops.callback(await self._follow(uri, peer))
                    except ResourceNotFoundError:
                        continue  # the acknowledgement says which were taken
                    followed.append(uri)
                params.notifications.resource_subscriptions = followed
                listen = ListenHandler(stops.enter_context(self.notifier.for_caller(peer.caller)))
                self._listening.add(listen)
                stops.callback(self._listening.discard, listen)
                return await listen(ctx, params)
        finally:
            self.listen_streams -= 1

    async def _set_level(self, ctx: Request, params: types.SetLevelRequestParams) -> Json:
        self.peer_of(ctx).log_level = params.level
        if self._sole_caller is not None:
            self._sole_caller.note_log_level(params.level)
        return {}


def _connection_of(ctx: Request) -> Connection | None:
    return ctx.lifespan_context if isinstance(ctx.lifespan_context, Connection) else None


def _verified(ctx: Request) -> Caller | None:
    if ctx.request is not None:
        return ctx.request.scope.get(CALLER)  # type: ignore[no-any-return]
    connection = _connection_of(ctx)
    return None if connection is None else connection.verified


def _name_in(client_info: Any) -> str | None:
    name = client_info.get("name") if isinstance(client_info, dict) else None
    return name if isinstance(name, str) else None
