"""The SDK's results, blocks and errors as ours. They are known by name, as each protocol version has its own models."""

from typing import Any

from mcpbridge.core.adapters import derives_from
from mcpbridge.core.content import Content, Json
from mcpbridge.core.errors import ResourceNotFoundError, ToolInvocationError
from mcpbridge.core.result import ToolResult
from mcpbridge.protocol import wire
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.tools.prompt import PromptMessage
from mcpbridge.tools.resource import contents_of

_BLOCKS = ("TextContent", "ImageContent", "AudioContent", "EmbeddedResource", "ResourceLink")


def is_block(cls: type) -> bool:
    return derives_from(cls, "mcp_types", *_BLOCKS) or derives_from(cls, "mcp", "Image", "Audio")


def as_block(value: Any) -> Content:
    if derives_from(type(value), "mcp", "Image"):
        value = value.to_image_content()
    elif derives_from(type(value), "mcp", "Audio"):
        value = value.to_audio_content()
    return wire.decode_block(_dumped(value))


def as_result(result: Any) -> ToolResult:
    """For a `CallToolResult`, or anything with its fields."""
    return ToolResult(list(map(as_block, result.content)), result.structured_content, result.is_error, result.meta)


def as_ours(value: Any) -> Any:
    cls = type(value)
    if derives_from(cls, "mcp_types", "CallToolResult"):
        return as_result(value)
    if derives_from(cls, "mcp_types", "InputRequiredResult"):
        raise ToolInvocationError(
            "An InputRequiredResult works only on the server that it was written for. Ask with mcpbridge's Context, "
            "through `elicit` or `ask`."
        )
    if derives_from(cls, "mcp_types", "GetPromptResult"):
        return wire.decode_prompt_result(_dumped(value))
    if derives_from(cls, "mcp_types", "PromptMessage") or derives_from(cls, "mcp", "Message"):
        return PromptMessage(as_block(value.content), value.role)
    if derives_from(cls, "mcp_types", "ReadResourceResult"):
        return wire.decode_read_result(_dumped(value))
    if derives_from(cls, "mcp_types", "TextResourceContents", "BlobResourceContents"):
        return wire.decode_contents(_dumped(value))
    if derives_from(cls, "mcp", "ReadResourceContents"):
        return contents_of(value.content, "", value.mime_type, value.meta)
    if derives_from(cls, "mcp_types", "ToolAnnotations", "Annotations", "Icon"):
        return _dumped(value)
    return value


def as_error(error: Any) -> BaseException:
    cls = type(error)
    if derives_from(cls, "mcp", "UnexpectedToolError", "UnexpectedResourceError"):  # the SDK's wrappers for a crash
        return error  # type: ignore[no-any-return]
    if derives_from(cls, "mcp", "ResourceNotFoundError"):
        return ResourceNotFoundError(str(error))
    if derives_from(cls, "mcp", "ToolError", "ResourceError"):
        return ToolInvocationError(str(error))
    if derives_from(cls, "mcp", "MCPError"):
        return RemoteError(error.error.message, error.error.code, error.error.data)
    return error  # type: ignore[no-any-return]


def _dumped(model: Any) -> Json:
    dumped: Json = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return dumped
