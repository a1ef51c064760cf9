"""LangChain's and LangGraph's row in the table of adapters. It imports them only with one of their objects in hand."""

import sys
from typing import Any

from mcpbridge.core.adapters import Adapter, derives_from
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset


class LangChainAdapter(Adapter):
    def as_tool_or_toolset(self, candidate: Any) -> Tool | Toolset | None:
        if derives_from(type(candidate), "langchain_core", "BaseTool"):
            from mcpbridge.integrations.langchain.from_langchain import LangChainTool

            return LangChainTool(candidate)
        if derives_from(type(candidate), "langchain_core", "BaseToolkit"):
            return Toolset(candidate.get_tools())
        return None

    def is_tool_type(self, cls: Any) -> bool:
        return derives_from(cls, "langchain_core", "BaseTool", "BaseToolkit")

    def as_error(self, error: BaseException) -> BaseException:
        if derives_from(type(error), "langchain_core", "ToolException"):
            return ToolInvocationError(str(error))
        return error

    def is_unstructured(self, cls: type) -> bool:
        return derives_from(cls, "langgraph", "Command")

    def is_control_flow(self, error: BaseException) -> bool:
        """Such as what `interrupt()` raises, where a graph is there to catch it."""
        if not derives_from(type(error), "langgraph", "GraphBubbleUp") and not _is_invalid_resume(error):
            return False
        from langchain_core.runnables.config import var_child_runnable_config

        return var_child_runnable_config.get() is not None


def _is_invalid_resume(error: BaseException) -> bool:
    """`interrupt()` raises pydantic's own error for an answer of the wrong shape, and the graph then asks again."""
    check = getattr(sys.modules.get("langgraph.errors"), "is_invalid_resume", None)
    return check is not None and bool(check(error))


ADAPTER = LangChainAdapter()
