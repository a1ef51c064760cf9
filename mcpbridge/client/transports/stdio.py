"""The stdio transport: messages as lines, to and from a child process."""

import asyncio
import json
from collections.abc import Callable

from mcp_types import PARSE_ERROR

from mcpbridge.client.endpoints import StdioServerInfo
from mcpbridge.client.transports.process import ChildProcess, logger, readable
from mcpbridge.protocol.framing import (
    END_BYTES,
    Inbox,
    Outbox,
    error_message,
    line_of,
    over_limit,
    salvage_id,
    typed_message,
)


class StdioTransport:
    """Raises ConfigError if the program cannot be started."""

    def __init__(self, endpoint: StdioServerInfo, name: str, limit: int, on_lost: Callable[[], None]) -> None:
        self._name, self._limit, self._on_lost = name, limit, on_lost
        self._loop = asyncio.get_running_loop()
        self.noise: str | None = None
        """The first line on stdout that was no protocol message."""
        self.inbox = Inbox()
        self.outbox = Outbox(lambda message: self._child.write(line_of(message)))
        self._child = ChildProcess(endpoint, name, limit, self._on_stdout, self._on_too_long, self._lose)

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

    def _lose(self) -> None:
        self._on_lost()
        self.inbox.end()

    def _on_stdout(self, line: bytes) -> None:
        try:
            self.inbox.put(typed_message(json.loads(line.decode("utf-8-sig", "replace"))))
        except (ValueError, RecursionError):
            if not self._fail_request(line, "its answer is not a valid JSON-RPC message."):
                self.noise = self.noise or readable(line)
                logger.debug("[%s] stdout: %s", self._name, readable(line))

    def _on_too_long(self, ends: bytes) -> None:
        reason = over_limit(self._limit)
        if not self._fail_request(ends, reason):
            logger.warning("[%s] %s", self._name, reason)

    def _fail_request(self, line: bytes, reason: str) -> bool:
        request_id = salvage_id(line)
        ends = line[:END_BYTES] + line[-END_BYTES:]
        if request_id is None or b'"jsonrpc"' not in ends or b'"method"' in ends:
            return False
        # Not at once: a line that was cut off by the end of output is a lost connection, and the inbox then ends first.
        self._loop.call_soon(self.inbox.put, typed_message(error_message(request_id, PARSE_ERROR, reason)))
        return True
