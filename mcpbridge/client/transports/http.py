"""The two HTTP transports, with what the SDK drops: how far a request got, and the status of a refusal."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from http.client import responses
from ssl import SSLContext
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from mcpbridge.client.endpoints import HttpServerInfo
from mcpbridge.client.http_address import url_and_headers
from mcpbridge.client.oauth.descriptors import authorization_for, mask_token
from mcpbridge.client.transports.event_limit import EVENT_OVERHEAD, limit_events
from mcpbridge.client.transports.http_client import Requests, SseClient, StreamableClient
from mcpbridge.core.errors import describe, root_cause
from mcpbridge.core.redaction import get_logger

logger = get_logger("mcpbridge.client")
_CONNECTION_ENDED = (
    httpx2.TransportError,
    httpx2.HTTPStatusError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
)
_ADVICE = {
    401: "Check its token or headers; if it uses OAuth, run `mcpbridge login` with the same target.",
    403: "The credentials lack a permission, or the server refuses this client.",
    404: "Check the URL's path, which often ends in /mcp or /sse.",
    405: "The URL may be for the other transport (Streamable HTTP or SSE).",
}


@dataclass
class Attempt:
    """What HTTP said to the request that the current task sent."""

    status: int | None = None
    had_session: bool = False
    accepted: bool = False
    """Whether the server took the request. A later refusal is then of the try to resume its answer."""

    def __str__(self) -> str:
        return f"it answered HTTP {self.status} {responses.get(self.status or 0, '')}. {self.advice}".strip()

    @property
    def advice(self) -> str:
        return _ADVICE.get(self.status or 0, "")


attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def _is_news(record: logging.LogRecord) -> bool:
    """The SDK logs the end of a connection as a fault. Of our own connections, the errors that we raise tell it."""
    error = record.exc_info and record.exc_info[1] and root_cause(record.exc_info[1])
    ended = isinstance(error, _CONNECTION_ENDED) or str(record.msg).startswith("Session termination")
    if not ended or attempt.get() is None:
        return True
    logger.debug("%s%s", record.getMessage(), f": {describe(error)}" if error else "")
    return False


for _name in ("httpx2", "mcp.client.sse", "mcp.client.streamable_http"):
    logging.getLogger(_name).addFilter(_is_news)
    get_logger(_name)  # they log whole URLs


@asynccontextmanager
async def http_streams(
    endpoint: HttpServerInfo, *, sse: bool, limit: int, timeout: float, served: bool, on_lost: Callable[[str], None]
) -> AsyncIterator[Any]:
    resolved = endpoint.resolve()
    url, headers = url_and_headers(resolved)
    auth = authorization_for(endpoint, str(url), headers, served=served)

    async def note_status(response: httpx2.Response) -> None:
        request, current = response.request, attempt.get() or Attempt()
        if request.url.host != url.host or (request.method != "POST" and not sse):
            return
        current.status = response.status_code if response.is_error else None
        current.had_session = "mcp-session-id" in request.headers
        current.accepted = response.is_success

    def post_failed(cause: httpx2.RequestError | int) -> None:
        on_lost(str(Attempt(cause)) if isinstance(cause, int) else f"the connection broke ({describe(cause)}).")

    options: dict[str, Any] = {
        "headers": headers,
        "auth": auth,
        "timeout": httpx2.Timeout(None, connect=timeout),  # each call has its own deadline
        # Idle connections go before a server's usual 5 s, so that no call is sent on one just as it closes.
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=3),
        "verify": _tls_context(),
        "event_hooks": {
            "request": [mask_token] if auth else [],
            "response": [note_status, partial(limit_events, limit)],
        },
    }
    event_limit = limit + EVENT_OVERHEAD
    if sse:
        factory: Any = lambda **_: SseClient(post_failed, **options)  # noqa: E731
        async with sse_client(str(url), httpx_client_factory=factory, max_sse_event_size=event_limit) as streams:
            yield streams
    else:
        async with (
            StreamableClient(limit, **options) as client,
            streamable_http_client(
                str(url), http_client=client, max_sse_event_size=event_limit, keep_open_on_network_error=True
            ) as (read, write),
        ):
            yield read, Requests(write)


@cache
def _tls_context() -> SSLContext:
    return httpx2.create_ssl_context()
