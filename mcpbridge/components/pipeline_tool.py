"""A pipeline, ours or Haystack's, as a tool."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self, Unpack

from mcpbridge.components.component_tool import ComponentTool
from mcpbridge.components.pipeline import WHOLE, Pipeline, find_input, output_types
from mcpbridge.components.port_types import fits, type_name
from mcpbridge.components.ports import OPTIONAL, RESULT, Input, Ports, joined_descriptions, ports_of
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.state import State
from mcpbridge.core.text import suggest
from mcpbridge.integrations.haystack import adapter as haystack_shapes
from mcpbridge.tools.from_function import ToolOptions
from mcpbridge.tools.saving import dump_component, load_component
from mcpbridge.tools.signatures.signature import EMPTY
from mcpbridge.tools.tool import Tool

# Under names that no input has: "context" and "state" are common ones.
_CONTEXT, _STATE = "mcpbridge.context", "mcpbridge.state"


class PipelineTool(ComponentTool):
    """A whole pipeline as one tool.

    Args:
        input_mapping: Where each parameter goes, as `{"query": ["retriever.query", "prompt.query"]}`. By default
            every unconnected input is a parameter, and those of one name share it.
        output_mapping: What the result holds, as `{"retriever.documents": "documents"}`. By default it holds every
            output that goes to no other step.

    Raises:
        ValueError: `pipeline` is not a pipeline, or a mapping is wrong or cannot be derived.
    """

    def __init__(
        self,
        pipeline: Any,
        *,
        name: str,
        description: str,
        input_mapping: Mapping[str, Sequence[str]] | None = None,
        output_mapping: Mapping[str, str] | None = None,
        parameters: Json | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        if not isinstance(pipeline, Pipeline) and not haystack_shapes.is_pipeline(pipeline):
            raise ValueError(f"Expected a Pipeline, ours or Haystack's, not {type(pipeline).__name__}.")
        self.pipeline = pipeline
        kind = _OurMapped if isinstance(pipeline, Pipeline) else _HaystackMapped
        try:
            mapped = kind(pipeline, input_mapping, output_mapping)
        except ValueError as error:
            raise ValueError(f"Tool {name!r}: {error}") from None
        self.input_mapping, self.output_mapping = mapped.input_mapping, mapped.output_mapping
        super().__init__(mapped, name, description, parameters, **options)

    def _read_ports(self) -> Ports:
        return self.component.ports  # type: ignore[no-any-return]

    def _living(self) -> list[Any]:
        return [self.pipeline]

    def _is_haystack(self) -> bool:
        return any(map(haystack_shapes.is_component, self.component.targets.values()))

    def _identity(self) -> tuple[Any, ...]:
        return (self.tool_spec, self.pipeline, self.input_mapping, self.output_mapping, self._options())

    def _to_data(self) -> Json:
        data = {"pipeline": dump_component(self.pipeline), **self._settings()}
        if any(isinstance(target, Tool) for target in self.component.targets.values()):
            data |= deepcopy(self._declared)  # loading must not connect, so it cannot ask a remote step again
        return data | deepcopy({"input_mapping": self.input_mapping, "output_mapping": self.output_mapping})

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(**{**cls._load_options(data), "pipeline": load_component(data["pipeline"])})


class _Mapped:
    """A pipeline as a component with flat inputs and outputs."""

    targets: Json
    steps: dict[str, Ports]
    injected: Sequence[Input] = ()

    def __init__(self, pipeline: Any, inputs: Any, outputs: Any) -> None:
        self.pipeline = pipeline
        self._read()
        self.input_mapping = self._derived_inputs() if inputs is None else _checked_inputs(inputs)
        self.output_mapping = self._derived_outputs() if outputs is None else _checked_outputs(outputs)
        parameters = [self._parameter(name, paths) for name, paths in self.input_mapping.items()]
        self._check_coverage()
        types = {name: self._output_type(path) for path, name in self.output_mapping.items()}
        self.ports = Ports([*parameters, *self.injected], types)

    def _read(self) -> None:
        raise NotImplementedError

    def _is_fed(self, step: str, name: str) -> bool:
        raise NotImplementedError

    def _is_consumed(self, step: str, output: str) -> bool:
        raise NotImplementedError

    def _takes_more(self, step: str, port: Input) -> bool:
        return port.variadic

    def _unfed(self) -> list[tuple[str, Input]]:
        every = [(step, each) for step, ports in self.steps.items() for each in ports.inputs.values()]
        return [(step, each) for step, each in every if not self._is_fed(step, each.name)]

    def _derived_inputs(self) -> dict[str, list[str]]:
        mapping: dict[str, list[str]] = {}
        for step, each in self._unfed():
            mapping.setdefault(each.name, []).append(f"{step}.{each.name}")
        return mapping

    def _derived_outputs(self) -> dict[str, str]:
        mapping: dict[str, str] = {}
        for step, ports in self.steps.items():
            if ports.outputs is not None:
                names = [name for name in ports.outputs if not self._is_consumed(step, name)]
                mapping |= {f"{step}.{name}": step if ports.is_whole and name == RESULT else name for name in names}
            elif not self._is_consumed(step, ""):
                mapping[f"{step}.{WHOLE}"] = step
        return _checked_outputs(mapping)

    def _place(self, path: str) -> tuple[str, Ports, str]:
        step, _, name = path.partition(".")
        if not name:
            raise ValueError(f"{path!r} in a mapping must have the form 'step.name'.")
        if step not in self.steps:
            raise ValueError(f"there is no step named {step!r}.{suggest(step, self.steps)}")
        return step, self.steps[step], name

    def _parameter(self, name: str, paths: list[str]) -> Input:
        """One parameter for all the inputs that it feeds, with the narrowest of their types."""
        fed = []
        for step, ports, wanted in map(self._place, paths):
            port = find_input(step, ports, wanted)
            if self._is_fed(step, wanted):
                if not self._takes_more(step, port):
                    raise ValueError(f"{step}.{wanted} is connected to another step, so no parameter can go to it.")
                port = replace(port, default=OPTIONAL)
            fed.append(Input.typed(name, port.declared, port.default, port.description) if port.variadic else port)
        known = [each for each in fed if each.declared not in (Any, EMPTY, {})] or fed
        narrowest = next((one for one in known if all(fits(one.declared, other.declared) for other in fed)), None)
        if narrowest is None:
            types = ", ".join(f"{path} takes {type_name(each.declared)}" for path, each in zip(paths, fed, strict=True))
            raise ValueError(f"{name!r} cannot go to all of its inputs: {types}. Part them with input_mapping.")
        merged = replace(narrowest, name=name, description=joined_descriptions(fed), passes_default=False)
        if any(each.required for each in fed):
            merged.default = narrowest.default if narrowest.required else EMPTY
        elif any(each.default is not narrowest.default and each.default != narrowest.default for each in fed):
            merged.default = OPTIONAL
        if merged.schema is not None and merged.description:
            merged.schema = {**merged.schema, "description": merged.description}
        return merged

    def _check_coverage(self) -> None:
        paths = [path for each in self.input_mapping.values() for path in each]
        if repeated := [path for path in paths if paths.count(path) > 1]:
            raise ValueError(f"input_mapping sends two values to {repeated[0]}.")
        for step, each in self._unfed():
            if each.required and f"{step}.{each.name}" not in paths:
                raise ValueError(f"{step}.{each.name} is required. Add it to input_mapping, or connect a step to it.")

    def _output_type(self, path: str) -> Any:
        step, ports, name = self._place(path)
        return output_types(step, ports, name)[name]

    def _spread(self, arguments: Json) -> dict[str, Json]:
        data: dict[str, Json] = {}
        for name, paths in self.input_mapping.items():
            for step, _, wanted in map(self._place, paths if name in arguments else ()):
                data.setdefault(step, {})[wanted] = arguments[name]
        return data

    def _collected(self, values: Json) -> Json:
        result = {}
        for path, name in self.output_mapping.items():
            step, ports, output = self._place(path)
            if step in values:  # Haystack's routers leave steps out
                outputs = {WHOLE: values[step]} if output == WHOLE else ports.outputs_in(values[step])
                if output in outputs:
                    result[name] = outputs[output]
        return result


class _OurMapped(_Mapped):
    pipeline: Pipeline

    def _read(self) -> None:
        steps = self.pipeline.steps
        self.targets = {name: step.target for name, step in steps.items()}
        self.steps = {name: step.ports for name, step in steps.items()}
        needs_state = any(step.needs_state for step in steps.values())
        self.injected = [Input.typed(_CONTEXT, Context), *([Input.typed(_STATE, State)] if needs_state else [])]

    def _is_fed(self, step: str, name: str) -> bool:
        return self.pipeline.is_fed(step, name)

    def _is_consumed(self, step: str, output: str) -> bool:
        if not output:
            return any(each.sender == step for each in self.pipeline.connections)
        return self.pipeline.is_consumed(step, output)

    def run(self, /, **arguments: Any) -> Json:
        return run_blocking(self.run_async(**arguments))

    async def run_async(self, /, **arguments: Any) -> Json:
        context = arguments.get(_CONTEXT) or Context()
        self.steps = {name: step.ports for name, step in self.pipeline.steps.items()}  # remote ones are known by now
        return self._collected(await self.pipeline.run_steps(self._spread(arguments), context))


class _HaystackMapped(_Mapped):
    def _read(self) -> None:
        self.targets = dict(self.pipeline.walk())
        self.steps = {name: ports_of(component) for name, component in self.targets.items()}

    def _is_fed(self, step: str, name: str) -> bool:
        return bool(haystack_shapes.input_sockets(self.targets[step])[name].senders)

    def _takes_more(self, step: str, port: Input) -> bool:
        return bool(haystack_shapes.input_sockets(self.targets[step])[port.name].is_variadic)

    def _is_consumed(self, step: str, output: str) -> bool:
        return bool(haystack_shapes.output_sockets(self.targets[step])[output].receivers)

    def run(self, /, **arguments: Any) -> Json:
        return self._collected(self.pipeline.run(self._spread(arguments), self._included()))

    async def run_async(self, /, **arguments: Any) -> Json:
        return self._collected(await self.pipeline.run_async(self._spread(arguments), self._included()))

    def _included(self) -> set[str]:
        return {path.partition(".")[0] for path in self.output_mapping}


def _checked_inputs(mapping: Any) -> dict[str, list[str]]:
    if not isinstance(mapping, Mapping) or not all(
        isinstance(name, str) and isinstance(paths, list | tuple) and paths and all(isinstance(p, str) for p in paths)
        for name, paths in mapping.items()
    ):
        raise ValueError('input_mapping must look like {"query": ["retriever.query"]}.')
    return {name: list(paths) for name, paths in mapping.items()}


def _checked_outputs(mapping: Any) -> dict[str, str]:
    if not isinstance(mapping, Mapping) or not all(isinstance(part, str) for pair in mapping.items() for part in pair):
        raise ValueError('output_mapping must look like {"retriever.documents": "documents"}.')
    for name in mapping.values():
        if len(paths := [path for path in mapping if mapping[path] == name]) > 1:
            raise ValueError(f"{' and '.join(paths)} would both be called {name!r}. Part them with output_mapping.")
    return dict(mapping)
