"""Linux and macOS. Import these names from system.py."""

import fcntl
import os
import resource
import select
import shlex
import shutil
import signal
import stat
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

assert sys.platform != "win32"  # type checkers skip the rest on other systems

T = TypeVar("T")
# A Mac refuses more. Children inherit the limit, and some close every descriptor below it as they start.
_MOST_DESCRIPTORS = 10240 if sys.platform == "darwin" else 65536

DESKTOP_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
"""The PATH of a program that is started from the desktop."""
DESKTOP_VARIABLES = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
"""What every client passes to its servers unasked. The SDK has this list too, but takes a second to import."""
APPEND_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
"""For opening a log. A named pipe with no reader or no room then gives an error, and no wait."""
RENAMES_OPEN_FILES = True
"""Whether another program can move or delete a file that we hold open."""
REUSE_ADDRESS = True
"""Whether a listener should set SO_REUSEADDR."""


class ProcessGroup:
    """A program with a pipe on each standard stream, and all that it starts.

    Args:
        program: What `find_program` returned.
        arguments: They reach the program as they are.
        environment: All of its variables.
        folder: Its working folder, if not ours.

    Raises:
        OSError: It cannot be started.
        ValueError: An argument or a variable cannot be passed. The message does not quote it.
    """

    def __init__(
        self, program: str, arguments: Sequence[str], environment: Mapping[str, str], folder: Path | None
    ) -> None:
        self.leader = subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=environment,
            cwd=folder,
            start_new_session=True,
        )

    def is_alive(self) -> bool:
        """Whether any member is left."""
        try:
            os.killpg(self.leader.pid, 0)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def signal(self, *, kill: bool) -> None:
        """Ask every member to end, or with `kill` force it to."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.leader.pid, signal.SIGKILL if kill else signal.SIGTERM)

    def close(self) -> None:
        """Release what the system holds for the group, which here is nothing."""


def find_program(command: str, path: str | None = None, folder: Path | None = None) -> str | None:
    """The file that `command` would run, if there is one.

    Args:
        command: A name to look for, or a path.
        path: The PATH to look on, if not ours.
        folder: The working folder that it would run in, if not ours.
    """
    if "/" in command:
        command = str(Path(folder or "", command).absolute())
    return shutil.which(command, path=path)


def merge_environments(*environments: Mapping[str, str]) -> dict[str, str]:
    """One environment, in which a later variable replaces an earlier one of the same name."""
    return {name: value for environment in environments for name, value in environment.items()}


def search_path(environment: Mapping[str, str]) -> str | None:
    """The PATH in `environment`, if it has one."""
    return environment.get("PATH")


def split_command(line: str) -> list[str]:
    """The words of a command line. It undoes `shlex.join`.

    Raises:
        ValueError: A quotation is not closed.
    """
    return shlex.split(line)


def is_own_launcher(command_line: Sequence[str]) -> bool:
    """Whether a parent with this command line only launched us. Here a launcher becomes what it launches."""
    return False


def wait_for(future: "Future[T]", seconds: float | None = None) -> T:
    """The future's result, in a wait that Ctrl-C interrupts.

    Raises:
        TimeoutError: It took longer than `seconds`.
    """
    return future.result(seconds)


def ending_signals() -> list[signal.Signals]:
    """SIGTERM, and a closed terminal's SIGHUP unless `nohup` has turned it off."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return [signal.SIGTERM]
    return [signal.SIGTERM, signal.SIGHUP]


def has_hung_up(descriptor: int, seconds: float) -> bool:
    """Wait for the other end of a pipe or socket to close, without reading from it."""
    watcher = select.poll()
    watcher.register(descriptor, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    return bool(watcher.poll(seconds * 1000))


def new_event_loop(*, in_background: bool = True) -> "asyncio.AbstractEventLoop":
    """The quickest loop that the system has. With `in_background`, it is for another thread to run."""
    import uvloop

    return uvloop.new_event_loop()


def descriptor_limit() -> int | None:
    """How many files and sockets this process may have open, if the system has such a limit."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if soft == resource.RLIM_INFINITY else soft


def raise_descriptor_limit() -> None:
    """Take what the hard limit allows. The usual soft one, 1,024 or on a Mac 256, is less than a team needs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # a server says so when it reaches whichever limit it has
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def after_fork(reset: Callable[[], object]) -> None:
    """Have `reset` called in each forked child."""
    os.register_at_fork(after_in_child=reset)


def make_pollable(descriptor: int) -> bool:
    """Whether the loop can now watch it. A terminal is left alone: a non-blocking one would upset the shell."""
    mode = os.fstat(descriptor).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return False
    os.set_blocking(descriptor, False)
    return True


def room_in(descriptor: int) -> int:
    """How many bytes a pipe or socket is sure to take without a wait. It may be 0 even where there is room."""
    watcher = select.poll()
    watcher.register(descriptor, select.POLLOUT)
    return select.PIPE_BUF if watcher.poll(0) else 0


def redirect(source: int, standard: int) -> None:
    """Point a standard descriptor at `source`, for this process and its children."""
    os.dup2(source, standard)


def move_over(source: Path, target: Path) -> None:
    """Replace `target` with `source` in one step."""
    source.replace(target)


def try_lock(path: Path) -> Callable[[], None] | None:
    """Take the lock that the file `path` stands for. The system frees it if this process dies.

    Returns a function that frees it and deletes the file, or None if someone else holds it.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def release() -> None:
        path.unlink(missing_ok=True)
        os.close(descriptor)

    with ExitStack() as unless_taken:
        unless_taken.callback(os.close, descriptor)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.stat()):  # its last holder may have deleted it meanwhile
                unless_taken.pop_all()
                return release
    return None
