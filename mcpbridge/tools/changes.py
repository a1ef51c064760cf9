"""The process-wide news of toolsets: something was added or removed, or a resource has new contents.

Caches compare `revision` and servers listen, so no toolset has to know what holds it.
"""

from collections.abc import Callable
from itertools import count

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
