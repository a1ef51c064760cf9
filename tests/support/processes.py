"""Real processes and ports, with bounded waits."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
CLI = [sys.executable, "-m", "mcpbridge"]
PATIENCE = 4 if sys.platform == "win32" else 1
"""What to multiply a deadline by: under Wine, starting a process takes seconds."""


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds * PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cli(*arguments, env=None, **options):
    """Run `mcpbridge ...` to its end. `env` adds to the environment."""
    return run(*CLI, *arguments, env=env, **options)


def run(*command, env=None, **options):
    environment = {**os.environ, **(env or {})}
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        encoding="utf-8",
        timeout=80 * PATIENCE,
        env=environment,
        **options,
    )


@contextmanager
def listener(command, port, *, env=None, **options):
    """A process that listens on `port` for as long as the block lasts."""
    with subprocess.Popen(list(map(str, command)), env={**os.environ, **(env or {})}, **options) as process:
        try:
            assert eventually(lambda: listening(port) or process.poll() is not None, 60)
            assert process.poll() is None, f"{command} exited with {process.returncode}"
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
