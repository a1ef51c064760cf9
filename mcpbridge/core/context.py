"""What a running tool knows of its call, and its way back to the caller."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, MutableMapping, Set
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from hashlib import sha256
from typing import Any, NoReturn, Protocol, TypeVar

from mcpbridge.core.callers import LOG_LEVELS, Caller, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.input_requests import Answer, InputRequired, Question
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import gather, run_blocking, running_loop
from mcpbridge.core.state import State, StateWrite

T = TypeVar("T")


class Invoker(Protocol):
    """What a running call needs of the invoker that runs it."""

    def session_of(self, caller: Caller) -> MutableMapping[str, Any]:
        """What `Context.session` gives where no connection carries the call."""

    def holds(self, tool: Any, caller: Caller) -> bool:
        """Whether that caller's call to the tool's name is a call to that tool, even if they may not make it."""

    async def resolve(self, name: str, caller: Caller) -> Any:
        """The tool that a call to that name reaches. Raises MCPToolNotFoundError."""

    async def call_nested(self, name: str, arguments: Mapping[str, Any], context: "Context") -> ToolResult: ...


_NO_CHANNEL = Channel()
_DEEPEST_CALL = 32
_depth = ContextVar("call_depth", default=0)


class Context:
    """Give a tool a parameter of this type to receive it. A model never sees that parameter."""

    __slots__ = ("_counts", "call_id", "cancelled", "channel", "invoker", "loop", "path", "state", "writes")

    def __init__(
        self,
        call_id: str = "",
        channel: Channel = _NO_CHANNEL,
        state: State | None = None,
        invoker: Invoker | None = None,
    ) -> None:
        self.call_id = call_id
        """The id of this call, which the model or the client chose."""
        self.channel = channel
        self.state = state
        self.invoker = invoker
        self.cancelled = False
        """True once nobody waits for the result. A sync tool cannot be interrupted, so a long one should check."""
        self.loop: asyncio.AbstractEventLoop | None = None
        self.path = ""
        self.writes: list[StateWrite] = []
        self._counts: dict[str, int] | None = None

    @property
    def caller(self) -> Caller:
        """Who is calling."""
        return self.channel.caller

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP request's headers, by name in any case, less those that hold credentials. It is empty on stdio."""
        return self.channel.headers()

    @property
    def session(self) -> MutableMapping[str, Any]:
        """Values that last for the caller's connection or session, in this process.

        Over HTTP with protocol 2026-07-28, and under a program's own invoker, they belong to the caller's name.

        Raises:
            ToolInvocationError: There is no session to keep them in, or there are too many.
        """
        values = self.channel.session_values()
        if values is not None:
            return values
        if self.invoker is None:
            raise ToolInvocationError("There is no session: this is not running under a ToolInvoker or a server.")
        return self.invoker.session_of(self.caller)

    def cancel(self) -> None:
        """Say that nobody waits for the result any more."""
        self.cancelled = True

    def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the call has got, if it has asked to be told. It never blocks.

        Args:
            progress: How much is done.
            total: How much there is to do, if that is known.
            message: What the tool is doing now.
        """
        self.channel.progress(progress, total, message)

    def log(self, message: Any, level: str = "info", *, logger: str | None = None) -> None:
        """Send the caller a log message, if it wants that level. It never blocks.

        Args:
            message: Text, or anything that JSON can hold.
            level: One of MCP's levels, such as "debug", "info", "warning" or "error".
            logger: A name for the message's source.

        Raises:
            ValueError: `level` is not one of MCP's.
        """
        if level not in LOG_LEVELS:
            raise ValueError(f"{level!r} is not a log level. Use one of: {', '.join(LOG_LEVELS)}.")
        self.channel.log(level, message, logger)

    def can_ask(self, question: Question) -> bool:
        """Whether the caller has declared that it can answer this kind of `question`."""
        return question.fits(self.channel.capabilities)

    def elicit(self, message: str, schema: Json | type | None = None, *, key: str | None = None) -> Answer:
        """The sync variant of `elicit_async`."""
        return self._wait(self.elicit_async(message, schema, key=key))

    async def elicit_async(self, message: str, schema: Json | type | None = None, *, key: str | None = None) -> Answer:
        """Ask the user a question, and wait for the answer.

        For a 2026-07-28 caller, and after a pause, the tool starts again from its first line once the user has
        answered. Its earlier questions then get their answers back in order.

        Args:
            message: What the user is asked.
            schema: The form to fill in, as a flat JSON Schema or a type. Without it, the user accepts or declines.
            key: The request's name in the protocol. By default, requests are numbered.

        Returns:
            An `Answer`, which is true if the user accepted. Its `data` holds what they filled in.

        Raises:
            MissingCapabilityError: The caller cannot be asked.
        """
        from mcpbridge.core.schema.forms import Form  # pydantic is slow to import

        form = Form(schema)
        key = key or f"input-{self._count('elicit')}"
        replies = await self.ask_async({key: Question.form(message, form.schema)})
        return form.answer(replies[key])

    def ask(self, questions: Mapping[str, Question]) -> dict[str, Json]:
        """The sync variant of `ask_async`."""
        return self._wait(self.ask_async(questions))

    async def ask_async(self, questions: Mapping[str, Question]) -> dict[str, Json]:
        """Make several input requests in one round trip.

        Args:
            questions: The requests, each under a key of your choice.

        Returns:
            MCP's result for each key.

        Raises:
            MissingCapabilityError: The caller cannot answer one of them.
        """
        replay = self.channel.replay
        if replay is None:
            return await self.relay(questions)
        place = replay.key_for(f"{self.path}{self._count('ask')}", *questions.values())
        if place not in replay.answers:
            replay.answers[place] = await self.relay(questions)
        return replay.answers[place]

    async def relay(self, questions: Mapping[str, Question]) -> dict[str, Json]:
        """Ask without keeping the answers for later round trips."""
        for question in questions.values():
            if not self.can_ask(question):
                raise question.refusal()
        replay, is_task = self.channel.replay, self.channel.task_id is not None
        if replay is not None and (not is_task or replay.has_answers(self.path, questions)):
            return replay.take(self.path, questions)
        if is_task:  # whoever polls it sees them all at once
            return dict(zip(questions, await gather(map(self.channel.ask, questions.values())), strict=True))
        return {key: await self.channel.ask(question) for key, question in questions.items()}

    def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        """The sync variant of `call_tool_async`."""
        return self._wait(self.call_tool_async(name, arguments))

    async def call_tool_async(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        """Call another tool of the same invoker, as the same caller and through the same middleware.

        A failure comes back as an error result. A call that finished in an earlier round trip is not run again. Calls
        may be nested 32 deep.

        Args:
            name: The other tool's name.
            arguments: Its arguments, by name.
        """
        invoker = self.invoker
        if invoker is None:
            raise ToolInvocationError(f"Cannot call {name!r}: this tool is not running under a ToolInvoker or server.")
        given = arguments or {}
        return await self.run_step(name, given, lambda child: invoker.call_nested(name, given, child))

    async def run_step(
        self, name: str, arguments: Mapping[str, Any], step: Callable[["Context"], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Run part of this call under a context of its own, at most once however many round trips it takes."""
        child = self.fork()
        child._counts = None
        replay = self.channel.replay
        if replay is None:
            return await self._run_child(name, child, step)
        # Steps overlap, so their order cannot tell them apart between round trips.
        digest = _digest(name, arguments, _as_checkpointed if self.channel.pauses else _type_name)
        child.path = f"{self.path}{digest[:12]}-{self._count(digest)}."
        if child.path in replay.results:
            return replay.results[child.path]
        if replay.is_closed:  # a task that `asyncio.gather` left behind; the next round trip makes this call
            raise asyncio.CancelledError
        replay.running.add(child.path)
        try:
            result = replay.results[child.path] = await self._run_child(name, child, step)
        except InputRequired:
            replay.running.discard(child.path)
            await replay.settle(self.path)  # before a task group can cancel them
            raise
        finally:
            replay.running.discard(child.path)
        return result

    async def _run_child(
        self, name: str, child: "Context", step: Callable[["Context"], Awaitable[ToolResult]]
    ) -> ToolResult:
        if _depth.get() >= _DEEPEST_CALL:
            raise ToolInvocationError(f"Cannot call {name!r}: calls are nested {_DEEPEST_CALL} deep. Is there a loop?")
        child.writes = []
        token = _depth.set(_depth.get() + 1)
        try:
            result = await step(child)
        except InputRequired:
            self.writes.extend(child.writes)  # those of its finished steps, which will not run again
            raise
        finally:
            with suppress(ValueError):  # an abandoned coroutine is closed from another context
                _depth.reset(token)
        if not result.is_error:
            self.writes.extend(child.writes)
        return result

    def fork(self) -> "Context":
        """The same call with a `cancelled` flag of its own, for one attempt at running it."""
        fork = _Fork(self.call_id, self.channel, self.state, self.invoker)
        fork.path, fork.writes, fork._counts = self.path, self.writes, self._counter()
        return fork

    def _counter(self) -> dict[str, int]:
        if self._counts is None:
            self._counts = {}
        return self._counts

    def _count(self, what: str) -> int:
        counts = self._counter()
        counts[what] = counts.get(what, 0) + 1
        return counts[what]

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self.cancelled:
            work.close()
            raise ToolInvocationError("The call was cancelled.")
        return run_blocking(work, self.loop)


def _type_name(value: Any) -> str:
    return type(value).__name__


def _as_checkpointed(value: Any) -> Any:
    """A nested call's value comes back from a checkpoint as JSON, and a call that is handed it is the same call."""
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    if isinstance(value, Iterator | Set):  # reading one would use it up, and the other has no fixed order
        return _type_name(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    try:
        return to_jsonable_python(value, bytes_mode="base64", fallback=_type_name)
    except PydanticSerializationError:
        return _type_name(value)


def _digest(name: str, arguments: Mapping[str, Any], spell: Callable[[Any], Any]) -> str:
    try:
        spelled = json.dumps([name, dict(arguments)], skipkeys=True, default=spell)
    except (ValueError, RecursionError):  # they hold themselves, so the call's order has to do
        spelled = name
    return sha256(spelled.encode()).hexdigest()


class _Fork(Context):
    """What a tool's function receives. Cancelling it also ends the requests and calls that its thread waits for."""

    __slots__ = ("_awaited",)
    _awaited: list[asyncio.Future[Any]]

    def __getattr__(self, name: str) -> NoReturn:
        # A function that was moved here from the SDK or FastMCP may still use their members.
        raise AttributeError(
            f"mcpbridge's Context has no {name!r}. It has progress, log, elicit, ask, call_tool, caller, session, "
            "headers and cancelled."
        )

    def cancel(self) -> None:
        super().cancel()
        for task in getattr(self, "_awaited", ()):
            task.cancel()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        async def watched() -> T:
            task = asyncio.ensure_future(work)
            self._awaited = [*getattr(self, "_awaited", ()), task]
            if self.cancelled:
                task.cancel()
            try:
                return await task
            except asyncio.CancelledError:
                raise ToolInvocationError("The call was cancelled.") from None
            finally:
                self._awaited.remove(task)

        if self.cancelled or self.loop is None or self.loop is running_loop():
            return super()._wait(work)
        return run_blocking(watched(), self.loop)
