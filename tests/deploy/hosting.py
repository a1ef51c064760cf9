"""Any ASGI app under plain uvicorn, as a user's own program would run it."""

import threading
from contextlib import contextmanager

import uvicorn

from mcpbridge.server.http.listener import bind
from tests.support.processes import eventually


@contextmanager
def hosted(app, port=0):
    with bind("127.0.0.1", port) as socket:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[socket]], daemon=True)
        thread.start()
        try:
            assert eventually(lambda: server.started)
            yield f"http://127.0.0.1:{socket.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)
