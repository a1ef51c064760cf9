"""The official SDK's row in the table of adapters, for its packages `mcp` and `mcp_types`."""

from typing import Any

from mcpbridge.core.adapters import Adapter, derives_from
from mcpbridge.core.content import Content
from mcpbridge.integrations.mcp_sdk import values

KEEP_ITS_SERVER = "Or leave the function on its own server, and put that server in your list of tools."
CONTEXT_FIX = f"Give it the type `mcpbridge.Context`. {KEEP_ITS_SERVER}"


class SDKAdapter(Adapter):
    def as_server(self, candidate: Any) -> Any:
        if not derives_from(type(candidate), "mcp", "MCPServer", "Server"):
            return None
        from mcpbridge.integrations.mcp_sdk.servers import SDKServer

        return SDKServer(candidate)

    def is_block(self, cls: type) -> bool:
        return values.is_block(cls)

    def as_block(self, value: Any) -> Content:
        return values.as_block(value)

    def is_result(self, cls: type) -> bool:
        return derives_from(cls, "mcp_types", "CallToolResult", "InputRequiredResult")

    def as_ours(self, value: Any) -> Any:
        return values.as_ours(value)

    def as_error(self, error: BaseException) -> BaseException:
        return values.as_error(error)

    def injection_fix(self, cls: type) -> str | None:
        if derives_from(cls, "mcp", "Context", "ServerRequestContext"):
            return CONTEXT_FIX
        if derives_from(cls, "mcp", "Resolve"):
            return f"Call the resolver in the function, and ask the user with mcpbridge's Context. {KEEP_ITS_SERVER}"
        return None


ADAPTER = SDKAdapter()
