"""An MCP server as a Toolset."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from mcpbridge.client import lock as locks
from mcpbridge.client.addressing import ServerObject, endpoint_for
from mcpbridge.client.callbacks import Callbacks
from mcpbridge.client.callers.pool import IDLE_SECONDS, MAX_CONNECTIONS, Pool
from mcpbridge.client.callers.view import ServerView
from mcpbridge.client.catalog import Catalog
from mcpbridge.client.connection.connection import Connection
from mcpbridge.client.connection.exchange import Exchange
from mcpbridge.client.connection.health import health_of
from mcpbridge.client.connection.session import Options, ProtocolMode, Session
from mcpbridge.client.credentials import Credential, no_caller
from mcpbridge.client.endpoints import ServerInfo
from mcpbridge.client.in_memory import InMemoryServerInfo
from mcpbridge.client.options import ReadableOptions, SelectionAndCallbacks
from mcpbridge.client.remote import RemotePrompt, RemoteResource
from mcpbridge.client.selection import MAPPINGS, Selection
from mcpbridge.core.callers import Audience, Caller, Kind
from mcpbridge.core.content import Json, ResourceContents
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ConfigError, MCPBridgeError, describe
from mcpbridge.core.names import matches
from mcpbridge.core.runtime.concurrency import can_wait_for, gather, is_held_up, run_blocking
from mcpbridge.core.runtime.files import editing
from mcpbridge.core.serialization import deserialize_callable, from_dict, serialize_callable
from mcpbridge.core.text import suggest
from mcpbridge.protocol.framing import MAX_MESSAGE_BYTES
from mcpbridge.protocol.memory import refuse_skipping_auth
from mcpbridge.tools.callers.identity import require_same
from mcpbridge.tools.prompt import PromptResult
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset

T = TypeVar("T")
_SELECTION = [each.name for each in fields(Selection)]
_LEAST_TTL_MS = 1000
_CALLBACKS = [each.name for each in fields(Callbacks)]


class MCPToolset(ReadableOptions, Toolset):
    """A server's tools. Nothing connects until they are warmed up, read or called, and only the endpoint is saved.

    Each option can be read back as an attribute. If the endpoint's token or a header is a function of the `Caller`,
    each caller has a connection and a listing of their own, and warming up connects nobody. See `for_caller`.

    Args:
        server_info: Where the server is: an endpoint or a URL. Or a ToolServer, the SDK's MCPServer or a FastMCP
            object, which then runs in memory, on the event loop that warms this toolset up.
        tool_names: Offer only these. It is an error if the server lacks one.
        connection_timeout: Seconds to start, connect and list.
        invocation_timeout: Seconds for a call, not counting waits for a person's answer. None is no limit.
        progress_extends_timeout: Each progress notification starts `invocation_timeout` again.
        eager_connect: Warm up now.
        name: What errors, logs and a lock file call the server.
        protocol: "legacy" skips the probe for 2026-07-28, for old servers that it upsets.
        max_message_bytes: The largest message to take from the server.
        lock: The path of a lock file. Tools that differ from it are withheld.
        on_demand: List from the lock file, and start the server only for a call.
        idle_timeout: Seconds without a call after which the connection closes until the next. A caller's own
            connection has 300 by default.
        max_connections: How many callers may be connected at once. The longest idle makes room for the next.
        token: For a URL or a ToolServer, a bearer token.
        headers: For a URL or a ToolServer, more headers.
        auth: For a URL, as for `StreamableHttpServerInfo`.
        options: `include`, `exclude`, `read_only`, `prefix`, `rename`, `safe_names`, `descriptions`,
            `fixed_arguments`, `retry`; `inputs_from_state`, `outputs_to_state` and `outputs_to_string` by tool name;
            `elicitation_callback`, `sampling_callback`, `roots_callback`, `progress_callback` and `log_callback`.

    Raises:
        TypeError: `server_info` is no endpoint, or an option does not exist.
        ValueError: An option is out of range or malformed.
        MCPConnectionError: With `eager_connect`, the server cannot be started or reached.
    """

    def __init__(
        self,
        server_info: ServerInfo | str | ServerObject,
        tool_names: Sequence[str] | None = None,
        *,
        connection_timeout: float = 30,
        invocation_timeout: float | None = 30,
        progress_extends_timeout: bool = False,
        eager_connect: bool = False,
        name: str | None = None,
        protocol: ProtocolMode = "auto",
        max_message_bytes: int = MAX_MESSAGE_BYTES,
        lock: str | os.PathLike[str] | None = None,
        on_demand: bool = False,
        idle_timeout: float | None = None,
        max_connections: int = MAX_CONNECTIONS,
        token: Credential | None = None,
        headers: Mapping[str, Credential] | None = None,
        auth: Any = None,
        **options: Unpack[SelectionAndCallbacks],
    ) -> None:
        super().__init__()
        server_info = endpoint_for(server_info, token=token, headers=headers, auth=auth)
        for unknown in options.keys() - {*_SELECTION, *_CALLBACKS}:
            raise TypeError(f"MCPToolset has no option {unknown!r}.{suggest(unknown, _SELECTION + _CALLBACKS)}")
        if any(each is not None and not each > 0 for each in (connection_timeout, invocation_timeout, idle_timeout)):
            raise ValueError("A timeout must be a positive number of seconds.")
        if type(max_connections) is not int or max_connections < 1:
            raise ValueError("max_connections must be a whole number of 1 or more.")
        if protocol not in ("auto", "legacy"):
            raise ValueError('protocol must be "auto" or "legacy".')
        self.progress_extends_timeout = progress_extends_timeout
        self.server_info, self.name = server_info, name or server_info.label
        self.invocation_timeout, self.idle_timeout, self.on_demand = invocation_timeout, idle_timeout, on_demand
        self.lock = None if lock is None else os.fspath(lock)
        self.connection_timeout, self.eager_connect = connection_timeout, eager_connect
        self._given_name = name
        given: Json = {key: value for key, value in options.items() if value is not None}
        self.selection = Selection(tool_names, **{key: given[key] for key in _SELECTION if key in given})
        callbacks = Callbacks(**{key: given[key] for key in _CALLBACKS if key in given})
        self._start_cold(Options(server_info, self.name, connection_timeout, protocol, max_message_bytes, callbacks))
        # A server may list other tools for another client, and a lock holds what it listed for us.
        self.connection.options.names_caller = lock is None
        self.max_connections = max_connections
        self._pool: Pool[Any] | None = Pool(max_connections) if server_info.has_connection_per_caller else None
        self.caller: Caller | None = None
        """Whose connection this is, in a copy that the pool holds."""
        if eager_connect:
            self.warm_up()

    def _start_cold(self, options: Options) -> None:
        self.catalog: Catalog = Catalog(self)
        self.connection: Connection = Connection(options, self.catalog)
        self._warm = False
        self._requests: set[object] = set()
        """Under way, sent or not. Unlike a count, a set is safe to change from any thread."""
        self._idle_timer: asyncio.TimerHandle | None = None
        self.last_used = 0.0

    @property
    def tools(self) -> list[Tool]:
        return list(self)

    @tools.setter
    def tools(self, tools: Any) -> None:
        raise AttributeError("An MCPToolset's tools come from its server. Use `+` to add your own.")

    def add(self, tool: Any) -> None:
        raise TypeError("An MCPToolset's tools come from its server. Write `toolset + tool` to add your own.")

    @property
    def instructions(self) -> str | None:
        return self.catalog.instructions

    @property
    def is_app(self) -> bool:
        return bool(self.catalog.app_tools)

    def hides_app_tool(self, name: str) -> bool:
        return name in self.catalog.app_tools and name not in self.catalog.items.get("tools", ())

    @property
    def judges_arguments(self) -> bool:
        """Whether the server is sent even the arguments that its schema forbids."""
        return False

    def carried_extensions(self) -> Json:
        return self.catalog.extensions

    def read_resource(self, uri: str) -> list[ResourceContents]:
        """Read any URI of the server's, listed or not.

        Raises:
            ResourceNotFoundError: The server has nothing there.
            ToolInvocationError: It cannot be reached, or it failed.
        """
        return run_blocking(self.read_resource_async(uri))

    async def read_resource_async(self, uri: str) -> list[ResourceContents]:
        """The async variant of `read_resource`."""
        return await RemoteResource(self, {"uri": uri, "name": uri}).read_async()

    def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        """Fill in one of the server's prompts.

        Raises:
            ToolInvocationError: The server cannot be reached, or refuses the name or the arguments.
        """
        return run_blocking(self.get_prompt_async(name, arguments))

    async def get_prompt_async(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        """The async variant of `get_prompt`."""
        own_name = name.removeprefix(self.selection.prefixed(""))
        return await RemotePrompt(self, {"name": own_name}).get_async(arguments)

    def subscribe(self, uri: str, callback: Callable[[str], Any]) -> Callable[[], None]:
        """The sync variant of `subscribe_async`."""
        return run_blocking(self.subscribe_async(uri, callback))

    async def subscribe_async(self, uri: str, callback: Callable[[str], Any]) -> Callable[[], None]:
        """Call `callback(uri)` when that resource changes, across reconnections. Returns the way to stop."""
        connection = self.connection

        async def follow() -> None:
            session = await connection.session()
            try:
                async with asyncio.timeout(self.invocation_timeout):
                    await self.catalog.follow(session, uri, callback)
            except Exception as error:
                raise MCPBridgeError(f"Cannot subscribe to {uri} on {self.name}: {describe(error)}") from None

        def stop() -> None:
            connection.loop.call_soon_threadsafe(self.catalog.unfollow, uri, callback)

        await self._ensure_warm()
        await self._on_connection(follow)
        return stop

    def write_lock(self, path: str | os.PathLike[str]) -> None:
        """Approve the server's tools as they are now. Other servers in the file stay as they are."""
        entry = run_blocking(self.lock_entry())
        with editing(Path(path)):
            others = locks.read_lock(path) if os.path.exists(path) else {}  # noqa: PTH110
            locks.write_lock(path, {**others, self.name: entry})
        for each in [self] if self._pool is None else self._pool.members():
            if each._warm:
                run_blocking(each.read_lock(again=True), self.connection.loop)

    async def lock_entry(self) -> Json:
        """What a lock file would hold for this server, freshly listed."""

        async def fetch() -> Json:
            return await self.catalog.lock_entry(await self.connection.session())

        masked: Json = locks.without_secrets(await self._on_connection(fetch))
        return masked

    def for_caller(self, caller: Caller) -> ServerView:
        return ServerView(self, caller)

    def disconnect(self, caller: Caller) -> None:
        """End the connections of whoever has that caller's name, with their calls in flight, and forget their listing.

        Their next use connects again. Where all callers share one connection, it does nothing.
        """
        run_blocking(self.disconnect_async(caller))

    async def disconnect_async(self, caller: Caller) -> None:
        """The async variant of `disconnect`."""

        async def end(own: Self) -> None:
            await own._shut()
            own.catalog.forget()

        theirs = [each for each in self._callers_own() if each.caller and each.caller.name == caller.name]
        await gather([self.connection.run(end(each)) for each in theirs])

    def __repr__(self) -> str:
        return f"MCPToolset({self.server_info!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it stands for one connection

    def loaded(self) -> Iterator[Item]:
        return (item for items in self.catalog.items.values() for item in items.values())

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        """Resources and prompts are listed only when they are wanted, and afresh, since few servers announce them."""

        async def fetch() -> None:
            session = self.connection.live
            if kind == "tools":
                if session is not None and self.catalog.has_expired():
                    self.catalog.list_changed(session, kind)
            elif not self.on_demand and (session is None or name is None or kind not in self.catalog.items):
                with suppress(MCPBridgeError):  # what was listed before still stands
                    session = await self.connection.session()
                    self.catalog.list_changed(session, kind)
            if session is not None:
                await self.catalog.refreshed(session, kind)

        await self._ensure_warm()
        if kind not in self.catalog.items or not is_held_up(self.connection.loop):
            await self._on_connection(fetch)

    async def ensure_described(self) -> None:
        if self.caller is not None:
            with suppress(MCPBridgeError):  # their first listing will tell them
                await self._ensure_warm()

    def load_if_cold(self) -> None:
        super().load_if_cold()
        # A program reads its tools over and over, so not every reading may cost a listing.
        if self.catalog.has_expired(least_ms=_LEAST_TTL_MS) and can_wait_for(self.connection.loop):
            run_blocking(self.ensure_listed("tools"), self.connection.loop)

    def claim_resource(self, uri: str) -> Resource | None:
        session = self.connection.current
        if session is not None and "resources" not in session.capabilities:
            return None
        return RemoteResource(self, {"uri": uri, "name": uri})

    @property
    def skips_auth(self) -> bool:
        return isinstance(self.server_info, InMemoryServerInfo) and self.server_info.skips_auth

    def serve_to(self, audience: Audience) -> None:
        if self.skips_auth:
            refuse_skipping_auth(self.name, audience)
        for each in (self, *self._callers_own()):
            each.connection.options.audience = audience

    def offer_elicitation(self) -> None:
        for each in (self, *self._callers_own()):
            each.connection.options.offers_elicitation = True

    async def health(self) -> dict[str, Json]:
        if self.is_per_caller:  # with no credentials of its own, it cannot ask
            connections = sum(each.connection.live is not None for each in self._callers_own())
            report = {"ok": True, "state": "up" if connections else "idle", "connections": connections}
        else:
            report = await health_of(self.connection, may_sleep=bool(self.on_demand or self.idle_timeout))
        tools, withheld = len(self.catalog.items.get("tools", ())), sorted(self.catalog.withheld)
        return {self.name: {**report, "tools": tools, "withheld": withheld}}

    @property
    def is_per_caller(self) -> bool:
        return self._pool is not None and self.caller is None

    def missing_caller(self) -> Exception | None:
        return no_caller(self.name) if self.is_per_caller else None

    def as_seen_by(self, caller: Caller) -> Self:
        if self._pool is None or self.caller is not None or not caller.name:
            return self
        own: Self = self._pool.member(caller, self.copy_for)
        return own

    def copy_for(self, caller: Caller) -> Self:
        """The same options, with a connection and a listing that are that caller's alone."""
        assert self._pool is not None
        own = super().copy_for(caller)
        own.caller, own.idle_timeout = caller, self.idle_timeout or IDLE_SECONDS
        own._start_cold(replace(self.connection.options, take_slot=partial(self._pool.take_slot, own)))
        own.connection.host_loop = self.connection.host_loop
        return own

    def _callers_own(self) -> list[Self]:
        return self._pool.members() if self._pool is not None and self.caller is None else []

    async def _renew_credentials(self, context: Context | None = None) -> None:
        """In the caller's own task, since an async function may use what belongs to the program's event loop."""
        if self.caller is None:
            raise no_caller(self.name)
        if context is not None and context.caller.name:
            require_same(self.caller, context.caller)
            self.caller = context.caller  # the same caller, perhaps with a newer token's claims
        options = self.connection.options
        options.credentials = await self.server_info.credentials_for(
            self.caller, server=self.name, seconds=options.timeout, last=options.credentials
        )

    async def _on_connection(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run what is no call, such as a listing. A pool must not take the connection away meanwhile."""
        if self._pool is None:
            return await self.connection.run(work())
        await self._renew_credentials()
        self._requests.add(mine := object())
        try:
            return await self.connection.run(work())
        finally:
            self._end_request(mine)

    async def request(
        self,
        method: str,
        params: Json,
        context: Context | None = None,
        repeatable: bool = False,
        guard: Callable[[Session], Awaitable[None]] | None = None,
    ) -> Json:
        context = context or Context()
        timeout, extends = self.invocation_timeout, self.progress_extends_timeout
        if context.channel.timeout is not None:
            timeout = None
        exchange = Exchange(self.connection, method, params, context, timeout, repeatable, guard, extends)
        if self._pool is not None:
            await self._renew_credentials(context)
            exchange.after_answers = self._renew_credentials
        elif self.server_info.is_per_caller:  # one session serves them all
            caller, seconds = exchange.context.caller, self.connection_timeout
            exchange.credentials = await self.server_info.credentials_for(caller, server=self.name, seconds=seconds)
        self._requests.add(mine := object())
        try:
            if not self._warm:
                await self.connection.run(self.read_lock())
            return await exchange.run()
        finally:
            self._end_request(mine)

    def _end_request(self, request: object) -> None:
        self._requests.discard(request)
        if self.idle_timeout:
            self.last_used = time.monotonic()
            self.connection.loop.call_soon_threadsafe(self._restart_idle_timer)

    @property
    def is_busy(self) -> bool:
        session = self.connection.live
        return bool(self._requests or (session and session.in_flight))

    @property
    def has_subscribers(self) -> bool:
        return self.catalog.has_followers

    async def admit(self, session: Session, name: str) -> None:
        await self.catalog.admit(session, name)

    def blocking_loop(self) -> asyncio.AbstractEventLoop | None:
        """Where a sync call runs: on the connection's own loop, which saves a hop, unless that may have stopped."""
        return None if self.connection.is_in_memory else self.connection.loop

    def _restart_idle_timer(self) -> None:
        def stop_if_idle() -> None:
            session = self.connection.live
            is_wanted = self.is_busy or (self.caller is not None and self.has_subscribers)
            if session is not None and not is_wanted:
                self.connection.retire(session)
            elif self.connection.in_use:  # busy, or still starting for a call that has given up
                self._restart_idle_timer()

        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if self.idle_timeout:
            self._idle_timer = self.connection.loop.call_later(self.idle_timeout, stop_if_idle)

    def is_cold(self) -> bool:
        if self.caller is not None and not self.on_demand and self.connection.live is None:
            return True  # what the caller may use can have changed while no connection could tell us
        return not self._warm and not self.is_per_caller

    async def _ensure_warm(self) -> None:
        if self.is_cold():
            await self._open()

    async def _open(self) -> None:
        async def connect() -> None:
            await self.read_lock()
            if not self.on_demand:
                await self.connection.session()
                self._restart_idle_timer()
            self._warm = True
            if self.connection.is_in_memory:  # `resources` and `prompts` block, so on its loop they could not ask it
                await gather([self.ensure_listed("resources"), self.ensure_listed("prompts")])

        if self.is_cold():
            await self._on_connection(connect)

    async def read_lock(self, *, again: bool = False) -> None:
        catalog = self.catalog
        if self.lock is not None and (again or catalog.locked is None or not self.connection.in_use):
            servers = locks.read_lock(self.lock)
            unnamed = next(iter(servers.values())) if len(servers) == 1 and not self._given_name else None
            entry = servers.get(self.name, unnamed)
            catalog.locked = entry or {"tools": {}}
            if session := self.connection.live:
                catalog.list_changed(session, "tools")
                await catalog.refreshed(session, "tools")
            elif self.on_demand and entry is not None:
                catalog.set_from_lock(entry)
        if self.on_demand and "tools" not in catalog.items:
            raise ConfigError(
                f"{self.name} starts on demand, so its tools are listed from a lock file, and none holds them. "
                "Run `mcpbridge lock CONFIG`, or call write_lock(path) and pass lock=path."
            )

    async def _shut(self) -> None:
        async def disconnect() -> None:
            self._warm = False
            if self._idle_timer is not None:
                self._idle_timer.cancel()
            await self.connection.close()

        if self._warm or self.connection.in_use:
            await self.connection.run(disconnect())
        await gather([each._shut() for each in self._callers_own()])

    def _to_data(self) -> Json:
        return {**self._connection_data(), **self.selection.to_data()}

    def _connection_data(self) -> Json:
        options = self.connection.options
        callbacks = {key: getattr(options.callbacks, key) for key in _CALLBACKS}
        optional = {
            "name": self._given_name,
            "eager_connect": self.eager_connect,
            **{key: getattr(self, key) for key in ("lock", "on_demand", "idle_timeout", "progress_extends_timeout")},
            **{key: callback and serialize_callable(callback) for key, callback in callbacks.items()},
            "protocol": options.protocol != "auto" and options.protocol,
            "max_connections": self.max_connections != MAX_CONNECTIONS and self.max_connections,
            "max_message_bytes": options.max_message_bytes != MAX_MESSAGE_BYTES and options.max_message_bytes,
        }
        return {
            "server_info": self.server_info.to_dict(),
            "connection_timeout": options.timeout,
            "invocation_timeout": self.invocation_timeout,
            **{key: value for key, value in optional.items() if value},
        }

    def single_tool_data(self, name: str, offered_as: str) -> Json:
        """The arguments of an MCPTool for one of these tools."""
        selection = self.selection
        own = {key: selection.of_tool(key, name) for key in (*MAPPINGS, "fixed_arguments", "descriptions")}
        by_name: Json = {key: {name: value} for key, value in own.items() if value}
        saved = Selection(**by_name).to_data()
        data = {
            **self._connection_data(),
            **{key.removesuffix("s") if key == "descriptions" else key: value[name] for key, value in saved.items()},
        }
        extra = {
            "server_name": data.pop("name", None),
            "rename": offered_as != name and offered_as,
            "retry": matches(name, selection.retry),
        }
        return {"name": name, **data, **{key: value for key, value in extra.items() if value}}

    @staticmethod
    def load_arguments(data: Mapping[str, Any]) -> Json:
        callbacks = {key: deserialize_callable(data[key]) for key in _CALLBACKS if data.get(key)}
        return {
            **Selection.load_data(dict(data)),
            **callbacks,
            "server_info": from_dict(data["server_info"]),
            "eager_connect": False,
        }

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        toolset = cls(**cls.load_arguments(data))
        toolset.eager_connect = data.get("eager_connect", False)  # loading never connects
        return toolset
