"""The ASGI app: its routes, and a life of its own where nobody sends it lifespan events."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from mcpbridge.core.runtime.concurrency import mark_retrieved
from mcpbridge.invoker.recording.meter import CallMeter
from mcpbridge.server.auth.revocation import Revocation
from mcpbridge.server.handlers import Handlers
from mcpbridge.server.http.health import Health, is_from_this_machine
from mcpbridge.server.http.host_check import HostCheck, refusal
from mcpbridge.server.http.signals import before_the_host
from mcpbridge.server.http.transports import HttpTransports
from mcpbridge.server.monitoring.strangers import Strangers
from mcpbridge.server.service import Service

if TYPE_CHECKING:
    from mcpbridge.server.auth.authenticator import Authenticator
    from mcpbridge.server.http.bearer_auth import BearerAuth


class HttpApp:
    """Serves `/mcp`, `/sse`, `/health` and `/metrics`, alone or mounted under any path.

    Mounted, it starts at the first request. Pass `lifespan` to the outer app to start early and close its tools.
    """

    def __init__(
        self,
        serving: Callable[[], AbstractAsyncContextManager[Handlers]],
        allowed_hosts: Sequence[str],
        allowed_origins: Sequence[str],
        bearer_auth: "BearerAuth | None",
        strangers: Strangers,
    ) -> None:
        self._serving, self._bearer_auth, self._strangers = serving, bearer_auth, strangers
        self._host_check = HostCheck(allowed_hosts, allowed_origins, strangers)
        self._routes: dict[str, ASGIApp] | None = None
        self._started_alone: asyncio.Future[None] | None = None
        self._router: ASGIApp = self._route
        if allowed_origins:
            self._router = _Cors(self._route, self._host_check)

    @asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        async with self.running() as transports:
            with before_the_host(transports.shut_down):
                yield

    @asynccontextmanager
    async def running(self) -> AsyncIterator[HttpTransports]:
        """`lifespan`, for a host that leaves the signals to us."""
        async with self._serving() as handlers:
            transports, invoker = HttpTransports(handlers), handlers.service.invoker
            invoker.meter = invoker.meter or CallMeter()

            def turn_on(authenticator: "Authenticator") -> None:
                from mcpbridge.server.http.bearer_auth import BearerAuth

                self._bearer_auth = BearerAuth(authenticator, self._strangers)
                self._routes = self._routes_to(handlers, transports)

            authenticator = self._bearer_auth.authenticator if self._bearer_auth else None
            revocation = Revocation(handlers, transports.end_where, authenticator, turn_on)
            handlers.service.audience.auth_control = revocation
            async with AsyncExitStack() as stack:
                stack.callback(self._strangers.end_window)
                stack.enter_context(revocation.following())
                await handlers.service.start()
                await stack.enter_async_context(transports.running())
                self._routes = self._routes_to(handlers, transports)
                yield transports  # the routes outlast this, so that a late request is refused and starts nothing anew

    def _routes_to(self, handlers: Handlers, transports: HttpTransports) -> dict[str, ASGIApp]:
        health = Health(handlers.service)
        return {
            "/mcp": self._guarded(transports.streamable, "mcp"),
            "/sse": self._guarded(transports.sse_stream, "sse"),
            "/messages": self._guarded(transports.sse_message, "sse"),
            "/health": partial(self._health, health),
            "/metrics": partial(self._metrics, health, handlers.service, transports),
            **(self._bearer_auth.metadata_routes() if self._bearer_auth else {}),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await Router(lifespan=self.lifespan)(scope, receive, send)
            return
        await (self._host_check.check(scope) or self._router)(scope, receive, send)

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
                started.set_exception(error)
            finally:
                self._routes = self._started_alone = None

        if (started := self._started_alone) is None:
            started = self._started_alone = asyncio.get_running_loop().create_future()
            self._life = asyncio.create_task(live(started), context=contextvars.Context())
            self._life.add_done_callback(mark_retrieved)
        await asyncio.shield(started)
        return self._routes or {}

    def _guarded(self, app: ASGIApp, endpoint: str) -> ASGIApp:
        return partial(self._bearer_auth.admit, app, endpoint) if self._bearer_auth else app

    async def _health(self, health: Health, scope: Scope, receive: Receive, send: Send) -> None:
        detail = await self._refusal_of_detail(scope) is None
        await (await health.response(detail=detail))(scope, receive, send)

    async def _metrics(
        self, health: Health, service: Service, transports: HttpTransports, scope: Scope, receive: Receive, send: Send
    ) -> None:
        response = await self._refusal_of_detail(scope)
        if response is None:
            from mcpbridge.server.monitoring.metrics import Metrics  # most servers are never scraped

            upstreams = {} if service.draining else (await health.report()).get("upstreams", {})
            metrics = Metrics(service, self._strangers, upstreams, transports.open_sessions)
            response = metrics.response(Headers(scope=scope).get("accept", ""))
        await response(scope, receive, send)

    async def _refusal_of_detail(self, scope: Scope) -> Response | None:
        """Detail names every upstream and tool, so it is for those who may use every tool."""
        if self._bearer_auth is None:
            if is_from_this_machine(scope):
                return None
            return refusal(403, "Without auth, this is only for requests from the server's own machine.")
        caller = await self._bearer_auth.caller_of(scope)
        if caller is not None and caller.may_use_every_tool:
            return None
        response = refusal(403 if caller else 401, "This needs a token that may use every tool.")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


class _Cors(CORSMiddleware):
    def __init__(self, app: ASGIApp, host_check: HostCheck) -> None:
        exposed = ["Mcp-Session-Id", "WWW-Authenticate"]
        super().__init__(app, allow_methods=["GET", "POST", "DELETE"], allow_headers=["*"], expose_headers=exposed)
        self._host_check = host_check

    def is_allowed_origin(self, origin: str) -> bool:
        return self._host_check.allows_origin(origin)
