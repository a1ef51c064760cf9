"""The fast path: a `tools/call` that is just like one the SDK has already checked skips the SDK's dispatcher.

The SDK still negotiates, and sees the first call of each caller and anything unusual. Both paths end in the same
Service, so arguments, middleware and limits are never skipped. tests/server/test_differential.py holds them equal.
"""

from dataclasses import replace
from typing import Any

import mcp_types as types
from mcp import MCPError
from opentelemetry import trace

from mcpbridge.core.content import Json
from mcpbridge.core.redaction import get_logger
from mcpbridge.protocol.framing import dumps, error_message
from mcpbridge.server.answers import in_envelope
from mcpbridge.server.channel import Peer, Request, WireChannel
from mcpbridge.server.handlers import Handlers

logger = get_logger("mcpbridge.server")
_PLAIN_PARAMS = frozenset(("name", "arguments", "_meta"))
_ENVELOPE = (
    types.PROTOCOL_VERSION_META_KEY,
    types.CLIENT_CAPABILITIES_META_KEY,
    types.CLIENT_INFO_META_KEY,
    types.LOG_LEVEL_META_KEY,
)
_NO_META: Json = {}


def is_traced() -> bool:
    """Whether anyone records spans, which the SDK's path makes. Asked anew whenever the SDK checks a call."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class FastPath:
    """Answers the calls of one caller whose first call the SDK has accepted."""

    def __init__(self, handlers: Handlers, request: Request, peer: Peer) -> None:
        self._handlers, self._service, self.peer = handlers, handlers.service, peer
        self._request = replace(request, params=None, request=None)  # without the arguments, which may be large
        self._meta = dict((request.params or {}).get("_meta") or {})
        self._meta.pop("traceparent", None)
        self._envelope = [self._meta.get(key, ...) for key in _ENVELOPE]
        self._stamp = {types.SERVER_INFO_META_KEY: handlers.server_info_stamp}

    def covers(self, message: Json) -> bool:
        """Whether this `tools/call` differs from the checked one only in ways that need no check by the SDK."""
        params = message.get("params")
        if (
            type(params) is not dict
            or type(message.get("id")) not in (int, str)
            or message.get("jsonrpc") != "2.0"
            or type(params.get("name")) is not str
            or type(params.get("arguments", _NO_META)) is not dict
            or not _PLAIN_PARAMS.issuperset(params)
        ):
            return False
        meta = params.get("_meta", _NO_META)
        return meta == self._meta or (
            type(meta) is dict
            and type(meta.get("progressToken", 0)) in (int, str)
            and "traceparent" not in meta
            and [meta.get(key, ...) for key in _ENVELOPE] == self._envelope
        )

    async def answer(self, request_id: int | str, params: Json, channel: WireChannel) -> bytes:
        """Run the call and return the response, as the SDK would have shaped it."""
        service = self._service
        try:
            result = await service.run(service.call_tool, request_id, params, channel)
            if self.peer.modern:
                result = in_envelope("tools/call", result, self._stamp)
                if result["resultType"] == "input_required":
                    result = await self._sealed(result, params)
            return dumps({"jsonrpc": "2.0", "id": request_id, "result": result})
        except MCPError as error:
            return dumps(error_message(request_id, error.code, error.message, error.data))
        except Exception:
            logger.exception("The answer to a call could not be sent.")
            return dumps(error_message(request_id, types.INTERNAL_ERROR, "Internal server error"))
        finally:
            channel.ended = True

    async def _sealed(self, result: Json, params: Json) -> Any:
        async def finished(_: object) -> Json:
            return result

        return await self._handlers.boundary(replace(self._request, params=params), finished)
