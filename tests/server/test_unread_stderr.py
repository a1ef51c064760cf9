"""A host that does not read a server's stderr stops no call, and loses nothing without being told."""

import json
import os
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.processes import CLI, PATIENCE
from tests.support.wire import Wire, failed, text

pytestmark = [pytest.mark.slow, pytest.mark.portable]
TOOLS = """
    import logging, os, sys
    from mcpbridge import Audit, ToolServer, tool

    logging.basicConfig(format="%(message)s")

    @tool
    def flood(lines: int) -> str:
        for number in range(0, lines, 2):
            print(f"line {number} " + "x" * 1000)
            logging.warning("line %d %s", number + 1, "x" * 1000)
        return "flooded"

    @tool
    def echo(text: str) -> str:
        return text

    @tool
    def guarded() -> str:
        return "ran"

    @tool
    def loaded() -> list[str]:
        return list(sys.modules)

    @tool
    def die() -> str:
        print("last words")
        os._exit(1)

    audits = [Audit(arguments=True, tools="echo"), Audit(required=True, tools="guarded")]
    server = ToolServer([flood, echo, guarded, loaded, die], middlewares=audits)
    if __name__ == "__main__":
        server.run()
"""


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "noisy.py").write_text(textwrap.dedent(TOOLS))
    return path


@contextmanager
def unread(*command, unbuffered=""):
    """A server, and the end of its stderr that nobody has read."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as stderr:
        with os.fdopen(writing, "wb") as given:
            wire = Wire(command, stderr=given, env={**os.environ, "PYTHONUNBUFFERED": unbuffered})
        with wire:
            yield wire, stderr


def to_the_end(wire, stderr):
    with ThreadPoolExecutor() as pool:
        read = pool.submit(stderr.read)
        wire.process.stdin.close()
        return read.result().decode().splitlines()


def test_each_line_and_record_arrives_or_is_counted_and_the_last_ones_arrive(script):
    with unread(*CLI, "serve", script) as (wire, stderr):
        assert text(wire.call("flood", lines=6000)) == "flooded"
        for _ in range(50):
            assert not failed(wire.call("echo", text="y" * 100_000))
        assert "which is not being read" in text(wire.call("guarded"))
        assert "prometheus_client" not in wire.call("loaded")["result"]["structuredContent"]["result"]
        lines = to_the_end(wire, stderr)
    numbers = [int(found[1]) for line in lines if (found := re.search(r"line (\d+) x{1000}$", line))]
    (dropped,) = [int(found[1]) for line in lines if (found := re.search(r"^\S+ WARNING .* dropped (\d+) lines", line))]
    assert (len(numbers) + dropped, numbers[-1]) == (6000, 5999)
    assert numbers == sorted(numbers)
    records = [json.loads(line) for line in lines if line.startswith("{")]
    assert [each["outcome"] for each in records].count("lost") == 1
    assert sum(each.get("count", 1) for each in records) == 51
    assert records[-1]["outcome"] == "refused"


def test_a_server_in_python_goes_on_and_ends_though_nobody_ever_reads(script):
    with unread(sys.executable, script, unbuffered="1") as (wire, _):
        assert text(wire.call("guarded")) == "ran"
        assert text(wire.call("flood", lines=500)) == "flooded"
        wire.process.stdin.close()
        assert wire.process.wait(20 * PATIENCE) == 0


def test_a_host_that_has_closed_stderr_stops_no_call(script):
    with unread(*CLI, "serve", script) as (wire, stderr):
        stderr.close()
        assert text(wire.call("flood", lines=10)) == "flooded"
        assert text(wire.call("echo", text="a")) == "a"
        assert failed(wire.call("guarded"))


@pytest.mark.posix
def test_what_is_printed_just_before_a_crash_arrives(script):
    with unread(*CLI, "serve", script) as (wire, stderr):
        wire.send("tools/call", name="die", arguments={})
        assert stderr.read().endswith(b"last words\n")


def test_a_failure_to_start_is_json_too():
    done = subprocess.run([*CLI, "serve", "absent.py", "--log-format", "json"], input=b"", capture_output=True)
    assert json.loads(done.stderr)["level"] == "critical"
