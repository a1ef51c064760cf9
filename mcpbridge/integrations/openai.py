"""Tools for OpenAI's Chat Completions and Responses APIs. The `openai` package is not imported."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from mcpbridge.core.content import ImageContent, Json
from mcpbridge.core.schema.validation import decode_json
from mcpbridge.integrations.images import NO_IMAGES, OPENAI_IMAGES, ImageRules
from mcpbridge.integrations.model_api import ModelAPI, field
from mcpbridge.integrations.results import only_text, parts_of
from mcpbridge.integrations.strict_schemas import strict_schema, without_filler_nulls
from mcpbridge.invoker.messages import ToolCall, ToolMessage

__all__ = ["ChatCompletionsTools", "ResponsesTools"]
_MOST_CHAT_TOOLS = 128


class _OpenAITools(ModelAPI):
    def __init__(self, tools: Any, *, strict: bool = False) -> None:
        super().__init__(tools)
        self.strict = strict

    def _functions(self) -> Iterator[Json]:
        for name, offer in self._offers().items():
            strict = strict_schema(offer.schema) if self.strict else None
            schema = strict or offer.schema
            yield {"name": name, "description": offer.description, "parameters": schema, "strict": bool(strict)}

    def _calls(self, requests: Iterable[tuple[str, Any]]) -> list[ToolCall]:
        offers, calls = self._offers(), []
        for call_id, function in requests:
            name, arguments = field(function, "name"), field(function, "arguments")
            offer = offers.get(name)
            if offer is not None and self.strict and isinstance(arguments, str):
                with suppress(ValueError, RecursionError):  # the invoker tells the model what is wrong
                    decoded = decode_json(arguments)
                    if isinstance(decoded, dict):
                        arguments = without_filler_nulls(decoded, offer.schema)
            calls.append(ToolCall(call_id, name if offer is None else offer.tool.name, arguments))
        return calls


class ChatCompletionsTools(_OpenAITools):
    """Tools, calls and results in the forms of OpenAI's Chat Completions API.

    Args:
        tools: What `tools=` takes anywhere, or a ToolInvoker. They are read at each use, so changes are followed.
        strict: Use strict mode for each tool whose schema has a strict form. The others are sent as not strict.
    """

    def definitions(self) -> list[Any]:
        """The value for `tools=`.

        Raises:
            ValueError: Two tools have the same name, or there are more than the API's 128.
        """
        functions = list(self._functions())
        if len(functions) > _MOST_CHAT_TOOLS:
            raise ValueError(
                f"Chat Completions takes {_MOST_CHAT_TOOLS} tools, not {len(functions)}. Use a SearchableToolset."
            )
        return [{"type": "function", "function": function} for function in functions]

    def calls(self, reply: Any) -> list[ToolCall]:
        """The function calls that the model made, under the tools' own names.

        Args:
            reply: A completion, whose first choice is read, or a message; as the SDK's objects or as plain JSON.
        """
        choices = field(reply, "choices")
        message = field(choices[0], "message") if choices else reply
        requests = field(message, "tool_calls") or ()
        return self._calls((field(each, "id"), field(each, "function")) for each in requests if field(each, "function"))

    def messages(self, results: Iterable[ToolMessage]) -> list[Any]:
        """One tool message for each result. They hold only text, so an image becomes a note.

        Args:
            results: What the invoker gave for the calls.
        """
        return [
            {"role": "tool", "tool_call_id": each.tool_call_id, "content": _output(each, NO_IMAGES)} for each in results
        ]


class ResponsesTools(_OpenAITools):
    """Tools, calls and results in the forms of OpenAI's Responses API.

    Args:
        tools: What `tools=` takes anywhere, or a ToolInvoker. They are read at each use, so changes are followed.
        strict: Use strict mode for each tool whose schema has a strict form. The others are sent as not strict.
    """

    def definitions(self) -> list[Any]:
        """The value for `tools=`.

        Raises:
            ValueError: Two tools have the same name.
        """
        return [{"type": "function", **function} for function in self._functions()]

    def calls(self, reply: Any) -> list[ToolCall]:
        """The function calls that the model made, under the tools' own names.

        Args:
            reply: A response or its `output`, as the SDK's objects or as plain JSON.
        """
        items = reply if isinstance(reply, list) else field(reply, "output") or ()
        return self._calls((field(item, "call_id"), item) for item in items if field(item, "type") == "function_call")

    def messages(self, results: Iterable[ToolMessage]) -> list[Any]:
        """One input item for each result.

        Args:
            results: What the invoker gave for the calls.
        """
        return [
            {"type": "function_call_output", "call_id": each.tool_call_id, "output": _output(each, OPENAI_IMAGES)}
            for each in results
        ]


def _output(result: ToolMessage, images: ImageRules) -> str | list[Json]:
    parts = flagged_parts(result, images)
    return only_text(parts) or [_input_part(part) for part in parts]


def flagged_parts(result: ToolMessage, images: ImageRules) -> list[str | ImageContent]:
    """OpenAI has no flag for an error, so its text says so."""
    parts = parts_of(result, images)
    return ["Error:", *parts] if result.is_error else parts


def _input_part(part: str | ImageContent) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": data_url(part)}


def data_url(image: ImageContent) -> str:
    return f"data:{image.mime_type};base64,{image.data}"
