"""Authorization in front of the routes: the check, the challenge, and the metadata that leads clients to an issuer."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

from mcp.server.auth.middleware.auth_context import AuthContextMiddleware
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken
from starlette.authentication import AuthCredentials
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from mcpbridge.core.callers import Caller
from mcpbridge.server.auth.authenticator import Authenticator
from mcpbridge.server.auth.providers import JWTAuth, TokenRefused, Verified
from mcpbridge.server.auth.signing_keys import COOL_DOWN_SECONDS, KeysUnavailable
from mcpbridge.server.handlers import CALLER
from mcpbridge.server.http.host_check import refusal
from mcpbridge.server.http.shutdown import VERIFIED
from mcpbridge.server.monitoring.strangers import Cause, Strangers

_METADATA = "/.well-known/oauth-protected-resource"
_MOST_IDENTITIES = 256


class BearerAuth:
    def __init__(self, authenticator: Authenticator, strangers: Strangers) -> None:
        self.authenticator, self._strangers = authenticator, strangers
        self._identities: dict[int, Scope] = {}
        authenticator.prepare()
        self.public_hosts = [urlsplit(self.public_url).hostname or ""] if self.public_url else []

    @property
    def _issuers(self) -> list[JWTAuth]:
        """Read each time, since a reload may replace the providers."""
        return [provider for provider in self.authenticator.providers if isinstance(provider, JWTAuth)]

    @property
    def _scopes(self) -> list[str]:
        return list(dict.fromkeys(scope for provider in self._issuers for scope in provider.known_scopes))

    @property
    def public_url(self) -> str | None:
        return next((provider.resource_url for provider in self._issuers if provider.resource_url), None)

    async def admit(self, app: ASGIApp, endpoint: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app` for a caller with a good token. `endpoint` is "mcp" or "sse"."""
        try:
            verified = await self._verify(scope)
        except KeysUnavailable as error:
            self._strangers.refused(scope, "keys_unavailable", str(error))
            response = refusal(503, str(error))
            response.headers["Retry-After"] = f"{COOL_DOWN_SECONDS:g}"
            await response(scope, receive, send)
            return
        except TokenRefused as error:
            self._strangers.refused(scope, "token", str(error))
            await self._challenge(app, endpoint, scope, (), str(error))({**scope, "user": None}, receive, send)
            return
        scope = {**scope, **self._identity_of(verified)}
        if verified.required_scopes and not self._has_its_scopes(verified, scope):
            app = self._challenge(app, endpoint, scope, verified.required_scopes)
        await AuthContextMiddleware(app)(scope, receive, send)

    def _identity_of(self, verified: Verified) -> Scope:
        """What a request's scope says of its caller. A static token is verified to the same object each time."""
        identity = self._identities.get(id(verified))
        if identity is None:
            if len(self._identities) >= _MOST_IDENTITIES:
                self._identities.clear()
            caller, claims = verified.caller, {"iss": verified.issuer}
            # The token itself is left out, so that nothing behind this point can pass it on.
            token = AccessToken(
                token="", client_id=verified.client_id, subject=caller.name, scopes=list(caller.scopes), claims=claims
            )
            identity = self._identities[id(verified)] = {
                "user": AuthenticatedUser(token),
                "auth": AuthCredentials(caller.scopes),
                CALLER: caller,
                VERIFIED: verified,  # which also keeps its id from being used again
            }
        return identity

    async def caller_of(self, scope: Scope) -> Caller | None:
        """Whom `admit` would let in."""
        try:
            verified = await self._verify(scope)
        except (TokenRefused, KeysUnavailable) as error:
            if "authorization" in Headers(scope=scope):  # a balancer's probe has none, and guesses at none
                cause: Cause = "token" if isinstance(error, TokenRefused) else "keys_unavailable"
                self._strangers.refused(scope, cause, str(error))
            return None
        return verified.caller if self._has_its_scopes(verified, scope) else None

    def _has_its_scopes(self, verified: Verified, scope: Scope) -> bool:
        lacking = [each for each in verified.required_scopes if each not in verified.caller.scopes]
        if lacking:
            self._strangers.refused(scope, "scope", f"The token lacks the scope {lacking[0]!r}.", verified.caller)
        return not lacking

    def metadata_routes(self) -> dict[str, ASGIApp]:
        paths = {"": "mcp", "/mcp": "mcp", "/sse": "sse"}
        return {_METADATA + path: partial(self._metadata, endpoint) for path, endpoint in paths.items()}

    async def _metadata(self, endpoint: str, scope: Scope, receive: Receive, send: Send) -> None:
        document = {
            "resource": self._resource(endpoint, scope),
            "authorization_servers": list(dict.fromkeys(provider.issuer for provider in self._issuers)),
            "scopes_supported": self._scopes,
            "bearer_methods_supported": ["header"],
        }
        await JSONResponse({key: value for key, value in document.items() if value})(scope, receive, send)

    async def _verify(self, scope: Scope) -> Verified:
        return await self.authenticator.verify(Headers(scope=scope).get("authorization", ""))

    def _challenge(
        self, app: ASGIApp, endpoint: str, scope: Scope, required: Sequence[str], reason: str | None = None
    ) -> ASGIApp:
        # Under our own path, since a mounted app is never asked for the host's /.well-known.
        url: Any = f"{self._base(scope)}{_METADATA}/{endpoint}"
        challenge = _Challenge(app, list(required), url, scopes_supported=self._scopes)
        challenge.reason = reason
        return challenge

    def _resource(self, endpoint: str, scope: Scope) -> str:
        if self.public_url and not self.public_url.endswith("/mcp"):
            return self.public_url
        return f"{self._base(scope)}/{endpoint}"

    def _base(self, scope: Scope) -> str:
        if self.public_url and self.public_url.endswith("/mcp"):
            return self.public_url.removesuffix("/mcp")
        headers = Headers(scope=scope)  # whoever forges these misleads only themselves
        scheme = "https" if "https" in (scope.get("scheme"), headers.get("x-forwarded-proto")) else "http"
        return f"{scheme}://{quote(headers.get('host', 'localhost'), ':[]')}{quote(scope.get('root_path', ''))}"


class _Challenge(RequireAuthMiddleware):
    """The SDK's 401 and 403, saying what was wrong with the token."""

    reason: str | None = None

    async def _send_auth_error(self, send: Send, status_code: int, error: str, description: str) -> None:
        await super()._send_auth_error(send, status_code, error, self.reason or description)
