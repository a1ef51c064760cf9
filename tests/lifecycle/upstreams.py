"""The soak's lean server, one at a time."""

import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from mcpbridge import SSEServerInfo, StdioServerInfo, StreamableHttpServerInfo
from tests.support.processes import ROOT, eventually, free_port, listening

KINDS = ["stdio legacy", "stdio modern", "http legacy", "http modern", "sse legacy"]


def over(*kinds):
    """Run a test on these kinds of `upstream` only."""
    return pytest.mark.parametrize("upstream", kinds, indirect=True)


class Upstream:
    def __init__(self, kind, folder):
        self._transport, era = kind.split()
        self._ledger = folder / "ledger"
        self._ledger.touch()
        self._arguments = ["-S", str(ROOT / "tests/soak/upstream.py"), "lean", self._transport, era, str(self._ledger)]
        self.listener = None
        if self._transport == "stdio":
            self.endpoint = StdioServerInfo(sys.executable, self._arguments)
        else:
            self._port = free_port()
            self._sockets = folder / "sockets"
            self._sockets.mkdir()
            info = SSEServerInfo if self._transport == "sse" else StreamableHttpServerInfo
            self.endpoint = info(f"http://127.0.0.1:{self._port}/mcp")
            self.start()

    def start(self):
        command = [sys.executable, *self._arguments, "--port", str(self._port), "--sockets", self._sockets]
        self.listener = subprocess.Popen(command, stdin=subprocess.PIPE)
        assert eventually(lambda: listening(self._port), 30)

    def ran(self):
        return self._ledger.read_text().splitlines()

    def runs(self, token):
        return eventually(lambda: token in self.ran(), 30)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):  # it is ending
                if str(self._ledger) in process.cmdline():
                    found.append(process)
        return found

    def connections(self):
        """What clients still hold of it: processes on stdio, and otherwise sockets."""
        if self.listener is None:
            return self.processes()
        return list(self._sockets.iterdir())  # the server's own record, since Wine cannot list a process's sockets

    def freeze(self):
        self._to_each(psutil.Process.suspend)

    def thaw(self):
        self._to_each(psutil.Process.resume)

    def _to_each(self, action):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                action(process)

    def end(self):
        self._to_each(psutil.Process.kill)
        if self.listener is not None:
            self.listener.communicate()
