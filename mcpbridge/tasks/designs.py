"""A task as JSON, in MCP's two designs: the extension of 2026-07-28, and the one built into 2025-11-25."""

import time
from datetime import UTC, datetime

from mcpbridge.core.content import Json
from mcpbridge.tasks.record import TaskRecord

EXTENSION = "io.modelcontextprotocol/tasks"
LISTS_TASK_SUPPORT = "mcpbridge/taskSupport"
"""An extension of ours: the server lists `execution.taskSupport` in 2026-07-28 too, which has dropped that field."""
BUILT_IN_VERSION = "2025-11-25"
RELATED_TASK = "io.modelcontextprotocol/related-task"
TASK_ID_META = "mcpbridge/taskId"
"""In a result's `_meta`, the task that a call has become, for a caller without tasks.

In 2025-11-25 a server that detaches also declares it as an experimental capability: its `tasks/get` knows such ids.
"""
WAIT_TOOL = "wait_for_task"
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.25, 5.0


def with_task_capability(capabilities: Json, version: str, *, may_detach: bool) -> Json:
    """A server always declares tasks, since a tool that has them may be listed only later."""
    if version > BUILT_IN_VERSION:
        extensions = {**capabilities.get("extensions", {}), EXTENSION: {}, LISTS_TASK_SUPPORT: {}}
        return {**capabilities, "extensions": extensions}
    if version == BUILT_IN_VERSION:
        tasks: Json = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        return {**capabilities, "tasks": tasks, **({"experimental": {TASK_ID_META: {}}} if may_detach else {})}
    return capabilities


def declares_extension(capabilities: Json) -> bool:
    extensions = capabilities.get("extensions")
    return type(extensions) is dict and EXTENSION in extensions


def task_support(definition: Json) -> str | None:
    """What a tool's definition says of tasks."""
    execution = definition.get("execution")
    support = execution.get("taskSupport") if isinstance(execution, dict) else None
    return support if isinstance(support, str) else None


def extension_task(record: TaskRecord) -> Json:
    return {**_common(record), "ttlMs": _ttl_ms(record), "pollIntervalMs": _poll_interval_ms(record)}


def detailed_task(record: TaskRecord) -> Json:
    """With what the extension's `tasks/get` adds."""
    task = extension_task(record)
    if record.input_requests:
        task["inputRequests"] = record.input_requests
    if record.result is not None:
        task["result"] = {**record.result, "resultType": "complete"}
    if record.error is not None:
        task["error"] = record.error
    return task


def built_in_task(record: TaskRecord) -> Json:
    task = {**_common(record), "ttl": _ttl_ms(record), "pollInterval": _poll_interval_ms(record)}
    if record.result is not None and record.result.get("isError"):
        task["status"] = "failed"  # which the extension calls completed
        texts = [block["text"] for block in record.result.get("content", ()) if block.get("type") == "text"]
        if texts:  # some clients never fetch a failed task's result
            task["statusMessage"] = texts[0][:1000]
    return task


def related_to(task_id: str, message: Json) -> Json:
    """A result or a request's params, marked as 2025-11-25 asks."""
    return {**message, "_meta": {**(message.get("_meta") or {}), RELATED_TASK: {"taskId": task_id}}}


def related_task(message: Json) -> str | None:
    """The id of the 2025-11-25 task that these params, or this result, belong to."""
    meta = message.get("_meta")
    label = meta.get(RELATED_TASK) if isinstance(meta, dict) else None
    task_id = label.get("taskId") if isinstance(label, dict) else None
    return task_id if isinstance(task_id, str) else None


def without_related_task(message: Json) -> Json:
    if related_task(message) is None:
        return message
    rest = {key: value for key, value in message.items() if key != "_meta"}
    meta = {key: value for key, value in message["_meta"].items() if key != RELATED_TASK}
    return {**rest, "_meta": meta} if meta else rest


def _common(record: TaskRecord) -> Json:
    task = {"taskId": record.id, "status": record.status}
    if record.message is not None:
        task["statusMessage"] = record.message
    return {**task, "createdAt": _timestamp(record.created_at), "lastUpdatedAt": _timestamp(record.updated_at)}


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _ttl_ms(record: TaskRecord) -> int:
    return max(1, int((record.expires_at - record.created_at) * 1000))


def _poll_interval_ms(record: TaskRecord) -> int:
    """A tenth of its age, so that a short task is seen to end soon and a long one is asked about seldom."""
    seconds = (time.time() - record.created_at) / 10
    return int(min(max(seconds, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS) * 1000)
