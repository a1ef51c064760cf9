"""Keeping stdin and stdout for the protocol alone."""

import os
import sys
from contextlib import suppress
from functools import cache

from mcpbridge.core.runtime.streams import never_wait_for_readers, use_utf8_streams
from mcpbridge.core.runtime.system import redirect


@cache
def claim_stdio() -> tuple[int, int]:
    """Private copies of stdin and stdout. From now on this process and its children read nothing and print to stderr.

    It is never undone: text that is still in some library's buffer at exit must not reach the wire either.
    """
    private = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDONLY)
    redirect(null, 0)
    os.close(null)
    redirect(2, 1)
    use_utf8_streams()
    with suppress(AttributeError):  # a program may have put its own object there
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    never_wait_for_readers(stdout_is_stderr=True)
    return private
