"""Reading calls and their arguments, in the forms that programs and models give them."""

from collections.abc import Iterable, Mapping
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolArgumentError
from mcpbridge.core.schema.validation import decode_json
from mcpbridge.invoker.messages import Message, ToolCall
from mcpbridge.tools.outputs import json_text

Calls = Message | Iterable[ToolCall]


def calls_of(calls: Calls) -> list[ToolCall]:
    if isinstance(calls, Message):
        if calls.role != "assistant":
            raise ValueError(f"Only an assistant's message holds tool calls; this one's role is {calls.role!r}.")
        calls = calls.tool_calls or ()
    listed = list(calls) if isinstance(calls, Iterable) else None
    if listed is None or not all(isinstance(call, ToolCall) for call in listed):
        raise TypeError(
            "Expected an assistant Message or a list of ToolCall. For a model API's reply, use its adapter's `calls`."
        )
    return listed


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json_text(arguments or {})


def decode_arguments(name: str, arguments: Any) -> Json:
    if isinstance(arguments, str):
        try:
            arguments = decode_json(arguments) if arguments.strip() else {}
        except ValueError as error:
            raise ToolArgumentError(
                f"The arguments for {name!r} are not valid JSON ({error}). Send the call again with one whole object."
            ) from None
    if arguments is not None and not isinstance(arguments, Mapping):
        raise ToolArgumentError(f"The arguments for {name!r} must be a JSON object of named values.")
    return dict(arguments or {})
