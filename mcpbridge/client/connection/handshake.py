"""Agreeing on a protocol version. The SDK decides what to try, and sends it through our dispatcher."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import ClientSession
from mcp.client._probe import negotiate_auto  # the policy of the SDK's `Client`, which takes no dispatcher
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import RequestTimeoutError
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, REQUEST_TIMEOUT

from mcpbridge.client.connection.dispatcher import Dispatcher
from mcpbridge.client.connection.options import ProtocolMode
from mcpbridge.client.transports.errors import BadAnswer
from mcpbridge.core.content import Json
from mcpbridge.core.text import shorten
from mcpbridge.core.version import __version__

CLIENT_INFO: Json = {"name": "mcpbridge", "version": __version__}
_FEATURES = ("tools", "resources", "prompts", "logging", "completions", "extensions", "experimental")


@dataclass(frozen=True)
class Agreement:
    version: str
    capabilities: Json
    instructions: str | None


async def negotiate(
    dispatcher: Dispatcher, mode: ProtocolMode, client_info: Json, declared: Json, *, may_sign_in: bool
) -> Agreement:
    """Introduce ourselves as `client_info`, with the capabilities in `declared`.

    Args:
        may_sign_in: The probe may wait for a person to sign in, so its silence says nothing of the server.

    Raises:
        MCPError: The server refused, or shares no version with us.
    """
    seam = _SdkDispatcher(dispatcher, client_info, declared, may_sign_in)
    session = ClientSession(dispatcher=seam)
    try:
        if mode == "auto":
            await negotiate_auto(session)
        else:
            await session.initialize()
    except RuntimeError:
        version = shorten(repr(seam.result.get("protocolVersion")))
        raise BadAnswer(f"it speaks the protocol version {version}, which we do not.") from None
    assert session.protocol_version is not None
    instructions = seam.result.get("instructions")
    if not isinstance(instructions, str):
        instructions = None
    return Agreement(session.protocol_version, _mended(seam.result.get("capabilities")), instructions)


def _mended(capabilities: Any) -> Json:
    """Each feature is an object or absent, though some servers say `true`, `[]` or null."""
    if not isinstance(capabilities, dict):
        return {}
    mended = dict(capabilities)
    for feature in _FEATURES:
        value = mended.get(feature)
        if value is None or value is False:
            mended.pop(feature, None)
        elif not isinstance(value, dict):
            mended[feature] = {}
    return mended


class _SdkDispatcher:
    """The SDK's `Dispatcher` seam. Its models would drop what they do not know, so they see only the versions."""

    def __init__(self, dispatcher: Dispatcher, client_info: Json, declared: Json, may_sign_in: bool) -> None:
        self._dispatcher, self._declared, self._may_sign_in = dispatcher, declared, may_sign_in
        self._client_info = client_info
        self.result: Json = {}
        """The server's latest answer, whole."""

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> Json:
        params, opts = dict(params or {}), opts or {}
        if method == "initialize":
            params |= {"clientInfo": self._client_info, "capabilities": self._declared}
        else:
            about_us = {CLIENT_INFO_META_KEY: self._client_info, CLIENT_CAPABILITIES_META_KEY: self._declared}
            params["_meta"] = {**params["_meta"], **about_us}
        try:
            async with asyncio.timeout(None if self._may_sign_in else opts.get("timeout")):
                self.result = await self._dispatcher.request(method, params, opts.get("headers"))
        except TimeoutError:
            raise RequestTimeoutError(REQUEST_TIMEOUT, f"It did not answer {method}.") from None
        versions: Json = {key: self.result.get(key) for key in ("protocolVersion", "supportedVersions")}
        return {**versions, "capabilities": {}, "serverInfo": {"name": "", "version": ""}}

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        self._dispatcher.notify(method, dict(params or {}), (opts or {}).get("headers"))

    async def run(self, *handlers: Any, **options: Any) -> None:
        """The SDK's session is never entered, since what the server sends goes to our own handlers."""
        await anyio.sleep_forever()
