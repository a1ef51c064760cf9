"""Tools for Anthropic's Messages API. The `anthropic` package is not imported."""

import re
from collections.abc import Iterable
from typing import Any

from mcpbridge.core.content import ImageContent, Json
from mcpbridge.core.names import safe_name
from mcpbridge.integrations.model_api import ModelAPI, field
from mcpbridge.integrations.results import NO_IMAGES, parts_of
from mcpbridge.integrations.schemas import portable_schema
from mcpbridge.invoker.messages import ToolCall, ToolMessage

__all__ = ["AnthropicTools"]
_PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_MOST_IMAGE_CHARS = 5 * 1024 * 1024


class AnthropicTools(ModelAPI):
    def definitions(self) -> list[Any]:
        """The value for `tools=`."""
        return [
            {"name": name, "description": tool.description or "", "input_schema": _input_schema(tool.parameters)}
            for name, tool in self._by_safe_name().items()
        ]

    def calls(self, reply: Any) -> list[ToolCall]:
        """The tool calls in a message, or in its `content`."""
        tools, calls = self._by_safe_name(), []
        for block in reply if isinstance(reply, list) else field(reply, "content") or ():
            if field(block, "type") == "tool_use":
                name, arguments = field(block, "name"), field(block, "input")
                if (tool := tools.get(name)) is not None:
                    name = tool.name
                    if isinstance(arguments, dict):
                        real = {_shown(key): key for key in portable_schema(tool.parameters)["properties"]}
                        arguments = {real.get(key, key): value for key, value in arguments.items()}
                calls.append(ToolCall(field(block, "id"), name, arguments))
        return calls

    def messages(self, results: Iterable[ToolMessage]) -> list[Any]:
        """The one user message that holds all the results, or nothing if there are none."""
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": each.tool_call_id,
                # The API takes only text in an error.
                "content": [_block(part) for part in parts_of(each, NO_IMAGES if each.is_error else _MOST_IMAGE_CHARS)],
                "is_error": each.is_error,
            }
            for each in results
        ]
        return [{"role": "user", "content": blocks}] if blocks else []


def _shown(parameter: str) -> str:
    return parameter if _PARAMETER_NAME.fullmatch(parameter) else safe_name(parameter)


def _input_schema(parameters: Json) -> Json:
    schema = portable_schema(parameters)
    schema["properties"] = {_shown(name): each for name, each in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [_shown(name) for name in schema["required"]]
    return schema


def _block(part: str | ImageContent) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}
