"""Tools for Anthropic's Messages API. The `anthropic` package is not imported."""

from collections.abc import Iterable
from typing import Any

from mcpbridge.core.content import ImageContent, Json
from mcpbridge.integrations.images import ANTHROPIC_IMAGES, NO_IMAGES
from mcpbridge.integrations.model_api import ModelAPI, call_of, field
from mcpbridge.integrations.results import parts_of
from mcpbridge.integrations.strict_schemas import AnthropicBudget
from mcpbridge.invoker.messages import ToolCall, ToolMessage

__all__ = ["AnthropicTools"]


class AnthropicTools(ModelAPI):
    """Tools, calls and results in the forms of Anthropic's Messages API.

    Args:
        tools: What `tools=` takes anywhere, or a ToolInvoker. They are read at each use, so changes are followed.
        strict: Use strict mode for each tool whose schema has a strict form, in their order, as far as the API's
            limits for one request allow. The others are sent as not strict.
    """

    def __init__(self, tools: Any, *, strict: bool = False) -> None:
        super().__init__(tools)
        self.strict = strict

    def definitions(self) -> list[Any]:
        """The value for `tools=`.

        Raises:
            ValueError: Two tools have the same name.
        """
        budget = AnthropicBudget()
        definitions = []
        for offer in self._offers().values():
            schema = offer.renamed_schema
            definition: Json = {"name": offer.name, "description": offer.description, "input_schema": schema}
            strict = budget.strict_schema(schema) if self.strict else None
            if strict is not None:
                definition |= {"input_schema": strict, "strict": True}
            definitions.append(definition)
        return definitions

    def calls(self, reply: Any) -> list[ToolCall]:
        """The tool calls that the model made, under the tools' and parameters' own names.

        Args:
            reply: A message or its `content`, as the SDK's objects or as plain JSON.
        """
        offers = self._offers()
        blocks = reply if isinstance(reply, list) else field(reply, "content")
        return [
            call_of(offers, field(block, "id"), field(block, "name"), field(block, "input"))
            for block in blocks or ()
            if field(block, "type") == "tool_use"
        ]

    def messages(self, results: Iterable[ToolMessage]) -> list[Any]:
        """The one user message that holds all the results, or nothing if there are none.

        Args:
            results: What the invoker gave for the calls.
        """
        blocks = [_result_block(each) for each in results]
        return [{"role": "user", "content": blocks}] if blocks else []


def _result_block(result: ToolMessage) -> Json:
    images = NO_IMAGES if result.is_error else ANTHROPIC_IMAGES  # the API takes only text in an error
    content = [_block(part) for part in parts_of(result, images)]
    return {"type": "tool_result", "tool_use_id": result.tool_call_id, "content": content, "is_error": result.is_error}


def _block(part: str | ImageContent) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}
