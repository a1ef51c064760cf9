"""A handler's result or error, as it goes on the wire.

The SDK's models would drop every field that they do not know, so results do not pass through them. What a server
behind us sent goes on as it came. What was made here is checked against those models.
"""

from __future__ import annotations

from typing import Any, get_args

from pydantic import ValidationError

from mcpbridge.core.content import Json
from mcpbridge.core.errors import (
    MCPBridgeError,
    MCPToolNotFoundError,
    MissingCapabilityError,
    ResourceNotFoundError,
    ToolArgumentError,
)
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.text import printable
from mcpbridge.protocol import hops, sdk
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.protocol.framing import cleaned

logger = get_logger("mcpbridge.server")

_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
_CACHEABLE = {
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
}
_LEGACY_NOT_FOUND = -32002
_RETRY_AFTER = "mcpbridge/retryAfter"


def in_envelope(method: str, result: Json, stamp: Json) -> Json:
    """`result` with what 2026-07-28 adds to each. `stamp` is the `_meta` that names this server."""
    if result.setdefault("resultType", "complete") == "complete" and method in _CACHEABLE:
        result |= _UNCACHED
    result["_meta"] = {**stamp, **result["_meta"]} if "_meta" in result else stamp
    return result


def require_valid(method: str, version: str, made_here: Json) -> None:
    """Raises MCPError if a user's code has built something that the protocol does not allow."""
    # Where the SDK also allows an InputRequiredResult, anything would pass as that.
    allowed = sdk.SERVER_RESULTS[method, version]
    surface = {(method, version): next(iter(get_args(allowed)), allowed)}
    try:
        result = cleaned({"resultType": "complete", **_UNCACHED, **made_here})
        sdk.validate_server_result(method, version, result, surface=surface)
    except ValidationError:
        logger.exception("The result of %s is not valid.", method)
        raise sdk.MCPError(sdk.INTERNAL_ERROR, "Handler returned an invalid result") from None


def can_pass_on(error: BaseException | None) -> bool:
    """Whether it is a server's JSON-RPC error that means the same to our caller."""
    return isinstance(error, RemoteError) and error.code not in hops.ERROR_CODES


def details_of(error: BaseException) -> Json:
    """What an error holds besides its text, for the `_meta` of an error result."""
    details: Json = {}
    if isinstance(error, RemoteError):
        details["mcpbridge/error"] = {"code": error.code, "data": error.data}
    if retry_after := getattr(error, "retry_after", None):
        details[_RETRY_AFTER] = retry_after
    return details


def protocol_error(error: MCPBridgeError, params: Json, *, modern: bool) -> sdk.MCPError:
    if isinstance(error, ResourceNotFoundError):
        code, cause = sdk.INVALID_PARAMS if modern else _LEGACY_NOT_FOUND, error.__cause__
        if isinstance(cause, RemoteError):
            return sdk.MCPError(code if modern else cause.code, cause.reason, cause.data)
        return sdk.MCPError(code, printable(str(error)), {"uri": params.get("uri")})
    if isinstance(error, RemoteError) and can_pass_on(error):
        return _passed_on(error)
    code = sdk.INTERNAL_ERROR
    data: Any = details_of(error) or None
    if isinstance(error, MCPToolNotFoundError | ToolArgumentError):
        code = sdk.INVALID_PARAMS
    elif isinstance(error, MissingCapabilityError) and modern:
        code, data = sdk.MISSING_REQUIRED_CLIENT_CAPABILITY, {"requiredCapabilities": error.capabilities}
    return sdk.MCPError(code, printable(str(error)), data)


def _passed_on(error: RemoteError) -> sdk.MCPError:
    if error.retry_after is None:
        return sdk.MCPError(error.code, error.reason, error.data)
    data = error.data
    if isinstance(data, dict | None):
        data = {**(data or {}), _RETRY_AFTER: error.retry_after}
    return sdk.MCPError(error.code, f"{error.reason} (Retry-After: {error.retry_after})", data)
