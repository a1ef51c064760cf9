"""Our types as MCP's JSON, and back. The SDK checks that JSON on its way in and out."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from mcp_types import SERVER_INFO_META_KEY
from pydantic.alias_generators import to_camel

from mcpbridge.core.content import (
    AudioContent,
    Content,
    EmbeddedResource,
    ImageContent,
    Json,
    ResourceContents,
    ResourceLink,
    TextContent,
)
from mcpbridge.core.input_requests import Question
from mcpbridge.core.result import ToolResult
from mcpbridge.tools.prompt import Prompt, PromptMessage, PromptResult
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool

_BLOCKS: dict[str, type[Content]] = {
    "text": TextContent,
    "image": ImageContent,
    "audio": AudioContent,
    "resource": EmbeddedResource,
    "resource_link": ResourceLink,
}


def _keys(*attributes: str) -> dict[str, str]:
    return {name: "_meta" if name == "meta" else to_camel(name) for name in attributes}


_KEYS: dict[type, dict[str, str]] = {
    cls: _keys(*(field.name for field in fields(cls))) for cls in (*_BLOCKS.values(), ResourceContents)
}
_DESCRIBED = ("name", "title", "description", "icons", "meta")
TOOL_KEYS = {**_keys(*_DESCRIBED, "annotations", "output_schema"), "parameters": "inputSchema"}
RESOURCE_KEYS = _keys(*_DESCRIBED, "annotations", "mime_type", "size")
PROMPT_KEYS = _keys(*_DESCRIBED, "arguments")


def attributes_from(data: Mapping[str, Any], keys: Mapping[str, str]) -> Json:
    return {name: data.get(key) for name, key in keys.items()}


def _encoded(value: Any, keys: Mapping[str, str]) -> Json:
    return {key: item for name, key in keys.items() if (item := getattr(value, name)) is not None}


def encode_block(block: Content) -> Json:
    if type(block) is TextContent and block.annotations is None and block.meta is None:
        return {"type": "text", "text": block.text}
    kind, cls = next((kind, cls) for kind, cls in _BLOCKS.items() if isinstance(block, cls))
    data = {"type": kind, **_encoded(block, _KEYS[cls])}
    if isinstance(block, EmbeddedResource):
        data["resource"] = encode_contents(block.resource)
    return data


def decode_block(data: Json) -> Content:
    cls = _BLOCKS[data.get("type", "text")]
    attributes = attributes_from(data, _KEYS[cls])
    if cls is EmbeddedResource:
        attributes["resource"] = decode_contents(data["resource"])
    return cls(**attributes)


def encode_contents(contents: ResourceContents) -> Json:
    return _encoded(contents, _KEYS[ResourceContents])


def decode_contents(data: Json) -> ResourceContents:
    return ResourceContents(**attributes_from(data, _KEYS[ResourceContents]))


def encode_result(result: ToolResult, *, objects_only: bool = False) -> Json:
    data: Json = {"content": [encode_block(block) for block in result.content], "isError": result.is_error}
    if (structured := result.structured) is not None:
        data["structuredContent"] = (
            {"result": structured} if objects_only and type(structured) is not dict else structured
        )
    if result.meta:
        data["_meta"] = result.meta
    return data


def decode_result(data: Json) -> ToolResult:
    content = [decode_block(block) for block in data["content"]]
    return ToolResult(content, data.get("structuredContent"), bool(data.get("isError")), _own_meta(data))


def _own_meta(data: Json) -> Json | None:
    """A result's `_meta` without the stamp of the server that sent it, which belongs to that hop alone."""
    meta = data.get("_meta")
    return ({key: value for key, value in meta.items() if key != SERVER_INFO_META_KEY} or None) if meta else None


def encode_prompt_result(result: PromptResult) -> Json:
    messages = [{"role": message.role, "content": encode_block(message.content)} for message in result.messages]
    return {"messages": messages, **_encoded(result, _keys("description", "meta"))}


def decode_prompt_result(data: Json) -> PromptResult:
    messages = [PromptMessage(decode_block(message["content"]), message["role"]) for message in data["messages"]]
    return PromptResult(messages, data.get("description"), _own_meta(data))


def encode_input_requests(questions: Mapping[str, Question]) -> Json:
    return {key: {"method": question.method, "params": question.params} for key, question in questions.items()}


def decode_input_requests(data: Json) -> dict[str, Question]:
    return {key: Question(request["method"], request.get("params") or {}) for key, request in data.items()}


def encode_tool(tool: Tool) -> Json:
    data = _encoded(tool, TOOL_KEYS)
    for key in data.keys() & {"inputSchema", "outputSchema"}:
        data[key] = _as_object_schema(data[key])
    return data


def _as_object_schema(schema: Json) -> Json:
    """Older clients refuse a whole listing for one root without a type, or one property whose schema is `true`."""
    shaped = {"type": "object", **schema}
    if "properties" in schema:
        shaped["properties"] = {
            name: {} if each is True else {"not": {}} if each is False else each
            for name, each in schema["properties"].items()
        }
    return shaped


def encode_resource(resource: Resource) -> Json:
    return {"uriTemplate" if resource.is_template else "uri": resource.uri, **_encoded(resource, RESOURCE_KEYS)}


def encode_prompt(prompt: Prompt) -> Json:
    return _encoded(prompt, PROMPT_KEYS)
