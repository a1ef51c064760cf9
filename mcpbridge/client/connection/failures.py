"""Saying plainly why a server could not be reached, or did not answer."""

import httpx2
import mcp_types as types
from mcp import MCPError
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from mcpbridge.client.connection.session import Session
from mcpbridge.client.transports.http import Attempt
from mcpbridge.client.transports.http_client import TooLarge
from mcpbridge.core.errors import MissingCapabilityError, ToolInvocationError, describe, root_cause
from mcpbridge.core.text import shorten
from mcpbridge.protocol.errors import RemoteError

_NO_BODY = ("Server returned an error response", "Not Found", "Session terminated")  # the SDK's stand-ins


async def explain(error: BaseException, session: Session, attempt: Attempt) -> str:
    """The cause, as a sentence about "it", the server."""
    error = root_cause(error)
    network = error if isinstance(error, httpx2.RequestError) else error.__cause__
    if isinstance(error, OAuthError):
        return f"authorization failed: {error}"
    if attempt.status is not None:
        said = error.message if isinstance(error, MCPError) and error.message not in _NO_BODY else None
        return f"{attempt} It said: {shorten(said, 500)}" if said else str(attempt)
    if isinstance(network, TooLarge):
        return str(network)
    if isinstance(network, httpx2.ConnectError | httpx2.ConnectTimeout):
        return f"it cannot be reached ({describe(network)}). Check that it is running, and its URL."
    if isinstance(network, httpx2.RequestError):
        return f"the connection broke ({describe(network)})."
    if isinstance(error, ConnectionClosedError):
        return await session.why_lost() if session.lost.is_set() else f"{error.message}."
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer does not follow the protocol: {'.'.join(map(str, first['loc']))}: {first['msg']}."
    return error.message or f"error {error.code}." if isinstance(error, MCPError) else describe(error)


def session_expired(error: BaseException, attempt: Attempt) -> bool:
    # Many servers answer 400, not the 404 that the protocol asks for, to a session that they do not know.
    unknown = attempt.status == 400 and attempt.had_session
    return isinstance(error, SessionNotFoundError) or (unknown and _says_no_more_than(error, "session"))


def _says_no_more_than(error: BaseException, word: str) -> bool:
    return str(error) in _NO_BODY or word in str(error).lower()


def never_arrived(error: BaseException, session: Session, attempt: Attempt) -> bool:
    """Whether the request provably did not run, and might if it were sent again."""
    refused = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout) and not attempt.accepted
    lost_sse_session = session.transport == "sse" and attempt.status == 404
    return refused or lost_sse_session or session_expired(error, attempt)


def as_server_error(error: BaseException, attempt: Attempt, name: str) -> ToolInvocationError | None:
    """Our error for a JSON-RPC error that the server itself sent; None for any other failure."""
    if type(error) is not MCPError or (attempt.status is not None and error.message in _NO_BODY):
        return None
    if error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY:
        needed = error.data.get("requiredCapabilities") if isinstance(error.data, dict) else None
        return MissingCapabilityError(f"{name}: {error.message}", needed if isinstance(needed, dict) else None)
    status = f" (HTTP {attempt.status})" if attempt.status else ""
    return RemoteError(f"{name}: {error.message or f'error {error.code}'}{status}", error.code, error.data)


def is_lost_connection(error: BaseException, attempt: Attempt) -> bool:
    if isinstance(error.__cause__, TooLarge):
        return False
    return isinstance(error, ConnectionClosedError) or attempt.status is not None
