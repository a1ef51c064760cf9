"""JSON-RPC in plain JSON: matching answers to requests, with progress and cancellation in both directions."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import CONNECTION_CLOSED, INTERNAL_ERROR

from mcpbridge.client.transports.reader import AFTER_NOISE, RequestId, as_request_id
from mcpbridge.core.content import Json
from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import get_logger, redact
from mcpbridge.protocol.framing import error_message

logger = get_logger("mcpbridge.client")
Headers = Mapping[str, str]
OnProgress = Callable[[Json], None]
"""Takes the params of a progress notification."""
_NEVER_CANCELLED = ("initialize", "server/discover")


class Transport(Protocol):
    def send(self, message: Json, headers: Headers | None = None) -> None: ...

    def forget(self, request_id: RequestId) -> None: ...


class Dispatcher:
    """Notifications are handled as they arrive, so each is seen before any answer that was sent after it.

    Args:
        on_request: Answers a server's request, or raises `MCPError`.
        on_notification: Takes a method and its params, and must not block.
        cancel_reason: Takes the id of a caller's call.
    """

    transport: Transport

    def __init__(
        self,
        on_request: Callable[[str, Json], Awaitable[Json]],
        on_notification: Callable[[str, Json], None],
        cancel_reason: Callable[[str], str | None],
    ) -> None:
        self._on_request, self._on_notification, self._cancel_reason = on_request, on_notification, cancel_reason
        self._loop = asyncio.get_running_loop()
        self._last_id = 0
        self._pending: dict[RequestId | None, asyncio.Future[Json]] = {}
        self._progress: dict[RequestId | None, OnProgress] = {}
        self._answering: dict[asyncio.Task[None], RequestId | None] = {}
        self._latest_replies: deque[Json] = deque(maxlen=8)
        self._closed = False

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    async def request(
        self,
        method: str,
        params: Json,
        headers: Headers | None = None,
        on_progress: OnProgress | None = None,
        request_id: RequestId | None = None,
        call_id: str = "",
    ) -> Json:
        """The result as the server sent it. If this is cancelled, the server is told why `call_id` was.

        Raises:
            MCPError: The server answered with an error. A subclass is a transport's failure.
            OAuthError: The request could not be authorized.
        """
        if self._closed:
            raise _connection_closed()
        request_id = request_id or self.new_id()
        message: Json = {"jsonrpc": "2.0", "id": request_id, "method": method}
        if on_progress is not None:
            self._progress[request_id] = on_progress
            params = {**params, "_meta": {**params.get("_meta", {}), "progressToken": request_id}}
        if params:
            message["params"] = params
        answer: asyncio.Future[Json] = self._loop.create_future()
        self._pending[request_id] = answer
        try:
            self.transport.send(message, headers)
            return await answer
        except asyncio.CancelledError:
            if method not in _NEVER_CANCELLED:
                reason = self._cancel_reason(call_id) or "caller cancelled"
                self.notify("notifications/cancelled", {"requestId": request_id, "reason": reason})
            raise
        finally:
            del self._pending[request_id]
            self._progress.pop(request_id, None)
            self.transport.forget(request_id)

    def notify(self, method: str, params: Json | None = None, headers: Headers | None = None) -> None:
        message: Json = {"jsonrpc": "2.0", "method": method}
        if params:
            message["params"] = params
        self._send(message, headers)

    def receive(self, message: Json) -> None:
        """Take a message from the reader."""
        if AFTER_NOISE in message and self._quotes_a_reply(message):
            return
        if "method" not in message:
            self._take_answer(message)
        elif message.get("id") is None:
            self._take_notification(message["method"], message["params"])
        elif not self._closed and not self._is_answering(as_request_id(message["id"])):
            task = self._loop.create_task(self._answer(message))
            self._answering[task] = as_request_id(message["id"])
            task.add_done_callback(self._answering.pop)

    def fail(self, request_id: RequestId | None, error: Exception) -> None:
        answer = self._pending.get(request_id)
        if answer is not None and not answer.done():
            answer.set_exception(error)

    def close(self) -> None:
        self._closed = True
        for request_id in self._pending:
            self.fail(request_id, _connection_closed())
        for task in self._answering:
            task.cancel()

    def _send(self, message: Json, headers: Headers | None = None) -> None:
        if not self._closed:
            self.transport.send(message, headers)

    def _is_answering(self, request_id: RequestId | None) -> bool:
        """A server may log a request and then send it. The caller is asked once."""
        return any(each == request_id and not task.done() for task, each in self._answering.items())

    def _quotes_a_reply(self, message: Json) -> bool:
        """A server may log what we answered it, under an id that one of our own requests has too."""
        said = (message.get("id"), message.get("result"))
        return "method" not in message and any(
            said == (as_request_id(reply["id"]), reply.get("result")) for reply in self._latest_replies
        )

    def _take_answer(self, message: Json) -> None:
        answer = self._pending.get(message["id"])
        if answer is None or answer.done():
            return
        if "result" in message:
            answer.set_result(message["result"])
        else:
            error = message["error"]
            answer.set_exception(MCPError(error["code"], redact(error["message"]), error["data"]))

    def _take_notification(self, method: str, params: Json) -> None:
        try:
            if method == "notifications/progress":
                on_progress = self._progress.get(as_request_id(params.get("progressToken")))
                if on_progress is not None:
                    on_progress(params)
                    return
            if method == "notifications/cancelled":
                self._stop_answering(as_request_id(params.get("requestId")))
            self._on_notification(method, params)
        except Exception as error:  # it must not cost the messages that were read with it
            logger.warning("Cannot pass on %r: %s", method, describe(error))

    def _stop_answering(self, request_id: RequestId | None) -> None:
        for task, answered_id in self._answering.items():
            if answered_id == request_id:
                task.cancel()

    async def _answer(self, request: Json) -> None:
        reply: Json
        try:
            result = await self._on_request(request["method"], request["params"])
            reply = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        except MCPError as error:
            reply = error_message(request["id"], error.code, error.message, error.data)
        except Exception as error:
            reply = error_message(request["id"], INTERNAL_ERROR, describe(error))
        self._latest_replies.append(reply)
        try:
            self._send(reply)
        except ValueError as error:
            logger.warning("Cannot answer %r: %s", request["method"], describe(error))


def _connection_closed() -> ConnectionClosedError:
    return ConnectionClosedError(CONNECTION_CLOSED, "Connection closed")
