"""Our invoker as a component of a Haystack Pipeline. Saved pipelines name this module, so it cannot move."""

from typing import Any, Self

from haystack import component
from haystack.components.agents import State
from haystack.core.component.sockets import Sockets
from haystack.core.component.types import InputSocket, OutputSocket
from haystack.dataclasses import ChatMessage

from mcpbridge.core.content import Json
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.integrations.bridge import API
from mcpbridge.integrations.haystack.agent_tools import BridgedToolset
from mcpbridge.integrations.haystack.messages import answer_messages
from mcpbridge.invoker import invoker as ours


@component
class ToolInvoker:
    """Runs the tool calls in a generator's `replies`, as Haystack 2's component of this name did.

    Args:
        tools: A Toolset, a list, or one of our ToolInvokers, whose middleware then applies.
        images: Without it, each becomes a short note: Haystack's `OpenAIChatGenerator` fails on an image in a result.
        api: The API that the model is behind. Images are then held to its limits.
        **options: Those of `mcpbridge.ToolInvoker`, such as `middlewares` and `raise_on_failure`.

    Raises:
        TypeError: An option is unknown, or `tools` is an invoker, which has its options already.
    """

    def __init__(self, tools: Any, *, images: bool = True, api: API | None = None, **options: Any) -> None:
        if isinstance(tools, BridgedToolset):
            images, api = images and tools.images, api or tools.api
            tools = tools.invoker
        if not isinstance(tools, ours.ToolInvoker):
            tools = ours.ToolInvoker(tools, **options)
        elif options:
            raise TypeError(f"Give {', '.join(options)} to the mcpbridge.ToolInvoker that holds these tools.")
        self._toolset = BridgedToolset(tools, images=images, api=api)

    @component.output_types(tool_messages=list[ChatMessage], state=State)
    def run(self, messages: list[ChatMessage], state: State | None = None) -> Json:
        """Give a tool message for each call in `messages`. A `state` is updated in place, and given back."""
        return run_blocking(self._answer(messages, state))

    @component.output_types(tool_messages=list[ChatMessage], state=State)
    async def run_async(self, messages: list[ChatMessage], state: State | None = None) -> Json:
        """The async variant of `run`."""
        return await self._answer(messages, state)

    async def _answer(self, messages: list[ChatMessage], state: State | None) -> Json:
        bridge = self._toolset.bridge
        answers = await answer_messages(messages, bridge, bridge.invoker.invoke_async, state)
        if state is None:
            return {"tool_messages": answers}
        return {"tool_messages": answers, "state": state}

    def warm_up(self) -> None:
        """Connect the servers."""
        self._toolset.warm_up()

    async def warm_up_async(self) -> None:
        """The async variant of `warm_up`."""
        await self._toolset.warm_up_async()

    def close(self) -> None:
        """End the servers."""
        self._toolset.close()

    async def close_async(self) -> None:
        """The async variant of `close`."""
        await self._toolset.close_async()

    def to_dict(self) -> Json:
        """Haystack's saved form, which holds no secret."""
        return {"type": f"{self.__module__}.ToolInvoker", "init_parameters": {"tools": self._toolset.to_dict()}}

    @classmethod
    def from_dict(cls, data: Json) -> Self:
        """Rebuild the component from the `data` that `to_dict` gave. Nothing connects."""
        return cls(BridgedToolset.from_dict(data["init_parameters"]["tools"]))


def equip(invoker: ours.ToolInvoker) -> None:
    """Give one of our own invokers what `@component` gives an instance, so that a Haystack Pipeline takes it."""
    attributes = {
        "__haystack_input__": Sockets(invoker, {"messages": InputSocket("messages", list[ChatMessage])}, InputSocket),
        "__haystack_output__": Sockets(
            invoker, {"tool_messages": OutputSocket("tool_messages", list[ChatMessage])}, OutputSocket
        ),
        "__haystack_supports_async__": True,
        "__haystack_added_to_pipeline__": None,
    }
    for name, value in attributes.items():
        vars(invoker).setdefault(name, value)
