"""Two tools, one to search and one to call, in place of hundreds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self, cast

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPToolNotFoundError, SerializationError, ToolArgumentError, ToolRefusedError
from mcpbridge.core.names import as_globs, matches
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.core.serialization import from_dict
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolMessage
from mcpbridge.invoker.search.index import SearchIndex
from mcpbridge.tools.outputs import json_text
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset, as_toolset

_SEARCH_PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "maxLength": 2000, "description": "A few words for what the tool should do."},
        "limit": {"type": "integer", "minimum": 1, "maximum": 50, "default": 5},
    },
    "required": ["query"],
}
_CALL_PARAMETERS = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "A name that search_tools gave."},
        "arguments": {"type": ["object", "null"], "description": "Values for that tool's parameters."},
    },
    "required": ["name"],
}


class _OpenTool(Tool):
    """Any caller may use it, because it reaches only what that caller may use."""

    def usable_by(self, caller: Caller) -> bool:
        return True

    def _needs_warm_up(self) -> bool:
        return False

    def _to_data(self) -> Json:
        raise SerializationError(f"{self.name} cannot be saved alone. Save its SearchableToolset.")


class SearchableToolset(Toolset):
    """Lists `search_tools`, `call_tool` and the tools that `pinned` names or matches. The rest are found by search.

    Resources and prompts are listed as they are.

    Args:
        tools: A Toolset, or a list of tools and toolsets.
        pinned: Names or globs of the tools that stay listed.

    Raises:
        ValueError: Two tools have the same name, or one is called `search_tools` or `call_tool`.
    """

    def __init__(self, tools: Any, pinned: Sequence[str] = ()) -> None:
        self.pinned = as_globs(pinned, "pinned")
        search = _OpenTool(
            "search_tools",
            "Find tools by keywords. Many more tools exist than are listed, so search before deciding that something "
            "cannot be done. Gives each match's name, description and parameters; run one with call_tool.",
            _SEARCH_PARAMETERS,
            async_function=self._search,
            annotations={"readOnlyHint": True},
        )
        call = _OpenTool(
            "call_tool", "Run a tool that search_tools found.", _CALL_PARAMETERS, async_function=self._call
        )
        call.forwards = True
        self._own = [search, call]
        self._index: tuple[int, SearchIndex] | None = None
        super().__init__(as_toolset(tools).members)

    def loaded(self) -> Iterator[Item]:
        yield from self._own
        yield from (item for item in super().loaded() if not self._hides(item))

    def unlisted(self) -> Iterator[Tool]:
        yield from (item for item in super().loaded() if isinstance(item, Tool) and self._hides(item))
        yield from super().unlisted()

    def copy_for(self, caller: Caller) -> Self:
        own = super().copy_for(caller)
        own._index = None
        return own

    def _hides(self, item: Item) -> bool:
        return isinstance(item, Tool) and not matches(item.name, self.pinned)

    async def search_async(self, query: str, limit: int = 5, caller: Caller | None = None) -> list[Tool]:
        """The best matches among the tools that `caller` may use."""
        if caller is not None and caller.name and self.is_per_caller:
            return await cast(Self, self.as_seen_by(caller)).search_async(query, limit, caller)
        if self.is_cold():
            await self._open()
        await self.ensure_listed("tools")
        revision = self.change_feed.revision
        if self._index is None or self._index[0] != revision:
            tools = [item for item in (*super().loaded(), *super().unlisted()) if isinstance(item, Tool)]
            # A change of resources or prompts leaves the tools as they were.
            if self._index is not None and list(map(id, tools)) == list(map(id, self._index[1].tools)):
                self._index = (revision, self._index[1])
            else:
                self._index = (revision, await in_thread(lambda: SearchIndex(tools)))
        found = (tool for tool in self._index[1].ranked(query) if tool.is_visible_to("model"))
        usable = (tool for tool in found if caller is None or tool.usable_by(caller))
        return list(islice(usable, limit))

    async def _search(self, context: Context, query: str, limit: int = 5) -> str:
        found = await self.search_async(query, limit, context.caller)
        if not found:
            return "No tool matches. Try other or more general words."
        return json_text([tool.tool_spec for tool in found])

    async def _call(self, context: Context, name: str, arguments: Json | None = None) -> ToolResult:
        if name == "call_tool":
            raise ToolArgumentError("call_tool cannot call itself. Give the name of a tool that search_tools found.")
        if context.invoker is None:  # called directly, with no invoker around it
            invoker = ToolInvoker(self)
            await invoker.warm_up_async()
            context = invoker.context_for(context.call_id, context.channel, context.state)
        assert context.invoker is not None
        with suppress(MCPToolNotFoundError):  # the call itself will say so
            tool = await context.invoker.resolve(name, context.caller)
            if not tool.is_visible_to("model"):
                raise ToolRefusedError(f"{name!r} is only for the pages of its MCP App.")
        result = await context.call_tool_async(name, arguments)
        if isinstance(result, ToolMessage) and result.error is not None:
            raise result.error  # with all that it holds, such as a server's code and data
        return result

    def _to_data(self) -> Json:
        return {"tools": [member.to_dict() for member in self.members], "pinned": list(self.pinned)}

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(**{**data, "tools": [from_dict(each) for each in data["tools"]]})
