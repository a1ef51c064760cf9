"""What the SDK requires of a POST's headers, for the fast path to require the same."""

from functools import lru_cache
from typing import NamedTuple

from mcp.server.streamable_http import check_accept_headers
from mcp.shared.inbound import decode_header_value, validate_mcp_param_headers, x_mcp_header_map
from mcp_types import PROTOCOL_VERSION_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Scope

from mcpbridge.core.content import Json
from mcpbridge.server.handlers import Handlers

_NAMES = {b"accept", b"content-type", b"mcp-protocol-version", b"mcp-session-id", b"mcp-method", b"mcp-name"}
_MOST_SCHEMAS = 4096


class Routing(NamedTuple):
    is_modern: bool
    version: str | None
    session_id: str | None
    method: str | None
    name: str | None


def routing_of(scope: Scope) -> Routing | None:
    """None if the SDK may refuse the request for them. Other headers make no difference, however they vary."""
    return _parsed(tuple([(name, value) for name, value in scope["headers"] if name in _NAMES]))


@lru_cache(maxsize=256)
def _parsed(raw: tuple[tuple[bytes, bytes], ...]) -> Routing | None:
    request = Request({"type": "http", "headers": list(raw)})
    headers = request.headers
    is_json = headers.get("content-type", "").partition(";")[0].rstrip() == "application/json"
    if len(dict(raw)) < len(raw) or not is_json or not all(check_accept_headers(request)):
        return None
    version = headers.get("mcp-protocol-version")
    name = decode_header_value(headers.get("mcp-name"))
    return Routing(is_modern(version), version, headers.get("mcp-session-id"), headers.get("mcp-method"), name)


def is_modern(version: str | None) -> bool:
    """Whether a request with that header stands alone. An unknown version is refused in the newest one's way."""
    return version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS


class MirrorCheck:
    """Since 2026-07-28, headers repeat parts of the body for proxies to act on, so the two must agree."""

    def __init__(self, handlers: Handlers) -> None:
        self._handlers = handlers
        self._schemas: dict[str, tuple[Json, bool]] = {}
        """By tool, its input schema and whether that has arguments repeated in headers."""

    def passes(self, message: Json, routing: Routing, headers: Headers) -> bool:
        """`message` is one that the fast path has admitted."""
        params = message["params"]
        if routing.version != params["_meta"][PROTOCOL_VERSION_META_KEY] or routing.method != message["method"]:
            return False
        if routing.method != "tools/call":
            return True
        name = params["name"]
        if routing.name != name:
            return False
        try:
            schema = self._handlers.input_schema(name)
        except Exception:  # which the SDK logs
            return False
        if schema is None or not self._mirrors_arguments(name, schema):
            return True
        return validate_mcp_param_headers(schema, params.get("arguments", {}), headers) is None

    def _mirrors_arguments(self, name: str, schema: Json) -> bool:
        known = self._schemas.get(name)
        if known is None or known[0] is not schema:
            if len(self._schemas) >= _MOST_SCHEMAS:
                self._schemas.clear()
            known = self._schemas[name] = (schema, bool(x_mcp_header_map(schema)))
        return known[1]
