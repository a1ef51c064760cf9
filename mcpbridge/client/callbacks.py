"""A program's own way to hear from a server, for calls whose caller offers none."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mcpbridge.core.adapters import is_control_flow
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError, describe
from mcpbridge.core.input_requests import Question
from mcpbridge.core.runtime.threads import call_either
from mcpbridge.invoker.answers import elicitation_result


@dataclass(frozen=True)
class Callbacks:
    """Each may be sync or async."""

    elicitation_callback: Callable[[Question], Any] | None = None
    """Returns an `Answer`, or just the form's data to accept."""
    sampling_callback: Callable[[Question], Any] | None = None
    """Returns the model's text, or MCP's whole result."""
    roots_callback: Callable[[], Any] | None = None
    """Returns folders, as paths or `file://` URIs."""
    progress_callback: Callable[[float, float | None, str | None], Any] | None = None
    log_callback: Callable[[str, Any], Any] | None = None
    """Takes a level and a message. Like `progress_callback` it runs on the connection's loop, so it must be quick."""

    @cached_property
    def capabilities(self) -> Json:
        given = {
            "elicitation": self.elicitation_callback,
            "sampling": self.sampling_callback,
            "roots": self.roots_callback,
        }
        offered: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
        return {name: offered[name] for name in given if given[name]}

    async def answer(self, question: Question) -> Json:
        if not question.fits(self.capabilities):
            raise question.refusal()
        callback = getattr(self, f"{question.capability}_callback")
        try:
            if question.capability == "roots":
                return {"roots": [_root(each) for each in await call_either(callback)]}
            reply = await call_either(callback, question)
            if question.capability == "elicitation":
                return elicitation_result(question, reply)
            return _sampled(reply)
        except Exception as error:
            if is_control_flow(error):
                raise
            raise ToolInvocationError(f"The {question.capability}_callback failed: {describe(error)}") from error


def _sampled(reply: Any) -> Json:
    if isinstance(reply, str):
        return {"role": "assistant", "content": {"type": "text", "text": reply}, "model": "unknown"}
    return dict(reply)


def _root(folder: Any) -> Json:
    if isinstance(folder, dict):
        return folder
    if str(folder).startswith("file://"):
        return {"uri": str(folder)}
    return {"uri": Path(folder).absolute().as_uri()}
