"""An approval as an input request: what is shown, and how its answer decides what runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.core.input_requests import Answer, Question
from mcpbridge.core.redaction import redact, redact_json
from mcpbridge.core.text import printable
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.tools.outputs import json_text, json_value

APPROVAL_KEY = "mcpbridge/approval"


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest(Question):
    """Only a batch that can pause is asked this. It never goes on the wire."""

    name: str
    arguments: Json

    @classmethod
    def about(cls, call: ToolCall) -> Self:
        form = Question.form(approval_text(call), {"type": "object", "properties": {}})
        return cls(form.method, form.params, name=call.name, arguments=_as_shown(dict(call.shown_arguments)))

    @property
    def fingerprint(self) -> str:
        """None is needed: the reply holds the arguments that were shown, and those are what runs."""
        return ""

    def fits(self, capabilities: Json) -> bool:
        return True

    def reply(self, answer: Any) -> Json:
        """`answer` is what an approval callback would return, or an `Answer`."""
        if isinstance(answer, Answer):
            answer = bool(answer)
        if answer is True:
            answer = self.arguments
        if isinstance(answer, Mapping):
            return {"name": self.name, "verdict": json_value(dict(answer))}
        return {"name": self.name, "verdict": answer if isinstance(answer, str) else None}


def approval_text(call: ToolCall) -> str:
    # The arguments are shown whole: what is cut out is approved unseen.
    return printable(redact(f"Allow {call.name} to run with {json_text(call.shown_arguments)}?"))


def verdict_of(reply: Json, call: ToolCall) -> Any:
    """The arguments that were approved, or else a refusal.

    An argument that still looks as it was shown keeps its own value, which may be an object or hold a masked secret.
    """
    if reply["name"] != call.name:
        return f"the answer was about {reply['name']!r}."
    if not isinstance(reply["verdict"], Mapping):
        return reply["verdict"]
    approved = dict(reply["verdict"])
    for name, value in call.shown_arguments.items():
        if name in approved and approved[name] == _as_shown(value):
            approved[name] = value
    return approved


async def carry_out(verdict: Any, call: ToolCall, call_next: CallNext) -> ToolMessage:
    """Run the call with the verdict as its arguments, if that is a mapping. A text says why it is refused."""
    if not isinstance(verdict, Mapping):
        reason = f": {verdict}" if isinstance(verdict, str) and verdict else "."
        return ToolMessage.failure(call, ToolRefusedError(f"The call to {call.name!r} was refused{reason}"))
    from_state = {name: value for name, value in call.arguments.items() if name in call.tool.hidden}
    approved = replace(call, arguments=verdict).shown_arguments
    return await call_next(replace(call, arguments={**approved, **from_state}))


def _as_shown(value: Any) -> Any:
    return redact_json(json_value(value), guesses=False)
