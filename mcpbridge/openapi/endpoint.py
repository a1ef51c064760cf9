"""Where an API and its description are."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Self

from mcpbridge.client.connection.session import Options
from mcpbridge.client.endpoints import HttpServerInfo
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, SerializationError
from mcpbridge.core.names import as_globs
from mcpbridge.core.secrets import settings
from mcpbridge.core.secrets.settings import Setting
from mcpbridge.core.text import shorten
from mcpbridge.openapi.apps import InMemoryApp
from mcpbridge.openapi.client import ApiClient, Settings, Spec
from mcpbridge.openapi.description.api import Choices
from mcpbridge.openapi.description.operations import mapping_in
from mcpbridge.openapi.session import ApiSession
from mcpbridge.tools.outputs import json_value

MAX_ANSWER_BYTES = 4 * 2**20
_NO_SETTINGS = ("tags", "exclude_tags", "methods", "output_schemas", "max_answer_bytes", "credentials")


@dataclass(frozen=True, repr=False)
class OpenAPIServerInfo(HttpServerInfo):
    """A REST API, as `OpenAPIToolset` holds it. `MCPTool` takes one too.

    Args:
        spec: Its description: a path, a URL or a mapping.
        url: The base URL, in place of the description's servers.
        token: Sent as the description's security schemes ask, or else as a bearer token.
        headers: Sent with every request.
        auth: A `BrowserOAuth`, a `ClientCredentials` or an `httpx2.Auth`.
        credentials: Values by the name of a security scheme.
        server_variables: Values for the variables in the description's server URLs.
        tags: Offer only the operations with one of these tags, which may be globs.
        exclude_tags: Hide the operations with one of these.
        methods: Offer only the operations with one of these HTTP methods.
        output_schemas: Tell a model what each operation answers.
        max_answer_bytes: The largest answer to take.
        env_file: A file of `NAME=value` lines, read when connecting.

    Raises:
        TypeError: An argument has a type that cannot work.
        ConfigError: An argument is malformed.
    """

    spec: "Spec | os.PathLike[str]"
    _: KW_ONLY
    url: Setting | None = None  # type: ignore[assignment]  # the description may name it
    credentials: Mapping[str, Setting] = field(default_factory=dict)
    server_variables: Mapping[str, Setting] = field(default_factory=dict)
    tags: Sequence[str] | None = None
    exclude_tags: Sequence[str] = ()
    methods: Sequence[str] | None = None
    output_schemas: bool = False
    max_answer_bytes: int = MAX_ANSWER_BYTES

    def __post_init__(self) -> None:
        if not isinstance(self.spec, str | os.PathLike | Mapping | InMemoryApp):
            raise TypeError(f"spec must be a path, a URL or a mapping, not {type(self.spec).__name__}.")
        if isinstance(self.spec, str) and ("\n" in self.spec.strip() or self.spec.lstrip().startswith("{")):
            raise ConfigError("spec must be a path, a URL or a mapping, and not a description's text. Parse it first.")
        if type(self.max_answer_bytes) is not int or self.max_answer_bytes < 1:
            raise ConfigError("max_answer_bytes must be a positive whole number.")
        for option in ("tags", "exclude_tags", "methods"):
            if getattr(self, option) is not None:
                object.__setattr__(self, option, as_globs(getattr(self, option), option))
        for option in ("credentials", "server_variables"):
            if not isinstance(getattr(self, option), Mapping):
                raise TypeError(f"{option} must be a mapping of names to values.")
        adopted = {name: settings.adopted("token", value) for name, value in self.credentials.items()}
        if not all(isinstance(value, Setting) for value in adopted.values()):
            raise TypeError("A value in credentials must be text or a Secret. Only token and headers take a function.")
        object.__setattr__(self, "credentials", adopted)
        super().__post_init__()

    @property
    def label(self) -> str:
        if isinstance(self.spec, Mapping):
            return shorten(str(mapping_in(dict(self.spec), "info").get("title") or "API"), 80)
        return str(settings.shown("url", self.spec))

    @property
    def taken_from_callers(self) -> list[str]:
        return settings.taken_from_callers([self._settings(), self.credentials])

    @property
    def has_connection_per_caller(self) -> bool:
        return bool(self.taken_from_callers)

    @property
    def own_session(self) -> Callable[..., ApiSession]:
        return partial(ApiSession, lambda options: self.bound_to(options.variables)._opened(options))

    def _opened(self, options: Options) -> AbstractAsyncContextManager[ApiClient]:
        given = self.resolve()
        by_scheme = {name: value.strip() for name, value in given["credentials"].items() if value}
        choices = Choices(
            self.tags,
            self.exclude_tags or (),
            self.methods,
            self.output_schemas,
            headers=[
                name for name, value in given["headers"].items() if value is not None or callable(self.headers[name])
            ],
            has_credentials=bool(given["token"] or by_scheme or callable(self.token)),
        )
        chosen = Settings(
            given.get("spec", self.spec),
            given["url"],
            given["token"] and str(given["token"]).strip(),
            given["headers"],
            by_scheme,
            given["server_variables"],
            choices,
            self.max_answer_bytes,
        )
        return ApiClient.opened(self, chosen, timeout=options.timeout, served=options.audience is not None)

    def resolve(self) -> Json:
        """Whatever a scheme is called, its value is a credential."""
        by_scheme = {
            name: self.resolve_setting("credentials", each, "token") for name, each in self.credentials.items()
        }
        return {**super().resolve(), "credentials": by_scheme}

    def _settings(self) -> Json:
        """A description's own text is not searched for variables, or for credentials."""
        left_out = _NO_SETTINGS if isinstance(self.spec, str | os.PathLike) else (*_NO_SETTINGS, "spec")
        return {key: value for key, value in super()._settings().items() if key not in left_out}

    def literal_credentials(self) -> list[str]:
        spelled_out = [name for name, value in self.credentials.items() if settings.literal_names("token", value)]
        return [*super().literal_credentials(), *spelled_out]

    def _to_data(self) -> Json:
        if isinstance(self.spec, InMemoryApp):
            raise SerializationError("A toolset that was made from an app cannot be saved, since it has no address.")
        data = super()._to_data() | {key: getattr(self, key) for key in _NO_SETTINGS}
        # Whatever a scheme is called, its value is a credential.
        data["credentials"] = {name: settings.saved("token", value) for name, value in self.credentials.items()}
        if isinstance(self.spec, Mapping):
            data["spec"] = json_value(self.spec)
        return data

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        if isinstance(data["spec"], Mapping) and data["spec"].keys() & {"openapi", "swagger"}:
            loaded = super()._from_data({**data, "spec": ""})
            object.__setattr__(loaded, "spec", data["spec"])
            return loaded
        return super()._from_data(data)
