"""One call that may outlive its request. It is a plain call until it begins a task, and then the same call runs on."""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from mcpbridge.core.callers import Channel
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError, ToolRefusedError, describe
from mcpbridge.core.input_requests import Question
from mcpbridge.core.redaction import get_logger, redact
from mcpbridge.core.runtime.concurrency import mark_retrieved, run_on, running_loop
from mcpbridge.core.text import shorten
from mcpbridge.tasks.options import TaskOptions
from mcpbridge.tasks.record import TaskRecord, owner_of
from mcpbridge.tasks.reruns import storable_call
from mcpbridge.tasks.store import TaskStore, TaskStoreError
from mcpbridge.tools.callers.channels import Overlay
from mcpbridge.tools.outputs import json_text, json_value, text_of

logger = get_logger("mcpbridge.tasks")
NO_ANSWER = "mcpbridge/noAnswer"
"""In place of a response to an input request, the key of the reason why the caller gave none."""
_LONGEST_MESSAGE = 1000


class Host(Protocol):
    """What a call needs of the server's `TaskRunner`."""

    options: TaskOptions
    store: TaskStore

    def admit(self, call: "LongCall") -> None:
        """Count it as a running task. Raises ToolRefusedError."""

    def release(self, call: "LongCall") -> None: ...


@dataclass(slots=True)
class Terms:
    """How a call may become a task."""

    tool: str
    as_error: Callable[[BaseException], Json]
    """The JSON-RPC error that the request would have had."""
    caller_takes_tasks: bool
    """Whether it begins one as soon as its tool asks."""
    begin_after: float | None = None
    """When it begins one in any case."""
    keep_seconds: float | None = None
    connection: str | None = None
    on_status: Callable[[TaskRecord], None] | None = None
    """Told of each new status, once a poll would show it."""
    rerun_arguments: Json | None = None
    """Given if the task may run again on another replica."""
    takes_over: str | None = None
    """The id of a task that this call runs again."""


class LongCall:
    """For the server's loop. Its `channel` is for any."""

    def __init__(self, host: Host, channel: Channel, terms: Terms) -> None:
        self._host, self.terms = host, terms
        self.loop = asyncio.get_running_loop()
        self.channel = TaskChannel(channel, self)
        self.record: TaskRecord | None = None
        self.keeping: asyncio.Task[None] | None = None
        self._work: asyncio.Task[Json]
        self._answerable: asyncio.Future[None] = self.loop.create_future()
        self._created: asyncio.Future[None]
        self._changed: asyncio.Event
        self._message: str | None = None
        self._replies: dict[str, asyncio.Future[Json]] = {}
        self._asked = 0
        self.may_rerun = False

    async def run(self, work: Coroutine[Any, Any, Json]) -> Json | TaskRecord:
        """The result of `work`, or the task that it has become. Until then, cancelling this cancels the work."""
        self._work = self.loop.create_task(work)
        self._work.add_done_callback(self._on_done)
        after = self.terms.begin_after
        timer = None if after is None else self.loop.call_later(after, self._begin_if_possible)
        try:
            await self._answerable
        except asyncio.CancelledError:
            self._work.cancel()
            await asyncio.wait([self._work])  # as a plain call's request lasts while its tool cleans up
            raise
        finally:
            if timer is not None:
                timer.cancel()
        if self.record is None and self._work.cancelled():  # by `fail`, while its record was being created
            raise ToolInvocationError("The server stopped the call. It may have partly run.")
        return self.record or self._work.result()

    async def begin(self) -> None:
        """Returns once it is a task. Raises ToolRefusedError if it cannot be one, and is then still a plain call."""
        self._start_keeping()
        await asyncio.shield(self._created)

    def _begin_if_possible(self) -> None:
        with suppress(ToolRefusedError):  # it has begun to run, so its caller had better go on waiting
            self._start_keeping()

    def _start_keeping(self) -> None:
        if self.keeping is not None:
            return
        if self._work.done():
            raise ToolRefusedError("The call has ended.")
        self._host.admit(self)
        self._created, self._changed = self.loop.create_future(), asyncio.Event()
        self._created.add_done_callback(mark_retrieved)
        self.keeping = self.loop.create_task(self._keep())

    async def _keep(self) -> None:
        """Create the record, and then save each change to it, one at a time."""
        try:
            record = await self._create()
        except Exception as error:
            refusal = error if isinstance(error, TaskStoreError) else TaskStoreError(describe(error))
            self._host.release(self)
            self.keeping = None
            self._created.set_exception(refusal)
            return
        self.record, self.channel.task_id, self.channel.wants_progress = record, record.id, True
        self._created.set_result(None)
        self._let_answer()
        if self._work.done():
            self._on_done(self._work)
        seconds = self._host.options.max_seconds
        reason = f"The task was stopped after {seconds:g} s, the limit (tasks.max_seconds). It may have partly run."
        deadline = self.loop.call_later(seconds, self.fail, reason)
        try:
            await self._save_changes(record)
            await asyncio.wait([self._work])  # a tool that ignores its cancellation still counts
        finally:
            deadline.cancel()
            self._host.release(self)

    async def _create(self) -> TaskRecord:
        store, terms = self._host.store, self.terms
        if terms.takes_over is not None:
            taken = await store.take_over(terms.takes_over, self)
            if taken is None:
                raise TaskStoreError("The task is running again already.")
            self.may_rerun = True
            return taken
        record = self._new_record()
        call = None if terms.rerun_arguments is None else storable_call(terms.tool, terms.rerun_arguments)
        await store.create(record, self, call)
        self.may_rerun = call is not None
        return record

    def _new_record(self) -> TaskRecord:
        now, options, terms = time.time(), self._host.options, self.terms
        keep_seconds = min(options.keep_seconds, terms.keep_seconds or options.keep_seconds)
        return TaskRecord(
            id=secrets.token_hex(16),
            owner=owner_of(self.channel.caller),
            tool=terms.tool,
            created_at=now,
            updated_at=now,
            expires_at=now + options.max_seconds + keep_seconds,
            keep_seconds=keep_seconds,
            connection=terms.connection,
            message=self._message,
            caller_name=self.channel.caller.name,
        )

    async def _save_changes(self, saved: TaskRecord) -> None:
        while not saved.has_ended:
            await self._changed.wait()
            self._changed.clear()
            assert self.record is not None
            before, saved = saved, self.record
            try:
                await self._host.store.save(saved)
            except Exception as error:
                logger.error("A task of %r could not be saved: %s", saved.tool, describe(error))
            if self.terms.on_status is not None and saved.status != before.status:
                self.terms.on_status(saved)

    def _change(self, change: Callable[[TaskRecord], TaskRecord]) -> None:
        if self.record is not None and not self.record.has_ended:
            self.record = change(self.record)
            self._changed.set()

    def _let_answer(self) -> None:
        if not self._answerable.done():
            self._answerable.set_result(None)

    def _on_done(self, work: "asyncio.Task[Json]") -> None:
        mark_retrieved(work)
        self._let_answer()
        self._change(self._with_outcome)

    def _with_outcome(self, record: TaskRecord) -> TaskRecord:
        if self._work.cancelled():
            return record.cancelled()
        if (error := self._work.exception()) is not None:
            return record.failed(**self.terms.as_error(error))
        result, limit = self._work.result(), self._host.options.max_result_bytes
        size = len(json_text(result).encode())
        if size > limit:
            return record.failed(
                f"Tool {record.tool!r} ran, but its result of {size} bytes was not kept. "
                f"The limit is {limit} (tasks.max_result_bytes)."
            )
        return record.completed(result)

    def fail(self, reason: str) -> None:
        """End the task, and stop its tool."""
        self._change(lambda record: record.failed(reason))
        self._work.cancel()

    def on_ended(self, record: TaskRecord) -> None:
        if self.record is None or not self.record.has_ended:
            self._change(lambda _: record)
            self._work.cancel()

    def on_answers(self, responses: Json) -> None:
        self._change(lambda record: record.answered(responses))
        for key, response in responses.items():
            reply = self._replies.get(key)
            if reply is not None and not reply.done():
                reply.set_result(response)

    def note_status(self, message: str) -> None:
        self._message = message = shorten(redact(message), _LONGEST_MESSAGE)
        self._change(lambda record: record.with_message(message))

    async def ask(self, question: Question) -> Json:
        """Show it to whoever polls the task, and wait for the answer."""
        self._asked += 1
        key = f"input-{self._asked}"
        if self.record is not None and self.record.reruns:  # a caller ignores a key that it has answered before
            key += f"-rerun-{self.record.reruns}"
        request = {"method": question.method, "params": json_value(question.params)}
        self._replies[key] = self.loop.create_future()
        self._change(lambda record: record.asking({**record.input_requests, key: request}))
        try:
            response = await self._replies[key]
        finally:
            del self._replies[key]
            self._change(lambda record: record.answered({key: None}))
        if NO_ANSWER in response:
            raise ToolInvocationError(str(response[NO_ANSWER]))
        return response


class TaskChannel(Overlay):
    """The request's own channel, which also keeps the task's status message and holds its input requests."""

    task_id: str | None = None

    def __init__(self, beneath: Channel, call: LongCall) -> None:
        super().__init__(beneath)
        self._call = call
        # Every call reads these, and finding them beneath is slow.
        self.caller, self.timeout, self.is_resumed = beneath.caller, beneath.timeout, beneath.is_resumed
        if call.terms.begin_after is not None:
            self.wants_progress = True
        if call.terms.caller_takes_tasks:
            self.upstream_tasks = "offered"

    async def begin_task(self) -> None:
        if self._call.terms.caller_takes_tasks:
            await run_on(self._call.loop, self._call.begin())

    def status(self, message: str) -> None:
        if running_loop() is self._call.loop:
            self._call.note_status(message)
        else:
            with suppress(RuntimeError):  # an abandoned thread has outlived the server
                self._call.loop.call_soon_threadsafe(self._call.note_status, message)

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.beneath.progress(progress, total, message)
        self.status(_progress_text(progress, total, message))

    def chunk(self, value: Any) -> None:
        self.beneath.chunk(value)
        self.status(text_of(value))

    def relay(self, method: str, params: Json) -> None:
        self.beneath.relay(method, params)
        if method == "notifications/progress":
            self.status(_progress_text(params["progress"], params.get("total"), params.get("message")))

    async def ask(self, question: Question) -> Json:
        if self.task_id is None:
            return await self.beneath.ask(question)
        return await run_on(self._call.loop, self._call.ask(question))


def _progress_text(progress: float, total: float | None, message: str | None) -> str:
    if message:
        return str(message)
    return f"{progress} done" if total is None else f"{progress} of {total}"
