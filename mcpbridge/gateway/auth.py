"""From a config's `auth` sections to the objects that sign in and that admit callers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mcpbridge.client.oauth.descriptors import BrowserOAuth, ClientCredentials
from mcpbridge.config.auth import ClientCredentialsSpec, OAuthSpec, ServingAuthSpec
from mcpbridge.config.models import Config
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.schema.sections import Section, validated
from mcpbridge.core.secrets import settings

if TYPE_CHECKING:
    from mcpbridge.server.auth.providers import JWTAuth, TokenAuth


def client_auth(spec: OAuthSpec | ClientCredentialsSpec) -> BrowserOAuth | ClientCredentials:
    """How to sign in to one server. It never opens a browser: that is `mcpbridge login`'s job."""
    options = spec.model_dump(exclude_unset=True, exclude={"type"})
    if isinstance(spec, OAuthSpec):
        return BrowserOAuth(open_browser=False, **options)
    return ClientCredentials(**options)


def auth_providers(config: Config) -> "list[TokenAuth | JWTAuth] | None":
    """Who may call over HTTP, or None if the config admits everyone.

    The section is checked only here, since serving on stdio does not use it.

    Raises:
        ConfigError: The section is wrong, or a variable in it is not set.
    """
    if config.auth is None:
        return None
    from mcpbridge.server.auth.providers import JWTAuth, TokenAuth  # PyJWT is slow to import

    spec = validated(ServingAuthSpec, settings.resolved("", config.auth, os.environ), "auth")
    tokens = []
    for index, token in enumerate(spec.tokens):
        with _errors_at(f"auth.tokens[{index}]"):
            tokens.append(TokenAuth(**_options(token, config)))
    if spec.jwt is None:
        return [*tokens]
    with _errors_at("auth.jwt"):
        jwt = JWTAuth(**_options(spec.jwt, config))
    if jwt.env_folder or any(entry.taken_from_callers for entry in config.enabled.values()):
        jwt.keep_apart_from(tokens)
    return [*tokens, jwt]


def _options(spec: Section, config: Config) -> dict[str, Any]:
    options = spec.model_dump(exclude_unset=True)
    for key in options.keys() & {"env_file", "env_folder"}:
        options[key] = config.base / os.path.expanduser(options[key])  # noqa: PTH111
    return options


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None
