"""What an MCPToolset's `for_caller` gives."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from mcpbridge.client.tasks.handle import TaskHandle, TaskStatus
from mcpbridge.core.callers import Kind
from mcpbridge.core.content import ResourceContents
from mcpbridge.core.errors import ToolRefusedError
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.text import shorten
from mcpbridge.invoker.caller_view import CallerView
from mcpbridge.tools.prompt import PromptResult
from mcpbridge.tools.tool import Tool


class ServerView(CallerView):
    """Besides its tools, it has the MCPToolset's methods that reach the server, as that caller."""

    def read_resource(self, uri: str) -> list[ResourceContents]:
        return run_blocking(self.read_resource_async(uri))

    async def read_resource_async(self, uri: str) -> list[ResourceContents]:
        contents: list[ResourceContents] = await self._server_for("resources", uri).read_resource_async(uri)
        return contents

    def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        return run_blocking(self.get_prompt_async(name, arguments))

    async def get_prompt_async(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        result: PromptResult = await self._server_for("prompts", name).get_prompt_async(name, arguments)
        return result

    def subscribe(self, uri: str, callback: Callable[[str], Any]) -> Callable[[], None]:
        return run_blocking(self.subscribe_async(uri, callback))

    async def subscribe_async(self, uri: str, callback: Callable[[str], Any]) -> Callable[[], None]:
        stop: Callable[[], None] = await self._server_for("resources", uri).subscribe_async(uri, callback)
        return stop

    def start_task(self, name: str, arguments: Mapping[str, Any] | None = None) -> TaskHandle:
        return run_blocking(self.start_task_async(name, arguments))

    async def start_task_async(self, name: str, arguments: Mapping[str, Any] | None = None) -> TaskHandle:
        server = self._server()
        self._require_usable(await server.remote_tool(name))
        handle: TaskHandle = await server.start_task_async(name, arguments)
        return handle

    def get_task(self, handle: TaskHandle) -> TaskStatus:
        return run_blocking(self.get_task_async(handle))

    async def get_task_async(self, handle: TaskHandle) -> TaskStatus:
        status: TaskStatus = await (await self._server_of(handle)).get_task_async(handle)
        return status

    def wait_for_task(self, handle: TaskHandle, timeout: float | None = None) -> Any:
        return run_blocking(self.wait_for_task_async(handle, timeout))

    async def wait_for_task_async(self, handle: TaskHandle, timeout: float | None = None) -> Any:
        return await (await self._server_of(handle)).wait_for_task_async(handle, timeout)

    def cancel_task(self, handle: TaskHandle) -> None:
        run_blocking(self.cancel_task_async(handle))

    async def cancel_task_async(self, handle: TaskHandle) -> None:
        await (await self._server_of(handle)).cancel_task_async(handle)

    async def _server_of(self, handle: TaskHandle) -> Any:
        server = self._server()
        self._require_usable(await server.tool_of_task(handle))
        return server

    def _require_usable(self, tool: Tool) -> None:
        if not tool.usable_by(self.caller):
            raise ToolRefusedError(f"This caller may not use {shorten(tool.name)!r}.")

    def write_lock(self, path: str | os.PathLike[str]) -> None:
        self._server().write_lock(path)

    def _server(self) -> Any:
        return self.toolset.as_seen_by(self.caller)

    def _server_for(self, kind: Kind, name: str) -> Any:
        if not self.caller.may_use(kind, name):
            raise ToolRefusedError(f"This caller may not use {shorten(name)!r}.")
        return self._server()
