"""Our tools as a toolset for Pydantic AI."""

from base64 import b64decode
from dataclasses import dataclass
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from mcpbridge.core.errors import ToolArgumentError
from mcpbridge.integrations.bridge import API, Bridge, needs_extra
from mcpbridge.integrations.control_flow import called_by, framework_context
from mcpbridge.integrations.images import NO_IMAGES
from mcpbridge.integrations.model_api import Offer
from mcpbridge.integrations.results import data_or_text, only_text, parts_of
from mcpbridge.invoker.messages import ToolMessage

with needs_extra("pydantic-ai"):
    from pydantic_ai import BinaryImage, RunContext, ToolReturn
    from pydantic_ai.exceptions import (
        ApprovalRequired,
        CallDeferred,
        ModelRetry,
        RunCancelled,
        ToolFailed,
        UsageLimitExceeded,
    )
    from pydantic_ai.tools import ToolAnnotations, ToolDefinition
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["run_context", "to_pydantic_ai"]
_CONTROL_FLOW = (ApprovalRequired, CallDeferred, ModelRetry, RunCancelled, ToolFailed, UsageLimitExceeded)
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))  # the tool checks its own arguments


def to_pydantic_ai(
    tools: Any, *, images: bool = True, api: API | None = None, id: str | None = None
) -> AbstractToolset[Any]:
    """A toolset for `Agent(toolsets=[...])`. It connects at the first run, and is read again at each step.

    Args:
        tools: A Toolset, a list, or a ToolInvoker, whose middleware then applies.
        images: Without it, each becomes a short note.
        api: The API that the model is behind, whose limits on images and parameters' names then hold.
        id: The toolset's id, which Pydantic AI needs for durable execution.
    """
    return _BridgedToolset(Bridge(tools, images, api), id)


def run_context() -> RunContext[Any]:
    """Pydantic AI's context for the running call, for a middleware, an approval callback or a local tool.

    Raises:
        LookupError: The call did not come through `to_pydantic_ai`.
    """
    return framework_context(RunContext, "to_pydantic_ai")


@dataclass(kw_only=True)
class _BridgedTool(ToolsetTool[Any]):
    offer: Offer


class _BridgedToolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge, id: str | None) -> None:
        self._bridge, self._id = bridge, id

    @property
    def id(self) -> str | None:
        return self._id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: _BridgedTool(
                toolset=self,
                tool_def=self._definition(offer),
                max_retries=ctx.max_retries,
                args_validator=_ANY_OBJECT,
                offer=offer,
            )
            for name, offer in (await self._bridge.fresh_offers()).items()
        }

    def _definition(self, offer: Offer) -> ToolDefinition:
        hints = offer.tool.annotations or {}
        return ToolDefinition(
            name=offer.name,
            description=offer.description,
            parameters_json_schema=self._bridge.schema_of(offer),
            sequential=self._bridge.invoker.execute_sequentially,
            metadata={"annotations": offer.tool.annotations, "meta": offer.tool.meta},
            annotations=ToolAnnotations(
                read_only=hints.get("readOnlyHint"),
                destructive=hints.get("destructiveHint"),
                idempotent=hints.get("idempotentHint"),
                open_world=hints.get("openWorldHint"),
            ),
        )

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> ToolReturn[Any]:
        offer = tool.offer if isinstance(tool, _BridgedTool) else (await self._bridge.fresh_offers())[name]
        with called_by(ctx, _CONTROL_FLOW):
            message = await self._bridge.run(offer.call(ctx.tool_call_id or "", tool_args))
        if message.is_error:
            # Only what the model can mend counts against the retries, whose end is the run's end.
            failure = ModelRetry if isinstance(message.error, ToolArgumentError) else ToolFailed
            raise failure(only_text(parts_of(message, NO_IMAGES)) or "")
        metadata = None if message.structured is None else {"structured_content": message.structured}
        return ToolReturn(self._return_value(message), metadata=metadata)

    def _return_value(self, message: ToolMessage) -> Any:
        parts = parts_of(message, self._bridge.images)
        text = only_text(parts)
        if text is not None:
            return data_or_text(message, text)
        return [
            part if isinstance(part, str) else BinaryImage(b64decode(part.data), media_type=part.mime_type)
            for part in parts
        ]
