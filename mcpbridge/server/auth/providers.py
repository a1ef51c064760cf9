"""Who may call a server over HTTP, and what each caller may use."""

import hmac
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Self

import jwt

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MCPBridgeError
from mcpbridge.core.names import as_globs
from mcpbridge.core.redaction import remember_secret
from mcpbridge.core.secrets.personal import env_file_in
from mcpbridge.server.auth.rights import Allowed, Denied, Role, checked_allow, checked_deny, checked_roles, rights_of
from mcpbridge.server.auth.signing_keys import SigningKeys, is_private_channel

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
    digest: bytes = b""
    """Of a static token, by which it is told from its holder's others."""


class TokenAuth:
    """Admits callers who send the bearer token that is in an environment variable.

    Args:
        env: The variable's name. It is read when HTTP serving starts.
        name: What `Context.caller` and the audit log call its holder. By default, the variable's name.
        allow: Globs under `tools`, `resources` and `prompts`. A kind that is left out is closed. `read_only: True`
            narrows `tools` to those that are marked read-only. With neither this nor `roles`, all is allowed.
        deny: Globs of the same three kinds, which are closed whatever allows them.
        roles: Its holder's roles, whose `allow` and `deny` are added to these.
        env_file: Its holder's own `NAME=value` lines, for `${caller:NAME}` in a server's settings.

    Raises:
        ConfigError: `env` is no variable's name, or `allow`, `deny` or `roles` is malformed.
    """

    def __init__(
        self,
        env: str,
        *,
        name: str | None = None,
        allow: Allowed | None = None,
        deny: Denied | None = None,
        roles: Role | Sequence[Role] | None = None,
        env_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(env, str) or not re.fullmatch(r"[A-Za-z_]\w*", env):
            raise ConfigError(
                "A token is given as the name of the environment variable that holds it, as in MCP_TOKEN."
            )
        self.env, self.name = env, name or env
        self.allow, self.deny = checked_allow(allow), checked_deny(deny)
        self.roles = None if roles is None else checked_roles(roles, "roles")
        self.env_file = None if env_file is None else _absolute(env_file)
        self.digest = b""
        self._source: tuple[str, Mapping[str, str]] | None = None

    @property
    def caller(self) -> Caller:
        """Its holder."""
        return Caller(self.name, env_file=self.env_file, **rights_of([self.allow], self.deny, self.roles))

    def read_from(self, path: str, variables: Mapping[str, str]) -> None:
        """Take the token from the variables of that file, and not from the environment."""
        self._source = (path, variables)

    def prepare(self) -> None:
        """Read the token as serving starts.

        Raises:
            ConfigError: The variable is not set, or holds what no header can carry.
        """
        token = (os.environ if self._source is None else self._source[1]).get(self.env, "").strip()
        if not token and self._source is not None:
            raise ConfigError(
                f"{self._source[0]} has no token for {self.env}. Add the line {self.env}=TOKEN, "
                "or remove its entry from auth.tokens."
            )
        if not token:
            raise ConfigError(f"The environment variable {self.env} must hold a token, and is not set or is empty.")
        remember_secret(token)
        if not re.fullmatch(r"[ -~]+", token):
            raise ConfigError(f"The token in {self.env} must be printable ASCII, since it travels in a header.")
        self.digest = sha256(token.encode()).digest()
        self._verified = Verified(self.caller, self.name, digest=self.digest)

    def clashes_with(self, other: "TokenAuth") -> bool:
        """Whether one token would stand for two callers."""
        return self.digest == other.digest and self.caller != other.caller

    async def verify(self, token: str) -> Verified | None:
        """The token's holder, or None if it is another token."""
        if not hmac.compare_digest(sha256(token.encode()).digest(), self.digest):
            return None
        return self._verified

    def recognize(self, caller: Caller) -> Caller | None:
        """A caller who was admitted earlier, with the rights that they have now. None if they are not its holder."""
        own = self._verified.caller
        return own if (caller.name, caller.env_file, caller.claims) == (own.name, own.env_file, {}) else None


class JWTAuth:
    """Admits callers whose JWT an issuer has signed for this server.

    Args:
        issuer: What a token's `iss` must be, exactly. A token must have `exp` too. Its `sub` is the caller's name.
        audience: What a token's `aud` must be. Usually this server's public URL, ending in `/mcp`.
        jwks_url: Where the issuer's keys are. By default its metadata says.
        resource_url: This server's public URL, which clients ask tokens for. By default `audience`, if that is a URL.
        required_scopes: Scopes that every token must have, in `scope` or `scp`.
        scopes: What each scope allows, as for `TokenAuth`. A token gets the sum of its scopes, its roles and `allow`.
            With none of the three, all is allowed.
        allow: What every token may use, as for `TokenAuth`.
        deny: What no token may use.
        roles: The role or roles that each group gives, where a group is a value of the claim `roles_claim`. A group
            that is not listed gives none.
        roles_claim: The claim that holds a caller's groups. Dots lead into an object, as in `realm_access.roles`.
        revoked: Subjects who are refused, though their tokens have not expired.
        env_folder: Holds each caller's own `NAME=value` lines, for `${caller:NAME}`, in a file such as `ada.env`.

    Raises:
        ConfigError: The issuer or the audience is missing, a URL or a scope is malformed, or the issuer is not on HTTPS
            and there is no `jwks_url`.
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
        allow: Allowed | None = None,
        deny: Denied | None = None,
        roles: Mapping[str, Role | Sequence[Role]] | None = None,
        roles_claim: str = "groups",
        revoked: Sequence[str] = (),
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
            self.scopes = {
                name: checked_allow(() if each is None else each, f"scopes.{name}") or {}
                for name, each in scopes.items()
            }
        if not isinstance(roles, Mapping | None):
            raise ConfigError('roles must map each value of the claim to its roles, as in {"engineering": writer}.')
        self.roles: dict[str, list[Role]] | None = None
        if roles is not None:
            self.roles = {str(group): checked_roles(each, f"roles.{group}") for group, each in roles.items()}
        self.allow, self.deny = checked_allow(allow), checked_deny(deny)
        self.roles_claim, self.revoked = roles_claim, as_globs(revoked, "revoked")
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

    def keep_keys_of(self, old: "JWTAuth") -> None:
        """So that a reload does not depend on reaching the issuer."""
        if (old.issuer, old.jwks_url) == (self.issuer, self.jwks_url):
            self._keys = old._keys

    def without(self, subjects: Sequence[str]) -> Self:
        """A copy that refuses those subjects too."""
        narrowed = copy(self)
        narrowed.revoked = list(dict.fromkeys([*self.revoked, *subjects]))
        return narrowed

    def recognize(self, caller: Caller) -> Caller | None:
        """A caller who was admitted earlier, with the rights that they have now. None if it would refuse them."""
        audiences = caller.claims.get("aud")
        is_for_us = any(each in self._audiences for each in (audiences if isinstance(audiences, list) else [audiences]))
        if caller.claims.get("iss") != self.issuer or not is_for_us:
            return None
        try:
            now = self._holder(dict(caller.claims)).caller
        except TokenRefused:
            return None
        return now if now.env_file == caller.env_file and set(self.required_scopes) <= set(now.scopes) else None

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
        return self._holder(await self._claims(token, unverified["header"].get("kid")))

    def _holder(self, claims: Json) -> Verified:
        granted = claims.get("scope") or claims.get("scp") or []
        if not isinstance(granted, list):
            granted = str(granted).split()
        scopes = tuple(map(str, granted))
        client = claims.get("client_id") or claims.get("azp")
        name = claims.get("sub") or client
        if not name:
            raise TokenRefused("The token names no subject and no client.")
        if str(name) in self.revoked:
            raise TokenRefused("The token's subject has been revoked.")
        env_file = self.env_folder and env_file_in(self.env_folder, str(name))
        if str(name).casefold() in self._taken or (env_file and env_file.casefold() in self._taken):
            raise TokenRefused("The token's subject has the name or the env file of another caller.")
        rights = self.rights_for(scopes, self._groups(claims))
        caller = Caller(str(name), scopes=scopes, claims=claims, env_file=env_file, **rights)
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

    def _groups(self, claims: Json) -> list[str]:
        if self.roles is None:
            return []
        found: Any = claims
        for key in [self.roles_claim] if self.roles_claim in claims else self.roles_claim.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        elsewhere = claims.get("_claim_names")  # as Entra does for someone in very many groups
        if found is None and isinstance(elsewhere, dict) and self.roles_claim in elsewhere:
            raise TokenRefused("The issuer left the groups out of the token, so the caller's roles are not known.")
        return [str(each) for each in (found if isinstance(found, list | dict) else [found]) if each is not None]

    def rights_for(self, scopes: Sequence[str], groups: Sequence[str]) -> Json:
        """The `allowed`, `denied` and `roles` of a caller who has those scopes and is in those groups."""
        allows = [self.allow]
        if self.scopes is not None:
            allows += [{}, *(self.scopes.get(scope) for scope in scopes)]
        roles = None if self.roles is None else [role for group in groups for role in self.roles.get(group, ())]
        return rights_of(allows, self.deny, roles)


Auth = TokenAuth | JWTAuth | Callable[..., Caller | Awaitable[Caller | None] | None]


def _absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 - a link may be pointed elsewhere later


def _is_url(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"https?://[\w.:\[\]-]+(/[!#-\[\]-~]*)?", text, re.ASCII) is not None
