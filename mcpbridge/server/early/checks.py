"""What is plainly in order, so that the SDK's models need not be asked.

These checks may refuse what the SDK would accept, which then only waits for it. They must never accept what it would
refuse, and tests/server/test_early_checks.py holds them to that.
"""

from collections.abc import Callable
from typing import Any

from mcpbridge.core.callers import LOG_LEVELS
from mcpbridge.core.content import Json
from mcpbridge.protocol import sdk

Check = Callable[[Any], bool]


def _of_type(*types: type) -> Check:
    return lambda value: type(value) in types


def _one_of(*choices: str) -> Check:
    return lambda value: value in choices


def _list_of(check: Check) -> Check:
    return lambda value: type(value) is list and all(map(check, value))


def _map_of(check: Check) -> Check:
    return lambda value: type(value) is dict and all(map(check, value.values()))


def _object(required: dict[str, Check] | None = None, /, **optional: Check) -> Check:
    """Like the SDK, it takes null for an optional field, and lets other fields be."""

    def check(value: Any) -> bool:
        return (
            type(value) is dict
            and all(fits(value.get(key)) for key, fits in (required or {}).items())
            and all(value.get(key) is None or fits(value[key]) for key, fits in optional.items())
        )

    return check


_TEXT, _FLAG, _OBJECT, _ID = _of_type(str), _of_type(bool), _of_type(dict), _of_type(int, str)
_ICON = _object({"src": _TEXT}, mimeType=_TEXT, sizes=_list_of(_TEXT), theme=_one_of("light", "dark"))
_DESCRIBED = {"title": _TEXT, "description": _TEXT, "icons": _list_of(_ICON)}
_LEVEL = _one_of(*LOG_LEVELS)

_CLIENT_INFO = _object({"name": _TEXT, "version": _TEXT}, websiteUrl=_TEXT, **_DESCRIBED)
_CAPABILITIES = _object(
    elicitation=_object(form=_OBJECT, url=_OBJECT),
    sampling=_object(context=_OBJECT, tools=_OBJECT),
    roots=_object(listChanged=_FLAG),
    experimental=_map_of(_OBJECT),
    extensions=_map_of(_OBJECT),
    tasks=_object(
        cancel=_OBJECT,
        list=_OBJECT,
        requests=_object(elicitation=_object(create=_OBJECT), sampling=_object(createMessage=_OBJECT)),
    ),
)
_ENVELOPE = _object(
    {
        sdk.PROTOCOL_VERSION_META_KEY: _one_of(*sdk.MODERN_PROTOCOL_VERSIONS),
        sdk.CLIENT_CAPABILITIES_META_KEY: _CAPABILITIES,
    },
    **{sdk.CLIENT_INFO_META_KEY: _CLIENT_INFO, sdk.LOG_LEVEL_META_KEY: _LEVEL},
)
_PARAMS = {
    "initialize": _object({"protocolVersion": _TEXT, "capabilities": _CAPABILITIES, "clientInfo": _CLIENT_INFO}),
    "logging/setLevel": _object({"level": _LEVEL}),
}
_OTHER_PARAMS = _object(cursor=_TEXT)

_SCHEMA = _object(
    {"type": _one_of("object")}, properties=_map_of(_OBJECT), required=_list_of(_TEXT), **{"$schema": _TEXT}
)
_HINTS = dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), _FLAG)
_ITEM = {**_DESCRIBED, "_meta": _OBJECT}
_RESOURCE = {
    **_ITEM,
    "mimeType": _TEXT,
    "annotations": _object(
        audience=_list_of(_one_of("user", "assistant")),
        lastModified=_TEXT,
        priority=lambda value: type(value) in (int, float) and 0 <= value <= 1,
    ),
}
_LISTING = _object(
    tools=_list_of(
        _object(
            {"name": _TEXT, "inputSchema": _SCHEMA},
            outputSchema=_SCHEMA,
            annotations=_object(title=_TEXT, **_HINTS),
            execution=_object(taskSupport=_one_of("forbidden", "optional", "required")),
            **_ITEM,
        )
    ),
    prompts=_list_of(
        _object({"name": _TEXT}, arguments=_list_of(_object({"name": _TEXT}, required=_FLAG, **_DESCRIBED)), **_ITEM)
    ),
    resources=_list_of(_object({"name": _TEXT, "uri": _TEXT}, size=_of_type(int), **_RESOURCE)),
    resourceTemplates=_list_of(_object({"name": _TEXT, "uriTemplate": _TEXT}, **_RESOURCE)),
)


def is_plain_message(message: Any) -> bool:
    """Whether it is a well-formed request or notification, for one of the methods that are answered early."""
    if type(message) is not dict or not message.keys() <= {"jsonrpc", "id", "method", "params"}:
        return False
    method, params = message.get("method"), message.get("params", {})
    if message.get("jsonrpc") != "2.0" or not _ID(message.get("id", 0)) or not _TEXT(method):
        return False
    if not _PARAMS.get(str(method), _OTHER_PARAMS)(params):
        return False
    meta = params.get("_meta", {})
    if not _OBJECT(meta) or not _ID(meta.get("progressToken", 0)):
        return False
    return sdk.PROTOCOL_VERSION_META_KEY not in meta or _ENVELOPE(meta)


def is_plain_listing(result: Json) -> bool:
    """Whether a listing, as it would be sent, is one that the protocol allows."""
    return _LISTING(result)
