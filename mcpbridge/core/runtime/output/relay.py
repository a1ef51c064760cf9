"""A standard stream whose writers never wait for its reader."""

import os
import sys
import threading
import time
from collections.abc import Callable

from mcpbridge.core.runtime.output.backlog import Backlog, Kind, dropped_lines
from mcpbridge.core.runtime.system import after_fork, room_in

_PIECE_BYTES = 16 * 1024
_POLL_SECONDS = 0.002


class Relay:
    """Writes at once while the pipe has room, so that a crash loses nothing. A thread writes what has to wait.

    The descriptor itself stays blocking, since the host and our children share that setting.

    Args:
        descriptor: A pipe or a socket.
        notice: Gives the line that tells of so many dropped log lines.
    """

    def __init__(self, descriptor: int, notice: Callable[[int], bytes]) -> None:
        self._descriptor = descriptor
        # Apart, so that a flood of log lines pushes out no audit record.
        self._backlogs: dict[Kind, Backlog] = {"audit": Backlog("audit", notice), "log": Backlog("log", notice)}
        self._is_mid_line = self.is_broken = False
        self._patience_at_exit: float | None = None
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # a finalizer may print while this thread holds it
        self._is_backed_up = False
        self._moved_at = 0.0
        for backlog in self._backlogs.values():
            backlog.clear()

    def set_notice(self, kind: Kind, notice: Callable[[int], bytes]) -> None:
        self._backlogs[kind].notice = notice

    def write(self, data: bytes | memoryview, kind: Kind = "log") -> int:
        """Takes all of `data`, as a raw stream's `write` may. An audit record gets a line of its own."""
        entry = bytes(data)
        if sys.is_finalizing():  # a daemon thread may have been stopped with the lock in its hands
            self._write_what_fits(entry, kind)
        elif entry:
            with self._lock:
                if self._is_backed_up:
                    self._backlogs[kind].add(entry)
                elif rest := self._write_what_fits(self._on_a_new_line(entry) if kind == "audit" else entry, kind):
                    self._start_catching_up(rest, kind)
            if self._patience_at_exit is not None:  # another exit handler is writing
                self.flush(self._patience_at_exit, self._patience_at_exit)
        return len(data)

    def flush(self, patience: float, most_seconds: float) -> bool:
        """Wait until all is written, unless the reader has taken nothing for `patience` seconds. Whether it is."""
        deadline = time.monotonic() + most_seconds
        while self._is_backed_up and time.monotonic() < min(deadline, self._moved_at + patience):
            time.sleep(_POLL_SECONDS)
        return not (self._is_backed_up or self.is_broken)

    def close(self, patience: float, most_seconds: float) -> None:
        """At exit. A host may begin to read only now, so its patience starts afresh."""
        if self._patience_at_exit is None:
            self._moved_at = time.monotonic()
        self.flush(patience, most_seconds)
        self._patience_at_exit = patience

    def _start_catching_up(self, rest: memoryview, kind: Kind) -> None:
        self._is_backed_up, self._moved_at = True, time.monotonic()
        try:
            threading.Thread(target=self._catch_up, args=(rest, kind), name="mcpbridge-output", daemon=True).start()
        except RuntimeError:  # the system has no thread to spare, so the next write tries again
            self._is_backed_up = False
            self._backlogs[kind].add(bytes(rest))

    def _on_a_new_line(self, line: bytes) -> bytes:
        return b"\n" + line if self._is_mid_line else line

    def _write_what_fits(self, data: bytes, kind: Kind) -> memoryview:
        """Returns the rest."""
        rest, self._is_mid_line = memoryview(data), not data.endswith(b"\n")
        while rest and (room := room_in(self._descriptor)):
            written = self._write(rest, room, kind)
            if not written:
                break
            rest = rest[written:]
        return rest

    def _write(self, data: memoryview, size: int, kind: Kind) -> int:
        """How much of `data` is dealt with. Once the reader has gone for good, that is all of it."""
        try:
            return os.write(self._descriptor, data[:size])
        except BlockingIOError:  # whoever shares the pipe has made it non-blocking
            return 0
        except OSError:
            self.is_broken = True
            dropped_lines[kind] += bytes(data).count(b"\n")
            return len(data)

    def _catch_up(self, rest: memoryview, kind: Kind) -> None:
        while True:
            while rest:
                if written := self._write(rest, _PIECE_BYTES, kind):
                    rest, self._moved_at = rest[written:], time.monotonic()
                else:
                    time.sleep(10 * _POLL_SECONDS)
            with self._lock:
                waiting = [each for each, backlog in self._backlogs.items() if backlog]
                if not waiting:
                    self._is_backed_up = False
                    return
                kind = waiting[0]
                is_whole_line = kind == "audit" or self._backlogs[kind].has_gap
                data = self._backlogs[kind].take(_PIECE_BYTES)
                rest = memoryview(self._on_a_new_line(data) if is_whole_line else data)
                self._is_mid_line = not data.endswith(b"\n")
