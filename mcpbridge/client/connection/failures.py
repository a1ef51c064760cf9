"""Saying plainly why a server could not be reached, or did not answer."""

import re
from http.client import responses

import httpx2
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import CONNECTION_CLOSED, MISSING_REQUIRED_CLIENT_CAPABILITY
from pydantic import ValidationError

from mcpbridge.client.oauth.descriptors import is_oauth_error, oauth_reason
from mcpbridge.client.proxies import ProxyFailure
from mcpbridge.client.transports.errors import HttpRefusal, HttpStatus
from mcpbridge.core.errors import MissingCapabilityError, ToolInvocationError, describe, root_cause
from mcpbridge.core.text import shorten
from mcpbridge.protocol.errors import RemoteError

_ADVICE = {
    401: "Check its token or headers; if it uses OAuth, run `mcpbridge login` with the same target.",
    403: "The credentials lack a permission, or the server refuses this client.",
    404: "Check the URL's path, which often ends in /mcp or /sse, or in /openapi.json for a REST API.",
    405: "The URL may be for the other transport (Streamable HTTP or SSE).",
}
_PROXY_STATUSES = (403, 502, 503, 504)
_REFUSALS = (401, 403, 405, 407, 413, 415, 429, 431)
_ABOUT_SESSIONS = re.compile(r"session|initiali[sz]", re.IGNORECASE)


def explain(error: BaseException) -> str:
    """The cause, as a sentence about "it", the server."""
    error = root_cause(error)
    if is_oauth_error(error):
        return f"authorization failed: {oauth_reason(error)}"
    if isinstance(error, HttpRefusal):
        said = f" It said: {shorten(error.message, 500)}" if error.message else ""
        return _explain_status(error.status) + _when_to_retry(error.status) + said
    for candidate in (error, error.__cause__):
        if isinstance(candidate, httpx2.RequestError):
            return _explain_network(candidate)
    if isinstance(error, ConnectionClosedError):
        return f"{error.message}."
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer does not follow the protocol: {'.'.join(map(str, first['loc']))}: {first['msg']}."
    if isinstance(error, MCPError):
        return error.message or f"error {error.code}."
    return describe(error)


def _explain_status(status: HttpStatus) -> str:
    answer = f"HTTP {status.code} {responses.get(status.code, '')}".strip()
    if status.code == 407:
        proxy = f"the proxy {status.proxy}" if status.proxy else "a proxy"
        return f"{proxy} answered {answer}. Put its user name and password in the proxy's URL."
    if status.proxy and status.code in _PROXY_STATUSES:
        return (
            f"the proxy {status.proxy}, or the server behind it, answered {answer}. "
            "To reach the server without the proxy, add its host to NO_PROXY."
        )
    if status.code == 404 and status.had_session:
        return f"it answered {answer}."
    return f"it answered {answer}. {_ADVICE.get(status.code, '')}".strip()


def _when_to_retry(status: HttpStatus) -> str:
    if status.retry_after is None:
        return ""
    unit = " s" if status.retry_after.replace(".", "", 1).isdecimal() else ""
    return f" Retry after {status.retry_after}{unit}."


def _explain_network(error: httpx2.RequestError) -> str:
    if isinstance(error, ProxyFailure):
        return str(error)
    if isinstance(error, httpx2.SSEError) and "text/html" in str(error):
        return f"it answered with a web page. {_ADVICE[404]}"
    if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return f"the connection broke ({describe(error)})."
    if "certificate" in str(error).lower():
        return (
            f"its certificate is not trusted ({describe(error)}). If a private authority signed it, "
            "add that to the system's certificates or set SSL_CERT_FILE."
        )
    return f"it cannot be reached ({describe(error)}). Check that it is running, and its URL."


def is_bare_closing(error: BaseException) -> bool:
    """Whether it says only that the connection closed, so that the session knows more."""
    error = root_cause(error)
    return isinstance(error, ConnectionClosedError) and error.__cause__ is None


def announces_exit(error: BaseException) -> bool:
    """Whether it is what a server on the SDK answers to the handshake when it fails as it starts."""
    error = root_cause(error)
    return type(error) is MCPError and (error.code, error.message) == (CONNECTION_CLOSED, "Connection closed")


def http_status(error: BaseException | None) -> int | None:
    return error.status.code if isinstance(error, HttpRefusal) else None


def retry_after(error: BaseException | None) -> str | None:
    return error.status.retry_after if isinstance(error, HttpRefusal) else None


def is_refusal(error: BaseException) -> bool:
    """Whether it was turned away for who sent it, or how. That is no proof that it did not run."""
    return is_oauth_error(error) or http_status(error) in _REFUSALS


def is_client_error_in_session(error: BaseException) -> bool:
    """Servers answer a session that they have forgotten with 400, 401, 403 and 410 as well as the protocol's 404."""
    if not isinstance(error, HttpRefusal) or not error.status.had_session:
        return False
    return error.status.code < 500 and error.status.code != 429


def speaks_of_session(error: BaseException) -> bool:
    return type(error) in (MCPError, HttpRefusal) and _ABOUT_SESSIONS.search(str(error)) is not None


def met_forgotten_session(error: BaseException, ping_error: BaseException | None) -> bool:
    """Whether the session was refused, so that the request did not run. A tool's own error would spare a ping."""
    if not isinstance(error, HttpRefusal) or not isinstance(ping_error, HttpRefusal):
        return False
    if error.status.code != ping_error.status.code:
        return False
    if error.status.code == 404:  # the protocol's own answer
        return True
    return error.has_null_id and speaks_of_session(error) and error.message == ping_error.message


def is_server_error(error: BaseException) -> bool:
    """Whether it is a JSON-RPC error that the server itself sent."""
    if isinstance(error, HttpRefusal):
        return error.is_json_rpc
    return type(error) is MCPError


def as_remote_error(error: MCPError, what: str) -> ToolInvocationError:
    if error.code == MISSING_REQUIRED_CLIENT_CAPABILITY:
        needed = error.data.get("requiredCapabilities") if isinstance(error.data, dict) else None
        return MissingCapabilityError(f"{what}: {error.message}", needed if isinstance(needed, dict) else None)
    text = f"{what}: {error.message or f'error {error.code}'}"
    if isinstance(error, HttpRefusal):
        text += f" (HTTP {error.status.code})"
        if error.status.retry_after is not None:
            text += f".{_when_to_retry(error.status)}"
    return RemoteError(text, error.code, error.data, error.message)
