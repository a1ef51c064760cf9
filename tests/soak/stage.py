"""The soak's processes: gateways on one config, their upstreams, and what is done to them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.soak.links import LONGEST_LINE
from tests.support.processes import CLI, alive, listening

HERE = Path(__file__).parent
SICK_TIMEOUT, CONNECTION_TIMEOUT, HEALTHY_TIMEOUT = 2, 10, 30
FAULTS = ("kill", "freeze", "cut answer", "cut request")


@dataclass(frozen=True)
class Upstream:
    name: str
    transport: str
    era: str
    share: float
    """Its weight among the calls."""

    @property
    def healthy(self):
        return not self.name.startswith("sick")


_KINDS = [("stdio", "legacy"), ("stdio", "modern"), ("http", "legacy"), ("http", "modern"), ("sse", "legacy")]
STEADY = [Upstream(f"steady_{way}_{era}", way, era, 10 if way == "stdio" else 1) for way, era in _KINDS]
SICK = [Upstream(f"sick_{way}_{era}", way, era, 2 if way == "stdio" else 1) for way, era in _KINDS]
EDITED = Upstream("edited", "stdio", "legacy", 4)
"""Each reload replaces it, which must cost no call."""
INTERVIEWER = Upstream("interviewer", "stdio", "legacy", 1)
"""Its questions name no call, so the gateway has to work out whose they are."""
LOCAL = Upstream("local", "none", "modern", 6)
UPSTREAMS = [*STEADY, *SICK, EDITED, INTERVIEWER, LOCAL]


class Stage:
    def __init__(self, folder, book, plants):
        self.folder, self._book, self._plants = folder, book, plants
        self.ledger, self._config = folder / "ledger", folder / "gateway.json"
        self.gateways, self._listeners = {}, {}
        remote = [each.name for each in UPSTREAMS if each.transport in ("http", "sse")]
        self._ports = dict(zip([*remote, "gateway"], unused_ports(), strict=False))
        self.port = self._ports["gateway"]
        self._edits = 0
        self._busy = {each: asyncio.Lock() for each in [*SICK, EDITED]}
        self._seen = set()

    async def start(self, stdio_gateways):
        self._write_config()
        for upstream in UPSTREAMS:
            if upstream.name in self._ports:
                await self._listen(upstream)
        await self._serve("http", "--transport", "http", "--port", str(self.port))
        for name in stdio_gateways:
            await self._serve(name)
        await until(lambda: listening(self.port))

    async def _serve(self, name, *flags):
        with (self.folder / f"{name}.log").open("w") as log:
            self.gateways[name] = await asyncio.create_subprocess_exec(
                *(*CLI, "serve", str(self._config), "--watch", *flags),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                limit=LONGEST_LINE // 4,
                env={**os.environ, "SOAK_LEDGER": str(self.ledger), "PYTHONWARNINGS": "default::ResourceWarning"},
            )

    def _arguments(self, upstream):
        script = ["-S", str(HERE / "upstream.py"), upstream.name, upstream.transport, upstream.era, str(self.ledger)]
        return script + ["--cross"] * ("crossed" in self._plants and upstream is STEADY[1])

    async def _listen(self, upstream):
        port = self._ports[upstream.name]
        self._listeners[upstream] = await asyncio.create_subprocess_exec(
            sys.executable, *self._arguments(upstream), "--port", str(port), stdin=subprocess.PIPE
        )
        await until(lambda: listening(port))

    def _entry(self, upstream):
        if upstream.transport == "stdio":
            entry = {"command": sys.executable, "args": self._arguments(upstream)}
        else:
            entry = {"type": upstream.transport, "url": f"http://127.0.0.1:{self._ports[upstream.name]}/mcp"}
        if upstream.healthy:
            return {**entry, "connection_timeout": HEALTHY_TIMEOUT, "invocation_timeout": HEALTHY_TIMEOUT}
        entry |= {"connection_timeout": CONNECTION_TIMEOUT, "invocation_timeout": SICK_TIMEOUT}
        return {**entry, "retry": ["*"] if "repeat" in self._plants else []}

    def _write_config(self, *, extra=False):
        servers = {each.name: self._entry(each) for each in UPSTREAMS if each is not LOCAL}
        servers[EDITED.name]["env"] = {"EDITS": self._edits}
        if extra:
            servers["extra"] = self._entry(Upstream("extra", "stdio", "modern", 0))
        self._config.write_text(json.dumps({"local": [str(HERE / "local_tools.py")], "mcpServers": servers}))

    async def edit_config(self, how):
        async with self._busy[EDITED]:
            self._edits += 1
            self._book.disturbances[f"config: {how}"] += 1
            if how == "break":
                self._config.write_text('{"mcpServers": {')
            else:
                self._write_config(extra=how == "add a server")
            await asyncio.sleep(0.8)  # for the watchers to see it

    def was_overdue(self, name):
        return f"[{name}] It is still starting" in (self.folder / "http.log").read_text()

    async def harm(self, upstream, fault, seconds):
        async with self._busy[upstream]:
            with suppress(TimeoutError):  # it may be starting again
                await until(lambda: self._processes(upstream), 5)
            processes = self._processes(upstream)
            self._book.disturbances[f"upstream: {fault}"] += bool(processes)
            first = {"kill": "SIGKILL", "freeze": "SIGSTOP", "cut answer": "SIGUSR1", "cut request": "SIGUSR2"}[fault]
            send_signal(processes, signal.Signals[first])
            await asyncio.sleep(seconds if fault == "freeze" else seconds / 8)
            if fault == "freeze":
                send_signal(processes, signal.SIGCONT)
            elif fault == "kill" and upstream in self._listeners:
                await self._listeners[upstream].wait()
                await self._listen(upstream)

    async def heal(self):
        """Go back to the first config, and end the calls that still wait for a vanished caller's answer."""
        old = [each for each in SICK if each.era == "legacy"]  # the gateway would keep those for ten minutes
        await asyncio.gather(self.edit_config("change a server"), *(self.harm(each, "kill", 0) for each in old))

    def _processes(self, upstream):
        found = []
        for process in self._family():
            with suppress(psutil.Error):
                found += [process] * (upstream.name in process.cmdline())
        return found

    def _family(self):
        family = psutil.Process().children(recursive=True)
        self._seen.update(family)
        return family

    async def stop(self):
        """As a user would: the end of input for stdio, and SIGTERM for HTTP. Then nothing may be left."""
        self._family()
        for name, gateway in self.gateways.items():
            with suppress(ProcessLookupError):
                gateway.terminate() if name == "http" else gateway.stdin.close()
        for name, gateway in self.gateways.items():
            with suppress(TimeoutError):
                await until(lambda: gateway.returncode is not None, 30)  # noqa: B023
            if gateway.returncode != 0:
                self._book.violation("unclean end", f"the {name} gateway's exit code is {gateway.returncode}")
        own = {listener.pid for listener in self._listeners.values()}
        for process in self._seen:
            if process.is_running() and alive(process.pid) and process.pid not in own:
                self._book.violation("process left", " ".join(process.cmdline()))

    async def clear(self):
        self._family()
        send_signal(self._seen, signal.SIGKILL)
        for process in [*self.gateways.values(), *self._listeners.values()]:
            process.stdin.close()
            await process.wait()


def unused_ports():
    """Below the range that the system hands out, so that no connection takes a port while its upstream is down."""
    first = 20_000 + os.getpid() % 500 * 20
    return (port for port in range(first, 32_000) if not listening(port))


def send_signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.05)
