"""What a running call can ask of its caller."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal, Self

from mcpbridge.core.content import Json
from mcpbridge.core.errors import MissingCapabilityError

CAPABILITY_OF = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}


@dataclass(frozen=True)
class Question:
    """An input request, in MCP's own terms so that a relay loses nothing.

    Args:
        method: `elicitation/create`, `sampling/createMessage` or `roots/list`.
        params: That method's parameters.
    """

    method: str
    params: Json = field(default_factory=dict)

    @classmethod
    def form(cls, message: str, schema: Json) -> Self:
        """A request that shows the user `message`, and asks them to fill in `schema`, a flat JSON Schema."""
        return cls("elicitation/create", {"message": message, "requestedSchema": schema})

    @classmethod
    def sample(cls, prompt: str, max_tokens: int = 1000) -> Self:
        """A request that the caller's model answer `prompt`, in at most `max_tokens` tokens."""
        message = {"role": "user", "content": {"type": "text", "text": prompt}}
        return cls("sampling/createMessage", {"messages": [message], "maxTokens": max_tokens})

    @classmethod
    def roots(cls) -> Self:
        """Ask which folders the caller works in."""
        return cls("roots/list")

    @property
    def capability(self) -> str:
        return CAPABILITY_OF[self.method]

    @property
    def fingerprint(self) -> str:
        """Equal for questions that show a person the same."""
        shown = {key: value for key, value in self.params.items() if key not in ("_meta", "elicitationId")}
        return "#" + sha256(json.dumps([self.method, shown], default=str).encode()).hexdigest()[:16]

    def fits(self, capabilities: Json) -> bool:
        """Whether a caller who declared `capabilities` can answer."""
        declared = capabilities.get(self.capability)
        if declared is None:
            return False
        if self.capability == "elicitation":
            return self.params.get("mode", "form") in (declared or ["form"])
        return "tools" in declared or "tools" not in self.params

    def refusal(self) -> MissingCapabilityError:
        """The error for a caller who cannot answer."""
        parts = {"url": self.params.get("mode") == "url", "tools": "tools" in self.params}
        needed: Json = {part: {} for part, used in parts.items() if used}
        return MissingCapabilityError(
            f"This call needs input from its caller, who does not support {' '.join([*needed, self.capability])}.",
            {self.capability: needed},
        )


@dataclass(frozen=True)
class Answer:
    """A user's reply to `Context.elicit`. It is true when they accepted.

    Args:
        action: What they chose.
        data: What they filled in.
    """

    action: Literal["accept", "decline", "cancel"]
    data: Any = None

    def __bool__(self) -> bool:
        return self.action == "accept"


class InputRequired(BaseException):
    """Ends this round trip of a call so that a 2026-07-28 caller can answer and call again, or a batch can pause.

    Like cancellation it is no `Exception`, so a tool's or a middleware's `except Exception` lets it through.
    """

    def __init__(self, questions: Mapping[str, Question]) -> None:
        super().__init__(f"Waiting for the caller to answer: {', '.join(questions)}")
        self.questions = dict(questions)
