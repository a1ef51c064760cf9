"""An MCPToolset's options as attributes, wherever it keeps them."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar

from mcpbridge.client.connection.session import ProtocolMode

T = TypeVar("T")
_ByTool = Mapping[str, Mapping[str, Any]]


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

    protocol = _KeptIn[ProtocolMode]("connection.options")
    max_message_bytes = _KeptIn[int]("connection.options")

    elicitation_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
    sampling_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
    roots_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
    progress_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
    log_callback = _KeptIn[Callable[..., Any] | None]("connection.options.callbacks")
