"""The programs that are compared."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.peers import NODE, NODE_MODULES, PEERS
from tests.support.processes import CLI, free_port, listener

HERE = Path(__file__).parent
SERVERS = HERE / "servers"
OURS = [*CLI, "serve", str(SERVERS / "ours.py")]
PYTHON = {name: PEERS / name / "bin" / "python" for name in ("sdk", "fastmcp", "haystack")}
STDIO = {
    "mcpbridge": OURS,
    "SDK": [PYTHON["sdk"], SERVERS / "python_peer.py", "sdk"],
    "FastMCP": [PYTHON["fastmcp"], SERVERS / "python_peer.py", "fastmcp"],
    "TypeScript SDK": [NODE, SERVERS / "typescript.mjs", NODE_MODULES],
    "bare loop": [sys.executable, SERVERS / "bare.py"],
}
PROTOCOLS = {False: "2025", True: "2026"}
GATEWAYS = {"mcpbridge": [*CLI, "serve"], "FastMCP": [PYTHON["fastmcp"], SERVERS / "fastmcp_gateway.py"]}


def on_stdio(*names):
    """Each of these servers, or each of all, with each protocol version that it speaks."""
    for modern, protocol in PROTOCOLS.items():
        for name in names or STDIO:
            if not (modern and name == "TypeScript SDK"):
                yield modern, protocol, name, STDIO[name]


@contextmanager
def on_http(command, **options):
    """Gives the port. Our command takes it as a flag, and a peer's as its last argument."""
    port = free_port()
    flags = ["--transport", "http", "--port"] if command[: len(CLI)] == CLI else []
    with listener([*command, *flags, port], port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options):
        yield port
