"""Starting and closing what a server's calls share: its lifespan, its State and its tools."""

import threading
from collections.abc import Awaitable, Coroutine, Mapping
from typing import Any, TypeVar

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.concurrency import can_wait_for, run_on
from mcpbridge.core.state import State
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.server.state.lifespan import Lifespan, RunningLifespan

T = TypeVar("T")


class Lifetime:
    """One server may be in use several times at once, as by two clients in a test. It closes when the last leaves."""

    def __init__(self, invoker: ToolInvoker, state: State, lifespan: Lifespan | None) -> None:
        self._invoker, self._state, self._lifespan = invoker, state, lifespan
        self._users: set[object] = set()
        self._lock = threading.Lock()
        self._running: RunningLifespan | None = None
        self._from_lifespan: Mapping[str, Any] = {}

    @property
    def has_state(self) -> bool:
        return bool(self._state.data or self._lifespan)

    def state_for_call(self) -> State | None:
        """A copy of the server's `state`, with the lifespan's values as they are: a copy of a pool is of no use."""
        if not self._state.data and not self._from_lifespan:
            return None
        state = self._state.copy()
        state.data.update(self._from_lifespan)
        return state

    def on_its_loop(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Run a call on the lifespan's event loop, to which its pools and clients belong."""
        running = self._running
        return run_on(running.loop, work) if running is not None and can_wait_for(running.loop) else work

    async def start(self, user: object) -> None:
        """Enter the lifespan, then warm the tools up."""
        await self.enter_lifespan(user)
        await self._invoker.warm_up_async()

    async def enter_lifespan(self, user: object) -> None:
        """`leave` must follow, even if this fails.

        Raises:
            ConfigError: The lifespan failed, or gives a key that `state` has too.
        """
        with self._lock:
            self._users.add(user)
            if self._lifespan is not None and self._running is None:
                self._running = RunningLifespan(self._lifespan)
            running = self._running
        if running is not None:
            self._from_lifespan = await running.values()
            for key in self._from_lifespan.keys() & self._state.keys():
                raise ConfigError(f"Both state and the lifespan give {key!r}. Keep one.")

    def require_state(self) -> None:
        """Raises ConfigError if a tool, resource or prompt needs a value that no call will have."""
        for item in self._invoker.tools.loaded():
            for key, parameter in item.required_state().items():
                if key not in self._state and key not in self._from_lifespan:
                    raise ConfigError(
                        f"{item.name!r} takes {parameter!r} from the State key {key!r}, which has no value. Pass "
                        f"state={{{key!r}: ...}} to ToolServer, yield it from its lifespan, or give the parameter a "
                        "default."
                    )

    async def leave(self, user: object, seconds: float) -> None:
        """The last user closes the tools, and then gives the lifespan `seconds` to end."""
        with self._lock:
            self._users.discard(user)
            if self._users:
                return
            running, self._running, self._from_lifespan = self._running, None, {}
        try:
            await self._invoker.close_async()
        finally:
            if running is not None:
                await running.end(seconds)
