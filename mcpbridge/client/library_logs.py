"""What the SDK and httpx2 log about our connections.

They log whole URLs, and the end of a connection as a fault, and no option stops that. So a filter stands on their
loggers while one of our connections is open. It leaves alone the records of the host's own use of them.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import anyio
import httpx2

from mcpbridge.core.errors import describe, root_cause
from mcpbridge.core.redaction import get_logger, redact_record

logger = get_logger("mcpbridge.client")
in_our_connection = ContextVar("in_our_connection", default=False)
_LOGGERS = ("httpx2", "mcp.client.sse", "mcp.client.streamable_http")
_CONNECTION_ENDED = (
    httpx2.TransportError,
    httpx2.HTTPStatusError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
)
_lock = threading.Lock()
_open_connections = 0


@contextmanager
def filtering_library_logs() -> Iterator[None]:
    """For the life of one connection or sign-in, in the task that owns it."""
    _count(+1)
    token = in_our_connection.set(True)
    try:
        yield
    finally:
        in_our_connection.reset(token)
        _count(-1)


def _count(change: int) -> None:
    global _open_connections
    with _lock:
        _open_connections += change
        for library_logger in map(logging.getLogger, _LOGGERS):
            if _open_connections:
                library_logger.addFilter(_filter)
            else:
                library_logger.removeFilter(_filter)


def _filter(record: logging.LogRecord) -> bool:
    if not in_our_connection.get():
        return True
    error = None
    if record.exc_info and record.exc_info[1]:
        error = root_cause(record.exc_info[1])
    if isinstance(error, _CONNECTION_ENDED):  # the errors that we raise tell of it
        logger.debug("%s: %s", record.getMessage(), describe(error))
        return False
    if str(record.msg).startswith("Session termination"):
        logger.debug("%s", record.getMessage())
        return False
    return redact_record(record)
