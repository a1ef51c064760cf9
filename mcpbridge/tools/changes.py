"""How a toolset says that it has changed, to whatever holds it and to nothing else."""

import weakref
from collections.abc import Callable
from itertools import count
from typing import Any

Listener = Callable[[str | None], None]
"""Called with an updated resource's URI, or with None when tools, resources or prompts have come or gone."""


class ChangeFeed:
    """The changes of one toolset, tool or resource, and of all that it holds. Safe from any thread."""

    def __init__(self) -> None:
        self.revision = 0
        """Differs after each change of the lists, so that a cache can tell that it is stale."""
        self._revisions = count(1)
        self._listeners: dict[object, Listener] = {}
        self._holders: dict[int, weakref.ref[ChangeFeed]] = {}

    def listen(self, listener: Listener) -> Callable[[], object]:
        """Call `listener` on the thread that makes a change. Returns the way to stop."""
        key = object()
        self._listeners[key] = listener
        return lambda: self._listeners.pop(key, None)

    def link(self, holder: "ChangeFeed") -> None:
        """Make these changes `holder`'s too. That does not keep it alive."""
        key, holders = id(holder), self._holders
        holders[key] = weakref.ref(holder, lambda _: holders.pop(key, None))

    def unlink(self, holder: "ChangeFeed") -> None:
        self._holders.pop(id(holder), None)

    def lists_changed(self) -> None:
        feeds = self._with_holders()
        for feed in feeds:
            feed.revision = next(feed._revisions)
        for feed in feeds:
            feed._tell(None)

    def resource_updated(self, uri: str) -> None:
        for feed in self._with_holders():
            feed._tell(uri)

    def _with_holders(self) -> list["ChangeFeed"]:
        feeds = [self]
        seen = {id(self)}
        for feed in feeds:  # grows while it is walked
            for reference in list(feed._holders.values()):
                holder = reference()
                if holder is not None and id(holder) not in seen:
                    seen.add(id(holder))
                    feeds.append(holder)
        return feeds

    def _tell(self, uri: str | None) -> None:
        for listener in list(self._listeners.values()):
            listener(uri)

    def __reduce__(self) -> tuple[Any, ...]:
        return (ChangeFeed, ())  # a deep copy has no holders or listeners yet


class Changing:
    """Something that has a feed, even if a subclass does not call `__init__`."""

    _change_feed: ChangeFeed

    @property
    def change_feed(self) -> ChangeFeed:
        if "_change_feed" not in vars(self):
            vars(self).setdefault("_change_feed", ChangeFeed())  # one step, in case two threads race
        return self._change_feed

    def start_own_feed(self) -> None:
        """For a shallow copy whose changes are not the original's."""
        self._change_feed = ChangeFeed()
