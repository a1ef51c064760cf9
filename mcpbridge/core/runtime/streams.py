"""The process's own standard streams."""

import atexit
import io
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcpbridge.core.runtime.output.relay import Relay

_PATIENCE_SECONDS = 1.0
_MOST_SECONDS_AT_EXIT = 5.0
_relays: dict[int, Relay] = {}
_worded: Callable[[str], str] = str


def use_utf8_streams() -> None:
    """Print UTF-8. On Windows a pipe or a file otherwise gets the code page, which lacks most characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a program may have put its own object there
            with suppress(OSError):  # last of all it asks for its position, which a file that became a pipe has lost
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def never_wait_for_readers(*, stdout_is_stderr: bool = False) -> None:
    """From now on, what Python prints or logs to a full pipe waits in memory, and past a limit is dropped.

    The stream objects stay the same, since handlers and libraries hold them. So do the descriptors: behind a pipe of
    our own, native code that prints while it holds the GIL would wait for ever, and a crash's last words be lost.
    """
    for descriptor, stream in ((2, sys.__stderr__), (1, sys.__stdout__)):
        with suppress(OSError, ValueError, AttributeError):  # it may be closed, or None
            if descriptor in _relays or stream is None or stream.isatty():
                continue
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                continue
            is_stderr = stdout_is_stderr or (status.st_ino and os.path.samestat(status, os.fstat(2)))
            relay = (_relays.get(2) if is_stderr else None) or Relay(descriptor, _notice)
            lowest: Any = getattr(stream.buffer, "raw", stream.buffer)  # `python -u` has no buffer in between
            lowest.write = relay.write
            _relays[descriptor] = relay


def stderr_relay() -> Relay | None:
    """What stands behind `sys.stderr`, if anything of ours does."""
    return _relays.get(2) if sys.stderr is sys.__stderr__ else None


def word_notices(worded: Callable[[str], str]) -> None:
    """Have the line that tells of dropped ones look like the rest of the log."""
    global _worded
    _worded = worded


def _notice(count: int) -> bytes:
    return _worded(f"mcpbridge dropped {count} lines here, because nothing was reading them.").encode() + b"\n"


@atexit.register
def flush_streams() -> None:
    """Before an exit, give a reader that is still reading the last lines."""
    for relay in set(_relays.values()):
        relay.close(_PATIENCE_SECONDS, _MOST_SECONDS_AT_EXIT)


def exit_now(code: int) -> None:
    """End the process without waiting for its threads."""
    flush_streams()
    os._exit(code)
