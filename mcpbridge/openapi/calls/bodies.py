"""A request's body, as its media type wants it. An upload's bytes come from the argument, and never from a file."""

import mimetypes
import re
import secrets
from base64 import b64decode
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import unquote

import httpx2

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolArgumentError
from mcpbridge.openapi.calls import styles
from mcpbridge.openapi.description import media
from mcpbridge.openapi.description.arguments import Body
from mcpbridge.openapi.description.operations import Parameter, mapping_in
from mcpbridge.tools.outputs import json_text

_Part = tuple[str, tuple[str | None, bytes, str | None]]
_STYLE_KEYS = {"style", "explode", "allowReserved"}


def encoded(body: Body, value: Any, filenames: Json) -> tuple[bytes, str]:
    """The bytes and their Content-Type.

    Args:
        filenames: By field, what the caller has called an upload.

    Raises:
        ToolArgumentError: An upload is not base64, or an object's key has the name of another field.
    """
    if body.without_uploads is not None and all(value.get(name) is None for name in body.files):
        body = body.without_uploads
    if body.kind == "multipart":
        return _multipart(body, value, filenames)
    if body.kind == "bytes":
        return _decoded(value, body.whole or "body"), body.media_type
    if body.kind == "form":
        text = form_text(value, body.encoding, body.fields.values())
    elif body.kind == "lines":
        text = "".join(f"{json_text(each)}\n" for each in value)
    elif body.kind == "text":
        text = styles.text_of(value)
        if not text.isascii():  # many servers take text without a charset for Latin-1
            return text.encode(), f"{media.essence(body.media_type)}; charset=utf-8"
    else:
        text = json_text(value)
    return text.encode(), body.media_type


def form_text(fields: Json, encoding: Json, declared: Collection[str] = ()) -> str:
    pairs = []
    for name, value in fields.items():
        if value is not None:
            own = styles.in_query(_as_parameter(name, value, mapping_in(encoding, name)), value)
            styles.refuse_other_names(name, [unquote(key) for key, _ in own], set(declared) - {name})
            pairs += own
    return styles.query_text(pairs)


def _as_parameter(name: str, value: Any, encoding: Json) -> Parameter:
    """A field without a style is written by its content type, which for an object is JSON."""
    if not encoding.keys() & _STYLE_KEYS:
        if isinstance(value, dict) or media.is_json(str(encoding.get("contentType"))):
            return Parameter(name, "query", media_type="application/json")
        return Parameter(name, "query")
    style = str(encoding.get("style", "form"))
    explode = encoding.get("explode", style == "form") is True
    return Parameter(name, "query", style, explode, encoding.get("allowReserved") is True)


def _multipart(body: Body, fields: Json, filenames: Json) -> tuple[bytes, str]:
    parts: list[_Part] = []
    for name, value in fields.items():
        encoding = mapping_in(body.encoding, name)
        if value is None:
            continue
        if name in body.files:
            parts += _uploads(name, value, filenames.get(name), encoding)
        else:
            own = list(_plain_parts(name, value, encoding))
            styles.refuse_other_names(name, [key for key, _ in own], set(body.fields.values()) - {name})
            parts += own
    boundary = secrets.token_hex(16)
    content_type = f"{media.essence(body.media_type)}; boundary={boundary}"
    if not parts:
        return f"--{boundary}--\r\n".encode(), content_type
    headers = {"Content-Type": f"{media.MULTIPART}; boundary={boundary}"}
    return httpx2.Request("POST", "/", files=parts, headers=headers).read(), content_type


def _plain_parts(name: str, value: Any, encoding: Json) -> Iterator[_Part]:
    if encoding.keys() & _STYLE_KEYS:
        for key, text in styles.pairs_of(_as_parameter(name, value, encoding), value, str):
            yield key, (None, text.encode(), None)
        return
    declared = next(iter(_declared_types(encoding)), None)
    if declared is not None and media.is_json(declared):
        yield name, (None, json_text(value).encode(), declared)
        return
    for each in value if isinstance(value, list) else [value]:
        content_type = "application/json" if isinstance(each, dict | list) else declared
        yield name, (None, styles.text_of(each).encode(), content_type)


def _uploads(name: str, value: Any, named: Any, encoding: Json) -> Iterator[_Part]:
    """Each has a filename, since many servers take a part without one for text."""
    names = named if isinstance(named, list) else [named]
    declared = _declared_types(encoding)
    for position, each in enumerate(value if isinstance(value, list) else [value]):
        filename = styles.single_line(next(iter(names[position:]), None) or name, "a filename")
        content_type = mimetypes.guess_type(filename)[0]
        if declared and content_type not in declared:
            content_type = declared[0]
        yield name, (filename, _decoded(each, name), content_type or media.BYTES)


def _declared_types(encoding: Json) -> list[str]:
    listed = (each.strip() for each in str(encoding.get("contentType", "")).split(","))
    return [each for each in listed if "*" not in each and re.fullmatch(r"[ -~]+/[ -~]+", each)]


def _decoded(text: Any, argument: str) -> bytes:
    """Only padded base64, which a path or a plain text is seldom mistaken for. It may be broken into lines."""
    try:
        return b64decode(re.sub(r"[\r\n]", "", str(text)), validate=True)
    except ValueError:
        raise ToolArgumentError(f"{argument} must be the content itself, in base64. No file or URL is read.") from None
