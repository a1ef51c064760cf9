"""A server as a child process: starting it, its pipes, and ending all that it started."""

import asyncio
import json
import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from mcpbridge.client.endpoints import StdioServerInfo
from mcpbridge.client.transports.environment import child_environment
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import get_logger, redact
from mcpbridge.core.runtime import system
from mcpbridge.core.secrets.credentials import read_env_file
from mcpbridge.core.text import printable, shorten
from mcpbridge.protocol.pipes import LineReader, Writer

logger = get_logger("mcpbridge.upstream")
_GRACE_SECONDS = 1.0
_LONGEST_STDERR_LINE = 16384


class HeadStart:
    """A server that is started before anything can talk to it, so that it loads while the SDK does."""

    def __init__(self, endpoint: StdioServerInfo, name: str) -> None:
        self._endpoint, self._name = endpoint, name
        self._group: system.ProcessGroup | None = None
        with suppress(ConfigError):  # starting it again will tell the same
            self._group = _start(endpoint)

    def take(self) -> system.ProcessGroup | None:
        """The process, which is then the taker's to end."""
        group, self._group = self._group, None
        return group

    async def end(self) -> None:
        """End the process, unless it has been taken."""
        if self._group is not None:
            await ChildProcess(self._endpoint, self._name, 0, lambda _: None, lambda _: None, lambda: None, self).end()


_BATCH = 8  # requests: with more, a gateway and its server would wait for each other in turn


class ChildProcess:
    """A running server and its three pipes.

    Args:
        endpoint: What to start.
        name: What the log calls it.
        limit: The longest line on its stdout, in bytes.
        on_line: Gets each line of its stdout.
        on_too_long: Gets just the two ends of a line past `limit`.
        on_lost: Called, maybe more than once, when it exits or closes a pipe.
        head_start: Where the process may be running already.

    Raises:
        ConfigError: The program cannot be started.
    """

    def __init__(
        self,
        endpoint: StdioServerInfo,
        name: str,
        limit: int,
        on_line: Callable[[bytes], None],
        on_too_long: Callable[[bytes], None],
        on_lost: Callable[[], None],
        head_start: HeadStart | None = None,
    ) -> None:
        self._name, self._limit, self._lose = name, limit, on_lost
        self._loop = asyncio.get_running_loop()
        self._group = (head_start and head_start.take()) or _start(endpoint)
        self._popen = self._group.leader
        stdin, stdout, stderr = self._popen.stdin, self._popen.stdout, self._popen.stderr
        assert stdin and stdout and stderr
        self._stderr: deque[bytes] = deque(maxlen=10)
        self._exited, self._silent = asyncio.Event(), asyncio.Event()
        self._writer = Writer(stdin.fileno(), lambda: None, self._lose, stdin.close, _BATCH)
        self._readers = (
            LineReader(stdout.fileno(), limit, on_line, on_too_long, self._lose, stdout.close),
            LineReader(
                stderr.fileno(), _LONGEST_STDERR_LINE, self._on_stderr, self._on_stderr, self._silent.set, stderr.close
            ),
        )
        threading.Thread(target=self._wait_for_exit, name="mcpbridge-child", daemon=True).start()

    def write(self, line: bytes) -> None:
        """Send a line to its stdin, without waiting."""
        self._writer.write(line)

    @property
    def is_backed_up(self) -> bool:
        """Whether more than the limit waits for it to read."""
        return self._writer.backlog > self._limit

    async def report(self) -> str:
        """How the process ended, if it has."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await self._exited.wait()
                await self._silent.wait()
        code = self._popen.returncode
        if code is None:
            return "it closed its output."
        if code < 0:
            return f"it was ended by signal {-code} ({signal.strsignal(-code)})."
        return f"it exited with code {code}."

    def stderr_tail(self) -> str:
        """A sentence with its last lines on stderr, or nothing."""
        lines = "".join(f"\n  {readable(line)}" for line in self._stderr)
        return f" Its last lines on stderr:{lines}" if lines else ""

    async def end(self) -> None:
        """Close its input, then ask, then force. Descendants go too, even ones that left its process group."""
        family = self._family()
        self._writer.flush()
        self._writer.stop()
        try:
            await _until(self._exited.is_set, _GRACE_SECONDS)
            for kill in (False, True):
                family = [each for each in {*family, *self._family()} if _is_running(each)]
                if not family and not self._group.is_alive():
                    break
                self._signal(family, kill=kill)
                # What we cannot list, such as a dead leader's children, gets the same time to go quietly.
                await _until(lambda: self._is_gone(family, whole_group=not kill), _GRACE_SECONDS)  # noqa: B023
        except asyncio.CancelledError:
            self._signal(family, kill=True)
            raise
        finally:
            for reader in self._readers:
                reader.stop()
            self._group.close()

    def _is_gone(self, family: list[psutil.Process], *, whole_group: bool) -> bool:
        if not self._exited.is_set() or any(map(_is_running, family)):
            return False
        return bool(family) or not whole_group or not self._group.is_alive()

    def _signal(self, family: list[psutil.Process], *, kill: bool) -> None:
        self._group.signal(kill=kill)
        for process in family:
            with suppress(psutil.Error):
                if kill:
                    process.kill()
                else:
                    process.terminate()

    def _family(self) -> list[psutil.Process]:
        if self._popen.returncode is not None:
            return []
        try:
            leader = psutil.Process(self._popen.pid)
            return [leader, *leader.children(recursive=True)]
        except psutil.Error:
            return []

    def _wait_for_exit(self) -> None:
        self._popen.wait()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._on_exit)

    def _on_exit(self) -> None:
        self._exited.set()
        # A grandchild may hold the pipe open. The pause lets a last answer through first.
        self._loop.call_later(0.1, self._lose)

    def _on_stderr(self, line: bytes) -> None:
        self._stderr.append(line)
        if logger.isEnabledFor(logging.INFO):
            logger.info("[%s] %s", self._name, readable(line))


def _start(endpoint: StdioServerInfo) -> system.ProcessGroup:
    resolved = endpoint.resolve()
    given = {key: _as_text(value) for key, value in resolved["env"].items() if value is not None}
    environment = child_environment(read_env_file(endpoint.env_file), given)
    folder = Path(resolved["cwd"]).expanduser() if resolved["cwd"] else None
    if folder is not None and not folder.is_dir():
        raise ConfigError(f"its working folder {folder} does not exist.")
    arguments = [_as_text(value) for value in resolved["args"] if value is not None]
    program = find_command(resolved["command"], environment, folder)
    try:
        return system.ProcessGroup(program, arguments, environment, folder)
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).rstrip(".")
        raise ConfigError(f"it cannot be started: {reason}.") from None


def find_command(command: str, environment: Mapping[str, str], folder: Path | None = None) -> str:
    """The file that `command` runs in that environment and working folder.

    Raises:
        ConfigError: There is none, or it cannot be run.
    """
    path = Path(command).expanduser()
    has_folder = path.name != command
    wanted = str(((folder or Path()) / path).absolute()) if has_folder else command
    found = system.find_program(wanted, system.search_path(environment), folder)
    if found:
        return found
    if has_folder and Path(wanted).exists():
        raise ConfigError(f"{command!r} is not executable. Make it so, or name its interpreter as the command.")
    where = "" if has_folder else " on PATH"
    fix = "Put its arguments in args." if " " in path.name else "Install it, or give its full path."
    raise ConfigError(f"the command {command!r} was not found{where}. {fix}")


def _as_text(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)


def readable(line: bytes) -> str:
    """A server's line as it may be shown: short, with no secret and no control character."""
    return printable(shorten(redact(line.decode(errors="replace").rstrip()), 500))


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
