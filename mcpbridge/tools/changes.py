"""The process-wide news of toolsets: something was added or removed, or a resource has new contents.

Caches compare `revision` and servers listen, so no toolset has to know what holds it.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

Listener = Callable[[str | None], None]

revision = 0
_revisions = count(1)
_listeners: dict[object, Listener] = {}


def listen(listener: Listener) -> Callable[[], object]:
    """Call `listener`, from any thread, with an updated resource's URI or with None. Returns the way to stop."""
    key = object()
    _listeners[key] = listener
    return lambda: _listeners.pop(key, None)


def lists_changed() -> None:
    global revision
    revision = next(_revisions)
    _tell(None)


def resource_updated(uri: str) -> None:
    _tell(uri)


def _tell(uri: str | None) -> None:
    for listener in list(_listeners.values()):
        listener(uri)


class AnnouncingList(list[Any]):
    """A list whose changes reach the invokers and servers that hold its toolset."""


def _announcing(method: Callable[..., Any]) -> Callable[..., Any]:
    def changed(members: list[Any], *arguments: Any) -> Any:
        result = method(members, *arguments)
        lists_changed()
        return result

    return changed


for _name in ("append", "extend", "insert", "remove", "pop", "clear", "__setitem__", "__delitem__", "__iadd__"):
    setattr(AnnouncingList, _name, _announcing(getattr(list, _name)))
