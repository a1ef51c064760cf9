"""`detach_after`: two tools by which a caller without tasks finishes a call that has run on.

They are the server's own, as `tasks/get` is: they reach nothing but the caller's own calls, each of which has passed
the access rules and the middleware already. So no rule hides them, and their calls pass no middleware.
"""

from __future__ import annotations

import asyncio
from itertools import count
from typing import TYPE_CHECKING

from mcpbridge.core.content import Json, TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.input_requests import Question
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_on
from mcpbridge.protocol import wire
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.tasks.designs import TASK_ID_META, WAIT_TOOL
from mcpbridge.tasks.record import TaskRecord
from mcpbridge.tasks.runner import TaskRunner
from mcpbridge.tasks.running import NO_ANSWER
from mcpbridge.tools.tool import Tool

if TYPE_CHECKING:
    from mcpbridge.server.channel import Peer

logger = get_logger("mcpbridge.server")
_PARAMETERS = {
    "type": "object",
    "properties": {"task_id": {"type": "string", "description": "The id that the call answered with."}},
    "required": ["task_id"],
}


class DetachedCalls:
    def __init__(self, runner: TaskRunner, seconds: float) -> None:
        self._runner, self._seconds, self._loop = runner, seconds, asyncio.get_running_loop()
        self._shadowed: set[str] = set()
        wait = Tool(
            WAIT_TOOL,
            "Get the result of a tool call that answered that it is still running. Waits for up to "
            f"{seconds:g} seconds. If the call is still running then, call this again.",
            _PARAMETERS,
            async_function=self._wait,
            annotations={"readOnlyHint": True, "openWorldHint": False},
        )
        cancel = Tool(
            "cancel_task",
            "Stop a tool call that answered that it is still running. What it has done so far is not undone.",
            _PARAMETERS,
            async_function=self._cancel,
            annotations={"readOnlyHint": False, "idempotentHint": True, "openWorldHint": False},
        )
        self.tools = {tool.name: tool for tool in (wait, cancel)}

    def beside(self, tools: list[Tool]) -> list[Tool]:
        """A listing's tools, and these two."""
        for name in {tool.name for tool in tools}.intersection(self.tools) - self._shadowed:
            self._shadowed.add(name)
            logger.warning("The tool %r is not served: tasks.detach_after needs that name. Rename the tool.", name)
        return [*(tool for tool in tools if tool.name not in self.tools), *self.tools.values()]

    async def call(self, name: str, arguments: Json, context: Context, peer: Peer) -> Json:
        """From any loop."""
        try:
            result = await run_on(self._loop, self.tools[name].call_async(arguments, context))
        except ToolInvocationError as error:
            result = ToolResult([TextContent(str(error))], is_error=True)
        return wire.encode_result(result, peer.version)

    async def _wait(self, context: Context, task_id: str) -> ToolResult:
        steps = count(1)

        async def ask(key: str, question: Question) -> Json:
            return await answer_of(context, key, question)

        record = await self._runner.get(task_id, context.caller)
        record = await self._runner.follow(
            record, context.channel, ask, self._seconds, lambda message: context.progress(next(steps), None, message)
        )
        if not record.has_ended:
            return still_running(record)
        if record.result is not None:
            return wire.decode_result(record.result)
        return ToolResult([TextContent(record.message or record.status)], is_error=True)

    async def _cancel(self, context: Context, task_id: str) -> str:
        record = await self._runner.cancel(await self._runner.get(task_id, context.caller))
        if record.status == "cancelled":
            return f"The call to {record.tool} is cancelled. It may have partly run."
        return f"The call to {record.tool} had ended already. wait_for_task gives its result."


async def answer_of(context: Context, key: str, question: Question) -> Json:
    """Put a task's input request to whoever waits for it. Their refusal is the task's to deal with."""
    try:
        return (await context.relay({key: question}))[key]
    except RemoteError as refusal:
        return {NO_ANSWER: str(refusal)}


def still_running(record: TaskRecord) -> ToolResult:
    status = f" Its latest status: {record.message}" if record.message else ""
    text = (
        f"The call to {record.tool} is still running. Do not repeat it. To get its result, call wait_for_task with "
        f'task_id "{record.id}". To stop it, call cancel_task.{status}'
    )
    return ToolResult([TextContent(text)], meta={TASK_ID_META: record.id})
