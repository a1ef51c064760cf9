"""What lasts from one of a caller's requests to the next."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json

if TYPE_CHECKING:
    from mcpbridge.server.channel import Peer


class Connection:
    """One caller's connection over stdio, SSE or in memory, or its session over Streamable HTTP.

    The transport makes it, gives it to the SDK as the lifespan's state, which is how handlers get it, and closes it.
    A 2026-07-28 request over Streamable HTTP has none.

    Args:
        verified: The caller, where that was checked once and for all. Over HTTP each request brings its own.
        headers: Likewise.
    """

    def __init__(self, verified: Caller | None = None, headers: Mapping[str, str] | None = None) -> None:
        self.verified, self.headers = verified, headers or {}
        self.version: str | None = None
        """The protocol version, once the SDK has settled it. Until then every request is the SDK's."""
        self.peer: Peer | None = None
        """The caller, before 2026-07-28."""
        self.latest: tuple[Json, Peer] | None = None
        """Since 2026-07-28, the `_meta` of the latest request on the fast path, and the caller that it describes."""
        self.calls: dict[int | str, Callable[[], object]] = {}
        """The requests in flight on the fast path, and how to cancel each."""
        self.on_end = ExitStack()

    def cancel(self, request_id: int | str) -> None:
        if cancel := self.calls.pop(request_id, None):
            cancel()

    def close(self) -> None:
        self.version = None
        for request_id in list(self.calls):
            self.cancel(request_id)
        self.on_end.close()
