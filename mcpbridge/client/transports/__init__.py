"""The ways to reach a server: a child process, Streamable HTTP and SSE."""
