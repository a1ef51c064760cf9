"""Serving over Streamable HTTP and SSE."""
