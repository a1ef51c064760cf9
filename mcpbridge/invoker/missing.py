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

    tool: Tool | None


def missing_tool_error(name: str, real_name: str, caller: Caller, seen: Toolset, index: Index) -> MCPToolNotFoundError:
    """`real_name` is what an alias stands for. `seen` and `index` are the caller's."""
    tool = index.get(name) or index.get(real_name)
    may_be_open = caller.may_use("tools", real_name, read_only=True)  # no mark is known before a tool is listed
    if tool is None and may_be_open and (reason := seen.why_missing(name)):
        return ToolNotOfferedError(f"The tool {shorten(name)!r} is not offered now. {reason}")
    usable = [known for known, each in index.items() if each.usable_by(caller) and each.is_visible_to("model")]
    text = f"There is no tool named {shorten(name)!r}.{suggest(name, usable)}"
    # A server is not started for a caller who may not use it, so a closed name of its may be in no index.
    if tool is None and (may_be_open or seen.upstream_for(real_name) is None):
        return MCPToolNotFoundError(text)
    forbidden = ToolForbiddenError(text)
    forbidden.tool = tool
    return forbidden
