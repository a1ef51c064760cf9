"""All that differs between POSIX and Windows."""

import os
import select
import shlex
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

if sys.platform == "win32":
    OWN_PROCESS_GROUP: dict[str, Any] = {
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    }

    REUSE_ADDRESS = False  # here it would let two servers take one port
    DESKTOP_PATH = os.environ.get("PATH", "")
    """The PATH of a program that is started from the desktop."""
    HAS_LAUNCHER = True
    """Whether our own command runs as the child of a launcher with the same command line."""

    def split_command(line: str) -> list[str]:
        return shlex.split(line.replace("\\", "\\\\"))  # a backslash is part of a path

    def ending_signals() -> list[signal.Signals]:
        return [signal.SIGTERM]

    def has_hung_up(descriptor: int, seconds: float) -> bool:
        time.sleep(seconds)  # a pipe cannot be watched without reading it
        return False

    def new_event_loop() -> "asyncio.AbstractEventLoop":
        import asyncio

        return asyncio.new_event_loop()

    def after_fork(reset: Callable[[], object]) -> None:
        """Windows has no fork."""

    def make_pollable(descriptor: int) -> bool:
        return False

    def signal_group(leader: int, *, kill: bool) -> None:
        """Windows cannot signal a group; the caller ends the descendants one by one."""

    def group_is_alive(leader: int) -> bool:
        return False

    def redirect(source: int, standard: int) -> None:
        from importlib import import_module

        os.dup2(source, standard)
        # Children inherit the process's standard handles, which dup2 leaves alone.
        import_module("win32api").SetStdHandle(-10 - standard, import_module("msvcrt").get_osfhandle(standard))

else:
    OWN_PROCESS_GROUP: dict[str, Any] = {"start_new_session": True}
    REUSE_ADDRESS = True
    DESKTOP_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
    HAS_LAUNCHER = False

    def split_command(line: str) -> list[str]:
        return shlex.split(line)

    def ending_signals() -> list[signal.Signals]:
        """SIGTERM, and a closed terminal's SIGHUP unless `nohup` has turned it off."""
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        return [signal.SIGTERM, *hang_up]

    def has_hung_up(descriptor: int, seconds: float) -> bool:
        """Wait for the other end of a pipe or socket to close, without reading from it."""
        watcher = select.poll()
        watcher.register(descriptor, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
        return bool(watcher.poll(seconds * 1000))

    def new_event_loop() -> "asyncio.AbstractEventLoop":
        import uvloop

        return uvloop.new_event_loop()

    def after_fork(reset: Callable[[], object]) -> None:
        os.register_at_fork(after_in_child=reset)

    def make_pollable(descriptor: int) -> bool:
        """Whether the loop can now watch it. A terminal is left alone: a non-blocking one would upset the shell."""
        mode = os.fstat(descriptor).st_mode
        if pollable := stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            os.set_blocking(descriptor, False)
        return pollable

    def signal_group(leader: int, *, kill: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL if kill else signal.SIGTERM)

    def group_is_alive(leader: int) -> bool:
        try:
            os.killpg(leader, 0)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def redirect(source: int, standard: int) -> None:
        os.dup2(source, standard)
