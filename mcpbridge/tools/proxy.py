"""A tool that stands for another."""

from collections.abc import Callable, Mapping
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.tools.running import Runner
from mcpbridge.tools.signatures.signature import Signature
from mcpbridge.tools.tool import Tool, ToolOptions

_FROM_TARGET = {"description", "parameters", "hidden", *ToolOptions.__annotations__}


class ProxyTool(Tool):
    """It has a name of its own, and is otherwise described by `target`. A subclass says how a call gets there."""

    has_middleware = False
    """Whether a call passes middleware on its way."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "", {})

    def target(self) -> Tool:
        raise NotImplementedError

    def wraps(self, tool: Tool) -> bool:
        """Whether it is `tool` with something put around it, such as middleware or a caller."""
        return False

    async def call_async(self, arguments: Mapping[str, Any], context: Context | None = None) -> ToolResult:
        raise NotImplementedError

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments))

    async def _run(self, arguments: Mapping[str, Any], context: Context) -> Any:
        return await self.call_async(arguments, context)

    def _make_runner(self, function: Callable[..., Any] | None, async_function: Callable[..., Any] | None) -> Runner:
        return Runner()

    def _describe(self, description: str, parameters: Json, options: ToolOptions) -> None:
        """The target does."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute not in _FROM_TARGET:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {attribute!r}")
        return getattr(self.target(), attribute)

    @property
    def call_signature(self) -> Signature:
        return self.target().call_signature

    @property
    def unknown_fields(self) -> Json | None:  # type: ignore[override]
        return self.target().unknown_fields

    @property
    def may_reach_task(self) -> bool:
        return self.unknown_fields is None or self.target().may_reach_task

    @property
    def name_in_app(self) -> str | None:
        return None if self.is_described_lazily else self.target().name_in_app

    def required_state(self) -> dict[str, str]:
        return self.target().required_state() if self.inputs_from_state else {}

    def decoded(self, arguments: Json) -> Json:
        return self.target().decoded(arguments)


def leads_to(held: Tool | None, tool: Tool) -> bool:
    """Whether a call to `held` is a call to `tool`."""
    return held == tool or (isinstance(held, ProxyTool) and held.wraps(tool))
