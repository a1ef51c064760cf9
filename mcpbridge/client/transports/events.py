"""Taking the messages out of an event stream, before the SDK's stricter reader sees them."""

from mcpbridge.client.transports.reader import MessageReader, RequestId, parse_messages
from mcpbridge.protocol.framing import END_BYTES, dumps

_BOM = b"\xef\xbb\xbf"
_LONGEST_FIELD = 16384


def receipt(request_id: RequestId) -> bytes:
    """What the SDK gets in place of an answer that we have read, so that it stops waiting for one."""
    return dumps({"jsonrpc": "2.0", "id": request_id, "result": {}})


class EventFilter:
    """Gives a stream's messages to `reader`, and leaves for the SDK what it needs: ids, delays and the endpoint."""

    def __init__(self, reader: MessageReader, answering: RequestId | None) -> None:
        self._reader, self._answering = reader, answering
        self._line = _Bounded(reader.limit + len(b"data: "))
        self._after_return = self.is_answered = False
        self._begin_event()

    def feed(self, chunk: bytes) -> bytes:
        """Returns what is left of the events that `chunk` completes."""
        if self._after_return:  # the chunk may begin with the rest of a CRLF
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        left = []
        for piece in chunk.splitlines(keepends=True):
            self._line.add(piece.rstrip(b"\r\n"))
            if piece.endswith((b"\r", b"\n")):
                left.append(self._end_line())
        return b"".join(left)

    def finish(self) -> bytes:
        """Some servers end the stream without ending its last event. One that was cut short counts for nothing."""
        left = self._end_line()
        if parse_messages(self._data.value())[0]:
            left += self._end_event()
        return left

    def _begin_event(self) -> None:
        self._kind = b"message"
        self._data = _Bounded(self._reader.limit)
        self._fields: dict[bytes, bytes] = {}

    def _end_line(self) -> bytes:
        line, self._line = self._line, _Bounded(self._line.limit)
        if not line.size:
            return self._end_event()
        name, _, value = line.value().removeprefix(_BOM).partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            if self._data.size:
                self._data.add(b"\n")
            self._data.add(value)
            if line.is_too_long:
                self._data.size += line.size
        elif name == b"event":
            self._kind = value.strip() or b"message"
        elif name in (b"id", b"retry") and len(value) <= _LONGEST_FIELD:
            self._fields[name] = value
        return b""

    def _end_event(self) -> bytes:
        kind, data, fields = self._kind, self._data, self._fields
        self._begin_event()
        if kind == b"endpoint" and data.size <= _LONGEST_FIELD:
            fields |= {b"event": kind, b"data": data.value()}
        elif kind == b"message" and data.size:
            read = self._reader.refuse_too_long if data.is_too_long else self._reader.read
            ended = read(data.value(), self._answering)
            if self._answering is not None and self._answering in ended:
                fields[b"data"], self.is_answered = receipt(self._answering), True
        if not fields:
            return b""
        return b"".join(name + b": " + value + b"\n" for name, value in fields.items()) + b"\n"


class _Bounded:
    """Bytes as they arrive. Past `limit`, only the two ends are kept."""

    def __init__(self, limit: int) -> None:
        self.limit, self.size = limit, 0
        self._pieces: list[bytes] = []

    @property
    def is_too_long(self) -> bool:
        return self.size > self.limit

    def add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.size += len(piece)
        if self.is_too_long:
            kept = self.value()
            self._pieces = [kept[:END_BYTES], kept[END_BYTES:][-END_BYTES:]]

    def value(self) -> bytes:
        return b"".join(self._pieces)
