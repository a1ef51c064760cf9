"""The ways in which a transport fails one request, beyond those that the SDK names."""

from dataclasses import dataclass

from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import INTERNAL_ERROR, PARSE_ERROR

from mcpbridge.core.content import Json


class BadAnswer(MCPError):
    """The server answered with something that cannot be used. `reason` is a sentence about "it", the server."""

    def __init__(self, reason: str) -> None:
        super().__init__(PARSE_ERROR, reason)


class NeverSent(ConnectionClosedError):
    """No connection could be made, so the request did not leave. Its cause is the network's error."""


@dataclass(frozen=True)
class HttpStatus:
    """What an HTTP error says, apart from its body."""

    code: int
    retry_after: str | None = None
    had_session: bool = False
    """Whether the request belonged to a session."""
    proxy: str | None = None
    """The proxy that could have answered in the server's place."""


class HttpRefusal(MCPError):
    """The answer had an error status. `error` is the JSON-RPC error in its body; without one, `text` is the body."""

    def __init__(self, status: HttpStatus, error: Json | None = None, text: str = "") -> None:
        self.status = status
        self.is_json_rpc = error is not None
        if error is None:
            super().__init__(INTERNAL_ERROR, text)
        else:
            super().__init__(error["code"], error["message"], error.get("data"))
