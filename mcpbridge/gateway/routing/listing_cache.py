"""What each server last said of itself, kept between runs so that it can be offered while the server starts."""

from __future__ import annotations

import json
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING

from mcpbridge.client.connection.listings import Listing
from mcpbridge.client.endpoints import HttpServerInfo, ServerInfo
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.core.callers import Channel, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.redaction import get_logger, repeats_a_secret
from mcpbridge.core.runtime.files import cache_folder, replace_file
from mcpbridge.core.secrets.credentials import read_env_file
from mcpbridge.core.version import __version__
from mcpbridge.protocol import hops

if TYPE_CHECKING:
    from mcpbridge.client.connection.session import Session

logger = get_logger("mcpbridge.gateway")

_MOST_FILES = 256
_KEPT = ("tools/list", "prompts/list")  # resources are often someone's own files


class ListingCache:
    """One server's file. Nothing that goes wrong with it costs more than the wait that it would have saved.

    A server may tell each kind of caller and each account something else, so each has a file of its own.

    Raises:
        ConfigError: The server's settings cannot be resolved.
    """

    def __init__(self, server: MCPToolset, caller: Channel | None) -> None:
        self._server = server
        self._settings = [server.server_info.resolve(), read_env_file(server.server_info.env_file)]
        declared = None
        if caller is not None:
            declared = [(caller.client_info or {}).get("name"), caller.capabilities, caller.extensions]
        key = json.dumps([__version__, server.name, self._settings, declared], sort_keys=True, default=str)
        self._path = cache_folder() / "listings" / f"{sha256(key.encode()).hexdigest()[:16]}.json"
        self._saved: Json = {}

    def recall(self) -> set[Kind]:
        """Offer what is remembered, through the same filters and lock as a fresh listing. Returns its kinds."""
        if _signs_in(self._server.server_info):
            return set()
        catalog = self._server.catalog
        try:
            saved = json.loads(self._path.read_bytes())
            catalog.extensions = hops.servers_extensions(saved)
            catalog.has_unlisted_tasks = saved.get("unlistedTasks") is True
            catalog.set_tools(_checked("tools/list", saved), saved["instructions"] and str(saved["instructions"]))
            if "prompts/list" in saved:
                catalog.set_prompts(_checked("prompts/list", saved))
            self._path.touch()
        except FileNotFoundError:
            return set()
        except Exception as error:
            logger.debug("[%s] Its remembered listing is not used: %s", self._server.name, describe(error))
            catalog.forget()
            return set()
        self._saved = saved
        return set(catalog.items)

    def remember(self, session: Session, method: str, listing: list[Json]) -> None:
        if method not in _KEPT:
            return
        extensions = hops.servers_extensions(session.capabilities)
        now = {**self._saved, method: list(listing), "instructions": session.instructions, "extensions": extensions}
        now["unlistedTasks"] = session.tasks.are_unlisted
        if now == self._saved:
            return
        self._saved = now
        with suppress(OSError, ValueError, MCPBridgeError):
            # With the secret masked, it would be another listing.
            if repeats_a_secret(now, self._settings) or _signs_in(self._server.server_info):
                self._path.unlink(missing_ok=True)
                return
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            replace_file(self._path, json.dumps(now).encode(), private=True)
            by_age = sorted(self._path.parent.glob("*.json"), key=lambda path: path.stat().st_mtime)
            for path in by_age[:-_MOST_FILES]:
                path.unlink()


def _signs_in(endpoint: ServerInfo) -> bool:
    """With OAuth, the account can change while the settings stay the same."""
    if not isinstance(endpoint, HttpServerInfo):
        return False
    from mcpbridge.client.http_address import url_and_headers  # httpx2 is slow to import
    from mcpbridge.client.oauth.tokens import has_login

    url, _ = url_and_headers(endpoint.resolve())
    return endpoint.auth is not None or has_login(str(url))


def _checked(method: str, saved: Json) -> Listing:
    listing = Listing(method, modern=True)
    listing.add_page({method.partition("/")[0]: saved[method]})
    return listing
