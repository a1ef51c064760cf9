"""The lossless result of a call."""

import json
import re
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from mcpbridge.core.content import Content, Json, TextContent, as_text

UNSET: Any = object()
# How our own errors begin, and those of the common Python servers.
_NAMES_A_TOOL = re.compile(r"(?:Tool|Invalid arguments for|Error calling tool) ['\"]|Error executing tool \S")


@dataclass
class ToolResult:
    """All that a tool answered. Any tool may return one.

    Args:
        content: The blocks that a model reads.
        structured: The structured content, as JSON.
        is_error: Whether the call failed.
        meta: MCP's `_meta`.
        value: The Python object behind the result.
        extra: Fields from a server that we have no attribute for.
    """

    content: list[Content] = field(default_factory=list)
    structured: Any = None
    is_error: bool = False
    meta: Json | None = None
    _: KW_ONLY
    value: Any = field(default=UNSET, repr=False, compare=False)
    """The Python object behind the result, where there is one. `plain` prefers it."""
    extra: Json | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The result as a model reads it: its blocks' text, or else the structured content as JSON."""
        if not self.content and self.structured is not None:
            return json.dumps(self.structured, ensure_ascii=False)
        return "\n".join(map(as_text, self.content))

    @property
    def plain(self) -> Any:
        """The result as a program reads it, and as `Tool.invoke` returns it."""
        if self.value is not UNSET:
            return self.value
        for block in self.content:
            if not isinstance(block, TextContent):
                return self.content
        return self.text if self.structured is None else self.structured


def failure_text(tool_name: str, result: ToolResult) -> str:
    """What to raise for an error result: its text, after the tool's name unless it begins by naming a tool."""
    if _NAMES_A_TOOL.match(result.text):
        return result.text
    return f"Tool {tool_name!r} failed: {result.text or 'it gave no reason.'}"
