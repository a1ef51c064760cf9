"""LangChain's tools as ours."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args
from uuid import uuid4

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function
from langchain_core.utils.pydantic import get_fields

from mcpbridge.core.content import AudioContent, Content, ImageContent, Json, TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.errors import SerializationError, ToolInvocationError, describe
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.core.schema.mending import mend_schema
from mcpbridge.tools.outputs import json_text
from mcpbridge.tools.running import Runner
from mcpbridge.tools.tool import Tool


class LangChainTool(Tool):
    """What a LangChain tool becomes when it is put in a Toolset, an invoker, a server or a pipeline.

    Each injected argument comes from the State key of its name.
    """

    def __init__(self, original: BaseTool) -> None:
        self.original = original
        try:
            parameters, self._runner = _parameters(original), _LangChainRunner(original)
        except Exception as error:
            raise ValueError(f"Tool {original.name!r}: LangChain cannot make its schema: {describe(error)}") from error
        injected = self._runner.injected
        parameters["properties"] = {**parameters.get("properties", {}), **{name: {} for name in injected}}
        from_state = {name: name for name in injected}
        super().__init__(original.name, original.description, parameters, inputs_from_state=from_state or None)

    def _make_runner(self, function: Callable[..., Any] | None, async_function: Callable[..., Any] | None) -> Runner:
        return self._runner

    def _identity(self) -> tuple[Any, ...]:
        return (self.name, id(self.original))

    def _to_data(self) -> Json:
        raise SerializationError(
            f"{self.name!r} is a LangChain tool, which has no saved form. Name its file in a config instead."
        )


def _parameters(original: BaseTool) -> Json:
    if isinstance(original.args_schema, dict):
        return mend_schema(original.args_schema)
    return dict(convert_to_openai_function(original)["parameters"])


class _LangChainRunner(Runner):
    def __init__(self, original: BaseTool) -> None:
        self._original = original
        self._required: list[str] = []
        self._takes_call_id = False
        self.injected: list[str] = []
        """The arguments that LangChain keeps from a model, for a graph or a program to give."""
        shown = original.tool_call_schema
        if isinstance(shown, dict):
            return
        whole = original.get_input_schema()
        for name, annotation in get_all_basemodel_annotations(whole).items():
            if any(mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in get_args(annotation)):
                self._takes_call_id = True
            elif name not in get_fields(shown):
                self.injected.append(name)
                if _is_required(get_fields(whole).get(name)):
                    self._required.append(name)

    @property
    def uses_context(self) -> bool:
        return False

    async def run(self, arguments: Json, context: Context) -> Any:
        original = self._original
        request = self._request(arguments, context.call_id)
        if _is_async(original):
            return _value_of(await original.ainvoke(request))
        return _value_of(await in_thread(partial(original.invoke, request), calling=original.invoke))

    def _request(self, arguments: Json, call_id: str) -> Json:
        original = self._original
        for name in self._required:
            if name not in arguments:
                raise ToolInvocationError(
                    f"Tool {original.name!r} cannot run: its {name!r} is injected, and the State has no such key."
                )
        # Plain arguments give the plain value, where a whole call gives it as text. But only the answer to a whole
        # call has a status and an artifact, and arguments that look like a whole call would be taken for one.
        handles_errors = original.handle_tool_error or original.handle_validation_error
        has_artifact = original.response_format == "content_and_artifact"
        if handles_errors or has_artifact or self._takes_call_id or arguments.get("type") == "tool_call":
            return {"type": "tool_call", "id": call_id or uuid4().hex, "name": original.name, "args": dict(arguments)}
        return dict(arguments)


def _is_required(field: Any) -> bool:
    return bool(field.is_required() if hasattr(field, "is_required") else getattr(field, "required", False))


def _is_async(original: BaseTool) -> bool:
    """LangChain would run a sync tool on an executor's thread, where a stuck one keeps the process alive."""
    if hasattr(original, "coroutine"):
        return original.coroutine is not None
    return any("_arun" in vars(cls) for cls in type(original).__mro__ if cls is not BaseTool)


def _value_of(output: Any) -> Any:
    """A ToolResult for a message or for content blocks. Any other value stays as it is."""
    if not isinstance(output, ToolMessage):
        has_blocks = isinstance(output, list) and any(isinstance(each, dict) and _block(each) for each in output)
        return ToolResult(_blocks(output)) if has_blocks else output
    # Any other artifact is kept from the model by design, and a client would show it to one.
    structured = output.artifact.get("structured_content") if isinstance(output.artifact, dict) else None
    content = [output.content] if isinstance(output.content, str) else output.content
    return ToolResult(_blocks(content), structured, is_error=output.status == "error")


def _blocks(items: list[Any]) -> list[Content]:
    return [_block(item) or TextContent(json_text(item)) for item in items]


def _block(item: Any) -> Content | None:
    match item:
        case str():
            return TextContent(item)
        case {"type": "text", "text": str(text)} if item.keys() <= {"type", "text", "id", "annotations", "extras"}:
            return TextContent(text)
        case {"type": "image" | "audio", "mime_type": str(mime_type)} if item.get("base64") or item.get("data"):
            media = ImageContent if item["type"] == "image" else AudioContent
            return media(item.get("base64") or item["data"], mime_type)
        case {"type": "image", "source": {"type": "base64", "media_type": str(mime_type), "data": str(data)}}:
            return ImageContent(data, mime_type)
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:") and ";base64," in url:
            mime_type, _, data = url.removeprefix("data:").partition(";base64,")
            return ImageContent(data, mime_type)
    return None
