"""All that imports Haystack.

Names load on first use, so that the adapter, which only recognizes Haystack's objects, works without it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["BridgedToolset", "ToolInvoker", "to_haystack"]

if TYPE_CHECKING:
    from mcpbridge.integrations.haystack.agent_tools import BridgedToolset, to_haystack
    from mcpbridge.integrations.haystack.tool_invoker import ToolInvoker
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from mcpbridge.integrations.bridge import needs_extra

        module = "tool_invoker" if name == "ToolInvoker" else "agent_tools"
        with needs_extra("haystack"):
            return getattr(import_module(f"{__name__}.{module}"), name)
