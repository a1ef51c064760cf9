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
    """The answer had an error status. `reply` is the JSON-RPC error in its body; without one, `text` is the body."""

    def __init__(self, status: HttpStatus, reply: Json | None = None, text: str = "") -> None:
        self.status = status
        self.is_json_rpc = reply is not None
        self.has_null_id = reply is not None and reply.get("id") is None
        """JSON-RPC's sign that the server turned the request away without taking it up."""
        if reply is None:
            super().__init__(INTERNAL_ERROR, text)
        else:
            error = reply["error"]
            super().__init__(error["code"], error["message"], error.get("data"))
