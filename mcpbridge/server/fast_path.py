"""The fast path: ordinary calls and listings skip the SDK's dispatcher, on stdio and over HTTP alike.

A transport asks `admit` about each request. It says yes only to one that the SDK would certainly accept, so every
refusal of a malformed request is still the SDK's own. `answer` then runs the same handlers as the SDK would, so
rights, arguments, middleware and limits are never skipped. tests/server/test_differential.py holds the two equal.
"""

from collections.abc import Awaitable, Mapping
from functools import lru_cache
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request
from mcp_types.methods import validate_client_request
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import from_json

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.redaction import get_logger
from mcpbridge.protocol.framing import dumps, error_message
from mcpbridge.protocol.tracing import TracerWatch, in_callers_trace
from mcpbridge.server.answers import in_envelope
from mcpbridge.server.channel import Peer, Request, WireChannel
from mcpbridge.server.discovery.listings import LIST_METHODS
from mcpbridge.server.handlers import Handlers
from mcpbridge.server.state.connection import Connection

logger = get_logger("mcpbridge.server")
NO_META: Json = {}
_ID_TYPES = (int, str)
_CALL_PARAMS = frozenset(("name", "arguments", "_meta"))
_ANSWERING_CALL_PARAMS = _CALL_PARAMS | {"requestState", "inputResponses"}
_LISTING_PARAMS = frozenset(("_meta",))
_ENVELOPE = (
    types.PROTOCOL_VERSION_META_KEY,
    types.CLIENT_CAPABILITIES_META_KEY,
    types.CLIENT_INFO_META_KEY,
    types.LOG_LEVEL_META_KEY,
)
_LONGEST_ENVELOPE = 8192  # of those that are remembered


class FastPath:
    def __init__(self, handlers: Handlers) -> None:
        self._handlers, self._service = handlers, handlers.service
        self._stamp = {types.SERVER_INFO_META_KEY: handlers.server_info_stamp}
        self._tracer = TracerWatch()

    def admit(
        self, message: Json, connection: Connection | None, verified: Caller | None, headers: Mapping[str, str]
    ) -> Peer | None:
        """Whose request it is, or None to leave it to the SDK. The arguments are as for `Handlers.peer_for`."""
        params = message.get("params", NO_META)
        if (
            type(params) is not dict
            or type(message.get("id")) not in _ID_TYPES
            or message.get("jsonrpc") != "2.0"
            or (connection is not None and connection.version is None)
            or self._tracer.is_on()  # the SDK's path makes the spans
        ):
            return None
        modern = connection is None or connection.version in MODERN_PROTOCOL_VERSIONS
        meta = params.get("_meta", NO_META)
        if meta is not NO_META and (
            type(meta) is not dict
            or type(meta.get("progressToken", 0)) not in _ID_TYPES
            or (types.PROTOCOL_VERSION_META_KEY in meta and not modern)
        ):
            return None
        if not modern:
            peer = self._handlers.peer_for(connection, None, verified, headers)
        elif connection is not None and connection.latest is not None and connection.latest[0] == meta:
            peer = connection.latest[1]
        elif _is_good_envelope(meta):
            peer = self._handlers.peer_for(connection, meta, verified, headers)
            if connection is not None:
                connection.latest = (meta, peer)
        else:
            return None
        return peer if _are_ordinary(message.get("method"), params, peer) else None

    def answer(self, message: Json, channel: WireChannel) -> Awaitable[tuple[bytes, int | None]]:
        """Run an admitted request. Returns the response as the SDK would have shaped it, and its error code if any."""
        work = self._answer(message, channel)
        return in_callers_trace(channel.meta, work) if "traceparent" in channel.meta else work

    async def _answer(self, message: Json, channel: WireChannel) -> tuple[bytes, int | None]:
        request_id, method, service = message["id"], message["method"], self._service
        try:
            if method != "tools/call":
                return await self._listing(request_id, method, channel.peer), None
            params = message["params"]
            if not channel.peer.modern:
                result = await service.run(service.call_tool, request_id, params, channel)
            elif "requestState" in params:
                result = await self._unsealed(request_id, params, channel)
            else:
                result = await service.run(service.call_tool, request_id, params, channel)
                if in_envelope(method, result, self._stamp)["resultType"] == "input_required":
                    result = await self._sealed(params, result, channel.peer)
            return dumps({"jsonrpc": "2.0", "id": request_id, "result": result}), None
        except MCPError as error:
            return dumps(error_message(request_id, error.code, error.message, error.data)), error.code
        except Exception:
            logger.exception("The answer to %s could not be sent.", method)
            return dumps(error_message(request_id, types.INTERNAL_ERROR, "Internal server error")), types.INTERNAL_ERROR
        finally:
            channel.ended = True

    async def _listing(self, request_id: int | str, method: str, peer: Peer) -> bytes:
        listing = await self._handlers.listing(method, peer)
        result = in_envelope(method, {}, self._stamp) if peer.modern else {}
        result[listing.key] = []  # last, where the items that are encoded already take its place
        response = dumps({"jsonrpc": "2.0", "id": request_id, "result": result})
        return b"".join((response.removesuffix(b"[]}}"), listing.encoded, b"}}"))

    async def _unsealed(self, request_id: int | str, params: Json, channel: WireChannel) -> Any:
        """Run a call that brings back the state of its earlier round trips."""

        async def run(request: Request) -> Json:
            result = await self._service.run(self._service.call_tool, request_id, dict(request.params or {}), channel)
            return in_envelope("tools/call", result, self._stamp)

        return await self._handlers.boundary(_for_boundary(params, channel.peer), run)

    async def _sealed(self, params: Json, result: Json, peer: Peer) -> Any:
        async def finished(_: Request) -> Json:
            return result

        return await self._handlers.boundary(_for_boundary(params, peer), finished)


def _for_boundary(params: Json, peer: Peer) -> Request:
    no_session: Any = None  # it reads only the method and the params
    return Request(
        session=no_session, lifespan_context=None, protocol_version=peer.version, method="tools/call", params=params
    )


def _are_ordinary(method: object, params: Json, peer: Peer) -> bool:
    if method != "tools/call":
        return type(method) is str and method in LIST_METHODS and _LISTING_PARAMS.issuperset(params)
    if type(params.get("name")) is not str or type(params.get("arguments", NO_META)) is not dict:
        return False
    if _CALL_PARAMS.issuperset(params):
        return True
    return peer.modern and _ANSWERING_CALL_PARAMS.issuperset(params) and _fit_the_models({**params, "arguments": {}})


def _is_good_envelope(meta: Json) -> bool:
    envelope = dumps({key: meta[key] for key in _ENVELOPE if key in meta})
    return len(envelope) <= _LONGEST_ENVELOPE and _is_accepted(envelope)


@lru_cache(maxsize=512)
def _is_accepted(envelope: bytes) -> bool:
    """Each client sends the same envelope every time, so the SDK's checks need to see it only once."""
    params = {"name": "", "_meta": from_json(envelope)}
    route = classify_inbound_request({"method": "tools/call", "params": params})
    return isinstance(route, InboundModernRoute) and _fit_the_models(params)


def _fit_the_models(params: Json) -> bool:
    """Whether the SDK takes these as the params of a 2026-07-28 call."""
    try:
        validate_client_request("tools/call", params["_meta"][types.PROTOCOL_VERSION_META_KEY], params)
        types.CallToolRequestParams.model_validate(params, by_name=False)
    except ValueError:
        return False
    return True
