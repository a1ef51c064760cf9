"""From what a Python function returned to a ToolResult."""

import json
from collections import deque
from collections.abc import AsyncIterator, Collection, ItemsView, Iterator, KeysView, ValuesView
from dataclasses import replace
from functools import partial
from typing import Any, get_args, get_origin

from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from mcpbridge.core.adapters import adapter_for, adapters_in_use
from mcpbridge.core.content import Content, Json, TextContent
from mcpbridge.core.result import ToolResult
from mcpbridge.core.state import State
from mcpbridge.tools.signatures.annotations import Names
from mcpbridge.tools.signatures.signature import EMPTY
from mcpbridge.tools.signatures.type_schemas import NO_SCHEMA, schema_of


def json_text(value: Any) -> str:
    """Any value as JSON. `NaN` becomes null, bytes become base64, and an object of unknown shape becomes its text."""
    for adapter in adapters_in_use():
        value = adapter.simplified(value)
    try:
        return to_json(value, inf_nan_mode="null", bytes_mode="base64", fallback=_reduced).decode()
    except PydanticSerializationError as error:
        if "surrogate" not in str(error):
            raise
    reduce = partial(to_jsonable_python, bytes_mode="base64", fallback=_reduced)
    loose = json.dumps(value, ensure_ascii=False, default=reduce)
    return json_text(from_json(loose.encode(errors="replace")))


def json_value(value: Any) -> Any:
    return json.loads(json_text(value))


def _reduced(value: Any) -> Any:
    for method in ("to_dict", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Collection) and hasattr(value, "keys") and not isinstance(value, State):
        return dict(value)  # a mapping or a database row; a State's values are not for a model
    return list(value) if isinstance(value, KeysView | ValuesView | ItemsView | range | deque) else str(value)


def as_blocks(value: Any) -> list[Content] | None:
    """`value` as content blocks, if it is a block or a list that holds any."""
    items = value if isinstance(value, list | tuple) else [value]
    known = {cls for cls in set(map(type, items)) if issubclass(cls, Content) or adapter_for(cls).is_block(cls)}
    if not known:
        return None
    return [_block(item) if type(item) in known else TextContent(text_of(item)) for item in items]


def _block(item: Any) -> Content:
    if isinstance(item, TextContent) and not isinstance(item.text, str):
        return replace(item, text=json_text(item.text))
    return item if isinstance(item, Content) else adapter_for(type(item)).as_block(item)


def text_of(value: Any) -> str:
    return value if type(value) is str else json_text(value)


def to_result(value: Any, *, wrap: bool = False) -> ToolResult:
    """A string is text and blocks are content. Anything else is JSON text plus structured content.

    With `wrap`, the tool has promised `{"result": ...}`, so even a string or an object goes inside.
    """
    cls = type(value)
    if cls is int:
        return ToolResult([TextContent(str(value))], {"result": value}, value=value)
    if cls is str:
        return ToolResult([TextContent(value)], {"result": json_value(value)} if wrap else None, value=value)
    if isinstance(value, ToolResult):
        result = _checked(value)
        if wrap and not isinstance(result.structured, dict | None):
            result.structured = {"result": result.structured}
        return result
    if (blocks := as_blocks(value)) is not None:
        return ToolResult(blocks, value=value)
    text = json_text(value)
    structured = json.loads(text)
    if isinstance(value, str) and not wrap:
        return ToolResult([TextContent(structured)], value=value)
    if wrap or not isinstance(structured, dict):
        structured = {"result": structured}
    return ToolResult([TextContent(text)], structured, value=value)


def _checked(result: ToolResult) -> ToolResult:
    """A result that a tool built itself, with everything in it fit for the wire."""
    items = result.content if isinstance(result.content, list | tuple) else [result.content]
    content = as_blocks(items) or [TextContent(text_of(item)) for item in items]
    return replace(result, content=content, structured=json_value(result.structured), meta=json_value(result.meta))


def output_schema_of(annotation: Any, names: Names | None = None) -> Json | None:
    """The schema of a return type, or None where the result is text, blocks or of unknown shape."""
    if annotation is EMPTY or annotation is Any or isinstance(annotation, str) or _is_unstructured(annotation):
        return None
    try:
        schema = schema_of(annotation, "serialization", names)
    except NO_SCHEMA:
        return None
    is_text = schema.get("type") == "string" and "format" not in schema and "enum" not in schema
    return None if is_text or not schema else schema


def _is_unstructured(annotation: Any) -> bool:
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and issubclass(cls, Content | ToolResult | Iterator | AsyncIterator):
        return True
    if adapter_for(cls).is_unstructured(cls):
        return True
    return any(_is_unstructured(inner) for inner in get_args(annotation))
