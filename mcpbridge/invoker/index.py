"""Finding a tool by its name."""

from functools import lru_cache
from weakref import WeakKeyDictionary

from mcpbridge.core.callers import Caller
from mcpbridge.core.redaction import get_logger
from mcpbridge.invoker.caller_view import CallerView
from mcpbridge.tools.changes import ChangeFeed
from mcpbridge.tools.proxy import leads_to
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset

logger = get_logger("mcpbridge.invoker")
Index = dict[str, Tool]


def index_of(toolset: Toolset) -> Index:
    """Of two tools with one name, as a server's later listing can bring about, the first has it."""
    index: Index = {}
    for item in (*toolset.loaded(), *toolset.unlisted()):
        if isinstance(item, Tool) and index.setdefault(item.name, item) is not item:
            _warn_of_duplicate(item.name)
    return index


def is_behind_a_view(tool: Tool, toolset: Toolset) -> bool:
    """Whether a view in `toolset` was made from one that has `tool`, even if its caller is not allowed that."""
    if not isinstance(toolset, CallerView):
        return any(is_behind_a_view(tool, each) for each in toolset.members if isinstance(each, Toolset))
    whole = toolset.toolset
    return leads_to(index_of(whole).get(tool.name), tool) or is_behind_a_view(tool, whole)


@lru_cache(maxsize=1024)  # so that it is said once
def _warn_of_duplicate(name: str) -> None:
    logger.warning("Two tools are named %r, and the first is used. Rename one, or give its MCPToolset a prefix.", name)


class CallersIndexes:
    """An index for each caller of a toolset, which lasts as long as what that caller sees of it."""

    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset
        self._indexes: WeakKeyDictionary[ChangeFeed, tuple[int, Index]] = WeakKeyDictionary()

    def of(self, caller: Caller) -> Index:
        seen = self._toolset.as_seen_by(caller)
        revision = seen.change_feed.revision
        kept = self._indexes.get(seen.change_feed)
        if kept is None or kept[0] != revision:
            kept = self._indexes[seen.change_feed] = (revision, index_of(seen))
        return kept[1]

    def forget(self, caller: Caller) -> None:
        self._indexes.pop(self._toolset.as_seen_by(caller).change_feed, None)
