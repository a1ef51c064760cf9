"""The stdio transport: messages as lines, to and from a child process."""

import asyncio
from collections.abc import Callable, Mapping

from mcpbridge.client.endpoints import StdioServerInfo
from mcpbridge.client.transports.process import ChildProcess, HeadStart
from mcpbridge.client.transports.reader import MessageReader, RequestId
from mcpbridge.core.content import Json
from mcpbridge.protocol.framing import dumps


class StdioTransport:
    """Raises ConfigError if the program cannot be started."""

    def __init__(
        self,
        endpoint: StdioServerInfo,
        name: str,
        limit: int,
        deliver: Callable[[Json], None],
        fail: Callable[[RequestId, Exception], None],
        on_lost: Callable[[], None],
        head_start: HeadStart | None = None,
    ) -> None:
        def fail_soon(request_id: RequestId, error: Exception) -> None:
            # Not at once: a line that was cut off by the end of output is a lost connection, which is then told first.
            asyncio.get_running_loop().call_soon(fail, request_id, error)

        self._reader = MessageReader(name, limit, deliver, fail_soon)
        self._child = ChildProcess(endpoint, name, limit, self._on_line, self._on_too_long, on_lost, head_start)

    def send(self, message: Json, headers: Mapping[str, str] | None = None) -> None:
        self._child.write(dumps(message) + b"\n")

    def forget(self, request_id: RequestId) -> None:
        """Nothing is kept for a request."""

    @property
    def noise(self) -> str | None:
        """The first text on stdout that was no protocol message."""
        return self._reader.noise

    @property
    def is_backed_up(self) -> bool:
        return self._child.is_backed_up

    async def report(self) -> str:
        """How the process ended, if it has, and what it last wrote."""
        return await self._child.report() + self.stderr_tail()

    def stderr_tail(self) -> str:
        if self.noise is None:
            return self._child.stderr_tail()
        return f" It wrote to stdout, which is for the protocol alone: {self.noise!r}.{self._child.stderr_tail()}"

    async def end(self) -> None:
        await self._child.end()

    def _on_line(self, line: bytes) -> None:
        self._reader.read(line)

    def _on_too_long(self, ends: bytes) -> None:
        self._reader.refuse_too_long(ends)
