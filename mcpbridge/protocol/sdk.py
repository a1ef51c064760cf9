"""The SDK's names, for the modules that load before it does: a server on stdio answers its first requests without it.

The constants are the specification's, and tests/protocol/test_sdk.py holds them equal to the SDK's. A class is imported
when it is first used, so write `sdk.MCPError`, and quote it in an annotation. `except sdk.MCPError` uses it only once
something has been raised.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

HANDSHAKE_PROTOCOL_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_PROTOCOL_VERSIONS = ("2026-07-28",)
LATEST_HANDSHAKE_VERSION = HANDSHAKE_PROTOCOL_VERSIONS[-1]
LATEST_MODERN_VERSION = MODERN_PROTOCOL_VERSIONS[-1]

PROTOCOL_VERSION_META_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO_META_KEY = "io.modelcontextprotocol/clientInfo"
CLIENT_CAPABILITIES_META_KEY = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL_META_KEY = "io.modelcontextprotocol/logLevel"
SERVER_INFO_META_KEY = "io.modelcontextprotocol/serverInfo"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_REQUIRED_CLIENT_CAPABILITY = -32021
UNSUPPORTED_PROTOCOL_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042


def is_loaded() -> bool:
    return "mcp" in sys.modules


def load() -> None:
    """Call it before a late import of a module that needs the SDK.

    It waits for any thread that is halfway through. Two threads that entered by different submodules could deadlock.
    """
    import_module("mcp")


if TYPE_CHECKING:
    from mcp.shared.exceptions import MCPError as MCPError
    from mcp.shared.message import SessionMessage as SessionMessage
    from mcp_types import (
        JSONRPCError as JSONRPCError,
        JSONRPCMessage as JSONRPCMessage,
        JSONRPCNotification as JSONRPCNotification,
        JSONRPCRequest as JSONRPCRequest,
        JSONRPCResponse as JSONRPCResponse,
    )
    from mcp_types.methods import SERVER_RESULTS as SERVER_RESULTS, validate_server_result as validate_server_result
else:
    _MODULES = {
        "MCPError": "mcp.shared.exceptions",
        "SessionMessage": "mcp.shared.message",
        "JSONRPCError": "mcp_types",
        "JSONRPCMessage": "mcp_types",
        "JSONRPCNotification": "mcp_types",
        "JSONRPCRequest": "mcp_types",
        "JSONRPCResponse": "mcp_types",
        "SERVER_RESULTS": "mcp_types.methods",
        "validate_server_result": "mcp_types.methods",
    }

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        load()
        globals()[name] = getattr(import_module(_MODULES[name]), name)
        return globals()[name]
