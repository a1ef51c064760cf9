"""Warming up and closing, for our objects and for anyone's that have methods of those names."""

import asyncio
import inspect
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Self, TypeVar

from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.runtime.concurrency import can_wait_for, mark_retrieved, run_blocking, run_on, wait_shared
from mcpbridge.core.runtime.system import after_fork
from mcpbridge.core.runtime.threads import call_either

T = TypeVar("T")


class _Attempt(Future[None]):
    owner: object
    """Keeps the entry in `_warming` from outliving its object, whose id could be used again."""
    loop: asyncio.AbstractEventLoop | None = None
    """Where the object's own `warm_up_async` ran."""


_warming: dict[int, _Attempt] = {}  # by id: a user's object may be unhashable or frozen
_inside: ContextVar[tuple[_Attempt, ...]] = ContextVar("inside_warm_ups", default=())
_closed: ContextVar[set[int] | None] = ContextVar("closed_so_far", default=None)
_tasks: set[asyncio.Task[None]] = set()


class Lifecycle:
    """`warm_up` and `close` with their async variants. A subclass overrides either, and the other follows."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Watch overriding methods, so that a call by hand counts like one of ours."""
        super().__init_subclass__(**options)
        for stem, watch in (("warm_up", _watching_warm_up), ("close", _watching_close)):
            for name in (stem, f"{stem}_async"):
                method = inspect.getattr_static(cls, name)
                if inspect.isfunction(method) and method is not vars(Lifecycle)[name]:
                    setattr(cls, name, _watched(method, watch))

    def warm_up(self) -> None:
        """Get ready to be called. Doing it again changes nothing."""
        run_blocking(self._open() if self._overrides("warm_up") else self.warm_up_async())

    async def warm_up_async(self) -> None:
        """The async variant of `warm_up`."""
        if self._overrides("warm_up") and not self._overrides("warm_up_async"):
            await call_either(self.warm_up)
        await self._open()

    def close(self) -> None:
        """Let go of what `warm_up` took. Using the object again warms it up again."""
        run_blocking(self._shut() if self._overrides("close") else self.close_async())

    async def close_async(self) -> None:
        """The async variant of `close`."""
        with _watching_close(self):
            try:
                if self._overrides("close") and not self._overrides("close_async"):
                    await call_either(self.close)
            finally:
                await self._shut()

    async def _open(self) -> None:
        """Our own classes warm up here. It must be idempotent."""

    async def _shut(self) -> None:
        """Our own classes close here. It must be idempotent."""

    def note_closed(self) -> None:
        """Runs after each close, whichever method did it."""

    def _overrides(self, method: str) -> bool:
        return method in vars(self) or getattr(type(self), method) is not getattr(Lifecycle, method)

    def has_own_warm_up(self) -> bool:
        return self._overrides("warm_up") or self._overrides("warm_up_async")

    def __enter__(self) -> Self:
        run_blocking(self.__aenter__())
        return self

    def __exit__(self, *error: object) -> None:
        run_blocking(self.__aexit__())

    async def __aenter__(self) -> Self:
        try:
            await warm_up_once(self)
        except BaseException:
            await close_once(self)
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await close_once(self)


async def warm_up_once(target: Any) -> None:
    """Warm `target` up unless that has been done since it was closed. Racing callers share one attempt."""
    if isinstance(target, Lifecycle) and not target.has_own_warm_up():
        if type(target)._open is not Lifecycle._open:
            await target._open()
        return
    if not _has(target, "warm_up") or inside_warm_up(target):
        return
    mine = _Attempt()
    attempt = _warming.setdefault(id(target), mine)
    if attempt is mine:
        # In a task of its own, so that the first caller's cancellation does not fail the others.
        task = asyncio.create_task(_attempt(target, mine))
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        task.add_done_callback(mark_retrieved)
    if not attempt.done() or attempt.exception():
        await wait_shared(attempt)
    if isinstance(target, Lifecycle):
        await target._open()  # an override need not call super(), and it may have gained members since


def on_loop_of(targets: Iterable[Any], work: Coroutine[Any, Any, T]) -> Awaitable[T]:
    """Run `work` on the loop of the first of `targets` that had an async warm-up.

    Its clients and pools belong to that loop. If the loop has stopped, or waits for this very call, `work` runs here.
    """
    for target in targets:
        attempt = _warming.get(id(target))
        if attempt is not None and attempt.loop is not None:
            return run_on(attempt.loop, work) if can_wait_for(attempt.loop) else work
    return work


def _note_loop(target: Any) -> None:
    if attempt := _warming.get(id(target)):
        attempt.loop = attempt.loop or asyncio.get_running_loop()


def warm_up_began(target: Any) -> bool:
    return id(target) in _warming


def inside_warm_up(target: Any) -> bool:
    """Whether the running code was called by `target`'s own warm-up, and so must not wait for it."""
    attempt = _warming.get(id(target))
    return attempt is not None and attempt in _inside.get() and not attempt.done()


def warming_elsewhere(target: Any) -> bool:
    attempt = _warming.get(id(target))
    return attempt is not None and attempt not in _inside.get() and not attempt.done()


async def close_once(target: Any) -> None:
    """Close `target`, so that the next `warm_up_once` runs again."""
    if id(target) in (_closed.get() or ()):
        return
    with _watching_close(target):
        try:
            await _call(target, "close")
        finally:
            if isinstance(target, Lifecycle) and target._overrides("close_async"):
                await target._shut()  # the override need not call super()


async def _attempt(target: Any, attempt: _Attempt) -> None:
    try:
        with _settling(target, attempt), _within(attempt):
            await _call(target, "warm_up")
            if _warming.get(id(target)) is not attempt:
                if not warm_up_began(target):
                    await close_once(target)  # what it took after the first close
                raise MCPBridgeError(f"{type(target).__name__} was closed during its warm-up.")
    except (SystemExit, KeyboardInterrupt):
        pass  # the waiters have been told; out of a task, these would stop the loop


@contextmanager
def _watching_warm_up(target: Any) -> Iterator[None]:
    mine = _Attempt()
    attempt = _warming.setdefault(id(target), mine)
    with _within(attempt):
        if attempt is mine:
            with _settling(target, mine):
                yield
        else:
            yield


@contextmanager
def _within(attempt: _Attempt) -> Iterator[None]:
    token = _inside.set((*_inside.get(), attempt))
    try:
        yield
    finally:
        _inside.reset(token)


@contextmanager
def _settling(target: Any, attempt: _Attempt) -> Iterator[None]:
    """Tell those who wait how the block ended. A failed attempt is forgotten, so that it can be made again."""
    key = id(target)
    try:
        yield
    except BaseException as error:
        if _warming.get(key) is attempt:
            del _warming[key]
        stopped = MCPBridgeError(f"The warm-up of {type(target).__name__} was stopped: {describe(error)}")
        attempt.set_exception(error if isinstance(error, Exception) else stopped)
        raise
    forget = _warming.pop  # the module's names may be gone by the time that the object goes
    attempt.owner = weakref.ref(target, lambda _: forget(key, None)) if hasattr(target, "__weakref__") else target
    attempt.set_result(None)


@contextmanager
def _watching_close(target: Any) -> Iterator[None]:
    """Within one outermost `close`, each object closes once, however many ways lead to it."""
    closed = _closed.get() or set()
    closed.add(id(target))
    token = _closed.set(closed)
    try:
        yield
    finally:
        _closed.reset(token)
        if not inside_warm_up(target):  # a warm-up may start by closing what it held before
            _warming.pop(id(target), None)
        if isinstance(target, Lifecycle):
            target.note_closed()


def _watched(method: Callable[..., Any], watch: Callable[[Any], AbstractContextManager[None]]) -> Callable[..., Any]:
    @wraps(method)
    def blocking(self: Any, /, *arguments: Any, **named: Any) -> Any:
        with watch(self):
            return method(self, *arguments, **named)

    @wraps(method)
    async def awaited(self: Any, /, *arguments: Any, **named: Any) -> Any:
        with watch(self):
            if watch is _watching_warm_up:
                _note_loop(self)
            return await method(self, *arguments, **named)

    return awaited if inspect.iscoroutinefunction(method) else blocking


def _has(target: Any, method: str) -> bool:
    return hasattr(target, method) or hasattr(target, f"{method}_async")


async def _call(target: Any, method: str) -> None:
    # Another framework's two variants prepare different things, such as a sync and an async client, so both run.
    if hasattr(target, method) and not isinstance(target, Lifecycle):
        await call_either(getattr(target, method))
    if hasattr(target, f"{method}_async"):
        if method == "warm_up" and not isinstance(target, Lifecycle):  # ours note it themselves, if they override it
            _note_loop(target)
        await getattr(target, f"{method}_async")()


def _forget_unfinished() -> None:
    """In a forked child, nothing is left to finish them."""
    for key in [key for key, attempt in _warming.items() if not attempt.done()]:
        del _warming[key]


after_fork(_forget_unfinished)
