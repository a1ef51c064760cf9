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
    """Tools, calls and results in the forms of Anthropic's Messages API.

    Args:
        tools: What `tools=` takes anywhere, or a ToolInvoker. They are read at each use, so changes are followed.
    """

    def definitions(self) -> list[Any]:
        """The value for `tools=`.

        Raises:
            ValueError: Two tools would have the same name.
        """
        return [
            {"name": name, "description": tool.description or "", "input_schema": _input_schema(tool.parameters)}
            for name, tool in self._by_safe_name().items()
        ]

    def calls(self, reply: Any) -> list[ToolCall]:
        """The tool calls that the model made, under the tools' and parameters' own names.

        Args:
            reply: A message or its `content`, as the SDK's objects or as plain JSON.
        """
        tools = self._by_safe_name()
        blocks = reply if isinstance(reply, list) else field(reply, "content")
        calls = []
        for block in blocks or ():
            if field(block, "type") != "tool_use":
                continue
            name, arguments = field(block, "name"), field(block, "input")
            if name in tools:
                arguments = _under_own_names(arguments, tools[name].parameters)
                name = tools[name].name
            calls.append(ToolCall(field(block, "id"), name, arguments))
        return calls

    def messages(self, results: Iterable[ToolMessage]) -> list[Any]:
        """The one user message that holds all the results, or nothing if there are none.

        Args:
            results: What the invoker gave for the calls.
        """
        blocks = [_result_block(each) for each in results]
        return [{"role": "user", "content": blocks}] if blocks else []


def _under_own_names(arguments: Any, parameters: Json) -> Any:
    if not isinstance(arguments, dict):
        return arguments
    own_names = {_shown(name): name for name in portable_schema(parameters)["properties"]}
    return {own_names.get(name, name): value for name, value in arguments.items()}


def _result_block(result: ToolMessage) -> Json:
    most_image_chars = NO_IMAGES if result.is_error else _MOST_IMAGE_CHARS  # the API takes only text in an error
    content = [_block(part) for part in parts_of(result, most_image_chars)]
    return {"type": "tool_result", "tool_use_id": result.tool_call_id, "content": content, "is_error": result.is_error}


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
