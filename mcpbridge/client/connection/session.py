"""One connection to a server, from open to lost."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from mcp import MCPError
from mcp.shared import inbound as http_rules
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    CONNECTION_CLOSED,
    METHOD_NOT_FOUND,
    PROTOCOL_VERSION_META_KEY,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcpbridge.client.connection import failures, session_tasks, tracing
from mcpbridge.client.connection.dispatcher import Dispatcher, Headers, OnProgress
from mcpbridge.client.connection.handshake import CLIENT_INFO, negotiate
from mcpbridge.client.connection.inbound import Inbound, capabilities_to_declare
from mcpbridge.client.connection.listings import Listing
from mcpbridge.client.connection.options import Options, ProtocolMode
from mcpbridge.client.connection.results import mend_result
from mcpbridge.client.connection.roots import DeferredRoots
from mcpbridge.client.connection.server_requests import ServerRequestRouter
from mcpbridge.client.connection.subscriptions import ACKNOWLEDGED, Subscriptions
from mcpbridge.client.endpoints import HttpServerInfo, StdioServerInfo
from mcpbridge.client.in_memory import InMemoryServerInfo
from mcpbridge.client.transports.errors import HttpRefusal
from mcpbridge.client.transports.http import HttpTransport
from mcpbridge.client.transports.memory import MemoryTransport
from mcpbridge.client.transports.process import HeadStart
from mcpbridge.client.transports.reader import MessageReader
from mcpbridge.client.transports.stdio import StdioTransport
from mcpbridge.core.callers import Channel, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.secrets.personal import CallerVariables
from mcpbridge.core.text import printable, shorten
from mcpbridge.protocol.tracing import TracerWatch

__all__ = ["KINDS", "Listing", "Options", "ProtocolMode", "Session"]

logger = get_logger("mcpbridge.client")
KINDS: tuple[Kind, ...] = ("tools", "resources", "prompts")
_LIST_CHANGES = {f"notifications/{kind}/list_changed": kind for kind in KINDS}
_MOST_PAGES = 10_000
_EXIT_SECONDS = 3


class InFlight:
    """Counts the `with` blocks that need a session. One that is retired stays open until there are none."""

    def __init__(self) -> None:
        self.count = 0

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *error: object) -> None:
        self.count -= 1


class Session:
    def __init__(
        self,
        options: Options,
        on_list_changed: Callable[["Session", Kind], None],
        on_updated: Callable[[str], None],
        retire: Callable[["Session"], None],
    ) -> None:
        self.options, self._on_updated = options, on_updated
        self._on_list_changed, self._retire = partial(on_list_changed, self), partial(retire, self)
        self.lost = asyncio.Event()
        self.reason: str | None = None
        self.process: StdioTransport | None = None
        self.head_start: HeadStart | None = None
        self._memory: MemoryTransport | None = None
        self.transport = self.version = ""
        self.modern = False
        self.capabilities: Json = {}
        """The server's, as it sent them."""
        self.instructions: str | None = None
        self.variables: CallerVariables | None = None
        """The caller's, as they were when it opened."""
        self.declared: Json = {}
        """Our capabilities, as the server was told them."""
        self._client_info = CLIENT_INFO
        self.in_flight = InFlight()
        self.ended_at_probe = False
        """Whether the server went away in a handshake that began with the probe for 2026-07-28."""
        self.roots = DeferredRoots(self._announce_roots, lambda: self.request("ping", {}))
        self._dispatcher = Dispatcher(self._on_request, self._on_notification, self._cancel_reason)
        self.tasks = session_tasks.SessionTasks(self.request)
        self._subscriptions = Subscriptions(self._open_stream)
        self._mirrored: dict[str, dict[tuple[str, ...], str]] = {}
        """By tool, the arguments that are repeated in HTTP headers."""
        self._listings = 0
        self._tracer = TracerWatch(0) if options.audience is None else TracerWatch()
        self._tasks: set[asyncio.Task[Any]] = set()

    def lose(self, reason: str | None = None) -> None:
        self.reason = self.reason or reason
        self.lost.set()

    async def end(self) -> None:
        self.lose()
        if self.process is not None:
            await self.process.end()
        if self._memory is not None:
            await self._memory.end()

    @property
    def is_over_http(self) -> bool:
        return self.transport in ("http", "sse")

    async def why_lost(self) -> str:
        if self.reason:
            return self.reason
        if self.process is not None:
            return await self.process.report()
        return "the connection closed."

    async def explain(self, error: BaseException) -> str:
        """Why a request failed, as a sentence about "it", the server."""
        if self.lost.is_set() and failures.is_bare_closing(error):
            return await self.why_lost()
        if self.process is not None and failures.announces_exit(error):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.lost.wait(), _EXIT_SECONDS)
            return await self.process.report()  # the cause is on its stderr
        return failures.explain(error)

    @asynccontextmanager
    async def opened(self, *, sse: bool, mode: ProtocolMode, caller: Channel | None) -> AsyncIterator[None]:
        """Connect and negotiate. The owner then calls `end`, which must outlive any cancellation of this.

        Args:
            caller: The audience's one caller, if it has only one.
        """
        options = self.options
        self.variables = options.variables
        self.transport = "sse" if sse else "http"
        if isinstance(options.endpoint, StdioServerInfo):
            self.transport = "stdio"
        elif isinstance(options.endpoint, InMemoryServerInfo):
            self.transport = "memory"
        self.declared = capabilities_to_declare(options, caller)
        if caller is not None and caller.client_info is not None and options.names_caller:
            self._client_info = caller.client_info
        self.router = ServerRequestRouter(
            labelled=self.transport == "http", is_shared=options.caller_name is None, reconnect=self._retire
        )
        self.inbound = Inbound(options, caller, self.router, self.roots, self._is_listing)
        async with AsyncExitStack() as stack:
            await self._connect(stack)
            stack.callback(self.router.abandon_all)
            stack.callback(self._dispatcher.close)
            stack.push_async_callback(self._end_tasks)
            loop = asyncio.get_running_loop()
            if caller is not None and options.audience is not None and options.relay_roots:
                stack.callback(options.audience.on_roots_changed(partial(self._announce_roots_soon, loop)))
            await self._negotiate(mode)
            await self._start_listening()
            if caller is not None and options.audience is not None and not self.modern:
                stack.callback(options.audience.follow_log_level(partial(self._set_log_level_soon, loop)))
            yield

    async def _connect(self, stack: AsyncExitStack) -> None:
        options, endpoint, dispatcher = self.options, self.options.endpoint.bound_to(self.variables), self._dispatcher
        name, limit = options.name, options.max_message_bytes
        if options.caller_name is not None:
            name = f"{name} for {printable(shorten(options.caller_name, 80))}"  # in the log, among others' lines
        if isinstance(endpoint, StdioServerInfo):
            self.process = StdioTransport(
                endpoint, name, limit, dispatcher.receive, dispatcher.fail, self._on_lost, self.head_start
            )
            dispatcher.transport = self.process
            return
        reader = MessageReader(name, limit, dispatcher.receive, dispatcher.fail)
        if isinstance(endpoint, InMemoryServerInfo):
            self._memory = MemoryTransport(endpoint, reader, self._on_lost, lambda: options.audience)
            dispatcher.transport = self._memory
            return
        assert isinstance(endpoint, HttpServerInfo)
        http = dispatcher.transport = HttpTransport(reader, options.timeout, self._on_lost, self._retire)
        served = options.audience is not None
        opened = http.opened(endpoint, lambda: options.credentials, sse=self.transport == "sse", served=served)
        await stack.enter_async_context(opened)

    async def _negotiate(self, mode: ProtocolMode) -> None:
        may_sign_in = self.transport == "http" and getattr(self.options.endpoint, "auth", None) is not None
        try:
            agreement = await negotiate(
                self._dispatcher, mode, self._client_info, self.declared, may_sign_in=may_sign_in
            )
        except MCPError:
            self.ended_at_probe = mode == "auto" and self.lost.is_set() and self._memory is None
            raise
        self.version, self.modern = agreement.version, agreement.version in MODERN_PROTOCOL_VERSIONS
        self.capabilities, self.instructions = agreement.capabilities, agreement.instructions
        self.tasks.agree(self.capabilities, modern=self.modern)

    def _on_lost(self, error: Exception | None = None) -> None:
        self.lose(None if error is None else failures.explain(error))
        self._dispatcher.close()

    async def request(
        self,
        method: str,
        params: Json,
        on_progress: OnProgress | None = None,
        capabilities: Json | None = None,
        call_id: str = "",
    ) -> Json:
        """The server's result as it sent it, mended only where it lacks the shape that `method` promises.

        Args:
            capabilities: What a 2026-07-28 request declares, if not the same as the session.
            call_id: The caller's call that this is for.

        Raises:
            MCPError: The server answered with an error. A subclass is a transport's failure, or a bad answer.
            OAuthError: The request could not be authorized.
        """
        if self.modern:
            params = self._stamped(params, capabilities)
        headers = self._headers(method, params) if self.is_over_http else None
        if tracing.is_traced(self._tracer):
            send = partial(self._dispatcher.request, method, headers=headers, on_progress=on_progress, call_id=call_id)
            result = await tracing.send_traced(method, params, send)
        else:
            result = await self._dispatcher.request(method, params, headers, on_progress, None, call_id)
        return mend_result(method, params, result)

    def _stamped(self, params: Json, capabilities: Json | None = None) -> Json:
        meta = {
            **params.get("_meta", {}),
            PROTOCOL_VERSION_META_KEY: self.version,
            CLIENT_INFO_META_KEY: self._client_info,
            CLIENT_CAPABILITIES_META_KEY: self.declared if capabilities is None else capabilities,
        }
        return {**params, "_meta": meta}

    def _headers(self, method: str, params: Json) -> Headers:
        headers = {http_rules.MCP_PROTOCOL_VERSION_HEADER: self.version}
        if not self.modern:
            return headers
        headers[http_rules.MCP_METHOD_HEADER] = method
        name = params.get(http_rules.NAME_BEARING_METHODS.get(method, "taskId"))
        if isinstance(name, str):
            headers[http_rules.MCP_NAME_HEADER] = http_rules.encode_header_value(name)
            if method == "tools/call" and name in self._mirrored:
                headers |= http_rules.mcp_param_headers(self._mirrored[name], params.get("arguments") or {})
        return headers

    async def list_all(self, method: str) -> Listing:
        """Every page of a listing. A kind that the server does not offer is empty.

        Raises:
            MCPError: As for `request`.
            MCPBridgeError: The pages do not end.
        """
        listing = Listing(method, modern=self.modern)
        is_declared = method.partition("/")[0] in self.capabilities
        if method != "tools/list" and not is_declared:
            return listing
        self._listings += 1
        try:
            await self._read_pages(method, listing)
        except MCPError as error:
            if not _is_unknown_method(error) or (method == "tools/list" and is_declared):
                raise
        finally:
            self._listings -= 1
        if method == "tools/list":
            self.tasks.note_tools(listing)
        if method == "tools/list" and self.modern and self.is_over_http:
            self._mirrored = {tool["name"]: http_rules.x_mcp_header_map(tool["inputSchema"]) for tool in listing}
        return listing

    async def _read_pages(self, method: str, listing: Listing) -> None:
        cursors: set[str] = set()
        params: Json = {}
        while len(cursors) < _MOST_PAGES:
            page = await self.request(method, params, None, self.tasks.for_listing(self.declared))
            listing.add_page(page)
            cursor = page.get("nextCursor")
            if cursor is None or repr(cursor) in cursors:
                return
            cursors.add(repr(cursor))
            params = {"cursor": cursor}
        raise MCPBridgeError(f"its {method} goes on past {_MOST_PAGES} pages.")

    def _is_listing(self) -> bool:
        return self._listings > 0 or not self.version

    def spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run something in the background, as part of no call, for no longer than this session lasts."""

        def finished(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            if error is not None:
                logger.debug("[%s] %s", self.options.name, describe(error))

        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    async def _end_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)

    async def follow(self, uri: str) -> Callable[[], object]:
        """Subscribe to a resource's updates. Returns the way to stop."""

        def unsubscribe() -> None:
            if not self.lost.is_set():
                self.spawn(self.request("resources/unsubscribe", {"uri": uri}))

        if not self.capabilities.get("resources", {}).get("subscribe"):
            return lambda: None
        if self.modern:
            listening = await self._listen({"resourceSubscriptions": [uri]}, lambda: self._on_updated(uri))
            return listening.cancel
        await self.request("resources/subscribe", {"uri": uri})
        return unsubscribe

    async def _start_listening(self) -> None:
        changing = [kind for kind in KINDS if self.capabilities.get(kind, {}).get("listChanged")]

        def catch_up() -> None:
            for kind in changing:
                self._on_list_changed(kind)

        if self.modern and changing:
            await self._listen({f"{kind}ListChanged": True for kind in changing}, catch_up)
        elif not self.modern and "logging" in self.capabilities and self.options.callbacks.log_callback:
            self.spawn(self.request("logging/setLevel", {"level": "debug"}))

    async def _listen(self, wanted: Json, catch_up: Callable[[], object]) -> "asyncio.Task[None]":
        began = asyncio.Event()
        task = self.spawn(self._subscriptions.keep_open(wanted, began, catch_up))
        with suppress(TimeoutError):
            await asyncio.wait_for(began.wait(), 2)
        began.set()
        return task

    async def _open_stream(self, params: Json, request_id: str) -> None:
        method = "subscriptions/listen"
        await self._dispatcher.request(method, self._stamped(params), self._headers(method, params), None, request_id)

    def _set_log_level_soon(self, loop: asyncio.AbstractEventLoop, level: str) -> None:
        if "logging" in self.capabilities and not self.options.callbacks.log_callback:
            loop.call_soon_threadsafe(lambda: self.spawn(self.request("logging/setLevel", {"level": level})))

    def _announce_roots_soon(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.call_soon_threadsafe(self._announce_roots, context=contextvars.Context())

    def _announce_roots(self) -> None:
        if self.version and not self.modern:  # a 2026-07-28 server asks within each call
            self._dispatcher.notify("notifications/roots/list_changed")

    def _cancel_reason(self, call_id: str) -> str | None:
        audience = self.options.audience
        return None if audience is None else audience.cancel_reason(call_id)

    async def _on_request(self, method: str, params: Json) -> Json:
        return await self.inbound.answer(method, params)

    def _on_notification(self, method: str, params: Json) -> None:
        if method in _LIST_CHANGES:
            self._on_list_changed(_LIST_CHANGES[method])
        elif method == "notifications/resources/updated":
            self._on_updated(str(params.get("uri")))
        elif method == "notifications/message":
            self.inbound.log(params)
        elif method in session_tasks.NOTIFICATIONS:
            self.tasks.notify(method, params)
        elif method == ACKNOWLEDGED:
            self._subscriptions.acknowledge(params)
        elif method != "notifications/cancelled":
            self.inbound.pass_on(method, params)
        elif self._subscriptions.is_open(params.get("requestId")):  # how a stream ends on stdio
            self._dispatcher.fail(params["requestId"], MCPError(CONNECTION_CLOSED, "The stream has ended."))


def _is_unknown_method(error: MCPError) -> bool:
    if isinstance(error, HttpRefusal) and not error.is_json_rpc:
        return error.status.code == 404 and not error.status.had_session
    return error.code == METHOD_NOT_FOUND
