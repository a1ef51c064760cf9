"""One step of a pipeline, be it a component or a tool."""

from collections.abc import Callable, Iterable
from typing import Any

from mcpbridge.components.ports import Ports, check_component, ports_of, ports_of_tool
from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.tools.lifecycle import close_once, on_loop_of, warm_up_once
from mcpbridge.tools.mappings import state_inputs
from mcpbridge.tools.outputs import json_value
from mcpbridge.tools.running import is_async, run_function
from mcpbridge.tools.tool import Tool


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
        parts = {}
        for member in self._members():
            for part in adapter_for(type(member)).living_parts(member):
                parts[id(part)] = part
        return parts.values()


def run_methods(component: Any) -> tuple[Callable[..., Any] | None, Callable[..., Any] | None]:
    """A component's sync and async ways to run. `run` itself may be either."""
    if is_async(component.run):
        return None, component.run
    run_async = getattr(component, "run_async", None)
    if run_async is not None and not is_async(run_async):
        raise ValueError(f"{type(component).__name__}.run_async is not async. Define it with `async def`.")
    return component.run, run_async


class Step:
    def __init__(self, name: str, target: Any) -> None:
        self.name = name
        self.is_deferred = False
        """Set on loading, which must not connect: until warm-up, any input and output passes."""
        adapted = adapter_for(type(target)).as_tool_or_toolset(target)
        self.target: Any = adapted if isinstance(adapted, Tool) else target
        if not isinstance(self.target, Tool):
            check_component(target)
            self._ports, self._methods = ports_of(target), run_methods(target)
            self._ports.refuse_injections(name)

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
        if isinstance(self.target, Tool):
            return self.target.needs_state
        return bool(self._ports.state_names or self._ports.inputs_from_state)

    async def run(self, arguments: Json, context: Context) -> Any:
        """The step's plain value. It runs at most once, however many round trips the call takes."""
        call = self._call_tool if isinstance(self.target, Tool) else self._call_component
        # Known by its name alone: a later round trip has earlier values as JSON, so the arguments would differ.
        result = await context.run_step(self.name, {}, lambda child: call(arguments, child))
        if result.is_error:
            error = getattr(result, "error", None)
            raise error if isinstance(error, Exception) else ToolInvocationError(result.text or "It gave no reason.")
        return result.plain

    async def _call_component(self, arguments: Json, context: Context) -> ToolResult:
        function, async_function = self._methods
        chosen = async_function or function
        assert chosen is not None
        ports = self._ports
        filled = state_inputs(f"Step {self.name!r}", ports.inputs_from_state, ports.required_state(), context.state)
        converted = ports.convert(arguments | filled, filled)
        value = await on_loop_of(
            [self.target], run_function(chosen, chosen is async_function, ports, converted, context)
        )
        return value if isinstance(value, ToolResult) else ToolResult(value=value)

    async def _call_tool(self, arguments: Json, context: Context) -> ToolResult:
        tool: Tool = self.target
        typed = tool.call_signature.parameters
        arguments = {name: value if name in typed else json_value(value) for name, value in arguments.items()}
        if context.invoker is not None and context.invoker.holds(tool, context.caller):
            return await context.invoker.call_nested(tool.name, arguments, context)
        return await tool.call_async(tool.with_state(arguments, context.state), context)
