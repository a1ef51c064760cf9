"""`/metrics`, for Prometheus. It is imported at the first scrape."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.responses import Response

from mcpbridge.core.content import Json
from mcpbridge.core.redaction import redact
from mcpbridge.core.runtime.output.backlog import dropped_lines
from mcpbridge.core.runtime.restarts import restarts
from mcpbridge.core.text import well_formed
from mcpbridge.core.version import __version__
from mcpbridge.invoker.recording.meter import BUCKETS, CallMeter
from mcpbridge.server.monitoring.strangers import Strangers
from mcpbridge.server.service import Service

_BOUNDS = [*map(str, BUCKETS), "+Inf"]


class Metrics(Collector):
    """One scrape.

    Args:
        upstreams: Their health, by name.
    """

    def __init__(self, service: Service, strangers: Strangers, upstreams: Mapping[str, Json], sessions: int) -> None:
        self._service, self._strangers, self._upstreams, self._sessions = service, strangers, upstreams, sessions
        self._meter = service.invoker.meter or CallMeter()

    def response(self, accept: str) -> Response:
        registry = CollectorRegistry()  # not the library's own, which belongs to the program
        registry.register(self)
        ProcessCollector(registry=registry)
        encode, content_type = choose_encoder(accept)
        return Response(encode(registry), headers={"Content-Type": content_type, "Cache-Control": "no-store"})

    def collect(self) -> Iterable[Metric]:
        yield from self._of_calls()
        yield from self._of_upstreams()
        yield GaugeMetricFamily("mcpbridge_calls_in_flight", "Requests that wait for a tool.", self._service.in_flight)
        yield GaugeMetricFamily(
            "mcpbridge_tasks_running", "Tasks that run in this process.", self._service.tasks.running
        )
        yield GaugeMetricFamily("mcpbridge_sessions", "Open HTTP sessions and SSE streams.", self._sessions)
        refused = CounterMetricFamily(
            "mcpbridge_requests_refused", "Requests turned away for their token, host or origin.", labels=["cause"]
        )
        for cause, count in self._strangers.counts.items():
            refused.add_metric([cause], count)
        yield refused
        yield CounterMetricFamily(
            "mcpbridge_log_lines_dropped", "Lines dropped because nobody read them.", dropped_lines["log"]
        )
        yield CounterMetricFamily(
            "mcpbridge_audit_records_lost", "Audit records that could not be written.", dropped_lines["audit"]
        )
        build = GaugeMetricFamily("mcpbridge_build_info", "The version of mcpbridge.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build

    def _of_calls(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "mcpbridge_calls", "Tool calls that have ended.", labels=["tool", "upstream", "outcome"]
        )
        durations = HistogramMetricFamily(
            "mcpbridge_call_duration_seconds",
            "Time taken, with the middleware.",
            labels=["tool", "upstream"],
        )
        for names, series in self._meter.series.copy().items():
            labels = list(map(_label, names))
            for outcome, count in series.outcomes.copy().items():
                calls.add_metric([*labels, outcome], count)
            if any(series.buckets):
                durations.add_metric(
                    labels, list(zip(_BOUNDS, accumulate(series.buckets), strict=True)), series.seconds
                )
        yield from (calls, durations)

    def _of_upstreams(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("mcpbridge_upstream_up", "Whether /health finds it in order.", labels=["upstream"])
        restarted = CounterMetricFamily(
            "mcpbridge_upstream_restarts",
            "Restarts and reconnections after a loss.",
            labels=["upstream"],
        )
        for name, report in self._upstreams.items():
            up.add_metric([_label(name)], bool(report["ok"]))
            restarted.add_metric([_label(name)], restarts[name])
        yield from (up, restarted)


def _label(name: str) -> str:
    return well_formed(redact(name, guesses=False))
