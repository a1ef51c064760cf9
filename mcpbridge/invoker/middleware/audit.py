"""A record of every call."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, ToolRefusedError, describe
from mcpbridge.core.names import matches
from mcpbridge.core.redaction import get_logger
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.invoker.recording.destinations import Destination, destination_for
from mcpbridge.invoker.recording.events import CallEvent, outcome_of, upstream_of
from mcpbridge.invoker.recording.records import line_of, shown

logger = get_logger(__name__)


@dataclass
class Audit(ScopedMiddleware):
    """Appends one JSON line per call to `path`, or to stderr. A call is not run if the file cannot be opened.

    Wherever it stands in the list, it records the outcome that the caller gets. Its invoker and its server also tell it
    of the calls and tokens that they turn away.

    Args:
        path: The file to append to. By default, lines go to stderr. Only its owner can read a new file. If it is moved
            away or deleted, as rotation does, a new one is begun.
        arguments: Record each call's arguments too. Secrets, and arguments named like credentials, are masked. Values
            from the State are left out.
        required: Also write a line before each call, and refuse the call if that line cannot be written.
        tools: Globs of the tools to record. By default, all. Bad tokens are recorded in any case.

    Raises:
        ConfigError: An option has the wrong type.
    """

    path: str | os.PathLike[str] | None = None
    _: KW_ONLY
    arguments: bool = False
    required: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_flag("arguments", self.arguments)
        self._require_flag("required", self.required)
        if self.path is not None:
            if not isinstance(self.path, str | os.PathLike) or not self.path:
                raise ConfigError(f"Audit: path must name a file, not {self.path!r}.")
            self.path = os.fspath(self.path)
        self._opened: tuple[object, Destination] | None = None

    @property
    def destination(self) -> Destination:
        if self._opened is None or self._opened[0] != self.path:  # a program may assign another path
            self._opened = (self.path, destination_for(self.path))
        return self._opened[1]

    def __getstate__(self) -> Json:
        return {**vars(self), "_opened": None}  # a copy opens the file for itself

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        entry = _Entry(self, call)
        end: ToolMessage | BaseException
        try:
            end = entry.refusal() or await call_next(call)
        except BaseException as error:
            entry.finish(error)
            raise
        entry.finish(end)
        return end

    def record(self, event: CallEvent) -> None:
        """Write the line for something that has passed no middleware."""
        try:
            if event.name is None or self.tools is None or matches(event.name, self.tools):
                self.destination.write(line_of(event, shown(event) if self.arguments else None))
        except Exception as error:  # the caller must still get their answer
            logger.error("An audit line was not written: %s", describe(error))

    def in_two(self) -> tuple[Middleware, Middleware] | None:
        """For one that is not first: a part to go outside all others, and one for its own place.

        None for a subclass that has its own way with a call.
        """
        if type(self).handle is not Audit.handle or type(self).__call__ is not Audit.__call__:
            return None
        return self._outermost, self._in_its_place

    async def _outermost(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        entry = _Entry(self, call)
        token = _entries.set({**_entries.get({}), id(self): entry})
        try:
            message = await call_next(call)
        except BaseException as error:
            if entry.is_covered:
                entry.finish(error)
            raise
        finally:
            with suppress(ValueError):  # the garbage collector ends an abandoned call in another context
                _entries.reset(token)
        if entry.is_covered:
            entry.finish(message)
        return message

    async def _in_its_place(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        """The record has the call as it arrives here. Each attempt that arrives gets a record."""
        entry = _entries.get({}).get(id(self))
        if entry is None:  # a middleware has run the rest in a context of its own
            return await self(call, call_next)
        entry.arrive(call)
        if not entry.is_covered:
            return await call_next(call)
        message = entry.refusal() or await call_next(call)
        entry.attempt = message
        return message

    def _to_data(self) -> Json:
        data = super()._to_data()
        if not self.required:
            del data["required"]  # so that earlier releases can read it
        return data


class _Entry:
    """The record of one call, while that runs."""

    __slots__ = ("_audit", "_began", "_call", "_has_arrived", "_shown", "_started", "attempt")

    def __init__(self, audit: Audit, call: ToolCall) -> None:
        self._audit, self._call, self._has_arrived = audit, call, False
        self._began, self._started = time.time(), time.perf_counter()
        self._shown = None
        self.attempt: ToolMessage | None = None

    @property
    def is_covered(self) -> bool:
        globs = self._audit.tools
        return not self._call.tool.forwards and (globs is None or matches(self._call.name, globs))

    def arrive(self, call: ToolCall) -> None:
        if self._has_arrived and self.is_covered:
            self.finish(self.attempt or ToolMessage.failure(self._call, "It was given up for another attempt."))
            self._began, self._started, self.attempt = time.time(), time.perf_counter(), None
        self._call, self._has_arrived = call, True

    def refusal(self) -> ToolMessage | None:
        """Asked just before the call goes on."""
        audit, destination = self._audit, self._audit.destination
        if audit.arguments:
            self._shown = shown(self._event())  # now, since the tool may change them
        fault = destination.obstacle()
        if fault is None and audit.required:
            fault = destination.write_now(line_of(self._event(), self._shown))
        if fault is None:
            return None
        return ToolMessage.failure(self._call, ToolRefusedError(f"The call was not run: {fault}."))

    def finish(self, end: ToolMessage | BaseException) -> None:
        try:
            event = self._event()
            event.outcome, event.seconds = outcome_of(end), time.perf_counter() - self._started
            if event.outcome != "ok" and isinstance(end, ToolMessage):
                event.error = end.error
                event.failure_text = end.text if end.error is None else describe(end.error)
            if task_id := self._call.context.channel.task_id:
                event.details = {"task": task_id}
            if self._shown is None and self._audit.arguments:
                self._shown = shown(event)
            self._audit.destination.write(line_of(event, self._shown))
        except Exception as error:  # the call has run, so its result must not be lost
            logger.error("The audit line for %r was not written: %s", self._call.name, describe(error))

    def _event(self) -> CallEvent:
        call = self._call
        event = CallEvent(call.id, call.context.channel.caller, call.name, "started", began=self._began)
        event.tool, event.upstream, event.arguments = call.tool, upstream_of(call.tool), call.arguments
        return event


_entries: ContextVar[dict[int, _Entry]] = ContextVar("audit_entries")
"""For each Audit that is in two parts, by its id, the record of the running call."""


def audits_among(middlewares: Sequence[Middleware]) -> Iterator[Audit]:
    """Also those behind a middleware that `stands_for` others."""
    for middleware in middlewares:
        if isinstance(middleware, Audit):
            yield middleware
        else:
            yield from audits_among(getattr(middleware, "stands_for", ()))
