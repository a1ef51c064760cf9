"""A server's ways in, any of which admits a caller."""

from collections.abc import Callable
from typing import Any

from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.state import State
from mcpbridge.server.auth.function import FunctionAuth
from mcpbridge.server.auth.providers import JWTAuth, TokenAuth, TokenRefused, Verified
from mcpbridge.server.auth.signing_keys import KeysUnavailable

Provider = TokenAuth | JWTAuth | FunctionAuth


class Authenticator:
    """Raises ConfigError if `auth` holds anything but providers and functions. `state` is for the functions."""

    def __init__(self, auth: Any, state: Callable[[], State | None]) -> None:
        given = list(auth) if isinstance(auth, list | tuple) else [auth]
        self.providers: list[Provider] = []
        for each in given or [None]:
            if isinstance(each, Provider):
                self.providers.append(each)
            elif callable(each) and not isinstance(each, type):
                self.providers.append(FunctionAuth(each, state))
            else:
                raise ConfigError(
                    "auth must be a TokenAuth, a JWTAuth, a function from a token to a Caller, or a list of them. "
                    "None admits everyone."
                )

    def extend(self, providers: list[Provider]) -> None:
        """Raises ConfigError for a second JWTAuth with the same issuer and audience."""
        own = [(each.issuer, each.audience) for each in self.providers if isinstance(each, JWTAuth)]
        for each in providers:
            if isinstance(each, JWTAuth) and (each.issuer, each.audience) in own:
                raise ConfigError(
                    f"The server checks the JWTs of {each.issuer} itself. Leave out --jwt-issuer and its flags, "
                    "and set any scopes on the server's own JWTAuth."
                )
        self.providers += providers

    def prepare(self) -> None:
        """Raises ConfigError if a token is not set, or two callers have the same."""
        self.replace_providers(self.providers)

    def replace_providers(self, providers: list[Provider]) -> None:
        """Prepare them, and use them from the next request on. If that fails, nothing has changed."""
        holders: dict[bytes, TokenAuth] = {}
        for provider in providers:
            provider.prepare()
            if isinstance(provider, TokenAuth):
                first = holders.setdefault(provider.digest, provider)
                if (first.name, first.allow) != (provider.name, provider.allow):
                    raise ConfigError(f"{first.env} and {provider.env} hold the same token. Give each caller its own.")
        self.providers = providers

    async def admitted(self, authorization: str) -> Caller:
        """For a connection that is checked once. Raises as `prepare` and `verify` do."""
        self.prepare()
        verified = await self.verify(authorization)
        for scope in set(verified.required_scopes) - set(verified.caller.scopes):
            raise TokenRefused(f"The token lacks the scope {scope!r}.")
        return verified.caller

    async def verify(self, authorization: str) -> Verified:
        """The caller who sends that Authorization header.

        Raises:
            TokenRefused: No provider admits them.
            KeysUnavailable: One that might cannot tell for now.
        """
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise TokenRefused("Send a token, in the header Authorization: Bearer TOKEN.")
        failure: Exception = TokenRefused("The token is not one that this server accepts.")
        for provider in self.providers:
            try:
                if verified := await provider.verify(token.strip()):
                    return verified
            except (TokenRefused, KeysUnavailable) as error:
                if not isinstance(failure, KeysUnavailable):
                    failure = error  # a later provider may still admit them
        raise failure
