"""Functions over anything that is passed as `tools=`: a Toolset, a mixed list or None."""

from collections.abc import Iterable
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.serialization import from_dict
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import adopt, as_toolset


def warm_up_tools(tools: Any = None) -> None:
    """Warm up each tool and toolset, together.

    Args:
        tools: A Toolset, a mixed list or None.

    Raises:
        MCPConnectionError: A server cannot be started or reached.
    """
    as_toolset(tools).warm_up()


def flatten_tools_or_toolsets(tools: Any) -> list[Tool]:
    """All the tools in one list. A lazy toolset is warmed up for it.

    Args:
        tools: A Toolset, a mixed list or None.

    Raises:
        ValueError: Two tools have the same name.
    """
    return list(iter(as_toolset(tools)))


def serialize_tools_or_toolset(tools: Any) -> Json | list[Json] | None:
    """Save in the same shape: a mapping, a list of them, or None.

    Args:
        tools: A Toolset, a mixed list or None.

    Raises:
        SerializationError: One holds a literal credential, or code that has no import path.
    """
    if isinstance(tools, list | tuple):
        return [adopt(each).to_dict() for each in tools]
    return None if tools is None else adopt(tools).to_dict()


def deserialize_tools_or_toolset_inplace(
    data: Json, key: str = "tools", *, allowed_modules: Iterable[str] = ()
) -> None:
    """Replace what `serialize_tools_or_toolset` made with the objects.

    Args:
        data: The mapping to change.
        key: Where in it the saved tools are.
        allowed_modules: As for `from_dict`.

    Raises:
        SerializationError: The data is malformed, or names code that is not allowed.
    """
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
