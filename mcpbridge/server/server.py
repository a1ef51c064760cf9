"""A Toolset as an MCP server."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from mcpbridge.core.callers import Audience, Caller
from mcpbridge.core.errors import ConfigError, root_cause
from mcpbridge.core.names import as_globs
from mcpbridge.core.redaction import get_logger, remember_secret
from mcpbridge.core.runtime.addresses import is_loopback
from mcpbridge.core.runtime.concurrency import mark_retrieved
from mcpbridge.core.state import State
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import Middleware
from mcpbridge.protocol.memory import MemoryLink, MemoryServer
from mcpbridge.server.audience import MemoryAudience, StdioAudience
from mcpbridge.server.descriptors import claim_stdio
from mcpbridge.server.discovery.handshake import Handshake
from mcpbridge.server.early.stdio import EarlyStdio
from mcpbridge.server.limits import Limits
from mcpbridge.server.main_loop import run_main
from mcpbridge.server.masking import MaskingInvoker, warn_of_unmasked
from mcpbridge.server.service import Service
from mcpbridge.server.state.capabilities import ManyCallers
from mcpbridge.server.state.lifespan import checked_lifespan
from mcpbridge.server.state.lifetime import Lifetime
from mcpbridge.tasks.options import TaskOptions

if TYPE_CHECKING:
    from mcpbridge.server.auth.authenticator import Authenticator
    from mcpbridge.server.auth.providers import Auth
    from mcpbridge.server.handlers import Handlers
    from mcpbridge.server.http.app import HttpApp

logger = get_logger("mcpbridge.server")
Transport = Literal["stdio", "http", "sse"]


class HttpOptions(TypedDict, total=False):
    host: str
    port: int
    allowed_hosts: Sequence[str]
    allowed_origins: Sequence[str]
    allow_unauthenticated: bool
    on_listening: Callable[[str], object]


class ToolServer(MemoryServer):
    """Serves tools, resources and prompts to callers of every protocol version.

    Args:
        tools: A Toolset, or a list of tools, toolsets, resources and prompts.
        name: What the server calls itself.
        instructions: What a model is told about using it. By default, what the servers behind it say.
        middlewares: What each call passes through, as for `ToolInvoker`.
        state: Values for `FromState` and `inputs_from_state`. Each call gets a fresh copy. If a tool requires a value
            that is missing, the server does not start.
        auth: A `TokenAuth`, a `JWTAuth` or a function from a token to a `Caller` or None; or a list of them, any of
            which admits a caller over HTTP. On stdio the caller is whoever started the process, and is not checked.
        limits: Bounds on messages, calls and sessions. By default, those of `Limits()`.
        state_keys: Secrets that seal a call's state between round trips; replicas must share them. The first seals and
            all open. By default they are MCPBRIDGE_STATE_KEYS, separated by commas, or else one made at random.
        lifespan: A function with no arguments that gives an async context manager. The server is inside it while it
            serves, and the mapping that it yields joins the state, uncopied.
        mask_errors: Show a caller only the errors that were raised for them. Log the rest with a traceback and an id.
        tasks: How long calls are served, with the keys of a config's `tasks`. With `{"detach_after": 45}`, a call that
            still runs after 45 seconds answers with an id for the tools `wait_for_task` and `cancel_task`.

    Raises:
        ConfigError: `auth` is none of those, or `tasks` has a wrong key or value.
        TypeError: `tools` holds something that cannot be served, a middleware is not callable, or `lifespan` takes
            arguments.
        ValueError: Two tools have the same name.
    """

    checks_tokens = True

    def __init__(
        self,
        tools: Any,
        *,
        name: str = "mcpbridge",
        instructions: str | None = None,
        middlewares: Sequence[Middleware] = (),
        state: Mapping[str, Any] | None = None,
        auth: "Auth | Sequence[Auth] | None" = None,
        limits: Limits | None = None,
        state_keys: Sequence[str] | None = None,
        lifespan: Callable[[], Any] | None = None,
        mask_errors: bool = False,
        tasks: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.instructions, self.limits = name, instructions, limits or Limits()
        self.tasks = TaskOptions.of(tasks)
        self.tasks.redis_url()  # so that a mistake shows now, and not at the first request
        self.invoker = (MaskingInvoker if mask_errors else ToolInvoker)(tools, middlewares=middlewares)
        if mask_errors:
            warn_of_unmasked(self.invoker.tools)
        state = state if isinstance(state, State) else State(state)
        self.lifetime = Lifetime(self.invoker, state, None if lifespan is None else checked_lifespan(lifespan))
        self.authenticator: Authenticator | None = None
        if auth is not None:
            self.add_auth(auth)
        from_environment = os.environ.get("MCPBRIDGE_STATE_KEYS", "").replace(",", " ").split()
        self.state_keys = list(from_environment if state_keys is None else state_keys)
        for key in self.state_keys:
            remember_secret(key)
        self.is_gateway = False
        self._stop: Callable[[], object] = lambda: None

    @property
    def mask_errors(self) -> bool:
        return isinstance(self.invoker, MaskingInvoker)

    @property
    def has_auth(self) -> bool:
        return self.authenticator is not None

    def add_auth(self, auth: Any) -> None:
        """More ways in, for the tokens that its own do not admit.

        Raises:
            ConfigError: One checks the same JWTs as one of its own, so that only one's scopes could apply.
        """
        from mcpbridge.server.auth.authenticator import Authenticator  # PyJWT is slow to import

        added = Authenticator(auth, self.lifetime.state_for_call)
        if self.authenticator is None:
            self.authenticator = added
        else:
            self.authenticator.extend(added.providers)

    def run(self, transport: Transport = "stdio", **options: Unpack[HttpOptions]) -> None:
        """Serve over `transport` until the end of input, SIGTERM, Ctrl-C or `stop`.

        On stdio, whatever is printed from here on goes to stderr, so print nothing before this call.

        Args:
            transport: "stdio", "http" or "sse". The last two both serve `/mcp`, `/sse`, `/health` and `/metrics`, and
                differ only in the URL that they announce. The other arguments are for those two.
            host: The address to listen on. By default, 127.0.0.1.
            port: The port to listen on. By default, 8000. With 0, a free one is picked.
            allowed_hosts: Host headers to accept besides loopback.
            allowed_origins: Web origins to accept besides loopback.
            allow_unauthenticated: Listen beyond loopback even though the server has no `auth`.
            on_listening: Called with the URL once the server listens, which is how to learn a port that was picked.

        Raises:
            ConfigError: The port is taken, a tool needs State that it was not given, or an option is unsafe.
        """
        watched_input = claim_stdio()[0] if transport == "stdio" else None
        is_lean = transport == "stdio" and not self.is_gateway  # such servers run many to a machine
        run_main(self.run_async(transport, **options), self.stop, watched_input, is_lean=is_lean)

    async def run_async(self, transport: Transport = "stdio", **options: Unpack[HttpOptions]) -> None:
        """Serve on the running event loop until the end of input, cancellation or `stop`.

        `transport` and the `options` are as for `run`.

        Raises:
            ConfigError: The port is taken, a tool needs State that it was not given, or an option is unsafe.
        """
        if transport not in ("stdio", "http", "sse"):
            raise ConfigError(f"There is no transport {transport!r}. Use stdio, http or sse.")
        for unknown in options.keys() - HttpOptions.__optional_keys__:
            raise TypeError(f"run() has no option {unknown!r}.")
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        self._stop = lambda: loop.call_soon_threadsafe(stopped.set)
        try:
            await (
                self._serve_stdio(stopped) if transport == "stdio" else self._serve_http(stopped, transport, options)
            )
        except BaseExceptionGroup as group:
            raise root_cause(group) from None

    def stop(self) -> None:
        """Take no more calls, let those in flight finish, close the tools and end `run`. Safe from any thread."""
        with suppress(RuntimeError):  # it has stopped already
            self._stop()

    def stop_with(self, front: "ToolServer") -> None:
        """Make `stop` end the server that runs in this one's place."""
        self._stop = front.stop

    def asgi_app(self, *, allowed_hosts: Sequence[str] = (), allowed_origins: Sequence[str] = ()) -> "HttpApp":
        """An ASGI app to run, or to mount in Starlette or FastAPI.

        Args:
            allowed_hosts: Host headers to accept besides loopback. With `auth`, any host is accepted unless this names
                some.
            allowed_origins: Web origins to accept besides loopback.
        """
        from mcpbridge.server.http.app import HttpApp
        from mcpbridge.server.monitoring.strangers import Strangers

        strangers = Strangers(self.invoker.record)
        hosts, origins = as_globs(allowed_hosts, "allowed_hosts"), as_globs(allowed_origins, "allowed_origins")
        if self.authenticator is None:
            return HttpApp(self._serving, hosts, origins, None, strangers)
        from mcpbridge.server.http.bearer_auth import BearerAuth

        bearer_auth = BearerAuth(self.authenticator, strangers)
        # A rebound DNS name gains a web page nothing where it would also need a token.
        hosts = [*hosts, *bearer_auth.public_hosts] if hosts else ["*"]
        return HttpApp(self._serving, hosts, origins, bearer_auth, strangers)

    @asynccontextmanager
    async def _service(self, audience: Audience) -> AsyncIterator[Service]:
        service = Service(self.invoker, self.lifetime, self.limits, audience, self.tasks, self.name)
        try:
            yield service
        finally:
            await service.close()

    @contextmanager
    def _handlers(self, service: Service) -> Iterator["Handlers"]:
        from mcpbridge.server.handlers import Handlers  # and with it the SDK

        handlers = Handlers(service, self.name, self.instructions, self.state_keys)
        with handlers.notifier.running():
            yield handlers

    @asynccontextmanager
    async def _serving(self, audience: Audience | None = None) -> AsyncIterator["Handlers"]:
        async with self._service(audience or ManyCallers()) as service:
            with self._handlers(service) as handlers:
                yield handlers

    async def serve_in_memory(self, link: MemoryLink) -> None:
        """With no token, the caller is the program that holds this object, and is not checked."""
        from mcpbridge.server.stdio import MemoryConnection

        audience = MemoryAudience(link)
        async with self._serving(audience) as handlers:
            caller = Caller()
            if self.authenticator is not None and "authorization" in link.headers:
                await self.lifetime.enter_lifespan(handlers.service)  # an auth function may need its values
                caller = await self.authenticator.admitted(link.headers["authorization"])
            connection = MemoryConnection(handlers, audience, link, caller)
            await _first(_run_and_stay(handlers.service.start()), connection.serve(), connection.ended.wait())

    async def _serve_stdio(self, stopped: asyncio.Event) -> None:
        if self.has_auth:
            logger.info("Auth is not checked on stdio, where the caller is whoever started this process.")
        audience, connection = StdioAudience(), None

        async def serve() -> None:
            nonlocal connection
            # Only the SDK can tell whether the keys are good, and a server that cannot start must not answer.
            await early.serve(answers_early=not self.state_keys)
            from mcpbridge.server.stdio import StdioConnection

            with self._handlers(service) as handlers:
                connection = StdioConnection(handlers, audience, early)
                await _first(_run_and_stay(connection.take_over()), connection.serve())

        async def stop() -> None:
            await stopped.wait()
            await service.drain(self.limits.shutdown_seconds)

        async def end() -> None:
            await _first(early.ended.wait(), stop())
            await early.finish()
            if connection is not None:
                await connection.finish()

        async with self._service(audience) as service:
            early = EarlyStdio(service, audience, Handshake(service, self.name, self.instructions), *claim_stdio())
            with closing(early):
                await _first(_run_and_stay(service.start()), serve(), end())

    async def _serve_http(self, stopped: asyncio.Event, transport: Transport, options: HttpOptions) -> None:
        from mcpbridge.server.http.listener import bind, listening

        host = options.get("host", "127.0.0.1")
        if not (is_loopback(host) or self.has_auth or options.get("allow_unauthenticated")):
            raise ConfigError(
                f"Anyone who can reach {host} could call these tools. Set up authorization (--token-env, auth=), "
                "or pass --allow-unauthenticated (allow_unauthenticated=True) if something else guards the port."
            )
        hosts = as_globs(options.get("allowed_hosts", ()), "allowed_hosts")
        if hosts or not self.has_auth:
            hosts.append(host)
        app = self.asgi_app(allowed_hosts=hosts, allowed_origins=options.get("allowed_origins", ()))
        serving = asyncio.Event()

        async def serve() -> None:
            # The port closes last, after the calls and streams on it have ended.
            async with AsyncExitStack() as port, app.running():
                await port.enter_async_context(listening(app, listener, lambda: deadline - time.monotonic()))
                serving.set()
                address = f"[{host}]" if ":" in host else host
                url = f"http://{address}:{listener.getsockname()[1]}/{'sse' if transport == 'sse' else 'mcp'}"
                logger.info("Serving %s at %s", self.name, url)
                options.get("on_listening", str)(url)
                await stopped.wait()
                deadline = time.monotonic() + self.limits.shutdown_seconds

        async def stop_during_warm_up() -> None:
            await stopped.wait()
            if serving.is_set():
                await asyncio.Future()

        with bind(host, options.get("port", 8000)) as listener:
            await _first(serve(), stop_during_warm_up())


async def _run_and_stay(work: Awaitable[None]) -> None:
    await work
    await asyncio.Future()


async def _first(*works: Awaitable[Any]) -> None:
    """Run until one ends, then cancel the others and wait for them. Raises what the first one raised."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(mark_retrieved)  # the SDK's streams break when a whole loop is cancelled at once
        await asyncio.wait(tasks, timeout=5)
    for task in done:
        task.result()
