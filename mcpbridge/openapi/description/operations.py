"""A description's operations, alike for every version."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.openapi.description import media, swagger
from mcpbridge.openapi.description.references import References, Unusable

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
VARIABLE = re.compile(r"\{([^{}]+)\}")
TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
"""What HTTP allows as a method, or as the name of a header or a cookie."""
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "deepObject"),
    "querystring": ("form",),
    "header": ("simple",),
    "cookie": ("form", "cookie"),
}
_DELIMITED = ("spaceDelimited", "pipeDelimited", "tabDelimited")
# The specification has the first three ignored. The others would let a model reroute or split a request.
_OUR_HEADERS = ("accept", "content-type", "authorization", "host", "content-length", "transfer-encoding", "connection")


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    location: str
    style: str = "form"
    explode: bool = True
    allows_reserved: bool = False
    media_type: str | None = None
    """If it has `content` in place of a style."""


@dataclass(slots=True)
class Operation:
    """One method on one path. All but its names is read by `Reader.complete`, which may refuse it."""

    method: str
    path: str
    written: Any
    path_item: Json
    parameters: list[tuple[Parameter, Json]] = field(default_factory=list)
    """Each with what the description says of it, its `schema` included."""
    body: Json | None = None
    """The `requestBody`, with the `schema`, `encoding` and `mediaType` of the one media type that we send.
    `mediaTypes` has all that it offers."""
    multipart_body: Json | None = None
    """The same as multipart, where that is offered too."""
    accept: str = "*/*"
    answer_schema: Any = None
    servers: list[Json] = field(default_factory=list)
    security: list[Json] | None = None

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    def said(self, key: str) -> Any:
        return self.written.get(key) if isinstance(self.written, dict) else None

    @property
    def tags(self) -> list[str]:
        tags = self.said("tags") or []
        return list(map(str, tags if isinstance(tags, list) else [tags]))


def mapping_in(node: Any, key: str) -> Json:
    found = node.get(key) if isinstance(node, dict) else None
    return found if isinstance(found, dict) else {}


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class Reader:
    """Reads leniently, since few real descriptions are valid.

    Args:
        own_scheme: That of the description's URL, which a Swagger 2.0 one may leave its API to share.
    """

    def __init__(self, references: References, own_scheme: str) -> None:
        self._references, self._root, self._own_scheme = references, references.root, own_scheme
        self._is_swagger = "swagger" in self._root and "openapi" not in self._root
        self.unreadable: list[str] = []
        """A warning for each path whose operations cannot even be named."""

    @property
    def version(self) -> str:
        return "Swagger 2.0" if self._is_swagger else f"OpenAPI {str(self._root['openapi'])[:12]}"

    def operations(self) -> Iterator[Operation]:
        for path, written in self._references.followed(mapping_in(self._root, "paths")).items():
            if path.startswith("x-") or written is None:
                continue
            try:
                item = self._references.followed(written)
            except Unusable as reason:
                self.unreadable.append(f"Skipped the path {path}: {reason}")
                continue
            by_method = {key.upper(): value for key, value in item.items() if key.lower() in METHODS}
            for method, operation in (by_method | mapping_in(item, "additionalOperations")).items():
                if isinstance(operation, dict) and "$ref" in operation:  # not allowed, and common in split files
                    try:
                        operation = self._references.followed(operation)
                    except Unusable as reason:
                        self.unreadable.append(f"Skipped {method} {path}: {reason}")
                        continue
                yield Operation(method, path, operation, item)

    def servers(self, operation: Json | None = None) -> list[Json]:
        if self._is_swagger:
            return swagger.servers(self._root, operation or {}, self._own_scheme)
        return _objects(self._root.get("servers")) or [{"url": "/"}]

    def security_schemes(self) -> dict[str, Json]:
        written = mapping_in(self._root, "securityDefinitions")
        written = written | mapping_in(mapping_in(self._root, "components"), "securitySchemes")
        schemes = {}
        for name, scheme in written.items():
            try:
                schemes[name] = self._references.followed(scheme)
            except Unusable as reason:
                self.unreadable.append(f"Skipped the security scheme {name!r}: {reason}")
        return schemes

    def complete(self, operation: Operation) -> None:
        """Raises Unusable if no right request could be made from it."""
        if not TOKEN.fullmatch(operation.method):
            raise Unusable("HTTP has no such method.")
        written = self._references.followed(operation.written)
        parameters = self._parameters(operation.path_item, written)
        if self._is_swagger:
            written, parameters = swagger.upgraded(self._root, written, parameters)
        operation.parameters = list(self._typed(operation.path, parameters))
        if written.get("requestBody"):
            self._read_body(operation, self._references.followed(written["requestBody"]))
        own_servers = _objects(written.get("servers")) or _objects(operation.path_item.get("servers"))
        operation.servers = own_servers or self.servers(written)
        security = written.get("security", self._root.get("security") or None)
        operation.security = _objects(security) if isinstance(security, list) else None
        self._read_answers(operation, written)

    def _parameters(self, item: Json, written: Json) -> list[Json]:
        """An operation's own override those of its path."""
        found = {}
        for holder in (item, written):
            listed = holder.get("parameters") or []
            if not isinstance(listed, list):
                raise Unusable("its parameters are not a list.")
            for parameter in map(self._references.followed, listed):
                name, location = parameter.get("name"), parameter.get("in")
                if not isinstance(name, str | int) or name == "" or not isinstance(location, str):
                    raise Unusable('one of its parameters lacks a "name" or an "in".')
                key = str(name).lower() if location == "header" else str(name)
                found[location, key] = parameter if isinstance(name, str) else {**parameter, "name": str(name)}
        return list(found.values())

    def _typed(self, path: str, parameters: list[Json]) -> Iterator[tuple[Parameter, Json]]:
        in_path = VARIABLE.findall(path.partition("#")[0])
        declared = {each["name"] for each in parameters if each["in"] == "path"}
        undeclared = [name for name in dict.fromkeys(in_path) if name not in declared]
        implied: list[Json] = [{"name": name, "in": "path", "schema": {"type": "string"}} for name in undeclared]
        for written in (*parameters, *implied):
            name, location = written["name"], written["in"]
            if location not in _STYLES:
                raise Unusable(f"its parameter {name!r} is in {location!r}, which is no part of a request.")
            if (location == "path" and name not in in_path) or (location == "header" and name.lower() in _OUR_HEADERS):
                continue
            if location in ("header", "cookie") and not TOKEN.fullmatch(name):
                raise Unusable(f"{name!r} cannot be the name of a {location}.")
            style = written.get("style") or _STYLES[location][0]
            if style == "simple" and location == "query":
                style, written = "form", {"explode": False, **written}
            if style not in (*_STYLES[location], *_DELIMITED):
                raise Unusable(f"its parameter {name!r} has the style {style!r}, which a {location} cannot have.")
            media_type = next(iter(mapping_in(written, "content")), None)
            if media_type is not None:
                written = {**written, "schema": self._media(written["content"][media_type]).get("schema")}
            explode = written.get("explode", style in ("form", "cookie")) is True
            yield Parameter(name, location, style, explode, written.get("allowReserved") is True, media_type), written

    def _media(self, written: Any) -> Json:
        return self._references.followed(written or {})

    def _read_body(self, operation: Operation, written: Json) -> None:
        offered = sorted(mapping_in(written, "content"), key=_preference)
        if offered:
            operation.body = {**self._body(written, offered[0]), "mediaTypes": offered}
        for media_type in offered[1:]:
            if media.essence(media_type) == media.MULTIPART:
                with suppress(Unusable):
                    operation.multipart_body = self._body(written, media_type)

    def _body(self, written: Json, media_type: str) -> Json:
        if not re.fullmatch(r"[ -~]+", media_type):
            raise Unusable(f"{media_type!r} is no media type.")
        chosen = self._media(written["content"][media_type])
        schema = chosen.get("schema")
        if schema is None and "itemSchema" in chosen:
            schema = {"type": "array", "items": chosen["itemSchema"]}
        encoding = mapping_in(chosen, "encoding")
        if media.essence(media_type) == media.MULTIPART:
            encoding = {name: {"contentType": "*/*"} for name in self._raw_parts(schema)} | encoding
        return {**written, "mediaType": media_type, "schema": schema, "encoding": encoding}

    def _raw_parts(self, schema: Any) -> Iterator[str]:
        """Since OpenAPI 3.1, a part without a type is a file. Before, its author had left the type out."""
        if not re.match(r"3\.[1-9]", str(self._root.get("openapi"))):
            return
        with suppress(Unusable):
            for name, part in mapping_in(self._references.followed(schema), "properties").items():
                if isinstance(part, dict) and part.get("type") == "array":
                    part = part.get("items", {})
                if isinstance(part, dict) and part.keys() <= {"description"}:
                    yield name

    def _read_answers(self, operation: Operation, written: Json) -> None:
        """A fault here costs nothing, since answers are taken as they come."""
        responses = mapping_in(written, "responses")
        content: Json = {}
        for status in sorted(each for each in responses if each.startswith("2")) or responses.keys() & {"default"}:
            try:
                response = self._references.followed(responses[status])
                if self._is_swagger:
                    response = {"content": swagger.response_content(self._root, written, response)}
                content = {kind: self._media(each) for kind, each in mapping_in(response, "content").items()} | content
            except Unusable:
                continue
        offered = sorted((each for each in content if re.fullmatch(r"[ -~]+/[ -~]+", each)), key=_preference)
        if offered and media.is_json(offered[0]):
            operation.accept, operation.answer_schema = f"{offered[0]}, */*;q=0.1", content[offered[0]].get("schema")
        elif offered:
            operation.accept = ", ".join([*offered[:8], "*/*;q=0.1"])


def _preference(media_type: str) -> int:
    """The media types that a model writes best come first."""
    kind = media.essence(media_type)
    tests = (kind == "application/json", media.is_json(kind) and "*" not in kind, kind == media.FORM)
    return (*tests, kind == media.MULTIPART, "*" in kind and "json" in kind, "*" not in kind, True).index(True)
