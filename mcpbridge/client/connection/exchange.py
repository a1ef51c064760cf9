"""One request to a server, through any input requests that it makes, to its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import HEADER_MISMATCH, INVALID_PARAMS, LOG_LEVEL_META_KEY, URL_ELICITATION_REQUIRED

from mcpbridge.client.connection import failures
from mcpbridge.client.connection.connection import Connection
from mcpbridge.client.connection.results import mend_progress
from mcpbridge.client.connection.server_requests import InFlightCall, current_call
from mcpbridge.client.connection.session import Session
from mcpbridge.client.connection.session_tasks import Send
from mcpbridge.client.credentials import CallerCredentials
from mcpbridge.client.transports.errors import HttpRefusal, NeverSent
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPConnectionError, ToolConnectionError, ToolInvocationError, ToolTimeoutError
from mcpbridge.core.input_requests import InputRequired, Question
from mcpbridge.core.runtime.callbacks import tell
from mcpbridge.core.runtime.deadlines import Deadline
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.protocol.wire import decode_input_requests, encode_input_requests

_MOST_ROUND_TRIPS = 32
_MOST_SENDS = 3
_PING_SECONDS = 2.0
_MAY_ASK = ("tools/call", "resources/read", "prompts/get")


class _SendAgain(Exception):
    def __init__(self, failure: Exception) -> None:
        self.failure = failure
        """What to report if no send is left."""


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
    progress_extends_timeout: bool = False
    """Makes `timeout` a limit on silence. Progress is then asked for even if nobody else wants it."""
    timeout_setting: str | None = "invocation_timeout"
    """What a user can change to allow more time."""
    after_answers: Callable[[], Awaitable[object]] | None = None
    """Runs in the caller's task once input requests have been answered, which may have taken a person long."""
    credentials: CallerCredentials | None = None
    """The caller's, for a session that all callers share."""
    subject: str | None = None
    """What errors call it, if its params do not say."""
    session: Session | None = None
    """Where it was last sent. A request about a task goes there while it can."""
    _closings: int = 0

    async def run(self) -> Json:
        """Raises ToolInvocationError, or InputRequired for a caller who answers by calling again."""
        replay = self.context.channel.replay
        self._closings = self.connection.closings
        result = replay.suspended.pop(self.context.path, None) if replay else None
        if result is not None and self.repeatable and self.context.channel.pauses:
            result = await self._unless_forgotten(result)
        if result is None:
            result = await self.connection.run(self._round_trip(self.params))
        if result.get("resultType") != "input_required":
            return result
        return await self._answer_until_done(result)

    async def _unless_forgotten(self, suspended: Json) -> Json | None:
        """Go on after a pause. None if the server no longer knows the call; the answers then wait for a new one."""
        replay = self.context.channel.replay
        assert replay is not None
        if suspended.get("parked") and self.connection.parked_on(suspended["requestState"]) is None:
            return None
        answers = dict(replay.fresh)
        try:
            return await self._answer_until_done(suspended)
        except RemoteError as error:
            if error.code != INVALID_PARAMS:
                raise
        replay.fresh.update(answers)
        return None

    async def _answer_until_done(self, result: Json) -> Json:
        connection = self.connection
        for _ in range(_MOST_ROUND_TRIPS):
            if result.get("resultType") != "input_required":
                return result
            answers = await self._answers(result)
            if result.get("parked"):
                result = await connection.run(self._resume(result["requestState"], answers))
            elif self._was_closed:
                raise ToolConnectionError(f"{self._what} may have partly run: the toolset was closed.")
            elif result.get("unsent"):
                result = await connection.run(self._round_trip(self.params, answers["roots"]))
            else:
                result = await connection.run(self._round_trip(self._with_answers(result, answers)))
        raise ToolInvocationError(f"{self._what} was still asking for input after {_MOST_ROUND_TRIPS} round trips.")

    @property
    def _was_closed(self) -> bool:
        return self._closings != self.connection.closings

    @property
    def _what(self) -> str:
        if self.subject is not None:
            return self.subject
        return f"{self.params.get('name') or self.params.get('uri') or self.method!r} on {self.connection.options.name}"

    def _with_answers(self, result: Json, answers: Json) -> Json:
        params = dict(self.params)
        if answers:
            params["inputResponses"] = answers
        if result.get("requestState") is not None:
            params["requestState"] = result["requestState"]
        return params

    async def _answers(self, result: Json) -> Json:
        context = self.context
        requests = decode_input_requests(result["inputRequests"])
        if not requests:
            await asyncio.sleep(0.2)  # the server only wants to be called again
        try:
            answers = await context.relay({key: each for key, each in requests.items() if self.is_for_caller(each)})
            for key in requests.keys() - answers.keys():
                answers[key] = await self.connection.options.callbacks.answer(requests[key])
            if self.after_answers is not None:
                await self.after_answers()
        except InputRequired:
            assert context.channel.replay is not None
            context.channel.replay.suspended[context.path] = result
            raise
        except BaseException as error:
            if result.get("parked"):
                if isinstance(error, RemoteError):  # the caller's own refusal, which the server may act on
                    return {"question": error}
                self.connection.loop.call_soon_threadsafe(self._abandon, result["requestState"])
            raise
        return answers

    def is_for_caller(self, question: Question) -> bool:
        """A batch pauses only for what no callback answers."""
        options = self.connection.options
        if self.context.channel.pauses and question.fits(options.callbacks.capabilities):
            return False
        return self.context.can_ask(question) and (options.relay_roots or question.method != "roots/list")

    def _abandon(self, token: str) -> None:
        session = self.connection.parked_on(token)
        if session is not None:
            session.router.abandon(token)

    async def _resume(self, token: str, answers: Json) -> Json:
        session = self.connection.parked_on(token)
        if session is None:
            raise ToolInvocationError(
                f"{self._what} is no longer waiting for that answer: the call expired, was answered already, or is "
                "held by another replica. It may have partly run."
            )
        try:
            with Deadline(self.timeout) as deadline:
                result = await session.router.resume(token, answers, self.context.channel, deadline)
        except TimeoutError:
            raise self.timed_out() from None
        except _SendAgain as again:
            raise again.failure from None
        self._note_elicitations(session, result)
        return result

    async def _round_trip(self, params: Json, roots: Json | None = None) -> Json:
        """`roots` are for a server that has asked for them outside any call."""
        sends = 0
        while True:
            sends += 1
            session = self.session
            if session is None or session.is_over_http or session.lost.is_set() or "taskId" not in params:
                session = self.session = self.connection.live or await self._new_session()
            if roots is not None:
                await session.roots.hand_over(roots)
            elif session.roots.are_due and self.method in _MAY_ASK and self.context.can_ask(Question.roots()):
                requests = encode_input_requests({"roots": Question.roots()})
                return {"resultType": "input_required", "inputRequests": requests, "unsent": True}
            try:
                return await self._check_and_send(session, params)
            except TimeoutError:
                raise self.timed_out() from None
            except _SendAgain as again:
                if sends < _MOST_SENDS:
                    await asyncio.sleep(0.25 * (sends - 1))
                if sends == _MOST_SENDS or self._was_closed:
                    raise again.failure from None

    async def _check_and_send(self, session: Session, params: Json) -> Json:
        # Counted from here, or a renewal would close the session before the request has gone out.
        with session.in_flight, Deadline(self.timeout) as deadline:
            if self.guard is not None:
                await self.guard(session)
            return await self._send(session, params, deadline)

    async def _new_session(self) -> Session:
        try:
            return await self.connection.session()
        except MCPConnectionError as error:
            failure = ToolConnectionError(str(error))
            failure.retry_after = self.connection.retry_after
            raise failure from error

    def timed_out(self) -> ToolTimeoutError:
        silence = " without an answer or progress," if self.progress_extends_timeout else ""
        text = f"{self._what} timed out after {self.timeout:g} s{silence} and was cancelled. It may have run."
        if self.timeout_setting is not None:
            text += f" To allow more time, raise {self.timeout_setting}."
        return ToolTimeoutError(text)

    async def _send(self, session: Session, params: Json, deadline: Deadline) -> Json:
        channel, callbacks = self.context.channel, session.options.callbacks
        capabilities = {**callbacks.capabilities, **session.options.relayed(channel.capabilities)}
        call = InFlightCall(params.get("name") or self.method, channel, capabilities, deadline)
        call.credentials, call.task_id = self.credentials, params.get("taskId")
        meta = {**channel.meta, **params.get("_meta", {})}
        log_level = "debug" if callbacks.log_callback else channel.log_level
        if session.modern and log_level:
            meta[LOG_LEVEL_META_KEY] = log_level
        if meta:
            params = {**params, "_meta": meta}
        if call.task_id is not None and not session.modern and self.method != "tasks/result":
            return await self._request_about_task(session, call, params)
        may_be_parked = bool(capabilities) and not session.modern and not session.inbound.asks_directly
        if may_be_parked:
            await session.router.wait_for_turn(call)
        if session.lost.is_set():
            raise _SendAgain(ToolConnectionError(f"{self._what} was not sent: {await session.why_lost()}"))
        if session.process is not None and session.process.is_backed_up:
            raise ToolConnectionError(f"{self._what} was not sent: the server has stopped reading its input.")
        session.router.begin(call)
        if not may_be_parked:
            return await self._request(session, call, params)
        result = await session.router.run(call, self._request(session, call, params))
        self._note_elicitations(session, result)
        return result

    async def _request_about_task(self, session: Session, call: InFlightCall, params: Json) -> Json:
        """It can ask nothing, so the router need not know of it."""
        try:
            return await session.request(self.method, params)
        except Exception as error:
            failure = error
        raise await self._failure(failure, session, call)

    def _note_elicitations(self, session: Session, result: Json) -> None:
        if result.get("resultType") == "input_required":
            for request in result["inputRequests"].values():
                session.inbound.note_elicitation(request.get("params"), self.context.channel)

    async def _request(self, session: Session, call: InFlightCall, params: Json) -> Json:
        on_progress = None
        if self.progress_extends_timeout or call.channel.wants_progress or session.options.callbacks.progress_callback:
            on_progress = partial(self._on_progress, call)
        capabilities = {**call.capabilities, **call.channel.extensions} if session.modern else None
        # Over HTTP, what the server sends on this request's own stream is handled in this context.
        token = current_call.set(call) if session.transport == "http" else None
        answered = succeeded = False
        try:
            send: Send = session.request
            if session.tasks.are_offered or call.task_id is not None or call.channel.upstream_tasks == "always":
                send = partial(session.tasks.request, call.channel.upstream_tasks)
            with session.in_flight:  # once parked, it outlives the round trip that sent it
                result = await send(self.method, params, on_progress, capabilities, self.context.call_id)
            answered, succeeded = True, not result.get("isError")
        except Exception as error:
            answered = failures.is_server_error(error)
            failure = error
        else:
            self.connection.note_success()
            return result
        finally:
            session.router.end(call, answered=answered, succeeded=succeeded)
            if token is not None:
                current_call.reset(token)
        raise await self._failure(failure, session, call)

    def _on_progress(self, call: InFlightCall, params: Json) -> None:
        if self.progress_extends_timeout:
            call.deadline.restart()
        if not mend_progress(params):
            return
        call.channel.relay("notifications/progress", params)
        callback = self.connection.options.callbacks.progress_callback
        if callback is not None:
            tell(callback, params["progress"], params.get("total"), params.get("message"))

    async def _failure(self, error: Exception, session: Session, call: InFlightCall) -> Exception:
        """What to raise. A request is sent again only on proof that it did not run, or if it is `repeatable`."""
        if isinstance(error, ToolInvocationError):  # a session's own refusal, before anything was sent
            return error
        with call.deadline.paused():  # the call is over, and this error says more than a timeout would
            ping_error = await self._check_session(error, session)
        never_ran = isinstance(error, NeverSent) or failures.met_forgotten_session(error, ping_error)
        send_again = never_ran or (self.repeatable and ping_error is not None)
        if isinstance(error, MCPError) and failures.is_server_error(error) and not never_ran:
            failure = failures.as_remote_error(error, self._what)
            if error.code == HEADER_MISMATCH and session.modern:
                await session.list_all("tools/list")  # its schema has changed, and with it the headers to send
                send_again = True
            elif error.code == URL_ELICITATION_REQUIRED and isinstance(error.data, dict):
                elicitations = error.data.get("elicitations")
                for each in elicitations if isinstance(elicitations, list) else ():
                    session.inbound.note_elicitation(each, call.channel)
        else:
            reason = await session.explain(error)
            if never_ran:
                failure = ToolConnectionError(f"{self._what} did not run: {reason}")
            elif failures.is_refusal(error):
                failure = ToolConnectionError(f"{self._what} was refused: {reason}")
            elif isinstance(error, HttpRefusal):
                failure = ToolConnectionError(f"{self._what} failed and may have run: {reason}")
                send_again = send_again or (self.repeatable and error.status.code >= 500)
            elif isinstance(error, ConnectionClosedError):
                failure = ToolConnectionError(f"{self._what} lost its connection and may have run: {reason}")
                send_again = self.repeatable
            else:
                failure = ToolInvocationError(f"{self._what} failed: {reason}")
        failure.retry_after = failures.retry_after(error)
        if send_again and failure.retry_after is None:
            return _SendAgain(failure)
        return failure

    async def _check_session(self, error: Exception, session: Session) -> Exception | None:
        """Renew the session if `error` may mean that the server has forgotten it, so that the next call works.

        A new session loses the server's state, so a ping asks first. Returns the ping's error if it confirms the loss.
        """
        if session.modern or not session.is_over_http:
            return None
        by_status, by_words = failures.is_client_error_in_session(error), failures.speaks_of_session(error)
        if not by_status and not by_words:
            return None
        confirmation = None
        try:
            with session.in_flight:  # or another call's renewal would close the session under this ping
                async with asyncio.timeout(_PING_SECONDS):
                    await session.request("ping", {})
        except Exception as ping_error:
            if failures.is_client_error_in_session(ping_error) or failures.speaks_of_session(ping_error):
                confirmation = ping_error
        if confirmation is not None or (by_status and by_words):
            self.connection.retire(session)
        return confirmation
