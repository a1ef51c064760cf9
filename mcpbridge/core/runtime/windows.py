"""Windows. Import these names from system.py; posix.py says what each is for."""

import logging
import math
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mcpbridge.core.runtime import batch_files, windows_api

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

assert sys.platform == "win32"  # type checkers skip the rest on other systems

T = TypeVar("T")

DESKTOP_PATH = os.environ.get("PATH", "")
DESKTOP_VARIABLES = (
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP"),
    *("USERNAME", "USERPROFILE", "WINDIR"),
)
APPEND_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_BINARY
RENAMES_OPEN_FILES = False
REUSE_ADDRESS = False  # here it would let two servers take one port

_PROGRAM_SUFFIXES = (".com", ".exe", *batch_files.SUFFIXES)
_SYSTEM_FOLDER = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
_CREATE_SUSPENDED = 4
_BUSY_FILE_SECONDS = 2.0


class ProcessGroup:
    """The group is a Job Object, whose members Windows ends when this process ends in any way."""

    def __init__(
        self, program: str, arguments: Sequence[str], environment: Mapping[str, str], folder: Path | None
    ) -> None:
        command: str | list[str] = [program, *arguments]
        if program.lower().endswith(batch_files.SUFFIXES):
            command = batch_files.command_line(str(_SYSTEM_FOLDER / "cmd.exe"), program, arguments)
            environment = merge_environments(environment, batch_files.VARIABLES)
        self._job = windows_api.Job()
        try:
            self.leader = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env=environment,
                cwd=folder,
                # Suspended, so that it can start nothing before it is in the job.
                creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW,
            )
        except BaseException:
            self._job.close()
            raise
        try:
            self._join_job(program)
            windows_api.resume(self.leader.pid)
        except BaseException:
            with self.leader:
                self.leader.kill()
            self._job.close()
            raise

    def _join_job(self, program: str) -> None:
        try:
            self._job.add(self.leader.pid)
        except OSError as error:  # a sandbox's own job may forbid it
            logging.getLogger("mcpbridge").warning(
                "%s cannot be put in a Job Object, so it may live on if this process is killed: %s",
                Path(program).name,
                error.strerror,
            )

    def is_alive(self) -> bool:
        return self._job.has_members()

    def signal(self, *, kill: bool) -> None:
        self._job.terminate()  # a program without a console or a window cannot be asked

    def close(self) -> None:
        self._job.close()


def find_program(command: str, path: str | None = None, folder: Path | None = None) -> str | None:
    # Not shutil.which: by version, it misses `C:\nodejs\npx`, or finds the shell script that lies beside npx.cmd.
    names = [command + suffix for suffix in _PROGRAM_SUFFIXES]
    if command.lower().rstrip(". ").endswith(_PROGRAM_SUFFIXES):
        names.insert(0, command)
    places = [""]
    if Path(command).name == command:
        listed = os.environ.get("PATH", "") if path is None else path
        # The working folder comes last, so that a file in an opened project cannot stand in for `npx`.
        places = [*filter(None, listed.replace('"', "").split(";")), str(_SYSTEM_FOLDER), ""]
    for place in places:
        for name in names:
            # abspath drops the trailing dots and spaces that Windows ignores, which would hide a batch file's suffix.
            candidate = os.path.abspath(Path(folder or "", place, name))  # noqa: PTH100
            if os.path.isfile(candidate):  # noqa: PTH113 - Path raises for a folder that we may not read
                return candidate
    return None


def merge_environments(*environments: Mapping[str, str]) -> dict[str, str]:
    variables = {name.upper(): (name, value) for environment in environments for name, value in environment.items()}
    return dict(variables.values())


def search_path(environment: Mapping[str, str]) -> str | None:
    return {name.upper(): value for name, value in environment.items()}.get("PATH")


def split_command(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split = True
    words.commenters = ""
    words.escape = ""  # a backslash is part of a path
    return list(words)


def is_own_launcher(command_line: Sequence[str]) -> bool:
    # A virtualenv's python.exe starts the real one with the same arguments, and waits for it.
    return list(command_line[1:]) == sys.orig_argv[1:]


def wait_for(future: "Future[T]", seconds: float | None = None) -> T:
    from concurrent.futures import wait

    # Ctrl-C does not wake a thread that waits for a lock. It is seen between two waits.
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    while not future.done() and time.monotonic() < deadline:
        wait([future], 0.1)
    return future.result(0)


def ending_signals() -> list[signal.Signals]:
    return [signal.SIGTERM, signal.SIGBREAK]


def has_hung_up(descriptor: int, seconds: float) -> bool:
    time.sleep(seconds)
    return windows_api.is_pipe_closed(descriptor)


def new_event_loop(*, in_background: bool = True) -> "asyncio.AbstractEventLoop":
    import asyncio

    if not in_background or threading.current_thread() is not threading.main_thread():
        return asyncio.new_event_loop()
    # A loop made on the main thread takes over the socket by which Ctrl-C wakes the program's own loop.
    wake_up = signal.set_wakeup_fd(-1)
    try:
        return asyncio.new_event_loop()
    finally:
        signal.set_wakeup_fd(wake_up)


def descriptor_limit() -> int | None:
    return None


def raise_descriptor_limit() -> None:
    """Sockets are handles here, which have no such limit."""


def after_fork(reset: Callable[[], object]) -> None:
    """Windows has no fork."""


def make_pollable(descriptor: int) -> bool:
    return False


def room_in(descriptor: int) -> int:
    return 0  # a pipe does not tell


def redirect(source: int, standard: int) -> None:
    os.dup2(source, standard)
    windows_api.set_standard_handle(standard)  # which is what children inherit


def move_over(source: Path, target: Path) -> None:
    # A file cannot be replaced while it is open, and editors and virus scanners open it for a moment.
    deadline = time.monotonic() + _BUSY_FILE_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def try_lock(path: Path) -> Callable[[], None] | None:
    try:
        # The file exists for just as long as it is open: Windows deletes it, even if this process dies.
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
    except (FileExistsError, PermissionError):  # the latter while it is being deleted
        return None
    return lambda: os.close(descriptor)
