"""Where a server is. An endpoint is a value: making one does no I/O and resolves no variable."""

import os
import re
import shlex
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Protocol, Self

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets import settings
from mcpbridge.core.secrets.credentials import read_env_file
from mcpbridge.core.secrets.settings import Setting
from mcpbridge.core.serialization import Serializable, from_dict
from mcpbridge.core.text import shorten

if TYPE_CHECKING:
    import httpx2


class Authorization(Protocol):
    """A serializable way to get tokens."""

    def build(self, url: str, environment: Mapping[str, str], *, served: bool = False) -> "httpx2.Auth": ...

    def literal_credentials(self) -> list[str]: ...

    def to_dict(self) -> Json: ...


@dataclass(frozen=True, repr=False)
class ServerInfo(Serializable):
    """Where a server is: the base of `StdioServerInfo`, `StreamableHttpServerInfo` and `SSEServerInfo`.

    Any text may hold `${NAME}`, which is looked up when connecting.

    Args:
        env_file: A file of `NAME=value` lines, read when connecting. Its variables come before the environment's.
    """

    _: KW_ONLY
    env_file: str | None = None

    def __post_init__(self) -> None:
        for key, value in self._settings().items():
            object.__setattr__(self, key, settings.adopted(key, value))

    @property
    def label(self) -> str:
        """What errors call the server."""
        raise NotImplementedError

    def environment(self) -> Mapping[str, str]:
        """Where references are looked up."""
        return ChainMap(read_env_file(self.env_file), os.environ)  # a copy would not find ${ProgramFiles} on Windows

    def resolve(self) -> Json:
        """The settings with every reference filled in.

        Raises:
            ConfigError: A variable is not set, or the env file cannot be read.
        """
        return settings.resolved("", self._settings(), self.environment())  # type: ignore[no-any-return]

    def literal_credentials(self) -> list[str]:
        """The names of the credentials that are spelled out, and so keep this from being saved."""
        return settings.literal_names("", self._settings())

    def _settings(self) -> Json:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "auth"}

    def __repr__(self) -> str:
        shown = ", ".join(f"{key}={value!r}" for key, value in settings.shown("", self._settings()).items() if value)
        return f"{type(self).__name__}({shown})"

    def _to_data(self) -> Json:
        return settings.saved("", self._settings())  # type: ignore[no-any-return]

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(**settings.restored(data))


@dataclass(frozen=True, repr=False)
class StdioServerInfo(ServerInfo):
    """A program to start, with no shell.

    It gets `env`, `env_file`, a few basics such as PATH and HOME, and the variables that name private certificates.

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
    token: Setting | None = None
    """Sent as `Authorization: Bearer ...`."""
    headers: Mapping[str, Setting] = field(default_factory=dict)
    auth: Authorization | None = None

    def __post_init__(self) -> None:
        if isinstance(self.url, str) and not re.match(r"(?i)https?://|\$\{", self.url):
            raise ConfigError("A server's URL must start with http:// or https://.")
        object.__setattr__(self, "headers", dict(self.headers or {}))
        super().__post_init__()

    @property
    def label(self) -> str:
        return str(settings.shown("url", self.url))

    def literal_credentials(self) -> list[str]:
        return [*super().literal_credentials(), *(self.auth.literal_credentials() if self.auth else ())]

    def _to_data(self) -> Json:
        return {**super()._to_data(), "auth": self.auth and self.auth.to_dict()}

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        auth: Any = data.get("auth") and from_dict(data["auth"])
        return super()._from_data({**data, "auth": auth})


@dataclass(frozen=True, repr=False)
class StreamableHttpServerInfo(HttpServerInfo):
    """A server on Streamable HTTP.

    Args:
        url: Its address, which often ends in /mcp.
        token: Sent as `Authorization: Bearer ...`.
        headers: Sent with every request.
        auth: A `BrowserOAuth` or `ClientCredentials`.
        sse_fallback: Try the older SSE transport if the URL turns out not to speak Streamable HTTP.
        env_file: A file of `NAME=value` lines, read when connecting.

    Raises:
        ConfigError: The URL does not start with http:// or https://.
    """

    _: KW_ONLY
    sse_fallback: bool = False


@dataclass(frozen=True, repr=False)
class SSEServerInfo(HttpServerInfo):
    """A server on the older HTTP+SSE transport.

    Args:
        url: The address of its event stream, which often ends in /sse.
        token: Sent as `Authorization: Bearer ...`.
        headers: Sent with every request.
        auth: A `BrowserOAuth` or `ClientCredentials`.
        env_file: A file of `NAME=value` lines, read when connecting.

    Raises:
        ConfigError: The URL does not start with http:// or https://.
    """
