"""One tool of an MCP server."""

from collections.abc import Mapping
from typing import Any, Self

from mcpbridge.client.endpoints import ServerInfo
from mcpbridge.client.selection import MAPPINGS
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPToolNotFoundError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.tools.tool import Tool


class MCPTool(Tool):
    """A remote tool with a connection of its own, opened at first use.

    It takes `MCPToolset`'s options, with the per-tool ones given directly instead of by tool name.
    """

    function = async_function = None

    def __init__(
        self,
        name: str,
        server_info: ServerInfo,
        description: str | None = None,
        *,
        rename: str | None = None,
        retry: bool = False,
        server_name: str | None = None,
        **options: Any,
    ) -> None:
        self.name, self.remote_name, self.server_info = rename or name, name, server_info
        own: Json = {key: options.pop(key, None) for key in (*MAPPINGS, "fixed_arguments")}
        own["descriptions"] = description
        by_name: Json = {key: {name: value} for key, value in own.items() if value is not None}
        self.inputs_from_state = own["inputs_from_state"]
        self.toolset = MCPToolset(
            server_info,
            [name],
            name=server_name,
            rename={name: self.name},
            retry=[name] if retry else [],
            **by_name,
            **options,
        )

    def __getattr__(self, attribute: str) -> Any:
        """The description, the schemas and the rest are the server's, so reading one connects."""
        if attribute.startswith("__") or "toolset" not in vars(self) or attribute not in _FROM_SERVER:
            raise AttributeError(attribute)
        self.toolset._load()
        return getattr(self._remote(), attribute)

    def _remote(self) -> Tool:
        catalog = self.toolset.catalog
        if (tool := catalog.items["tools"].get(self.remote_name)) is None:
            reason = catalog.withheld.get(self.remote_name, "the server does not offer it.")
            raise MCPToolNotFoundError(f"Tool {self.remote_name!r} on {self.toolset.name} cannot be used: {reason}")
        return tool  # type: ignore[no-any-return]

    @property
    def uses_context(self) -> bool:
        return True

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments), self.toolset.blocking_loop())

    async def invoke_async(self, /, **arguments: Any) -> Any:
        await self._open()
        return await self._remote().invoke_async(**arguments)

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


_FROM_SERVER = {
    *("description", "parameters", "output_schema", "title", "annotations", "icons", "meta", "hidden"),
    *("outputs_to_string", "outputs_to_state", "_signature", "_validator", "_declared"),
}
