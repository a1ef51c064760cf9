"""A call's memory between round trips, as the request state that goes out to a 2026-07-28 caller and comes back.

The SDK's `RequestStateBoundary` seals it on the way out and opens it on the way in.
"""

import json

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.replay import Replay
from mcpbridge.core.result import UNSET, ToolResult
from mcpbridge.protocol import wire
from mcpbridge.tools.outputs import json_text


def input_required(needed: InputRequired, replay: Replay) -> Json:
    return {
        "resultType": "input_required",
        "inputRequests": wire.encode_input_requests(needed.questions),
        "requestState": json_text(replay.saved(_saved)),
    }


def restore(params: Json) -> Replay:
    state = json.loads(params.get("requestState") or "{}")
    return Replay.restored(state, params.get("inputResponses") or {}, _restored)


def _saved(result: ToolResult) -> Json:
    return {**wire.encode_result(result), **({} if result.value is UNSET else {"value": result.value})}


def _restored(saved: Json) -> ToolResult:
    result = wire.decode_result(saved)
    result.value = saved.get("value", UNSET)
    return result
