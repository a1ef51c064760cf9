"""Tools from typed functions."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from mcpbridge.tools.mappings import check_inputs_from_state
from mcpbridge.tools.outputs import output_schema_of
from mcpbridge.tools.running import is_async
from mcpbridge.tools.signatures.docstrings import description_of
from mcpbridge.tools.signatures.signature import Signature
from mcpbridge.tools.tool import Tool, ToolOptions

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


def create_tool_from_function(
    function: Callable[..., Any],
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool:
    """A Tool whose name, description and schemas come from a function's own.

    Args:
        function: A sync or async function, a generator, a method or a callable object.
        name: What a model calls it. By default, the function's name.
        description: What a model is told of it. By default, the function's docstring.
        output_schema: The JSON Schema that a result must fit. By default, that of the return type.
        options: `Tool`'s optional arguments.

    Raises:
        ValueError: A parameter has no type, or is another library's to fill, or there is only `*args`.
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


class DecoratedTool(Tool, Generic[P, R]):
    """How a type checker sees what `@tool` returns: a Tool that is called like its function."""

    if TYPE_CHECKING:

        def __call__(self, /, *arguments: P.args, **named: P.kwargs) -> R: ...


class ToolDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> DecoratedTool[P, R]: ...


@overload
def tool(
    function: Callable[P, R],
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> DecoratedTool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> ToolDecorator: ...
def tool(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Make a function a tool, as `@tool` or `@tool(name=...)`. The tool can still be called like the function.

    Args:
        function: A sync or async function, or a generator. Its types and its docstring describe its parameters.
        name: What a model calls it. By default, the function's name.
        description: What a model is told of it. By default, the function's docstring.
        output_schema: The JSON Schema that a result must fit. By default, that of the return type.
        options: `Tool`'s optional arguments.

    Raises:
        ValueError: A parameter has no type, or there is only `*args`.
        SchemaGenerationError: A parameter's type has no JSON Schema.
    """
    if function is None:
        return partial(create_tool_from_function, **options)
    return create_tool_from_function(function, **options)


def name_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__name__", type(function).__name__))
