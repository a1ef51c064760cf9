"""A server object in this process as an endpoint."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from mcpbridge.client import credentials
from mcpbridge.client.endpoints import ServerInfo
from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.secrets.settings import Setting
from mcpbridge.protocol.memory import MemoryServer


def as_memory_server(candidate: Any) -> MemoryServer | None:
    """For a ToolServer, or another library's server."""
    if isinstance(candidate, MemoryServer):
        return candidate
    adapted: MemoryServer | None = adapter_for(type(candidate)).as_server(candidate)
    return adapted


@dataclass(frozen=True, repr=False)
class InMemoryServerInfo(ServerInfo):
    """Raises TypeError for a `token` or `headers` that the server could not be given."""

    server: Any
    _: KW_ONLY
    token: Setting | None = None
    headers: Mapping[str, Setting] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (self.token is not None or self.headers) and not self.adapted.checks_tokens:
            raise TypeError("In memory, only a ToolServer can be given a token or headers. Run this server over HTTP.")
        for name, value in {"token": self.token, **self.headers}.items():
            credentials.check_type(name, value)
            if callable(value):
                raise TypeError(f"In memory, {name} cannot be a function. Make a toolset for each caller.")
        super().__post_init__()

    @property
    def adapted(self) -> MemoryServer:
        adapted = as_memory_server(self.server)
        assert adapted is not None
        return adapted

    @property
    def label(self) -> str:
        return self.adapted.name

    @property
    def skips_auth(self) -> bool:
        has_token = self.token is not None or "authorization" in map(str.lower, self.headers)
        return self.adapted.has_auth and not has_token

    def sent_headers(self) -> dict[str, str]:
        """With names in lower case, as a server sees them.

        Raises:
            ConfigError: A variable is not set, or HTTP could not carry a header.
        """
        resolved = self.resolve()
        headers = {name.lower(): str(value) for name, value in resolved["headers"].items()}
        if resolved["token"] is not None:
            headers["authorization"] = f"Bearer {resolved['token']}".strip()
        for name, value in headers.items():
            credentials.check_header(name, value)
        return headers

    def _settings(self) -> Json:
        return {"token": self.token, "headers": self.headers}

    def __repr__(self) -> str:
        return f"<{type(self.server).__name__} {self.label!r}>"

    def to_dict(self) -> Json:
        raise SerializationError(
            f"The server {self.label!r} is an object in this process, and has no address to save. "
            "Use its URL, or a StdioServerInfo that starts it."
        )
