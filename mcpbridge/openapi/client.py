"""One API, with its description read and its connections open."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

import httpx2

from mcpbridge.client.connection.connection import Rejected
from mcpbridge.client.credentials import CallerCredentials, no_caller
from mcpbridge.client.endpoints import HttpServerInfo
from mcpbridge.client.http_address import url_and_headers
from mcpbridge.client.oauth.descriptors import authorization_for
from mcpbridge.client.proxies import ProxyAwareTransport
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, ToolArgumentError, ToolConnectionError
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.core.text import counted, shorten, suggest
from mcpbridge.openapi import loading
from mcpbridge.openapi.apps import InMemoryApp
from mcpbridge.openapi.calls.answers import result_of
from mcpbridge.openapi.calls.drafts import Draft, Drafter
from mcpbridge.openapi.calls.security import Placed, placed
from mcpbridge.openapi.calls.sending import Access, Sender, origin_of
from mcpbridge.openapi.calls.servers import Servers, address_of
from mcpbridge.openapi.description.api import Api, Choices, Route, from_file, read_api
from mcpbridge.openapi.description.references import References

Spec = str | Mapping[str, Any] | InMemoryApp


def is_url(spec: object) -> bool:
    return isinstance(spec, str) and re.match(r"(?i)https?://", spec) is not None


@dataclass(frozen=True)
class Settings:
    """An endpoint's settings, with every reference filled in."""

    spec: Spec
    base_url: str | None
    token: str | None
    headers: Json
    by_scheme: dict[str, str]
    server_variables: Json
    choices: Choices
    max_answer_bytes: int


class ApiClient:
    """Only on the connection's loop."""

    def __init__(self, endpoint: HttpServerInfo, settings: Settings, sender: Sender, *, served: bool) -> None:
        self._endpoint, self._settings, self._sender, self._served = endpoint, settings, sender, served
        self._drafters: dict[str, Drafter] = {}
        self._app = settings.spec if isinstance(settings.spec, InMemoryApp) else None
        self._base_url, self._headers = self._address(settings.base_url, settings.headers)
        self._spec_url, self._spec_headers = self._address(settings.spec if is_url(settings.spec) else None, {})
        self.api: Api

    @classmethod
    @asynccontextmanager
    async def opened(
        cls, endpoint: HttpServerInfo, settings: Settings, *, timeout: float, served: bool
    ) -> AsyncIterator["ApiClient"]:
        async with AsyncExitStack() as stack:
            transport: httpx2.AsyncBaseTransport = ProxyAwareTransport()
            if isinstance(settings.spec, InMemoryApp):
                transport = await stack.enter_async_context(settings.spec.running(settings.max_answer_bytes))
            sender = Sender(transport, timeout)
            stack.push_async_callback(sender.aclose)
            client = cls(endpoint, settings, sender, served=served)
            try:
                await client._load()
            except ConfigError as error:
                raise Rejected from error
            yield client

    @staticmethod
    def _address(url: Any, headers: Json) -> tuple[httpx2.URL | None, dict[str, str]]:
        """A password in the URL becomes a header."""
        checked, headers = url_and_headers({"url": url or "http://localhost", "headers": headers, "token": None})
        return checked if url else None, headers

    async def _load(self) -> None:
        loop, settings = asyncio.get_running_loop(), self._settings
        scheme = self._spec_url.scheme if self._spec_url else "https"
        self.api = api = await in_thread(lambda: read_api(self._references(loop), settings.choices, scheme))
        self._servers = Servers(api.servers, self._base_url, self._spec_url, settings.server_variables)
        base = self._servers.base
        is_at_home = base is not None and self._spec_url is not None and origin_of(base) == origin_of(self._spec_url)
        if is_at_home and not (settings.token or self._endpoint.is_per_caller or self._endpoint.auth):
            self._headers = {**self._spec_headers, **self._headers}
        self._auth = self._auth_for(base)
        api.warnings += self._warnings()

    def _auth_for(self, base: httpx2.URL | None) -> httpx2.Auth | None:
        if base is None or (self._endpoint.auth is None and (self._settings.token or self._settings.by_scheme)):
            return None
        return authorization_for(self._endpoint, str(base), self._headers, served=self._served)

    def _references(self, loop: asyncio.AbstractEventLoop) -> References:
        spec = self._settings.spec
        if isinstance(spec, InMemoryApp):
            return loading.from_mapping(spec.app.openapi())
        if not isinstance(spec, str):
            return loading.from_mapping(spec)
        if self._spec_url is None:
            return from_file(spec)
        accesses = [Access(self._spec_url, Placed(self._spec_headers))]
        # Without a base URL, whoever serves the description says where the credentials go in any case.
        home = self._base_url or self._spec_url
        ours = Access(home, placed({}, None, self._settings.token, {}, self._headers), self._auth_for(home))
        if ours.covers(self._spec_url) and (ours.placed.header or ours.auth):
            accesses.append(ours)
        return loading.Fetcher(self._sender, loop, accesses).references(self._spec_url, self._endpoint.label)

    def _warnings(self) -> Iterator[str]:
        api, settings = self.api, self._settings
        for name in sorted(settings.by_scheme.keys() - api.security_schemes.keys()):
            known = ", ".join(api.security_schemes) or "none"
            hint = suggest(name, api.security_schemes) or f" It has: {shorten(known)}."
            yield f"credentials has {name!r}, which is no security scheme of the description.{hint}"
        yield from self._servers.unused_variables([*api.servers, *(each.servers[0] for each in api.routes.values())])
        troubles: dict[str, list[str]] = {}
        has_credentials = bool(settings.choices.has_credentials or self._headers or self._auth)
        for name, route in api.routes.items():
            try:
                server = self._servers.of(route.servers)
            except ConfigError as error:
                troubles.setdefault(f"cannot be called, since {error}", []).append(name)
            else:
                if has_credentials and not Access(self._servers.base).covers(server):
                    place = f"{server.scheme}://{server.netloc.decode()}"
                    trouble = f"will be sent to {place} without credentials, which go only to the base URL's origin."
                    troubles.setdefault(trouble, []).append(name)
        for trouble, names in troubles.items():
            yield f"{counted(len(names), 'operation')} ({shorten(', '.join(names), 100)}) {trouble}"

    async def call(self, name: str, arguments: Json, own: CallerCredentials | None, limit: int) -> Json:
        """Send the request, and return its answer as MCP's JSON.

        Args:
            own: The caller's credentials, where they are functions.
            limit: The largest message that the toolset takes.

        Raises:
            ToolInvocationError: Nothing was sent.
            MCPError: The network failed. See `Sender.send`.
        """
        route = self.api.routes[name]
        try:
            server = self._servers.of(route.servers)
            draft = self._draft(name, route, arguments)
            url, access = address_of(server, draft), self._access(route, own)
        except ConfigError as error:
            raise ToolConnectionError(f"{name!r} did not run: {error}") from None
        except httpx2.InvalidURL as error:
            raise ToolArgumentError(f"Invalid arguments for {name!r}: they make no URL ({error}).") from None
        except ToolArgumentError as error:
            raise ToolArgumentError(f"Invalid arguments for {name!r}: {error}") from None
        limit = min(limit, self._settings.max_answer_bytes)
        answer = await self._sender.send(url, draft, access, limit, lambda to: not self._app or access.covers(to))
        return result_of(answer, promises_structure=route.promises_structure, hint=self._hint(answer.response, access))

    def _draft(self, name: str, route: Route, arguments: Json) -> Draft:
        if name not in self._drafters:
            self._drafters[name] = Drafter(route, self.api.definitions)
        draft = self._drafters[name].draft(arguments)
        for parameter, value in draft.path_values.items():
            if self._app is not None and "%2F" in value and not self._app.takes_slashes(route.path, parameter):
                raise ToolArgumentError(f"{parameter} is one segment of the path, and so cannot hold a slash.")
        return draft

    def _access(self, route: Route, own: CallerCredentials | None) -> Access:
        settings, headers = self._settings, self._headers
        if self._endpoint.is_per_caller:
            if own is None:
                raise no_caller(self._endpoint.label)
            given = own.added_to({"token": settings.token, "headers": headers})
            settings, headers = replace(settings, token=given["token"]), given["headers"]
            if callable(self._endpoint.token):  # a password in the base URL must not stand in for it
                headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        credentials = placed(self.api.security_schemes, route.security, settings.token, settings.by_scheme, headers)
        return Access(self._servers.base, credentials, self._auth)

    def _hint(self, response: httpx2.Response, access: Access) -> str:
        if response.status_code == 404 and self._servers.missing_path():
            return f"\nThe base URL has no path, while the description's ends in {self._servers.missing_path()}."
        if response.status_code in (401, 403) and not access.covers(response.url):
            return f"\nNo credentials were sent, since {response.url.netloc.decode()} is not the base URL's origin."
        return ""
