"""Our tools, local and remote, for LangChain and LangGraph."""

from typing import Any
from uuid import uuid4

from pydantic import PrivateAttr

from mcpbridge.core.content import ImageContent, Json
from mcpbridge.core.errors import describe
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.state import State
from mcpbridge.integrations.bridge import API, Bridge, needs_extra
from mcpbridge.integrations.images import NO_IMAGES
from mcpbridge.integrations.model_api import Offer, leave_out
from mcpbridge.integrations.results import only_text, parts_of
from mcpbridge.tools.proxy import ProxyTool

with needs_extra("langchain"):
    from langchain_core.messages.tool import ToolOutputMixin
    from langchain_core.tools import BaseTool, ToolException
    from langchain_core.utils.json_schema import dereference_refs

    from mcpbridge.integrations.langchain.from_langchain import LangChainTool


def to_langchain(tools: Any, *, images: bool = True, api: API | None = None) -> list[BaseTool]:
    """Tools for `create_agent`, `ToolNode` and `bind_tools`. It connects now, since those take a fixed list.

    Args:
        tools: A Toolset, a list, or a ToolInvoker, whose middleware then applies.
        images: Without it, each becomes a short note, for a model whose API takes none in a result.
        api: The API that the model is behind, whose limits on images and parameters' names then hold.
    """
    bridge = Bridge(tools, images, api)
    return bridged_tools(bridge, bridge.offers())


def bridged_tools(bridge: Bridge, offers: dict[str, Offer]) -> list[BaseTool]:
    tools: list[BaseTool] = []
    for offer in offers.values():
        try:
            dereference_refs(offer.schema)  # each chat model does, and takes a "$ref" in an example for a reference
        except Exception as error:
            leave_out(offer.tool.name, f"LangChain cannot read its schema ({describe(error)})")
        else:
            tools.append(_BridgedTool(bridge, offer))
    return tools


class _BridgedTool(BaseTool):
    _bridge: Bridge = PrivateAttr()
    _offer: Offer = PrivateAttr()
    _injected: frozenset[str] = PrivateAttr(frozenset())

    def __init__(self, bridge: Bridge, offer: Offer) -> None:
        tool = offer.tool
        super().__init__(
            name=offer.name,
            description=offer.description,
            args_schema=bridge.schema_of(offer),
            metadata={"annotations": tool.annotations, "meta": tool.meta},
            response_format="content_and_artifact",
            handle_tool_error=True,
        )
        self._bridge, self._offer = bridge, offer
        while isinstance(tool, ProxyTool):  # as in a caller's view, or behind a config's middleware
            tool = tool.target()
        if isinstance(tool, LangChainTool):
            self.return_direct = tool.original.return_direct
            if tool.hidden:  # a graph reads from the schema what it has to inject
                self.args_schema, self._injected = tool.original.get_input_schema(), tool.hidden

    def _to_args_and_kwargs(self, tool_input: str | Json, tool_call_id: str | None) -> tuple[tuple[str, ...], Json]:
        """The arguments stay in one piece, since a parameter may be called `self`, `config` or `run_manager`."""
        return (), {"call_id": tool_call_id or uuid4().hex, "arguments": tool_input}

    def _run(self, call_id: str, arguments: Any) -> tuple[Any, Json | None]:
        return run_blocking(self._arun(call_id, arguments))

    async def _arun(self, call_id: str, arguments: Any) -> tuple[Any, Json | None]:
        state = None
        if self._injected and isinstance(arguments, dict):
            state = State({name: value for name, value in arguments.items() if name in self._injected})
        message = await self._bridge.run(self._offer.call(call_id, arguments), state)
        if message.is_error:
            raise ToolException(only_text(parts_of(message, NO_IMAGES)))
        if isinstance(message.value, ToolOutputMixin):  # LangGraph's Command
            return message.value, None
        parts = parts_of(message, self._bridge.images)
        artifact = None if message.structured is None else {"structured_content": message.structured}
        return only_text(parts) or [_block(part) for part in parts], artifact


def _block(part: str | ImageContent) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "base64": part.data, "mime_type": part.mime_type}
