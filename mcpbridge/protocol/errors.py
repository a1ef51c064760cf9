"""A server's JSON-RPC error, kept whole so that a gateway can pass it on."""

from typing import Any

from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.redaction import redact, redact_json


class RemoteError(ToolInvocationError):
    """The other end answered a request with an error. Secrets are masked in all of its parts.

    Args:
        message: The text for a person, which says what was asked and of whom.
        code: The error's `code`.
        data: The error's `data`.
        reason: The error's own `message`. By default it is `message`.
    """

    def __init__(self, message: str, code: int = 0, data: Any = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = redact_json(data)
        self.reason = redact(message if reason is None else reason)
