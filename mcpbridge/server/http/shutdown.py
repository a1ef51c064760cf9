"""Ending requests in good order when the server stops, their token is revoked, or their session ends."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import mcp_types as types
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcpbridge.core.errors import root_cause
from mcpbridge.server.http.host_check import refusal

VERIFIED = "mcpbridge.verified"
"""The key in an ASGI scope under which authorization leaves what it knows of the request's token."""
STOPPING = "The server is shutting down. The request did not run."
_POLL_SECONDS = 0.005
_QUIET_POLLS = 10  # an answer takes several turns of the loop to get through the SDK's streams
_LAST_ANSWERS_SECONDS = 1.0
_SESSION_ENDED = (anyio.BrokenResourceError, anyio.ClosedResourceError)


@contextmanager
def quiet_session_ends() -> Iterator[None]:
    """A caller may end a session while a message is on its way in. The SDK logs that as a fault."""

    def is_a_fault(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return error is None or not isinstance(root_cause(error), _SESSION_ENDED)

    logger = logging.getLogger("mcp.server.streamable_http")
    logger.addFilter(is_a_fault)
    try:
        yield
    finally:
        logger.removeFilter(is_a_fault)


class OpenRequests:
    def __init__(self) -> None:
        self._open: dict[anyio.CancelScope, Scope] = {}
        self._sending = self._quiet_polls = 0
        self._ended = False

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        if self._ended:  # the port stays open while the tools close
            await refusal(503, STOPPING)(scope, receive, send)
            return
        last: Message | None = None

        async def watched_send(event: Message) -> None:
            nonlocal last
            self._sending += 1
            try:
                await send(event)
                last = event
            finally:
                self._sending -= 1
                self._quiet_polls = 0

        with anyio.CancelScope() as request:
            self._open[request] = scope
            try:
                await app(scope, receive, watched_send)
            except ClientDisconnect:  # nobody receives this, but an outer app may insist on a response
                await Response(status_code=400)(scope, receive, send)
            except _SESSION_ENDED:
                pass
            finally:
                del self._open[request]
        if last is None and request.cancel_called and not self._ended:  # not 401, after which a client sends it again
            reason = "The caller's access was revoked before the request ended. It may have partly run."
            await refusal(403, reason)(scope, receive, send)
        elif last is None:  # not 503, which tells a balancer that the request may be sent again
            cause = "The server shut down" if request.cancel_called else "The session or connection closed"
            reason = f"{cause} before the request ended. It may have partly run."
            await refusal(500, reason, code=types.INTERNAL_ERROR)(scope, receive, send)
        elif last["type"] == "http.response.start" or last.get("more_body"):
            await send({"type": "http.response.body", "body": b""})

    async def flush(self, deadline: float) -> None:
        """Wait for the answers that are on their way out, until `deadline` on the monotonic clock."""
        deadline = max(deadline, time.monotonic() + _POLL_SECONDS * _QUIET_POLLS)
        self._quiet_polls = 0
        while (self._sending or self._quiet_polls < _QUIET_POLLS) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            self._quiet_polls += 1

    async def end(self) -> None:
        self._ended = True
        await self.end_where(lambda verified: True)

    async def end_where(self, is_to_end: Callable[[Any], bool]) -> None:
        """Cancel the requests that it is true of, given each one's `VERIFIED`, and wait a moment for their end."""
        ending = [request for request, scope in self._open.items() if is_to_end(scope.get(VERIFIED))]
        for request in ending:
            request.cancel()
        deadline = time.monotonic() + _LAST_ANSWERS_SECONDS
        while not self._open.keys().isdisjoint(ending) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
