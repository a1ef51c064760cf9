"""The HTTP client under the SDK's two transports.

Neither a request's params nor its answer pass through the SDK's models. The SDK is given a request's id and method,
and this client puts the whole message in their place. It reads every answer itself, and leaves the SDK a receipt.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Self, TypeVar

import anyio
import httpx2

from mcpbridge.client.credentials import CallerCredentials
from mcpbridge.client.proxies import VIA_PROXY
from mcpbridge.client.transports.errors import BadAnswer, HttpRefusal, HttpStatus
from mcpbridge.client.transports.events import EventFilter, receipt
from mcpbridge.client.transports.reader import NOT_A_MESSAGE, MessageReader, RequestId, excerpt, parse_messages
from mcpbridge.core.text import printable, shorten
from mcpbridge.protocol.framing import over_limit

T = TypeVar("T")
LatestCredentials = Callable[[], CallerCredentials | None]
_EVENT_STREAM = "text/event-stream"
_STREAM_END_SECONDS = 0.1


class PostedRequest:
    """One request, on its way to the server or waiting for its answer."""

    def __init__(self, request_id: RequestId, body: bytes) -> None:
        self.id, self.body = request_id, body
        self.accepted = False
        """Whether the server took it. A later failure to connect is then of the try to resume its answer."""
        self._cancelled = False
        self._scope: anyio.CancelScope | None = None

    def cancel(self) -> None:
        """Hang up. Before 2026-07-28 the SDK keeps the POST open, and a server need never answer it."""
        self._cancelled = True
        if self._scope is not None:
            self._scope.cancel()

    async def unless_cancelled(self, step: Callable[[], Awaitable[T]]) -> T:
        if not self._cancelled:
            with anyio.CancelScope() as self._scope:
                return await step()
        raise _Cancelled("The request was cancelled.")


class _Cancelled(httpx2.ReadError):
    pass


# The SDK sends a message in its sender's context.
posted_request: ContextVar[PostedRequest | None] = ContextVar("posted_request", default=None)


def status_of(response: httpx2.Response, *, had_session: bool = False) -> HttpStatus:
    retry_after = printable(shorten(response.headers.get("retry-after", "").strip(), 64))
    return HttpStatus(response.status_code, retry_after or None, had_session, response.extensions.get(VIA_PROXY))


class StreamableClient(httpx2.AsyncClient):
    def __init__(self, reader: MessageReader, *, credentials: LatestCredentials, **options: Any) -> None:
        super().__init__(**options)
        self._reader, self._credentials = reader, credentials

    def build_request(self, *arguments: Any, **options: Any) -> httpx2.Request:
        posted = posted_request.get()
        if posted is not None and options.get("json") is not None:
            headers = httpx2.Headers(options.get("headers"))
            headers["content-type"] = "application/json"
            options |= {"json": None, "content": posted.body, "headers": headers}
        request = super().build_request(*arguments, **options)
        credentials = self._credentials()
        if credentials is not None:
            request.headers.update(credentials.headers)
            request.extensions["mcpbridge.credentials"] = credentials  # which keeps them masked until it is answered
        return request

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        send, posted = super().send, posted_request.get()
        if posted is None:
            response = await send(request, **options)
        else:
            response = await posted.unless_cancelled(lambda: send(request, **options))
        if response.has_redirect_location:
            return response
        if posted is not None and response.is_success:
            posted.accepted = True
        if response.is_success and response.headers.get("content-type", "").lower().startswith(_EVENT_STREAM):
            return _with_body(response, _Events(response, posted, self._reader), _EVENT_STREAM)
        if posted is not None and request.method == "POST":
            return self._answer_to(posted, response)
        return response

    def _answer_to(self, posted: PostedRequest, response: httpx2.Response) -> httpx2.Response:
        had_session = "mcp-session-id" in response.request.headers
        answer = _Answer(response, posted, self._reader, had_session=had_session, is_required=True)
        return _with_body(response, answer, "application/json")


class SseClient(StreamableClient):
    """After one failed POST the SDK sends no more, while the stream of answers stays open and calls wait on it.

    So it hears only of a failure that ends the session, and `on_lost` hears first.
    """

    def __init__(self, reader: MessageReader, on_lost: Callable[[Exception], None], **options: Any) -> None:
        super().__init__(reader, **options)
        self._on_lost = on_lost

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
            try:
                await response.aread()
            finally:
                await response.aclose()
        except _Cancelled:
            return httpx2.Response(202, request=request)
        except httpx2.RequestError as error:
            self._on_lost(error)
            raise
        if not response.is_success and response.next_request is None:
            self._on_lost(HttpRefusal(status_of(response)))
        return response

    def _answer_to(self, posted: PostedRequest, response: httpx2.Response) -> httpx2.Response:
        answer = _Answer(response, posted, self._reader, had_session=True, is_required=False)
        return httpx2.Response(202, stream=answer, request=response.request)


def _with_body(response: httpx2.Response, body: httpx2.AsyncByteStream, kind: str) -> httpx2.Response:
    headers = response.headers.copy()
    headers["content-type"] = kind
    headers.pop("content-encoding", None)
    return httpx2.Response(response.status_code, headers=headers, stream=body, request=response.request)


class _Body(httpx2.AsyncByteStream):
    """Reads a response unpacked, so that the limit counts what it takes in memory."""

    def __init__(self, response: httpx2.Response, posted: PostedRequest | None) -> None:
        self._response, self._posted = response, posted
        self._chunks = response.aiter_bytes()
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        raise NotImplementedError

    async def _next_chunk(self) -> bytes | None:
        if self._posted is None:
            return await anext(self._chunks, None)
        return await self._posted.unless_cancelled(lambda: anext(self._chunks, None))

    async def aclose(self) -> None:
        await self._chunks.aclose()
        await self._response.aclose()


class _Events(_Body):
    def __init__(self, response: httpx2.Response, posted: PostedRequest | None, reader: MessageReader) -> None:
        super().__init__(response, posted)
        self._filter = EventFilter(reader, posted.id if posted else None)

    async def __anext__(self) -> bytes:
        if self._ended:
            raise StopAsyncIteration
        chunk = await self._next_chunk()
        if chunk is not None:
            return self._filter.feed(chunk)
        self._ended = True
        return self._filter.finish()

    async def aclose(self) -> None:
        """A stream ends just after its answer. Hanging up before that would cost each call a new connection."""
        try:
            if self._filter.is_answered:
                with anyio.move_on_after(_STREAM_END_SECONDS), suppress(httpx2.HTTPError):
                    async for _ in self._chunks:
                        pass
        finally:
            await super().aclose()


class _Answer(_Body):
    """The body of a request's POST, whatever type it claims. On SSE, a success need not hold the answer."""

    def __init__(
        self,
        response: httpx2.Response,
        posted: PostedRequest,
        reader: MessageReader,
        *,
        had_session: bool,
        is_required: bool,
    ) -> None:
        super().__init__(response, posted)
        self._id, self._reader = posted.id, reader
        self._had_session, self._is_required = had_session, is_required

    async def __anext__(self) -> bytes:
        if self._ended:
            raise StopAsyncIteration
        self._ended = True
        body = await self._read()
        if self._response.is_error:
            self._reader.fail(self._id, self._refusal(body or b""))
        elif body is None:
            self._reader.fail(self._id, BadAnswer(over_limit(self._reader.limit)))
        elif self._is_required and self._id not in self._reader.read(body, self._id):
            self._reader.fail(self._id, BadAnswer(f"{NOT_A_MESSAGE} It sent: {excerpt(body) or 'nothing'}"))
        return receipt(self._id)

    async def _read(self) -> bytes | None:
        """None if it is past the limit."""
        chunks, size = [], 0
        while (chunk := await self._next_chunk()) is not None:
            size += len(chunk)
            if size > self._reader.limit:
                return None
            chunks.append(chunk)
        return b"".join(chunks)

    def _refusal(self, body: bytes) -> HttpRefusal:
        status = status_of(self._response, had_session=self._had_session)
        for message in parse_messages(body)[0]:
            if "error" in message:
                return HttpRefusal(status, message)
        is_page = "html" in self._response.headers.get("content-type", "")
        return HttpRefusal(status, text="" if is_page else excerpt(body))
