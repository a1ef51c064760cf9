"""Who calls, and the way back to them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal
from urllib.parse import unquote

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import Question
from mcpbridge.core.replay import Replay

Kind = Literal["tools", "resources", "prompts"]
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


@dataclass(frozen=True)
class Caller:
    """Who is calling. `name` is verified by authorization; `client` is only what the program says it is."""

    name: str | None = None
    client: str | None = None
    scopes: tuple[str, ...] = ()
    allowed: Mapping[str, Sequence[str]] | None = field(default=None, hash=False)
    """Globs under `tools`, `resources` and `prompts`. None allows everything; a missing key allows nothing."""

    def may_use(self, kind: Kind, name: str) -> bool:
        if self.allowed is None:
            return True
        globs = self.allowed.get(kind, ())
        if kind == "resources" and "*" not in globs and _climbs(name):
            return False
        return any(fnmatchcase(name, glob) for glob in globs)


def _climbs(uri: str) -> bool:
    """Whether a URI has a `..` segment, which a glob's `*` matches and a server may resolve to somewhere else."""
    return ".." in re.split(r"[/\\?#]", re.sub(r"[\x00-\x20]", "", unquote(uri)))


class Channel:
    """The way back to one call's caller. This one leads nowhere; the server and `stream` have their own.

    `progress`, `log` and `chunk` may be called from any thread and never block.
    """

    caller = Caller()
    capabilities: Json = {}  # noqa: RUF012 - replaced, never changed
    session: object = None
    """Equal for calls that come from the same connection."""
    replay: Replay | None = None
    """Set when the caller answers questions by calling again."""
    wants_progress = False
    log_level: str | None = None

    def progress(self, progress: float, total: float | None, message: str | None) -> None: ...

    def log(self, level: str, data: Any, logger: str | None) -> None: ...

    def chunk(self, value: Any) -> None: ...

    async def ask(self, question: Question) -> Json:
        raise question.refusal()
