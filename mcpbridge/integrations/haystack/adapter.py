"""Haystack's row in the table of adapters."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from mcpbridge.components.ports import Ports
from mcpbridge.core.adapters import Adapter
from mcpbridge.core.content import Content, Json
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.secrets.values import Secret
from mcpbridge.integrations.from_haystack import internals, saving, values
from mcpbridge.integrations.from_haystack.components import MappedHaystackPipeline, component_ports
from mcpbridge.integrations.from_haystack.internals import is_haystack
from mcpbridge.integrations.from_haystack.tools import HaystackTool, HaystackToolset

_FOR_PROGRAMMERS = re.compile(r"\n\s*(?:#+ |```|(?:Usage|Example)[^\n]*:)")


class HaystackAdapter(Adapter):
    def as_tool_or_toolset(self, candidate: Any) -> HaystackTool | HaystackToolset | None:
        if is_haystack(type(candidate), "Tool"):
            return HaystackTool(candidate)
        if is_haystack(type(candidate), "Toolset"):
            return HaystackToolset(candidate)
        return None

    def is_tool_type(self, cls: Any) -> bool:
        return is_haystack(cls, "Tool") or is_haystack(cls, "Toolset")

    def export(self, tools: Any, **options: Any) -> Any:
        from mcpbridge.integrations.haystack import to_haystack

        return to_haystack(tools, **options)

    def as_secret(self, value: Any) -> Secret | None:
        if not is_haystack(type(value), "Secret"):
            return None
        if value.type.value == "token":
            return Secret.from_token(value.resolve_value())
        saved = value.to_dict()
        return Secret.from_env_var(saved["env_vars"], strict=saved["strict"])

    def is_block(self, cls: type) -> bool:
        return values.is_block(cls)

    def as_block(self, value: Any) -> Content:
        return values.as_block(value)

    def as_error(self, error: BaseException) -> BaseException:
        if not is_haystack(type(error), "ToolInvocationError"):
            return error
        cause = error.__cause__
        is_wrapper = isinstance(cause, ToolInvocationError) or str(error).startswith("Failed to invoke")
        if cause is not None and is_wrapper:
            return cause
        return ToolInvocationError(str(error))

    def is_unstructured(self, cls: type) -> bool:
        return internals.is_from_haystack(cls)

    def simplified(self, value: Any) -> Any:
        return values.without_embeddings(value)

    def stand_in(self, cls: Any) -> Any:
        return values.stand_in(cls)

    def state_view(self, cls: Any) -> Callable[[Any], Any] | None:
        return values.StateView if is_haystack(cls, "State") else None

    def is_chat_message(self, cls: type) -> bool:
        return is_haystack(cls, "ChatMessage")

    async def answer_messages(
        self, messages: Any, invoker: Any, run: Callable[[Any, Any], Awaitable[Any]], state: Any
    ) -> list[Any]:
        from mcpbridge.integrations.haystack.messages import answer_messages, haystack_bridge

        return await answer_messages(messages, haystack_bridge(invoker), run, state)

    def ports_of(self, component: Any) -> Ports | None:
        return component_ports(component) if internals.is_component(component) else None

    def equip_invoker(self, invoker: Any, attribute: str) -> None:
        if attribute.startswith("__haystack_"):
            from mcpbridge.integrations.haystack.tool_invoker import equip

            equip(invoker)

    def summary_of(self, docstring: str) -> str:
        return _FOR_PROGRAMMERS.split(docstring)[0].strip()

    def is_in_pipeline(self, component: Any) -> bool:
        return internals.is_in_pipeline(component)

    def map_pipeline(self, pipeline: Any, input_mapping: Any, output_mapping: Any) -> MappedHaystackPipeline | None:
        if not internals.is_pipeline(pipeline):
            return None
        return MappedHaystackPipeline(pipeline, input_mapping, output_mapping)

    def living_parts(self, target: Any) -> list[Any]:
        return internals.living_parts(target)

    def saves(self, cls: type) -> bool:
        return saving.is_saved_by_haystack(cls)

    def dump(self, target: Any) -> Json:
        return saving.dump(target)

    def load(self, cls: type, saved: Json) -> Any:
        return saving.load(cls, saved)


ADAPTER = HaystackAdapter()
