"""Where a server is. An endpoint is a value: making one does no I/O and resolves no variable."""

import os
import re
import shlex
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

from mcpbridge.client import credentials
from mcpbridge.client.credentials import CallerCredentials, Credential
from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, SerializationError
from mcpbridge.core.redaction import MASK
from mcpbridge.core.secrets import personal, settings
from mcpbridge.core.secrets.credentials import read_env_file
from mcpbridge.core.secrets.settings import Setting
from mcpbridge.core.serialization import Serializable, from_dict
from mcpbridge.core.text import shorten

if TYPE_CHECKING:
    import httpx2


@runtime_checkable
class Authorization(Protocol):
    """A serializable way to get tokens."""

    def build(self, url: str, environment: Mapping[str, str], *, served: bool = False) -> "httpx2.Auth": ...

    def literal_credentials(self) -> list[str]: ...

    def to_dict(self) -> Json: ...


@dataclass(frozen=True, repr=False)
class ServerInfo(Serializable):
    """Where a server is: the base of `StdioServerInfo`, `StreamableHttpServerInfo` and `SSEServerInfo`.

    Any text may hold `${NAME}`, which is looked up when connecting. `${caller:NAME}` comes from each caller's own
    `env_file`, and `${caller.name}` is their name.

    Args:
        env_file: A file of `NAME=value` lines, read when connecting. Its variables come before the environment's.
    """

    _: KW_ONLY
    env_file: str | None = None
    _variables: ClassVar[personal.CallerVariables | None] = None
    """In the copy that `bound_to` makes."""

    def __post_init__(self) -> None:
        for key, value in self._settings().items():
            object.__setattr__(self, key, settings.adopted(key, value))
            if key not in ("token", "headers"):
                settings.map_leaves(key, value, _refuse_function)
            if settings.taken_from_callers(value) and key not in personal.SETTINGS:
                raise ConfigError(f"{key} is the same for all callers, so it cannot hold ${{caller...}}.")

    @property
    def label(self) -> str:
        """What errors call the server."""
        raise NotImplementedError

    @property
    def is_per_caller(self) -> bool:
        """Whether each caller reaches the server as themselves."""
        return bool(self.taken_from_callers)

    @property
    def taken_from_callers(self) -> list[str]:
        """The variables that each caller has to have, and "caller.name" if their name is used."""
        return settings.taken_from_callers(self._settings())

    def bound_to(self, variables: personal.CallerVariables | None) -> Self:
        """The same endpoint, resolved with one caller's values."""
        if variables is None:
            return self
        bound = copy(self)
        object.__setattr__(bound, "_variables", variables)
        return bound

    @property
    def has_connection_per_caller(self) -> bool:
        """Whether each caller also needs a session and a listing of their own."""
        return self.is_per_caller

    @property
    def own_session(self) -> Callable[..., Any] | None:
        """For an endpoint that speaks no MCP, what makes the Session that stands in for a server's."""
        return None

    async def credentials_for(
        self, caller: Caller, *, server: str, seconds: float, last: CallerCredentials | None = None
    ) -> CallerCredentials:
        """What its functions give for that caller. See `credentials.credentials_for`."""
        return await credentials.credentials_for(caller, None, {}, server=server, seconds=seconds, last=last)

    def environment(self) -> Mapping[str, str]:
        """Where references are looked up."""
        return ChainMap(read_env_file(self.env_file), os.environ)  # a copy would not find ${ProgramFiles} on Windows

    def resolve(self) -> Json:
        """The settings with every reference filled in.

        Raises:
            ConfigError: A variable is not set, or the env file cannot be read.
        """
        environment = self.environment()
        return {key: self._resolved(key, key, value, environment) for key, value in self._settings().items()}

    def resolve_setting(self, setting: str, value: Any, key: str = "") -> Any:
        """As `resolve`, for a `value` that is kept elsewhere. `key` is what a text is stored under."""
        return self._resolved(setting, key, value, self.environment())

    def _resolved(self, setting: str, key: str, value: Any, environment: Mapping[str, str]) -> Any:
        fill = None if self._variables is None else partial(self._variables.fill, setting)
        return settings.resolved(key, value, environment, fill)

    def literal_credentials(self) -> list[str]:
        """The names of the credentials that are spelled out, and so keep this from being saved."""
        return settings.literal_names("", self._settings())

    def _settings(self) -> Json:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "auth"}

    def __repr__(self) -> str:
        masked = settings.map_leaves("", self._settings(), _mask_function)
        shown = ", ".join(f"{key}={value!r}" for key, value in settings.shown("", masked).items() if value)
        return f"{type(self).__name__}({shown})"

    def _to_data(self) -> Json:
        return settings.saved("", self._settings())  # type: ignore[no-any-return]

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(**settings.restored(data))


def _refuse_function(key: str, leaf: object) -> None:
    if callable(leaf):
        raise TypeError(f"{key} cannot be a function. Only a token or a header's value can.")


def _mask_function(key: str, leaf: object) -> object:
    return MASK if callable(leaf) else leaf  # the repr of a partial or a bound method may show what it holds


@dataclass(frozen=True, repr=False)
class StdioServerInfo(ServerInfo):
    """A server that is a program to start, with no shell.

    It does not get your whole environment: only `env`, `env_file`, a few basics such as PATH and HOME, and the
    variables that name private certificates. Its stderr goes to the logger `mcpbridge.upstream`.

    Args:
        command: The program's name on PATH, or its path.
        args: One item for each argument.
        env: More variables for it.
        cwd: Its working folder.
        env_file: A file of `NAME=value` lines, read when connecting.

    Raises:
        ConfigError: There is no command, or `args` is one string.
    """

    command: str
    args: Sequence[Setting] = ()
    _: KW_ONLY
    env: Mapping[str, Setting] = field(default_factory=dict)
    cwd: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.command, str | os.PathLike) or not self.command:
            raise ConfigError("A stdio server needs a command.")
        if isinstance(self.args, str):
            raise ConfigError("args must be a list, with one item for each argument.")
        object.__setattr__(self, "args", list(self.args or ()))
        object.__setattr__(self, "env", dict(self.env or {}))
        super().__post_init__()

    @property
    def label(self) -> str:
        return shorten(shlex.join(map(str, settings.shown("", [self.command, *self.args]))), 120)


@dataclass(frozen=True, repr=False)
class HttpServerInfo(ServerInfo):
    url: Setting
    _: KW_ONLY
    token: Credential | None = None
    """Sent as `Authorization: Bearer ...`."""
    headers: Mapping[str, Credential] = field(default_factory=dict)
    auth: "Authorization | httpx2.Auth | None" = None

    def __post_init__(self) -> None:
        if isinstance(self.url, str) and not re.match(r"(?i)https?://|\$\{", self.url):
            raise ConfigError("A server's URL must start with http:// or https://.")
        if callable(self.headers):
            raise TypeError('headers must be a mapping. A value may be a function: headers={"X-User": function}.')
        object.__setattr__(self, "headers", dict(self.headers or {}))
        super().__post_init__()
        self._check_credentials()

    def _check_credentials(self) -> None:
        credentials.check_type("token", self.token)
        for name, value in self.headers.items():
            if not isinstance(name, str):
                raise TypeError(f"A header's name must be text, not {type(name).__name__}.")
            credentials.check_type(f"the header {name!r}", value)
        if self.auth is not None and not isinstance(self.auth, Authorization):
            import httpx2

            if not isinstance(self.auth, httpx2.Auth):
                raise TypeError(
                    "auth must be a BrowserOAuth, a ClientCredentials or an httpx2.Auth, not "
                    f"{type(self.auth).__name__}. Give a token, or a function of the Caller, as token=."
                )
        given = [self.token, *(value for name, value in self.headers.items() if name.lower() == "authorization")]
        is_callers_own = any(map(callable, given)) or settings.taken_from_callers(given)
        if is_callers_own and sum(each is not None for each in (*given, self.auth)) > 1:
            raise ConfigError(
                "A caller's own credential could be replaced by another: give only one of token, auth and an "
                "Authorization header."
            )

    @property
    def is_per_caller(self) -> bool:
        return callable(self.token) or any(map(callable, self.headers.values())) or super().is_per_caller

    async def credentials_for(
        self, caller: Caller, *, server: str, seconds: float, last: CallerCredentials | None = None
    ) -> CallerCredentials:
        token, headers = self.token, self.headers
        return await credentials.credentials_for(caller, token, headers, server=server, seconds=seconds, last=last)

    def resolve(self) -> Json:
        """A function's place is None, until `CallerCredentials.added_to` fills it."""
        resolved: Json = settings.map_leaves("", super().resolve(), lambda _, leaf: None if callable(leaf) else leaf)
        return resolved

    @property
    def label(self) -> str:
        return str(settings.shown("url", self.url))

    def literal_credentials(self) -> list[str]:
        of_auth = self.auth.literal_credentials() if isinstance(self.auth, Authorization) else []
        return [*super().literal_credentials(), *of_auth]

    def _to_data(self) -> Json:
        if not isinstance(self.auth, Authorization | None):
            raise SerializationError("An httpx2.Auth cannot be saved. Use token=, headers= or one of our OAuth types.")
        data = settings.map_leaves("", super()._to_data(), _dump_if_function)
        return {**data, "auth": self.auth and self.auth.to_dict()}

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        auth: Any = data.get("auth") and from_dict(data["auth"])
        token = credentials.load_function(data.get("token"))
        headers = {name: credentials.load_function(value) for name, value in (data.get("headers") or {}).items()}
        return super()._from_data({**data, "token": token, "headers": headers, "auth": auth})


def _dump_if_function(key: str, leaf: Any) -> Any:
    return credentials.dump_function(leaf) if callable(leaf) else leaf


@dataclass(frozen=True, repr=False)
class StreamableHttpServerInfo(HttpServerInfo):
    """A server on Streamable HTTP.

    Args:
        url: Its address, which often ends in /mcp.
        token: Sent as `Authorization: Bearer ...`. It may be a function of the `Caller`, sync or async.
        headers: Sent with every request. A value may be such a function too.
        auth: A `BrowserOAuth`, a `ClientCredentials` or an `httpx2.Auth`.
        sse_fallback: Try the older SSE transport if the URL turns out not to speak Streamable HTTP.
        env_file: A file of `NAME=value` lines, read when connecting.

    Raises:
        ConfigError: The URL does not start with http:// or https://, or a caller's credential has a rival.
        TypeError: `token`, a header or `auth` has a type that cannot be sent.
    """

    _: KW_ONLY
    sse_fallback: bool = False


@dataclass(frozen=True, repr=False)
class SSEServerInfo(HttpServerInfo):
    """A server on the older HTTP+SSE transport.

    Args:
        url: The address of its event stream, which often ends in /sse.
        token: Sent as `Authorization: Bearer ...`. It may be a function of the `Caller`, sync or async.
        headers: Sent with every request. A value may be such a function too.
        auth: A `BrowserOAuth`, a `ClientCredentials` or an `httpx2.Auth`.
        env_file: A file of `NAME=value` lines, read when connecting.

    Raises:
        ConfigError: The URL does not start with http:// or https://, or a caller's credential has a rival.
        TypeError: `token`, a header or `auth` has a type that cannot be sent.
    """
