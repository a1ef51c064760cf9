"""Signing in ahead of time, and out again."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import Literal, TypeGuard

from mcp.client.oauth import OAuthError, PreRegistrationRequiredError, UserAuth, authorize_in_browser

from mcpbridge.client.endpoints import HttpServerInfo, ServerInfo
from mcpbridge.client.http_address import url_and_headers
from mcpbridge.client.library_logs import filtering_library_logs
from mcpbridge.client.oauth import tokens
from mcpbridge.client.oauth.descriptors import BrowserOAuth, oauth_reason
from mcpbridge.core.errors import MCPConnectionError


def takes_login(endpoint: ServerInfo) -> TypeGuard[HttpServerInfo]:
    if not isinstance(endpoint, HttpServerInfo):
        return False
    if endpoint.auth is not None:
        return isinstance(endpoint.auth, BrowserOAuth)
    return not endpoint.token and not any(name.lower() == "authorization" for name in endpoint.headers)


async def log_in(endpoint: HttpServerInfo, show: Callable[[str], None] | None = None) -> None:
    """Run the browser flow and store its tokens. With `show`, no browser opens: it is given the address instead.

    Raises:
        MCPConnectionError: The server has no OAuth or cannot be reached, or the user declined.
    """

    async def open_url(url: str) -> None:
        assert show is not None
        show(url)

    url = _url(endpoint)
    is_first = not tokens.has_login(url)
    login = _descriptor(endpoint).for_server(
        url, endpoint.environment(), partial(authorize_in_browser, open_url=open_url if show else None)
    )
    try:
        with filtering_library_logs():
            await login.authorize()
    except BaseException as error:
        if is_first:
            tokens.forget(url)
        if isinstance(error, OAuthError):
            raise MCPConnectionError(f"Cannot sign in to {endpoint.label}: {_reason(error, endpoint)}") from error
        raise


async def log_out(endpoint: HttpServerInfo) -> Literal["revoked", "deleted", "absent"]:
    url = _url(endpoint)
    if not tokens.has_login(url):
        return "absent"
    try:
        login: UserAuth = _descriptor(endpoint).for_server(url, endpoint.environment(), None)
        if await login.get_tokens() is None:
            return "absent"
        with filtering_library_logs():
            return "revoked" if await login.delete_tokens() else "deleted"
    except OAuthError:  # a damaged store, which this is the way to be rid of
        return "deleted"
    finally:
        tokens.forget(url)


def _reason(error: OAuthError, endpoint: HttpServerInfo) -> str:
    if error.reason == "store_failed":
        return f"its stored tokens cannot be used. Clear them with `mcpbridge logout {shlex.quote(endpoint.label)}`."
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} takes only clients that are registered by hand. Register one, and put its client_id, "
            "issuer and redirect_uri under the server's `auth` in a config file."
        )
    return oauth_reason(error)


def _descriptor(endpoint: HttpServerInfo) -> BrowserOAuth:
    return endpoint.auth if isinstance(endpoint.auth, BrowserOAuth) else BrowserOAuth()


def _url(endpoint: HttpServerInfo) -> str:
    return str(url_and_headers(endpoint.resolve())[0])
