"""JSON-RPC batches, which 2025-03-26 requires a server to take and no other version allows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mcp.shared.dispatcher import as_request_id, coerce_request_id

from mcpbridge.core.content import Json
from mcpbridge.server.limits import Limits

BATCH_VERSION = "2025-03-26"


def batch_fault(messages: list[Any], version: str | None, limits: Limits) -> str | None:
    """Why a batch is refused whole, if it is."""
    if version != BATCH_VERSION:
        return f"Only protocol version {BATCH_VERSION} has batches. Send each message by itself."
    if len(messages) > limits.max_calls:
        return f"The batch is too long. The limit is {limits.max_calls} messages (max_calls, --max-calls)."
    if not messages or not all(isinstance(each, dict) and each.get("method") != "initialize" for each in messages):
        return "A batch is a list of one or more messages, none of them initialize."
    ids = _request_ids(messages)
    if len(set(ids)) < len(ids):
        return "Two requests in the batch have the same id. Give each its own."
    return None


def _request_ids(messages: list[Json]) -> list[int | str]:
    written = [as_request_id(message.get("id")) for message in messages if "method" in message]
    return [coerce_request_id(each) for each in written if each is not None]


@dataclass
class _Batch:
    awaited: int = 0
    answers: list[bytes] = field(default_factory=list)


class Batches:
    """Gathers the answers to each batch on one connection, and writes them as one line."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._batch_of: dict[int | str, _Batch] = {}

    def expect(self, messages: list[Json]) -> None:
        batch = _Batch()
        for request_id in _request_ids(messages):
            if request_id not in self._batch_of:
                self._batch_of[request_id] = batch
                batch.awaited += 1

    def take(self, request_id: int | str, answer: bytes | None) -> bool:
        """Whether that request was part of a batch. One that was cancelled has no answer."""
        batch = self._batch_of.pop(request_id, None)
        if batch is None:
            return False
        batch.awaited -= 1
        if answer is not None:
            batch.answers.append(answer.rstrip())
        if not batch.awaited and batch.answers:
            self._write(b"[" + b",".join(batch.answers) + b"]\n")
        return True
