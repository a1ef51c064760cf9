"""Components and tools joined in a typed, acyclic graph."""

import asyncio
import re
from collections.abc import Collection, Mapping
from typing import Any, Self
from weakref import WeakValueDictionary

import anyio

from mcpbridge.components.graph import Connection, Graph
from mcpbridge.components.port_types import fits, type_name
from mcpbridge.components.ports import OPTIONAL, Input, Ports
from mcpbridge.components.steps import Parts, Step
from mcpbridge.core.adapters import adapter_for, is_control_flow
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MissingCapabilityError, ToolInvocationError, describe, root_cause
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.serialization import Serializable
from mcpbridge.core.state import State
from mcpbridge.core.text import suggest
from mcpbridge.tools.lifecycle import Lifecycle
from mcpbridge.tools.saving import dump_component, load_component

WHOLE = "*"
"""The output that stands for a step's whole value."""
_owners: "WeakValueDictionary[int, Pipeline]" = WeakValueDictionary()  # by the id of a step, which its owner keeps


class Pipeline(Lifecycle, Serializable):
    """Steps that each run once, as soon as those they depend on have run."""

    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self._graph = Graph()
        self.connections = self._graph.connections
        self._parts = Parts(lambda steps=self.steps: [step.target for step in steps.values()])  # type: ignore[misc]

    def add_component(self, name: str, component: Any) -> Self:
        """Add `component`, which may also be a tool, as the step called `name`.

        Raises:
            ValueError: The name is taken or malformed.
            TypeError: It is neither a component nor a tool.
        """
        if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"{name!r} cannot name a step: use letters, digits, '_' and '-'.")
        if name in self.steps:
            raise ValueError(f"There is already a step named {name!r}.")
        self.steps[name] = Step(name, component)
        _owners[id(component)] = self
        return self

    def get_component(self, name: str) -> Any:
        """The component or tool of the step called `name`.

        Raises:
            ValueError: There is no such step.
        """
        return self._step(name).target

    def connect(self, sender: str, receiver: str) -> Self:
        """Send one step's output to another step's input.

        The part after the dot may be left out where only one choice fits.

        Args:
            sender: `"step.output"`, where the output is a key of a dict or a field of a dataclass or model. Any other
                value, such as a number or a text, is `"step.result"`. `"step.*"` sends the whole value.
            receiver: `"step.input"`.

        Raises:
            ValueError: A name does not exist, the types differ, the input is taken, or this would close a cycle.
        """
        (source, _, output), (target, _, wanted) = sender.partition("."), receiver.partition(".")
        sent = output_types(source, self._step(source).ports, output)
        ports = self._step(target).ports
        free = self.open_inputs(target)
        taken = {wanted: find_input(target, ports, wanted)} if wanted else free
        pairs = [(out, into) for out in sent for into in taken if fits(sent[out], taken[into].declared)]
        pairs = [(out, into) for out, into in pairs if out != WHOLE] or pairs
        same_name = [(out, into) for out, into in pairs if out == into]
        required = [(out, into) for out, into in pairs if taken[into].required]
        pairs = same_name or required or pairs
        if len(pairs) > 1:
            choices = ", ".join(f"{source}.{out} to {target}.{into}" for out, into in pairs)
            raise ValueError(f"{sender!r} fits {receiver!r} in several ways. Name one: {choices}.")
        if not pairs:
            gives = ", ".join(
                f"{out}: {type_name(each)}" for out, each in sent.items() if out != WHOLE or len(sent) == 1
            )
            takes = ", ".join(f"{into}: {type_name(each.declared)}" for into, each in taken.items()) or "nothing more"
            raise ValueError(f"Cannot connect {sender!r} to {receiver!r}: one gives {gives}; the other takes {takes}.")
        self._link(Connection(source, pairs[0][0], target, pairs[0][1]), variadic=taken[pairs[0][1]].variadic)
        return self

    def _link(self, new: Connection, *, variadic: bool) -> None:
        existing = self._graph.into(new.receiver, new.input)
        if new in existing:
            return
        if existing and not variadic:
            old = existing[0]
            raise ValueError(f"{new.receiver}.{new.input} is already connected to {old.sender}.{old.output}.")
        self._graph.add(new)

    def open_inputs(self, step: str) -> dict[str, Input]:
        """The inputs of a step that can still be given or connected."""
        inputs = self._step(step).ports.inputs
        return {name: each for name, each in inputs.items() if each.variadic or not self.is_fed(step, name)}

    def is_fed(self, step: str, name: str) -> bool:
        return bool(self._graph.into(step, name))

    def is_consumed(self, step: str, output: str) -> bool:
        """Whether that output goes to another step. An empty name stands for any."""
        return any(not output or each.output in (output, WHOLE) for each in self._graph.out_of(step))

    def run(
        self,
        data: Mapping[str, Any] | None = None,
        include_outputs_from: Collection[str] = (),
        *,
        state: State | None = None,
    ) -> dict[str, Json]:
        """The sync variant of `run_async`."""
        return run_blocking(self.run_async(data, include_outputs_from, state=state))

    async def run_async(
        self,
        data: Mapping[str, Any] | None = None,
        include_outputs_from: Collection[str] = (),
        *,
        state: State | None = None,
    ) -> dict[str, Json]:
        """Run each step once.

        Args:
            data: The inputs, as `{step: {input: value}}`. `{input: value}` fills every unconnected input of that name.
            include_outputs_from: Steps whose outputs are returned even if they go to another step.
            state: The `State` that the steps read. It is updated in place.

        Returns:
            `{step: {output: value}}`, with the outputs that go to no other step, and all those of the included steps.

        Raises:
            ValueError: An input is unknown or missing, so nothing has run.
            ToolInvocationError: A step failed.
        """
        included = {self._step(name).name for name in include_outputs_from}
        context = Context(state=state)
        await self._open()
        values = await self.run_steps(self._by_step(data or {}), context)
        if state is not None:
            state.set_all(context.writes)
        results = {
            name: {
                output: value
                for output, value in step.ports.outputs_in(values[name]).items()
                if name in included or not self.is_consumed(name, output)
            }
            for name, step in self.steps.items()
        }
        return {name: outputs for name, outputs in results.items() if outputs}

    async def run_steps(self, data: Mapping[str, Mapping[str, Any]], context: Context) -> Json:
        """Run as part of a call, once warmed up. Returns each step's whole value."""
        self._check(data)
        values: Json = {}
        stops: dict[str, BaseException] = {}
        sorter = self._graph.sorter(self.steps)
        sorter.prepare()

        async def run(name: str) -> None:
            try:
                values[name] = await self.steps[name].run(self._arguments(name, data, values), context)
                sorter.done(name)
                start_ready()
            except BaseException as error:
                task = asyncio.current_task()
                if isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling():
                    raise
                stops[name] = error  # siblings finish: work with side effects is not cut off for this one's sake

        def start_ready() -> None:
            for name in () if stops else sorter.get_ready():
                group.start_soon(run, name)

        async with anyio.create_task_group() as group:
            start_ready()
        if stops:
            raise _stopped(stops, list(values))
        return values

    def _by_step(self, data: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
        if all(name in self.steps and isinstance(value, Mapping) for name, value in data.items()):
            return data
        inputs = {step: self.open_inputs(step) for step in self.steps}
        known = {name for each in inputs.values() for name in each}
        unknown = [name for name in data if name not in known]
        unknown.sort(key=lambda name: name in self.steps)  # a step's name is the less likely mistake
        if unknown:
            near = suggest(unknown[0], {*known, *self.steps} - {unknown[0]})
            raise ValueError(
                f"No step takes {unknown[0]!r}.{near} Pass {{step: {{input: value}}}} or {{input: value}}."
            )
        return {step: {name: data[name] for name in each if name in data} for step, each in inputs.items()}

    def _check(self, data: Mapping[str, Mapping[str, Any]]) -> None:
        for step in self.steps.values():
            given, ports = data.get(step.name, {}), step.ports
            for name in given:
                if not find_input(step.name, ports, name).variadic and self.is_fed(step.name, name):
                    raise ValueError(f"{step.name}.{name} is connected to another step, so it takes no value.")
            for name, each in ports.inputs.items():
                if each.required and name not in given and not self.is_fed(step.name, name):
                    raise ValueError(f"{step.name}.{name} is required. Give it a value, or connect a step to it.")

    def _arguments(self, step: str, data: Mapping[str, Mapping[str, Any]], values: Json) -> Json:
        ports = self.steps[step].ports
        arrived = {name: [value] for name, value in data.get(step, {}).items()}
        for sender, output, _, name in self._graph.into(step):
            sent = {WHOLE: values[sender]} if output == WHOLE else self.steps[sender].ports.outputs_in(values[sender])
            port = find_input(step, ports, name)
            if output in sent:
                arrived.setdefault(name, []).append(sent[output])
            elif port.variadic:
                arrived.setdefault(name, [])
            elif port.required:
                raise ToolInvocationError(f"It needs {sender}.{output}, which {sender!r} did not return.")
        return {name: each if find_input(step, ports, name).variadic else each[0] for name, each in arrived.items()}

    def _step(self, name: str) -> Step:
        if name not in self.steps:
            raise ValueError(f"There is no step named {name!r}.{suggest(name, self.steps)}")
        return self.steps[name]

    async def _open(self) -> None:
        await self._parts.open()
        for step in self.steps.values():
            step.is_deferred = False

    async def _shut(self) -> None:
        await self._parts.shut()

    def _to_data(self) -> Json:
        return {
            "components": {name: dump_component(step.target) for name, step in self.steps.items()},
            "connections": [
                {"sender": f"{each.sender}.{each.output}", "receiver": f"{each.receiver}.{each.input}"}
                for each in self.connections
            ],
        }

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        components, connections = data.pop("components"), data.pop("connections")
        pipeline = cls(**data)
        for name, saved in components.items():
            pipeline.add_component(name, load_component(saved))
            pipeline.steps[name].is_deferred = getattr(pipeline.get_component(name), "is_described_lazily", False)
        for connection in connections:
            pipeline.connect(**connection)
        return pipeline

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.steps)})"


def is_in_pipeline(component: Any) -> bool:
    return id(component) in _owners or adapter_for(type(component)).is_in_pipeline(component)


def find_input(step: str, ports: Ports, name: str) -> Input:
    if name in ports.inputs:
        return ports.inputs[name]
    if ports.takes_any and name not in ports.all:
        return Input(name, default=OPTIONAL, schema={})
    raise ValueError(f"Step {step!r} has no input {name!r}.{suggest(name, ports.inputs) or _listed(ports.inputs)}")


def output_types(step: str, ports: Ports, name: str) -> Json:
    """The type of the output `name`, or of every output if that is empty."""
    whole = {WHOLE: ports.returns if not ports.declares_outputs else dict}
    if not name:
        return whole if ports.outputs is None else {**ports.outputs, **({} if ports.declares_outputs else whole)}
    if name == WHOLE:
        return whole
    if ports.outputs is None:
        return {name: Any}
    if name not in ports.outputs:
        raise ValueError(
            f"Step {step!r} has no output {name!r}.{suggest(name, ports.outputs) or _listed(ports.outputs)}"
        )
    return {name: ports.outputs[name]}


def _listed(names: Collection[str]) -> str:
    return f" It has: {', '.join(names)}." if names else " It has none."


def _stopped(stops: Mapping[str, BaseException], finished: list[str]) -> BaseException:
    """What to raise once the running steps have ended. Input requests go out together, unless a step has failed."""
    causes = {name: root_cause(error) for name, error in stops.items()}
    for cause in causes.values():
        if is_control_flow(cause):
            return cause
    asking = [cause for cause in causes.values() if isinstance(cause, InputRequired)]
    failures = {name: cause for name, cause in causes.items() if not isinstance(cause, InputRequired)}
    if not failures:
        return InputRequired({key: question for each in asking for key, question in each.questions.items()})
    reasons = [f"Step {name!r} failed: {describe(cause).rstrip('.')}." for name, cause in failures.items()]
    ran = f"Steps that had already run: {', '.join(finished)}." if finished else "No other step had finished."
    first, message = next(iter(failures.values())), " ".join([*reasons, ran])
    if isinstance(first, MissingCapabilityError):
        return MissingCapabilityError(message, first.capabilities)
    failure = ToolInvocationError(message)
    failure.__cause__ = first
    return failure
