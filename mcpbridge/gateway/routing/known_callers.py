"""Who a server with a connection for each caller is reached as, where nobody is verified: on stdio, or in a command."""

from collections.abc import Iterable
from contextlib import suppress

from mcpbridge.config.models import Config
from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.credentials import CALLERS_NAME
from mcpbridge.core.secrets.personal import env_file_in, read_callers_file
from mcpbridge.core.text import shorten, suggest
from mcpbridge.gateway.auth import auth_providers
from mcpbridge.gateway.routing.upstream import Upstream

_ANYONE = Caller("local")


def serve_one_user(
    servers: Iterable[object], config: Config, name: str | None, *, only_lists: bool = False
) -> dict[str, str]:
    """Give each of them one connection. One that needs a caller, and has none, says so when it is started.

    Args:
        servers: Toolsets, of which none has been started.
        config: The one that they are from.
        name: Whose name and env file to use.
        only_lists: No tool is called, so without a `name` the first token's holder who has the variables will do.

    Returns:
        By server, whom it is reached as, where that matters.

    Raises:
        ConfigError: The config has no caller of that name, or its `auth` is wrong.
    """
    named = None if name is None else caller_named(config, name)
    reached_as = {}
    for server in servers:
        if not isinstance(server, Upstream) or not server.is_per_caller:
            continue
        if not server.taken_from_callers:
            server.serve_only(_ANYONE)
            continue
        caller = named or (_first_able(config, server.taken_from_callers) if only_lists else Caller())
        server.serve_only(caller)
        if caller.name:
            reached_as[server.name] = caller.name
    return reached_as


def caller_named(config: Config, name: str) -> Caller:
    """A token's holder, or else a JWT's subject. Raises ConfigError if there can be none of that name."""
    holders = token_holders(config)
    for caller in holders:
        if caller.name == name:
            return caller
    for provider in auth_providers(config) or ():
        if name and hasattr(provider, "env_folder"):
            return Caller(name, env_file=provider.env_folder and env_file_in(provider.env_folder, name))
    hint = suggest(name, [str(each.name) for each in holders]) or " Give the name of one of auth.tokens."
    raise ConfigError(f"{config.path.name} has no caller named {shorten(name)!r}.{hint}")


def token_holders(config: Config) -> list[Caller]:
    """With only what a server gets of them. Raises ConfigError if `auth` is wrong."""
    if config.auth is None:
        return []
    from mcpbridge.server.auth.providers import TokenAuth  # PyJWT is slow to import

    tokens = [each for each in auth_providers(config) or () if isinstance(each, TokenAuth)]
    return [Caller(each.name, env_file=each.env_file) for each in tokens]


def lacking(caller: Caller, taken: Iterable[str]) -> list[str]:
    """Those of the variables that the caller has no value for."""
    given: dict[str, str] = {}
    with suppress(FileNotFoundError, ConfigError):
        given = {} if caller.env_file is None else read_callers_file(caller.env_file)
    return [name for name in taken if name != CALLERS_NAME and name not in given]


def _first_able(config: Config, taken: list[str]) -> Caller:
    """If all lack something, the one who lacks least, so that the error names it."""
    return min(token_holders(config), key=lambda caller: len(lacking(caller, taken)), default=Caller())
