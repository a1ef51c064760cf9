"""The one reader of what a server sends, on every transport. It takes whatever has a plain meaning."""

import json
import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from mcp_types import INTERNAL_ERROR
from pydantic_core import from_json

from mcpbridge.client.transports.errors import BadAnswer
from mcpbridge.core.content import Json
from mcpbridge.core.redaction import get_logger, redact
from mcpbridge.core.text import printable, shorten
from mcpbridge.protocol.framing import END_BYTES, over_limit, salvage_id

logger = get_logger("mcpbridge.upstream")
RequestId = int | str
NOT_A_MESSAGE = "its answer is not a valid JSON-RPC message."
AFTER_NOISE = "afterNoise"
"""A key that marks a message which did not begin its line."""
_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string can mean only one thing
_MESSAGE_START = re.compile(r'\{\s*"(?:jsonrpc|id|method|result|error)"\s*:')
_MOST_STARTS = 16
_SERVERS_METHODS = re.compile(r"(elicitation|sampling|roots)/|notifications/(?!cancelled|initialized|roots)")
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_ANSWER_KEYS = {"id", "result", "error"}


class MessageReader:
    """Hands each message to `deliver`. A request whose answer cannot be read goes to `fail`, so that it need not wait.

    Each method returns the ids of the requests that it has ended. `answering` is the request that the data belongs
    to, where the transport knows that.
    """

    def __init__(
        self, name: str, limit: int, deliver: Callable[[Json], object], fail: Callable[[RequestId, Exception], object]
    ) -> None:
        self._name, self._deliver = name, deliver
        self.limit, self.fail = limit, fail
        self.noise: str | None = None
        """The first thing that it sent which was no message."""

    def read(self, data: bytes, answering: RequestId | None = None) -> list[RequestId]:
        messages, noise = parse_messages(data)
        if not messages:
            request_id = _id_of_answer(data)
            if request_id is not None:
                self.fail(request_id, BadAnswer(NOT_A_MESSAGE))
                return [request_id]
        if noise:
            self.noise = self.noise or excerpt(noise)
            logger.debug("[%s] Not a message: %s", self._name, excerpt(noise))
        ended = []
        for message in messages:
            if "method" not in message:
                if answering is not None and _names_no_request(message):
                    message["id"] = answering
                ended.append(message["id"])
            self._deliver(message)
        return ended

    def refuse_too_long(self, ends: bytes, answering: RequestId | None = None) -> list[RequestId]:
        """For a message past the limit, of which only the two ends were kept."""
        request_id = _id_of_answer(ends)
        if request_id is None and b'"method"' not in ends:
            request_id = answering
        if request_id is None:
            logger.warning("[%s] %s", self._name, over_limit(self.limit))
            return []
        self.fail(request_id, BadAnswer(over_limit(self.limit)))
        return [request_id]


def parse_messages(data: bytes) -> tuple[list[Json], bytes]:
    """The messages in a line, an event or a body, and the noise in it.

    A message has `method` and `params`, or else `id` and one of `result` and `error`, all of the right types.
    """
    noise = b""
    try:
        value = from_json(data)
    except ValueError:
        value, noise = _decode_leniently(data)
    messages = []
    for item in value if isinstance(value, list) else [value]:
        message = _as_message(item)
        if message is None:
            continue
        if noise:  # which may be the start of a log line that quotes a message
            message[AFTER_NOISE] = True
            if "method" in message and not _SERVERS_METHODS.match(message["method"]):
                continue
        messages.append(message)
    return messages, noise if messages else data


def as_request_id(value: Any) -> RequestId | None:
    """Our ids are numbers, which some servers send back as text or with a decimal point."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        return int(value) if len(value) < 19 and value.isdecimal() else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None


def excerpt(data: bytes) -> str:
    """Some of what a server sent, fit to be shown."""
    return printable(shorten(redact(data.decode(errors="replace").strip()), 500))


def _decode_leniently(data: bytes) -> tuple[Any, bytes]:
    """The JSON value that `data` ends in, or None, and what stands before it."""
    text = data.decode("utf-8-sig", "replace").strip()
    later_starts = islice(_MESSAGE_START.finditer(text, 1), _MOST_STARTS)
    for start in (0, *(found.start() for found in later_starts)):
        try:
            value, end = _DECODER.raw_decode(text, start)
            if end == len(text):
                return _with_whole_characters(value), text[:start].encode()
        except (ValueError, RecursionError):
            continue
    return None, data


def _with_whole_characters(value: Any) -> Any:
    """JavaScript cuts text inside an emoji, and no UTF-8 stream can carry the half that is left."""
    text, replaced = _HALF_A_CHARACTER.subn("\ufffd", json.dumps(value, ensure_ascii=False))
    return json.loads(text) if replaced else value


def _as_message(value: Any) -> Json | None:
    if not isinstance(value, dict):
        return None
    if "jsonrpc" not in value and not ("id" in value and value.keys() <= _ANSWER_KEYS):
        return None  # a line of a JSON log, or a web framework's error
    if isinstance(value.get("method"), str) and "result" not in value and "error" not in value:
        if not isinstance(value.get("params"), dict):
            value["params"] = {}
        return value
    request_id, result = as_request_id(value.get("id")), value.get("result")
    if value.get("error"):
        return {"id": request_id, "error": _as_error(value["error"])}
    if isinstance(result, dict):
        return {"id": request_id, "result": result}
    if "result" in value and result in (None, []):  # how other languages spell an empty object
        return {"id": request_id, "result": {}}
    return None


def _as_error(error: Any) -> Json:
    if not isinstance(error, dict):
        error = {"message": error}
    code, message, data = error.get("code"), error.get("message"), error.get("data")
    if type(code) is not int:
        message = message or code
        code = INTERNAL_ERROR
    if not isinstance(message, str):
        message = "" if message is None else json.dumps(message, ensure_ascii=False)
    return {"code": code, "message": message, "data": data}


def _names_no_request(answer: Json) -> bool:
    """A server that refuses a request before reading its id sends null, or a word of its own."""
    return answer["id"] is None or ("error" in answer and isinstance(answer["id"], str))


def _id_of_answer(data: bytes) -> RequestId | None:
    ends = data[:END_BYTES] + data[-END_BYTES:]
    if b'"jsonrpc"' not in ends or b'"method"' in ends:
        return None
    return as_request_id(salvage_id(data.removeprefix(b"\xef\xbb\xbf")))
