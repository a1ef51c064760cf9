"""What the `pipelines` section of a config may say."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from mcpbridge.core.schema.sections import Name, Section, as_list


def _as_steps(value: Any) -> Any:
    return as_list(value or [])


class StepSpec(Section):
    """One call in a chain."""

    tool: Name
    """The tool's name as it is served, prefix included."""
    arguments: dict[str, Any] = Field(default={}, alias="with")
    """At any depth, {from: EXPRESSION} stands for a JMESPath expression over `input` and the other steps."""
    after: Annotated[list[str], BeforeValidator(_as_steps, json_schema_input_type=list[str] | str)] = []
    """Steps to wait for, besides those that it reads."""


class PipelineSpec(Section):
    """Several calls, offered as one tool."""

    description: str = ""
    """What a model reads. By default, a list of the tools that it calls."""
    input: dict[str, dict[str, Any]] = {}
    """A JSON Schema by parameter, over what is derived from the tools."""
    steps: Annotated[dict[str, StepSpec], Field(min_length=1)]
    """The calls by name, as in {note: {tool: files__read}}."""
    output: Any = None
    """What the tool returns, written like a step's arguments. By default, the last step's value."""


class PipelinesSection(Section):
    """The section under its key, so that errors begin with it."""

    pipelines: dict[str, PipelineSpec] = {}
