"""What a listing says of tasks."""

from typing import Literal

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import is_result_wrapper
from mcpbridge.protocol import wire
from mcpbridge.tasks.options import TaskOptions
from mcpbridge.tools.tool import Tool


def support_of(tool: Tool, options: TaskOptions) -> Literal["optional", "required"] | None:
    """A tool that requires a task works for a caller without them if this server can stand in for that caller."""
    if not tool.task:
        return None
    stands_in = tool.unknown_fields is not None or options.detach_after is not None
    if tool.task == "required" and (options.enforce_required or not stands_in):
        return "required"
    return "optional"


def encode_tool(options: TaskOptions, may_detach: bool, tool: Tool) -> Json:
    """`may_detach` says that a call may be answered with a task's id, which no output schema allows."""
    data = wire.encode_tool(tool)
    support = support_of(tool, options)
    if support is None and options.detach_after is not None and not may_detach:
        support = "optional"  # for a caller with the extension, any long call becomes a task
    if support is not None:
        data["execution"] = {**(data.get("execution") or {}), "taskSupport": support}
    if may_detach and is_result_wrapper(data.pop("outputSchema", None)):
        data["_meta"] = {**data.get("_meta", {}), wire.WRAPPED_RESULT: True}
    return data
