"""Tools from typed functions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack, overload

from mcpbridge.core.content import Json
from mcpbridge.tools.mappings import check_inputs_from_state
from mcpbridge.tools.outputs import output_schema_of
from mcpbridge.tools.running import is_async
from mcpbridge.tools.signatures.docstrings import description_of
from mcpbridge.tools.signatures.signature import Signature
from mcpbridge.tools.tool import Tool


class ToolOptions(TypedDict, total=False):
    """The optional arguments that every kind of tool takes."""

    outputs_to_string: Mapping[str, Any] | None
    inputs_from_state: Mapping[str, str] | None
    outputs_to_state: Mapping[str, Mapping[str, Any]] | None
    output_schema: Json | None
    title: str | None
    annotations: Json | None
    icons: list[Json] | None
    meta: Json | None


def create_tool_from_function(
    function: Callable[..., Any],
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool:
    """A Tool whose name, description and schemas come from a function's own.

    Raises:
        ValueError: A parameter has no type, or there is only `*args`.
        SchemaGenerationError: A parameter's type has no JSON Schema.
    """
    if not callable(function):
        raise TypeError(f"Expected a function, not {type(function).__name__}. To name a tool, write @tool(name=...).")
    if isinstance(function, Tool):
        raise TypeError(f"{function.name!r} is a tool already. Use its `renamed`, or pass its `function`.")
    name = name or name_of(function)
    signature = Signature.of(function)
    if not signature.parameters and signature.takes_positional:
        raise ValueError(
            f"{name!r} takes only *args, which a model cannot give. Name its parameters; a decorator needs "
            "functools.wraps to pass them on."
        )
    from_state = options.get("inputs_from_state")
    check_inputs_from_state(from_state, None if signature.takes_any else signature.parameters)
    if "output_schema" not in options:
        options["output_schema"] = output_schema_of(signature.returns, signature.names)
    return Tool(
        name,
        description_of(function) if description is None else description,
        signature.schema(name, hidden=(from_state or {}).values()),
        None if is_async(function) else function,
        async_function=function if is_async(function) else None,
        **options,
    )


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`create_tool_from_function` as a decorator: `@tool` or `@tool(name=...)`."""
    if function is None:
        return partial(create_tool_from_function, **options)
    return create_tool_from_function(function, **options)


def name_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__name__", type(function).__name__))
