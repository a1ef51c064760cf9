"""Refusing requests from web pages and rebound DNS names, which a local server must not trust."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from mcpbridge.core.runtime.addresses import is_loopback
from mcpbridge.core.text import shorten
from mcpbridge.protocol.framing import error_message
from mcpbridge.server.monitoring.strangers import Strangers

_INVALID_REQUEST = -32600


def refusal(status: int, reason: str, request_id: object = None, code: int = _INVALID_REQUEST) -> Response:
    """In JSON-RPC's form, which is the only one that MCP clients show to their users."""
    return JSONResponse(error_message(request_id, code, reason), status)


class HostCheck:
    """Loopback is always allowed. Other hosts and origins are named, perhaps with `*` in them."""

    def __init__(self, hosts: Iterable[str], origins: Iterable[str], strangers: Strangers) -> None:
        self._strangers = strangers
        self._hosts = [host.lower() for host in hosts]
        self._origins = [origin.lower().rstrip("/") for origin in origins]
        self._check = lru_cache(maxsize=256)(self._check_header)

    def check(self, scope: Scope) -> Response | None:
        for name, value in scope["headers"]:
            if (name == b"host" or name == b"origin") and (refused := self._check(name, value)):
                self._strangers.refused(scope, "host", refused[1])
                return refusal(*refused)
        return None

    def allows_origin(self, origin: str) -> bool:
        return self._check(b"origin", origin.encode()) is None

    def _check_header(self, name: bytes, raw: bytes) -> tuple[int, str] | None:
        value = raw.decode("latin-1").lower()
        try:
            url = urlsplit(value if name == b"origin" else f"//{value}")
            host = "" if "@" in url.netloc else url.hostname or ""
        except ValueError:
            host = ""
        if is_loopback(host):
            return None
        if name == b"origin":
            if any(value == allowed or fnmatchcase(value, allowed) for allowed in self._origins):
                return None
            return (
                403,
                f"The Origin {shorten(value)!r} is not allowed. Allow it with --allow-origin (allowed_origins=).",
            )
        if any(value == allowed or fnmatchcase(host, allowed) for allowed in self._hosts):
            return None
        return 421, f"The Host {shorten(value)!r} is not allowed. Allow it with --allow-host (allowed_hosts=)."
