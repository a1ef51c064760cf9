"""What the `pipelines` section of a config may say."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from mcpbridge.core.schema.sections import Name, Section, as_list


def _as_steps(value: Any) -> Any:
    return as_list(value or [])


class StepSpec(Section):
    """One call in a chain."""

    tool: Name
    """The tool's name as it is served, prefix included. It may be a server's tool, a local one or another chain."""
    arguments: dict[str, Any] = Field(default={}, alias="with")
    """The tool's arguments. At any depth, `{from: EXPRESSION}` stands for a JMESPath expression over `input` and the
    other steps. Everything else is literal.
    """
    after: Annotated[list[str], BeforeValidator(_as_steps, json_schema_input_type=list[str] | str)] = []
    """Steps to wait for, besides those whose results it reads."""


class PipelineSpec(Section):
    """Several calls, offered as one tool."""

    description: str = ""
    """What a model reads. By default, a list of the tools that it calls."""
    input: dict[str, dict[str, Any]] = {}
    """By parameter, JSON Schema keywords such as `description` or `default`. They override the derived ones."""
    steps: Annotated[dict[str, StepSpec], Field(min_length=1)]
    """The calls by name, as in `{note: {tool: files__read}}`."""
    output: Any = None
    """What the chain returns, written like a step's `with`. By default it is the last step's value, or a mapping by
    step if several are last.
    """


class PipelinesSection(Section):
    """The section under its key, so that errors begin with it."""

    pipelines: dict[str, PipelineSpec] = {}
