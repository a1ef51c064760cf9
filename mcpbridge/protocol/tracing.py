"""Whether the program records OpenTelemetry spans, and carrying on a caller's trace where it does not."""

from collections.abc import Awaitable
from time import monotonic
from typing import TypeVar

from opentelemetry import propagate, trace

from mcpbridge.core.content import Json

T = TypeVar("T")


class TracerWatch:
    """Asking costs a twentieth of a call, so a server takes no for an answer for `seconds` at a time."""

    def __init__(self, seconds: float = 1.0) -> None:
        self._seconds, self._off_until = seconds, 0.0

    def is_on(self) -> bool:
        now = monotonic()
        if now < self._off_until:
            return False
        if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return True
        self._off_until = now + self._seconds
        return False


async def in_callers_trace(meta: Json, work: Awaitable[T]) -> T:
    """Run `work` in the trace that a request's `_meta` names, so that the requests which it makes name it too."""
    carrier = {key: value for key, value in meta.items() if isinstance(value, str)}
    span = trace.get_current_span(propagate.extract(carrier))
    if not span.get_span_context().is_valid:
        return await work
    with trace.use_span(span):
        return await work
