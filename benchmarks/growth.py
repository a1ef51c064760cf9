"""Time and memory at a usual size and at ten times that. Every answer is checked."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks import load
from benchmarks.programs import OURS, SERVERS, STDIO
from tests.support.peers import entry
from tests.support.processes import CLI
from tests.support.wire import Wire, text

MANY = [*CLI, "serve", str(SERVERS / "many.py")]


def milliseconds(work):
    started = time.perf_counter()
    result = work()
    return (time.perf_counter() - started) * 1e3, result


def megabytes(wire):
    return psutil.Process(wire.process.pid).memory_info().rss / 2**20


def peak_megabytes(wire):
    status = Path(f"/proc/{wire.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def gateway(servers):
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "config.json")).write_text(json.dumps({"mcpServers": servers}))
        with Wire([*CLI, "serve", config]) as wire:
            yield wire


def tools(count):
    environment, started = {**os.environ, "TOOLS": str(count)}, time.perf_counter()
    with Wire(MANY, env=environment) as wire:
        assert len(wire.tools()) == count
        yield "start to first listing, ms", (time.perf_counter() - started) * 1e3
        yield "listing, ms", statistics.median(milliseconds(wire.tools)[0] for _ in range(5))
        wire.call("add", a=1, b=1)  # waits for the SDK to load
        yield "one call, µs", load.latency_us(wire)
        yield "memory, MB", megabytes(wire)
    with gateway({"up": {**entry(MANY), "env": {"TOOLS": str(count)}}}) as wire:
        wire.call("up__add", a=1, b=1)  # waits for the upstream to start
        yield "one call through a gateway, µs", load.latency_us(wire, "up__add")
    with Wire([*MANY, "--search"], env=environment) as wire:
        wire.call("unknown")  # waits for the SDK to load
        times = []
        for number in range(20):
            taken, reply = milliseconds(lambda: wire.call("search_tools", query=f"topic{number}", limit=1))  # noqa: B023
            assert f"look_up_{number}" in text(reply), reply
            times.append(taken)
        yield "first search, ms", times[0]
        yield "later searches, µs", statistics.median(times[1:]) * 1e3


def result_megabytes(size):
    def measure(wire, name, way):
        wire.call(name, size=1)
        before, times = peak_megabytes(wire), []
        for _ in range(5):
            taken, reply = milliseconds(lambda: wire.call(name, size=size * 2**20))
            assert len(text(reply)) == size * 2**20
            times.append(taken)
        yield f"one call{way}, ms", statistics.median(times)
        yield f"added peak memory{way}, MB", peak_megabytes(wire) - before

    with Wire(MANY, env={**os.environ, "TOOLS": "2"}) as wire:
        yield from measure(wire, "fill", "")
    with gateway({"up": {**entry(MANY), "env": {"TOOLS": "2"}}}) as wire:
        yield from measure(wire, "up__fill", " through a gateway")


def upstreams(count):
    """The upstreams are the bare loop, so that their own start does not hide the gateway's."""
    started = time.perf_counter()
    with gateway({f"up{number}": entry(list(map(str, STDIO["bare loop"]))) for number in range(count)}) as wire:
        assert len(wire.tools()) == count
        yield "start to first listing, ms", (time.perf_counter() - started) * 1e3
        yield "one call, µs", load.latency_us(wire, "up0__add")
        yield "the gateway's memory, MB", megabytes(wire)


def calls_in_flight(count):
    with Wire(OURS) as wire:
        load.latency_us(wire)
        for kind, name in (("async", "add"), ("sync", "add_sync")):
            yield f"{kind} tool, µs per call", 1e6 / load.calls_per_second(wire, name, count)
        yield "peak memory, MB", peak_megabytes(wire)
    with gateway({"up": entry(OURS)}) as wire:
        wire.call("up__add", a=1, b=1)
        yield "through a gateway, µs per call", 1e6 / load.calls_per_second(wire, "up__add", count)


USUAL = {tools: 200, result_megabytes: 1, upstreams: 5, calls_in_flight: 32}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    figures = defaultdict(lambda: defaultdict(list))
    for number in range(rounds := parser.parse_args().rounds):
        print(f"Round {number + 1} of {rounds}", file=sys.stderr)
        for measure, usual in USUAL.items():
            for size in (usual, usual * 10):
                for what, value in measure(size):
                    figures[f"{measure.__name__.replace('_', ' ')}: {usual}, {usual * 10}", what][size].append(value)
    print("| Size | Measure | Usual | Ten times | Ratio |\n|---|---|---|---|---|")
    for (sizes, what), runs in figures.items():
        usual, tenfold = map(statistics.median, runs.values())
        print(f"| {sizes.capitalize()} | {what} | {usual:,.1f} | {tenfold:,.1f} | {tenfold / usual:.1f} |")


if __name__ == "__main__":
    main()
