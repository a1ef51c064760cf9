"""The process's own standard streams."""

import io
import sys


def use_utf8_streams() -> None:
    """Print UTF-8. On Windows a pipe or a file otherwise gets the code page, which lacks most characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a program may have put its own object there
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
