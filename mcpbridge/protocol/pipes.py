"""Lines over file descriptors, on the event loop where the OS allows and on a thread where it does not.

Only the reader or writer may close its descriptor. Closing one under a thread that is using it waits for that thread
on Windows, and elsewhere lets the thread use whatever file gets the number next.
"""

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
    """Reads lines until the end of input or `stop`. All callbacks but `release` run on the loop.

    Args:
        descriptor: What to read.
        limit: The longest line, in bytes.
        on_line: Gets each line that is not blank.
        on_too_long: Gets just the two ends of a line past `limit`.
        on_end: Called at the end of input.
        release: Called once the descriptor is out of use, to close it.
    """

    def __init__(
        self,
        descriptor: int,
        limit: int,
        on_line: Callable[[bytes], None],
        on_too_long: Callable[[bytes], None],
        on_end: Callable[[], None],
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self._descriptor, self._limit, self._release = descriptor, limit, release
        self._on_line, self._on_too_long, self._on_end = on_line, on_too_long, on_end
        self._loop = asyncio.get_running_loop()
        self._partial = bytearray()
        self._overflowed = self._stopped = False
        self._polled = make_pollable(descriptor)
        self._flowing = False
        self._may_read = threading.Semaphore(0)
        self._thread_is_idle = True
        if not self._polled:
            threading.Thread(target=self._read_blocking, name="mcpbridge-reader", daemon=True).start()
        self.resume()

    def deliver_to(self, on_line: Callable[[bytes], None], on_too_long: Callable[[bytes], None]) -> None:
        """Give the lines to someone else from now on."""
        self._on_line, self._on_too_long = on_line, on_too_long

    def pause(self) -> None:
        """Start no further read until `resume`."""
        if self._polled and self._flowing:
            self._loop.remove_reader(self._descriptor)
        self._flowing = False

    def resume(self) -> None:
        """Go on after `pause`."""
        if self._stopped or self._flowing:
            return
        self._flowing = True
        if self._polled:
            self._loop.add_reader(self._descriptor, self._read_ready)
        else:
            self._ask_thread_to_read()

    def stop(self) -> None:
        """Deliver nothing more. It never waits: a thread in the middle of a read releases the descriptor later."""
        if self._stopped:
            return
        self.pause()
        self._stopped = True
        if self._polled:
            self._release()
        else:
            self._may_read.release()

    def _read(self) -> bytes | None:
        try:
            return os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def _read_ready(self) -> None:
        data = self._read()
        if data is not None:
            self._feed(data)

    def _ask_thread_to_read(self) -> None:
        if self._flowing and self._thread_is_idle:
            self._thread_is_idle = False
            self._may_read.release()

    def _read_blocking(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while self._may_read.acquire() and not self._stopped:
                self._loop.call_soon_threadsafe(self._on_thread_read, self._read() or b"")
        self._release()

    def _on_thread_read(self, data: bytes) -> None:
        self._thread_is_idle = True
        try:
            self._feed(data)
        finally:
            self._ask_thread_to_read()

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
    """Writes without ever blocking. All that is written in one turn of the loop goes out in one system call.

    Args:
        descriptor: Where to write.
        on_drained: Called whenever the other end has taken everything.
        on_broken: Called when the other end has closed.
        release: Called once the descriptor is out of use, to close it. It may run on another thread.
        batch: Send as soon as there are this many writes, so that the other end can work on them meanwhile.
    """

    def __init__(
        self,
        descriptor: int,
        on_drained: Callable[[], None],
        on_broken: Callable[[], None],
        release: Callable[[], None] = lambda: None,
        batch: int | None = None,
    ) -> None:
        self._descriptor, self._on_drained, self._on_broken = descriptor, on_drained, on_broken
        self._release, self._full_batch = release, batch
        self._loop = asyncio.get_running_loop()
        self._batch: list[bytes] = []
        self._unsent: deque[memoryview] = deque()
        self._waiting = self._stopped = False
        self.backlog = 0
        """Bytes that the other end has not taken yet."""
        self._to_thread: SimpleQueue[bytes] | None = None
        if not make_pollable(descriptor):
            self._to_thread = SimpleQueue()
            threading.Thread(
                target=self._write_blocking, args=[self._to_thread], name="mcpbridge-writer", daemon=True
            ).start()

    def write(self, data: bytes) -> None:
        """Send `data` by the end of this turn of the loop."""
        if not self._stopped:
            if not self._batch:
                self._loop.call_soon(self.flush)
            self._batch.append(data)
            self.backlog += len(data)
            if len(self._batch) == self._full_batch:
                self.flush()

    def flush(self) -> None:
        """Start sending now what has been written."""
        if self._batch:
            data = b"".join(self._batch)
            self._batch.clear()
            if self._to_thread is not None:
                self._to_thread.put(data)
            else:
                self._unsent.append(memoryview(data))
                self._write_ready()

    def stop(self) -> None:
        """Take nothing more. It never waits: a thread in the middle of a write releases the descriptor later."""
        if self._stopped:
            return
        self._stopped, self.backlog = True, 0
        self._batch.clear()
        self._unsent.clear()
        self._wait_for_room(False)
        if self._to_thread is None:
            self._release()
        else:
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
        self._release()

    def _sent(self, count: int) -> None:
        self.backlog = max(0, self.backlog - count)
        if not self.backlog:
            self._on_drained()

    def _broke(self) -> None:
        self.stop()
        self._on_broken()
