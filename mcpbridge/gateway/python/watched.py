"""A Python target's server, kept in step with its files."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from typing import Any

from mcpbridge.core.callers import Audience
from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.gateway.python.reloading import UNEDITED, UsersCode
from mcpbridge.gateway.python.server_toolset import ServerToolset
from mcpbridge.gateway.watch import POLL_SECONDS, edits
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, ToolMessage
from mcpbridge.server.server import ToolServer
from mcpbridge.tools.lifecycle import close_once
from mcpbridge.tools.toolset import Toolset

logger = get_logger("mcpbridge.gateway")


class _FurtherIn:
    """The code's own middleware runs further in. This lets its audit log hear of what the front turns away."""

    def __init__(self, current: Callable[[], Sequence[Middleware]]) -> None:
        self._current = current

    @property
    def stands_for(self) -> Sequence[Middleware]:
        return self._current()

    async def __call__(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        return await call_next(call)


class WatchedTools(Toolset):
    """Holds the server that the code last built. `front` faces the callers, who so stay connected."""

    def __init__(self, read: Callable[[], ToolServer]) -> None:
        self._load, self._code = read, UsersCode()
        self._server = server = read()
        super().__init__([ServerToolset(server, is_fronted=True)])
        auth: Any = server.authenticator and server.authenticator.providers
        self.front = ToolServer(self, name=server.name, auth=auth, limits=server.limits, state_keys=server.state_keys)
        self.front.tasks = server.tasks
        self.front.invoker.middlewares = [_FurtherIn(lambda: self._server.invoker.middlewares)]
        server.stop_with(self.front)
        self._audience = Audience()
        self._following: asyncio.Task[None] | None = None
        self._retiring: dict[Toolset, asyncio.Task[None]] = {}

    def serve_to(self, audience: Audience) -> None:
        self._audience = audience
        super().serve_to(audience)

    async def _open(self) -> None:
        await super()._open()
        if self._following is None:
            self._server.lifetime.require_state()
            self._following = asyncio.create_task(self._follow_edits(), context=contextvars.Context())

    async def _shut(self) -> None:
        tasks = [task for task in (self._following, *self._retiring.values()) if task is not None]
        self._following = None
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await super()._shut()

    async def _follow_edits(self) -> None:
        async for _ in edits(self._code.fingerprint, UNEDITED):
            try:
                with self._code.imported_afresh():
                    await self._apply(await in_thread(self._load))
            except (Exception, SystemExit) as error:  # users' code has run, and may raise anything
                logger.error("The edit is not applied, and the last good code keeps running. %s", describe(error))
            else:
                logger.info("Applied the changes to the code.")

    async def _apply(self, server: ToolServer) -> None:
        """The new code starts while the old still runs, so that all that can fail comes before the change."""
        tools = ServerToolset(server, is_fronted=True)
        try:
            tools.serve_to(self._audience)
            await tools.warm_up_async()
            server.lifetime.require_state()
            if self._audience.is_shared:
                await self._take_auth_of(server)
        except BaseException:
            await close_once(tools)
            raise
        if (server.name, server.limits, server.tasks) != (self._server.name, self._server.limits, self._server.tasks):
            logger.warning("The change to the server's name, limits or tasks takes effect only after a restart.")
        server.stop_with(self.front)
        old, self.members[0], self._server = self.members[0], tools, server
        self._retiring[old] = asyncio.create_task(self._retire(old))

    async def _take_auth_of(self, server: ToolServer) -> None:
        """An auth function is part of the code, and uses its lifespan's values. Those of the flags stay."""
        front, before, after = self.front.authenticator, self._server.authenticator, server.authenticator
        kept = [each for each in (front.providers if front else ()) if not before or each not in before.providers]
        providers = [*(after.providers if after else ()), *kept]
        if bool(providers) != (front is not None):
            raise ConfigError("It turns auth on or off, which takes a restart.")
        if front is not None:
            await front.replace_providers(providers)

    async def _retire(self, old: Toolset) -> None:
        try:
            while old.is_busy:
                await asyncio.sleep(POLL_SECONDS)
        finally:
            try:
                await close_once(old)
            except Exception as error:
                logger.warning("The old code did not close cleanly: %s", describe(error))
            del self._retiring[old]
