"""Stopping ahead of the web server that hosts us.

On a signal, uvicorn has event streams cut under the calls on them, waits for the other streams for ever, and only
then tells the app.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def before_the_host(shut_down: Callable[[], "asyncio.Task[None]"]) -> Iterator[None]:
    """Hold the first SIGTERM or Ctrl-C back from the host's handler until `shut_down` has ended."""
    loop, holding = asyncio.get_running_loop(), True

    def on_signal(number: int, frame: FrameType | None) -> None:
        nonlocal holding
        if holding and loop.is_running():
            holding = False
            loop.call_soon_threadsafe(lambda: shut_down().add_done_callback(lambda _: hosts[number](number, None)))
        else:
            hosts[number](number, frame)

    hosts: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for each in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(each)):
                hosts[each] = handler
                signal.signal(each, on_signal)
    try:
        yield
    finally:
        holding = False
        for number, handler in hosts.items():
            if signal.getsignal(number) is on_signal:
                signal.signal(number, handler)
