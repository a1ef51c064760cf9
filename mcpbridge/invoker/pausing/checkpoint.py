"""A paused batch as plain JSON, and back. tests/samples has a frozen one of each version."""

import json
from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, fields, replace
from hashlib import sha256
from typing import Any

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError, ToolInvocationError, describe
from mcpbridge.core.input_requests import Question
from mcpbridge.core.redaction import redact_json
from mcpbridge.core.replay import Replay
from mcpbridge.core.secrets.credentials import names_a_credential
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.invoker.pausing import results
from mcpbridge.invoker.pausing.approvals import ApprovalRequest
from mcpbridge.invoker.pausing.records import BatchPaused, CallRecord, pending_calls
from mcpbridge.tools.callers.identity import facts_about
from mcpbridge.tools.outputs import json_text, json_value

_TYPE = "mcpbridge.Checkpoint"
_VERSION = 1
_CALLER_FIELDS = ("name", "client", "scopes", "allowed")
_CLAIMS_OF_A_LOGIN = ("sid", "session_state", "acr", "amr", "scope", "scp", "roles", "groups", "permissions")


def paused(records: Sequence[CallRecord], caller: Caller) -> BatchPaused:
    calls = [_save_record(record) for record in records]
    checkpoint = {"type": _TYPE, "version": _VERSION, "caller": _save_caller(caller), "calls": calls}
    # Read back, so that what a person is shown is what the checkpoint holds.
    unfinished = [_load_record(each) for each in calls if "message" not in each]
    return BatchPaused(pending_calls(unfinished), checkpoint)


def why_unsavable(record: CallRecord) -> ToolMessage | None:
    """The failure of an unfinished call that no checkpoint can hold. Masked, it would go on with wrong values."""
    try:
        arguments = json_value(record.call.arguments)
        memory = json_value(_memory(record.replay or Replay()))
    except ValueError as error:
        reason = f"what it holds has no JSON form ({describe(error)})"
    else:
        finished = memory.pop("results").values()
        is_clean = redact_json([arguments, memory], guesses=False) == [arguments, memory]
        if is_clean and all(results.masked(each) == each for each in finished):
            return None
        reason = "its arguments or its steps so far hold a credential, which a checkpoint must not"
    text = f"Tool {record.call.name!r} has to wait for an answer, but cannot be paused: {reason}."
    return ToolMessage.failure(record.call, ToolInvocationError(text))


def load_checkpoint(checkpoint: Any, caller: Caller | None) -> tuple[list[CallRecord], Caller]:
    """The calls, and whom they go on as: `caller`, or else the one that was saved.

    Raises:
        SerializationError: It is no checkpoint, is damaged, or is newer than this release.
        ValueError: It is another caller's.
    """
    if not isinstance(checkpoint, Mapping) or checkpoint.get("type") != _TYPE:
        hint = " Decode JSON text with json.loads first." if isinstance(checkpoint, str | bytes) else ""
        raise SerializationError(f"This is not the `checkpoint` of a BatchPaused.{hint}")
    version = checkpoint.get("version")
    if type(version) is not int or not 1 <= version <= _VERSION:
        raise SerializationError(
            f"This checkpoint has format version {version!r}; this release reads up to {_VERSION}. Upgrade mcpbridge."
        )
    try:
        records = [_load_record(each) for each in checkpoint["calls"]]
        saved = checkpoint["caller"]
        owner = Caller(saved["name"], saved["client"], tuple(saved["scopes"]), saved["allowed"])
        is_whole = saved["is_whole"]
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise SerializationError(f"This checkpoint is damaged: {describe(error)}") from None
    if caller is None and not is_whole:
        raise ValueError("This checkpoint does not hold all that is known of its caller. Resume it with caller=.")
    if caller is not None and caller.name != owner.name:
        raise ValueError("This checkpoint belongs to another caller. Nothing ran.")
    if caller is not None and saved.get("facts") not in (None, _digest_of_facts(caller)):
        raise ValueError(
            "This checkpoint belongs to a caller of this name with other claims, as in another tenant. Nothing ran."
        )
    return records, caller or owner


def _save_caller(caller: Caller) -> Json:
    """Whatever else a caller carries may be a credential."""
    others = [each.name for each in fields(caller) if each.name not in _CALLER_FIELDS]
    is_whole = type(caller) is Caller and not any(getattr(caller, name) for name in others)
    saved = json_value({name: getattr(caller, name) for name in _CALLER_FIELDS})
    return {**saved, "is_whole": is_whole, "facts": _digest_of_facts(caller)}


def _digest_of_facts(caller: Caller) -> str:
    """It outlasts a new login, so it leaves out credentials too, of which a checkpoint holds not even a digest."""
    facts = [
        (name, sorted(map(str, value)) if isinstance(value, Set) else value)
        for name, value in facts_about(caller)
        if name not in _CLAIMS_OF_A_LOGIN and not names_a_credential(name)
    ]
    return sha256(json.dumps(json_value(facts), sort_keys=True).encode()).hexdigest()


def _save_record(record: CallRecord) -> Json:
    call = record.call
    message = record.message or why_unsavable(record)
    if message is not None:
        return {"id": call.id, "message": results.save_message(message)}
    progress = {
        "arguments": call.arguments,
        "questions": [_save_question(key, question) for key, question in (record.questions or {}).items()],
        **_memory(record.replay or Replay()),
    }
    if call.timeout is not None:
        progress["timeout"] = call.timeout
    # As text, because nested calls are known by their arguments as written, and stores reorder keys and round numbers.
    return {"id": call.id, "name": call.name, "progress": json_text(progress)}


def _memory(replay: Replay) -> Json:
    return {**replay.saved(results.save_result), "fresh": replay.fresh}


def _load_record(saved: Json) -> CallRecord:
    if "message" in saved:
        message = results.load_message(saved["id"], saved["message"])
        return CallRecord(ToolCall(saved["id"], message.name), message)
    progress = json.loads(saved["progress"])
    replay = Replay.restored(progress, progress["fresh"], results.load_result)
    questions = dict(map(_load_question, progress["questions"]))
    call = ToolCall(saved["id"], saved["name"], progress["arguments"], timeout=progress.get("timeout"))
    return CallRecord(call, None, questions, replace(replay, binds_answers=True))


def _save_question(key: str, question: Question) -> Json:
    return {**asdict(question), "key": key, "params": redact_json(json_value(question.params), guesses=False)}


def _load_question(saved: Json) -> tuple[str, Question]:
    key = saved.pop("key")
    return key, ApprovalRequest(**saved) if "arguments" in saved else Question(**saved)
