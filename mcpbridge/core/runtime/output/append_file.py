"""A file of lines that others may rotate or append to, on a disk that may fill."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from time import monotonic

from mcpbridge.core.runtime.system import APPEND_FLAGS, RENAMES_OPEN_FILES

_FRESH_SECONDS = 0.01


class AppendFile:
    """It stays open, and follows its path when another file takes that. Its owner locks it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._identity: tuple[int, int] | None = None
        self._is_regular = True
        self._size = 0
        """How long the file is if nobody else has written to it."""
        self._is_torn = False
        self._checked_at = 0.0

    def check(self) -> None:
        """Raises OSError if it cannot be opened."""
        self._follow()
        if not RENAMES_OPEN_FILES:
            self.close()

    def append(self, line: bytes) -> bytes:
        """Write `line` in one piece, so that it mixes with no other process's. Returns what is yet to be written.

        Raises:
            OSError: None of it was written.
        """
        if self._descriptor is None or monotonic() - self._checked_at > _FRESH_SECONDS:
            self._follow()
        assert self._descriptor is not None
        data = b"\n" + line if self._is_torn else line
        try:
            written = os.write(self._descriptor, data)
        finally:
            if not RENAMES_OPEN_FILES:
                self.close()
        self._size += written
        if written == len(data):
            self._is_torn = False
            return b""
        if not self._is_regular:
            return data[written:]
        self._is_torn = not data[:written].endswith(b"\n")
        # Another process may append next, so the line is written again whole, unless just its end is missing.
        return b"" if written == len(data) - 1 else line

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def __del__(self) -> None:
        self.close()

    def _follow(self) -> None:
        try:
            status = None if self._descriptor is None else os.stat(self._path)  # noqa: PTH116 - for each call
        except OSError:
            status = None
        if status is None or (status.st_dev, status.st_ino) != self._identity:
            status = self._open()
        if self._is_regular and status.st_size != self._size:
            self._size, self._is_torn = status.st_size, self._ends_mid_line(status.st_size)
        self._checked_at = monotonic()

    def _open(self) -> os.stat_result:
        self.close()
        self._descriptor = os.open(self._path, APPEND_FLAGS, 0o600)
        status = os.fstat(self._descriptor)
        if (status.st_dev, status.st_ino) != self._identity:
            self._identity, self._size, self._is_torn = (status.st_dev, status.st_ino), 0, False
        self._is_regular = stat.S_ISREG(status.st_mode)
        return status

    def _ends_mid_line(self, size: int) -> bool:
        """As a crash or a full disk leaves it. If more follows by now, another process was still writing."""
        with suppress(OSError), Path(self._path).open("rb", buffering=0) as file:  # it may be for writing only
            file.seek(size - 1)
            end = file.read(2)
            return len(end) == 1 and end != b"\n"
        return False
