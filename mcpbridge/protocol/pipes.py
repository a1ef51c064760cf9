"""Lines over file descriptors, on the event loop where the OS allows and on a thread where it does not."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from mcpbridge.core.runtime.system import make_pollable
from mcpbridge.protocol.framing import END_BYTES

_READ_BYTES = 65536


class LineReader:
    """Calls `on_line` for each line, `on_too_long` with just the two ends of one past `limit`, then `on_end`."""

    def __init__(
        self,
        descriptor: int,
        limit: int,
        on_line: Callable[[bytes], None],
        on_too_long: Callable[[bytes], None],
        on_end: Callable[[], None],
    ) -> None:
        self._descriptor, self._limit = descriptor, limit
        self._on_line, self._on_too_long, self._on_end = on_line, on_too_long, on_end
        self._loop = asyncio.get_running_loop()
        self._partial = bytearray()
        self._overflowed = self._stopped = False
        self._polled = make_pollable(descriptor)
        self._flowing = threading.Event()
        if not self._polled:
            threading.Thread(target=self._read_blocking, name="mcpbridge-reader", daemon=True).start()
        self.resume()

    def pause(self) -> None:
        if self._polled and self._flowing.is_set():
            self._loop.remove_reader(self._descriptor)
        self._flowing.clear()

    def resume(self) -> None:
        if not self._stopped and not self._flowing.is_set():
            self._flowing.set()
            if self._polled:
                self._loop.add_reader(self._descriptor, self._read_ready)

    def stop(self) -> None:
        self.pause()
        self._stopped = True

    def _read(self) -> bytes | None:
        try:
            return os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def _read_ready(self) -> None:
        if (data := self._read()) is not None:
            self._feed(data)

    def _read_blocking(self) -> None:
        fed = threading.Semaphore(0)
        with suppress(RuntimeError):  # the loop has closed
            while self._flowing.wait():
                data = self._read() or b""
                self._loop.call_soon_threadsafe(self._feed, data)
                if not data:
                    return
                self._loop.call_soon_threadsafe(fed.release)
                fed.acquire()

    def _feed(self, data: bytes) -> None:
        if self._stopped:
            return
        *lines, rest = (data or b"\n").split(b"\n")
        for line in lines:
            if self._partial:
                line = b"".join((self._partial, line))
                self._partial = bytearray()
            if self._overflowed or len(line) > self._limit:
                self._overflowed = False
                self._on_too_long(line[:END_BYTES] + line[-END_BYTES:])
            elif line and not line.isspace():
                self._on_line(line)
        if rest:
            self._partial += rest
            if self._overflowed or len(self._partial) > self._limit:
                self._overflowed = True
                self._partial = self._partial[:END_BYTES] + self._partial[END_BYTES:][-END_BYTES:]
        if not data:
            self.stop()
            self._on_end()


class Writer:
    """Writes without ever blocking. All that is written in one turn of the loop goes out in one system call."""

    def __init__(self, descriptor: int, on_drained: Callable[[], None], on_broken: Callable[[], None]) -> None:
        self._descriptor, self._on_drained, self._on_broken = descriptor, on_drained, on_broken
        self._loop = asyncio.get_running_loop()
        self._batch: list[bytes] = []
        self._unsent: deque[memoryview] = deque()
        self._waiting = self._stopped = False
        self.backlog = 0
        """Bytes that the other end has not taken yet."""
        self._to_thread: SimpleQueue[bytes] | None = None
        if not make_pollable(descriptor):
            self._to_thread = SimpleQueue()
            threading.Thread(target=self._write_blocking, args=[self._to_thread], daemon=True).start()

    def write(self, data: bytes) -> None:
        if not self._stopped:
            if not self._batch:
                self._loop.call_soon(self.flush)
            self._batch.append(data)
            self.backlog += len(data)

    def flush(self) -> None:
        if self._batch:
            data = b"".join(self._batch)
            self._batch.clear()
            if self._to_thread is not None:
                self._to_thread.put(data)
            else:
                self._unsent.append(memoryview(data))
                self._write_ready()

    def stop(self) -> None:
        self._stopped, self.backlog = True, 0
        self._batch.clear()
        self._unsent.clear()
        self._wait_for_room(False)
        if self._to_thread is not None:
            self._to_thread.put(b"")

    def _write_ready(self) -> None:
        try:
            while self._unsent:
                sent = os.write(self._descriptor, self._unsent[0])
                self._unsent[0] = self._unsent[0][sent:]
                if not self._unsent[0]:
                    self._unsent.popleft()
                self._sent(sent)
        except BlockingIOError:
            pass
        except OSError:
            self._broke()
        self._wait_for_room(bool(self._unsent))

    def _wait_for_room(self, waiting: bool) -> None:
        if waiting and not self._waiting:
            self._loop.add_writer(self._descriptor, self._write_ready)
        elif self._waiting and not waiting:
            self._loop.remove_writer(self._descriptor)
        self._waiting = waiting

    def _write_blocking(self, queue: SimpleQueue[bytes]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                while data := memoryview(queue.get()):
                    while data:
                        sent = os.write(self._descriptor, data)
                        data = data[sent:]
                        self._loop.call_soon_threadsafe(self._sent, sent)
            except OSError:
                self._loop.call_soon_threadsafe(self._broke)

    def _sent(self, count: int) -> None:
        self.backlog = max(0, self.backlog - count)
        if not self.backlog:
            self._on_drained()

    def _broke(self) -> None:
        self.stop()
        self._on_broken()
