"""Functions over anything that is passed as `tools=`: a Toolset, a mixed list or None."""

from collections.abc import Iterable
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.serialization import from_dict
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import adopt, as_toolset


def warm_up_tools(tools: Any = None) -> None:
    as_toolset(tools).warm_up()


def flatten_tools_or_toolsets(tools: Any) -> list[Tool]:
    return list(iter(as_toolset(tools)))


def serialize_tools_or_toolset(tools: Any) -> Json | list[Json] | None:
    if isinstance(tools, list | tuple):
        return [adopt(each).to_dict() for each in tools]
    return None if tools is None else adopt(tools).to_dict()


def deserialize_tools_or_toolset_inplace(
    data: Json, key: str = "tools", *, allowed_modules: Iterable[str] = ()
) -> None:
    """Replace `data[key]`, as `serialize_tools_or_toolset` made it, with the objects."""
    allowed = [allowed_modules] if isinstance(allowed_modules, str) else list(allowed_modules)

    def load(saved: Any) -> Any:
        try:
            return adopt(from_dict(saved, allowed_modules=allowed))
        except TypeError as error:
            raise SerializationError(f"The saved {key!r} cannot be loaded: {error}") from None

    if isinstance(data.get(key), list):
        data[key] = [load(each) for each in data[key]]
    elif data.get(key) is not None:
        data[key] = load(data[key])
