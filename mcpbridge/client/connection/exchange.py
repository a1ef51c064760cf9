"""One request to a server, through any questions that it asks, to its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from mcp_types import HEADER_MISMATCH, LOG_LEVEL_META_KEY

from mcpbridge.client.callbacks import tell
from mcpbridge.client.connection import failures
from mcpbridge.client.connection.connection import Connection
from mcpbridge.client.connection.interception import declared_capabilities
from mcpbridge.client.connection.server_requests import InFlightCall, current_turn
from mcpbridge.client.connection.session import Session
from mcpbridge.client.transports.http import Attempt, attempt
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPConnectionError, ToolConnectionError, ToolInvocationError, ToolTimeoutError
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.protocol.wire import decode_input_requests

_MOST_ROUNDS = 32
_MOST_SENDS = 3


class _SendAgain(Exception):
    """Raised from the error to report if no send is left."""


@dataclass(slots=True)
class Exchange:
    connection: Connection
    method: str
    params: Json
    context: Context
    timeout: float | None
    repeatable: bool = False
    """Whether it may be sent again after it may have run."""
    guard: Callable[[Session], Awaitable[None]] | None = None
    """Runs before each send, and may refuse it."""
    _closings: int = 0

    async def run(self) -> Json:
        """Raises ToolInvocationError, or InputRequired for a caller who answers by calling again."""
        connection, replay = self.connection, self.context.channel.replay
        self._closings = connection.closings
        result = replay.suspended.pop(self.context.path, None) if replay else None
        result = result or await connection.run(self._round(self.params))
        for _ in range(_MOST_ROUNDS):
            if result.get("resultType") != "input_required":
                return result
            answers = await self._answers(result)
            state = result.get("requestState")
            if result.get("parked"):
                result = await connection.run(self._resume(result["requestState"], answers))
            elif self._was_closed:
                raise ToolConnectionError(f"{self._what} may have partly run: the toolset was closed.")
            else:
                more = {"inputResponses": answers or None, "requestState": state}
                result = await connection.run(
                    self._round({**self.params, **{k: v for k, v in more.items() if v is not None}})
                )
        raise ToolInvocationError(f"{self._what} was still asking for input after {_MOST_ROUNDS} rounds.")

    @property
    def _was_closed(self) -> bool:
        return self._closings != self.connection.closings

    @property
    def _what(self) -> str:
        return f"{self.params.get('name') or self.params.get('uri') or self.method!r} on {self.connection.options.name}"

    async def _answers(self, result: Json) -> Json:
        context = self.context
        questions = decode_input_requests(result.get("inputRequests") or {})
        if not questions:
            await asyncio.sleep(0.2)  # the server only wants to be called again
        try:
            answers = await context.relay({key: each for key, each in questions.items() if context.can_ask(each)})
            for key in questions.keys() - answers.keys():
                answers[key] = await self.connection.options.callbacks.answer(questions[key])
        except InputRequired:
            assert context.channel.replay is not None
            context.channel.replay.suspended[context.path] = result
            raise
        except BaseException:
            if result.get("parked"):
                self.connection.loop.call_soon_threadsafe(self._abandon, result["requestState"])
            raise
        return answers

    def _abandon(self, token: str) -> None:
        if session := self.connection.parked_on(token):
            session.turns.abandon(token)

    async def _resume(self, token: str, answers: Json) -> Json:
        if (session := self.connection.parked_on(token)) is None:
            raise ToolInvocationError(
                f"{self._what} is no longer waiting for that answer: the call expired, was answered already, or is "
                "held by another replica. It may have partly run."
            )
        try:
            async with asyncio.timeout(self.timeout):
                return await session.turns.resume(token, answers, self.context.channel)
        except TimeoutError:
            raise self._timed_out() from None
        except _SendAgain as again:
            raise again.__cause__ or again from None

    async def _round(self, params: Json) -> Json:
        sends = 0
        while True:
            sends += 1
            try:
                session = self.connection.live or await self.connection.session()
            except MCPConnectionError as error:
                raise ToolConnectionError(str(error)) from error
            try:
                async with asyncio.timeout(self.timeout):
                    if self.guard is not None:
                        await self.guard(session)
                    return await self._send(session, params)
            except TimeoutError:
                raise self._timed_out() from None
            except _SendAgain as again:
                if sends < _MOST_SENDS:
                    await asyncio.sleep(0.25 * (sends - 1))
                if sends == _MOST_SENDS or self._was_closed:
                    raise again.__cause__ or again from None

    def _timed_out(self) -> ToolTimeoutError:
        return ToolTimeoutError(f"{self._what} timed out after {self.timeout:g} s and was cancelled. It may have run.")

    async def _send(self, session: Session, params: Json) -> Json:
        channel, callbacks = self.context.channel, session.options.callbacks
        capabilities = {**callbacks.capabilities, **channel.capabilities}
        turn = InFlightCall(params.get("name") or self.method, channel, capabilities)
        if session.modern:
            if level := "debug" if callbacks.log_callback else channel.log_level:
                params = {**params, "_meta": {LOG_LEVEL_META_KEY: level}}
        elif capabilities:
            await session.turns.wait_for_turn(turn)
        if session.lost.is_set():
            raise _SendAgain from ToolConnectionError(f"{self._what} was not sent: {await session.why_lost()}")
        if session.process is not None and session.process.is_backed_up:
            raise ToolConnectionError(f"{self._what} was not sent: the server has stopped reading its input.")
        session.turns.begin(turn)
        request = self._request(session, turn, params)
        return await (session.turns.run(turn, request) if capabilities and not session.modern else request)

    async def _request(self, session: Session, turn: InFlightCall, params: Json) -> Json:
        callback = session.options.callbacks.progress_callback

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            turn.channel.progress(progress, total, message)
            if callback is not None:
                tell(callback, progress, total, message)

        http = Attempt()
        settings: list[tuple[Any, Any]] = [(declared_capabilities, turn.capabilities)] if session.modern else []
        if session.process is None:
            settings += [(attempt, http), (current_turn, turn)]
        tokens = [(variable, variable.set(value)) for variable, value in settings]
        answered = succeeded = False
        session.in_flight += 1
        try:
            result = await session.request(
                self.method, params, on_progress if callback or turn.channel.wants_progress else None
            )
            answered, succeeded = True, not result.get("isError")
        except Exception as error:
            answered = failures.as_server_error(error, http, "") is not None
            failure = error
        else:
            self.connection.note_success()
            return result
        finally:
            session.in_flight -= 1
            session.turns.end(turn, answered=answered, succeeded=succeeded)
            for variable, token in tokens:
                variable.reset(token)
        raise await self._failure(failure, session, http)

    async def _failure(self, error: Exception, session: Session, http: Attempt) -> Exception:
        unsent = failures.never_arrived(error, session, http)
        if failures.session_expired(error, http):
            self.connection.retire(session)
        if not unsent and (own := failures.as_server_error(error, http, self._what)):
            if getattr(own, "code", None) != HEADER_MISMATCH:
                return own
            await session.list_all("tools/list")  # its schema has changed, and with it the headers to send
            return _again(own)
        reason = await failures.explain(error, session, http)
        if unsent or (http.status or 500) < 500:
            failure = ToolConnectionError(f"{self._what} did not run: {reason}")
            return _again(failure) if unsent else failure
        if not failures.is_lost_connection(error, http):
            return ToolInvocationError(f"{self._what} failed: {reason}")
        failure = ToolConnectionError(f"{self._what} lost its connection and may have run: {reason}")
        return _again(failure) if self.repeatable else failure


def _again(failure: Exception) -> _SendAgain:
    again = _SendAgain()
    again.__cause__ = failure
    return again
