"""Starting a task now, and collecting or cancelling it later, perhaps from another process."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from mcpbridge.client.remote import RemoteTool
from mcpbridge.client.tasks.handle import TaskHandle, TaskStatus
from mcpbridge.client.toolsets.per_caller import PerCallerToolset
from mcpbridge.core.callers import Channel
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPToolNotFoundError, ToolInvocationError, ToolTimeoutError
from mcpbridge.core.redaction import redact
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.text import shorten, suggest

if TYPE_CHECKING:  # what needs the SDK is imported where it is used
    from mcpbridge.client.tasks.remote_task import RemoteTask

_LONGEST_HOLD_SECONDS = 24 * 3600.0


class TaskToolset(PerCallerToolset):
    """`MCPToolset`'s methods for tasks."""

    def start_task(self, name: str, arguments: Mapping[str, Any] | None = None) -> TaskHandle:
        """Start a tool as a task, and return without waiting for it. Closing the toolset does not cancel it.

        Args:
            name: The tool's name.
            arguments: Its arguments, by name.

        Raises:
            MCPToolNotFoundError: The toolset has no such tool.
            ToolInvocationError: The arguments do not fit, the tool cannot run as a task, or the call failed.
        """
        return run_blocking(self.start_task_async(name, arguments), self.blocking_loop())

    async def start_task_async(self, name: str, arguments: Mapping[str, Any] | None = None) -> TaskHandle:
        """The async variant of `start_task`."""
        tool, channel = await self.remote_tool(name), Channel()
        channel.upstream_tasks = "always"
        answer = await tool.send(arguments or {}, Context(channel=channel))
        if answer.get("resultType") != "task":
            return TaskHandle(tool.remote_name, result=answer)
        handle = TaskHandle(tool.remote_name, answer["taskId"])
        self._hold_session(handle, answer)
        return handle

    def get_task(self, handle: TaskHandle) -> TaskStatus:
        """Ask the server once for the status of the task that `handle` names.

        Raises:
            ToolInvocationError: The server does not know the task, or cannot be reached.
        """
        return run_blocking(self.get_task_async(handle), self.blocking_loop())

    async def get_task_async(self, handle: TaskHandle) -> TaskStatus:
        """The async variant of `get_task`."""
        if _checked(handle).task_id is None:
            return TaskStatus("completed")
        async with self._reaching(handle) as task:
            state = await task.get()
        message = state.get("statusMessage")
        return TaskStatus(state["status"], message and redact(message))

    def wait_for_task(self, handle: TaskHandle, timeout: float | None = None) -> Any:
        """Wait for a task, and return what `invoke` would have. The callbacks answer its input requests.

        The task runs on if this wait is given up, so it can be waited for again.

        Args:
            handle: What `start_task` gave.
            timeout: Seconds to wait, not counting waits for a person's answer. None is no limit.

        Raises:
            ToolTimeoutError: There is no result after `timeout`.
            ToolInvocationError: It failed or was cancelled, or the server does not know it or cannot be reached.
        """
        return run_blocking(self.wait_for_task_async(handle, timeout), self.blocking_loop())

    async def wait_for_task_async(self, handle: TaskHandle, timeout: float | None = None) -> Any:
        """The async variant of `wait_for_task`."""
        from mcpbridge.client.tasks.waiting import TaskWait

        if timeout is not None and not timeout > 0:
            raise ValueError("A timeout must be a positive number of seconds. To look without waiting, use get_task.")
        tool = await self.tool_of_task(handle)
        if handle.result is not None:
            return tool.value_of(_mended(handle.result))
        async with self._reaching(handle, timeout) as task:
            wait = None
            try:
                state = await asyncio.wait_for(task.get(), timeout)
                wait = TaskWait(task, {**state, "modern": task.is_modern})
                return tool.value_of(await wait.result())
            except TimeoutError:
                raise ToolTimeoutError(
                    f"The task of {task.what} gave no result within {timeout:g} s. It was not cancelled."
                ) from None
            finally:
                if wait is not None and wait.has_ended:
                    self._end_request(handle)

    def cancel_task(self, handle: TaskHandle) -> None:
        """Ask the server to stop the task that `handle` names. One that has ended is left as it is.

        Raises:
            ToolInvocationError: The server does not know the task, refuses, or cannot be reached.
        """
        run_blocking(self.cancel_task_async(handle), self.blocking_loop())

    async def cancel_task_async(self, handle: TaskHandle) -> None:
        """The async variant of `cancel_task`."""
        if _checked(handle).task_id is not None:
            async with self._reaching(handle) as task:
                await task.cancel()
            self._end_request(handle)

    async def remote_tool(self, name: str) -> RemoteTool:
        """By the name that it is offered under."""
        tools = {tool.name: tool for tool in (await self._remote_tools()).values()}
        if name not in tools:
            raise MCPToolNotFoundError(f"{self.name} has no tool named {shorten(name)!r}.{suggest(name, tools)}")
        return tools[name]

    async def tool_of_task(self, handle: TaskHandle) -> RemoteTool:
        name = _checked(handle).tool
        tool = (await self._remote_tools()).get(name)
        if tool is None:
            reason = self.catalog.withheld.get(name, "it has no such tool. Is this the server that started the task?")
            raise MCPToolNotFoundError(f"The task of {shorten(name)!r} cannot be used with {self.name}: {reason}")
        return tool

    async def _remote_tools(self) -> dict[str, RemoteTool]:
        if missing := self.missing_caller():
            raise missing
        await self._ensure_warm()
        return self.catalog.items.get("tools", {})

    @asynccontextmanager
    async def _reaching(self, handle: TaskHandle, timeout: float | None = None) -> AsyncIterator["RemoteTask"]:
        from mcpbridge.client.connection.exchange import Exchange
        from mcpbridge.client.tasks.remote_task import RemoteTask, UnknownTask

        assert handle.task_id is not None
        await self.tool_of_task(handle)
        call = Exchange(self.connection, "tools/call", {"name": handle.tool}, Context(), timeout)
        if self._needs_caller:
            await self._add_credentials(call)
        self._requests.add(mine := object())
        try:
            yield RemoteTask(call, handle.task_id)
        except UnknownTask:
            self._end_request(handle)
            raise
        finally:
            self._end_request(mine)

    def _hold_session(self, handle: TaskHandle, created: Json) -> None:
        """A task may end with its process or its session, so neither counts as idle until it has been collected."""
        session = self.connection.live
        if not self.idle_timeout or session is None or (session.modern and session.is_over_http):
            return
        ttl = created.get("ttlMs", created.get("ttl"))
        seconds = min(ttl / 1000, _LONGEST_HOLD_SECONDS) if isinstance(ttl, int | float) else _LONGEST_HOLD_SECONDS

        async def hold() -> None:
            until = time.monotonic() + seconds
            try:
                while handle in self._requests and not session.lost.is_set() and time.monotonic() < until:
                    await asyncio.sleep(1)
            finally:
                self._end_request(handle)

        self._requests.add(handle)
        self.connection.loop.call_soon_threadsafe(lambda: session.spawn(hold()))


def _checked(handle: TaskHandle) -> TaskHandle:
    if not isinstance(handle, TaskHandle):
        raise TypeError(f"A task is named by a TaskHandle, not a {type(handle).__name__}. Use TaskHandle.from_dict.")
    return handle


def _mended(result: Json) -> Json:
    from mcpbridge.client.connection.results import mend_result
    from mcpbridge.client.transports.errors import BadAnswer

    try:
        return mend_result("tasks/result", {}, deepcopy(result))
    except BadAnswer as error:
        raise ToolInvocationError(f"The result in this task's handle is damaged: {error.message}") from None
