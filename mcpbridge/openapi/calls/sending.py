"""Sending one request: redirects that keep credentials at home, a bounded answer, and no cookie jar."""

from collections.abc import Callable
from dataclasses import dataclass, field
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import unquote

import httpx2
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import CONNECTION_CLOSED

from mcpbridge.client.library_logs import filtering_library_logs
from mcpbridge.client.oauth.descriptors import mask_token
from mcpbridge.client.transports.errors import NeverSent
from mcpbridge.core.redaction import redact
from mcpbridge.core.version import __version__
from mcpbridge.openapi.calls.drafts import Draft
from mcpbridge.openapi.calls.security import Placed
from mcpbridge.openapi.calls.styles import escaped

_MOST_REDIRECTS = 10
_READING = ("GET", "HEAD")
_OWN_HEADERS = {"User-Agent": f"mcpbridge/{__version__}", "Accept-Encoding": "gzip"}
_SERVER_URL = "mcp.server_url"  # without it, the SDK's OAuth takes each path for another server
Origin = tuple[str, str, int | None]


def origin_of(url: httpx2.URL) -> Origin:
    return url.scheme, url.host, url.port


@dataclass
class Access:
    """What is sent to one origin, and to no other."""

    base: httpx2.URL | None = None
    placed: Placed = field(default_factory=Placed)
    auth: httpx2.Auth | None = None

    def covers(self, url: httpx2.URL) -> bool:
        return self.base is not None and origin_of(url) == origin_of(self.base)

    def taken_out_of(self, url: httpx2.URL) -> httpx2.URL:
        """A redirect often repeats the query that it was asked with, as it is or inside a `next=`."""
        in_base = self.base.params.multi_items() if self.base is not None else []
        secrets = [*self.placed.query.items(), *((name, value) for name, value in in_base if redact(value) != value)]

        def holds_one(part: str) -> bool:
            spellings = (unquote(part), unquote(unquote(part)))
            return any(f"{name}={value}" in text for name, value in secrets for text in spellings)

        kept = "&".join(part for part in url.query.decode().split("&") if not holds_one(part))
        return url.copy_with(query=kept.encode() or None)


@dataclass
class Answer:
    response: httpx2.Response
    body: bytes
    is_whole: bool
    """False if the body went past the limit, and so is only its start."""


class Sender:
    def __init__(self, transport: httpx2.AsyncBaseTransport, connection_timeout: float) -> None:
        self._timeout = httpx2.Timeout(None, connect=connection_timeout)
        # One caller's cookie must not ride on another's call.
        jar = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        self._client = httpx2.AsyncClient(transport=transport, cookies=jar, event_hooks={"request": [mask_token]})

    async def aclose(self) -> None:
        await self._client.aclose()

    async def send(
        self, url: httpx2.URL, draft: Draft, access: Access, limit: int, may_go_to: Callable[[httpx2.URL], bool]
    ) -> Answer:
        """A redirect that is not followed is the answer.

        Raises:
            NeverSent: No connection could be made.
            ConnectionClosedError: It may have arrived, and no whole answer came.
            OAuthError: The request could not be authorized.
        """
        redirects = 0
        with filtering_library_logs():
            while True:
                try:
                    answer = await self._exchange(url, draft, access, limit)
                except httpx2.RequestError as error:
                    is_unsent = not redirects and isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
                    raise (NeverSent if is_unsent else ConnectionClosedError)(CONNECTION_CLOSED, "") from error
                onward = _redirected(answer.response, url, draft)
                if onward is None or redirects == _MOST_REDIRECTS or not may_go_to(onward[0]):
                    return answer
                target, draft = onward
                if origin_of(target) != origin_of(url):
                    target = access.taken_out_of(target)
                    access = Access()  # for good, or another site could choose what we ask with them
                url = target
                redirects += 1

    async def _exchange(self, url: httpx2.URL, draft: Draft, access: Access, limit: int) -> Answer:
        if not access.covers(url):
            access = Access()
        request = _request(url, draft, access.placed)
        request.extensions = {"timeout": self._timeout.as_dict(), _SERVER_URL: str(access.base)}
        response = await self._client.send(request, stream=True, auth=access.auth, follow_redirects=False)
        body = bytearray()
        chunks = response.aiter_bytes()
        try:
            async for chunk in chunks:
                body += chunk
                if len(body) > limit:
                    return Answer(response, bytes(body[:limit]), is_whole=False)
        finally:
            await chunks.aclose()
            await response.aclose()
        return Answer(response, bytes(body), is_whole=True)


def _request(url: httpx2.URL, draft: Draft, placed: Placed) -> httpx2.Request:
    """Where a name is taken, the user's value replaces the model's."""
    if placed.query:
        parts = [each for each in url.query.decode().split("&") if each]
        parts = [each for each in parts if unquote(each.partition("=")[0]) not in placed.query]
        parts += [f"{escaped(name)}={escaped(value)}" for name, value in placed.query.items()]
        url = url.copy_with(query="&".join(parts).encode())
    headers = httpx2.Headers(_OWN_HEADERS, encoding="utf-8")
    for name, value in (*draft.headers.items(), *placed.header.items()):
        headers[name] = value
    if draft.headers.get("Content-Type", "").startswith("multipart/"):  # no other has the body's boundary
        headers["Content-Type"] = draft.headers["Content-Type"]
    cookies = [each.strip() for each in headers.get("cookie", "").split(";") if each.strip()]
    cookies = [each for each in cookies if each.partition("=")[0] not in placed.cookie]
    cookies += map("=".join, placed.cookie.items())
    taken = {each.partition("=")[0] for each in cookies}
    cookies += [f"{name}={value}" for name, value in draft.cookies if name not in taken]
    if cookies:
        headers["Cookie"] = "; ".join(cookies)
    return httpx2.Request(draft.method, url, headers=headers, content=draft.content)


def _redirected(response: httpx2.Response, url: httpx2.URL, draft: Draft) -> tuple[httpx2.URL, Draft] | None:
    """A request that changes something is sent on only where the server asks for just that, on its own origin."""
    if not response.has_redirect_location:
        return None
    try:
        target = url.join(response.headers["location"]).copy_with(userinfo=b"", fragment=None)
    except httpx2.InvalidURL:
        return None
    if target.scheme not in ("http", "https"):
        return None
    is_home = origin_of(target) == origin_of(url)
    if response.status_code == 303 or (draft.method in _READING and not is_home):
        method = "HEAD" if draft.method == "HEAD" else "GET"
        return target, Draft(method, headers={"Accept": draft.headers.get("Accept", "*/*")})
    if is_home and (draft.method in _READING or response.status_code in (307, 308)):
        return target, draft
    return None
