"""The `pipelines:` section, checked as far as it can be without its tools."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from mcpbridge.chains.models import PipelineSpec, PipelinesSection, StepSpec
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import is_safe_name
from mcpbridge.core.schema.sections import validated
from mcpbridge.core.schema.validation import Validator
from mcpbridge.core.text import suggest
from mcpbridge.invoker.expressions import INPUT, Expression
from mcpbridge.tools.outputs import json_value

OUTPUT = "output"
_DEEPEST = 32
Position = tuple[str | int, ...]


@dataclass(frozen=True)
class StepPlan:
    """One call, and the steps that it waits for."""

    tool: str
    arguments: Json
    """As written under `with`, with an Expression for each `{from: ...}`."""
    needs: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """One chain, with its expressions compiled."""

    name: str
    description: str
    inputs: Json
    """What the config itself says of the parameters."""
    steps: dict[str, StepPlan]
    order: list[str]
    """The steps' names, each after those that it waits for."""
    output: Any

    @property
    def tools(self) -> list[str]:
        """The names of the tools that it calls."""
        return list(dict.fromkeys(step.tool for step in self.steps.values()))


def read_plans(specs: Any) -> dict[str, Plan]:
    """Each chain comes after those that it calls.

    Args:
        specs: The section as plain data, from a file or a saved ConfigToolset.

    Raises:
        ConfigError: It names the key that is wrong.
    """
    section = validated(PipelinesSection, {"pipelines": specs}, "")
    plans = {name: _plan(name, spec) for name, spec in section.pipelines.items()}
    calls = {name: [tool for tool in plan.tools if tool in plans] for name, plan in plans.items()}
    return {name: plans[name] for name in _in_order(calls, "pipelines: these call each other")}


def expressions_in(template: Any, position: Position = ()) -> Iterator[tuple[Position, Expression]]:
    """Each expression in a step's arguments or a chain's output, with the keys and indexes that lead to it."""
    if isinstance(template, Expression):
        yield position, template
    elif isinstance(template, dict):
        for key, item in template.items():
            yield from expressions_in(item, (*position, key))
    elif isinstance(template, list):
        for index, item in enumerate(template):
            yield from expressions_in(item, (*position, index))


def inputs_read(template: Any) -> list[str]:
    """The chain's parameters that its expressions read."""
    reads = [read for _, expression in expressions_in(template) for read in expression.reads]
    return list(dict.fromkeys(read.path[1] for read in reads if read.path[0] == INPUT))


def _plan(name: str, spec: PipelineSpec) -> Plan:
    place = f"pipelines.{name}"
    if not is_safe_name(name):
        raise ConfigError(
            f"{place}: a chain's name is up to 64 letters, digits, '_' and '-', and starts with a letter."
        )
    steps = {key: _step(key, each, spec.steps, f"{place}.steps.{key}") for key, each in spec.steps.items()}
    order = _in_order({key: step.needs for key, step in steps.items()}, f"{place}.steps: these wait for each other")
    written_output = _last_values(steps) if spec.output is None else spec.output
    output = _template(written_output, f"{place}.{OUTPUT}")
    _steps_read(output, steps)
    description = spec.description or f"Calls {', '.join(step.tool for step in steps.values())}."
    templates = [output, *(step.arguments for step in steps.values())]
    return Plan(name, description, _inputs(spec.input, templates, f"{place}.{INPUT}"), steps, order, output)


def _last_values(steps: Mapping[str, StepPlan]) -> Json:
    """The default output: the value of the step that no other waits for, or of several by name."""
    awaited = {name for step in steps.values() for name in step.needs}
    last = {name: {"from": f'"{name}"'} for name in steps if name not in awaited}
    if len(last) > 1:
        return last
    return next(iter(last.values()))


def _step(name: str, spec: StepSpec, steps: Collection[str], place: str) -> StepPlan:
    if name in (INPUT, OUTPUT) or not re.fullmatch(r"[\w-]+", name):
        raise ConfigError(f"{place}: a step's name is letters, digits, '_' and '-', and is not input or output.")
    arguments = {key: _template(value, f"{place}.with.{key}") for key, value in spec.arguments.items()}
    for each in spec.after:
        _check_step(each, steps, f"{place}.after")
    needs = dict.fromkeys([*_steps_read(arguments, steps), *spec.after])
    return StepPlan(spec.tool, arguments, tuple(needs))


def _inputs(schemas: Mapping[str, Json], templates: list[Any], place: str) -> Json:
    used = dict.fromkeys(inputs_read(templates))
    inputs = {}
    for name, schema in schemas.items():
        if name not in used:
            raise ConfigError(f"{place}.{name}: no expression reads it.{suggest(name, used)}")
        try:
            inputs[name] = json_value(schema)
            Validator(inputs[name])
        except ValueError as error:
            raise ConfigError(f"{place}.{name} must be a JSON Schema, as in {{type: string}}: {error}") from None
    return inputs


def _template(value: Any, place: str, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        raise ConfigError(f"{place} is nested more than {_DEEPEST} deep.")
    if isinstance(value, Mapping):
        if list(value) == ["from"]:
            return Expression(value["from"], f"{place}.from")
        return {str(key): _template(item, f"{place}.{key}", depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_template(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)]
    return json_value(value)  # YAML and TOML have dates


def _steps_read(template: Any, steps: Collection[str]) -> list[str]:
    names = []
    for _, expression in expressions_in(template):
        for path, _, _ in expression.reads:
            if path in ((), (INPUT,)):
                raise ConfigError(f"{expression.place} must name a step or a parameter, as in input.path.")
            if path[0] != INPUT:
                _check_step(path[0], steps, expression.place)
                names.append(path[0])
    return names


def _check_step(name: str, steps: Collection[str], place: str) -> None:
    if name not in steps:
        hint = suggest(name, [*steps, INPUT]) or f" The steps are: {', '.join(steps)}."
        raise ConfigError(f"{place}: there is no step named {name!r}.{hint}")


def _in_order(needs: Mapping[str, Collection[str]], complaint: str) -> list[str]:
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise ConfigError(f"{complaint} in a cycle: {' -> '.join(error.args[1])}.") from None
