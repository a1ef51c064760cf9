"""Our types as MCP's JSON, and back. What we have no attribute for travels in `extra`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any

from pydantic.alias_generators import to_camel

from mcpbridge.core.content import (
    BLOCK_TYPES,
    AudioContent,
    Content,
    EmbeddedResource,
    Json,
    ResourceContents,
    ResourceLink,
    TextContent,
    UnknownContent,
    as_text,
)
from mcpbridge.core.input_requests import Question
from mcpbridge.core.result import ToolResult
from mcpbridge.protocol import hops
from mcpbridge.protocol.sdk import LATEST_MODERN_VERSION, MODERN_PROTOCOL_VERSIONS, SERVER_INFO_META_KEY
from mcpbridge.tools.prompt import Prompt, PromptMessage, PromptResult
from mcpbridge.tools.resource import RelayedContents, Resource
from mcpbridge.tools.tool import Tool

# The protocol version that brought each kind of block. One that we do not know is taken to be recent.
_KNOWN_SINCE: dict[type, str] = {AudioContent: "2025-03-26", ResourceLink: "2025-06-18", UnknownContent: "2025-11-25"}
_STRUCTURED_SINCE = "2025-06-18"


def _keys(*attributes: str) -> dict[str, str]:
    return {name: "_meta" if name == "meta" else to_camel(name) for name in attributes}


_KEYS: dict[type, dict[str, str]] = {
    cls: _keys(*(field.name for field in fields(cls) if field.name != "extra"))
    for cls in (*BLOCK_TYPES.values(), ResourceContents)
}
_DESCRIBED = ("name", "title", "description", "icons", "meta")
TOOL_KEYS = {**_keys(*_DESCRIBED, "annotations", "output_schema"), "parameters": "inputSchema"}
RESOURCE_KEYS = _keys(*_DESCRIBED, "annotations", "mime_type", "size")
PROMPT_KEYS = _keys(*_DESCRIBED, "arguments")


_FILLED_IN = ("description", "arguments")
"""What our objects have an empty value for, even where the server gave none."""
WRAPPED_RESULT = "mcpbridge/wrapped"
"""In a result's `_meta`, says that its structured content is `{"result": value}`, where no output schema does."""
_RESULT_KEYS = {"content", "structuredContent", "isError", "_meta", *hops.RESULT_FIELDS}


def attributes_from(data: Mapping[str, Any], keys: Mapping[str, str]) -> Json:
    return {name: data.get(key) for name, key in keys.items()}


def extra_of(data: Json, known: Collection[str]) -> Json:
    """The fields that no attribute holds, and those that came empty, which are sent again only if they came."""
    return {key: value for key, value in data.items() if key not in known or (key in _FILLED_IN and not value)}


def _encoded(value: Any, keys: Mapping[str, str]) -> Json:
    extra = value.unknown_fields if isinstance(value, Tool | Resource | Prompt) else value.extra
    data = dict(extra or {})
    for name, key in keys.items():
        item = getattr(value, name)
        is_filler = extra is not None and key in _FILLED_IN and not item
        if item is not None and not is_filler:
            data[key] = item
    return data


def encode_block(block: Content, version: str = LATEST_MODERN_VERSION) -> Json:
    """A caller whose protocol version lacks that kind of block gets a short note in its place."""
    if type(block) is TextContent and block.annotations is None and block.meta is None and not block.extra:
        return {"type": "text", "text": block.text}
    if any(isinstance(block, cls) and version < since for cls, since in _KNOWN_SINCE.items()):
        return {"type": "text", "text": as_text(block)}
    if isinstance(block, UnknownContent):
        return block.extra
    kind, cls = next((kind, cls) for kind, cls in BLOCK_TYPES.items() if isinstance(block, cls))
    data = {"type": kind, **_encoded(block, _KEYS[cls])}
    if isinstance(block, EmbeddedResource):
        data["resource"] = encode_contents(block.resource)
    return data


def decode_block(data: Json) -> Content:
    cls = BLOCK_TYPES.get(data["type"])
    if cls is None:
        return UnknownContent(data)
    if cls is TextContent and len(data) == 2:
        return TextContent(data["text"], extra={})
    attributes = attributes_from(data, _KEYS[cls])
    if cls is EmbeddedResource:
        attributes["resource"] = decode_contents(data["resource"])
    return cls(**attributes, extra=extra_of(data, {"type", *_KEYS[cls].values()}))


def encode_contents(contents: ResourceContents) -> Json:
    return _encoded(contents, _KEYS[ResourceContents])


def decode_contents(data: Json) -> ResourceContents:
    keys = _KEYS[ResourceContents]
    return ResourceContents(**attributes_from(data, keys), extra=extra_of(data, keys.values()))


def encode_read_result(contents: Iterable[ResourceContents]) -> Json:
    extra = contents.extra if isinstance(contents, RelayedContents) else {}
    return {**extra, "contents": [encode_contents(each) for each in contents]}


def decode_read_result(data: Json) -> RelayedContents:
    contents = RelayedContents(map(decode_contents, data["contents"]))
    contents.extra = relayed_fields(data)
    del contents.extra["contents"]
    return contents


def relayed_fields(result: Json) -> Json:
    """A server's result without what belongs to its hop."""
    relayed = extra_of(result, {"_meta", *hops.RESULT_FIELDS})
    if meta := _own_meta(result):
        relayed["_meta"] = meta
    return relayed


def encode_result(result: ToolResult, version: str = LATEST_MODERN_VERSION) -> Json:
    content = [encode_block(block, version) for block in result.content]
    data: Json = {"content": content, "isError": result.is_error}
    if result.extra is not None:
        data = {**result.extra, **data} if result.is_error else {**result.extra, "content": content}
    structured = result.structured
    if structured is not None:
        if type(structured) is not dict and version not in MODERN_PROTOCOL_VERSIONS:
            structured = {"result": structured}
        data["structuredContent"] = structured
        if not content and version < _STRUCTURED_SINCE:
            data["content"] = [{"type": "text", "text": result.text}]
    if result.meta:
        data["_meta"] = result.meta
    return data


def decode_result(data: Json) -> ToolResult:
    content = list(map(decode_block, data["content"]))
    extra = {} if _RESULT_KEYS.issuperset(data) else {key: data[key] for key in data if key not in _RESULT_KEYS}
    if data.get("isError") is False:
        extra["isError"] = False
    return ToolResult(content, data.get("structuredContent"), bool(data.get("isError")), _own_meta(data), extra=extra)


def _own_meta(data: Json) -> Json | None:
    """A result's `_meta` without the stamp of the server that sent it, which belongs to that hop alone."""
    meta = data.get("_meta")
    if not meta or (len(meta) == 1 and SERVER_INFO_META_KEY in meta):
        return None
    return {key: value for key, value in meta.items() if key != SERVER_INFO_META_KEY}


def encode_prompt_result(result: PromptResult, version: str = LATEST_MODERN_VERSION) -> Json:
    messages = [
        {**(message.extra or {}), "role": message.role, "content": encode_block(message.content, version)}
        for message in result.messages
    ]
    return {**_encoded(result, _keys("description", "meta")), "messages": messages}


def decode_prompt_result(data: Json) -> PromptResult:
    messages = []
    for each in data["messages"]:
        messages.append(PromptMessage(decode_block(each["content"]), each["role"]))
        messages[-1].extra = extra_of(each, ("role", "content"))
    extra = extra_of(data, {"messages", "description", "_meta", *hops.RESULT_FIELDS})
    return PromptResult(messages, data.get("description"), _own_meta(data), extra=extra)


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
        shaped["properties"] = {name: _as_object(each) for name, each in schema["properties"].items()}
    return shaped


def _as_object(schema: Json | bool) -> Json:
    if isinstance(schema, bool):
        return {} if schema else {"not": {}}
    return schema


def encode_resource(resource: Resource) -> Json:
    return {"uriTemplate" if resource.is_template else "uri": resource.uri, **_encoded(resource, RESOURCE_KEYS)}


def encode_prompt(prompt: Prompt) -> Json:
    return _encoded(prompt, PROMPT_KEYS)
