"""What a call remembers between round trips, for callers who answer an input request by calling again (2026-07-28)."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import InputRequired, Question
from mcpbridge.core.result import ToolResult


@dataclass
class Replay:
    """The server seals all but `fresh` into the state that goes out with an input request."""

    fresh: dict[str, Json] = field(default_factory=dict)
    """This round trip's answers, by the key that each request went out under."""
    answers: dict[str, Json] = field(default_factory=dict)
    """Earlier answers, by the place in the call that asked."""
    results: dict[str, ToolResult] = field(default_factory=dict)
    """Nested calls that have finished and must not run again."""
    suspended: dict[str, Json] = field(default_factory=dict)
    """Where each remote call stood when its server asked."""

    def take(self, path: str, questions: Mapping[str, Question]) -> Json:
        """Use up this round trip's answers to `questions`, so that no answer serves two askers.

        Raises:
            InputRequired: The caller has not answered them all yet.
        """
        if any(path + key not in self.fresh for key in questions):
            raise InputRequired({path + key: question for key, question in questions.items()})
        return {key: self.fresh.pop(path + key) for key in questions}
