"""A request's span, and the trace context that goes to the server in `_meta`."""

from collections.abc import Awaitable, Callable

from mcp import MCPError
from opentelemetry import propagate, trace

from mcpbridge.core.content import Json
from mcpbridge.core.errors import describe
from mcpbridge.protocol.tracing import TracerWatch

_tracer = trace.get_tracer("mcpbridge")


def is_traced(tracer: TracerWatch) -> bool:
    """Whether spans are recorded, or there is a trace to carry on."""
    if tracer.is_on():
        return True
    span = trace.get_current_span()
    return span is not trace.INVALID_SPAN and span.get_span_context().is_valid


async def send_traced(method: str, params: Json, send: Callable[[Json], Awaitable[Json]]) -> Json:
    """Run `send` in a span, which takes the place of a caller's `traceparent` as the server's parent."""
    meta = dict(params.get("_meta", {}))
    parent = None
    if not trace.get_current_span().get_span_context().is_valid:
        parent = propagate.extract({key: value for key, value in meta.items() if isinstance(value, str)})
    name = f"MCP send {method} {params.get('name', '')}".strip()
    attributes = {"mcp.method.name": method}
    # An exception's causes may hold a secret, so only its masked text is recorded.
    with _tracer.start_as_current_span(
        name, parent, trace.SpanKind.CLIENT, attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        propagate.inject(meta)
        try:
            result = await send({**params, "_meta": meta} if meta else params)
        except Exception as error:
            if isinstance(error, MCPError):
                span.set_attributes({"error.type": str(error.code), "rpc.response.status_code": str(error.code)})
            span.set_status(trace.StatusCode.ERROR, describe(error))
            raise
        if result.get("isError") is True:
            span.set_attribute("error.type", "tool_error")
            span.set_status(trace.StatusCode.ERROR)
        return result
