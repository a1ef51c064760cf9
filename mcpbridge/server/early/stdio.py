"""Reading stdin and answering on stdout until the SDK can take over.

The SDK is imported on the loop, in steps, when a message needs it or the caller falls silent. On a thread it would
slow every answer, race with the imports of the user's code, and still be running when the process exits.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from pydantic_core import from_json

from mcpbridge.protocol import sdk
from mcpbridge.protocol.framing import dumps
from mcpbridge.protocol.pipes import LineReader, Writer
from mcpbridge.server.audience import StdioAudience
from mcpbridge.server.discovery.handshake import Handshake
from mcpbridge.server.early.answers import EarlyAnswers
from mcpbridge.server.main_loop import not_stuck
from mcpbridge.server.service import Service

_STEPS = ("mcp_types", "mcp_types.methods", "httpx2", "mcp", "mcpbridge.server.stdio")
_MOST_MESSAGES = 32
LAST_ANSWERS_WAIT = 1.0
# Silence is counted in ticks of the loop, so that a busy machine's pause does not pass for the caller's.
_TICK_SECONDS = 0.01
_SHORT_SILENCE, _LONG_SILENCE = 5, 25


class Line(NamedTuple):
    data: bytes
    is_too_long: bool


class EarlyStdio:
    """Answers in the order of asking. From the first line that it cannot answer, all are kept for the SDK."""

    def __init__(
        self, service: Service, audience: StdioAudience, handshake: Handshake, read_from: int, write_to: int
    ) -> None:
        self._audience = audience
        self.answers = EarlyAnswers(service, audience, handshake)
        self._unanswered: deque[Line] = deque()
        self.ended, self._arrived = asyncio.Event(), asyncio.Event()
        self._needs_sdk = self._is_handed_over = False
        self._silent_ticks = 0
        if os.isatty(read_from):
            audience.stop_waiting()
        limit = service.limits.max_message_bytes
        self.reader = LineReader(read_from, limit, self._keep, lambda ends: self._keep(ends, True), self.ended.set)
        self.writer = Writer(write_to, self.reader.resume, self.ended.set)

    async def serve(self, *, answers_early: bool) -> None:
        """Returns when the SDK has loaded."""
        self._needs_sdk = not answers_early
        answering = asyncio.create_task(self._answer_all())
        try:
            for module in _STEPS:
                await self._wait_for_silence()
                self.writer.flush()
                with not_stuck():
                    import_module(module)
        finally:
            answering.cancel()  # a request that is still waiting is left to the SDK

    def hand_over(self, on_line: Callable[[bytes], None], on_too_long: Callable[[bytes], None]) -> None:
        """Give away the lines that have waited, and all that follow."""
        self._is_handed_over = True
        self.reader.deliver_to(on_line, on_too_long)
        while self._unanswered:
            line = self._unanswered.popleft()
            (on_too_long if line.is_too_long else on_line)(line.data)

    async def finish(self) -> None:
        """After the end of input, wait until all is answered and sent, or else until the SDK has it."""
        while self._unanswered and not self._is_handed_over:
            await asyncio.sleep(_TICK_SECONDS / 2)
        if not self._is_handed_over:
            if not self.answers.to_repeat:
                self._audience.stop_waiting()
            self.writer.flush()
            with suppress(TimeoutError):
                async with asyncio.timeout(LAST_ANSWERS_WAIT):
                    while self.writer.backlog:
                        await asyncio.sleep(_TICK_SECONDS / 2)

    def close(self) -> None:
        """Read no more, and send what can still be sent."""
        self.reader.stop()
        self.writer.flush()
        self.writer.stop()

    def _keep(self, data: bytes, is_too_long: bool = False) -> None:
        self._unanswered.append(Line(data, is_too_long))
        self._arrived.set()

    async def _answer_all(self) -> None:
        with suppress(Exception):  # whatever went wrong goes wrong again with the SDK, which words the error
            for _ in range(_MOST_MESSAGES):
                while not self._unanswered:
                    self._arrived.clear()
                    await self._arrived.wait()
                if self._needs_sdk or self._unanswered[0].is_too_long:
                    break
                self._silent_ticks = 0
                message = from_json(self._unanswered[0].data)
                result = await self.answers.result_for(message)
                if result is not None:
                    self.writer.write(dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}) + b"\n")
                self._unanswered.popleft()
                self._silent_ticks = 0
        self._needs_sdk = True

    async def _wait_for_silence(self) -> None:
        while not self._needs_sdk and not sdk.is_loaded():
            await asyncio.sleep(_TICK_SECONDS)
            self._silent_ticks += 1
            waits_for_a_server = bool(self._unanswered) and self._audience.is_awaited
            is_due = self.answers.has_listed_tools or waits_for_a_server
            if self._silent_ticks >= (_SHORT_SILENCE if is_due else _LONG_SILENCE):
                self._needs_sdk |= waits_for_a_server  # without pauses, in which the request's wait could run out
                return
