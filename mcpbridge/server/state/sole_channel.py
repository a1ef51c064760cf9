"""The way to the one caller of a server on stdio."""

import asyncio
from dataclasses import replace

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import Question
from mcpbridge.protocol.sdk import CLIENT_INFO_META_KEY
from mcpbridge.server.channel import Peer, Request, SessionChannel


class SoleChannel(SessionChannel):
    """The way to the caller outside any call. Nothing is sent before its handshake is over."""

    def __init__(self, peer: Peer, request: Request) -> None:
        super().__init__(peer, replace(request, params=None, request_id=None))
        params = request.params or {}
        info = params["_meta"].get(CLIENT_INFO_META_KEY) if peer.modern else params.get("clientInfo")
        if isinstance(info, dict) and all(isinstance(info.get(key), str) for key in ("name", "version")):
            self.client_info = info
        self.initialized = asyncio.Event()
        if peer.modern:
            self.log_level = None
            self.ended = True  # 2026-07-28 has no way to it outside a call

    async def _send_all(self) -> None:
        await self.initialized.wait()
        await super()._send_all()

    async def _ask(self, question: Question) -> Json:
        await self.initialized.wait()
        return await super()._ask(question)
