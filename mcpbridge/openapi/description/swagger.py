"""The parts of Swagger 2.0 that OpenAPI 3 says another way."""

from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.openapi.description.media import FORM, MULTIPART, essence

_NOT_OF_THE_SCHEMA = ("name", "in", "required", "description", "collectionFormat", "allowEmptyValue")
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


def servers(root: Json, operation: Json, own_scheme: str) -> list[Json]:
    """Without `schemes`, the API has that of the description's own address. Where it has both, HTTPS is chosen."""
    host, path = root.get("host"), "/" + str(root.get("basePath") or "").lstrip("/")
    if not host:
        return [{"url": path}]
    schemes = _texts(operation.get("schemes") or root.get("schemes")) or [own_scheme]
    scheme = "http" if "http" in schemes and "https" not in schemes else "https"
    return [{"url": f"{scheme}://{host}{path}"}]


def upgraded(root: Json, operation: Json, parameters: list[Json]) -> tuple[Json, list[Json]]:
    """The operation with a `requestBody`, and the parameters that are no part of that."""
    consumes = _texts(operation.get("consumes", root.get("consumes")))
    fields = [each for each in parameters if each["in"] == "formData"]
    operation = dict(operation)
    if fields:
        operation["requestBody"] = _form(fields, consumes)
    for body in (each for each in parameters if each["in"] == "body"):
        content = {media: {"schema": body.get("schema")} for media in consumes or ["application/json"]}
        operation["requestBody"] = {**body, "content": content}
    return operation, [_parameter(each) for each in parameters if each["in"] not in ("body", "formData")]


def response_content(root: Json, operation: Json, response: Json) -> Json:
    produces = _texts(operation.get("produces", root.get("produces")))
    if not produces and "schema" in response:
        produces = ["application/json"]
    return {media: {"schema": response.get("schema")} for media in produces}


def _texts(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _parameter(parameter: Json) -> Json:
    return {**parameter, "schema": _schema(parameter), **_style(parameter)}


def _schema(parameter: Json) -> Any:
    return parameter.get("schema") or {key: each for key, each in parameter.items() if key not in _NOT_OF_THE_SCHEMA}


def _style(parameter: Json) -> Json:
    written = str(parameter.get("collectionFormat"))
    style: Json = {"explode": written == "multi"}
    if written in _STYLES:
        style["style"] = _STYLES[written]
    return style


def _form(fields: list[Json], consumes: list[str]) -> Json:
    kinds = set(map(essence, consumes))
    has_file = any("file" in (each.get("type"), _item_type(each)) for each in fields)
    media = MULTIPART if has_file or (MULTIPART in kinds and FORM not in kinds) else FORM
    required = [each["name"] for each in fields if each.get("required") is True]
    properties = {each["name"]: {**_schema(each), "description": each.get("description")} for each in fields}
    encoding = {each["name"]: _style(each) for each in fields if each.get("type") == "array"}
    schema = {"type": "object", "properties": properties, "required": required}
    return {"required": bool(required), "content": {media: {"schema": schema, "encoding": encoding}}}


def _item_type(field: Json) -> Any:
    items = field.get("items")
    return items.get("type") if isinstance(items, dict) else None
