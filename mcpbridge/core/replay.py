"""What a call remembers between round trips, for callers who answer an input request by calling again.

Those are 2026-07-28 callers, and programs that resume a paused batch.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import InputRequired, Question
from mcpbridge.core.result import ToolResult


@dataclass(slots=True)
class Replay:
    """A server seals it into the state that goes out with an input request. A paused batch has it in its checkpoint."""

    fresh: dict[str, Json] = field(default_factory=dict)
    """This round trip's answers, by the key that each request went out under."""
    answers: dict[str, Json] = field(default_factory=dict)
    """Earlier answers, by the place in the call that asked."""
    results: dict[str, ToolResult] = field(default_factory=dict)
    """Nested calls that have finished and must not run again."""
    suspended: dict[str, Json] = field(default_factory=dict)
    """Where each remote call stood when its server asked."""
    binds_answers: bool = False
    """Whether an answer counts only for the very question that was shown, which days later may have changed."""
    running: set[str] = field(default_factory=set)
    """The paths of the nested calls that are under way."""
    is_closed: bool = False
    """Whether the round trip is over, so that what began now would not be remembered."""

    def key_for(self, place: str, *questions: Question) -> str:
        if not self.binds_answers:
            return place
        return place + "".join(question.fingerprint for question in questions)

    def has_answers(self, path: str, questions: Mapping[str, Question]) -> bool:
        return all(self.key_for(path + key, question) in self.fresh for key, question in questions.items())

    def take(self, path: str, questions: Mapping[str, Question]) -> Json:
        """Use up this round trip's answers to `questions`, so that no answer serves two askers.

        Raises:
            InputRequired: The caller has not answered them all yet.
        """
        sent_as = {key: self.key_for(path + key, question) for key, question in questions.items()}
        if any(each not in self.fresh for each in sent_as.values()):
            raise InputRequired({sent_as[key]: question for key, question in questions.items()})
        return {key: self.fresh.pop(sent_as[key]) for key in questions}

    async def settle(self, path: str) -> None:
        """Wait for the nested calls under `path`. One that a question cut short or left behind would run twice."""
        while any(each != path and each.startswith(path) for each in list(self.running)):
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        """End a round trip that asks for input: its nested calls finish, and no other begins."""
        await self.settle("")
        self.is_closed = True

    def saved(self, save_result: Callable[[ToolResult], Json]) -> Json:
        """What the next round trip needs besides its own answers."""
        results = {path: save_result(result) for path, result in self.results.items()}
        return {"answers": self.answers, "suspended": self.suspended, "results": results}

    @classmethod
    def restored(cls, saved: Json, fresh: Mapping[str, Json], load_result: Callable[[Json], ToolResult]) -> Self:
        results = {path: load_result(each) for path, each in saved.get("results", {}).items()}
        return cls(dict(fresh), saved.get("answers", {}), results, saved.get("suspended", {}))
