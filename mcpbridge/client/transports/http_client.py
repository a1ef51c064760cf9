"""The HTTP clients under the SDK's two transports. Each sees to a POST that the SDK would leave hanging."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
import httpx2
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCRequest

from mcpbridge.client.transports.event_limit import is_event_stream
from mcpbridge.protocol.framing import Stream, over_limit

T = TypeVar("T")


class TooLarge(httpx2.RequestError):
    def __init__(self, limit: int) -> None:
        super().__init__(over_limit(limit))


class SseClient(httpx2.AsyncClient):
    """After one failed POST the SDK sends no more, while the stream of answers stays open and calls wait on it."""

    def __init__(self, on_failure: Callable[[httpx2.RequestError | int], None], **options: Any) -> None:
        super().__init__(**options)
        self._on_failure = on_failure

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **{**options, "stream": False})
        except httpx2.RequestError as error:
            self._on_failure(error)
            raise
        if response.is_error:
            self._on_failure(response.status_code)
        return response


class _Wait:
    """For the answer to one request."""

    def __init__(self) -> None:
        self._ended = False
        self._scope: anyio.CancelScope | None = None

    def end(self) -> None:
        self._ended = True
        if self._scope is not None:
            self._scope.cancel()

    async def unless_ended(self, step: Callable[[], Awaitable[T]]) -> T:
        if not self._ended:
            with anyio.CancelScope() as self._scope:
                return await step()
        raise httpx2.ReadError("The request was cancelled.")


_wait: ContextVar[_Wait | None] = ContextVar("wait", default=None)  # the SDK sends a message in its sender's context


class Requests(Stream):
    """The write stream for a `StreamableClient`.

    Before 2026-07-28 the SDK keeps a cancelled request's POST open, and a server need never answer it.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._waits: WeakValueDictionary[object, _Wait] = WeakValueDictionary()

    async def send(self, item: SessionMessage, /) -> None:
        message, wait = item.message, None
        if type(message) is JSONRPCRequest:
            wait = self._waits[message.id] = _Wait()
        elif is_cancellation(message) and (cancelled := self._waits.get(message.params["requestId"])):  # type: ignore[union-attr,index]
            cancelled.end()
        token = _wait.set(wait)
        try:
            await self._stream.send(item)
        finally:
            _wait.reset(token)

    async def aclose(self) -> None:
        await self._stream.aclose()


def is_cancellation(message: object) -> bool:
    return getattr(message, "method", None) == "notifications/cancelled"


class StreamableClient(httpx2.AsyncClient):
    """Hangs up on a request that was cancelled, or whose answer is past `limit`."""

    def __init__(self, limit: int, **options: Any) -> None:
        super().__init__(**options)
        self._limit = limit

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        send = super().send
        if (wait := _wait.get()) is None:
            return await send(request, **options)
        response = await wait.unless_ended(lambda: send(request, **options))
        limit = None if is_event_stream(response) else self._limit  # `limit_events` sees to each event
        response.stream = _Body(response.stream, wait, limit)
        return response


class _Body(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, wait: _Wait, limit: int | None) -> None:
        self._stream, self._wait, self._limit = stream, wait, limit
        self._parts: AsyncIterator[bytes] = aiter(stream)
        self._size = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        part = await self._wait.unless_ended(self._parts.__anext__)
        self._size += len(part)
        if self._limit is not None and self._size > self._limit:
            raise TooLarge(self._limit)
        return part

    async def aclose(self) -> None:
        await self._stream.aclose()
