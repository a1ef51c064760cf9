"""Where an audit log's lines go."""

import atexit
import os
import sys
import threading
from pathlib import Path
from weakref import WeakValueDictionary

from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.output.append_file import AppendFile
from mcpbridge.core.runtime.output.backlog import Backlog, dropped_lines
from mcpbridge.core.runtime.streams import stderr_relay
from mcpbridge.core.runtime.system import after_fork
from mcpbridge.core.text import counted
from mcpbridge.invoker.recording.records import lost_line

logger = get_logger("mcpbridge.invoker.middleware.audit")
_STDERR_PATIENCE = 0.25


class FileDestination:
    """Lines that cannot be written wait in memory, and go out before the next. Safe from any thread."""

    def __init__(self, path: str) -> None:
        self._path, self._file = path, AppendFile(str(Path(path).expanduser()))
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._backlog, self._unwritten = Backlog("audit", lost_line), b""
        """The backlog is empty unless the line before it is unwritten."""
        self._fault: str | None = None

    def obstacle(self) -> str | None:
        """Why no call should begin: the file cannot even be opened."""
        with self._lock:
            try:
                self._file.check()
            except OSError as error:
                self._note_fault(error.strerror)
                return f"the audit file cannot be opened ({error.strerror})"
        return None

    def write(self, line: bytes) -> None:
        with self._lock:
            if self._unwritten:
                self._backlog.add(line)
            else:
                self._unwritten = line
            self._catch_up()

    def write_now(self, line: bytes) -> str | None:
        """Write `line` or forget it. Returns why it was not written."""
        with self._lock:
            self._catch_up()
            if not self._unwritten:
                self._unwritten = line
                self._catch_up()
                if self._unwritten == line:
                    self._unwritten = b""
                elif not self._unwritten:
                    return None
            return f"the audit file cannot be written ({self._fault})"

    def give_up(self) -> None:
        """One last try, at exit."""
        if self._unwritten and self._lock.acquire(timeout=1):
            self._catch_up()
            lost = self._backlog.lines + bool(self._unwritten)
            self._backlog.clear()
            self._unwritten = b""
            self._lock.release()
            if lost:
                dropped_lines["audit"] += lost
                logger.error("Lost %s, since %s cannot be written to.", counted(lost, "audit record"), self._path)

    def _catch_up(self) -> None:
        while self._unwritten:
            try:
                self._unwritten = self._file.append(self._unwritten)
            except OSError as error:
                self._note_fault(error.strerror)
                return
            if self._unwritten:
                self._note_fault("It took only part of a line")
                return
            if self._fault is None:
                return
            if self._backlog:
                self._unwritten = self._backlog.take()
            else:
                self._fault = None
                _waiting.discard(self)
                logger.warning("The audit file %s is being written again.", self._path)

    def _note_fault(self, fault: str | None) -> None:
        """It is logged once, and not for each call."""
        if self._fault is None:
            logger.error("The audit file %s cannot be written (%s). Its records wait in memory.", self._path, fault)
        self._fault = fault or "The system gave no reason"
        _waiting.add(self)


class StderrDestination:
    """In a server, lines wait in memory while nobody reads stderr."""

    def obstacle(self) -> str | None:
        return None

    def write(self, line: bytes) -> None:
        if relay := stderr_relay():
            relay.set_notice("audit", lost_line)
            relay.write(line, "audit")
        elif fault := self._write_plainly(line):
            dropped_lines["audit"] += 1
            logger.error("An audit record is lost, since %s.", fault)

    def write_now(self, line: bytes) -> str | None:
        relay = stderr_relay()
        if relay is None:
            return self._write_plainly(line)
        if relay.flush(_STDERR_PATIENCE, _STDERR_PATIENCE):
            self.write(line)
            if relay.flush(_STDERR_PATIENCE, _STDERR_PATIENCE):
                return None
        return "the audit log goes to stderr, which is not being read"

    def _write_plainly(self, line: bytes) -> str | None:
        try:
            sys.stderr.write(line.decode())
        except (OSError, ValueError, AttributeError) as error:  # it may be closed, or None
            return f"the audit log cannot be written to stderr ({describe(error)})"
        return None


Destination = FileDestination | StderrDestination
_files: WeakValueDictionary[str, FileDestination] = WeakValueDictionary()
_waiting: set[FileDestination] = set()
"""Those with a fault. A reload may drop their Audit, and their records must still be written or told of."""


def destination_for(path: str | os.PathLike[str] | None) -> Destination:
    """One for each file, so that the records which wait for it outlive a reload."""
    if path is None:
        return StderrDestination()
    return _files.setdefault(os.fspath(path), FileDestination(os.fspath(path)))


@atexit.register
def _give_up_all() -> None:
    for destination in list(_waiting):
        destination.give_up()


def _leave_to_the_parent() -> None:
    _waiting.clear()
    for destination in _files.values():
        destination._reset()


after_fork(_leave_to_the_parent)
