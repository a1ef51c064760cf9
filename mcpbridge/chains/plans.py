"""The `pipelines:` section, checked as far as it can be without its tools."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from mcpbridge.chains.expressions import INPUT, Expression
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import is_safe_name
from mcpbridge.core.schema.validation import Validator
from mcpbridge.core.text import suggest
from mcpbridge.tools.outputs import json_value

OUTPUT = "output"
_DEEPEST = 32
Position = tuple[str | int, ...]


@dataclass(frozen=True)
class StepPlan:
    tool: str
    arguments: Json
    """As written under `with`, with an Expression for each `{from: ...}`."""
    needs: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    name: str
    description: str
    inputs: Json
    """What the config itself says of the parameters."""
    steps: dict[str, StepPlan]
    output: Any

    @property
    def tools(self) -> list[str]:
        return list(dict.fromkeys(step.tool for step in self.steps.values()))


def read_plans(specs: Any) -> dict[str, Plan]:
    """Each chain comes after those that it calls.

    Raises:
        ConfigError: It names the key that is wrong.
    """
    plans = {name: _plan(name, spec) for name, spec in _mapping(specs, "pipelines").items()}
    calls = {name: [tool for tool in plan.tools if tool in plans] for name, plan in plans.items()}
    return {name: plans[name] for name in _in_order(calls, "pipelines: these call each other")}


def expressions_in(template: Any, position: Position = ()) -> Iterator[tuple[Position, Expression]]:
    if isinstance(template, Expression):
        yield position, template
    elif isinstance(template, dict | list):
        for key, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from expressions_in(item, (*position, key))


def _plan(name: str, spec: Any) -> Plan:
    place = f"pipelines.{name}"
    if not is_safe_name(name):
        raise ConfigError(
            f"{place}: a chain's name is up to 64 letters, digits, '_' and '-', and starts with a letter."
        )
    spec = _mapping(spec, place, ("description", INPUT, "steps", OUTPUT))
    written = _mapping(spec.get("steps"), f"{place}.steps")
    if not written:
        raise ConfigError(f"{place}.steps needs a step, as in {{note: {{tool: files__read}}}}.")
    steps = {key: _step(key, each, written, f"{place}.steps.{key}") for key, each in written.items()}
    _in_order({key: step.needs for key, step in steps.items()}, f"{place}.steps: these wait for each other")
    if spec.get(OUTPUT) is None:
        last = {key: {"from": f'"{key}"'} for key in steps if not any(key in step.needs for step in steps.values())}
        spec[OUTPUT] = last if len(last) > 1 else next(iter(last.values()))
    output = _template(spec[OUTPUT], f"{place}.{OUTPUT}")
    _steps_read(output, steps)
    description = spec.get("description")
    if not isinstance(description, str | None):
        raise ConfigError(f"{place}.description must be text.")
    description = description or f"Calls {', '.join(step.tool for step in steps.values())}."
    templates = [output, *(step.arguments for step in steps.values())]
    return Plan(name, description, _inputs(spec.get(INPUT), templates, f"{place}.{INPUT}"), steps, output)


def _step(name: str, spec: Any, steps: Collection[str], place: str) -> StepPlan:
    if name in (INPUT, OUTPUT) or not re.fullmatch(r"[\w-]+", name):
        raise ConfigError(f"{place}: a step's name is letters, digits, '_' and '-', and is not input or output.")
    spec = _mapping(spec, place, ("tool", "with", "after"))
    if not isinstance(spec.get("tool"), str) or not spec["tool"]:
        raise ConfigError(f"{place}.tool must name a tool, as in files__read.")
    given = _mapping(spec.get("with"), f"{place}.with")
    arguments = {key: _template(value, f"{place}.with.{key}") for key, value in given.items()}
    after = spec.get("after") or []
    after = after if isinstance(after, list) else [after]
    for each in after:
        _check_step(each, steps, f"{place}.after")
    return StepPlan(spec["tool"], arguments, tuple(dict.fromkeys([*_steps_read(arguments, steps), *after])))


def _inputs(spec: Any, templates: list[Any], place: str) -> Json:
    reads = [read for _, expression in expressions_in(templates) for read in expression.reads]
    used = {read.path[1] for read in reads if read.path[0] == INPUT}
    inputs = {}
    for name, schema in _mapping(spec, place).items():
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


def _check_step(name: Any, steps: Collection[str], place: str) -> None:
    if not isinstance(name, str) or name not in steps:
        hint = suggest(str(name), [*steps, INPUT]) or f" The steps are: {', '.join(steps)}."
        raise ConfigError(f"{place}: there is no step named {name!r}.{hint}")


def _mapping(value: Any, place: str, keys: Collection[str] | None = None) -> Json:
    if not isinstance(value, Mapping | None):
        raise ConfigError(f"{place} must be a mapping.")
    for key in value or ():
        if not isinstance(key, str):
            raise ConfigError(f"{place}: the key {key!r} must be text. Put it in quotes.")
        if keys is not None and key not in keys:
            hint = suggest(key, keys) or f" The keys are: {', '.join(keys)}."
            raise ConfigError(f"{place}.{key} is an unknown key.{hint}")
    return dict(value or {})


def _in_order(needs: Mapping[str, Collection[str]], complaint: str) -> list[str]:
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise ConfigError(f"{complaint} in a cycle: {' -> '.join(error.args[1])}.") from None
