"""Whether the program records OpenTelemetry spans."""

from time import monotonic

from opentelemetry import trace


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
