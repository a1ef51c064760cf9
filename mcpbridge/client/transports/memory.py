"""The in-memory transport: messages as lines, to and from a server that runs on the same event loop."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping

from mcpbridge.client.in_memory import InMemoryServerInfo
from mcpbridge.client.transports.reader import MessageReader, RequestId
from mcpbridge.core.callers import Audience
from mcpbridge.core.content import Json
from mcpbridge.protocol.framing import END_BYTES, dumps
from mcpbridge.protocol.memory import MemoryLink

_ENDING_SECONDS = 15.0  # longer than a ToolServer gives its lifespan by default


class MemoryTransport:
    """Starts the server. `on_lost` hears of its end, and of the error that ended it."""

    def __init__(
        self,
        endpoint: InMemoryServerInfo,
        reader: MessageReader,
        on_lost: Callable[[Exception | None], None],
        served_to: Callable[[], Audience | None],
    ) -> None:
        self._reader, self._on_lost = reader, on_lost
        self._loop = asyncio.get_running_loop()
        self._link = MemoryLink(self._receive_soon, endpoint.sent_headers(), served_to)
        self._serving = asyncio.create_task(self._serve(endpoint))

    def send(self, message: Json, headers: Mapping[str, str] | None = None) -> None:
        self._link.unread.put_nowait(dumps(message))

    def forget(self, request_id: RequestId) -> None:
        """Nothing is kept for a request."""

    async def end(self) -> None:
        self._link.unread.put_nowait(None)
        try:
            await asyncio.wait([self._serving], timeout=_ENDING_SECONDS)
        finally:
            self._serving.cancel()

    async def _serve(self, endpoint: InMemoryServerInfo) -> None:
        failure = None
        try:
            await endpoint.adapted.serve_in_memory(self._link)
        except Exception as error:
            failure = error
        except SystemExit:  # out of a task, it would stop the program's loop
            failure = RuntimeError("it called sys.exit")
        finally:
            self._loop.call_soon(self._on_lost, failure)  # after its last answers

    def _receive_soon(self, line: bytes) -> None:
        """Not at once, or the client's callbacks would run inside the server's call, and with its context."""
        self._loop.call_soon(self._receive, line, context=contextvars.Context())

    def _receive(self, line: bytes) -> None:
        if len(line) > self._reader.limit:
            self._reader.refuse_too_long(line[:END_BYTES] + line[-END_BYTES:])
        else:
            self._reader.read(line)
