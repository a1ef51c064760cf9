"""A real HTTP server on a thread of the test's own process, which saves the second that importing the SDK takes."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from mcpbridge import ToolServer


@contextmanager
def serving(tools, *, http=None, **options):
    """Serve tools, or a ToolServer, and give the base URL: add /mcp, /sse or /health. `http` goes to `run_async`."""
    server = tools if hasattr(tools, "run_async") else ToolServer(tools, **options)
    url = Future()

    def run():
        try:
            asyncio.run(server.run_async("http", **{"port": 0, **(http or {})}, on_listening=url.set_result))
        except Exception as error:
            if url.done():
                raise
            url.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield url.result(30).removesuffix("/mcp")
    finally:
        server.stop()
        thread.join(20)
        assert not thread.is_alive()
