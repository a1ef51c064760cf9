"""Our tools, local and remote, for a Haystack Agent."""

import os
from typing import Any, Self, TypeGuard
from uuid import uuid4

from haystack.components.agents import State as AgentState
from haystack.core import serialization_security
from haystack.core.errors import DeserializationError
from haystack.tools.errors import ToolInvocationError
from haystack.tools.tool import Tool as AgentTool
from haystack.tools.toolset import Toolset as AgentToolset

from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.serialization import generate_qualified_class_name
from mcpbridge.core.text import shorten
from mcpbridge.integrations.bridge import API
from mcpbridge.integrations.haystack.messages import for_model, haystack_bridge
from mcpbridge.integrations.haystack.shared_state import SharedState
from mcpbridge.integrations.model_api import Offer, offers_of
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.tools.tool import Tool

_LONGEST_ERROR = 1000
_STATE = "_agent_state"


def to_haystack(tools: Any, *, images: bool = True, api: API | None = None) -> "BridgedToolset":
    """A Haystack Toolset over a Toolset or a list, or over a ToolInvoker with its middleware. Nothing connects.

    Args:
        tools: A Toolset, a list, or a ToolInvoker.
        images: Without it, each becomes a short note: Haystack's `OpenAIChatGenerator` fails on an image in a result.
        api: The API that the model is behind. Images and parameters' names are then held to its limits.
    """
    return BridgedToolset(tools if isinstance(tools, ToolInvoker) else ToolInvoker(tools), images=images, api=api)


class BridgedToolset(AgentToolset):
    """Lists a server's tools from warm-up on, and follows their changes."""

    __module__ = "mcpbridge.integrations.haystack"  # saved pipelines name it by this path

    def __init__(self, invoker: ToolInvoker, *, images: bool = True, api: API | None = None) -> None:
        self.invoker, self.images, self.api = invoker, images, api
        self.bridge = haystack_bridge(invoker, images, api)
        self._is_warm = False
        self._bridged: dict[tuple[int, bool], _BridgedTool] = {}

    @property
    def tools(self) -> list[AgentTool]:  # type: ignore[override]
        toolset = self.invoker.tools
        listed = [item for item in toolset.loaded() if self._is_readable(item)]
        unlisted = [tool for tool in toolset.unlisted() if self._is_readable(tool)]
        any_needs_state = any(tool.needs_state for tool in (*listed, *unlisted))
        bridged = {}
        for offer in offers_of(listed).values():
            tool = offer.tool
            # One that has a Context may call another, which then needs the State.
            with_state = tool.needs_state or (any_needs_state and bool(tool.call_signature.context_names))
            key = (id(tool), with_state)
            old = self._bridged.get(key)
            bridged[key] = old if old is not None and old.offer == offer else _BridgedTool(self, offer, with_state)
        self._bridged = bridged
        return list(bridged.values())

    def _is_readable(self, item: object) -> TypeGuard[Tool]:
        """Whether it is a tool that can be described without connecting."""
        return isinstance(item, Tool) and (self._is_warm or not item.is_described_lazily)

    def add(self, tool: Any) -> None:
        self.invoker.tools.add(tool)

    def warm_up(self) -> None:
        run_blocking(self.warm_up_async())

    async def warm_up_async(self) -> None:
        await self.invoker.warm_up_async()
        await self.invoker.tools.ensure_listed("tools")
        self._is_warm = True

    def close(self) -> None:
        run_blocking(self.close_async())

    async def close_async(self) -> None:
        self._is_warm = False
        await self.invoker.close_async()

    def to_dict(self) -> Json:
        data = {"invoker": self.invoker.to_dict(), **({} if self.images else {"images": False})}
        if self.api is not None:
            data["api"] = self.api
        return {"type": generate_qualified_class_name(type(self)), "data": data}

    @classmethod
    def from_dict(cls, data: Json) -> Self:
        saved = data.get("data", {})
        try:
            invoker = ToolInvoker.from_dict(saved.get("invoker"), allowed_modules=_allowed_by_user())
        except SerializationError as error:
            raise DeserializationError(str(error)) from error
        return cls(invoker, images=saved.get("images", True), api=saved.get("api"))

    def __bool__(self) -> bool:
        return bool(self.invoker.tools)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BridgedToolset) and other.invoker is self.invoker

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it holds connections

    def __repr__(self) -> str:
        return f"to_haystack({self.invoker.tools!r})"


class _BridgedTool(AgentTool):
    def __init__(self, toolset: BridgedToolset, offer: Offer, with_state: bool) -> None:
        self._toolset, self.offer = toolset, offer

        # Haystack hands over its State where it finds that type, and then runs such calls one after another.
        def stateful(_agent_state: AgentState | None = None, **arguments: Any) -> Any:
            return self.invoke(_agent_state=_agent_state, **arguments)

        async def call_async(**arguments: Any) -> Any:
            return await self.invoke_async(**arguments)

        super().__init__(
            name=offer.name,
            description=offer.description,
            parameters=toolset.bridge.schema_of(offer),
            function=stateful if with_state else lambda **arguments: self.invoke(**arguments),
            async_function=call_async,
            outputs_to_string={"raw_result": True},
        )

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments))

    async def invoke_async(self, /, **arguments: Any) -> Any:
        state = SharedState(arguments.pop(_STATE)) if isinstance(arguments.get(_STATE), AgentState) else None
        arguments.pop(_STATE, None)
        call = self.offer.call(uuid4().hex, arguments)  # Haystack keeps the model's id to itself
        try:
            message = await self._toolset.bridge.run(call, state)
        except Exception as error:  # the invoker was told to raise, or cannot connect
            raise ToolInvocationError(shorten(str(error), _LONGEST_ERROR), tool_name=self.name) from error
        if message.is_error:
            raise ToolInvocationError(shorten(message.text, _LONGEST_ERROR), tool_name=self.name) from message.error
        if state is not None:
            state.commit()
        return for_model(message, self._toolset.bridge)

    def to_dict(self) -> Json:
        raise SerializationError(f"{self.name!r} cannot be saved alone. Save the toolset that to_haystack gave.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _allowed_by_user() -> list[str]:
    """What the user added to Haystack's allow-list.

    Its defaults are left out, since they hold `builtins` and only Haystack's own loader refuses `eval`. So is
    `mcpbridge`, which is there to let this module load and should not open up our internals.
    """
    added = [
        *serialization_security._get_context().extra_allowed,
        *serialization_security._extra_allowed_modules,
        *os.environ.get(serialization_security.DESERIALIZATION_ALLOWLIST_ENV_VAR, "").split(","),
    ]
    return [name for name in map(str.strip, added) if name and name.partition(".")[0] != "mcpbridge"]
