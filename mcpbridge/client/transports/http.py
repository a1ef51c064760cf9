"""The two HTTP transports. The SDK keeps the session and sends; our own client and reader take the answers."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp_types import CONNECTION_CLOSED, JSONRPCError, JSONRPCRequest

from mcpbridge.client.endpoints import HttpServerInfo
from mcpbridge.client.http_address import url_and_headers
from mcpbridge.client.library_logs import filtering_library_logs, in_our_connection
from mcpbridge.client.oauth.descriptors import authorization_for, is_oauth_error, mask_token
from mcpbridge.client.proxies import ProxyAwareTransport
from mcpbridge.client.transports.errors import BadAnswer, HttpRefusal, NeverSent
from mcpbridge.client.transports.http_client import (
    LatestCredentials,
    PostedRequest,
    SseClient,
    StreamableClient,
    posted_request,
    status_of,
)
from mcpbridge.client.transports.reader import MessageReader, RequestId
from mcpbridge.core.content import Json
from mcpbridge.protocol.framing import cleaned, dumps, typed_message


class HttpTransport:
    """Streamable HTTP, or SSE.

    Args:
        timeout: Seconds to connect, and for the server to take a cancellation. Each call has its own deadline.
        on_lost: Called when the session can go on no longer, with the error if there is one.
        on_stuck: Called when the server has stopped taking messages.
    """

    def __init__(
        self,
        reader: MessageReader,
        timeout: float,
        on_lost: Callable[[Exception | None], None],
        on_stuck: Callable[[], None],
    ) -> None:
        self._reader, self._timeout = reader, timeout
        self._on_lost, self._on_stuck = on_lost, on_stuck
        self._posted: dict[RequestId, PostedRequest] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._queued: dict[RequestId, asyncio.Task[None]] = {}
        self._outgoing: Any = None

    @asynccontextmanager
    async def opened(
        self, endpoint: HttpServerInfo, credentials: LatestCredentials, *, sse: bool, served: bool
    ) -> AsyncIterator[None]:
        url, headers = url_and_headers(endpoint.resolve())
        auth = authorization_for(endpoint, str(url), headers, served=served)
        options: dict[str, Any] = {
            "headers": headers,
            "auth": auth,
            "credentials": credentials,
            "timeout": httpx2.Timeout(None, connect=self._timeout),
            "transport": ProxyAwareTransport(),
            "event_hooks": {"request": [mask_token] if auth else []},
        }
        async with AsyncExitStack() as stack:
            stack.enter_context(filtering_library_logs())
            if sse:
                factory: Any = lambda **_: SseClient(self._reader, self._on_post_failed, **options)  # noqa: E731
                try:
                    streams = await stack.enter_async_context(sse_client(str(url), httpx_client_factory=factory))
                except httpx2.HTTPStatusError as error:
                    raise HttpRefusal(status_of(error.response)) from None
            else:
                client = await stack.enter_async_context(StreamableClient(self._reader, **options))
                streams = await stack.enter_async_context(
                    streamable_http_client(str(url), http_client=client, keep_open_on_network_error=True)
                )
            incoming, self._outgoing = streams
            stack.callback(self._cancel_tasks)
            self._start(self._take_failures(incoming))
            yield

    def send(self, message: Json, headers: Mapping[str, str] | None = None) -> None:
        """Never waits: the SDK sends in turn, and a frozen server must not hold a caller past its deadline."""
        metadata = ClientMessageMetadata(headers=dict(headers or {}))
        if "method" in message and "id" in message:
            item = SessionMessage(JSONRPCRequest(jsonrpc="2.0", id=message["id"], method=message["method"]), metadata)
            posted = self._posted[message["id"]] = PostedRequest(message["id"], dumps(message))
            task = self._queued[posted.id] = self._start(self._hand_over(item, posted))
            task.add_done_callback(lambda _: self._queued.pop(message["id"]))
            return
        item = SessionMessage(typed_message(cleaned(message)), metadata)
        if message.get("method") == "notifications/cancelled":
            self._hang_up(message["params"]["requestId"])
            self._start(self._hand_over(item, None, self._timeout))
        else:
            self._start(self._hand_over(item, None))

    def forget(self, request_id: RequestId) -> None:
        """Nobody waits for that request any more."""
        self._posted.pop(request_id, None)

    def _hang_up(self, request_id: RequestId) -> None:
        if request_id in self._queued:
            self._queued[request_id].cancel()
        posted = self._posted.get(request_id)
        if posted is not None:
            posted.cancel()

    async def _hand_over(self, item: SessionMessage, posted: PostedRequest | None, limit: float | None = None) -> None:
        in_our_connection.set(True)
        posted_request.set(posted)
        try:
            async with asyncio.timeout(limit):
                await self._outgoing.send(item)
        except TimeoutError:
            self._on_stuck()
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._on_lost(None)

    async def _take_failures(self, incoming: Any) -> None:
        """The server's messages have gone to the reader. What is left are receipts, and the SDK's own errors."""
        with suppress(anyio.ClosedResourceError):
            async for item in incoming:
                message = getattr(item, "message", None)
                if isinstance(message, JSONRPCError) and message.id is not None:
                    cause = getattr(item.metadata, "cause", None)
                    self._reader.fail(message.id, self._failure(message, cause))
        self._on_lost(None)

    def _failure(self, message: JSONRPCError, cause: Exception | None) -> Exception:
        if is_oauth_error(cause):
            return cause
        if message.error.code != CONNECTION_CLOSED:
            return BadAnswer(f"{message.error.message}.")
        return _lost(message.error.message, cause, self._posted.get(message.id or ""))

    def _on_post_failed(self, error: Exception) -> None:
        posted = posted_request.get()
        if posted is not None and isinstance(error, httpx2.RequestError):
            self._reader.fail(posted.id, _lost("HTTP request failed", error, posted))
        self._on_lost(error)

    def _start(self, work: Any) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()


def _lost(message: str, cause: Exception | None, posted: PostedRequest | None) -> ConnectionClosedError:
    kind = ConnectionClosedError
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and posted is not None and not posted.accepted:
        kind = NeverSent
    error = kind(CONNECTION_CLOSED, message)
    error.__cause__ = cause
    return error
