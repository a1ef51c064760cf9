"""The standard library's HTTP server on a thread, for stand-ins that use none of our code."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


class LoopbackServer(ThreadingHTTPServer):
    """Has a free port at once, and answers inside its `with` block. A handler finds it as `self.server`."""

    request_queue_size = 256

    def __init__(self, handler, path=""):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}{path}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # a client may hang up
            super().handle_error(request, address)
