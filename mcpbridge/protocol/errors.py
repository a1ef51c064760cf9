"""A server's JSON-RPC error, kept whole so that a gateway can pass it on."""

from typing import Any

from mcpbridge.core.errors import ToolInvocationError


class RemoteError(ToolInvocationError):
    def __init__(self, message: str, code: int = 0, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data
