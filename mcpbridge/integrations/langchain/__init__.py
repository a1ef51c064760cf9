"""All that knows LangChain and LangGraph.

Names load on first use, so that recognizing LangChain's objects needs none of the packages that they need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["to_langchain", "to_langchain_middleware"]
_MODULES = {"to_langchain": "agent_tools", "to_langchain_middleware": "middleware"}

if TYPE_CHECKING:
    from mcpbridge.integrations.langchain.agent_tools import to_langchain
    from mcpbridge.integrations.langchain.middleware import to_langchain_middleware
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
