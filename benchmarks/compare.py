"""Times mcpbridge beside its peers. They take turns, round after round; `make bench` installs them."""

import argparse
import os
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks import chart, load, openapi, setups
from benchmarks.programs import HERE, OURS, PROTOCOLS, PYTHON, STDIO, on_http, on_stdio
from tests.support.processes import CLI, run
from tests.support.wire import Wire

ASYNC = "stdio, async tool, calls/s"
BARE = "Bare stdio server, calls/s"
# For each kind of work: the peer, and the least (for rates) or most (for costs) that our figure may be of theirs.
TARGETS = {
    setups.GUARDED: {"no guards": 0.5},
    setups.GATEWAY: {"direct": 0.25, "FastMCP": 6},
    setups.HTTP_GATEWAY: {"FastMCP": 6},
    setups.START: {"SDK": 0.5},
    setups.FIRST_CALL: {"SDK": 1.15},
    setups.GATEWAY_START: {"FastMCP": 0.5},
    BARE: {"TypeScript SDK": 1},
    "Memory, MB": {"SDK": 1.15},
    ASYNC: {"SDK": 8},
    "stdio, sync tool, calls/s": {"SDK": 3.5},
    "stdio, one at a time, µs": {"SDK": 0.4},
    "Streamable HTTP, calls/s": {"SDK": 1.3, "FastMCP": 3},
    "MCPToolset, one sync call, µs": {"mcp-haystack": 0.9},
    "mcpbridge --help, ms": {"import mcp": 0.35},
    openapi.TIME: {"FastMCP": 0.2},
    openapi.MEMORY: {"FastMCP": 0.5},
    openapi.BYTES: {"FastMCP": 0.2},
}
CHARTED = (setups.GUARDED, setups.GATEWAY, setups.HTTP_GATEWAY, BARE)


def typescript():
    for modern, protocol, name, command in on_stdio("mcpbridge", "TypeScript SDK"):
        if not modern:
            with Wire(command) as wire:
                for _ in range(2):  # lets a JIT compiler warm up
                    load.calls_per_second(wire)
                yield BARE, protocol, name, load.calls_per_second(wire)


def memory():
    for modern, protocol, name, command in on_stdio("mcpbridge", "SDK"):
        with Wire(command, modern) as wire:
            wire.tools()
            load.latency_us(wire)
            load.calls_per_second(wire)
            yield "Memory, MB", protocol, name, psutil.Process(wire.process.pid).memory_info().rss / 2**20


def stdio():
    for modern, protocol, name, command in on_stdio():
        with Wire(command, modern) as wire:
            tools = wire.tools()
            wire.call("add", a=1, b=2)
            yield "stdio, one at a time, µs", protocol, name, load.latency_us(wire)
            load.calls_per_second(wire)  # lets a JIT compiler warm up
            yield ASYNC, protocol, name, load.calls_per_second(wire)
            if "add_sync" in tools:
                yield "stdio, sync tool, calls/s", protocol, name, load.calls_per_second(wire, "add_sync")


def http():
    for name in ("mcpbridge", "SDK", "FastMCP"):
        with on_http(STDIO[name]) as port:
            for modern, protocol in PROTOCOLS.items():
                load.http_calls_per_second(port, modern)
                yield "Streamable HTTP, calls/s", protocol, name, load.http_calls_per_second(port, modern)


def client():
    servers = {"2025": STDIO["TypeScript SDK"], "2026": OURS}
    for protocol, server in servers.items():
        for name, python, which in (
            ("mcpbridge", sys.executable, "ours"),
            ("mcp-haystack", PYTHON["haystack"], "haystack"),
        ):
            done = run(python, HERE / "client_call.py", which, *server)
            assert done.returncode == 0, done.stderr
            yield "MCPToolset, one sync call, µs", protocol, name, float(done.stdout)


def command_line():
    for name, command in (("mcpbridge", [*CLI, "--help"]), ("import mcp", [PYTHON["sdk"], "-c", "import mcp"])):
        started = time.perf_counter()
        assert run(*command).returncode == 0
        yield "mcpbridge --help, ms", "", name, (time.perf_counter() - started) * 1e3


def rows_of(figures):
    """Each row of the table: the cells that name it, and the rest."""
    for work, targets in TARGETS.items():
        for protocol, runs in figures.get(work, {}).items():
            medians = {name: statistics.median(values) for name, values in runs.items()}
            shown = {
                name: f"{medians[name]:,.0f} ±{(max(values) - min(values)) / 2 / medians[name]:.0%}"
                for name, values in runs.items()
            }
            ratios = []
            for peer, target in targets.items():
                ratio, is_rate = medians["mcpbridge"] / medians[peer], work.endswith("calls/s")
                missed = "" if (ratio >= target if is_rate else ratio <= target) else ", MISSED"
                ratios.append(f"{ratio:.2f} of {peer} ({'≥' if is_rate else '≤'} {target}{missed})")
            ours, peers = shown.pop("mcpbridge"), "; ".join(f"{name} {figure}" for name, figure in shown.items())
            yield f"| {work} | {protocol} |", f" {ours} | {peers} | {'; '.join(ratios)} |"


def rewrite(page, rows):
    lines = page.read_text("utf-8").splitlines()
    for name, rest in rows.items():
        found = [number for number, line in enumerate(lines) if line.startswith(name)]
        for number in found:
            lines[number] = name + rest
        if not found:
            print(f"{page} has no row {name}", file=sys.stderr)
    page.write_text("\n".join([*lines, ""]), "utf-8")


def main():
    as_run = (setups.guarded, setups.gateway, setups.http_gateway, setups.start, typescript)
    parts = {each.__name__: each for each in (*as_run, memory, stdio, http, client, command_line, openapi.openapi)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts), help="the rows to measure")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=load.SECONDS, help="how long each rate is measured for")
    parser.add_argument("--page", type=Path, help="replace the measured rows in this Markdown file")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    parser.add_argument("--descriptions", nargs="+", type=Path, default=[], help="more OpenAPI descriptions to load")
    options = parser.parse_args()
    load.SECONDS = options.seconds
    os.environ.update(FASTMCP_CHECK_FOR_UPDATES="off", FASTMCP_LOG_LEVEL="ERROR", HAYSTACK_TELEMETRY_ENABLED="False")
    figures = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for number in range(options.rounds):
        print(f"Round {number + 1} of {options.rounds}", file=sys.stderr)
        for part in options.only:
            for work, protocol, name, value in parts[part]():
                figures[work][protocol][name].append(value)
    rows = dict(rows_of(figures))
    print("| Work | Protocol | mcpbridge | Peers | Ratio (target) |\n|---|---|---|---|---|")
    print(*(name + rest for name, rest in rows.items()), sep="\n")
    if options.page:
        rewrite(options.page, rows)
    if "openapi" in options.only:
        openapi.report_loading(options.descriptions)
    if options.chart:
        rates = {work: figures[work]["2025"] for work in CHARTED if work in figures}
        options.chart.write_text(chart.bars(rates))


if __name__ == "__main__":
    main()
