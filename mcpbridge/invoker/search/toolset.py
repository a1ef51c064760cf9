"""Two tools, one to search and one to call, in place of hundreds."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPToolNotFoundError, SerializationError, ToolArgumentError, ToolRefusedError
from mcpbridge.core.names import as_globs, matches
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.core.serialization import deserialize_callable, from_dict, serialize_callable
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolMessage, error_as_shown
from mcpbridge.invoker.search.following import ChangeFollower
from mcpbridge.invoker.search.index import SearchIndex
from mcpbridge.tools.outputs import json_text
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset, as_toolset

if TYPE_CHECKING:
    from mcpbridge.invoker.search.meaning import MeaningIndex

Embeddings = bool | str | os.PathLike[str] | Callable[[list[str]], Any]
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
        embeddings: Rank by meaning too. True uses a small local model; a folder or a Hugging Face name chooses another.
            Or your own function, sync or async, from a list of texts to a vector for each.

    Raises:
        ImportError: `embeddings` names a model, and the extra `embeddings` is not installed.
        ValueError: Two tools have the same name, or one is called `search_tools` or `call_tool`, or `embeddings` names
            no model.
    """

    def __init__(self, tools: Any, pinned: Sequence[str] = (), *, embeddings: Embeddings = False) -> None:
        self.embeddings = embeddings
        self._meaning = _meaning_index(embeddings)
        self._follower: ChangeFollower | None = None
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
        """The `limit` best matches for `query`, among the tools that `caller` may use."""
        if caller is not None and caller.name and self.is_per_caller:
            if self.is_cold():
                await self._open()
            return await cast(Self, self.as_seen_by(caller)).search_async(query, limit, caller)
        index = await self._current_index()
        similarities = None
        if self._meaning is not None and index.tools and query.strip():
            similarities = await self._meaning.similarities(query, index.tools, index.summaries)
        found = (tool for tool in index.ranked(query, similarities) if tool.is_visible_to("model"))
        usable = (tool for tool in found if caller is None or tool.usable_by(caller))
        return list(islice(usable, limit))

    async def wait_indexed(self) -> None:
        """Return once searches rank the present tools by meaning too. It warms the toolset up.

        Raises:
            MCPBridgeError: The model could not be loaded, or the embedding function failed.
        """
        index = await self._current_index()
        while self._meaning is not None:
            await self._meaning.wait(index.tools)
            indexed, index = index, await self._current_index()
            if index is indexed:  # or else the tools have changed meanwhile
                return

    async def _current_index(self) -> SearchIndex:
        if self.is_cold() and not self._is_copy:
            await self._open()
        await self.ensure_listed("tools")
        revision = self.change_feed.revision
        if self._index is None or self._index[0] != revision:
            tools = self._searched()
            # A change of resources or prompts leaves the tools as they were.
            if self._index is not None and list(map(id, tools)) == list(map(id, self._index[1].tools)):
                self._index = (revision, self._index[1])
            else:
                self._index = (revision, await in_thread(lambda: SearchIndex(tools)))
        return self._index[1]

    def _searched(self) -> list[Tool]:
        return [item for item in (*super().loaded(), *super().unlisted()) if isinstance(item, Tool)]

    async def _open(self) -> None:
        await super()._open()
        if self._meaning is not None and not self._is_copy:
            if self._follower is not None:
                self._follower.stop()
            self._follower = ChangeFollower(self.change_feed, self._start_indexing)

    def _start_indexing(self) -> None:
        assert self._meaning is not None
        self._meaning.start(self._searched())

    async def _shut(self) -> None:
        if self._follower is not None and self._meaning is not None and not self._is_copy:
            self._follower.stop()
            self._meaning.stop()
        await super()._shut()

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
        if isinstance(result, ToolMessage) and (error := error_as_shown(result)):
            raise error  # with all that it holds, such as a server's code and data
        return result

    def _to_data(self) -> Json:
        data: Json = {"tools": [member.to_dict() for member in self.members], "pinned": list(self.pinned)}
        if callable(self.embeddings):
            data["embeddings"] = {"function": serialize_callable(self.embeddings)}
        elif isinstance(self.embeddings, os.PathLike):
            data["embeddings"] = str(Path(self.embeddings).expanduser().absolute())
        elif self.embeddings:
            data["embeddings"] = self.embeddings
        return data

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        if isinstance(data.get("embeddings"), dict):
            data["embeddings"] = deserialize_callable(data["embeddings"]["function"])
        return cls(**{**data, "tools": [from_dict(each) for each in data["tools"]]})


def _meaning_index(embeddings: Embeddings | None) -> "MeaningIndex | None":
    if embeddings is False or embeddings is None:
        return None
    from mcpbridge.invoker.search.meaning import MeaningIndex  # which brings SQLite
    from mcpbridge.invoker.search.model import DEFAULT_MODEL, LocalModel

    if callable(embeddings):
        return MeaningIndex(embeddings)
    if not isinstance(embeddings, bool | str | os.PathLike):
        raise TypeError("embeddings must be True, a folder, a Hugging Face name, or a function of a list of texts.")
    return MeaningIndex(LocalModel(DEFAULT_MODEL if isinstance(embeddings, bool) else embeddings))
