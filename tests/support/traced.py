"""Calls through a gateway under an in-memory exporter, and prints each call's chain of spans, outermost first.

With the argument `upstream` it is the stdio server behind that gateway, and hands its spans over through a tool.
"""

import itertools
import json
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mcpbridge import MCPToolset, SSEServerInfo, StdioServerInfo, StreamableHttpServerInfo, ToolServer, tool
from tests.support.processes import ROOT
from tests.support.serving import serving

exporter = InMemorySpanExporter()
tracer = trace.get_tracer("test")


@tool
def work() -> str:
    with tracer.start_as_current_span("inside the tool") as span:
        return str(span.get_span_context().span_id)


@tool
def spans() -> str:
    finished = exporter.get_finished_spans()
    return json.dumps({span.context.span_id: [span.name, span.parent and span.parent.span_id] for span in finished})


def chain(span_id, known):
    name, parent = known[str(span_id)]
    return [*chain(parent, known), name] if parent else [name]


def main():
    over_stdio = StdioServerInfo(sys.executable, ["-m", "tests.support.traced", "upstream"], cwd=str(ROOT))
    calls = []
    with serving([work]) as base:
        upstreams = [
            MCPToolset(over_stdio, prefix="stdio_"),
            MCPToolset(StreamableHttpServerInfo(f"{base}/mcp"), prefix="http_"),
            MCPToolset(StreamableHttpServerInfo(f"{base}/mcp"), prefix="legacy_", protocol="legacy"),
            MCPToolset(SSEServerInfo(f"{base}/sse"), prefix="sse_"),
            # Through one more gateway, which has no tracer provider and so adds no span.
            MCPToolset(
                StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", f"{base}/mcp"]), prefix="untraced_"
            ),
        ]
        with serving(upstreams) as gateway:
            endpoints = StreamableHttpServerInfo(f"{gateway}/mcp"), SSEServerInfo(f"{gateway}/sse")
            for endpoint, era in itertools.product(endpoints, ("auto", "legacy")):
                with MCPToolset(endpoint, include=["*work"], protocol=era) as tools:
                    for name in [each.name for each in tools] * 2:  # twice, for the fast path
                        with tracer.start_as_current_span("caller"):
                            calls.append((name, tools[name].invoke()))
            known = json.loads(upstreams[0]["stdio_spans"].invoke())
    known |= json.loads(spans.invoke())
    print(json.dumps([(name, chain(span_id, known)) for name, span_id in calls]))


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    ToolServer([work, spans]).run() if sys.argv[1:] else main()
