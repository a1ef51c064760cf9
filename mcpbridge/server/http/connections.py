"""Uvicorn's connection, less two surprises: a failed upgrade, and a reset when descriptors run out."""

import asyncio
import math
import time
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.system import descriptor_limit
from mcpbridge.server.http.host_check import refusal

logger = get_logger("mcpbridge.server")
_SPARE_DESCRIPTORS = 64  # for those who are connected: the audit file, upstreams' pipes and sockets
_REFUSED_SECONDS = 1.0
_WARN_EVERY_SECONDS = 10.0
_SMALL_BYTES = 65536


class HttpConnection(HttpToolsProtocol):
    """Answers an offer to upgrade in HTTP/1.1, as a server may. Java's client offers h2c with each first request."""

    _warned_at = -math.inf

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.parser = _Parser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = _HeadWithBody(transport, self.loop)  # type: ignore[assignment]
        limit, socket = descriptor_limit(), transport.get_extra_info("socket")
        # The system gives out the lowest free number, so all below this one are taken.
        if limit is not None and socket is not None and socket.fileno() >= limit - min(_SPARE_DESCRIPTORS, limit // 4):
            self._refuse(limit)

    def _refuse(self, limit: int) -> None:
        reason = f"The process is at its limit of {limit} open files, so new connections are refused."
        if time.monotonic() - HttpConnection._warned_at > _WARN_EVERY_SECONDS:
            HttpConnection._warned_at = time.monotonic()
            logger.error("%s Raise the hard limit: `ulimit -Hn`, or LimitNOFILE under systemd.", reason)
        self.app = response = refusal(503, f"{reason} Try again shortly.")
        response.headers["connection"] = "close"
        self.loop.call_later(_REFUSED_SECONDS, self.transport.close)

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def decline_upgrade(self) -> bytes:
        """The parser has skipped the body. Returns the head without the offer, for a new parser to read."""
        method, version = self.parser.get_method(), self.parser.get_http_version()
        if method == b"CONNECT":
            raise httptools.HttpParserError("CONNECT is not served.")
        headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = _Parser(self)
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version.encode(), headers)


class _HeadWithBody:
    """Uvicorn writes a response's head and its body apart. As one packet they cost both ends a system call less."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._head = transport, loop, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
            self._loop.call_soon(self._flush)  # a stream's first event may be long in coming
        elif len(data) < _SMALL_BYTES:
            data, self._head = self._head + data, b""
            self._transport.write(data)
        else:
            self._flush()
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        head, self._head = self._head, b""
        if head and not self.is_closing():
            self._transport.write(head)


class _Parser(httptools.HttpRequestParser):
    def __init__(self, connection: HttpConnection) -> None:
        super().__init__(connection)
        self._connection = connection
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own

    def feed_data(self, data: Any) -> None:
        while True:
            try:
                return httptools.HttpRequestParser.feed_data(self._connection.parser, data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._connection.decline_upgrade() + data[upgrade.args[0] :]
