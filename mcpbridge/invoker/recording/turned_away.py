"""The event of a call that ended before any middleware saw it."""

from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import MCPToolNotFoundError, describe
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.invoker.missing import ToolForbiddenError, ToolNotOfferedError
from mcpbridge.invoker.recording.events import CallEvent, outcome_of, upstream_of
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset


def turned_away(call: ToolCall, caller: Caller, error: BaseException, tool: Tool | None, tools: Toolset) -> CallEvent:
    """`tool` is the one that its name led to, if any, among `tools`."""
    event = CallEvent(call.id, caller, call.name, "error", arguments=call.arguments)
    if isinstance(error, ToolForbiddenError):
        tool, event.outcome, event.reason = error.tool, "refused", "This caller may not use the tool."
    elif isinstance(error, ToolNotOfferedError):
        event.reason = str(error)
    elif isinstance(error, MCPToolNotFoundError):
        event.reason = "There is no tool of that name."
    elif isinstance(error, Exception):
        event.outcome, event.failure_text = outcome_of(ToolMessage.failure(call, error)), describe(error)
    else:
        event.outcome = outcome_of(error)
    if isinstance(error, Exception):
        event.error = error
    if tool is not None:
        event.name, event.tool, event.upstream = tool.name, tool, upstream_of(tool)
    elif isinstance(call.name, str):
        event.upstream = tools.upstream_for(call.name)
    return event
