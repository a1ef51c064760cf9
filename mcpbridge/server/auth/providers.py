"""Who may call a server over HTTP, and what each caller may use."""

import hmac
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import jwt

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MCPBridgeError
from mcpbridge.core.names import as_globs
from mcpbridge.core.redaction import remember_secret
from mcpbridge.core.secrets.personal import env_file_in
from mcpbridge.core.text import suggest
from mcpbridge.server.auth.signing_keys import SigningKeys, is_private_channel

Allowed = Mapping[str, Sequence[str]]
_KINDS = ("tools", "resources", "prompts")
_CLOCK_SKEW_SECONDS = 60  # for a token from an issuer whose clock is ahead; expiry gets none
_EXPIRED = "The token has expired."
_REASONS: dict[type, str] = {
    jwt.ExpiredSignatureError: _EXPIRED,
    jwt.ImmatureSignatureError: "The token is not valid yet.",
    jwt.InvalidAudienceError: "The token was issued for another audience.",
    jwt.MissingRequiredClaimError: "The token lacks an audience or an expiry.",
}


class TokenRefused(MCPBridgeError):
    """Its text goes into a header, so it never quotes the token."""


@dataclass(frozen=True)
class Verified:
    """A caller, and the identity that their sessions and sealed state are bound to."""

    caller: Caller
    client_id: str
    issuer: str | None = None
    required_scopes: Sequence[str] = ()


class TokenAuth:
    """Admits callers who send the bearer token that is in an environment variable.

    Args:
        env: The variable's name. It is read when HTTP serving starts.
        name: What `Context.caller` and the audit log call its holder. By default, the variable's name.
        allow: Globs under `tools`, `resources` and `prompts`. A kind that is left out is closed. None allows all.
        env_file: Its holder's own `NAME=value` lines, for `${caller:NAME}` in a server's settings.

    Raises:
        ConfigError: `env` is no variable's name, or `allow` has another key or a value that is no list of globs.
    """

    def __init__(
        self,
        env: str,
        *,
        name: str | None = None,
        allow: Allowed | None = None,
        env_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(env, str) or not re.fullmatch(r"[A-Za-z_]\w*", env):
            raise ConfigError(
                "A token is given as the name of the environment variable that holds it, as in MCP_TOKEN."
            )
        self.env, self.name = env, name or env
        self.allow = None if allow is None else _checked(allow, "allow")
        self.env_file = None if env_file is None else _absolute(env_file)
        self.digest = b""

    def prepare(self) -> None:
        """Read the token as serving starts.

        Raises:
            ConfigError: The variable is not set, or holds what no header can carry.
        """
        token = os.environ.get(self.env, "").strip()
        if not token:
            raise ConfigError(f"The environment variable {self.env} must hold a token, and is not set or is empty.")
        remember_secret(token)
        if not re.fullmatch(r"[ -~]+", token):
            raise ConfigError(f"The token in {self.env} must be printable ASCII, since it travels in a header.")
        self.digest = sha256(token.encode()).digest()

    async def verify(self, token: str) -> Verified | None:
        """The token's holder, or None if it is another token."""
        if not hmac.compare_digest(sha256(token.encode()).digest(), self.digest):
            return None
        return Verified(Caller(self.name, allowed=self.allow, env_file=self.env_file), self.name)


class JWTAuth:
    """Admits callers whose JWT an issuer has signed for this server.

    Args:
        issuer: The tokens' `iss`, exactly.
        audience: The tokens' `aud`. Usually this server's public URL, ending in `/mcp`.
        jwks_url: Where the issuer's keys are. By default its metadata says.
        resource_url: This server's public URL, which clients ask tokens for. By default `audience`, if that is a URL.
        required_scopes: Scopes that every token must have.
        scopes: What each scope allows, as for `TokenAuth`. A token gets the sum of its scopes. None allows all.
        env_folder: Holds each caller's own `NAME=value` lines, for `${caller:NAME}`, in a file such as `ada.env`.

    Raises:
        ConfigError: The issuer or the audience is missing, a URL or a scope is malformed, or the issuer is not on
            HTTPS and there is no `jwks_url`.
    """

    def __init__(
        self,
        issuer: str,
        audience: str,
        *,
        jwks_url: str | None = None,
        resource_url: str | None = None,
        required_scopes: Sequence[str] = (),
        scopes: Mapping[str, Allowed] | None = None,
        env_folder: str | os.PathLike[str] | None = None,
    ) -> None:
        if not (issuer and audience and isinstance(issuer, str) and isinstance(audience, str)):
            raise ConfigError("Checking JWTs needs both an issuer and an audience (--jwt-issuer, --jwt-audience).")
        for key, url in (("jwks_url", jwks_url), ("resource_url", resource_url)):
            if url is not None and not _is_url(url):
                raise ConfigError(f"{key} must be a URL that starts with http:// or https://.")
        if jwks_url is None and not (_is_url(issuer) and is_private_channel(issuer)):
            raise ConfigError("The issuer must be an https:// URL, or else its keys must be named with jwks_url.")
        if not isinstance(scopes, Mapping | None):
            raise ConfigError("scopes must map each scope to what it allows. To demand scopes, use required_scopes.")
        self.issuer, self.audience, self.jwks_url = issuer, audience, jwks_url
        self.resource_url = resource_url or (audience if _is_url(audience) else None)
        self.required_scopes = as_globs(required_scopes, "required_scopes")
        self.scopes: dict[str, Allowed] | None = None
        if scopes is not None:
            self.scopes = {name: _checked(allowed, f"scopes.{name}") for name, allowed in scopes.items()}
        self.known_scopes = list(dict.fromkeys([*self.required_scopes, *(self.scopes or ())]))
        for scope in self.known_scopes:
            if not re.fullmatch(r"[!#-\[\]-~]+", scope):
                raise ConfigError(f"{scope!r} cannot be a scope: it must be ASCII, with no space, quote or backslash.")
        # A client on SSE asks for a token for the URL that it uses, which is this same server.
        self._audiences = [audience, re.sub(r"^(https?://.+)/mcp/?$", r"\1/sse", audience)]
        self.env_folder = None if env_folder is None else _absolute(env_folder)
        self._taken: set[str] = set()
        self.prepare()

    def keep_apart_from(self, tokens: Sequence[TokenAuth]) -> None:
        """Refuse a subject that would pass for the holder of one of these, by their name or by their env file."""
        self._taken = {each.casefold() for token in tokens for each in (token.name, token.env_file) if each}

    def prepare(self) -> None:
        """Forget the issuer's keys as serving starts. They are fetched for the first token."""
        self._keys = SigningKeys(self.issuer, self.jwks_url)

    async def verify(self, token: str) -> Verified | None:
        """None for a token that is not from this issuer.

        Raises:
            TokenRefused: It says that it is, and will not do.
        """
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except (jwt.PyJWTError, RecursionError):
            return None
        if unverified["payload"].get("iss") != self.issuer:
            return None
        claims = await self._claims(token, unverified["header"].get("kid"))
        granted = claims.get("scope") or claims.get("scp") or []
        if not isinstance(granted, list):
            granted = str(granted).split()
        scopes = tuple(map(str, granted))
        client = claims.get("client_id") or claims.get("azp")
        name = claims.get("sub") or client
        if not name:
            raise TokenRefused("The token names no subject and no client.")
        env_file = self.env_folder and env_file_in(self.env_folder, str(name))
        if str(name).casefold() in self._taken or (env_file and env_file.casefold() in self._taken):
            raise TokenRefused("The token's subject has the name or the env file of another caller.")
        caller = Caller(str(name), scopes=scopes, allowed=self._allowed(scopes), claims=claims, env_file=env_file)
        return Verified(caller, str(client or name), self.issuer, self.required_scopes)

    async def _claims(self, token: str, key_id: str | None) -> Json:
        for key, algorithms in await self._keys.named(key_id):
            try:
                claims: Json = jwt.decode(
                    token,
                    key,
                    algorithms,
                    {"require": ["exp", "aud"]},
                    audience=self._audiences,
                    issuer=self.issuer,
                    leeway=_CLOCK_SKEW_SECONDS,
                )
            except (jwt.PyJWTError, TypeError, OverflowError) as error:
                if type(error) in _REASONS:
                    raise TokenRefused(_REASONS[type(error)]) from None
            else:
                if float(claims["exp"]) <= time.time():
                    raise TokenRefused(_EXPIRED)
                return claims
        raise TokenRefused("The token is malformed, or none of its issuer's keys has signed it.")

    def _allowed(self, scopes: Sequence[str]) -> Allowed | None:
        if self.scopes is None:
            return None
        allowed: dict[str, list[str]] = {kind: [] for kind in _KINDS}
        for scope in scopes:
            for kind, globs in self.scopes.get(scope, {}).items():
                allowed[kind] += globs
        return allowed


Auth = TokenAuth | JWTAuth | Callable[..., Caller | Awaitable[Caller | None] | None]


def _checked(allowed: Any, where: str) -> Allowed:
    if not isinstance(allowed, Mapping):
        raise ConfigError(f"{where} must be a mapping, whose keys may be: {', '.join(_KINDS)}.")
    for kind in allowed:
        if kind not in _KINDS:
            raise ConfigError(f"{where} has no key {kind!r}.{suggest(str(kind), _KINDS)}")
    return {kind: as_globs(globs, f"{where}.{kind}") for kind, globs in allowed.items()}


def _absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 - a link may be pointed elsewhere later


def _is_url(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"https?://[\w.:\[\]-]+(/[!#-\[\]-~]*)?", text, re.ASCII) is not None
