"""One tool of an MCP server."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

from mcpbridge.client.addressing import ServerObject, endpoint_for
from mcpbridge.client.endpoints import ServerInfo
from mcpbridge.client.options import SingleToolOptions
from mcpbridge.client.selection import MAPPINGS
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPToolNotFoundError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.tools.proxy import ProxyTool
from mcpbridge.tools.tool import Tool


class MCPTool(ProxyTool):
    """A remote tool with a connection of its own. Calling it, or reading its description or schemas, connects.

    Args:
        name: The server's name for the tool.
        server_info: As for `MCPToolset`.
        description: What a model is told, in place of the server's text.
        rename: The name to offer it under.
        retry: Whether it is safe to send again when the connection is lost in mid-call.
        server_name: What errors, logs and a lock file call the server.
        fixed_arguments: Arguments that are always sent and that a model does not see, as `{parameter: value}`.
        inputs_from_state: As for `Tool`.
        outputs_to_state: As for `Tool`.
        outputs_to_string: As for `Tool`.
        options: As for `MCPToolset`.

    Raises:
        TypeError: An option does not exist, or the endpoint's credentials are functions of the caller.
        ValueError: An option is out of range.
    """

    is_described_lazily = True

    def __init__(
        self,
        name: str,
        server_info: ServerInfo | str | ServerObject,
        description: str | None = None,
        *,
        rename: str | None = None,
        retry: bool = False,
        server_name: str | None = None,
        **options: Unpack[SingleToolOptions],
    ) -> None:
        super().__init__(rename or name)
        self.remote_name, self.server_info = name, endpoint_for(server_info)
        shared: Json = dict(options)
        own: Json = {key: shared.pop(key, None) for key in (*MAPPINGS, "fixed_arguments")}
        own["descriptions"] = description
        by_name: Json = {key: {name: value} for key, value in own.items() if value is not None}
        self.inputs_from_state = own["inputs_from_state"]
        self.toolset = MCPToolset(
            self.server_info,
            [name],
            name=server_name,
            rename={name: self.name},
            retry=[name] if retry else [],
            **by_name,
            **shared,
        )
        if self.toolset.is_per_caller:
            raise TypeError(
                "Each caller has their own listing of this server, so it has no single tool. "
                f"Write MCPToolset(server_info, [{name!r}])."
            )

    def target(self) -> Tool:
        self.toolset.load_if_cold()
        return self._remote()

    def _remote(self) -> Tool:
        catalog = self.toolset.catalog
        if (tool := catalog.items["tools"].get(self.remote_name)) is None:
            reason = catalog.withheld.get(self.remote_name, "the server does not offer it.")
            raise MCPToolNotFoundError(f"Tool {self.remote_name!r} on {self.toolset.name} cannot be used: {reason}")
        return tool  # type: ignore[no-any-return]

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments), self.toolset.blocking_loop())

    async def invoke_async(self, /, **arguments: Any) -> Any:
        await self._open()
        return await self._remote().invoke_async(**arguments)

    async def ainvoke(self, /, **arguments: Any) -> Any:
        """Another name for `invoke_async`."""
        return await self.invoke_async(**arguments)

    async def call_async(self, arguments: Mapping[str, Any], context: Context | None = None) -> ToolResult:
        await self._open()
        return await self._remote().call_async(arguments, context)

    async def _open(self) -> None:
        await self.toolset.warm_up_async()

    async def _shut(self) -> None:
        await self.toolset.close_async()

    def _identity(self) -> tuple[Any, ...]:
        return (self.name, self.remote_name, self.server_info)

    def _to_data(self) -> Json:
        return self.toolset.single_tool_data(self.remote_name, self.name)

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(**MCPToolset.load_arguments(data))
