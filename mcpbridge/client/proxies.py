"""Reaching a server through the proxy that the environment names, and knowing when that proxy is at fault."""

import os
from functools import cache
from ipaddress import ip_address, ip_network
from ssl import SSLContext
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx2

from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import remember_secret
from mcpbridge.protocol.http_bodies import BoundedResponse

VIA_PROXY = "mcpbridge.proxy"
"""The key, in a response's extensions, of the proxy that could have answered in the server's place."""
# Idle connections go before a server's usual 5 s, so that no call is sent on one just as it closes.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=3)
_SCHEMES = ("http", "https", "socks5", "socks5h")


class ProxyFailure(httpx2.ConnectError):
    """The request did not get past the proxy. The text is a sentence that names it."""


class _Route(httpx2.AsyncHTTPTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return BoundedResponse(await super().handle_async_request(request), request)
        except AttributeError as error:
            # httpcore2 asks a new connection for its peer before it sends. Under uvloop a closed one has no socket.
            if error.name != "getpeername":
                raise
            raise httpx2.ConnectError("The connection was closed as it opened.", request=request) from None


class ProxyAwareTransport(httpx2.AsyncBaseTransport):
    """Chooses a route for each origin. httpx2's own choice ignores address ranges, and does not say what it was."""

    def __init__(self) -> None:
        self._routes: dict[tuple[str, bytes], tuple[httpx2.AsyncHTTPTransport, httpx2.URL | None]] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        origin = (url.scheme, url.netloc)
        if origin not in self._routes:
            proxy = proxy_for(url)
            tls = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
            self._routes[origin] = _Route(verify=tls, limits=_LIMITS, proxy=proxy), proxy
        transport, proxy = self._routes[origin]
        if proxy is None:
            return await transport.handle_async_request(request)
        return await _send_through(proxy, transport, request)

    async def aclose(self) -> None:
        for transport, _ in self._routes.values():
            await transport.aclose()


def new_http_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=ProxyAwareTransport())


async def _send_through(
    proxy: httpx2.URL, transport: httpx2.AsyncHTTPTransport, request: httpx2.Request
) -> httpx2.Response:
    from socksio import SOCKSError  # which httpx2 lets through

    url, shown = request.url, f"{proxy.scheme}://{proxy.netloc.decode()}"
    sockets = []

    async def note_socket(event: str, details: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            sockets.append(details["return_value"])

    request.extensions["trace"] = note_socket
    try:
        response = await transport.handle_async_request(request)
    except (httpx2.ProxyError, SOCKSError) as error:
        for socket in sockets:  # which a failed SOCKS handshake leaves open
            await socket.aclose()
        raise ProxyFailure(f"the proxy {shown} did not connect us ({describe(error)}). {_advice(url)}") from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        if sockets and url.scheme == "https":  # the proxy was reached, and TLS failed beyond it
            raise
        raise ProxyFailure(f"the proxy {shown} cannot be reached ({describe(error)}). {_advice(url)}") from None
    if url.scheme == "http" and proxy.scheme.startswith("http"):  # any other route is a tunnel
        response.extensions[VIA_PROXY] = shown
    return response


def proxy_for(url: httpx2.URL) -> httpx2.URL | None:
    """The proxy for `url`, by the environment's variables or else the system's settings.

    Raises:
        ProxyFailure: The setting that applies cannot be used.
    """
    proxies = getproxies()
    kind = url.scheme if proxies.get(url.scheme) else "all"
    address = proxies.get(kind)
    if not address or proxy_bypass(url.netloc.decode()):
        return None
    if any(_exempts(entry.strip().lower(), url) for entry in proxies.get("no", "").split(",")):
        return None
    if "://" not in address:
        address = f"http://{address}"
    try:
        proxy = httpx2.URL(address.replace("socks://", "socks5://", 1))  # as GNOME and Windows spell it
    except httpx2.InvalidURL:
        proxy = httpx2.URL()
    if proxy.scheme not in _SCHEMES or not proxy.host:
        wanted = f"It must be a URL whose scheme is one of {', '.join(_SCHEMES)}."
        raise ProxyFailure(f"the proxy in {kind.upper()}_PROXY cannot be used. {wanted} {_advice(url)}")
    remember_secret(proxy.password)
    return proxy


def _exempts(entry: str, url: httpx2.URL) -> bool:
    """The forms of a NO_PROXY entry that urllib does not know: wildcards, URLs, IPv6 and address ranges."""
    if entry.startswith("*"):
        return url.host.endswith(entry[1:])
    if "://" in entry:
        return entry.rstrip("/") in (f"{url.scheme}://{url.host}", f"{url.scheme}://{url.netloc.decode()}")
    try:
        return ip_address(url.host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False


def _advice(url: httpx2.URL) -> str:
    return f"Check the proxy settings, or add {url.host} to NO_PROXY."


@cache
def _tls_context(_file: str | None, _folder: str | None) -> SSLContext:
    """Loading certificates is slow, so there is one context for each value of the variables that httpx2 reads."""
    return httpx2.create_ssl_context()
