"""The ASGI app: its routes, and a life of its own where nobody sends it lifespan events."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from mcpbridge.core.concurrency import mark_retrieved
from mcpbridge.server.handlers import Handlers
from mcpbridge.server.http_guard import Guard, refusal
from mcpbridge.server.http_transports import HttpTransports


class HttpApp:
    """Serves `/mcp`, `/sse` and `/health`, alone or mounted under any path.

    Mounted, it starts at the first request. Pass `lifespan` to the outer app to start early and close its tools.
    """

    def __init__(
        self,
        serving: Callable[[], AbstractAsyncContextManager[Handlers]],
        allowed_hosts: Sequence[str],
        allowed_origins: Sequence[str],
    ) -> None:
        self._serving = serving
        self._guard = Guard(allowed_hosts, allowed_origins)
        self._routes: dict[str, ASGIApp] | None = None
        self._started_alone: asyncio.Future[None] | None = None
        self._router: ASGIApp = self._route
        if allowed_origins:
            self._router = _Cors(self._route, self._guard)

    @asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        async with self._serving() as handlers:
            await handlers.service.start()
            self._service, transports = handlers.service, HttpTransports(handlers)
            async with transports.running():
                self._routes = {
                    "/mcp": transports.streamable,
                    "/sse": transports.sse_stream,
                    "/messages": transports.sse_message,
                    "/health": self._health,
                }
                try:
                    yield
                    await self._service.drain(self._service.limits.shutdown_seconds)
                finally:
                    self._service.draining = True
                    self._started_alone = None
        self._routes = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await Router(lifespan=self.lifespan)(scope, receive, send)
            return
        await (self._guard.check(scope) or self._router)(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        routes = self._routes or await self._start_alone()
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        route = routes.get(path) or refusal(404, "Nothing is here. Streamable HTTP is at /mcp, and SSE at /sse.")
        await route(scope, receive, send)

    async def _start_alone(self) -> dict[str, ASGIApp]:
        async def live(started: asyncio.Future[None]) -> None:
            try:
                async with self.lifespan():
                    started.set_result(None)
                    await asyncio.Future()  # until the loop ends
            except Exception as error:
                self._started_alone = None
                started.set_exception(error)

        if (started := self._started_alone) is None:
            started = self._started_alone = asyncio.get_running_loop().create_future()
            self._life = asyncio.create_task(live(started), context=contextvars.Context())
            self._life.add_done_callback(mark_retrieved)
        await asyncio.shield(started)
        return self._routes or {}

    async def _health(self, scope: Scope, receive: Receive, send: Send) -> None:
        upstreams = await self._service.tools.health()
        healthy = [report["ok"] for report in upstreams.values()]
        status = "stopping" if self._service.draining else "ok" if all(healthy) else "degraded"
        await JSONResponse({"status": status, "upstreams": upstreams}, 503 if status == "stopping" else 200)(
            scope, receive, send
        )


class _Cors(CORSMiddleware):
    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        exposed = ["Mcp-Session-Id", "WWW-Authenticate"]
        super().__init__(app, allow_methods=["GET", "POST", "DELETE"], allow_headers=["*"], expose_headers=exposed)
        self._guard = guard

    def is_allowed_origin(self, origin: str) -> bool:
        return self._guard.allows_origin(origin)
