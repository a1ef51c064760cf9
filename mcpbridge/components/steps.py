"""One step of a pipeline, be it a component or a tool."""

from collections.abc import Callable, Iterable
from typing import Any

from mcpbridge.components.ports import Ports, check_component, ports_of, ports_of_tool
from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.integrations.haystack import adapter as haystack_shapes
from mcpbridge.tools.lifecycle import close_once, warm_up_once
from mcpbridge.tools.mappings import with_state
from mcpbridge.tools.outputs import json_value
from mcpbridge.tools.running import is_async, run_function
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import adopt


class Parts:
    """Warms up the objects inside a tool or a pipeline, and closes them once."""

    def __init__(self, members: Callable[[], Iterable[Any]]) -> None:
        self._members = members
        self._closed = False

    async def open(self) -> None:
        self._closed = False
        await gather([warm_up_once(part) for part in self._each()])

    async def shut(self) -> None:
        if not self._closed:
            self._closed = True
            await gather([close_once(part) for part in self._each()])

    def _each(self) -> Iterable[Any]:
        return {id(part): part for member in self._members() for part in haystack_shapes.living_parts(member)}.values()


def run_methods(component: Any) -> tuple[Callable[..., Any] | None, Callable[..., Any] | None]:
    """A component's sync and async ways to run. `run` itself may be either."""
    if is_async(component.run):
        return None, component.run
    twin = getattr(component, "run_async", None)
    if twin is not None and not is_async(twin):
        raise ValueError(f"{type(component).__name__}.run_async is not async. Define it with `async def`.")
    return component.run, twin


def is_described_remotely(tool: Any) -> bool:
    """Whether reading this tool's schema may connect, as with an MCPTool."""
    return isinstance(tool, Tool) and "parameters" not in vars(tool)


def needs_state(tool: Tool) -> bool:
    return bool(tool.inputs_from_state or tool.outputs_to_state or tool._signature.state_names)


class Step:
    def __init__(self, name: str, target: Any) -> None:
        self.name = name
        self.is_deferred = False
        """Set on loading, which must not connect: until warm-up, any input and output passes."""
        self.target: Any = adopt(target) if haystack_shapes.is_haystack(type(target), "Tool") else target
        if not isinstance(self.target, Tool):
            check_component(target)
            self._ports, self._methods = ports_of(target), run_methods(target)

    @property
    def ports(self) -> Ports:
        if self.is_deferred:
            return Ports([], None, takes_any=True)
        # A remote tool's are read anew, since it may learn them at warm-up and they may change.
        return ports_of_tool(self.target, self.name) if isinstance(self.target, Tool) else self._ports

    @property
    def needs_state(self) -> bool:
        if self.is_deferred:
            return True
        return needs_state(self.target) if isinstance(self.target, Tool) else bool(self._ports.state_names)

    async def run(self, arguments: Json, context: Context) -> Any:
        """The step's plain value. It runs at most once, however many rounds the call takes."""
        call = self._call_tool if isinstance(self.target, Tool) else self._call_component
        # Known by its name alone: a later round has earlier steps' values as JSON, so its arguments would not match.
        result = await context.run_step(self.name, {}, lambda child: call(arguments, child))
        if result.is_error:
            error = getattr(result, "error", None)
            raise error if isinstance(error, Exception) else ToolInvocationError(result.text or "It gave no reason.")
        return result.plain

    async def _call_component(self, arguments: Json, context: Context) -> ToolResult:
        function, async_function = self._methods
        chosen = async_function or function
        assert chosen is not None
        value = await run_function(
            chosen, chosen is async_function, self._ports, self._ports.convert(arguments), context
        )
        return value if isinstance(value, ToolResult) else ToolResult(value=value)

    async def _call_tool(self, arguments: Json, context: Context) -> ToolResult:
        tool: Tool = self.target
        typed = tool._signature.parameters
        arguments = {name: value if name in typed else json_value(value) for name, value in arguments.items()}
        if context.nested is not None and _is_held(tool, context):
            return await context.nested(tool.name, arguments, context)
        return await tool.call_async(with_state(tool, arguments, context.state), context)


def _is_held(tool: Tool, context: Context) -> bool:
    """Whether the running invoker has this tool. Asked for nobody, so that a caller who may not use it is refused."""
    find = getattr(getattr(context.nested, "__self__", None), "find", None)
    return find is not None and find(tool.name, Caller()) == tool
