"""An issuer's public keys, fetched again when they are old or a token names a new one."""

import asyncio
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt

from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.addresses import is_loopback
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.core.text import printable
from mcpbridge.protocol.http_bodies import BoundedResponse

logger = get_logger("mcpbridge.server")
MAX_AGE_SECONDS = 300.0
COOL_DOWN_SECONDS = 5.0
_TRUSTED_SECONDS = 3600.0  # how long keys outlast an issuer that is down
_FETCH_SECONDS = 5.0
# No HMAC: with it, a public key would serve as the secret.
_ALGORITHMS = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
    "OKP": ["EdDSA"],
}
Key = tuple[Any, list[str]]
"""A public key, and the algorithms that it may be used with."""


class KeysUnavailable(MCPBridgeError):
    """No token can be judged for now."""


def is_private_channel(url: str) -> bool:
    """Whether nobody on the network can change what comes from `url`."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))


class SigningKeys:
    """The keys of `issuer`, from `url` or else from where its metadata says."""

    def __init__(self, issuer: str, url: str | None) -> None:
        self._issuer, self._url = issuer, url
        self._keys: list[tuple[str | None, Key]] = []
        self._fetched_at = self._quiet_until = float("-inf")
        self._failing = False
        self._fetching: asyncio.Task[None] | None = None

    async def named(self, key_id: str | None) -> list[Key]:
        """The keys that may have signed a token with this `kid`.

        Raises:
            KeysUnavailable: The issuer cannot be reached, and no recent key fits.
        """
        known, old = self._known(key_id), self._age() > MAX_AGE_SECONDS
        if old or not known:
            idle = self._fetching is None or self._fetching.done()
            if idle and time.monotonic() >= self._quiet_until:
                self._fetching = asyncio.create_task(self._refresh(unscheduled=not old))
            # While the issuer is down, callers with a known key do not wait for each attempt.
            if self._fetching is not None and not self._fetching.done() and not (known and self._failing):
                await asyncio.shield(self._fetching)
            known = self._known(key_id)
        if not known and self._failing:
            raise KeysUnavailable("The token cannot be checked, since its issuer's keys cannot be fetched.")
        return known

    def _age(self) -> float:
        return time.monotonic() - self._fetched_at

    def _known(self, key_id: str | None) -> list[Key]:
        if self._age() >= _TRUSTED_SECONDS:
            return []
        return [key for name, key in self._keys if key_id in (None, name)]

    async def _refresh(self, *, unscheduled: bool) -> None:
        try:
            async with asyncio.timeout(_FETCH_SECONDS), await in_thread(httpx2.AsyncClient) as http:  # it reads files
                response = await _get(http, self._url or await self._discover(http))
                self._keys = _usable(response.raise_for_status().json()["keys"])
            self._fetched_at, self._failing = time.monotonic(), False
        except Exception as error:
            self._failing = True
            logger.warning("Cannot fetch the signing keys of %s: %s", self._issuer, printable(describe(error)))
        if unscheduled or self._failing:  # anyone can make up a key's name
            self._quiet_until = time.monotonic() + COOL_DOWN_SECONDS

    async def _discover(self, http: httpx2.AsyncClient) -> str:
        issuer = urlsplit(self._issuer.rstrip("/"))
        for path in (
            f"{issuer.path}/.well-known/openid-configuration",
            f"/.well-known/oauth-authorization-server{issuer.path}",
        ):
            response = await _get(http, issuer._replace(path=path).geturl())
            metadata = response.json() if response.is_success else {}
            if metadata.get("issuer", self._issuer) != self._issuer:
                raise MCPBridgeError(f"it calls itself {metadata['issuer']!r}. Give exactly that as the issuer.")
            url = metadata.get("jwks_uri", "")
            if is_private_channel(url):
                return str(url)
        raise MCPBridgeError("it publishes no jwks_uri over HTTPS. Give jwks_url (--jwks-url).")


async def _get(http: httpx2.AsyncClient, url: str) -> httpx2.Response:
    async with http.stream("GET", url) as streamed:
        response = BoundedResponse(streamed, streamed.request)
        await response.aread()
    return response


def _usable(published: list[Json]) -> list[tuple[str | None, Key]]:
    keys = []
    for each in published:
        algorithms = [name for name in _ALGORITHMS.get(each.get("kty", ""), ()) if each.get("alg", name) == name]
        if algorithms and each.get("use", "sig") == "sig":
            with suppress(jwt.PyJWTError, ValueError):  # one odd key must not cost the others
                keys.append((each.get("kid"), (jwt.PyJWK(each).key, algorithms)))
    return keys
