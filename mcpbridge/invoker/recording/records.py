"""The audit log's lines. They are a stored format: fields may be added, and none may change its meaning."""

import json
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.redaction import MASK, redact, redact_json
from mcpbridge.core.secrets.credentials import names_a_credential
from mcpbridge.core.text import shorten
from mcpbridge.invoker.recording.events import CallEvent
from mcpbridge.invoker.recording.reasons import LONGEST_REASON, reason_without
from mcpbridge.tools.outputs import json_value

_LONGEST_NAME = 256
_STOCK_REASONS = {
    "cancelled": "Its caller gave up or lost access, or the server stopped it. It may have run.",
    "input_required": "It waits for the caller's answer to an input request.",
    "interrupted": "The agent framework paused or stopped the run.",
}


def line_of(event: CallEvent, shown_arguments: Any = None) -> bytes:
    """The record, in ASCII. It holds `shown_arguments` unless they are None, and otherwise no argument at all."""
    caller = event.caller
    call_id, names = event.id, (caller.name, caller.client, event.name, event.upstream)
    together = f"{call_id}\0{caller.name}\0{caller.client}\0{event.name}\0{event.upstream}"
    if len(together) > _LONGEST_NAME or redact(together) != together:  # one search for secrets, not five
        call_id, names = _fit(call_id), (_fit(names[0]), _fit(names[1]), _fit(names[2]), _fit(names[3]))
    # Put together by hand, in a fraction of the time that json.dumps takes.
    line = (
        f'{{"time": "{timestamp(event.began)}", "id": {quoted(call_id) if type(call_id) is str else _json(call_id)}, '
        f'{_who_and_what(names)}, "outcome": "{event.outcome}", "seconds": {event.seconds:.6f}'
    )
    if event.outcome == "ok" and shown_arguments is None and event.details is None:
        return f"{line}}}\n".encode()
    more: Json = {}
    if event.error is not None:
        more["error"] = type(event.error).__name__
    if reason := _reason(event, shows_arguments=shown_arguments is not None):
        more["reason"] = reason
    if shown_arguments is not None:
        more["arguments"] = shown_arguments
    more |= event.details or {}
    return "".join([line, *(f', "{name}": {json.dumps(value)}' for name, value in more.items()), "}\n"]).encode()


def lost_line(count: int) -> bytes:
    """What stands where records are missing."""
    record = {"time": timestamp(time.time()), "id": None, "caller": None, "client": None, "tool": None}
    reason = "These records were dropped, because the audit log could not be written for too long."
    more = {"upstream": None, "outcome": "lost", "seconds": 0.0, "reason": reason, "count": count}
    return json.dumps({**record, **more}).encode() + b"\n"


def shown(event: CallEvent) -> Any:
    """Its arguments as a record may hold them: without those from State, and with secrets and credentials masked."""
    if not isinstance(event.arguments, Mapping):
        return None  # text that is no JSON, in which a credential cannot be told by its name
    hidden = event.tool.hidden if event.tool else ()
    try:
        given = json_value({name: value for name, value in event.arguments.items() if name not in hidden})
        return redact_json(_without_credentials(given))
    except (ValueError, RecursionError):
        return None


def timestamp(seconds: float) -> str:
    return _timestamp(int(seconds * 1000))


@lru_cache(maxsize=8)
def _timestamp(milliseconds: int) -> str:
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(milliseconds // 1000))}.{milliseconds % 1000:03}+00:00"


@lru_cache(maxsize=1024)
def _who_and_what(names: tuple[str | None, ...]) -> str:
    return _json(dict(zip(("caller", "client", "tool", "upstream"), names, strict=True)))[1:-1]


def _fit(name: str | None) -> str | None:
    return name and shorten(redact(str(name)), _LONGEST_NAME)


def _json(value: Any) -> str:
    return json.dumps(value, default=str)


def _reason(event: CallEvent, *, shows_arguments: bool) -> str | None:
    if event.failure_text is None:
        reason = event.reason or _STOCK_REASONS.get(event.outcome)
        return reason and shorten(redact(reason), LONGEST_REASON)
    arguments = event.arguments
    if not isinstance(arguments, Mapping):
        private = [arguments]
    elif shows_arguments:
        hidden = event.tool.hidden if event.tool else ()
        private = [*(arguments[name] for name in hidden if name in arguments), *_credentials(arguments)]
    else:
        private = list(arguments.values())
    return reason_without(event.failure_text, private, event.name or "") or "It failed and gave no reason."


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: MASK if names_a_credential(key) else _without_credentials(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_credentials(item) for item in value]
    return value


def _credentials(arguments: Mapping[str, Any]) -> Iterator[Any]:
    """The values that `_without_credentials` masks."""
    unread: list[Any] = []
    for name, value in arguments.items():
        try:
            unread.append(json_value({name: value}))
        except (ValueError, RecursionError):
            yield value
    while unread:
        value = unread.pop()
        if isinstance(value, dict):
            yield from (item for key, item in value.items() if names_a_credential(key))
            unread += value.values()
        elif isinstance(value, list):
            unread += value
