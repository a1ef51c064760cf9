"""The requests with which clients begin, answered by the code that the SDK's handlers call later."""

import os
import sys

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.protocol import sdk
from mcpbridge.protocol.framing import cleaned
from mcpbridge.server.answers import in_envelope
from mcpbridge.server.audience import StdioAudience
from mcpbridge.server.discovery.handshake import Handshake
from mcpbridge.server.discovery.listings import LIST_METHODS, Listings
from mcpbridge.server.early.checks import is_plain_listing, is_plain_message
from mcpbridge.server.service import Service


class NeedsSDK(Exception):
    """The message is the SDK's to answer, or to refuse."""


class EarlyAnswers:
    def __init__(self, service: Service, audience: StdioAudience, handshake: Handshake) -> None:
        self._service, self._audience, self._handshake = service, audience, handshake
        self._listings = Listings(service)
        self.to_repeat: list[Json] = []
        """The messages that the SDK has to see, to be where it would be had it answered from the start."""
        self.offered: list[object] | None = None
        """What the server had when `initialize` was answered. The caller is owed a notification of any change."""
        self.has_listed_tools = False
        self._hello: Json | None = None

    async def result_for(self, message: Json) -> Json | None:
        """None for a notification.

        Raises:
            NeedsSDK: It is anything but an ordinary handshake, listing, ping or choice of log level.
        """
        if not is_plain_message(message):
            raise NeedsSDK
        method, params = message["method"], message.get("params", {})
        is_modern = sdk.PROTOCOL_VERSION_META_KEY in params.get("_meta", ())
        if ("id" in message) == (method == "notifications/initialized"):
            raise NeedsSDK
        if is_modern and self._hello is None:
            return await self._modern(method, params["_meta"])
        if is_modern:
            raise NeedsSDK
        if self._hello is not None:
            return await self._after_initialize(message, self._hello)
        if method != "initialize" or self.to_repeat:
            raise NeedsSDK
        self._audience.note_declared(params["capabilities"], params["clientInfo"])
        result = await self._handshake.result(_agreed(params), Caller())
        _refuse_if_traced()
        self._hello, self.offered = params, list(self._service.tools.loaded())
        self.to_repeat.append(message)
        return result

    async def _after_initialize(self, message: Json, hello: Json) -> Json | None:
        method = message["method"]
        if method in LIST_METHODS:
            return await self._list(method, _agreed(hello), hello["capabilities"], hello["clientInfo"])
        if method in ("notifications/initialized", "logging/setLevel"):
            self.to_repeat.append(message)
        elif method != "ping":
            raise NeedsSDK
        return {} if "id" in message else None

    async def _modern(self, method: str, meta: Json) -> Json:
        if method != "server/discover" and method not in LIST_METHODS:
            raise NeedsSDK
        version, declared = meta[sdk.PROTOCOL_VERSION_META_KEY], meta[sdk.CLIENT_CAPABILITIES_META_KEY]
        client_info = meta.get(sdk.CLIENT_INFO_META_KEY)
        self._audience.note_declared(declared, client_info)
        if method == "server/discover":
            result = await self._handshake.result(version, Caller())
        else:
            result = in_envelope(
                method, await self._list(method, version, declared, client_info), self._handshake.stamp
            )
        _refuse_if_traced()
        if not self.to_repeat:  # the first request settles the connection's version, and introduces the caller
            self.to_repeat.append({"jsonrpc": "2.0", "id": 0, "method": method, "params": {"_meta": meta}})
        return result

    async def _list(self, method: str, version: str, declared: Json, client_info: Json | None) -> Json:
        caller = Caller(client=client_info["name"] if client_info else None)
        listed = await self._listings.of(method, version, caller, declared)
        if not is_plain_listing(cleaned(listed.made_here)):
            raise NeedsSDK
        if self.offered is not None and list(map(id, self.offered)) != list(map(id, self._service.tools.loaded())):
            raise NeedsSDK  # were the change undone before the SDK takes over, nobody would tell the caller
        self.has_listed_tools |= method == "tools/list"
        return listed.result


def _refuse_if_traced() -> None:
    """The SDK makes the spans. This is asked once the server has started, since a lifespan may set tracing up."""
    if "opentelemetry.trace" in sys.modules or "OTEL_PYTHON_TRACER_PROVIDER" in os.environ:
        from mcpbridge.protocol.tracing import TracerWatch

        if TracerWatch().is_on():
            raise NeedsSDK


def _agreed(hello: Json) -> str:
    wanted: str = hello["protocolVersion"]
    return wanted if wanted in sdk.HANDSHAKE_PROTOCOL_VERSIONS else sdk.LATEST_HANDSHAKE_VERSION
