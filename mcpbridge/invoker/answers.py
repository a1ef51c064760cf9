"""What a program's answer to a form means, whether a callback returns it or it resumes a batch."""

from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import Answer, Question
from mcpbridge.tools.outputs import json_value


def elicitation_result(question: Question, reply: Any) -> Json:
    """MCP's result for an `Answer`, for the form's data, for True, or for None or False, which decline."""
    if isinstance(reply, Answer):
        answer = reply
    elif reply in (None, False):
        answer = Answer("decline")
    else:
        answer = Answer("accept", reply)
    if not answer or "requestedSchema" not in question.params:
        return {"action": answer.action}
    fields = question.params["requestedSchema"].get("properties", {})
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    given = {} if answer.data in (None, True) else json_value(answer.data)
    if not isinstance(given, dict):
        raise ValueError(f"it must be a mapping of the form's fields ({', '.join(fields) or 'none'}), True or False")
    return {"action": "accept", "content": {**defaults, **given}}
