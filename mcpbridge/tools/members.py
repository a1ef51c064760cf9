"""Lists whose edits reach the toolset that gave them out."""

from collections.abc import Callable, Iterable
from typing import Any

from mcpbridge.core.redaction import get_logger
from mcpbridge.tools.changes import ChangeFeed, Changing

logger = get_logger("mcpbridge.tools")


def _watched(method: Callable[..., Any]) -> Any:
    def edit(items: "_WatchedList", /, *arguments: Any, **options: Any) -> Any:
        before = {id(item): item for item in items}
        result = method(items, *arguments, **options)
        after = {id(item): item for item in items}
        added = [item for key, item in after.items() if key not in before]
        removed = [item for key, item in before.items() if key not in after]
        items.edited(added, removed)
        return result

    return edit


class _WatchedList(list[Any]):
    append = _watched(list.append)
    extend = _watched(list.extend)
    insert = _watched(list.insert)
    remove = _watched(list.remove)
    pop = _watched(list.pop)
    clear = _watched(list.clear)
    sort = _watched(list.sort)
    reverse = _watched(list.reverse)
    __setitem__ = _watched(list.__setitem__)
    __delitem__ = _watched(list.__delitem__)
    __iadd__ = _watched(list.__iadd__)

    def edited(self, added: list[Any], removed: list[Any]) -> None:
        raise NotImplementedError


class Members(_WatchedList):
    """What a toolset holds. An edit is a change of that toolset, and so is each change of a member.

    `warmed_with` is the toolset, if it has an async warm-up of its own, on whose loop its members then run.
    """

    def __init__(self, feed: ChangeFeed, members: Iterable[Any] = (), warmed_with: object = None) -> None:
        super().__init__(members)
        self._feed, self._warmed_with = feed, warmed_with
        self._link(self, [])

    def edited(self, added: list[Any], removed: list[Any]) -> None:
        self._link(added, removed)
        self._feed.lists_changed()

    def replace_quietly(self, members: list[Any]) -> None:
        """For new objects that stand for the same tools, which is no change to tell of."""
        self._link([], self)
        list.__setitem__(self, slice(None), members)
        self._link(members, [])

    def _link(self, added: list[Any], removed: list[Any]) -> None:
        for member in removed:
            if isinstance(member, Changing):
                member.change_feed.unlink(self._feed)
        for member in added:
            if isinstance(member, Changing):
                member.change_feed.link(self._feed)
        if self._warmed_with is not None:
            self._run_on_loop_of(self._warmed_with, added)

    def _run_on_loop_of(self, toolset: object, members: list[Any]) -> None:
        for member in members:
            inner = getattr(member, "members", None)
            if not isinstance(inner, Members):
                member.warmed_with = toolset
            elif inner._warmed_with is None:  # a toolset that only groups them
                inner._warmed_with = toolset
                self._run_on_loop_of(toolset, inner)

    def __copy__(self) -> list[Any]:
        return list(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return (Members, (self._feed, list(self), self._warmed_with))


class ToolList(_WatchedList):
    """The tools of a toolset that also holds other things. What is added or removed here is added or removed there."""

    def __init__(self, tools: Iterable[Any], members: Members) -> None:
        super().__init__(tools)
        self._members = members

    def edited(self, added: list[Any], removed: list[Any]) -> None:
        own = set(map(id, self._members))
        for tool in removed:
            if id(tool) not in own:
                logger.warning("%r left this list but not the toolset, since a toolset inside that holds it.", tool)
        gone = set(map(id, removed))
        if added or gone & own:
            kept = [member for member in self._members if id(member) not in gone]
            self._members[:] = [*kept, *added]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return (list, (list(self),))
