"""Running a server as a program's main job: signals, and ending even when a tool will not."""

import asyncio
import math
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mcpbridge.core.runtime import system
from mcpbridge.core.runtime.streams import exit_now, never_wait_for_readers

_STUCK_SECONDS = 3.0
_excused_until = 0.0


@contextmanager
def not_stuck() -> Iterator[None]:
    """For work of our own that blocks the loop and is sure to end, however slow the machine."""
    global _excused_until
    _excused_until = math.inf
    try:
        yield
    finally:
        _excused_until = time.monotonic() + 1


def run_main(
    work: Coroutine[Any, Any, None], stop: Callable[[], None], watched_input: int | None, *, is_lean: bool
) -> None:
    """Run `work` on a new loop until it ends.

    Args:
        work: The server. A second signal cancels it, which still closes the tools.
        stop: Called at the first SIGTERM, SIGHUP, Ctrl-C or Ctrl-Break.
        watched_input: The descriptor whose closing must end the process, even if a tool blocks the loop.
        is_lean: Do without uvloop, whose speed costs 2 MB.
    """
    system.raise_descriptor_limit()
    never_wait_for_readers()
    loop = asyncio.new_event_loop() if is_lean else system.new_event_loop(in_background=False)
    main = loop.create_task(work)
    told_to_end = threading.Event()

    def on_signal(*_: object) -> None:
        if told_to_end.is_set():
            loop.call_soon_threadsafe(main.cancel)
        else:
            stop()
        told_to_end.set()

    def end_if_stuck() -> None:
        # An async tool that blocks the loop would keep the end of input, or a signal, from ever being seen.
        while not told_to_end.is_set() and not loop.is_closed():
            if watched_input is None:
                told_to_end.wait(1)
            elif system.has_hung_up(watched_input, 1):
                break
        with suppress(RuntimeError):  # the loop has closed, as it should
            while True:
                alive = threading.Event()
                loop.call_soon_threadsafe(alive.set)
                if not alive.wait(_STUCK_SECONDS) and loop.is_running() and time.monotonic() > _excused_until:
                    _exit_with_children()
                time.sleep(0.2)

    on_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, *system.ending_signals())
    previous = {each: signal.signal(each, on_signal) for each in signals if on_main_thread}
    if on_main_thread:
        threading.Thread(target=end_if_stuck, name="mcpbridge-watchdog", daemon=True).start()
    try:
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(main)
    finally:
        left = asyncio.all_tasks(loop)
        for task in left:
            task.cancel()
        if left:
            loop.run_until_complete(asyncio.wait(left, timeout=1))
        for each, handler in previous.items():
            signal.signal(each, handler)
        loop.close()


def _exit_with_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    exit_now(0)
