"""A server's ways in, any of which admits a caller."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.state import State
from mcpbridge.server.auth.function import FunctionAuth
from mcpbridge.server.auth.providers import JWTAuth, TokenAuth, TokenRefused, Verified
from mcpbridge.server.auth.signing_keys import KeysUnavailable

Provider = TokenAuth | JWTAuth | FunctionAuth
IsRevoked = Callable[[Caller], bool]


class Authenticator:
    """Raises ConfigError if `auth` holds anything but providers and functions. `state` is for the functions."""

    def __init__(self, auth: Any, state: Callable[[], State | None]) -> None:
        given = list(auth) if isinstance(auth, list | tuple) else [auth]
        self.providers: list[Provider] = []
        self.on_replaced: list[Callable[[IsRevoked], Awaitable[object]]] = []
        """Each ends what the earlier providers admitted and these do not. A server that is running has one here."""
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
        _prepare(self.providers, ())

    async def replace_providers(self, providers: list[Provider]) -> IsRevoked:
        """Use them from now on, and end what they no longer admit. If they cannot be prepared, nothing has changed.

        Returns:
            The test of whether a caller has lost every way in. One whose token was only replaced has not.
        """
        before = self.providers
        _prepare(providers, before)
        self.providers = providers

        def is_revoked(caller: Caller) -> bool:
            return _recognized(caller, before) is not None and _recognized(caller, providers) is None

        for end in list(self.on_replaced):
            await end(is_revoked)
        return is_revoked

    def as_now(self, caller: Caller) -> Caller | None:
        """A caller who was admitted earlier, with their present rights. None if they have lost every way in."""
        return _recognized(caller, self.providers)

    def current(self, verified: Verified) -> Caller | None:
        """The caller of a token that was verified earlier, with their present rights. None if it is revoked."""
        if verified.digest:
            holders = [
                each for each in self.providers if isinstance(each, TokenAuth) and each.digest == verified.digest
            ]
            return _recognized(verified.caller, holders)
        kind = FunctionAuth if verified.issuer is None else JWTAuth
        return _recognized(verified.caller, [each for each in self.providers if isinstance(each, kind)])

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
        providers = self.providers
        verified = await self._verify(authorization)
        # They may have been replaced while an issuer's keys were fetched, too early for this request to be ended.
        return verified if providers is self.providers else await self.verify(authorization)

    async def _verify(self, authorization: str) -> Verified:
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


def _prepare(providers: Sequence[Provider], running: Sequence[Provider]) -> None:
    holders: dict[bytes, TokenAuth] = {}
    for provider in providers:
        if provider not in running:
            provider.prepare()
        if isinstance(provider, TokenAuth):
            first = holders.setdefault(provider.digest, provider)
            if first.clashes_with(provider):
                raise ConfigError(f"{first.env} and {provider.env} hold the same token. Give each caller its own.")
        elif isinstance(provider, JWTAuth):
            for old in running:
                if isinstance(old, JWTAuth):
                    provider.keep_keys_of(old)


def _recognized(caller: Caller, providers: Sequence[Provider]) -> Caller | None:
    # A function cannot be asked again without the token, which is not kept.
    found = [caller if isinstance(each, FunctionAuth) else each.recognize(caller) for each in providers]
    holders = [each for each in found if each is not None]
    # One name may have several tokens, each with rights of its own.
    unchanged = [each for each in holders if (each.allowed, each.denied) == (caller.allowed, caller.denied)]
    return next(iter(unchanged or holders), None)
