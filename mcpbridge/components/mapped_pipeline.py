"""A pipeline as a component with flat inputs and outputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mcpbridge.components.pipeline import WHOLE, Pipeline, find_input, output_types
from mcpbridge.components.port_types import fits, type_name
from mcpbridge.components.ports import OPTIONAL, RESULT, Input, Ports, joined_descriptions
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.state import State
from mcpbridge.core.text import suggest
from mcpbridge.tools.signatures.signature import EMPTY

# Under names that no input has: "context" and "state" are common ones.
_CONTEXT, STATE = "mcpbridge.context", "mcpbridge.state"


class MappedPipeline:
    """A subclass reads and runs one library's pipelines."""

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
        self.ports.keeps_output_types = all(ports.keeps_output_types for ports in self.steps.values())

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
        if name != narrowest.name:
            merged.given_aliases = ()
        if any(each.required for each in fed):
            merged.default = narrowest.default if narrowest.required else EMPTY
        elif any(each.default is not narrowest.default and each.default != narrowest.default for each in fed):
            merged.default = OPTIONAL
        if merged.schema is not None and merged.description:
            merged.schema = {**merged.schema, "description": merged.description}
        return merged

    def _check_coverage(self) -> None:
        paths = Counter(path for each in self.input_mapping.values() for path in each)
        if repeated := [path for path, count in paths.items() if count > 1]:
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
            if step in values:  # a router leaves steps out
                outputs = {WHOLE: values[step]} if output == WHOLE else ports.outputs_in(values[step])
                if output in outputs:
                    result[name] = outputs[output]
        return result


class OurMappedPipeline(MappedPipeline):
    pipeline: Pipeline

    def _read(self) -> None:
        steps = self.pipeline.steps
        self.targets = {name: step.target for name, step in steps.items()}
        self.steps = {name: step.ports for name, step in steps.items()}
        needs_state = any(step.needs_state for step in steps.values())
        self.injected = [Input.typed(_CONTEXT, Context), *([Input.typed(STATE, State)] if needs_state else [])]

    def _is_fed(self, step: str, name: str) -> bool:
        return self.pipeline.is_fed(step, name)

    def _is_consumed(self, step: str, output: str) -> bool:
        return self.pipeline.is_consumed(step, output)

    def run(self, /, **arguments: Any) -> Json:
        return run_blocking(self.run_async(**arguments))

    async def run_async(self, /, **arguments: Any) -> Json:
        context = arguments.get(_CONTEXT) or Context()
        self.steps = {name: step.ports for name, step in self.pipeline.steps.items()}  # remote ones are known by now
        return self._collected(await self.pipeline.run_steps(self._spread(arguments), context))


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
    for name, count in Counter(mapping.values()).items():
        if count > 1:
            paths = [path for path in mapping if mapping[path] == name]
            raise ValueError(f"{' and '.join(paths)} would both be called {name!r}. Part them with output_mapping.")
    return dict(mapping)
