"""Giving a server's result the shape that its method promises. All that we do not know stays as it came."""

from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import CAPABILITY_OF
from mcpbridge.protocol.framing import dumps

_BLOCK_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
}
_OPTIONAL = {"_meta": dict, "annotations": dict, "icons": list, "title": str, "description": str, "mimeType": str}
_OPTIONAL_IN_BLOCK = {**_OPTIONAL, "size": int}
_ONLY_OBJECTS = {dict}
_TASK_STATUSES = ("working", "input_required", "completed", "failed", "cancelled")
_SPELLINGS: dict[type, TypeAdapter[Any]] = {bool: TypeAdapter(bool), int: TypeAdapter(int)}


def malformed(place: str, wanted: str) -> Exception:
    from mcpbridge.client.transports.errors import BadAnswer  # a remembered listing is read before the SDK has loaded

    return BadAnswer(f"its answer does not follow the protocol: {place} must be {wanted}.")


def drop_misfits(holder: Json, kinds: dict[str, type]) -> None:
    """Remove optional fields that are null or of another type. A strict client would refuse the whole message.

    A truth value or a whole number that is only spelled another way, as in `"true"`, is kept.
    """
    for key in holder.keys() & kinds.keys():
        if not isinstance(holder[key], kinds[key]):
            try:
                holder[key] = _SPELLINGS[kinds[key]].validate_python(holder[key])
            except (KeyError, ValueError):
                del holder[key]


def mend_result(method: str, params: Json, result: Json) -> Json:
    """Mends `result` in place where its meaning is plain.

    Raises:
        BadAnswer: Its meaning is not plain.
    """
    if type(result.get("_meta", {})) is not dict:
        drop_misfits(result, {"_meta": dict})
    result_type = result.get("resultType")
    if result_type == "input_required":
        return _input_required(result)
    if (result_type == "task" or "task" in params) and (created := _created(method, result)):
        return created
    mend = _MENDERS.get(method)
    if mend is not None:
        mend(result, params)
    return result


def mend_progress(params: Json) -> bool:
    """Mends a progress notification in place. False if it has no progress."""
    if type(params.get("total")) not in (int, float):
        params.pop("total", None)
    drop_misfits(params, {"message": str, "_meta": dict})
    return type(params.get("progress")) in (int, float)


def _created(method: str, result: Json) -> Json | None:
    """A new task of either design, in the extension's shape. It ends with us, so it has only what we read."""
    is_modern = result.get("resultType") == "task"
    task = result.get("task", result if is_modern else None)
    if task is None:  # the server has run it as a plain call
        return None
    if method != "tools/call":
        raise malformed(f"the answer to {method}", "a result, and not a task")
    if not isinstance(task, dict) or not isinstance(task.get("taskId"), str):
        raise malformed("taskId", "text")
    kept = task.keys() & {"taskId", "status", "statusMessage", "pollIntervalMs", "pollInterval", "ttlMs", "ttl"}
    return {"resultType": "task", "modern": is_modern, **{key: task[key] for key in kept}}


def _mend_task(result: Json, params: Json) -> None:
    if result.get("status") not in _TASK_STATUSES:
        raise malformed("a task's status", f"one of {', '.join(_TASK_STATUSES)}")
    drop_misfits(result, {"statusMessage": str, "result": dict, "error": dict})
    if result["status"] == "input_required":
        result["inputRequests"] = _input_requests(result)
    if "result" in result:
        drop_misfits(result["result"], {"_meta": dict})
        _mend_call(result["result"], params)


def _objects(holder: Json, key: str) -> list[Json]:
    value = holder.get(key)
    if isinstance(value, dict):
        value = [value] if value else []
    if not isinstance(value, list) or not _ONLY_OBJECTS.issuperset(map(type, value)):
        raise malformed(key, "a list of objects")
    holder[key] = value
    return value


def _mend_call(result: Json, params: Json) -> None:
    if result.get("content") is None:
        result["content"] = []
        if result.get("structuredContent") is not None:  # many clients show a model only the text
            result["content"] = [{"type": "text", "text": dumps(result["structuredContent"]).decode()}]
    for block in _objects(result, "content"):
        _mend_block(block)
    if type(result.get("isError", False)) is not bool:
        result["isError"] = result["isError"] not in (None, 0, "", "false")


def _mend_block(block: Json) -> None:
    if len(block) == 2 and block.get("type") == "text" and type(block.get("text")) is str:
        return
    if "type" not in block and "text" in block:
        block["type"] = "text"
    kind = block.get("type")
    if not isinstance(kind, str):
        raise malformed("a block's type", "text")
    if kind == "text" and not isinstance(block.get("text"), str):
        block["text"] = "" if block.get("text") is None else dumps(block["text"]).decode()
    elif kind == "resource_link" and block.get("name") is None:
        block["name"] = block.get("uri")
    elif kind == "resource":
        _mend_contents(block.get("resource"))
    elif kind not in _BLOCK_FIELDS:
        return
    drop_misfits(block, _OPTIONAL_IN_BLOCK)
    for key in _BLOCK_FIELDS.get(kind, ()):
        if not isinstance(block.get(key), str):
            raise malformed(f"{key} in a block of type {kind}", "text")


def _mend_contents(contents: Any) -> None:
    if not isinstance(contents, dict) or not isinstance(contents.get("uri"), str):
        raise malformed("a resource", "an object with a uri")
    drop_misfits(contents, {**_OPTIONAL, "text": str, "blob": str})
    if "text" not in contents and "blob" not in contents:
        raise malformed("a resource's text or blob", "text")


def _mend_read(result: Json, params: Json) -> None:
    for contents in _objects(result, "contents"):
        if contents.get("uri") is None:
            contents["uri"] = params.get("uri")
        _mend_contents(contents)


def _mend_prompt(result: Json, params: Json) -> None:
    drop_misfits(result, {"description": str})
    messages = []
    for message in _objects(result, "messages"):
        if message.get("role") != "assistant":  # MCP has no system role
            message["role"] = "user"
        if isinstance(message.get("content"), str):
            message["content"] = {"type": "text", "text": message["content"]}
        for block in _objects(message, "content"):
            _mend_block(block)
            messages.append({**message, "content": block})
    result["messages"] = messages


def _mend_completion(result: Json, params: Json) -> None:
    completion = result.get("completion")
    if not isinstance(completion, dict) or not isinstance(completion.get("values") or [], list):
        raise malformed("completion", "an object with a list of values")
    completion["values"] = [str(value) for value in completion.get("values") or []]
    drop_misfits(completion, {"total": int, "hasMore": bool})


def _input_required(result: Json) -> Json:
    """Only the protocol's own fields: this result ends with us, and we add fields of our own to its like."""
    requests, state = _input_requests(result), result.get("requestState")
    if not isinstance(state, str | None):
        raise malformed("requestState", "text")
    return {"resultType": "input_required", "inputRequests": requests, "requestState": state}


def _input_requests(result: Json) -> Json:
    requests = result.get("inputRequests") or {}
    if not isinstance(requests, dict) or not all(map(_is_input_request, requests.values())):
        raise malformed("inputRequests", f"an object of requests for {', '.join(CAPABILITY_OF)}")
    return requests


def _is_input_request(request: Any) -> bool:
    if not isinstance(request, dict):
        return False
    return str(request.get("method")) in CAPABILITY_OF and isinstance(request.get("params") or {}, dict)


_MENDERS: dict[str, Callable[[Json, Json], None]] = {
    "tools/call": _mend_call,
    "tasks/get": _mend_task,
    "tasks/result": _mend_call,
    "resources/read": _mend_read,
    "prompts/get": _mend_prompt,
    "completion/complete": _mend_completion,
}
