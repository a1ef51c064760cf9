"""A batch over HTTP: each message is served as if it had been posted alone."""

import asyncio
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.protocol.framing import dumps
from mcpbridge.server.http import reply


async def serve_batch(app: ASGIApp, messages: list[Any], scope: Scope, receive: Receive, send: Send) -> None:
    """The answers share one event stream, so that progress and input requests still get through."""
    response = _SharedResponse(send)
    gone = asyncio.create_task(_disconnection(receive))
    try:
        await gather([_serve_one(app, dumps(message), scope, gone, response) for message in messages])
    finally:
        gone.cancel()
    await response.end(scope, receive)


async def _disconnection(receive: Receive) -> Message:
    while (event := await receive())["type"] != "http.disconnect":
        pass
    return event


async def _serve_one(
    app: ASGIApp, body: bytes, scope: Scope, gone: "asyncio.Task[Message]", response: "_SharedResponse"
) -> None:
    unread, parts = [body], []
    start: Message = {"status": 202, "headers": []}

    async def receive() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await asyncio.shield(gone)

    async def send(event: Message) -> None:
        if event["type"] == "http.response.start":
            start.update(event)
        elif dict(start["headers"]).get(b"content-type", b"").startswith(b"text/event-stream"):
            await response.stream(event.get("body", b""))
        else:
            parts.append(event.get("body", b""))

    headers = [header for header in scope["headers"] if header[0] != b"content-length"]
    await app({**scope, "headers": headers}, receive, send)
    if start["status"] >= 400:
        response.refusals.append((start["status"], b"".join(parts)))
    elif start["status"] == 200 and parts:
        await response.stream(reply.event(b"".join(parts)))


class _SharedResponse:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._turn = asyncio.Lock()
        self._started = False
        self.refusals: list[tuple[int, bytes]] = []

    async def stream(self, events: bytes) -> None:
        async with self._turn:
            if not self._started:
                self._started = True
                await self._send({"type": "http.response.start", "status": 200, "headers": reply.EVENT_STREAM})
            await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def end(self, scope: Scope, receive: Receive) -> None:
        if self._started:
            events = b"".join(reply.event(body) for _, body in self.refusals)
            await self._send({"type": "http.response.body", "body": events})
        elif self.refusals:  # as for a session that is gone
            status, body = self.refusals[0]
            await Response(body, status, media_type="application/json")(scope, receive, self._send)
        else:
            await Response(status_code=202)(scope, receive, self._send)
