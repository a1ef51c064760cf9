"""How far each call of a batch has got, and what it waits for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError
from mcpbridge.core.input_requests import Question
from mcpbridge.core.replay import Replay
from mcpbridge.core.schema.validation import Validator
from mcpbridge.core.text import shorten
from mcpbridge.invoker.answers import elicitation_result
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.invoker.pausing.approvals import ApprovalRequest


@dataclass(frozen=True)
class PendingCall:
    """A call that waits for an answer.

    Args:
        call: Its `id` is the one to answer by. For an approval, the name and arguments are those that will run, which
            may be a nested call's.
        question: What to ask. Its `params` have the `message`, and the form's `requestedSchema` or a `url`.
        is_approval: Whether `Approval` asks, and not the tool.
    """

    call: ToolCall
    question: Question
    is_approval: bool


class BatchPaused(MCPBridgeError):
    """Some calls wait for an answer. Give `checkpoint` and the answers to `ToolInvoker.resume`.

    Args:
        pending: The calls that wait, each with one question.
        checkpoint: The whole batch as plain JSON, which holds no credential.
    """

    def __init__(self, pending: list[PendingCall], checkpoint: Json) -> None:
        waiting = shorten(", ".join(f"{each.call.name!r} (call {each.call.id!r})" for each in pending))
        super().__init__(f"The batch has paused for an answer about {waiting}. Go on with ToolInvoker.resume.")
        self.pending, self.checkpoint = pending, checkpoint

    def __reduce__(self) -> tuple[Any, ...]:
        return (type(self), (self.pending, self.checkpoint))  # task queues pickle what a worker raises


@dataclass(slots=True)
class CallRecord:
    """A call has finished if it has a message, waits if it has questions, and can run if it has neither."""

    call: ToolCall
    message: ToolMessage | None = None
    questions: dict[str, Question] | None = None
    """Those that are still unanswered, by the key that the replay takes each answer under."""
    replay: Replay | None = None

    def next_question(self) -> tuple[str, Question]:
        assert self.questions
        return next(iter(self.questions.items()))


def waiting(records: Sequence[CallRecord]) -> dict[str, CallRecord]:
    """By id. Of calls that share one, only the first is asked about, so that an answer is to one question."""
    by_id: dict[str, CallRecord] = {}
    for record in records:
        if record.message is None and record.questions:
            by_id.setdefault(record.call.id, record)
    return by_id


def pending_calls(records: Sequence[CallRecord]) -> list[PendingCall]:
    pending = []
    for call_id, record in waiting(records).items():
        _, question = record.next_question()
        call = record.call
        if isinstance(question, ApprovalRequest):
            call = ToolCall(call_id, question.name, question.arguments)
        pending.append(PendingCall(call, Question(question.method, question.params), call is not record.call))
    return pending


def take_answers(records: Sequence[CallRecord], answers: Mapping[str, Any]) -> None:
    """Give each call its answer. One that has none goes on waiting.

    Raises:
        TypeError: `answers` is no mapping.
        ValueError: No call of that id waits, or an answer does not fit its form.
    """
    if not isinstance(answers, Mapping):
        raise TypeError("answers must map each call's id to its answer, as in {pending.call.id: True}.")
    by_id = waiting(records)
    for call_id, answer in answers.items():
        if call_id not in by_id:
            known = ", ".join(map(repr, by_id))
            raise ValueError(f"No call with the id {call_id!r} waits for an answer. These do: {known}. Nothing ran.")
        record = by_id[call_id]
        assert record.replay is not None and record.questions is not None
        key, question = record.next_question()
        try:
            record.replay.fresh[key] = _reply(question, answer)
        except ValueError as error:
            raise ValueError(f"The answer for call {call_id!r} cannot be used: {error}. Nothing ran.") from None
        del record.questions[key]


def _reply(question: Question, answer: Any) -> Json:
    if isinstance(question, ApprovalRequest):
        return question.reply(answer)
    if isinstance(answer, str) and "requestedSchema" not in question.params:
        raise ValueError("it must be True, False or an Answer")  # or "no" would accept
    result = elicitation_result(question, answer)
    if "content" in result:
        problems = Validator(question.params["requestedSchema"], check_patterns=False).problems(result["content"])
        if problems:
            raise ValueError("; ".join(problems))
    return result
