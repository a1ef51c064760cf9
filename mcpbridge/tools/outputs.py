"""From what a Python function returned to a ToolResult."""

import json
from collections import deque
from collections.abc import AsyncIterator, Collection, ItemsView, Iterator, KeysView, Mapping, ValuesView
from copy import copy
from dataclasses import fields, is_dataclass, replace
from datetime import date
from functools import partial
from itertools import chain
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from mcpbridge.core.adapters import adapter_for, adapters_in_use
from mcpbridge.core.content import Content, Json, TextContent, UnknownContent
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.schema.validation import Validator
from mcpbridge.core.state import State
from mcpbridge.tools.signatures.annotations import Names
from mcpbridge.tools.signatures.hints import in_mcp_spelling
from mcpbridge.tools.signatures.result_keys import ResultKeys
from mcpbridge.tools.signatures.signature import EMPTY
from mcpbridge.tools.signatures.type_schemas import NO_SCHEMA, schema_of

_FEW = 100
"""A list of more lists than this is a table, whose cells are not searched for content blocks."""


def json_text(value: Any) -> str:
    """Any value as JSON. `NaN` and `NaT` become null, bytes base64, and an object of unknown shape its text."""
    for adapter in adapters_in_use():
        value = adapter.simplified(value)
    try:
        return _dumped(value)
    except (PydanticSerializationError, TypeError) as error:
        try:
            return _dumped(_without_missing_times(value))
        except (ValueError, TypeError, RecursionError):
            raise error from None


def _dumped(value: Any) -> str:
    try:
        return to_json(value, inf_nan_mode="null", bytes_mode="base64", fallback=_reduced).decode()
    except PydanticSerializationError as error:
        if "surrogate" not in str(error):
            raise
    reduce = partial(to_jsonable_python, bytes_mode="base64", fallback=_reduced)
    loose = json.dumps(value, ensure_ascii=False, default=reduce)
    return _dumped(from_json(loose.encode(errors="replace")))


def _without_missing_times(value: Any) -> Any:
    """With None for each `NaT`, a datetime that does not equal itself and that pydantic cannot write."""
    if isinstance(value, date):
        return value if value == value else None
    if isinstance(value, Iterator):
        raise ValueError("The first attempt has used it up.")
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True, warnings=False)
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif hasattr(value, "to_dict") or hasattr(value, "tolist"):
        value = _reduced(value)
    if isinstance(value, Mapping) and not isinstance(value, State):
        return {key if key == key else str(key): _without_missing_times(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | deque):
        return [_without_missing_times(item) for item in value]
    return value


def with_result_keys(value: Any, keys: ResultKeys) -> Any:
    """`value` as JSON values under the names or aliases that its type asks for, or itself if it needs no such care."""
    if type(value) in (str, int) or isinstance(value, ToolResult):
        return value
    try:
        keyed = keys.applied(value, _reduced)
    except (ValueError, TypeError):  # a plain dump mends more, and says what it cannot
        return value
    return value if keyed is value or as_blocks(value) else keyed


def json_value(value: Any) -> Any:
    return json.loads(json_text(value))


def _reduced(value: Any) -> Any:
    if is_block(type(value)):
        return as_block(value)
    for method in ("to_dict", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Collection) and hasattr(value, "keys") and not isinstance(value, State):
        return dict(value)  # a mapping or a database row; a State's values are not for a model
    if isinstance(value, KeysView | ValuesView | ItemsView | range | deque):
        return list(value)
    is_missing = (value != value) is value  # as a data frame's `NA` is: comparing it gives itself
    return None if is_missing else str(value)


def is_block(cls: type) -> bool:
    """Whether it is a content block, ours or another library's."""
    return issubclass(cls, Content) or adapter_for(cls).is_block(cls)


def is_result(cls: type) -> bool:
    """Whether it is the whole result of a call, ours or another library's."""
    return issubclass(cls, ToolResult) or adapter_for(cls).is_result(cls)


def as_block(item: Any) -> Content:
    if isinstance(item, TextContent) and not isinstance(item.text, str):
        return replace(item, text=json_text(item.text))
    if not isinstance(item, Content):
        return adapter_for(type(item)).as_block(item)
    if not isinstance(item, UnknownContent) and item.annotations and item.extra is None:  # not a server's
        respelled = copy(item)
        respelled.annotations = in_mcp_spelling(item.annotations)
        return respelled
    return item


def as_blocks(value: Any) -> list[Content] | None:
    """`value` as content blocks, if it is a block or a list that holds any, perhaps in a list of their own."""
    items = value if isinstance(value, list | tuple) else [value]
    kinds = set(map(type, items))
    if (list in kinds or tuple in kinds) and len(items) <= _FEW:
        kinds.update(map(type, chain.from_iterable(item for item in items if type(item) in (list, tuple))))
    known = set(filter(is_block, kinds))
    if not known:
        return None
    blocks = []
    for item in items:
        holds_blocks = type(item) in (list, tuple) and not known.isdisjoint(map(type, item))
        for part in item if holds_blocks else [item]:
            blocks.append(as_block(part) if type(part) in known else TextContent(text_of(part)))
    return blocks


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
        return ToolResult(
            [TextContent(value)],
            {"result": value if value.isascii() else json_value(value)} if wrap else None,
            value=value,
        )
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


def fitting_result(name: str, value: Any, keys: ResultKeys, schema: Validator | None, *, wrap: bool) -> ToolResult:
    """`to_result` for the tool of that name, with the keys that its return type asks for.

    Raises:
        ToolInvocationError: The value does not fit the output schema.
    """
    if type(value) in (str, int) and (schema is None or (wrap and schema.accepts(value))):
        return to_result(value, wrap=wrap)
    keyed = with_result_keys(value, keys)
    result = to_result(keyed, wrap=wrap)
    problems = _misfits(result, keyed, schema, wrap)
    if keyed is not value:
        result.value = value
        if problems:  # a schema that was given, or saved, may have the other keys
            result = to_result(value, wrap=wrap)
            problems = _misfits(result, value, schema, wrap) and problems
    if problems:
        raise ToolInvocationError(
            f"Tool {name!r} ran, but its result does not fit its declared type: {'; '.join(problems)}"
        )
    return result


def _misfits(result: ToolResult, value: Any, schema: Validator | None, wrap: bool) -> list[str]:
    if schema is None or result.is_error:
        return []
    structured = result.structured
    if wrap and isinstance(structured, dict):
        structured = structured.get("result")
    problems = schema.problems(structured)
    if problems and isinstance(value, str | int | float | list | None):  # as it was returned, not as it was wrapped
        return schema.problems(json_value(value)) or problems
    return problems


def _checked(result: ToolResult) -> ToolResult:
    """A result that a tool built itself, with everything in it fit for the wire."""
    items = result.content if isinstance(result.content, list | tuple) else [result.content]
    content = as_blocks(items) or [TextContent(text_of(item)) for item in items]
    checked = copy(result)  # `replace` would call a subclass's own constructor
    checked.content, checked.structured, checked.meta = content, json_value(result.structured), json_value(result.meta)
    return checked


def output_schema_of(annotation: Any, names: Names | None = None) -> Json | None:
    """The schema of a return type, or None where the result is text, blocks or of unknown shape."""
    annotation = _structured_type(annotation)
    if annotation is EMPTY or annotation is Any or isinstance(annotation, str) or _is_unstructured(annotation):
        return None
    try:
        schema = schema_of(annotation, "serialization", names)
    except NO_SCHEMA:
        return None
    is_text = schema.get("type") == "string" and "format" not in schema and "enum" not in schema
    return None if is_text or not schema else schema


def _structured_type(annotation: Any) -> Any:
    """In the SDK's `Annotated[CallToolResult, T]`, T is the type of the structured content."""
    if get_origin(annotation) is Annotated:
        result, marked = get_args(annotation)[:2]
        if isinstance(result, type) and adapter_for(result).is_result(result):
            return marked if isinstance(get_origin(marked) or marked, type) else result
    return annotation


def _is_unstructured(annotation: Any) -> bool:
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and (is_block(cls) or is_result(cls) or issubclass(cls, Iterator | AsyncIterator)):
        return True
    if adapter_for(cls).is_unstructured(cls):
        return True
    return any(_is_unstructured(inner) for inner in get_args(annotation))
