"""One chain, as a PipelineTool whose steps call tools by name."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcpbridge.chains.parameters import parameters_of
from mcpbridge.chains.plans import OUTPUT, Plan, StepPlan, inputs_read
from mcpbridge.components.pipeline import WHOLE, Pipeline
from mcpbridge.components.pipeline_tool import PipelineTool
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import SerializationError, ToolInvocationError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.schema.validation import Validator
from mcpbridge.invoker.expressions import INPUT, Expression
from mcpbridge.tools.outputs import as_blocks, json_value
from mcpbridge.tools.tool import Tool

CallTool = Callable[[str, Json, Context], Awaitable[ToolResult]]
# No name of a user's can clash with these, or with `context`.
_FROM_INPUT, _FROM_STEP = "input:", "step:"


class ChainTool(PipelineTool):
    """Raises ConfigError if the plan does not suit `tools`."""

    def __init__(self, plan: Plan, tools: Mapping[str, Tool], call_tool: CallTool) -> None:
        parameters = parameters_of(plan, tools)
        self._defaults = {name: schema["default"] for name, schema in plan.inputs.items() if "default" in schema}
        pipeline = Pipeline()
        for name, step in plan.steps.items():
            pipeline.add_component(name, _Call(step, tools[step.tool], call_tool))
        pipeline.add_component(OUTPUT, _Output(plan.output))
        needs = {name: plan.steps[name].needs for name in plan.order} | {OUTPUT: tuple(plan.steps)}
        for name, senders in needs.items():
            for sender in senders:
                pipeline.connect(f"{sender}.{WHOLE}", f"{name}.{_FROM_STEP}{sender}")
        only_reads = all((tools[name].annotations or {}).get("readOnlyHint") is True for name in plan.tools)
        super().__init__(
            pipeline,
            name=plan.name,
            description=plan.description,
            parameters=parameters,
            input_mapping=_readers(plan),
            output_mapping={f"{OUTPUT}.{WHOLE}": OUTPUT},
            output_schema=None,
            annotations={"readOnlyHint": True} if only_reads else None,
        )

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments))

    async def _run(self, arguments: Mapping[str, Any], context: Context) -> Any:
        return (await super()._run({**self._defaults, **arguments}, context))[OUTPUT]

    def to_dict(self) -> Json:
        raise SerializationError(f"The chain {self.name!r} cannot be saved alone. Save the toolset of its config.")


class _Call:
    def __init__(self, plan: StepPlan, tool: Tool, call_tool: CallTool) -> None:
        self._plan, self._schema, self._call_tool = plan, tool.parameters, call_tool
        self._arguments = tool.call_signature.respelled(plan.arguments, self._schema.get("properties", ()))

    async def run(self, context: Context, **arrived: Any) -> Any:
        values = _values(arrived)
        arguments = _filled(self._arguments, values)
        for name in self._schema.get("required", ()):
            if name not in arguments:
                if not Validator({**self._schema, "required": []}).accepts({name: None}):
                    source = self._arguments[name]
                    raise ToolInvocationError(f"{source.text!r} gave no value for {name!r}.{source.why_null(values)}")
                arguments[name] = None
        result = await self._call_tool(self._plan.tool, arguments, context)
        if result.is_error:
            return result
        return as_blocks(result.plain) or json_value(result.plain)


class _Output:
    def __init__(self, template: Any) -> None:
        self._template = template

    async def run(self, **arrived: Any) -> Any:
        values = _values(arrived)
        if not isinstance(self._template, Expression):
            return _filled(self._template, values)
        output = self._template.evaluate(values)
        if output is None and (reason := self._template.why_null(values)):
            raise ToolInvocationError(f"{self._template.text!r} gave no value.{reason}")
        return output


def _readers(plan: Plan) -> dict[str, list[str]]:
    """For each parameter, its input on each step that reads it."""
    templates = {name: step.arguments for name, step in plan.steps.items()} | {OUTPUT: plan.output}
    readers: dict[str, list[str]] = {}
    for name, template in templates.items():
        for key in inputs_read(template):
            readers.setdefault(key, []).append(f"{name}.{_FROM_INPUT}{key}")
    return readers


def _values(arrived: Json) -> Json:
    """What expressions read from."""

    def named(prefix: str) -> Json:
        return {key.removeprefix(prefix): value for key, value in arrived.items() if key.startswith(prefix)}

    return {INPUT: json_value(named(_FROM_INPUT)), **named(_FROM_STEP)}


def _filled(template: Any, values: Json) -> Any:
    """With each expression's value in its place. A key whose expression gives null is left out."""
    if isinstance(template, Expression):
        return template.evaluate(values)
    if isinstance(template, list):
        return [_filled(item, values) for item in template]
    if not isinstance(template, dict):
        return template
    filled = {key: _filled(item, values) for key, item in template.items()}
    return {key: value for key, value in filled.items() if value is not None or template[key] is None}
