"""Listening on a port."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.system import REUSE_ADDRESS
from mcpbridge.server.http.connections import HttpConnection

_KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep theirs, so that we never close one under a request


def bind(host: str, port: int) -> socket.socket:
    """Take the port without listening yet, so that a clash shows before any tool warms up."""
    listener = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, REUSE_ADDRESS)
        listener.bind(address)
    except (OSError, OverflowError, UnicodeError) as error:
        if listener is not None:
            listener.close()
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ConfigError(
                f"Port {port} on {host} is in use. Stop what uses it, or pick another with --port."
            ) from None
        reason = getattr(error, "strerror", error)
        raise ConfigError(f"Cannot listen on {host}, port {port}: {reason}. Check --host and --port.") from None
    return listener


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # ours: uvicorn's would cut event streams before the calls on them have ended


@asynccontextmanager
async def listening(app: ASGIApp, listener: socket.socket, seconds_left: Callable[[], float]) -> AsyncIterator[None]:
    """`seconds_left` is asked at the end, for how long slow callers may go on reading their answers."""
    config = uvicorn.Config(
        app,
        http=HttpConnection,
        lifespan="off",
        ws="none",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    server = _Uvicorn(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        while not server.started and not serving.done():
            await asyncio.sleep(0.002)
        if serving.done():
            serving.result()
        yield
        config.timeout_graceful_shutdown = max(1, round(seconds_left()))
    finally:
        server.should_exit = True
        await asyncio.wait([serving])
