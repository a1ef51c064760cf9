"""The two `auth` sections: how we sign in to a server, and who may call the gateway."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from mcpbridge.core.schema.sections import Globs, Name, Section, Text, as_list

_TEXT_KEYS = ("client_id", "client_secret", "issuer", "redirect_uri", "client_metadata_url", "private_key", "algorithm")

Texts = Annotated[list[Text], BeforeValidator(as_list, json_schema_input_type=list[str | int] | str)]


def _as_words(value: Any) -> Any:
    return value.split() if isinstance(value, str) else value


class _SignIn(Section):
    client_secret: Text | None = Field(default=None, repr=False)
    """The secret that belongs to `client_id`, if it has one."""
    scopes: Annotated[list[Text], BeforeValidator(_as_words, json_schema_input_type=list[str] | str)] | None = None
    """The scopes to ask for, as a list or separated by spaces."""
    allow_insecure_http: StrictBool = False
    """Send tokens over plain HTTP beyond loopback."""


class OAuthSpec(_SignIn):
    """Sign in as a user, with `mcpbridge login`."""

    type: Literal["oauth"] = "oauth"
    """The way to sign in."""
    client_id: Text | None = None
    """The id of a client that was registered by hand. It needs `issuer`. By default, mcpbridge registers itself."""
    issuer: str | None = None
    """The URL of the authorization server that `client_id` is registered with."""
    redirect_uri: str | None = None
    """The loopback address that the browser is sent back to, as it was registered for `client_id`."""
    client_metadata_url: str | None = None
    """The URL of a published description of the client, in place of registering."""
    assume_pkce_support: StrictBool = False
    """Sign in even though the issuer does not advertise PKCE, as Entra and Cognito do not."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.client_secret and not self.client_id:
            raise ValueError("client_secret needs its client_id")
        if self.client_id and not self.issuer:
            raise ValueError("client_id needs issuer: the URL of the authorization server that it is registered with")
        return self


class ClientCredentialsSpec(_SignIn):
    """Sign in as a program, with a client_secret or a private_key."""

    type: Literal["client_credentials"]
    """The way to sign in."""
    issuer: str
    """The URL of the authorization server."""
    client_id: Text
    """The program's name at the authorization server."""
    private_key: str | None = Field(default=None, repr=False)
    """A key in PEM that signs an assertion, in place of `client_secret`."""
    algorithm: str = "RS256"
    """The JWT algorithm of `private_key`."""

    @model_validator(mode="after")
    def _has_one_proof(self) -> Self:
        if bool(self.client_secret) == bool(self.private_key):
            raise ValueError("it needs either client_secret or private_key")
        return self


def _by_type(section: Any) -> Any:
    if isinstance(section, str):
        section = {"type": section}
    if isinstance(section, _SignIn):
        return section
    if not isinstance(section, Mapping):
        raise ValueError("it must be oauth, or a mapping of its options")
    kind = section.get("type", "oauth")
    if kind == "oauth":
        return OAuthSpec.model_validate(section)
    if kind == "client_credentials":
        return ClientCredentialsSpec.model_validate(section)
    raise ValueError("its type must be oauth or client_credentials")


ClientAuthSpec = Annotated[
    OAuthSpec | ClientCredentialsSpec,
    BeforeValidator(_by_type, json_schema_input_type=OAuthSpec | ClientCredentialsSpec | Literal["oauth"]),
]


def lacks_a_text(section: Any) -> bool:
    """Whether a server's `auth` has something else, or nothing, where a text belongs."""
    if not isinstance(section, Mapping):
        return False
    return any(not isinstance(section.get(key, ""), str) for key in _TEXT_KEYS)


class _Access(Section):
    null_is_refused = True  # an `allow:` with nothing under it must not allow everything


class AllowSpec(_Access):
    """Globs of what a caller may use. A kind that is left out is not allowed."""

    tools: Globs = []
    """Globs of the tools that they may call, by their served names."""
    resources: Globs = []
    """Globs of the URIs that they may read."""
    prompts: Globs = []
    """Globs of the prompts that they may get."""
    read_only: StrictBool = False
    """Narrow `tools` to those that their server marks as read-only. Another role may still allow the rest."""


class DenySpec(_Access):
    """Globs of what a caller may not use, whatever allows it."""

    tools: Globs = []
    """Globs of the tools that they may not call, by their served names."""
    resources: Globs = []
    """Globs of the URIs that they may not read."""
    prompts: Globs = []
    """Globs of the prompts that they may not get."""


class _Holder(_Access):
    @model_validator(mode="before")
    @classmethod
    def _has_no_stray_rights(cls, data: Any) -> Any:
        for key in AllowSpec.model_fields:
            if isinstance(data, Mapping) and key in data:
                raise ValueError(f"{key} belongs under allow, as in allow: {{{key}: ...}}")
        return data


class RoleSpec(_Holder):
    """Rights that are written once. A caller has the sum of their roles."""

    allow: AllowSpec | None = None
    """What the role adds to its holders' rights. By default, nothing."""
    deny: DenySpec | None = None
    """What its holders may not use, whichever other role allows it."""


class TokenSpec(_Holder):
    """A bearer token that is admitted."""

    env: str = Field(repr=False)
    """The variable that holds the token, in the environment or in the file that `auth.envFile` names."""
    name: Text = ""
    """What tools and the audit log call its holder. By default, the variable's name."""
    env_file: Name | None = Field(default=None, alias="envFile")
    """A file of its holder's own NAME=value lines, which fill in ${caller:NAME} in a server's entry."""
    allow: AllowSpec | None = None
    """What its holder may use, besides what their roles allow. With neither this nor `roles`, everything."""
    deny: DenySpec | None = None
    """What its holder may not use, whatever allows it."""
    roles: Texts | None = None
    """Its holder's roles, which are names from `auth.roles`."""


class JWTSpec(_Holder):
    """Admits the tokens that an issuer has signed for this gateway."""

    issuer: str
    """What a token's `iss` must be, exactly. A token must have `exp` too. Its `sub` is the caller's name."""
    audience: str
    """What a token's `aud` must be. Usually the gateway's public URL, ending in /mcp."""
    jwks_url: str | None = None
    """Where the issuer's keys are. By default its metadata says."""
    resource_url: str | None = None
    """The gateway's public URL. By default the audience, if that is a URL."""
    env_folder: Name | None = Field(default=None, alias="envFolder")
    """A folder with a file for each caller, such as ada.env. Its NAME=value lines fill in ${caller:NAME}."""
    required_scopes: Globs = []
    """Scopes that every token must have, in `scope` or `scp`."""
    scopes: dict[str, AllowSpec] | None = None
    """What each scope allows. It adds to a caller's roles and does not narrow them. With none of `scopes`, `roles` and
    `allow`, every token may use everything.
    """
    allow: AllowSpec | None = None
    """What every token may use."""
    deny: DenySpec | None = None
    """What no token may use, whatever allows it."""
    roles_claim: Name = "groups"
    """The claim that holds a caller's groups. Dots lead into an object, as in realm_access.roles."""
    roles: dict[Text, Texts] | None = None
    """The roles that each group gives, which are names from `auth.roles`. A group that is not listed gives none. If
    `roles_claim` is set and this is not, each group gives the role of its own name.
    """
    revoked: Texts = []
    """Subjects who are refused, though their tokens have not expired."""


class ServingAuthSpec(_Access):
    """Who may call the gateway over HTTP."""

    env_file: Name | None = Field(default=None, alias="envFile")
    """A file of NAME=value lines that holds the tokens, in place of the environment."""
    roles: dict[Text, RoleSpec] = {}
    """Sets of rights by name, to give to tokens and to a JWT's groups."""
    tokens: list[TokenSpec] = []
    """The static bearer tokens that are admitted."""
    jwt: JWTSpec | None = None
    """Admits callers who have a JWT from your identity provider."""

    @model_validator(mode="after")
    def _admits_someone(self) -> Self:
        if not self.tokens and self.jwt is None:
            raise ValueError("it names no way to get in. Give it tokens or jwt, or remove it to admit everyone")
        return self
