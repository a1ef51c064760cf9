"""A FastAPI app in this process, called without a socket."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, MutableMapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2

from mcpbridge.core.content import Json
from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.concurrency import background_loop, mark_retrieved, run_on, running_loop

logger = get_logger("mcpbridge.client")
_SHUTDOWN_SECONDS = 10


class InMemoryApp:
    """Stands in for a description's address.

    Args:
        app: A FastAPI app.
        lifespan: Whether we start and stop it. If not, and a loop is running now, the app is taken to live there.
    """

    def __init__(self, app: Any, *, lifespan: bool) -> None:
        if not callable(app) or not callable(getattr(app, "openapi", None)):
            raise TypeError(f"from_app takes a FastAPI app, not {type(app).__name__}.")
        self.app, self.lifespan = app, lifespan
        self._own_loop = None if lifespan else running_loop()

    def __repr__(self) -> str:
        return str(getattr(self.app, "title", None) or "app")

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """Never that of the connections, all of which a route that blocks would hold up."""
        return self._own_loop or background_loop("apps")

    def takes_slashes(self, path: str, parameter: str) -> bool:
        """Whether a route has `{parameter:path}`. The router reads `%2F` as a slash, which leads any other astray."""
        routes = list(self.app.routes)
        for route in routes:  # grows while it is walked
            routes += getattr(getattr(route, "original_router", None), "routes", ())
            if f"{{{parameter}:path}}" in getattr(route, "path", "") and path.endswith(route.path_format):
                return True
        return False

    @asynccontextmanager
    async def running(self, max_answer_bytes: int) -> AsyncIterator[httpx2.AsyncBaseTransport]:
        transport = _AppTransport(self, max_answer_bytes)
        try:
            await run_on(self.loop, transport.start())
            yield transport
        finally:
            await asyncio.shield(asyncio.ensure_future(run_on(self.loop, transport.stop())))


class _AppTransport(httpx2.AsyncBaseTransport):
    def __init__(self, source: InMemoryApp, max_answer_bytes: int) -> None:
        self._source, self._loop = source, source.loop
        self._asgi = httpx2.ASGITransport(self._answer)
        self._most_bytes = 2 * max_answer_bytes + 1024  # surely over the limit, even if it is compressed
        self._requests: set[asyncio.Task[None]] = set()
        self._state: Json = {}
        self._life: asyncio.Task[None] | None = None
        self._started, self._stopping = asyncio.Event(), asyncio.Event()

    async def start(self) -> None:
        if self._source.lifespan:
            # One task enters and leaves it, as a task group inside it needs.
            self._life = asyncio.create_task(self._live(), context=contextvars.Context())
            self._life.add_done_callback(mark_retrieved)
            self._life.add_done_callback(lambda _: self._started.set())
            await self._started.wait()
            if self._life.done():
                self._life.result()

    async def _live(self) -> None:
        app = self._source.app
        async with AsyncExitStack() as stack:
            self._state = dict(await stack.enter_async_context(app.router.lifespan_context(app)) or {})
            self._started.set()
            await self._stopping.wait()

    async def stop(self) -> None:
        if self._requests:
            _, unfinished = await asyncio.wait(self._requests, timeout=_SHUTDOWN_SECONDS)
            for task in unfinished:
                task.cancel()
        if self._life is None or self._life.done():
            return
        self._stopping.set()
        await asyncio.wait([self._life], timeout=_SHUTDOWN_SECONDS if self._started.is_set() else 0)
        if not self._life.cancel() and (error := self._life.exception()):
            logger.warning("[%r] It did not shut down cleanly: %s", self._source, describe(error))

    async def _answer(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        """Returns once the answer has ended or is too large. ASGITransport would hold all, and wait for the app."""
        ended, size = asyncio.get_running_loop().create_future(), 0

        async def send_some(message: MutableMapping[str, Any]) -> None:
            nonlocal size
            size += len(message.get("body", b""))
            if message["type"] == "http.response.body" and not message.get("more_body"):
                await send(message)
                ended.set_result(None)
            elif size > self._most_bytes:
                await send({**message, "more_body": False})
                ended.set_result(None)
                await asyncio.Future()  # until it is cancelled below
            else:
                await send(message)

        request = asyncio.create_task(self._app(scope, receive, send_some))
        self._requests.add(request)  # its background tasks go on after the answer
        request.add_done_callback(self._requests.discard)
        try:
            await asyncio.wait([request, ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if size > self._most_bytes or not ended.done():
                request.cancel()
        if not ended.done():
            raise httpx2.ReadError("The app did not finish its answer")

    async def _app(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        try:
            await self._source.app({**scope, "state": dict(self._state)}, receive, send)
        except (Exception, SystemExit):
            logger.exception("[%r] %s %r failed.", self._source, scope["method"], scope["path"])

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await run_on(self._loop, self._asgi.handle_async_request(request))
