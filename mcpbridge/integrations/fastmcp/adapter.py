"""FastMCP's row in the table of adapters. Its values convert themselves to the SDK's, which we know."""

from typing import Any

from mcpbridge.core.adapters import Adapter, derives_from
from mcpbridge.core.content import Content
from mcpbridge.core.errors import ResourceNotFoundError, ToolInvocationError
from mcpbridge.integrations.mcp_sdk import values as sdk
from mcpbridge.integrations.mcp_sdk.adapter import CONTEXT_FIX, KEEP_ITS_SERVER

_TO_BLOCK = {"Image": "to_image_content", "Audio": "to_audio_content", "File": "to_resource_content"}
# Its markers for what a request carries.
_IN_CONTEXT = ("_CurrentContext", "_OptionalCurrentContext", "_CurrentHeaders", "_CurrentRequest", "Progress")
_OF_CALLER = ("_CurrentAccessToken", "_TokenClaim")


class FastMCPAdapter(Adapter):
    def as_server(self, candidate: Any) -> Any:
        if not derives_from(type(candidate), "fastmcp", "FastMCP"):
            return None
        from mcpbridge.integrations.fastmcp.servers import FastMCPServer

        return FastMCPServer(candidate)

    def is_block(self, cls: type) -> bool:
        return derives_from(cls, "fastmcp", *_TO_BLOCK)

    def as_block(self, value: Any) -> Content:
        method = next(method for name, method in _TO_BLOCK.items() if derives_from(type(value), "fastmcp", name))
        return sdk.as_block(getattr(value, method)())

    def is_result(self, cls: type) -> bool:
        return derives_from(cls, "fastmcp", "ToolResult")

    def as_ours(self, value: Any) -> Any:
        cls = type(value)
        if derives_from(cls, "fastmcp", "InputRequiredToolResult"):
            return sdk.as_ours(value.input_required)
        if self.is_result(cls):
            return sdk.as_result(value)
        if derives_from(cls, "fastmcp", "PromptResult"):
            return sdk.as_ours(value.to_mcp_prompt_result())
        if derives_from(cls, "fastmcp", "Message"):
            return sdk.as_ours(value.to_mcp_prompt_message())
        if derives_from(cls, "fastmcp", "ResourceResult"):
            return sdk.as_ours(value.to_mcp_result(""))
        if derives_from(cls, "fastmcp", "ResourceContent"):
            return sdk.as_ours(value.to_mcp_resource_contents(""))
        return value

    def as_error(self, error: BaseException) -> BaseException:
        if derives_from(type(error), "fastmcp", "NotFoundError"):
            return ResourceNotFoundError(str(error))
        if derives_from(type(error), "fastmcp", "FastMCPError"):
            return ToolInvocationError(str(error))
        return error

    def injection_fix(self, cls: type) -> str | None:
        if derives_from(cls, "fastmcp", "Context"):
            return CONTEXT_FIX
        if derives_from(cls, "fastmcp", *_IN_CONTEXT, *_OF_CALLER):
            return (
                "Write `context: mcpbridge.Context` in its place, which has the caller and its claims, the headers "
                f"and progress. {KEEP_ITS_SERVER}"
            )
        if derives_from(cls, "uncalled_for", "Dependency", "_Provided"):
            return (
                'Write `Annotated[T, mcpbridge.FromState("key")]`, and give the value in the server\'s state or '
                f"lifespan. {KEEP_ITS_SERVER}"
            )
        return None


ADAPTER = FastMCPAdapter()
