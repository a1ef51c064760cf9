"""Haystack's components and pipelines, described as ours are."""

from typing import Any

from mcpbridge.components.mapped_pipeline import STATE, MappedPipeline
from mcpbridge.components.ports import Input, Ports, joined_descriptions, ports_of
from mcpbridge.core.content import Json
from mcpbridge.core.state import State
from mcpbridge.integrations.from_haystack import internals
from mcpbridge.tools.mappings import state_inputs
from mcpbridge.tools.signatures.signature import EMPTY, Signature


def component_ports(component: Any) -> Ports:
    written = Signature.of(component.run).parameters
    described = {name: each.description for name, each in written.items()} | _inner_descriptions(component)
    inputs = [
        Input.typed(
            name,
            Any if socket.type is EMPTY else socket.type,
            EMPTY if socket.is_mandatory else socket.default_value,
            described.get(name),
            variadic=internals.is_variadic(socket),
            passes_default=name not in written,
        )
        for name, socket in internals.input_sockets(component).items()
    ]
    ports = Ports(inputs, {name: socket.type for name, socket in internals.output_sockets(component).items()})
    ports.keeps_output_types = False
    return ports


def _inner_descriptions(component: Any) -> dict[str, str | None]:
    """A SuperComponent's inputs are described by the components that they go to."""
    if not internals.is_haystack(type(component), "_SuperComponent"):
        return {}
    inner = {name: ports_of(each).all for name, each in component.pipeline.walk()}
    places = {name: [path.partition(".") for path in paths] for name, paths in component.input_mapping.items()}
    return {name: joined_descriptions(inner[step][port] for step, _, port in each) for name, each in places.items()}


class MappedHaystackPipeline(MappedPipeline):
    def _read(self) -> None:
        self.targets = dict(self.pipeline.walk())
        self.steps = {name: component_ports(component) for name, component in self.targets.items()}
        if any(ports.inputs_from_state for ports in self.steps.values()):
            self.injected = [Input.typed(STATE, State)]

    def _spread(self, arguments: Json) -> dict[str, Json]:
        data = super()._spread(arguments)
        for step, ports in self.steps.items():
            if ports.inputs_from_state:
                filled = state_inputs(
                    f"Step {step!r}", ports.inputs_from_state, ports.required_state(), arguments[STATE]
                )
                data.setdefault(step, {}).update(filled)
        return data

    def _is_fed(self, step: str, name: str) -> bool:
        return bool(internals.input_sockets(self.targets[step])[name].senders)

    def _takes_more(self, step: str, port: Input) -> bool:
        return bool(internals.input_sockets(self.targets[step])[port.name].is_variadic)

    def _is_consumed(self, step: str, output: str) -> bool:
        return bool(internals.output_sockets(self.targets[step])[output].receivers)

    def run(self, /, **arguments: Any) -> Json:
        return self._collected(self.pipeline.run(self._spread(arguments), self._included()))

    async def run_async(self, /, **arguments: Any) -> Json:
        return self._collected(await self.pipeline.run_async(self._spread(arguments), self._included()))

    def _included(self) -> set[str]:
        return {path.partition(".")[0] for path in self.output_mapping}
