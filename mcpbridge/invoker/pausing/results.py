"""Results as a checkpoint stores them. The field names are part of that format."""

from dataclasses import asdict
from typing import Any

from mcpbridge.core import errors
from mcpbridge.core.content import (
    BLOCK_TYPES,
    Content,
    Json,
    ResourceContents,
    UnknownContent,
)
from mcpbridge.core.redaction import redact_json
from mcpbridge.core.result import UNSET, ToolResult
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.tools.outputs import as_blocks, json_value

_BLOCKS: dict[str, type[Content]] = {**BLOCK_TYPES, "unknown": UnknownContent}
_ERRORS = (
    errors.MCPToolNotFoundError,
    errors.MissingCapabilityError,
    errors.ToolArgumentError,
    errors.ToolConnectionError,
    errors.ToolRefusedError,
    errors.ToolTimeoutError,
    errors.ToolInvocationError,  # last, since most of the others are one too
)


def save_result(result: ToolResult) -> Json:
    """A nested call's result, with the value that the code around it goes on from."""
    saved = _shown(result)
    if result.value is not UNSET and as_blocks(result.value) is None:
        saved["value"] = result.value
    return saved


def save_message(message: ToolMessage) -> Json:
    """A finished call's message, masked. Its value is left out where it holds more than the model is shown."""
    saved = {"name": message.name, **_shown(message)}
    value = _as_json(message.value)
    if value is not UNSET and (value == message.text or message.structured in (value, {"result": value})):
        saved["value"] = value
    return masked(json_value(saved))


def load_result(saved: Json) -> ToolResult:
    content = [_load_block(block) for block in saved["content"]]
    value = saved.get("value", UNSET)
    return ToolResult(content, saved["structured"], saved["is_error"], saved["meta"], value=value, extra=saved["extra"])


def load_message(call_id: str, saved: Json) -> ToolMessage:
    message = ToolMessage.of(ToolCall(call_id, saved["name"]), load_result(saved))
    for cls in _ERRORS:
        if cls.__name__ == saved["error"]:
            message.error = cls(message.text)
    return message


def masked(saved: Json) -> Json:
    """A copy without known secrets. Base64 stays whole, since a short secret can turn up in it by chance."""
    copy: Json = redact_json(saved, guesses=False)
    for block, original in zip(copy["content"], saved["content"], strict=True):
        if "data" in original:
            block["data"] = original["data"]
        elif "resource" in original:
            block["resource"]["blob"] = original["resource"]["blob"]
    return copy


def _shown(result: ToolResult) -> Json:
    error = result.error if isinstance(result, ToolMessage) else None
    return {
        "content": [_save_block(block) for block in result.content],
        "structured": result.structured,
        "is_error": result.is_error,
        "meta": result.meta,
        "extra": result.extra,
        "error": next((cls.__name__ for cls in _ERRORS if isinstance(error, cls)), None),
    }


def _as_json(value: Any) -> Any:
    try:
        return UNSET if value is UNSET else json_value(value)
    except ValueError:
        return UNSET


def _save_block(block: Content) -> Json:
    kind = next(kind for kind, cls in _BLOCKS.items() if isinstance(block, cls))
    return {"type": kind, **{name: value for name, value in asdict(block).items() if value is not None}}


def _load_block(saved: Json) -> Content:
    given = {name: value for name, value in saved.items() if name != "type"}
    if "resource" in given:
        given["resource"] = ResourceContents(**given["resource"])
    return _BLOCKS[saved["type"]](**given)
