"""Which URL an operation's path is added to."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import httpx2

from mcpbridge.client.http_address import url_and_headers
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import shorten, suggest
from mcpbridge.openapi.calls.drafts import Draft
from mcpbridge.openapi.description.operations import VARIABLE, mapping_in

_FIX = "Give base_url (--base-url)."


class Servers:
    """Of several servers, the first is used.

    Args:
        described: The description's own, for the whole API.
        base_url: The user's. It replaces every server that names a host, so that no call goes anywhere else.
        address: Where the description was fetched from, which a relative server is relative to.
        variables: The user's values for the servers' variables.
    """

    def __init__(
        self,
        described: list[Json],
        base_url: httpx2.URL | None,
        address: httpx2.URL | None,
        variables: Mapping[str, object],
    ) -> None:
        self._described, self._given, self._address, self._variables = described, base_url, address, variables
        self._parsed: dict[str, httpx2.URL] = {}
        self.base = base_url
        """The only place that credentials go to. None if there is none."""
        if base_url is None:
            with suppress(ConfigError):  # each call will say why
                self.base = self.of(described)

    def of(self, servers: list[Json]) -> httpx2.URL:
        """Raises ConfigError if they name no place that can be called."""
        if self._given is not None and (servers == self._described or self._names_a_host(servers[0])):
            return self._given
        text = self._filled(servers[0])
        if text not in self._parsed:
            self._parsed[text] = self._absolute(text)
        return self._parsed[text]

    def _names_a_host(self, server: Json) -> bool:
        """In its URL or in one of its variables."""
        return "//" in str(server.get("url")) or "//" in self._filled(server)

    def _absolute(self, text: str) -> httpx2.URL:
        relative_to = self._given or self._address or self.base
        try:
            url = httpx2.URL(text) if relative_to is None else relative_to.copy_with(query=None).join(text)
            return url_and_headers({"url": url, "headers": {}, "token": None})[0]
        except (httpx2.InvalidURL, ConfigError):
            raise ConfigError(f"the description names no HTTP server, only {shorten(text)!r}. {_FIX}") from None

    def _filled(self, server: Json) -> str:
        text = str(server.get("url") or "/").strip()
        for name in VARIABLE.findall(text):
            value = self._variables.get(name, mapping_in(mapping_in(server, "variables"), name).get("default"))
            if value is None:
                raise ConfigError(f"the server's variable {name!r} has no default. Set it in server_variables.")
            text = text.replace(f"{{{name}}}", str(value))
        return text

    def unused_variables(self, all_servers: list[Json]) -> Iterator[str]:
        used = [each for each in all_servers if self._given is None or "//" not in str(each.get("url"))]
        known = {name for each in used for name in VARIABLE.findall(str(each.get("url")))}
        for name in sorted(self._variables.keys() - known):
            yield f"server_variables has {name!r}, which no server in use has.{suggest(name, known)}"

    def missing_path(self) -> str:
        """The description's base path, if the user's base URL has none."""
        if self._given is None or self._given.path != "/":
            return ""
        try:
            return httpx2.URL(self._filled(self._described[0])).path.rstrip("/")
        except (httpx2.InvalidURL, ConfigError):
            return ""


def address_of(server: httpx2.URL, draft: Draft) -> httpx2.URL:
    """Raises httpx2.InvalidURL if it is too long."""
    path, _, own_query = server.raw_path.decode().partition("?")
    query = "&".join(filter(None, (own_query, *draft.query)))
    target = path.rstrip("/") + draft.path + (f"?{query}" if query else "")
    return server.copy_with(raw_path=target.encode(), fragment=None)
