"""A pipeline, ours or a framework's, as a tool."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Self, Unpack

from mcpbridge.components.component_tool import ComponentTool
from mcpbridge.components.mapped_pipeline import OurMappedPipeline
from mcpbridge.components.pipeline import Pipeline
from mcpbridge.components.ports import Ports
from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.content import Json
from mcpbridge.tools.saving import dump_component, load_component
from mcpbridge.tools.tool import Tool, ToolOptions


class PipelineTool(ComponentTool):
    """A whole pipeline as one tool.

    Args:
        pipeline: Our Pipeline, or that of a framework which we have an adapter for.
        name: What a model calls it.
        description: What a model is told of it.
        input_mapping: Where each parameter goes, as `{"query": ["retriever.query", "prompt.query"]}`. By default
            every unconnected input is a parameter, and those of one name share it.
        output_mapping: What the result holds, as `{"retriever.documents": "documents"}`. By default it holds every
            output that goes to no other step.
        parameters: A JSON Schema to show in place of the derived one.
        options: `Tool`'s optional arguments.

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
        self.pipeline = pipeline
        try:
            if isinstance(pipeline, Pipeline):
                mapped = OurMappedPipeline(pipeline, input_mapping, output_mapping)
            else:
                mapped = adapter_for(type(pipeline)).map_pipeline(pipeline, input_mapping, output_mapping)
        except ValueError as error:
            raise ValueError(f"Tool {name!r}: {error}") from None
        if mapped is None:
            raise ValueError(f"Expected a Pipeline, ours or a supported framework's, not {type(pipeline).__name__}.")
        self.input_mapping, self.output_mapping = mapped.input_mapping, mapped.output_mapping
        super().__init__(mapped, name, description, parameters, **options)

    def _read_ports(self) -> Ports:
        return self.component.ports  # type: ignore[no-any-return]

    def _living(self) -> list[Any]:
        return [self.pipeline]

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
