"""How a client reaches a server in its own process: with the same lines of JSON as on stdio."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from pydantic_core import from_json

from mcpbridge.core.callers import Audience
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import get_logger
from mcpbridge.protocol.framing import Inbox, Outbox, line_of, typed_message

logger = get_logger("mcpbridge.server")


class MemoryLink:
    """The server's end of one connection.

    Args:
        write: Takes a line to the client.
        headers: What the client would send over HTTP, with names in lower case.
        served_to: Gives those for whom the client relays, if it is part of a server. It may connect before it is.
    """

    def __init__(
        self, write: Callable[[bytes], None], headers: Mapping[str, str], served_to: Callable[[], Audience | None]
    ) -> None:
        self.write, self.headers, self.served_to = write, headers, served_to
        self.unread: asyncio.Queue[bytes | None] = asyncio.Queue()
        """The client's lines, and None when it has closed."""

    async def lines(self) -> AsyncIterator[bytes]:
        while (line := await self.unread.get()) is not None:
            yield line

    async def run_sdk_server(self, run: Callable[[Any, Any], Awaitable[None]]) -> None:
        """Call `run` with a read stream and a write stream of the SDK's kind."""
        inbox = Inbox()

        async def feed() -> None:
            try:
                async for line in self.lines():
                    inbox.put(typed_message(from_json(line)))
            finally:
                inbox.end()

        feeding = asyncio.create_task(feed())
        try:
            await run(inbox, Outbox(lambda message: self.write(line_of(message))))
        finally:
            feeding.cancel()


class MemoryServer:
    """A server object, ours or another library's, as a client in the same process uses it."""

    name: str
    checks_tokens = False
    """Whether its auth can check the token in a link's headers."""

    @property
    def has_auth(self) -> bool:
        raise NotImplementedError

    @property
    def mask_errors(self) -> bool:
        """Whether it keeps the text of an unexpected exception from its callers."""
        return True

    def mounted(self) -> list[Any]:
        """The other server objects that are part of it."""
        return []

    async def serve_in_memory(self, link: MemoryLink) -> None:
        """Serve one connection, until the client closes it."""
        raise NotImplementedError


def refuse_skipping_auth(name: str, audience: Audience) -> None:
    """For a server with auth that is served from inside another, and so never sees a caller's token.

    Raises:
        ConfigError: The callers come over HTTP, where it would have checked them.
    """
    if audience.is_shared:
        raise ConfigError(
            f"The server {name!r} has auth of its own, which cannot check callers who reach it through "
            "another server. Take the auth off it and give it to the outer server (ToolServer's auth=, or "
            "--token-env), or run this one over HTTP by itself and use its URL."
        )
    logger.warning("The auth of the server %r is not checked on stdio.", name)
