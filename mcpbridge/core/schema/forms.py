"""The form behind `Context.elicit`: its schema, and the check of what comes back."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.input_requests import Answer
from mcpbridge.core.schema.reshaping import inline_references
from mcpbridge.core.schema.validation import Validator


class Form:
    def __init__(self, schema: Json | type | None) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        self._is_single = False
        if isinstance(schema, type):
            self._adapter = TypeAdapter(schema)
            generated = inline_references(self._adapter.json_schema())
            if generated.get("type") != "object":  # a form is an object, so a lone value gets a field
                generated = {"properties": {"value": generated}, "required": ["value"]}
                self._is_single = True
            generated.setdefault("properties", {})
            schema = {**generated, "properties": {k: _without_null(v) for k, v in generated["properties"].items()}}
        self.schema: Json = {"type": "object", "properties": {}, **(schema or {})}

    def answer(self, reply: Json) -> Answer:
        if reply.get("action") != "accept":
            return Answer("decline" if reply.get("action") == "decline" else "cancel")
        data = reply.get("content") or {}
        problems = Validator(self.schema).problems(data)
        if not problems:
            data = data["value"] if self._is_single else data
            try:
                return Answer("accept", self._adapter.validate_python(data) if self._adapter else data)
            except ValidationError as error:
                problems = [problem["msg"] for problem in error.errors()]
        raise ToolInvocationError(f"The caller's answer does not fit the form: {'; '.join(problems)}")


def _without_null(field: Json) -> Json:
    """MCP's forms have no null: an optional field is one that may be left out."""
    choices = [choice for choice in field.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) != 1:
        return field
    return {**choices[0], **{key: value for key, value in field.items() if key != "anyOf" and value is not None}}
