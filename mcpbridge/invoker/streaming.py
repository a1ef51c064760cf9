"""Turning a running batch into a stream of events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any

from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.invoker.messages import Event, ToolChunk, ToolProgress
from mcpbridge.invoker.pausing.channel import BatchChannel

Emit = Callable[[Event], None]


class StreamChannel(BatchChannel):
    wants_progress = True

    def __init__(self, call_id: str, emit: Emit) -> None:
        self._call_id, self._emit = call_id, emit

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._emit(ToolProgress(self._call_id, progress, total, message))

    def chunk(self, value: Any) -> None:
        self._emit(ToolChunk(self._call_id, value))

    def end(self) -> None:
        """Drop what an abandoned thread sends after the call's final message."""
        self._emit = lambda event: None


async def events_of(batch: Callable[[Emit], Coroutine[Any, Any, object]]) -> AsyncGenerator[Event, None]:
    """Run `batch` and yield what it emits, from any thread. Leaving early cancels it."""
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[Event | None] = asyncio.Queue()

    def emit(event: Event | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(queue.put_nowait, event)

    task = asyncio.create_task(batch(emit))
    task.add_done_callback(lambda _: emit(None))
    try:
        while (event := await queue.get()) is not None:
            yield event
        await task
    finally:
        task.cancel()
        await asyncio.wait([task])


def blocking(events: AsyncGenerator[Event, None]) -> Generator[Event, None, None]:
    async def step() -> Event | None:
        return await anext(events, None)

    async def close() -> None:
        with suppress(RuntimeError):  # after Ctrl-C, the cancelled step is closing it already
            await events.aclose()

    try:
        while (event := run_blocking(step())) is not None:
            yield event
    finally:
        run_blocking(close())
