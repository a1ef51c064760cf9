"""The `tasks/*` methods of both designs."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp import MCPError
from pydantic import TypeAdapter, ValidationError

from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.input_requests import Question
from mcpbridge.core.text import shorten
from mcpbridge.protocol import wire
from mcpbridge.server.channel import Peer, WireChannel
from mcpbridge.server.limits import Limits
from mcpbridge.server.tasks.calls import ServedTasks, missing_extension
from mcpbridge.server.tasks.detaching import answer_of
from mcpbridge.tasks import designs
from mcpbridge.tasks.record import TaskRecord, owner_of
from mcpbridge.tasks.runner import TaskNotFoundError

TaskHandler = Callable[[Json, WireChannel], Awaitable[Json]]
TASK_METHODS = {
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
    "tasks/result": None,
    "tasks/list": None,
}
"""Each with the param that the `Mcp-Name` header repeats."""
_PAGE = 100
_RESPONSES: dict[str, Any] = {
    "elicitation/create": types.ElicitResult,
    "sampling/createMessage": types.CreateMessageResult | types.CreateMessageResultWithTools,
    "roots/list": types.ListRootsResult,
}


class TaskMethods:
    def __init__(self, tasks: ServedTasks, limits: Limits, started: asyncio.Event) -> None:
        self._tasks, self._limits, self._started = tasks, limits, started
        self._waiting = 0
        self._of_extension: dict[str, TaskHandler] = {
            "tasks/get": self._get_detailed,
            "tasks/update": self._update,
            "tasks/cancel": self._cancel_quietly,
        }
        self._built_in: dict[str, TaskHandler] = {
            "tasks/get": self._get,
            "tasks/result": self._result,
            "tasks/list": self._list,
            "tasks/cancel": self._cancel,
        }

    async def answer(self, method: str, params: Json, channel: WireChannel) -> Json:
        peer = channel.peer
        handler = (self._of_extension if peer.modern else self._built_in).get(method)
        if handler is None or peer.version < designs.BUILT_IN_VERSION:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", method)
        if peer.modern:
            require_extension(peer, method)
        await self._started.wait()
        try:
            return await handler(params, channel)
        except TaskNotFoundError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None

    async def _named(self, params: Json, channel: WireChannel) -> TaskRecord:
        if not isinstance(params.get("taskId"), str):
            raise MCPError(types.INVALID_PARAMS, "taskId must be a string.")
        return await self._tasks.get(params["taskId"], channel.caller)

    async def _polled(self, params: Json, channel: WireChannel) -> TaskRecord:
        return await self._tasks.rerun_if_due(await self._named(params, channel), channel)

    async def _get_detailed(self, params: Json, channel: WireChannel) -> Json:
        return designs.detailed_task(await self._polled(params, channel))

    async def _update(self, params: Json, channel: WireChannel) -> Json:
        record, given = await self._named(params, channel), params.get("inputResponses")
        if not isinstance(given, dict):
            raise MCPError(types.INVALID_PARAMS, "inputResponses must be an object.")
        responses = {key: given[key] for key in record.input_requests if key in given}
        for key, response in responses.items():
            method = record.input_requests[key]["method"]
            try:
                TypeAdapter(_RESPONSES[method]).validate_python(response, by_name=False)
            except ValidationError:
                raise MCPError(types.INVALID_PARAMS, f"The response to {key!r} is no result of {method}.") from None
        if responses:
            await self._tasks.store.answer(record.id, responses)
        return {}

    async def _cancel_quietly(self, params: Json, channel: WireChannel) -> Json:
        await self._tasks.cancel(await self._named(params, channel))
        return {}

    async def _get(self, params: Json, channel: WireChannel) -> Json:
        return designs.built_in_task(await self._polled(params, channel))

    async def _cancel(self, params: Json, channel: WireChannel) -> Json:
        record = await self._named(params, channel)
        if not record.has_ended:
            record = await self._tasks.cancel(record)
            if record.status == "cancelled":
                return designs.built_in_task(record)
        status = designs.built_in_task(record)["status"]
        raise MCPError(types.INVALID_PARAMS, f"The task cannot be cancelled: it has ended already, as {status}.")

    async def _result(self, params: Json, channel: WireChannel) -> Json:
        record = await self._at_its_end(await self._named(params, channel), channel)
        if record.error is not None:
            raise MCPError(record.error["code"], record.error["message"], record.error.get("data"))
        if record.result is None:
            raise MCPError(types.INTERNAL_ERROR, record.message or "The task was cancelled.")
        result = wire.encode_result(wire.decode_result(record.result), channel.peer.version)
        return designs.related_to(record.id, result)

    async def _at_its_end(self, record: TaskRecord, channel: WireChannel) -> TaskRecord:
        async def ask(key: str, question: Question) -> Json:
            related = Question(question.method, designs.related_to(record.id, question.params))
            return await answer_of(Context(channel=channel), key, related)

        if self._waiting >= self._limits.max_calls:
            raise MCPError(types.INTERNAL_ERROR, self._limits.refusal("max_calls"))
        self._waiting += 1
        try:
            return await self._tasks.follow(record, channel, ask)
        finally:
            self._waiting -= 1

    async def _list(self, params: Json, channel: WireChannel) -> Json:
        after, mark = _place_of(params.get("cursor")), self._tasks.mark_of(channel.peer)
        records = [
            record
            for record in await self._tasks.store.owned_by(owner_of(channel.caller))
            if record.connection == mark
            and _place(record) > after
            and self._tasks.is_open_to(channel.caller, record.tool)
        ]
        page = sorted(records, key=_place)[:_PAGE]
        result: Json = {"tasks": [designs.built_in_task(record) for record in page]}
        if len(records) > _PAGE:
            result["nextCursor"] = "{!r}/{}".format(*_place(page[-1]))
        return result


def require_extension(peer: Peer, what: str) -> None:
    if not peer.takes_tasks:
        raise missing_extension(f"{what} is only for a request that declares the extension {designs.EXTENSION}.")


def _place(record: TaskRecord) -> tuple[float, str]:
    return record.created_at, record.id


def _place_of(cursor: object) -> tuple[float, str]:
    if cursor is None:
        return 0.0, ""
    try:
        created_at, task_id = str(cursor).split("/")
        return float(created_at), task_id
    except ValueError:
        raise MCPError(types.INVALID_PARAMS, f"{shorten(str(cursor))!r} is no cursor of tasks/list.") from None
