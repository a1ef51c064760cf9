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
    scopes: Annotated[list[Text], BeforeValidator(_as_words, json_schema_input_type=list[str] | str)] | None = None
    allow_insecure_http: StrictBool = False
    """Send tokens over plain HTTP beyond loopback."""


class OAuthSpec(_SignIn):
    """Sign in as a user, with `mcpbridge login`."""

    type: Literal["oauth"] = "oauth"
    client_id: Text | None = None
    """For a client that was registered by hand."""
    issuer: str | None = None
    """The URL of the authorization server."""
    redirect_uri: str | None = None
    client_metadata_url: str | None = None
    assume_pkce_support: StrictBool = False
    """For an issuer that supports PKCE and does not advertise it, such as Entra or Cognito."""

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
    issuer: str
    """The URL of the authorization server."""
    client_id: Text
    private_key: str | None = Field(default=None, repr=False)
    """In PEM."""
    algorithm: str = "RS256"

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
    resources: Globs = []
    prompts: Globs = []
    read_only: StrictBool = False
    """Of `tools`, only those that their server marks as read-only."""


class DenySpec(_Access):
    """Globs of what a caller may not use, whatever allows it."""

    tools: Globs = []
    resources: Globs = []
    prompts: Globs = []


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
    """By default, nothing."""
    deny: DenySpec | None = None


class TokenSpec(_Holder):
    """A bearer token that is admitted."""

    env: str = Field(repr=False)
    """The variable that holds the token."""
    name: Text = ""
    """What the audit log calls its holder. By default, the variable's name."""
    env_file: Name | None = Field(default=None, alias="envFile")
    """Its holder's own NAME=value lines, for ${caller:NAME}."""
    allow: AllowSpec | None = None
    """With neither this nor roles, everything."""
    deny: DenySpec | None = None
    roles: Texts | None = None
    """Names from auth.roles."""


class JWTSpec(_Holder):
    """Admits the tokens that an issuer has signed for this gateway."""

    issuer: str
    audience: str
    jwks_url: str | None = None
    """Where the issuer's keys are. By default its metadata says."""
    resource_url: str | None = None
    """The gateway's public URL. By default the audience, if that is a URL."""
    env_folder: Name | None = Field(default=None, alias="envFolder")
    """Holds each caller's own NAME=value lines, for ${caller:NAME}, in a file such as ada.env."""
    required_scopes: Globs = []
    """Scopes that every token must have."""
    scopes: dict[str, AllowSpec] | None = None
    """What each scope allows. With none of scopes, roles and allow, every token may use everything."""
    allow: AllowSpec | None = None
    """What every token may use."""
    deny: DenySpec | None = None
    roles_claim: Name = "groups"
    """The claim that holds a caller's groups. Dots lead into an object, as in realm_access.roles."""
    roles: dict[Text, Texts] | None = None
    """By group, names from auth.roles. With roles_claim alone, each group gives the role of its own name."""
    revoked: Texts = []
    """Subjects who are refused, though their tokens have not expired."""


class ServingAuthSpec(_Access):
    """Who may call the gateway over HTTP."""

    env_file: Name | None = Field(default=None, alias="envFile")
    """A file of NAME=value lines that holds the tokens, in place of the environment."""
    roles: dict[Text, RoleSpec] = {}
    tokens: list[TokenSpec] = []
    jwt: JWTSpec | None = None

    @model_validator(mode="after")
    def _admits_someone(self) -> Self:
        if not self.tokens and self.jwt is None:
            raise ValueError("it names no way to get in. Give it tokens or jwt, or remove it to admit everyone")
        return self
