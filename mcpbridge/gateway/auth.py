"""From a config's `auth` sections to the objects that sign in and that admit callers."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from mcpbridge.config.auth import ClientCredentialsSpec, OAuthSpec, ServingAuthSpec
from mcpbridge.config.models import Config
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.schema.sections import Section, validated
from mcpbridge.core.secrets import settings
from mcpbridge.core.secrets.personal import read_callers_file
from mcpbridge.core.text import suggest

if TYPE_CHECKING:
    from mcpbridge.client.oauth.descriptors import BrowserOAuth, ClientCredentials
    from mcpbridge.server.auth.providers import JWTAuth, TokenAuth
    from mcpbridge.server.auth.rights import Role

Provider: TypeAlias = "TokenAuth | JWTAuth"


def client_auth(spec: OAuthSpec | ClientCredentialsSpec) -> "BrowserOAuth | ClientCredentials":
    """How to sign in to one server. It never opens a browser: that is `mcpbridge login`'s job."""
    from mcpbridge.client.oauth.descriptors import BrowserOAuth, ClientCredentials  # httpx2 is slow to import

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
    from mcpbridge.server.auth.rights import Role

    spec = validated(ServingAuthSpec, settings.resolved("", config.auth, os.environ), "auth")
    roles = {}
    for name, role in spec.roles.items():
        with _errors_at(f"auth.roles.{name}"):
            roles[name] = Role(name, **role.model_dump(exclude_unset=True))
    path = tokens_file(config)
    variables = _read_tokens(path) if path else {}
    tokens = []
    for index, token in enumerate(spec.tokens):
        with _errors_at(f"auth.tokens[{index}]"):
            options = _options(token, config)
            if token.roles is not None:
                options["roles"] = _named(token.roles, roles)
            tokens.append(TokenAuth(**options))
        if path:
            tokens[-1].read_from(str(path), variables)
    if spec.jwt is None:
        return [*tokens]
    with _errors_at("auth.jwt"):
        options = _options(spec.jwt, config)
        if spec.jwt.roles is not None:
            options["roles"] = {group: _named(names, roles) for group, names in spec.jwt.roles.items()}
        elif "roles_claim" in options:
            options["roles"] = roles
        jwt = JWTAuth(**options)
    if jwt.env_folder or any(entry.taken_from_callers for entry in config.enabled.values()):
        jwt.keep_apart_from(tokens)
    return [*tokens, jwt]


def tokens_file(config: Config) -> Path | None:
    """What `auth.envFile` names. Raises ConfigError if a variable in the path is not set."""
    written = config.auth.get("envFile") if isinstance(config.auth, dict) else None
    if not isinstance(written, str):
        return None
    return config.base / Path(settings.resolved("", written, os.environ)).expanduser()


def by_kind(providers: Sequence[Provider]) -> "tuple[list[TokenAuth], JWTAuth | None]":
    """A config's tokens, and its JWTs."""
    from mcpbridge.server.auth.providers import JWTAuth, TokenAuth

    tokens = [each for each in providers if isinstance(each, TokenAuth)]
    return tokens, next((each for each in providers if isinstance(each, JWTAuth)), None)


def _read_tokens(path: Path) -> dict[str, str]:
    try:
        return read_callers_file(str(path))
    except FileNotFoundError:
        raise ConfigError(f"auth.envFile: there is no file {path}. It holds a line NAME=TOKEN for each.") from None
    except ConfigError as error:
        raise ConfigError(f"auth.envFile: {str(error).replace('their env file', str(path))}") from None


def _named(names: Sequence[str], roles: "Mapping[str, Role]") -> "list[Role]":
    for name in names:
        if name not in roles:
            raise ConfigError(f"there is no role {name!r} in auth.roles.{suggest(name, roles)}")
    return [roles[name] for name in names]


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
