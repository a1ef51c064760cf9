"""One connection to a server, from open to lost."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, cast

import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter

from mcpbridge.client.callbacks import Callbacks, tell
from mcpbridge.client.connection.interception import Tap
from mcpbridge.client.connection.server_requests import ServerRequestRouter
from mcpbridge.client.endpoints import HttpServerInfo, ServerInfo, StdioServerInfo
from mcpbridge.client.transports.http import http_streams
from mcpbridge.client.transports.stdio import StdioTransport
from mcpbridge.core.callers import Audience, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.input_requests import Question
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.text import printable, shorten
from mcpbridge.core.version import __version__
from mcpbridge.protocol.framing import MAX_MESSAGE_BYTES

logger = get_logger("mcpbridge.client")
ProtocolMode = Literal["auto", "legacy"]
_RawRequest = types.Request[dict[str, Any], str]
_RAW_RESULT: TypeAdapter[Any] = TypeAdapter(Any)
_MOST_PAGES = 10_000
_LISTS = {"tools/list": "tools", "prompts/list": "prompts", "resources/list": "resources"}
_LISTS["resources/templates/list"] = "resourceTemplates"
KINDS: tuple[Kind, ...] = ("tools", "resources", "prompts")


@dataclass
class Options:
    """All that opening a session takes."""

    endpoint: ServerInfo
    name: str
    timeout: float = 30
    protocol: ProtocolMode = "auto"
    max_message_bytes: int = MAX_MESSAGE_BYTES
    callbacks: Callbacks = field(default_factory=Callbacks)
    audience: Audience | None = None
    """Set when the toolset is served. Callers may then answer the server's input requests."""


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
        self.transport = self.version = ""
        self.modern = False
        self.capabilities: Json = {}
        self.instructions: str | None = None
        self.in_flight = 0
        self._tasks: set[asyncio.Task[Any]] = set()

    def lose(self, reason: str | None = None) -> None:
        self.reason = self.reason or reason
        self.lost.set()

    async def end(self) -> None:
        self.lose()
        if self.process is not None:
            await self.process.end()

    async def why_lost(self) -> str:
        return self.reason or (await self.process.report() if self.process else "the connection closed.")

    @asynccontextmanager
    async def opened(self, *, sse: bool, era: ProtocolMode) -> AsyncIterator[None]:
        """Connect and negotiate. The caller then calls `end`, which must outlive any cancellation of this."""
        options, endpoint = self.options, self.options.endpoint
        async with AsyncExitStack() as stack:
            if isinstance(endpoint, StdioServerInfo):
                self.transport = "stdio"
                self.process = StdioTransport(endpoint, options.name, options.max_message_bytes, self.lose)
                streams = (self.process.inbox, self.process.outbox)
            else:
                assert isinstance(endpoint, HttpServerInfo)
                self.transport = "sse" if sse else "http"
                limit = options.max_message_bytes
                streams = await stack.enter_async_context(
                    http_streams(
                        endpoint,
                        sse=sse,
                        limit=limit,
                        timeout=options.timeout,
                        served=options.audience is not None,
                        on_lost=self.lose,
                    )
                )
            self.turns = ServerRequestRouter(labelled=self.transport == "http", reconnect=self._retire)
            stack.callback(self.turns.abandon_all)
            send_later = None if self.process else lambda item: self.spawn(self._deliver(streams[1], item))
            tap = Tap(streams[0], streams[1], options.name, self.lose, send_later)
            self._client = await stack.enter_async_context(self._make_client(tap, era))
            stack.push_async_callback(self._end_tasks)
            self.version = tap.version = self._client.protocol_version
            self.modern = self.version in MODERN_PROTOCOL_VERSIONS
            self.capabilities = self._client.server_capabilities.model_dump(by_alias=True, exclude_none=True)
            self.instructions = self._client.instructions
            await self._start_listening()
            yield

    async def _deliver(self, stream: Any, item: SessionMessage) -> None:
        """The SDK's HTTP transports send in turn, so one POST that is never answered would stop all later calls."""
        try:
            async with asyncio.timeout(self.options.timeout):
                await stream.send(item)
        except TimeoutError:
            self._retire()

    def _make_client(self, tap: Tap, era: ProtocolMode) -> Client:
        @asynccontextmanager
        async def transport() -> AsyncIterator[Any]:
            yield tap, tap

        def asker(capability: str, method: str) -> Any:
            async def ask(_: object, params: Any = None) -> Any:
                asked = (
                    params.model_dump(by_alias=True, mode="json", exclude_none=True, exclude={"meta"}) if params else {}
                )
                return await self._answer(Question(method, asked))

            return ask if self.options.audience or capability in self.options.callbacks.capabilities else None

        return Client(
            transport(),
            mode=era,
            client_info=types.Implementation(name="mcpbridge", version=__version__),
            elicitation_callback=asker("elicitation", "elicitation/create"),
            sampling_callback=asker("sampling", "sampling/createMessage"),
            list_roots_callback=asker("roots", "roots/list"),
            message_handler=self._on_message,
            validate_tool_results=False,
            cache=None,
        )

    def request(self, method: str, params: Json, on_progress: Any = None) -> Coroutine[Any, Any, Json]:
        request = _RawRequest(method=method, params=params)
        return self._client.session.send_request(request, _RAW_RESULT, progress_callback=on_progress)

    async def list_all(self, method: str) -> list[Json]:
        """Every page of a listing. A kind that the server does not offer is empty."""
        if method != "tools/list" and method.partition("/")[0] not in self.capabilities:
            return []
        items: list[Json] = []
        cursors: dict[str | None, None] = {}
        cursor = None
        while cursor not in cursors:
            if len(cursors) == _MOST_PAGES:
                raise MCPBridgeError(f"its {method} goes on past {_MOST_PAGES} pages.")
            cursors[cursor] = None
            try:
                page = await self._page(method, cursor)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND and (
                    method != "tools/list" or "tools" not in self.capabilities
                ):
                    return items
                raise
            items += page[_LISTS[method]]
            cursor = page.get("nextCursor")
        return items

    async def _page(self, method: str, cursor: str | None) -> Json:
        if method != "tools/list":
            return await self.request(method, {} if cursor is None else {"cursor": cursor})
        # Through the Client, which has to learn which arguments become HTTP headers.
        return (await self._client.list_tools(cursor=cursor)).model_dump(by_alias=True, exclude_none=True)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run something in the background for no longer than this session lasts."""

        def finished(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                logger.debug("[%s] %s", self.options.name, describe(error))

        task = asyncio.create_task(work)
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
        if not self.capabilities.get("resources", {}).get("subscribe"):
            return lambda: None
        if self.modern:
            return (await self._listen(lambda: self._on_updated(uri), resource_subscriptions=[uri])).cancel
        await self.request("resources/subscribe", {"uri": uri})
        return lambda: self.lost.is_set() or self.spawn(self.request("resources/unsubscribe", {"uri": uri}))

    async def _start_listening(self) -> None:
        changing = [kind for kind in KINDS if self.capabilities.get(kind, {}).get("listChanged")]
        if self.modern and changing:
            wanted = {f"{kind}_list_changed": True for kind in changing}
            await self._listen(lambda: [self._on_list_changed(kind) for kind in changing], **wanted)
        elif not self.modern and "logging" in self.capabilities and self.options.callbacks.log_callback:
            self.spawn(self.request("logging/setLevel", {"level": "debug"}))

    async def _listen(self, catch_up: Callable[[], object], **wanted: Any) -> "asyncio.Task[None]":
        """Keep a stream of news open. Nothing is replayed, so `catch_up` runs after each gap."""
        listening = asyncio.Event()

        async def keep_listening() -> None:
            delay = 0.1
            while True:
                with suppress(Exception):
                    async with self._client.listen(**wanted) as events:
                        if listening.is_set():
                            catch_up()
                        listening.set()
                        async for _ in events:  # they reach _on_message too
                            delay = 0.1
                listening.set()
                await asyncio.sleep(delay)
                delay = min(delay * 2, 10)

        task = self.spawn(keep_listening())
        with suppress(TimeoutError):
            await asyncio.wait_for(listening.wait(), 2)
        listening.set()
        return task

    async def _on_message(self, message: Any) -> None:
        match getattr(message, "method", "").split("/"):
            case ["notifications", kind, "list_changed"]:
                self._on_list_changed(cast(Kind, kind))
            case ["notifications", "resources", "updated"]:
                self._on_updated(message.params.uri)
            case ["notifications", "message"]:
                log = message.params
                if callback := self.options.callbacks.log_callback:
                    tell(callback, log.level, log.data)
                if (channel := self.turns.listener()) and channel.log_level:
                    channel.log(log.level, log.data, log.logger)
                elif not callback:
                    logger.info("[%s] %s: %s", self.options.name, log.level, printable(shorten(str(log.data), 1000)))

    async def _answer(self, question: Question) -> Any:
        try:
            reply = await self.turns.ask(question)
            return await self.options.callbacks.answer(question) if reply is None else reply
        except MCPBridgeError as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))
