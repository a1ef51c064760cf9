"""Starting the server that misbehaves on request, and reading what it logged. It starts in milliseconds."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from mcpbridge import StdioServerInfo
from tests.support.processes import alive, eventually, listening

ROGUE = str(Path(__file__).with_name("rogue_server.py"))


class Rogue:
    def __init__(self, folder):
        self.log = folder / "rogue.log"
        self.log.touch()
        self._listeners = []

    def entry(self, *flags):
        """As a config file has it."""
        return {"command": sys.executable, "args": [ROGUE, "--log", str(self.log), *map(str, flags)]}

    def endpoint(self, *flags, **options):
        return StdioServerInfo(**self.entry(*flags), **options)

    def http(self, port, *flags):
        self._listeners.append(subprocess.Popen([sys.executable, *self.entry("--http", port, *flags)["args"]]))
        assert eventually(lambda: listening(port))
        return self._listeners[-1]

    def events(self, kind):
        """What follows `start`, `child`, `call` or `cancel` in each such line."""
        return [line.split(" ", 1)[1] for line in self.log.read_text().splitlines() if line.startswith(kind)]

    def running(self):
        return [int(pid) for pid in self.events("start") + self.events("child") if alive(pid)]

    def end_all(self):
        for pid in self.running():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
        for process in self._listeners:
            process.wait()
