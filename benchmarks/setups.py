"""The set-ups that people run: a guarded server, a gateway, and a server that a client starts."""

import json
import os
import secrets
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks import load
from benchmarks.programs import GATEWAYS, OURS, PROTOCOLS, SERVERS, on_http, on_stdio
from tests.support.peers import entry
from tests.support.processes import CLI
from tests.support.wire import Wire, post, text

GUARDED = "Guarded server over HTTP, calls/s"
GATEWAY = "Gateway on stdio, calls/s"
HTTP_GATEWAY = "Gateway over HTTP, calls/s"
START = "Start to first listing, ms"
FIRST_CALL = "Start to first call, ms"
GATEWAY_START = "Gateway: start to first listing, ms"
_ONE_SERVER = {"mcpServers": {"up": entry(OURS)}}


@contextmanager
def _config(content):
    """A config file, in a folder that also takes the gateway's remembered listings."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, MCPBRIDGE_CACHE_DIR=folder):
        path = Path(folder, "config.json")
        path.write_text(json.dumps(content))
        yield path


def _adding(listed):
    """The name of the tool that adds. On a busy machine a gateway's first listing may come before its server is up."""
    deadline = time.monotonic() + 60
    while not (names := [name for name in listed() if name.endswith("add")]):
        assert time.monotonic() < deadline, "the tool was never listed"
        time.sleep(0.02)
    return names[0]


def _over_http(work, name, port, **options):
    for modern, protocol in PROTOCOLS.items():
        load.http_calls_per_second(port, modern, **options)
        yield work, protocol, name, load.http_calls_per_second(port, modern, **options)


def guarded():
    token = secrets.token_urlsafe()
    guards = {
        "local": [str(SERVERS / "with_context.py")],
        "auth": {"tokens": [{"env": "BENCH_TOKEN"}]},
        "middleware": [
            {"audit": {"path": "audit.jsonl"}},
            {"rate_limit": {"calls": 10**7}},
            {"timeout": {"seconds": 30}},
        ],
    }
    with _config(guards) as config:
        with on_http([*CLI, "serve", config], env={"BENCH_TOKEN": token}) as port:
            assert post(f"http://127.0.0.1:{port}/mcp", "tools/list").status_code == 401
            yield from _over_http(GUARDED, "mcpbridge", port, token=token)
        assert config.with_name("audit.jsonl").read_bytes().count(b'"add"') >= load.IN_FLIGHT
    with on_http(OURS) as port:
        yield from _over_http(GUARDED, "no guards", port)


def gateway():
    with _config(_ONE_SERVER) as config:
        commands = {**{name: [*command, config] for name, command in GATEWAYS.items()}, "direct": OURS}
        for modern, protocol in PROTOCOLS.items():
            for name, command in commands.items():
                with Wire(command, modern) as wire:
                    add = _adding(wire.tools)
                    wire.call(add, a=1, b=2)
                    load.latency_us(wire, add)
                    yield GATEWAY, protocol, name, load.calls_per_second(wire, add)


def http_gateway():
    with _config(_ONE_SERVER) as config:
        for name, command in GATEWAYS.items():
            with on_http([*command, config]) as port:
                yield from _over_http(HTTP_GATEWAY, name, port, tool=_adding(partial(_listed_at, port)))


def _listed_at(port):
    body = post(f"http://127.0.0.1:{port}/mcp", "tools/list").text
    return [tool["name"] for tool in json.loads(body[body.index("{") : body.rindex("}") + 1])["result"]["tools"]]


def _start_ms(command, modern):
    """To the first listing, and to the answer to a call that follows it at once."""
    started = time.perf_counter()
    with Wire(command, modern) as wire:
        add, listed = _adding(wire.tools), time.perf_counter()
        assert text(wire.call(add, a=1, b=2)) == "3"
        return (listed - started) * 1e3, (time.perf_counter() - started) * 1e3


def start():
    for modern, protocol, name, command in on_stdio("mcpbridge", "SDK", "FastMCP", "TypeScript SDK"):
        listing, call = _start_ms(command, modern)
        yield START, protocol, name, listing
        yield FIRST_CALL, protocol, name, call
    with _config(_ONE_SERVER) as config:
        for name, program in (("nothing remembered", "mcpbridge"), ("mcpbridge", "mcpbridge"), ("FastMCP", "FastMCP")):
            yield GATEWAY_START, "2025", name, _start_ms([*GATEWAYS[program], config], False)[0]
