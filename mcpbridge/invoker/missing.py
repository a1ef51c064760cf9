"""Why a name leads a caller to no tool."""

from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import MCPToolNotFoundError
from mcpbridge.core.text import shorten, suggest
from mcpbridge.invoker.index import Index
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset


class ToolNotOfferedError(MCPToolNotFoundError):
    """Its server is down, or the lock withholds it."""


class ToolForbiddenError(MCPToolNotFoundError):
    """It reads as if there were no such tool. Only the audit log tells the difference."""

    tool: Tool


def missing_tool_error(name: str, real_name: str, caller: Caller, seen: Toolset, index: Index) -> MCPToolNotFoundError:
    """`real_name` is what an alias stands for. `seen` and `index` are the caller's."""
    if caller.may_use("tools", name) and (reason := seen.why_missing(name)):
        return ToolNotOfferedError(f"The tool {shorten(name)!r} is not offered now. {reason}")
    usable = [known for known, each in index.items() if each.usable_by(caller) and each.is_visible_to("model")]
    text = f"There is no tool named {shorten(name)!r}.{suggest(name, usable)}"
    tool = index.get(name) or index.get(real_name)
    if tool is None:
        return MCPToolNotFoundError(text)
    forbidden = ToolForbiddenError(text)
    forbidden.tool = tool
    return forbidden
