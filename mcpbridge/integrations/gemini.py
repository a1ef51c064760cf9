"""Tools for Gemini's `generateContent`. The `google-genai` package is not imported."""

from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from mcpbridge.core.content import ImageContent, Json
from mcpbridge.core.names import safe_name
from mcpbridge.core.result import ToolResult
from mcpbridge.integrations.images import GEMINI_IMAGES, NO_IMAGES, ImageRules
from mcpbridge.integrations.model_api import ModelAPI, call_of, field
from mcpbridge.integrations.results import data_or_text, parts_of
from mcpbridge.invoker.messages import ToolCall, ToolMessage

__all__ = ["GeminiTools"]
_OUR_ID = "mcpbridge-"
"""Starts the id of a call that came without one. Its response must have none either."""


class GeminiTools(ModelAPI):
    """Tools, calls and results in the forms of Gemini's `generateContent`.

    Args:
        tools: What `tools=` takes anywhere, or a ToolInvoker. They are read at each use, so changes are followed.
        images: Without it, each becomes a short note. Models before Gemini 3 take no image in a result.
    """

    def __init__(self, tools: Any, *, images: bool = True) -> None:
        super().__init__(tools)
        self.images = images

    def definitions(self) -> list[Any]:
        """The value for `tools` in the request's config.

        Raises:
            ValueError: Two tools have the same name.
        """
        declarations = [
            {"name": offer.name, "description": offer.description, "parameters_json_schema": offer.renamed_schema}
            for offer in self._offers().values()
        ]
        return [{"function_declarations": declarations}] if declarations else []

    def calls(self, reply: Any) -> list[ToolCall]:
        """The function calls that the model made, under the tools' and parameters' own names.

        Args:
            reply: A response, whose first candidate is read, a content or its `parts`; as the SDK's objects or as
                plain JSON.
        """
        candidates = field(reply, "candidates")
        content = field(candidates[0], "content") if candidates else reply
        parts = content if isinstance(content, list) else field(content, "parts")
        offers, calls = self._offers(), []
        for part in parts or ():
            request = field(part, "function_call") or field(part, "functionCall")
            if request is not None:
                call_id = field(request, "id") or _OUR_ID + uuid4().hex
                calls.append(call_of(offers, call_id, field(request, "name"), field(request, "args") or {}))
        return calls

    def messages(self, results: Iterable[ToolMessage]) -> list[Any]:
        """The one content that holds all the results, or nothing if there are none.

        Args:
            results: What the invoker gave for the calls.
        """
        parts = [{"function_response": self._function_response(each)} for each in results]
        return [{"role": "user", "parts": parts}] if parts else []

    def _function_response(self, result: ToolMessage) -> Json:
        response, images = response_of(result, GEMINI_IMAGES if self.images else NO_IMAGES)
        made: Json = {"name": safe_name(result.name), "response": response}
        if not result.tool_call_id.startswith(_OUR_ID):
            made["id"] = result.tool_call_id
        if images:
            made["parts"] = [{"inline_data": {"mime_type": each.mime_type, "data": each.data}} for each in images]
        return made


def response_of(result: ToolResult, rules: ImageRules) -> tuple[Json, list[ImageContent]]:
    """A function response's `response`, and the images that go beside it."""
    parts = parts_of(result, rules)
    images = [part for part in parts if isinstance(part, ImageContent)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        return {"error": text}, images
    if '"$ref"' in text:  # as data, the API would take it for a reference to one of the response's parts
        return {"output": text}, images
    return {"output": data_or_text(result, text)}, images
