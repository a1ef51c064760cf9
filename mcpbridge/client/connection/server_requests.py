"""Whose call is a server asking about?

Before 2026-07-28 a server's input request names no call, unless it comes on that call's own HTTP stream. So it goes
to a caller only when every call that could have asked is that caller's. To make that the usual case, calls that may
ask take turns; a tool that has finished once without asking no longer waits. A server may ignore a cancellation, so
a cancelled call stays under suspicion, and only a new connection is rid of it for certain. On a caller's own
connection no request can reach anyone else, so there a cancelled call does not count against a live one.

A task's input request must name its task. So a wait for a task takes no turn, and is a suspect only until the server
has shown that it does so.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from mcpbridge.client.credentials import CallerCredentials
from mcpbridge.core.callers import Channel
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.input_requests import Question
from mcpbridge.core.runtime.concurrency import mark_retrieved
from mcpbridge.core.runtime.deadlines import Deadline
from mcpbridge.protocol.wire import encode_input_requests

PARKED_SECONDS = 600.0
MOST_PARKED = 1024
_FIRST_CALL_WAIT = 1.0  # for a call of a tool not yet known to ask
_ATTRIBUTION_WAIT = 10.0  # for other callers' calls to end, and so be ruled out
_ABANDONED_SECONDS = 5.0  # a cancelled call may yet ask, until the server has noticed
_STRAY_SECONDS = 600.0  # one of a tool that may ask, for much longer, if the server never notices
_SEVERAL = object()
_UNCLEAR = "Several callers are using this server, and its input request does not say whose it is. Call again."


class InFlightCall:
    """One request in flight."""

    __slots__ = (
        "abandoned",
        "capabilities",
        "channel",
        "credentials",
        "deadline",
        "expiry",
        "input_requests",
        "name",
        "task",
        "task_id",
        "times_asked",
        "woken",
    )

    def __init__(self, name: str, channel: Channel, capabilities: Json, deadline: Deadline) -> None:
        self.name, self.channel, self.capabilities, self.deadline = name, channel, capabilities, deadline
        self.abandoned, self.times_asked = False, 0
        self.credentials: CallerCredentials | None = None
        self.task_id: str | None = None
        """The server's task that it is about."""
        self.input_requests: list[tuple[Question, asyncio.Future[Json]]] = []
        self.woken: asyncio.Event
        self.task: asyncio.Task[Json]
        self.expiry: asyncio.TimerHandle


current_call: ContextVar[InFlightCall | None] = ContextVar("current_call", default=None)


class ServerRequestRouter:
    def __init__(self, *, labelled: bool, is_shared: bool, reconnect: Callable[[], object]) -> None:
        self._is_shared, self._reconnect = is_shared, reconnect
        self._labelled = labelled
        """Whether every input request so far has come on its own call's stream."""
        self._names_tasks = False
        self._open: dict[InFlightCall, None] = {}
        self._asks: dict[str, bool] = {}
        self._parked: dict[str, InFlightCall] = {}
        self._changed: asyncio.Event | None = None
        self._stray_caller: object = None
        """Whose cancelled calls may still be on their way to an input request, until `_stray_until`."""
        self._stray_until = 0.0

    def begin(self, call: InFlightCall) -> None:
        self._open[call] = None
        if call.task_id is not None:
            self._signal()

    def end(self, call: InFlightCall, *, answered: bool, succeeded: bool) -> None:
        if answered:
            if succeeded:
                self._asks.setdefault(call.name, False)
            self._forget(call)
        else:
            call.abandoned = True
            # One that is asking hears that it is over.
            if self._asks.get(call.name, True) and not call.input_requests and self._is_suspect(call):
                self._stray_caller = _SEVERAL if self._has_strays_besides(call) else call.channel.session
                self._stray_until = time.monotonic() + _STRAY_SECONDS
            self._signal()
            asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, self._forget, call)

    def _is_suspect(self, call: InFlightCall) -> bool:
        return call.task_id is None or not self._names_tasks

    def _has_strays_besides(self, call: InFlightCall) -> bool:
        return time.monotonic() < self._stray_until and self._stray_caller is not call.channel.session

    def listener(self) -> Channel | None:
        """Where a log message belongs, if that is certain."""
        own = current_call.get()
        if own is not None:
            return own.channel
        if not _one_caller(list(self._open)):
            return None
        return next((call.channel for call in self._open if not call.abandoned), None)

    def possible_askers(self) -> list[InFlightCall]:
        own = current_call.get()
        return list(self._open) if own is None else [own]

    async def wait_for_turn(self, call: InFlightCall) -> None:
        deadline = time.monotonic() + _FIRST_CALL_WAIT
        while not self._labelled and call.task_id is None and self._asks.get(call.name, True):
            rivals = [each for each in self._open if self._is_rival(each, call)]
            certain = call.name in self._asks and any(self._asks.get(each.name) for each in rivals)
            if not rivals or (not certain and time.monotonic() >= deadline):
                return
            await self._change(None if certain else deadline)

    def _is_rival(self, other: InFlightCall, call: InFlightCall) -> bool:
        if other.task_id is not None:
            return False
        if other.channel.session is call.channel.session:
            # A caller who answers by calling again sees each input request as one call's, so its calls must not mix.
            if call.channel.replay is None or not call.channel.capabilities:
                return False
            if call.channel.pauses and other.input_requests:  # that one gets no answer until this batch has ended
                return False
        return bool(other.capabilities) and self._asks.get(other.name, True)

    async def run(self, call: InFlightCall, request: Coroutine[Any, Any, Json]) -> Json:
        """Run an old server's request so that it looks like a new one's: an input request ends the round trip."""
        call.woken = asyncio.Event()
        call.task = asyncio.create_task(request)
        call.task.add_done_callback(mark_retrieved)
        call.task.add_done_callback(lambda _: call.woken.set())
        return await self._next_round_trip(call)

    def is_parked(self, token: str | None) -> bool:
        return token in self._parked

    async def resume(self, token: str, answers: Json, channel: Channel, deadline: Deadline) -> Json:
        """`answers["question"]` is the caller's answer, or the error that it gave instead."""
        call = self._parked.pop(token)
        call.expiry.cancel()
        call.channel, call.deadline = channel, deadline
        _, reply = call.input_requests.pop(0)
        answer = answers["question"]
        if not reply.done():
            settle = reply.set_exception if isinstance(answer, Exception) else reply.set_result
            settle(answer)
        return await self._next_round_trip(call)

    def abandon(self, token: str) -> None:
        call = self._parked.pop(token, None)
        if call is not None:
            call.expiry.cancel()
            _give_up(call)

    def abandon_all(self) -> None:
        for token in list(self._parked):
            self.abandon(token)

    async def _next_round_trip(self, call: InFlightCall) -> Json:
        try:
            while not call.task.done() and not call.input_requests:
                call.woken.clear()
                await call.woken.wait()
        except asyncio.CancelledError:
            _give_up(call)
            raise
        if call.task.done():
            _refuse_input_requests(call, "The call that asked has ended.")
            return call.task.result()
        if len(self._parked) >= MOST_PARKED:
            _give_up(call)
            raise ToolInvocationError(
                f"Too many calls to this server are waiting for an answer. The limit is {MOST_PARKED}. "
                "This one was cancelled, and may have partly run."
            )
        token = secrets.token_urlsafe()
        self._parked[token] = call
        self._signal()
        call.expiry = asyncio.get_running_loop().call_later(PARKED_SECONDS, self.abandon, token)
        requests = encode_input_requests({"question": call.input_requests[0][0]})
        return {"resultType": "input_required", "inputRequests": requests, "requestState": token, "parked": True}

    async def ask(self, question: Question, task_id: str | None = None) -> Json | None:
        """Put a server's input request to the caller that it is for. None if no call is in flight."""
        if task_id is None:
            call = current_call.get() or await self._attribute(question)
        else:
            call = await self.waiter_for(task_id)
        if call is None:
            return None
        if call is current_call.get() or not any(self._asks.get(each.name) for each in self._open):
            self._asks[call.name] = True  # unless a known asker, perhaps a cancelled one, explains the request
        if call.abandoned:
            raise ToolInvocationError("The call that asked has been cancelled.")
        if not question.fits(call.capabilities):
            raise question.refusal()
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        call.input_requests.append((question, reply))
        call.times_asked += 1
        call.woken.set()
        return await reply

    async def waiter_for(self, task_id: str) -> InFlightCall | None:
        """A task may ask before the request for its result has gone out."""
        self._names_tasks = True
        deadline = time.monotonic() + _FIRST_CALL_WAIT
        while True:
            call = next((each for each in self._open if each.task_id == task_id and not each.abandoned), None)
            if call is not None:
                return call
            if time.monotonic() >= deadline:
                own = current_call.get()
                return own if own in self._open else None
            await self._change(deadline)

    async def _attribute(self, question: Question) -> InFlightCall | None:
        suspects = list(filter(self._is_suspect, self._open))
        if not suspects:
            return None
        self._labelled = False
        deadline = time.monotonic() + _ATTRIBUTION_WAIT
        while not _one_caller(suspects := self._those_that_count(suspects)):
            if time.monotonic() >= deadline or any(call.abandoned for call in suspects):
                if not any(self._asks.get(call.name) for call in suspects):
                    names = {call.name for call in suspects}
                    untried = names - self._asks.keys()  # likelier than one that has finished without asking
                    self._asks.update(dict.fromkeys(untried or names, True))
                raise ToolInvocationError(_UNCLEAR)
            await self._change(deadline)
            suspects = [call for call in suspects if call in self._open or call.abandoned]
        if not suspects:
            raise ToolInvocationError("The call that asked has ended.")
        if self._is_shared and not all(call.abandoned for call in suspects) and self._has_strays_besides(suspects[0]):
            self._reconnect()
            raise ToolInvocationError(f"{_UNCLEAR} It may be a cancelled call's, so the connection is being renewed.")
        return min(suspects, key=self._unlikelihood)

    def _those_that_count(self, suspects: list[InFlightCall]) -> list[InFlightCall]:
        if self._is_shared:
            return suspects
        return [call for call in suspects if not call.abandoned] or suspects[:1]

    def _unlikelihood(self, call: InFlightCall) -> tuple[bool, bool, int, int]:
        """One that has had its answer is about to end, and would take another's input request with it."""
        return call.abandoned, not self._asks.get(call.name, True), len(call.input_requests), call.times_asked

    def _forget(self, call: InFlightCall) -> None:
        del self._open[call]
        self._signal()

    def _signal(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def _change(self, deadline: float | None) -> None:
        changed = self._changed = self._changed or asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if deadline is None else deadline - time.monotonic()):
                await changed.wait()


def _one_caller(calls: list[InFlightCall]) -> bool:
    return all(call.channel.session is calls[0].channel.session for call in calls)


def _give_up(call: InFlightCall) -> None:
    call.task.cancel()
    _refuse_input_requests(call, "The caller did not answer.")


def _refuse_input_requests(call: InFlightCall, reason: str) -> None:
    for _, reply in call.input_requests:
        if not reply.done():
            reply.set_exception(ToolInvocationError(reason))
