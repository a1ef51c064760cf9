"""OAuth as a client. The descriptors are values that hold no token, and the SDK runs the flows."""

import os
import secrets
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeGuard

from mcpbridge.client.endpoints import Authorization, HttpServerInfo
from mcpbridge.client.oauth import tokens
from mcpbridge.client.proxies import ProxyFailure, new_http_client
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import remember_token
from mcpbridge.core.secrets import settings
from mcpbridge.core.secrets.settings import Setting
from mcpbridge.core.serialization import Serializable

if TYPE_CHECKING:
    import httpx2
    from mcp.client.oauth import OAuthError, UserAuth

_ASSERTION_SECONDS = 300


@dataclass(frozen=True, repr=False, kw_only=True)
class _Descriptor(Serializable):
    client_secret: Setting | None = None
    scopes: Sequence[str] | None = None
    allow_insecure_http: bool = False
    """Send tokens over plain HTTP beyond loopback."""

    def __post_init__(self) -> None:
        if isinstance(self.scopes, str):
            object.__setattr__(self, "scopes", self.scopes.split())
        if not isinstance(self.scopes, list | tuple | None):
            raise ConfigError("scopes must be a list of names.")
        if not isinstance(self.allow_insecure_http, bool):
            raise ConfigError("allow_insecure_http must be true or false.")
        for key, value in self._settings().items():
            object.__setattr__(self, key, settings.adopted(key, value))

    def literal_credentials(self) -> list[str]:
        return settings.literal_names("", self._settings())

    def _settings(self) -> Json:
        changed = [each.name for each in fields(self) if getattr(self, each.name) != each.default]
        return {name: getattr(self, name) for name in changed}

    def _resolved(self, environment: Mapping[str, str]) -> Json:
        return {**vars(self), **settings.resolved("", self._settings(), environment)}

    def __repr__(self) -> str:
        shown = ", ".join(f"{key}={value!r}" for key, value in settings.shown("", self._settings()).items())
        return f"{type(self).__name__}({shown})"

    def _to_data(self) -> Json:
        return settings.saved("", self._settings())  # type: ignore[no-any-return]

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(**settings.restored(data))


@dataclass(frozen=True, repr=False, kw_only=True)
class BrowserOAuth(_Descriptor):
    """Sign in as a user. Tokens are kept in the user's data folder and refreshed.

    Most servers need no argument. Where a client has to be registered by hand, pass `client_id`, its `issuer`, and
    the `redirect_uri` that was registered.

    Args:
        client_id: A client that was registered by hand.
        client_secret: That client's secret, if it has one.
        issuer: The URL of the authorization server that the client is registered with.
        redirect_uri: The loopback address that the browser is sent back to.
        client_metadata_url: A published description of the client, in place of registering.
        scopes: What to ask for. By default, what the server names.
        assume_pkce_support: Sign in even though the issuer does not advertise PKCE, as Entra and Cognito do not.
        allow_insecure_http: Send tokens over plain HTTP beyond loopback.
        open_browser: Without it, and in any toolset that is served, a missing login is an error that names
            `mcpbridge login`.

    Raises:
        ConfigError: An argument has the wrong type, or lacks another that it needs.
    """

    client_id: Setting | None = None
    issuer: Setting | None = None
    redirect_uri: str | None = None
    client_metadata_url: str | None = None
    assume_pkce_support: bool = False
    open_browser: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.assume_pkce_support, bool):
            raise ConfigError("assume_pkce_support must be true or false.")
        if self.client_secret and not self.client_id:
            raise ConfigError("client_secret needs its client_id.")
        if self.client_id and not self.issuer:
            raise ConfigError("client_id needs issuer: the URL of the authorization server that it is registered with.")
        super().__post_init__()

    def build(self, url: str, environment: Mapping[str, str] = os.environ, *, served: bool = False) -> "UserAuth":
        from mcp.client.oauth import authorize_in_browser

        interactive = self.open_browser and not served
        return self.for_server(url, environment, authorize_in_browser if interactive else self._name_login_command)

    def for_server(self, url: str, environment: Mapping[str, str], sign_in: Any) -> "UserAuth":
        """The stored login for `url`. `sign_in` is awaited when there is none, or it will no longer do."""
        from mcp.client.oauth import OAuthApp, RegisteredClient, ServerSettings

        given = self._resolved(environment)
        with _as_config_error():
            client = {key: given[key] for key in ("issuer", "client_id", "client_secret")}
            chosen = ServerSettings(
                client=RegisteredClient(**client) if self.client_id else None,
                # The user has named whom they trust, or has published the one redirect URI that they have.
                allow_fixed_redirect_uri=bool(self.issuer or self.client_metadata_url),
                assume_pkce_support=self.assume_pkce_support,
                **{key: given[key] for key in ("issuer", "scopes", "redirect_uri", "allow_insecure_http")},
            )
            app = OAuthApp(
                "mcpbridge",
                store=tokens.open_store(url),
                authorization_handler=sign_in,
                client_metadata_url=given["client_metadata_url"],
                server_settings={url: chosen},
                http_client_factory=new_http_client,
            )
            return app.auth(url, user_id="local")

    async def _name_login_command(self, auth: "UserAuth", _challenge: object) -> NoReturn:
        from mcp.client.oauth import AuthorizationRequiredError

        if self._settings().keys() - {"open_browser"}:  # a login made from the URL alone would lack these settings
            raise AuthorizationRequiredError("you have to sign in. Run `mcpbridge login CONFIG` with its config file.")
        url = shlex.quote(settings.shown("url", auth.server_url))
        raise AuthorizationRequiredError(f"you have to sign in. Run `mcpbridge login {url}`.")


@dataclass(frozen=True, repr=False, kw_only=True)
class ClientCredentials(_Descriptor):
    """Sign in as a program, with `client_secret` or with a `private_key` in PEM. Tokens stay in memory.

    Args:
        issuer: The URL of the authorization server.
        client_id: The program's name there.
        client_secret: Its secret.
        private_key: A key in PEM that signs an assertion, in place of the secret.
        algorithm: The key's JWT algorithm.
        scopes: What to ask for.
        allow_insecure_http: Send tokens over plain HTTP beyond loopback.

    Raises:
        ConfigError: Both or neither of `client_secret` and `private_key` are given, or a type is wrong.
    """

    issuer: Setting
    client_id: Setting
    private_key: Setting | None = None
    algorithm: str = "RS256"

    def __post_init__(self) -> None:
        if bool(self.client_secret) == bool(self.private_key):
            raise ConfigError("Client credentials need either client_secret or private_key.")
        super().__post_init__()

    def build(self, url: str, environment: Mapping[str, str] = os.environ, *, served: bool = False) -> "httpx2.Auth":
        from mcp.client.oauth import ClientCredentialsAuth

        given = self._resolved(environment)
        if self.private_key:
            _assertion(given, given["issuer"])  # so that a bad key is reported as one

        async def sign(audience: str) -> str:
            return _assertion(given, audience)

        with _as_config_error():
            return ClientCredentialsAuth(
                url,
                assertion_provider=sign if self.private_key else None,
                scopes=given["scopes"] or [],
                http_client_factory=new_http_client,
                **{key: given[key] for key in ("issuer", "client_id", "client_secret", "allow_insecure_http")},
            )


def _assertion(given: Json, audience: str) -> str:
    import jwt

    client, now = given["client_id"], int(time.time())
    claims = {"iss": client, "sub": client, "aud": audience, "iat": now, "exp": now + _ASSERTION_SECONDS}
    try:
        return jwt.encode({**claims, "jti": secrets.token_hex(16)}, given["private_key"], given["algorithm"])
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError, NotImplementedError):
        raise ConfigError(f"private_key is not a PEM private key for the algorithm {given['algorithm']}.") from None


@contextmanager
def _as_config_error() -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except ValueError as error:
        raise ConfigError(f"The OAuth settings cannot be used: {error}") from None


def is_oauth_error(error: object) -> TypeGuard["OAuthError"]:
    """Without importing the SDK's OAuth, which is slow and which most programs never use."""
    return isinstance(error, getattr(sys.modules.get("mcp.client.oauth"), "OAuthError", ()))


def oauth_reason(error: "OAuthError") -> str:
    """The SDK's text, with our own option in place of the one that it names."""
    if isinstance(error.__cause__, ProxyFailure):
        return str(error.__cause__)
    ours = "assume_pkce_support to true under the server's `auth` in a config file, or on BrowserOAuth."
    return str(error).replace("ServerSettings(assume_pkce_support=True)", ours)


def authorization_for(
    endpoint: HttpServerInfo, url: str, headers: Mapping[str, str], *, served: bool
) -> "httpx2.Auth | None":
    """The endpoint's own `auth`. If it has no credentials at all, what `mcpbridge login` stored for its URL."""
    auth = endpoint.auth
    has_credentials = endpoint.is_per_caller or any(name.lower() == "authorization" for name in headers)
    if auth is None and not has_credentials and tokens.has_login(url):
        auth = BrowserOAuth(open_browser=False)
    if isinstance(auth, Authorization):
        return auth.build(url, endpoint.environment(), served=served)
    return auth


async def mask_token(request: "httpx2.Request") -> None:
    """A request hook. Only the SDK sees an OAuth token before it is sent, and a server's error may repeat it."""
    remember_token(request.headers.get("authorization", "").partition(" ")[2])
