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
    results = {path: _saved(result) for path, result in replay.results.items()}
    state = json_text({"answers": replay.answers, "suspended": replay.suspended, "results": results})
    return {
        "resultType": "input_required",
        "inputRequests": wire.encode_input_requests(needed.questions),
        "requestState": state,
    }


def restore(params: Json) -> Replay:
    state = json.loads(params.get("requestState") or "{}")
    results = {path: _restored(saved) for path, saved in state.get("results", {}).items()}
    return Replay(
        dict(params.get("inputResponses") or {}), state.get("answers", {}), results, state.get("suspended", {})
    )


def _saved(result: ToolResult) -> Json:
    return {**wire.encode_result(result), **({} if result.value is UNSET else {"value": result.value})}


def _restored(saved: Json) -> ToolResult:
    result = wire.decode_result(saved)
    result.value = saved.get("value", UNSET)
    return result
