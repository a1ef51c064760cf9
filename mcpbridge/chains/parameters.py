"""A chain's parameters, derived from those that `input` feeds."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mcpbridge.chains.plans import Plan, Position, expressions_in
from mcpbridge.components.port_types import fits, type_name
from mcpbridge.components.ports import ports_of_tool
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import suggest
from mcpbridge.invoker.expressions import INPUT, Expression
from mcpbridge.tools.tool import Tool


class _Use(NamedTuple):
    name: str
    schema: Json
    is_required: bool
    place: str


def parameters_of(plan: Plan, tools: Mapping[str, Tool]) -> Json:
    """The JSON Schema of the chain's parameters.

    Args:
        plan: The chain.
        tools: By name, at least those that it calls.

    Raises:
        ConfigError: A step's arguments do not suit its tool.
    """
    uses: dict[str, list[_Use]] = {}
    for use in _uses(plan, tools):
        uses.setdefault(use.name, []).append(use)
    schema: Json = {"type": "object", "properties": {}}
    for name, each in uses.items():
        own = _merged(each) | plan.inputs.get(name, {})
        schema["properties"][name] = own
        if "$defs" in own:
            schema.setdefault("$defs", {}).update(own.pop("$defs"))
        if any(use.is_required for use in each) and "default" not in plan.inputs.get(name, {}):
            schema.setdefault("required", []).append(name)
    return {**schema, "additionalProperties": False}


def _uses(plan: Plan, tools: Mapping[str, Tool]) -> Iterator[_Use]:
    for name, step in plan.steps.items():
        place, tool = f"pipelines.{plan.name}.steps.{name}.with", tools[step.tool]
        ports = ports_of_tool(tool, name)
        # A parameter that has an alias is known by whichever name the step uses.
        inputs = {
            next((key for key in port.spellings if key in step.arguments), port.shown_name): port
            for port in ports.inputs.values()
        }
        for key in step.arguments:
            if key not in inputs and not ports.takes_any:
                hint = suggest(key, inputs) or f" It has: {', '.join(inputs) or 'none'}."
                raise ConfigError(f"{place}.{key}: {tool.name} has no such parameter.{hint}")
        for key, port in inputs.items():
            if port.required and key not in step.arguments:
                raise ConfigError(f"{place}: {tool.name} needs {key!r}. Add {key}: {{from: input.{key}}}, or a value.")
        wanted = {
            "properties": {key: port.schema for key, port in inputs.items()},
            "required": [key for key, port in inputs.items() if port.required],
        }
        for position, expression in expressions_in(step.arguments):
            yield from _uses_in(expression, *_schema_at(wanted, position))
    for _, expression in expressions_in(plan.output):
        yield from _uses_in(expression, {}, False)


def _uses_in(expression: Expression, fed: Json, is_needed: bool) -> Iterator[_Use]:
    for path, is_result, has_fallback in expression.reads:
        if path[0] == INPUT:
            schema = dict(fed) if is_result else {}
            if has_fallback:
                schema.pop("default", None)
            for key in reversed(path[2:]):
                references = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
                schema = {"type": "object", "properties": {key: schema}, **references}
            yield _Use(path[1], schema, (is_needed or not is_result) and not has_fallback, expression.place)


def _schema_at(schema: Json, position: Position) -> tuple[Json, bool]:
    """The schema of the value there, and whether that value must be given."""
    references: Json = {}
    is_required = True
    for key in position:
        kind = "items" if isinstance(key, int) else "properties"
        holder = _alternative_with(kind, schema)
        inner: Any
        if isinstance(key, int):
            inner, is_required = holder.get("items"), True
        else:
            inner, is_required = holder.get("properties", {}).get(key), key in holder.get("required", ())
        schema = inner if isinstance(inner, dict) else {}
        references |= schema.get("$defs", {})
    if references:
        return {**schema, "$defs": references}, is_required
    return dict(schema), is_required


def _alternative_with(keyword: str, schema: Json) -> Json:
    """The first of the schema's `anyOf` that has the keyword, or else the schema itself."""
    for alternative in schema.get("anyOf", ()):
        if isinstance(alternative, dict) and keyword in alternative:
            return alternative
    return schema


def _merged(uses: list[_Use]) -> Json:
    """The narrowest of the schemas. Each step checks the value against its own in any case."""
    known = [use for use in uses if use.schema] or uses
    narrowest = next((one for one in known if all(fits(one.schema, other.schema) for other in known)), None)
    if narrowest is None:
        types = ", and ".join(f"{use.place} takes {type_name(use.schema)}" for use in known)
        raise ConfigError(f"input.{uses[0].name} cannot be of one type: {types}. Use two parameters.")
    merged = dict(narrowest.schema)
    for keyword in ("properties", "$defs"):
        parts: Json = {}
        for use in known:
            parts |= use.schema.get(keyword, {})
        if parts:
            merged[keyword] = parts | merged.get(keyword, {})
    if any(use.is_required or use.schema.get("default") != merged.get("default") for use in uses):
        merged.pop("default", None)
    descriptions = [use.schema["description"] for use in known if use.schema.get("description")]
    if descriptions:
        merged["description"] = " ".join(dict.fromkeys(descriptions))
    return merged
