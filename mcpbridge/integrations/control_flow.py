"""The exceptions by which Pydantic AI, the OpenAI Agents SDK and ADK steer a run.

They pass through us only to the framework that made the call. Anywhere else, such as in a served tool that runs an
agent of its own, nobody would know what they mean, so they are failures. No framework is imported here, since a
program may use any version of one without using our adapter for it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from mcpbridge.core.adapters import Adapter

T = TypeVar("T")


class _FrameworkCall(NamedTuple):
    context: object
    control_flow: tuple[type[BaseException], ...]


_current = ContextVar("framework_call", default=_FrameworkCall(None, ()))  # noqa: B039 - it is immutable


@contextmanager
def called_by(context: object, control_flow: tuple[type[BaseException], ...]) -> Iterator[None]:
    """Around a call that a framework makes, with its own context for that call."""
    token = _current.set(_FrameworkCall(context, control_flow))
    try:
        yield
    finally:
        _current.reset(token)


def framework_context(cls: type[T], adapter: str) -> T:
    context: Any = _current.get().context
    if not isinstance(context, cls):
        raise LookupError(f"There is a {cls.__name__} only inside a call that came through {adapter}.")
    return context


class ControlFlowAdapter(Adapter):
    def is_control_flow(self, error: BaseException) -> bool:
        return isinstance(error, _current.get().control_flow)


ADAPTER = ControlFlowAdapter()
