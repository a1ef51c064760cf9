"""A component as a tool."""

import re
from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any, Self, Unpack

from mcpbridge.components.pipeline import is_in_pipeline
from mcpbridge.components.ports import RESULT, Ports, check_component, ports_of
from mcpbridge.components.steps import Parts, run_methods
from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.content import Json
from mcpbridge.tools.mappings import check_inputs_from_state
from mcpbridge.tools.outputs import output_schema_of
from mcpbridge.tools.running import FunctionRunner
from mcpbridge.tools.saving import dump_component, load_component
from mcpbridge.tools.signatures.docstrings import description_of
from mcpbridge.tools.tool import Tool, ToolOptions


class ComponentTool(Tool):
    """Any instance with a typed `run` as a tool, be it ours or a framework's.

    Its outputs are those that `@component.output_types` declares, or else the return type of `run`.

    Args:
        component: The instance. Async callers use its `run_async` if it has one; otherwise a sync `run` goes to a
            thread. Its `warm_up`, if it has one, runs once before the first call, and again after its `close`.
        name: What a model calls it. By default, the class's name in snake case.
        description: What a model is told of it. By default, the class's docstring.
        parameters: The JSON Schema of its arguments. By default it comes from the types and the docstring of `run`,
            less what a model cannot give: callables, tools, `State`, `Context`, and optional parameters whose type has
            no schema.
        options: `Tool`'s optional arguments.

    Raises:
        TypeError: `component` is not a component.
        ValueError: It belongs to a pipeline, a parameter has no type or schema, or a mapping is wrong.
    """

    def __init__(
        self,
        component: Any,
        name: str | None = None,
        description: str | None = None,
        parameters: Json | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        check_component(component)
        cls = type(component)
        if is_in_pipeline(component):
            raise ValueError(
                f"This {cls.__name__} belongs to a pipeline. Make another instance, or use a PipelineTool."
            )
        self.component = component
        if hasattr(component, "warm_up_async"):
            self.warmed_with = component
        name = name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).strip("_").lower()
        if description is None:
            description = _description(component) or name
        self._given = {"parameters": parameters}
        if "output_schema" in options:
            self._given["output_schema"] = options["output_schema"]
        self._parts = Parts(self._living)
        ports, from_state = self._read_ports(), options.get("inputs_from_state")
        check_inputs_from_state(from_state, None if ports.takes_any else ports.parameters)
        hidden = set((from_state or {}).values())
        self._ports = ports.for_model({*hidden, *(parameters or {}).get("properties", ())})
        if "output_schema" not in options and ports.keeps_output_types:
            options["output_schema"] = _output_schema(ports)
        function, async_function = run_methods(component)
        schema = self._ports.schema(name, hidden) if parameters is None else parameters
        super().__init__(name, description, schema, function, async_function=async_function, **options)

    def _read_ports(self) -> Ports:
        return ports_of(self.component)

    def _living(self) -> list[Any]:
        return [self.component]

    def _make_runner(
        self, function: Callable[..., Any] | None, async_function: Callable[..., Any] | None
    ) -> FunctionRunner:
        return FunctionRunner(function, async_function, self._ports)

    def _known_outputs(self) -> Collection[str] | None:
        return () if self._ports.is_whole else self._ports.outputs

    async def _open(self) -> None:
        await self._parts.open()

    async def _shut(self) -> None:
        await self._parts.shut()

    def _to_data(self) -> Json:
        return {"component": dump_component(self.component), **self._settings()}

    def _settings(self) -> Json:
        return {"name": self.name, "description": self.description, **deepcopy(self._given), **self._options_data()}

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(**{**cls._load_options(data), "component": load_component(data["component"])})


def _description(component: Any) -> str:
    cls = type(component)
    text = description_of(cls)
    if text.startswith(f"{cls.__name__}("):  # what @dataclass writes for a class that has no docstring
        text = ""
    text = adapter_for(cls).summary_of(text)
    return text or description_of(component.run)


def _output_schema(ports: Ports) -> Json | None:
    if not ports.declares_outputs or ports.outputs is None:
        return output_schema_of(ports.returns)
    if list(ports.outputs) == [RESULT]:  # clients would take it for the wrapper around a bare value
        return None
    schema: Json = {"type": "object", "properties": {}}
    for name, port_type in ports.outputs.items():
        own = {} if isinstance(port_type, dict) else output_schema_of(port_type) or {}
        schema["properties"][name] = own = {"type": "string"} if port_type is str else own
        if "$defs" in own:
            schema.setdefault("$defs", {}).update(own.pop("$defs"))
    return schema
