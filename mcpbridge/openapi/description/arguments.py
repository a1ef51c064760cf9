"""An operation's parameters and body as one flat set of arguments."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from mcpbridge.core.content import Json
from mcpbridge.core.names import safe_name
from mcpbridge.openapi.description import media
from mcpbridge.openapi.description.operations import Operation, Parameter
from mcpbridge.openapi.description.references import Unusable
from mcpbridge.openapi.description.schemas import Converter, types_in

BodyKind = Literal["json", "lines", "form", "multipart", "text", "bytes"]
_ORDER = ("path", "query", "querystring", "header", "cookie")
# What model APIs take as an argument's name. One other name would fail a whole request to the model.
_SAFE = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_BASE64: Json = {"type": "string", "contentEncoding": "base64"}


@dataclass(slots=True)
class Body:
    kind: BodyKind
    media_type: str
    schema: Json
    required: bool
    encoding: Json
    whole: str | None = None
    """The argument that holds all of it. Without one, its fields are arguments."""
    fields: dict[str, str] = field(default_factory=dict)
    """By argument, the name of its field."""
    takes_more: bool = False
    """Whether arguments that the description does not name are fields too."""
    files: dict[str, str] = field(default_factory=dict)
    """By the name of each field that is an upload, the argument that holds its filename."""
    without_uploads: "Body | None" = None
    """Another way to send the same fields, for a call that uploads nothing."""
    type_argument: str | None = None
    """The argument that says which of several media types its bytes have."""


@dataclass(slots=True)
class Arguments:
    schema: Json
    """In full, with references to the definitions."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    body: Body | None = None
    respelled: dict[str, str] = field(default_factory=dict)
    """By the description's own name, each argument that had to be spelled another way."""


def arguments_of(operation: Operation, converter: Converter, filled: Collection[tuple[str, str]]) -> Arguments:
    """Where two have one name, the first of path, query, header, cookie and body keeps it.

    Args:
        filled: The location and lower-case name of each parameter that the user's settings fill.

    Raises:
        Unusable: Its body is of a kind that cannot be sent.
    """
    builder = _Builder(converter)
    parameters = [each for each in operation.parameters if (each[0].location, each[0].name.lower()) not in filled]
    body = builder.chosen_body(operation)
    fields = builder.fields_of(body) if body is not None else None
    builder.wanted = {*(parameter.name for parameter, _ in parameters), *(fields or ())}
    for parameter, written in sorted(parameters, key=lambda each: _ORDER.index(each[0].location)):
        builder.add_parameter(parameter, written)
    if body is not None and fields is not None:
        builder.add_fields(body, fields)
    elif body is not None and operation.body is not None:
        builder.add_whole(body, operation.body.get("description"))
        builder.add_content_type(body, operation.body["mediaTypes"])
    builder.arguments.body = body
    return builder.arguments


class _Builder:
    def __init__(self, converter: Converter) -> None:
        self._converter, self._definitions = converter, converter.definitions
        self._properties: Json = {}
        self.arguments = Arguments({"type": "object", "properties": self._properties})
        self.wanted: set[str] = set()
        """The description's own names, which a made-up one must not take."""

    def _add(self, own: str, location: str, schema: Json, *, required: bool, made_up: bool = False) -> str:
        name = _spelled(own)
        if name in self._properties or (name in self.wanted and (made_up or name != own)):
            name = _spelled(f"{location}_{name}")
            stem, number = name[:60], 1
            while name in self._properties or name in self.wanted:
                number += 1
                name = f"{stem}_{number}"
        if not _SAFE.fullmatch(own):
            self.arguments.respelled.setdefault(own, name)
        self._properties[name] = schema
        if required:
            self.arguments.schema.setdefault("required", []).append(name)
        return name

    def _described(self, schema: Json, description: object) -> Json:
        if not isinstance(description, str) or not description.strip():
            return schema
        return {**self._definitions.resolved(schema), "description": description.strip()}

    def _noted(self, schema: Json, note: str) -> Json:
        return self._described(schema, f"{self._definitions.resolved(schema).get('description', '')} {note}")

    def add_parameter(self, parameter: Parameter, written: Json) -> None:
        schema = self._described(self._converter.convert(written.get("schema")), written.get("description"))
        required = parameter.location == "path" or written.get("required") is True
        name = self._add(parameter.name, parameter.location, schema, required=required)
        self.arguments.parameters[name] = parameter

    def chosen_body(self, operation: Operation) -> Body | None:
        """The preferred one, unless multipart is offered with an upload, which neither JSON nor a form can carry."""
        if operation.body is None:
            return None
        preferred = self._body_of(operation.body)
        if operation.multipart_body is not None:
            with suppress(Unusable):
                multipart = self._body_of(operation.multipart_body)
                fields = self.fields_of(multipart) or {}
                if any(self._as_upload(each, multipart.encoding.get(name)) for name, each in fields.items()):
                    if self.fields_of(preferred) == fields:
                        multipart.without_uploads = preferred
                    return multipart
        return preferred

    def _body_of(self, written: Json) -> Body:
        schema = self._converter.convert(written["schema"])
        media_type = written["mediaType"]
        kind = self._kind(media_type, self._definitions.without_null(schema))
        if "*" in media_type:
            media_type = {"json": "application/json", "text": "text/plain"}.get(kind, media.BYTES)
        return Body(kind, media_type, schema, written.get("required") is True, written["encoding"])

    def _kind(self, media_type: str, schema: Json) -> BodyKind:
        essence = media.essence(media_type)
        is_text = types_in(schema) == ["string"] and not _is_binary(schema)
        if media.is_json(essence):
            return "json"
        if essence == media.FORM:
            return "text" if is_text else "form"
        if essence.startswith("multipart/"):
            if types_in(schema) not in ([], ["object"], ["object", "null"]):
                raise Unusable(f"its {essence} body has no named parts.")
            return "multipart"
        if media.is_json_lines(essence) and schema and "string" not in types_in(schema):
            return "lines"
        if _is_binary(schema):
            return "bytes"
        if essence in ("*/*", "application/*") and schema and not is_text:
            return "json"
        if media.is_text(essence) or "contentEncoding" in schema or schema.get("format") in ("byte", "base64"):
            return "text"
        return "text" if is_text and essence == "*/*" else "bytes"

    def fields_of(self, body: Body) -> Json | None:
        """None if it is no object with named fields, and so is one argument."""
        schema = self._definitions.without_null(body.schema)
        if body.kind not in ("json", "form", "multipart") or set(types_in(schema)) - {"object", "null"}:
            return None
        fields = dict(schema.get("properties", {}))
        if not fields and body.kind != "multipart" and schema.get("additionalProperties") is not False:
            return None
        variants: dict[str, list[Json]] = {}
        for choice in map(self._definitions.resolved, schema.get("anyOf", ())):
            for name, each in choice.get("properties", {}).items():
                if name not in fields and each not in variants.setdefault(name, []):
                    variants[name].append(each)
        fields |= {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in variants.items()}
        fields |= {name: {} for name in schema.get("required", ()) if name not in fields}
        more = schema.get("additionalProperties", False if fields else body.kind == "multipart")
        body.takes_more = more is not False or "patternProperties" in schema
        return fields

    def add_fields(self, body: Body, fields: Json) -> None:
        required = self._definitions.without_null(body.schema).get("required", ())
        uploads = {}
        for own, schema in fields.items():
            if body.kind == "multipart" and (upload := self._as_upload(schema, body.encoding.get(own))):
                schema = uploads[own] = upload
            if own in required and not body.required:
                schema = self._noted(schema, "Required if a body is sent.")
            body.fields[self._add(own, "body", schema, required=body.required and own in required)] = own
        for own, schema in uploads.items():
            filename: Json = {"type": "string", "description": f"The file's name. By default, {own!r}."}
            if "items" in schema:
                filename = {"type": schema["type"], "items": filename}
            body.files[own] = self._add(f"{own}_filename", "body", filename, required=False, made_up=True)
        if body.takes_more:
            self.arguments.schema["additionalProperties"] = True

    def _as_upload(self, schema: Json, encoding: object) -> Json | None:
        """The schema of a field as base64, if it holds one file or several."""
        schema = self._definitions.without_null(schema)
        choices = [self._as_upload(each, None) for each in schema.get("anyOf", ()) if each.get("type") != "null"]
        if choices and all(choices):
            either = {"type": ["string", "array"], "items": _BASE64}
            return self._described(either, f"{schema.get('description', '')} One file's content or several, in base64.")
        is_list = "array" in types_in(schema)
        one = self._definitions.without_null(schema["items"]) if is_list else schema
        part_type = encoding.get("contentType") if isinstance(encoding, dict) else None
        is_raw = isinstance(part_type, str) and not media.is_json(part_type) and not one.keys() - {"description"}
        if not _is_binary(one) and not is_raw:
            return None
        upload = {"type": "array", "items": _BASE64} if is_list else _BASE64
        note = "The content of each file, in base64." if is_list else "The file's content, in base64."
        return self._described(upload, f"{schema.get('description', '')} {note}")

    def add_whole(self, body: Body, description: object) -> None:
        schema = self._described(body.schema, description)
        resolved = self._definitions.resolved(schema)
        if body.kind == "bytes":
            schema = self._described(_BASE64, resolved.get("description"))
            schema = self._noted(schema, f"The content ({body.media_type}), in base64.")
        elif body.kind == "text" and "string" not in types_in(resolved):
            fields = f" Its fields: {', '.join(resolved['properties'])}." if "properties" in resolved else ""
            schema = self._described({"type": "string"}, resolved.get("description"))
            schema = self._noted(schema, f"As {body.media_type} text.{fields}")
        elif body.kind == "lines" and "array" not in types_in(resolved):
            schema = {"type": "array", "items": schema}
        elif body.kind == "form":
            schema = {**resolved, "type": "object"}
        body.whole = self._add("body", "request", schema, required=body.required, made_up=True)

    def add_content_type(self, body: Body, offered: list[str]) -> None:
        """Only the caller knows whether its bytes are a PNG or a JPEG."""
        if body.kind != "bytes" or offered == [body.media_type]:
            return
        schema: Json = {"type": "string", "description": f"The body's media type. By default, {body.media_type}."}
        if any("*" in each for each in offered):
            schema = self._noted(schema, f"The API takes {', '.join(offered)}.")
        else:
            schema["enum"] = offered
        body.type_argument = self._add("content_type", "body", schema, required=False, made_up=True)


def _is_binary(schema: Json) -> bool:
    if "contentEncoding" in schema:
        return bool(schema["contentEncoding"] == "binary")
    return schema.get("format") == "binary" or not media.is_json(schema.get("contentMediaType", "application/json"))


def _spelled(name: str) -> str:
    """`filter[status]` gives `filter_status`, and `$top` gives `top`."""
    if _SAFE.fullmatch(name):
        return name
    likeness = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")
    return likeness if _SAFE.fullmatch(likeness) else safe_name(name)
