"""Waiting for a server's task to end."""

import asyncio
from contextlib import suppress

from mcp import MCPError
from mcp_types import INTERNAL_ERROR

from mcpbridge.client.connection import failures
from mcpbridge.client.connection.exchange import Exchange
from mcpbridge.client.tasks.answers import TaskAnswers
from mcpbridge.client.tasks.pace import Pace
from mcpbridge.client.tasks.progress import TaskProgress
from mcpbridge.client.tasks.remote_task import RemoteTask, UnknownTask, has_ended
from mcpbridge.core.content import Json
from mcpbridge.core.errors import (
    MCPBridgeError,
    ToolConnectionError,
    ToolInvocationError,
    ToolRefusedError,
    ToolTimeoutError,
)
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.runtime.deadlines import Deadline
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.tasks.designs import without_related_task
from mcpbridge.tools.callers.channels import Overlay, with_channel

_MOST_FAILED_FETCHES = 3


async def finish_call(call: Exchange, created: Json) -> Json:
    """The result of a call that was answered with a task. If the call is given up, so is the task."""
    task = RemoteTask(call, created["taskId"])
    wait = TaskWait(task, created)
    last_requests = call.connection.last_requests
    last_requests.add(task.cancel_on)
    is_abandoned = False
    try:
        with task.keeping_its_process():
            with suppress(ToolRefusedError):  # it is running, so our caller had better wait for it
                await call.context.channel.begin_task()
            return await wait.result()
    except TimeoutError:
        is_abandoned = True
        raise call.timed_out() from None
    except (InputRequired, UnknownTask):
        raise
    except BaseException:
        is_abandoned = not wait.has_ended
        raise
    finally:
        if is_abandoned:
            task.abandon(then=lambda: last_requests.discard(task.cancel_on))
        else:
            last_requests.discard(task.cancel_on)


class TaskWait:
    """It runs in the caller's own asyncio task, as the answering of input requests does.

    Args:
        known: What the server has last said of the task, or what an earlier round trip has left.
    """

    def __init__(self, task: RemoteTask, known: Json) -> None:
        self._task, self._known, self._call = task, known, task.call
        self._context, self._connection = task.call.context, task.connection
        self._pace = Pace(self._call.timeout)
        self._progress = TaskProgress(self._context.channel, self._connection.options.callbacks.progress_callback)
        self._answers = TaskAnswers(self._call, known.get("answered", ()))
        self._failed_fetches = 0
        self.has_ended = "status" in known and has_ended(known)

    async def result(self) -> Json:
        """The tool's result.

        Raises:
            TimeoutError: The call's `timeout` has passed.
            ToolInvocationError: The task failed, was cancelled or is lost, or nobody can answer it.
            InputRequired: The caller answers by calling again, and then waits for the same task.
        """
        try:
            await self._note(self._known)
            if self._known["modern"]:
                return await self._poll()
            return await self._await_result()
        except InputRequired:
            self._suspend()
            raise
        finally:
            self._answers.close()

    def _suspend(self) -> None:
        replay, path = self._context.channel.replay, self._context.path
        assert replay is not None
        kept: Json = {key: self._known[key] for key in ("taskId", "modern", "progressToken") if key in self._known}
        left = {"answered": sorted(self._answers.answered), "asking": replay.suspended.get(path)}
        replay.suspended[path] = {"resultType": "task", **kept, **left}

    async def _note(self, state: Json) -> None:
        async def report() -> None:
            self._progress.take_status(state)

        self._pace.follow(state)
        if state.get("statusMessage"):
            await self._connection.run(report())

    async def _look(self, deadline: Deadline) -> Json:
        state = await self._task.get()
        self.has_ended = has_ended(state)
        if self._call.progress_extends_timeout:  # a server that answers for its task is not silent
            deadline.restart()
            self._pace.restart()
        await self._note(state)
        return state

    async def _poll(self) -> Json:
        """The extension's way: each answer to `tasks/get` has the input requests, or the result."""
        with Deadline(self._call.timeout) as deadline:
            if self._known.get("status") == "working":
                await asyncio.sleep(self._pace.next_pause())
            while not has_ended(state := await self._look(deadline)):
                answers = await self._answers.collect(state, self._pace.next_pause(), deadline)
                if answers:
                    self._pace.restart()
                    self._pace.hurry()
                    await self._update(answers, deadline)
                    await asyncio.sleep(self._pace.next_pause())
        if state["status"] != "cancelled" and "result" in state:
            result: Json = without_related_task(state["result"])
            return result if state["status"] == "completed" else {**result, "isError": True}
        raise self._failure(state)

    async def _update(self, answers: Json, deadline: Deadline) -> None:
        try:
            await self._task.update(answers)
        except RemoteError:
            if not has_ended(await self._look(deadline)):  # or else the answer came too late to matter
                raise

    def _failure(self, state: Json) -> ToolInvocationError:
        what, said = self._task.what, f" It said: {state['statusMessage']}" if state.get("statusMessage") else ""
        if state["status"] == "cancelled":
            return ToolInvocationError(f"The task of {what} was cancelled. It may have partly run.{said}")
        error = state.get("error")
        if error is None:
            return ToolInvocationError(f"The task of {what} {state['status']} without a result.{said}")
        code = error["code"] if type(error.get("code")) is int else INTERNAL_ERROR
        message = str(error.get("message") or state.get("statusMessage") or "")
        return failures.as_remote_error(MCPError(code, message, error.get("data")), what)

    async def _await_result(self) -> Json:
        """2025-11-25's way: `tasks/result` waits, and brings the input requests. Polls bring only the status."""
        # A limit on the whole wait is left to that request, which knows when a person is being asked.
        is_on_silence = self._call.progress_extends_timeout
        self._resume_request()
        with Deadline(self._call.timeout if is_on_silence else None) as deadline:
            watching = asyncio.create_task(self._watch(deadline))
            try:
                while True:
                    result = await self._request_result(None if is_on_silence else self._pace.time_left, deadline)
                    if result is not None:
                        self.has_ended = True
                        break
                    await asyncio.sleep(self._pace.next_pause())
            finally:
                watching.cancel()
        return await self._as_it_ended(without_related_task(result))

    async def _as_it_ended(self, result: Json) -> Json:
        """Some servers give a task that failed or was cancelled a result that does not say so, or an empty one."""
        state = None if result.get("isError") else await self._task.glance()
        if state is None or state["status"] not in ("failed", "cancelled"):
            return result
        if state["status"] == "cancelled" or not result["content"]:
            raise self._failure(state)
        return {**result, "isError": True}

    def _resume_request(self) -> None:
        asking, channel = self._known.get("asking"), self._context.channel
        if asking is None or channel.replay is None:
            return
        # After a pause the request may be gone. The server then asks again, and the answer waits for that.
        if not channel.pauses or self._connection.parked_on(asking.get("requestState")) is not None:
            channel.replay.suspended[self._context.path] = asking

    async def _request_result(self, timeout: float | None, deadline: Deadline) -> Json | None:
        """None if it must be asked for again."""
        if timeout is not None and timeout <= 0:
            raise TimeoutError
        channel = Overlay(self._context.channel)
        channel.meta = {}
        had_ended = self.has_ended
        try:
            return await self._task.send("tasks/result", {}, with_channel(self._context, channel), timeout)
        except ToolTimeoutError:
            raise TimeoutError from None
        except (RemoteError, ToolConnectionError) as error:
            failure = error
        # An error may be the tool's own, or be about the task, or about the way there. Its status tells.
        async with asyncio.timeout(None if timeout is None else max(self._pace.time_left or 0, 1)):
            state = await self._look(deadline)
        if state["status"] == "cancelled":
            raise self._failure(state)
        if self.has_ended and isinstance(failure, RemoteError):
            if state["status"] == "failed" and (said := state.get("statusMessage")) and said not in failure.reason:
                raise RemoteError(f"{failure} ({said})", failure.code, failure.data, f"{failure.reason} ({said})")
            if state["status"] == "failed" or had_ended:
                raise failure
        elif had_ended:
            self._failed_fetches += 1
            if self._failed_fetches >= _MOST_FAILED_FETCHES:
                raise failure
        return None

    async def _watch(self, deadline: Deadline) -> None:
        """Follow the status. Whatever goes wrong here also reaches the request for the result."""
        keys = [self._task.id, self._known.get("progressToken", self._task.id)]
        loop = self._connection.loop
        stops = []

        def listen() -> None:
            if (session := self._connection.live) is not None:
                stops.append(session.tasks.listen(keys, self._progress.take_notification))

        def stop() -> None:
            for each in stops:
                each()

        loop.call_soon_threadsafe(listen)
        try:
            while not self.has_ended:
                await asyncio.sleep(self._pace.next_pause())
                with suppress(MCPBridgeError):
                    if (await self._look(deadline))["status"] == "input_required":
                        self._pace.restart()
            await asyncio.Event().wait()
        finally:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(stop)
