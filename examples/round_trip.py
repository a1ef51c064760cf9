"""Serve servers/docs.py in another process, call it, save the toolset, restore it and call again."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten

from mcpbridge import MCPToolset, SSEServerInfo, StdioServerInfo

ROOT = Path(__file__).resolve().parents[1]
SERVE = ["-m", "mcpbridge", "serve", "servers/docs.py"]
QUERY = "pipeline steps overlap"


def show(label: str, text: object) -> None:
    print(f"  {label:<10} {shorten(str(text), 150, placeholder=' ...')}", flush=True)


def round_trip(endpoint: StdioServerInfo | SSEServerInfo) -> None:
    with MCPToolset(endpoint) as docs:
        show("tools", ", ".join(tool.name for tool in docs))
        best = docs["search"].invoke(query=QUERY, limit=1)["passages"][0]
        show("search", f"{QUERY!r} is in {best['path']}, under {best['heading']!r}")
        text = docs["read_file"].invoke(path=best["path"])
        show("read_file", f"{len(text.splitlines())} lines, from {text.splitlines()[0]!r}")
        quoted = docs["quote"].invoke(query=QUERY, limit=1)
        show("quote", quoted["quotes"])
        saved = json.dumps(docs.to_dict())
    show("saved", f"{len(saved)} bytes of JSON, with the endpoint and no tool")

    with MCPToolset.from_dict(json.loads(saved)) as restored:
        again = restored["quote"].invoke(query=QUERY, limit=1)
    if again != quoted:
        sys.exit(f"The restored toolset answered differently: {again}")
    show("restored", f"the same quote again, from {again['sources'][0]}")


@contextmanager
def sse_server() -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    command = [sys.executable, *SERVE, "--transport", "sse", "--port", str(address[1])]
    environment = {**os.environ, "DOCS_DIR": str(ROOT / "docs")}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            deadline = time.monotonic() + 60
            while not is_listening(address):
                if server.poll() is not None or time.monotonic() > deadline:
                    server.kill()
                    sys.exit(f"The SSE server did not start.\n{server.communicate()[1]}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{address[1]}/sse"
        finally:
            server.terminate()


def is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


if __name__ == "__main__":
    print("Over stdio")
    round_trip(StdioServerInfo(sys.executable, SERVE, cwd=str(ROOT)))
    print("Over SSE")
    with sse_server() as url:
        round_trip(SSEServerInfo(url))
