"""An API's answer as a tool's result. It is taken as it comes, whatever the description said it would be."""

import re
from base64 import b64encode
from http.client import responses
from typing import Any

import httpx2
from pydantic_core import from_json

from mcpbridge.core.content import Json
from mcpbridge.core.redaction import redact
from mcpbridge.openapi.calls.sending import Answer
from mcpbridge.openapi.description import media
from mcpbridge.openapi.description.summaries import cut
from mcpbridge.protocol.wire import WRAPPED_RESULT
from mcpbridge.tools.outputs import json_text

HTTP_META = "mcpbridge/http"
_LONGEST_FAILURE = 8000
_LONGEST_HEADER = 4000
_MOST_HEADERS = 16
# Those that say what to do next.
_TOLD = re.compile(
    r"link|location|retry-after|content-range|x-(total|next|prev|page|per-page|pagination|has-?more|cursor).*"
    r"|.*(continuation|next-?(page|cursor|token)).*"
)
# What every model API takes. Any other image would fail the whole request to the model.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NO_JSON: Any = object()


def result_of(answer: Answer, *, promises_structure: bool, hint: str = "") -> Json:
    """As MCP's JSON.

    Args:
        promises_structure: Whether clients will insist on structured content.
        hint: What we know that may explain a failure.
    """
    response = answer.response
    status = f"HTTP {response.status_code} {responses.get(response.status_code, '')}".strip()
    told = [(name, value) for name, value in response.headers.items() if _TOLD.fullmatch(name)][:_MOST_HEADERS]
    headers = {name: cut(redact(value), _LONGEST_HEADER) for name, value in told}
    result: Json = {"_meta": {HTTP_META: {"status": response.status_code, "headers": headers}}}
    if _is_failure(response):
        result |= {"content": [_text(f"{status}{_own_words(answer)}{hint}")], "isError": True}
    elif not answer.is_whole:
        text = (
            f"The request succeeded ({status}), but its answer is over the limit of {len(answer.body)} bytes "
            "(max_answer_bytes). Ask for less at a time."
        )
        result |= {"content": [_text(text)], "isError": True}
    else:
        _add_body(result, answer, status)
        if promises_structure:
            result.setdefault("structuredContent", {})
    if headers:
        result["content"].append(_text("\n".join(f"{name.title()}: {value}" for name, value in headers.items())))
    return result


def _is_failure(response: httpx2.Response) -> bool:
    """A 302 is how a form says that it is done. Any other redirect that is left means that nothing was."""
    is_done = response.status_code == 302 and response.request.method not in ("GET", "HEAD")
    return not (response.is_success or response.status_code == 304 or is_done)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _decoded(answer: Answer) -> str:
    return answer.body.decode(answer.response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")


def _as_json(text: str) -> Any:
    """What is nested too deeply for a client to read stays text."""
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return _NO_JSON


def _own_words(answer: Answer) -> str:
    text = _decoded(answer).strip()
    value = _as_json(text)
    if value is not _NO_JSON:
        text = json_text(value)  # without the escapes that would hide a repeated credential
    return f": {cut(redact(text), _LONGEST_FAILURE)}" if text else "."


def _add_body(result: Json, answer: Answer, status: str) -> None:
    kind = media.essence(answer.response.headers.get("content-type", ""))
    if not answer.body:
        result["content"] = [_text(status)]
    elif media.is_text(kind) or _is_unnamed_text(answer, kind):
        text = _decoded(answer)
        value = _as_json(text) if media.is_json(kind) or not kind else _NO_JSON
        result["content"] = [_text(text if value is _NO_JSON else json_text(value))]
        if isinstance(value, dict):
            result["structuredContent"] = value
        elif value is not _NO_JSON:
            result["structuredContent"] = {"result": value}
            result["_meta"][WRAPPED_RESULT] = True
    else:
        result["content"] = [_binary(answer, kind)]


def _is_unnamed_text(answer: Answer, kind: str) -> bool:
    """Without a media type, or with a vendor's own that has a charset."""
    may_be_text = not kind or (kind.startswith("application/vnd.") and answer.response.charset_encoding is not None)
    return may_be_text and b"\0" not in answer.body


def _binary(answer: Answer, kind: str) -> Json:
    data = b64encode(answer.body).decode()
    if kind in _IMAGES or kind.startswith("audio/"):
        return {"type": kind.partition("/")[0], "data": data, "mimeType": kind}
    uri = str(answer.response.url.copy_with(query=None))
    return {"type": "resource", "resource": {"uri": redact(uri), "mimeType": kind or media.BYTES, "blob": data}}
