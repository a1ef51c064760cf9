"""Values that tools share and a model never sees."""

import threading
import time
from collections import OrderedDict, UserDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from mcpbridge.core.errors import ToolRefusedError

Merge = Callable[[Any, Any], Any]
MOST_SESSIONS = 10_000
SESSION_IDLE_SECONDS = 1800.0
_MOST_SESSION_KEYS = 1000


class StateWrite(NamedTuple):
    key: str
    value: Any
    handler: Merge | None


@dataclass(frozen=True)
class FromState:
    """Marks a parameter that is filled from the State, as in `pool: Annotated[Pool, FromState("pool")]`.

    It means the same as `inputs_from_state={"pool": "pool"}`: a model neither sees nor sets the parameter.

    Args:
        key: The State's key.

    Raises:
        TypeError: `key` is not text.
    """

    key: str

    def __post_init__(self) -> None:
        if not isinstance(self.key, str):
            raise TypeError('FromState takes a State key, as in Annotated[Pool, FromState("pool")].')


class State(Mapping[str, Any]):
    """A mapping that tools read through `inputs_from_state` and write through `outputs_to_state`.

    Args:
        data: The first values.
        handlers: By key, a function of the current value and a new one that gives the value to store.
    """

    def __init__(self, data: Mapping[str, Any] | None = None, *, handlers: Mapping[str, Merge] | None = None) -> None:
        self.data = dict(data or {})
        self.handlers = dict(handlers or {})

    def set(self, key: str, value: Any, handler: Merge | None = None) -> None:
        """Store `value` under `key`. If this call or the key has a `handler`, store `handler(current, value)`.

        `current` is None for a key that has no value yet.
        """
        handler = handler or self.handlers.get(key)
        self.data[key] = handler(self.data.get(key), value) if handler else value

    def set_all(self, writes: Sequence[StateWrite]) -> None:
        """Make all of the writes, or none of them if a handler raises."""
        before = dict(self.data)
        for key, _, handler in writes:
            is_handled = handler is not None or key in self.handlers
            if is_handled and key in before and before[key] is self.data[key]:
                before[key] = copied(before[key])  # a handler may change the current value in place
        try:
            for write in writes:
                self.set(*write)
        except BaseException:
            self.data = before
            raise

    def copy(self) -> "State":
        """A deep copy. Values that cannot be copied, such as connections and locks, are shared."""
        return State({key: copied(value) for key, value in self.data.items()}, handlers=self.handlers)

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        return f"State(keys={list(self.data)})"  # values are often credentials


class DraftState(State):
    """A view whose `set`s reach the State behind it only at `commit`."""

    def __init__(self, behind: State) -> None:
        super().__init__(behind.data, handlers=behind.handlers)
        self._behind = behind
        self._writes: list[StateWrite] = []

    def set(self, key: str, value: Any, handler: Merge | None = None) -> None:
        if key in self.data and (handler or key in self.handlers):
            self.data[key] = copied(self.data[key])  # a handler may change the current value in place
        super().set(key, value, handler)
        self._writes.append(StateWrite(key, value, handler))

    def commit(self) -> None:
        self._behind.set_all(self._writes)


class SessionValues(UserDict[str, Any]):
    """What `Context.session` gives."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self.data and len(self.data) >= _MOST_SESSION_KEYS:
            raise ToolRefusedError(f"The session is full: it holds at most {_MOST_SESSION_KEYS} keys.")
        self.data[key] = value

    def __ior__(self, other: Any) -> Self:  # type: ignore[override,misc]
        self.update(other)  # UserDict's own would go round the limit
        return self

    def __repr__(self) -> str:
        return f"SessionValues(keys={list(self.data)})"  # values are often credentials


class CallerSessions:
    """Session values by caller, where no connection says when they end. Safe from any thread."""

    def __init__(self, most: int = MOST_SESSIONS, idle_seconds: float = SESSION_IDLE_SECONDS) -> None:
        self._most, self._idle_seconds = most, idle_seconds
        self._sessions: OrderedDict[Hashable, tuple[float, SessionValues]] = OrderedDict()

    def of(self, caller: Hashable) -> SessionValues:
        """Raises ToolRefusedError if it would be one session too many."""
        now = time.monotonic()
        with _sessions_lock:
            sessions = self._sessions
            while sessions and now - next(iter(sessions.values()))[0] > self._idle_seconds:
                sessions.popitem(last=False)
            if caller not in sessions and len(sessions) >= self._most:
                raise ToolRefusedError(
                    f"Too many sessions are open; try again later. The limit is {self._most} (max_sessions)."
                )
            values = sessions.pop(caller)[1] if caller in sessions else SessionValues()
            sessions[caller] = (now, values)
        return values


_sessions_lock = threading.Lock()  # one for all, so that what holds sessions can still be copied


def copied(value: Any) -> Any:
    """A deep copy, which shares what cannot be copied."""
    try:
        return deepcopy(value)
    except Exception:  # what refuses to be copied raises whatever it likes
        if type(value) is dict:
            return {key: copied(item) for key, item in value.items()}
        return [copied(item) for item in value] if type(value) is list else value
