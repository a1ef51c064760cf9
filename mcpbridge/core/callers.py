"""Who calls, and the way back to them."""

import re
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, Protocol
from urllib.parse import unquote

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import Question
from mcpbridge.core.replay import Replay

Kind = Literal["tools", "resources", "prompts"]
KINDS: tuple[Kind, ...] = ("tools", "resources", "prompts")
READ_ONLY_TOOLS = "read_only_tools"
EVERYTHING = {kind: ["*"] for kind in KINDS}
_GATEWAY_PREFIXES = re.compile(r"\A(?:(?:mcpbridge:|ui:/mcpbridge)/[^/]+/)+")
UpstreamTasks = Literal["always", "offered", "required"]
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


@dataclass(frozen=True)
class Caller:
    """Who is calling.

    Args:
        name: The name that authorization has verified.
        client: What the program says it is, which nobody has verified.
        scopes: The scopes of its token.
        allowed: Globs under `tools`, `resources` and `prompts`. None allows everything; a missing key allows nothing.
            `read_only: True` narrows `tools` to those that are marked read-only. `read_only_tools` adds such tools.
        claims: All that its JWT says, or whatever an auth function wants tools to know.
        env_file: The path of their own `NAME=value` lines, which fill in `${caller:NAME}` in a server's settings.
        denied: Globs of what they may not use, whatever `allowed` says.
        roles: The names of their roles, whose rights are in `allowed` and `denied` already.
    """

    name: str | None = None
    client: str | None = None
    scopes: tuple[str, ...] = ()
    allowed: Mapping[str, Any] | None = field(default=None, hash=False)
    claims: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    env_file: str | None = field(default=None, kw_only=True, repr=False)
    denied: Mapping[str, Sequence[str]] | None = field(default=None, kw_only=True, hash=False)
    roles: tuple[str, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if self.denied and self.allowed is None:  # so that None always means that there is nothing to check
            object.__setattr__(self, "allowed", {kind: ["*"] for kind in KINDS})

    def may_use(self, kind: Kind, name: str, *, read_only: bool = False) -> bool:
        """Whether they may use one tool, resource or prompt.

        Args:
            kind: "tools", "resources" or "prompts".
            name: Its name, or a resource's URI.
            read_only: Whether the tool is marked as read-only.
        """
        if self.allowed is None:
            return True
        if self.denied and _is_denied(kind, name, _globs(self.denied, kind)):
            return False
        globs = _globs(self.allowed, kind)
        if kind == "tools" and read_only:
            globs = [*globs, *_globs(self.allowed, READ_ONLY_TOOLS)]
        elif kind == "tools" and self.allowed.get("read_only"):
            return False
        if kind == "resources" and "*" not in globs and climbs(name):
            return False
        return any(fnmatchcase(name, glob) for glob in globs)

    def may_use_any(self, kind: Kind, prefix: str) -> bool:
        """False if all that a server with this prefix could offer of that kind is closed to them."""
        if self.allowed is None:
            return True
        start = "" if kind == "resources" else prefix  # a URI has no prefix
        if any(glob.endswith("*") and fnmatchcase(start, glob) for glob in _globs(self.denied or {}, kind)):
            return False
        globs = [*_globs(self.allowed, kind), *(_globs(self.allowed, READ_ONLY_TOOLS) if kind == "tools" else ())]
        fixed_parts = [re.split(r"[*?\[]", glob)[0] for glob in globs]
        return any(each.startswith(start) or start.startswith(each) for each in fixed_parts)

    @property
    def may_use_every_tool(self) -> bool:
        """Whether no tool, present or to come, is closed to them."""
        if self.allowed is None:
            return True
        is_narrowed = self.allowed.get("read_only") or _globs(self.denied or {}, "tools")
        return "*" in _globs(self.allowed, "tools") and not is_narrowed


def _globs(rights: Mapping[str, Any], key: str) -> Sequence[str]:
    globs: Sequence[str] = rights.get(key, ())
    return [globs] if isinstance(globs, str) else globs  # letter by letter, "read_*" would allow everything


def _is_denied(kind: Kind, name: str, globs: Sequence[str]) -> bool:
    if kind != "resources" or not globs:
        return any(name == glob or fnmatchcase(name, glob) for glob in globs)
    if climbs(name):
        return True
    # A server takes many spellings for one URI, and a gateway any URI behind the name of its server.
    spellings = [_plain(name), _plain(re.split(r"[?#]", name)[0])]
    spellings += [_GATEWAY_PREFIXES.sub("", each) for each in spellings]
    patterns = [*map(_plain, globs)]
    return any(fnmatchcase(each + end, glob) for each in spellings for end in ("", "/") for glob in patterns)


def _plain(uri: str) -> str:
    """With escapes decoded, in one case, and without the segments and spaces that mean nothing."""
    decoded = re.sub(r"[\x00-\x20]", "", unquote(uri)).casefold().replace("file://localhost/", "file:///")
    return "/".join(part for part in re.split(r"[/\\]", decoded) if part not in ("", "."))


def climbs(uri: str) -> bool:
    """Whether a URI has a `..` segment, which a glob's `*` matches and a server may resolve to somewhere else."""
    return ".." in re.split(r"[/\\?#]", re.sub(r"[\x00-\x20]", "", unquote(uri)))


class Channel:
    """The way back to one call's caller. This one leads nowhere; the server and `stream` have their own.

    `progress`, `log` and `chunk` may be called from any thread and never block.
    """

    caller = Caller()
    capabilities: Json = {}  # noqa: RUF012 - replaced, never changed
    """Which input requests the caller can answer: its `elicitation`, `sampling` and `roots`."""
    extensions: Json = {}  # noqa: RUF012
    """The rest of its capabilities that we can carry, under MCP's keys `extensions` and `experimental`."""
    client_info: Json | None = None
    """What a sole caller says of itself: MCP's `clientInfo`."""
    meta: Json = {}  # noqa: RUF012
    """The request's `_meta`, less the keys that belong to one hop."""
    session: object = None
    """Equal for calls that come from the same connection."""
    replay: Replay | None = None
    """Set when the caller answers input requests by calling again."""
    pauses = False
    """Whether an input request pauses a program's batch, so that nobody is there to answer it now."""
    timeout: float | None = None
    """The call's own limit, which the invoker enforces. A toolset's `invocation_timeout` gives way to it."""
    is_resumed = False
    """Whether the call is going on after such a pause."""
    task_id: str | None = None
    """Set once the call has become a task. Input requests then wait for their answers, and end no round trip."""
    upstream_tasks: UpstreamTasks = "offered"
    """When a server's tool is run as a task. With "always", the call ends as soon as the task has begun."""
    wants_progress = False
    log_level: str | None = None
    roots_version: object = None
    """Differs from one call to the next if the caller's roots may."""

    @property
    def is_modern(self) -> bool:
        """False for a caller whose protocol version is older than 2026-07-28."""
        return True

    def session_values(self) -> MutableMapping[str, Any] | None:
        """What is kept for the caller's connection, if it comes over one."""
        return None

    def headers(self) -> Mapping[str, str]:
        """The HTTP request's, less its credentials."""
        return {}

    def progress(self, progress: float, total: float | None, message: str | None) -> None: ...

    def log(self, level: str, data: Any, logger: str | None) -> None: ...

    def chunk(self, value: Any) -> None: ...

    def status(self, message: str) -> None:
        """Set what whoever polls the call's task is told. From any thread."""

    async def begin_task(self) -> None:
        """Make the call a task, if its caller takes them. Raises ToolRefusedError if the server cannot."""

    def relay(self, method: str, params: Json) -> None:
        """Take a server's notification whole. This one keeps only what `progress` and `log` can carry."""
        if method == "notifications/progress":
            self.progress(params["progress"], params.get("total"), params.get("message"))
        elif method == "notifications/message":
            self.log(params["level"], params["data"], params.get("logger"))

    async def ask(self, question: Question) -> Json:
        raise question.refusal()


class AuthControl(Protocol):
    """How a served toolset that brought its own ways in, as a gateway does, changes them."""

    def rests_on(self, providers: Sequence[Any]) -> bool:
        """Whether the server has auth, and would have none without these."""

    async def replace(self, old: Sequence[Any], new: Sequence[Any]) -> Callable[[Caller], bool]:
        """End all that only `old` admitted. Returns the test of whether a caller has lost every way in."""


class Audience:
    """Whom a served toolset is for. This one is many callers who share it, as over HTTP."""

    auth_control: AuthControl | None = None
    """Set where tokens are checked, or could be: over HTTP."""

    lacks_task_options = False
    """Whether the server was given no `tasks`."""

    @property
    def is_shared(self) -> bool:
        return True

    async def sole_caller(self) -> Channel | None:
        """The one caller of a server on stdio, once it has introduced itself. None where there are many.

        Its channel belongs to no call. If `replay` is set, it can be asked only within a call.
        """
        return None

    def capabilities_of(self, caller: Caller) -> Json | None:
        """Where there are many, what that one's clients have declared between them. None if that is not known."""
        return None

    async def sole_caller_as_declared(self) -> Channel | None:
        """The same caller, perhaps sooner. Only its `capabilities`, `extensions` and `client_info` are of use."""
        return await self.sole_caller()

    def on_roots_changed(self, listener: Callable[[], object]) -> Callable[[], object]:
        """Call `listener`, on the server's loop, when the sole caller's roots change. Returns the way to stop."""
        return lambda: None

    def follow_log_level(self, listener: Callable[[str], object]) -> Callable[[], object]:
        """Call `listener` with the level that the sole caller has chosen, now and when it chooses another."""
        return lambda: None

    def cancel_reason(self, call_id: str) -> str | None:
        """Why the sole caller has just cancelled that call, if it said."""
        return None
