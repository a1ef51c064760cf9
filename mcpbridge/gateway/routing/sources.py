"""One server or local file of a config, and how far it has got with starting."""

import re
import time
from dataclasses import dataclass, field

from mcpbridge.core.callers import Kind
from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.text import printable
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.tools.lifecycle import warm_up_once
from mcpbridge.tools.toolset import Toolset

logger = get_logger("mcpbridge.gateway")
_KEPT_OF_A_PREFIX = 50  # a name that is cut to length keeps at least this much


@dataclass(eq=False)
class Source:
    name: str
    toolset: Toolset
    starting: bool = True
    """Until its first attempt has listed or failed."""
    error: str | None = None
    failed_at: float = 0
    overdue: bool = False
    """Whether it has been starting for so long that others no longer wait for it."""
    listings: int = 0
    """How many listings of resources or prompts wait for it."""
    broken: bool = False
    """Whether trying again is of no use, as for a file that does not import."""
    remembered: set[Kind] = field(default_factory=set)
    """The kinds that it offers from an earlier run while it starts."""
    settings: object = None
    """What it was built from. A reload keeps the source if these are the same."""
    _reported: str | None = None

    @property
    def server(self) -> Upstream | None:
        return self.toolset if isinstance(self.toolset, Upstream) else None

    @property
    def prefix(self) -> str:
        return self.server.selection.prefixed("") if self.server else ""

    def could_offer(self, name: str) -> bool:
        def likeness(text: str) -> str:
            return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", text)

        return likeness(name).startswith(likeness(self.prefix)[:_KEPT_OF_A_PREFIX])

    @property
    def has_resources(self) -> bool:
        if self.server is None:
            return self.toolset.claim_resource("") is not None
        session = self.server.connection.current
        return "resources" in session.capabilities if session else bool(self.server.catalog.items.get("resources"))

    async def start(self) -> None:
        """Make an attempt, or join the one that is under way. A failure is kept in `error`."""
        if self.broken or (self.server and self.server.removed):
            return
        try:
            await warm_up_once(self.toolset)
        except Exception as error:
            self.note(describe(error))
        else:
            self.note(None)

    def note(self, error: str | None) -> None:
        was_starting, self.starting, self.error = self.starting, False, error
        if error is not None:
            self.failed_at = time.monotonic()
        if was_starting:
            self.toolset.change_feed.lists_changed()

    def report(self) -> None:
        """Log how it stands, if that has changed. Its stderr does not count, since that may hold the time."""
        state = self.error and self.error.partition("\n")[0]
        if state != self._reported:
            self._reported = state
            if self.error is None:
                logger.info("[%s] It is up again.", printable(self.name))
            else:
                logger.warning("[%s] %s", printable(self.name), printable(cause_of(self.error, self.name)))


def cause_of(error: str, server: str) -> str:
    """A failure to connect, for where the server is named already."""
    cause = error.removeprefix(f"Cannot connect to {server}: ")
    return error if cause == error else cause[:1].upper() + cause[1:]
