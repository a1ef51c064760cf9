"""`/health`: one word for anyone, and each upstream's state for those who may know it."""

import asyncio
import contextvars
import time

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from mcpbridge.core.content import Json
from mcpbridge.core.errors import describe
from mcpbridge.core.runtime.addresses import is_loopback
from mcpbridge.protocol.framing import cleaned
from mcpbridge.server.service import Service

FRESH_SECONDS = 1.0
_CHECK_SECONDS = 5.0


class Health:
    """Anyone can ask, so all who ask within a second share one check of the upstreams."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._checking: asyncio.Task[Json] | None = None
        self._fresh_until = 0.0

    async def response(self, *, detail: bool) -> Response:
        if self._service.draining:
            return JSONResponse({"status": "stopping"}, 503)
        report = await self.report()
        # Still 200 when degraded: replicas share their upstreams, so a balancer would drop them all at once.
        return JSONResponse(report if detail else {"status": report["status"]}, headers={"Cache-Control": "no-store"})

    async def report(self) -> Json:
        if self._checking is None or (self._checking.done() and time.monotonic() >= self._fresh_until):
            self._checking = asyncio.create_task(self._check(), context=contextvars.Context())
        return await asyncio.shield(self._checking)

    async def _check(self) -> Json:
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                upstreams = await self._service.tools.health()
            healthy = all(report["ok"] for report in upstreams.values())
            return {"status": "ok" if healthy else "degraded", "upstreams": cleaned(upstreams)}
        except Exception as error:
            return {"status": "degraded", "error": f"The upstreams could not be checked: {describe(error)}"}
        finally:
            self._fresh_until = time.monotonic() + FRESH_SECONDS


def is_from_this_machine(scope: Scope) -> bool:
    """A proxy on this machine does not count: it speaks for others."""
    headers = Headers(scope=scope)
    proxied = any(name in headers for name in ("forwarded", "x-forwarded-for", "x-real-ip"))
    return not proxied and is_loopback((scope.get("client") or [""])[0])
