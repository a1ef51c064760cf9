"""`MCPToolset`'s keyword arguments, spelled out for type checkers and as attributes. Its docstring explains them."""

import os
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Generic, Literal, TypedDict, TypeVar

from mcpbridge.core.input_requests import Question

SILENCE_SECONDS = 600.0
T = TypeVar("T")
_ByTool = Mapping[str, Mapping[str, Any]]


class CallbackOptions(TypedDict, total=False):
    elicitation_callback: Callable[[Question], Any] | None
    sampling_callback: Callable[[Question], Any] | None
    roots_callback: Callable[[], Any] | None
    progress_callback: Callable[[float, float | None, str | None], Any] | None
    log_callback: Callable[[str, Any], Any] | None


class FilterOptions(TypedDict, total=False):
    include: Sequence[str] | None
    exclude: Sequence[str] | None
    read_only: bool
    prefix: str | None
    safe_names: bool


class ByToolOptions(TypedDict, total=False):
    rename: Mapping[str, str] | None
    descriptions: Mapping[str, str] | None
    fixed_arguments: Mapping[str, Mapping[str, Any]] | None
    retry: Sequence[str] | None
    inputs_from_state: Mapping[str, Mapping[str, str]] | None
    outputs_to_state: Mapping[str, Mapping[str, Any]] | None
    outputs_to_string: Mapping[str, Mapping[str, Any]] | None


class ConnectionOptions(TypedDict, total=False):
    connection_timeout: float
    invocation_timeout: float | None
    progress_extends_timeout: bool
    eager_connect: bool
    protocol: Literal["auto", "legacy"]
    max_message_bytes: int
    lock: str | os.PathLike[str] | None
    on_demand: bool
    idle_timeout: float | None
    max_connections: int
    per_caller: bool
    relay_roots: bool


class SelectionAndCallbacks(FilterOptions, ByToolOptions, CallbackOptions, total=False):
    """What `MCPToolset` takes besides its named parameters."""


class ToolsetOptions(ConnectionOptions, SelectionAndCallbacks, total=False):
    """All of them, for a function that passes them on."""

    tool_names: Sequence[str] | None
    name: str | None


class SingleToolOptions(ConnectionOptions, FilterOptions, CallbackOptions, total=False):
    """`MCPTool`'s, where those that go by tool are given directly."""

    fixed_arguments: Mapping[str, Any] | None
    inputs_from_state: Mapping[str, str] | None
    outputs_to_state: Mapping[str, Any] | None
    outputs_to_string: Mapping[str, Any] | None


class _KeptIn(Generic[T]):
    """Reads the attribute of the same name from `holder`. Unlike a property, it lets a subclass assign its own."""

    def __init__(self, holder: str) -> None:
        self._holder = holder

    def __set_name__(self, owner: type, name: str) -> None:
        self._read = attrgetter(f"{self._holder}.{name}")

    def __get__(self, toolset: object, owner: type) -> T:
        value: Any = self if toolset is None else self._read(toolset)
        return value  # type: ignore[no-any-return]


class ReadableOptions:
    """Those that are no plain attributes of the toolset."""

    tool_names = _KeptIn[Sequence[str] | None]("selection")
    include = _KeptIn[Sequence[str] | None]("selection")
    exclude = _KeptIn[Sequence[str]]("selection")
    read_only = _KeptIn[bool]("selection")
    prefix = _KeptIn[str]("selection")
    rename = _KeptIn[Mapping[str, str]]("selection")
    safe_names = _KeptIn[bool]("selection")
    descriptions = _KeptIn[Mapping[str, str]]("selection")
    fixed_arguments = _KeptIn[_ByTool]("selection")
    retry = _KeptIn[Sequence[str]]("selection")
    inputs_from_state = _KeptIn[_ByTool]("selection")
    outputs_to_state = _KeptIn[_ByTool]("selection")
    outputs_to_string = _KeptIn[_ByTool]("selection")

    protocol = _KeptIn[Literal["auto", "legacy"]]("connection.options")
    max_message_bytes = _KeptIn[int]("connection.options")
    relay_roots = _KeptIn[bool]("connection.options")

    elicitation_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
    sampling_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
    roots_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
    progress_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
    log_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")


def with_default_timeout(options: Mapping[str, Any]) -> dict[str, Any]:
    """Where nobody has set a limit, the caller's own cancellation governs, and only a long silence ends a call."""
    if "invocation_timeout" in options:
        return dict(options)
    return {"invocation_timeout": SILENCE_SECONDS, "progress_extends_timeout": True, **options}
