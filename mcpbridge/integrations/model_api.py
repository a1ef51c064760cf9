"""What the adapters for model APIs share: safe names, and the way back from them."""

from collections.abc import Mapping
from typing import Any

from mcpbridge.core.names import safe_name
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.tools.helpers import flatten_tools_or_toolsets
from mcpbridge.tools.tool import Tool


class ModelAPI:
    """Built on what `tools=` takes, or on a ToolInvoker. The tools are read at each use, so changes are followed."""

    def __init__(self, tools: Any) -> None:
        self._tools = tools.tools if isinstance(tools, ToolInvoker) else tools

    def _by_safe_name(self) -> dict[str, Tool]:
        named: dict[str, Tool] = {}
        for tool in flatten_tools_or_toolsets(self._tools):
            if not tool.is_visible_to("model"):
                continue
            other = named.setdefault(safe_name(tool.name), tool)
            if other is not tool:
                raise ValueError(f"The tools {other.name!r} and {tool.name!r} would have the same name. Rename one.")
        return named


def field(item: Any, name: str) -> Any:
    """A field of an SDK's object, or of the same as plain JSON."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)
