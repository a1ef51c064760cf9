"""Our tools, local and remote, for a Haystack Agent."""

import json
import os
from collections.abc import Iterator
from typing import Any, Self

from haystack import dataclasses as parts
from haystack.components.agents import State as AgentState
from haystack.core import serialization_security
from haystack.core.errors import DeserializationError
from haystack.tools.errors import ToolInvocationError
from haystack.tools.tool import Tool as AgentTool
from haystack.tools.toolset import Toolset as AgentToolset

from mcpbridge.core.concurrency import run_blocking
from mcpbridge.core.content import Content, EmbeddedResource, ImageContent, Json, TextContent, as_text
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.names import safe_name
from mcpbridge.core.result import ToolResult
from mcpbridge.core.schema import map_subschemas
from mcpbridge.core.serialization import generate_qualified_class_name
from mcpbridge.core.state import Merge, State
from mcpbridge.core.text import shorten
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall
from mcpbridge.tools.steps import is_described_remotely, needs_state
from mcpbridge.tools.tool import Tool

__all__ = ["BridgedToolset", "to_haystack"]

_LONGEST_ERROR = 1000
_IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}  # what the model APIs take
_STATE = "_agent_state"


def to_haystack(tools: Any) -> "BridgedToolset":
    """A Haystack Toolset over a Toolset or a list, or over a ToolInvoker with its middleware. Nothing connects."""
    return BridgedToolset(tools if isinstance(tools, ToolInvoker) else ToolInvoker(tools))


class BridgedToolset(AgentToolset):
    """Lists a server's tools from warm-up on, and follows their changes."""

    def __init__(self, invoker: ToolInvoker) -> None:
        self.invoker = invoker
        self._is_warm = False
        self._bridged: dict[tuple[int, bool], _BridgedTool] = {}

    @property
    def tools(self) -> list[AgentTool]:  # type: ignore[override]
        known = [
            item
            for item in self.invoker.tools.loaded()
            if isinstance(item, Tool) and (self._is_warm or not is_described_remotely(item))
        ]
        reachable = [*known, *self.invoker.tools.unlisted()]
        any_state = any(needs_state(tool) for tool in reachable if not is_described_remotely(tool) or self._is_warm)
        keyed = {
            (id(tool), needs_state(tool) or (any_state and bool(tool._signature.context_names))): tool for tool in known
        }
        self._bridged = bridged = {
            key: old
            if (old := self._bridged.get(key)) and old.is_current()
            else _BridgedTool(self.invoker, tool, key[1])
            for key, tool in keyed.items()
        }
        return list(bridged.values())

    def add(self, tool: Any) -> None:
        self.invoker.tools.add(tool)

    def warm_up(self) -> None:
        run_blocking(self.warm_up_async())

    async def warm_up_async(self) -> None:
        await self.invoker.warm_up_async()
        await self.invoker.tools.settle("tools")
        self._is_warm = True

    def close(self) -> None:
        run_blocking(self.close_async())

    async def close_async(self) -> None:
        self._is_warm = False
        await self.invoker.close_async()

    def to_dict(self) -> Json:
        return {"type": generate_qualified_class_name(type(self)), "data": {"invoker": self.invoker.to_dict()}}

    @classmethod
    def from_dict(cls, data: Json) -> Self:
        try:
            return cls(ToolInvoker.from_dict(data.get("data", {}).get("invoker"), allowed_modules=_allowed_by_user()))
        except SerializationError as error:
            raise DeserializationError(str(error)) from error

    def __bool__(self) -> bool:
        return bool(self.invoker.tools)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BridgedToolset) and other.invoker is self.invoker

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it holds connections

    def __repr__(self) -> str:
        return f"to_haystack({self.invoker.tools!r})"


class _BridgedTool(AgentTool):
    def __init__(self, invoker: ToolInvoker, tool: Tool, with_state: bool) -> None:
        self._invoker, self._tool, self._spec = invoker, tool, tool.tool_spec

        # Haystack hands over its State where it finds that type, and then runs such calls one after another.
        def stateful(_agent_state: AgentState | None = None, **arguments: Any) -> Any:
            return self.invoke(_agent_state=_agent_state, **arguments)

        async def call_async(**arguments: Any) -> Any:
            return await self.invoke_async(**arguments)

        super().__init__(
            name=safe_name(tool.name),
            description=tool.description,
            parameters={"type": "object", "properties": {}, **_in_draft_2020(tool.parameters)},
            function=stateful if with_state else lambda **arguments: self.invoke(**arguments),
            async_function=call_async,
            outputs_to_string={"raw_result": True},
        )

    def is_current(self) -> bool:
        return self._spec == self._tool.tool_spec

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments))

    async def invoke_async(self, /, **arguments: Any) -> Any:
        state = _SharedState(arguments.pop(_STATE)) if isinstance(arguments.get(_STATE), AgentState) else None
        arguments.pop(_STATE, None)
        try:
            [message] = await self._invoker.invoke_async([ToolCall("", self._tool.name, arguments)], state)
        except Exception as error:  # the invoker was told to raise, or cannot connect
            raise ToolInvocationError(shorten(str(error), _LONGEST_ERROR), tool_name=self.name) from error
        if message.is_error:
            raise ToolInvocationError(shorten(message.text, _LONGEST_ERROR), tool_name=self.name) from message.error
        if state is not None:
            state.commit()
        return _for_model(message)

    def to_dict(self) -> Json:
        raise SerializationError(f"{self.name!r} cannot be saved alone. Save the toolset that to_haystack gave.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class _SharedState(State):
    """The Agent's State. Writes are merged by its schema's handlers, and reach it once the call has succeeded."""

    def __init__(self, agents: AgentState) -> None:
        super().__init__(agents.data)
        self._agents = agents
        self._written: set[str] = set()

    def set(self, key: str, value: Any, handler: Merge | None = None) -> None:
        if key not in self._agents.schema:
            raise ValueError(f"The Agent's state_schema has no {key!r}. Add it there.")
        super().set(key, value, handler or self._agents.schema[key]["handler"])
        self._written.add(key)

    def commit(self) -> None:
        for key in self._written:
            self._agents.set(key, self.data[key], handler_override=lambda _, new: new)


def _for_model(result: ToolResult) -> str | list[parts.TextContent | parts.ImageContent]:
    """Text where there is no image. Structured content is added only if the blocks do not carry it already."""
    blocks = list(result.content)
    if result.structured is not None and not _is_carried(result.structured, blocks):
        blocks.append(TextContent(json.dumps(result.structured, ensure_ascii=False)))
    shown = [_image(block) or parts.TextContent(as_text(block)) for block in blocks]
    texts = [part.text for part in shown if isinstance(part, parts.TextContent)]
    return "\n".join(texts) if len(texts) == len(shown) else shown


def _is_carried(structured: Any, blocks: list[Content]) -> bool:
    for block in blocks:
        try:
            if isinstance(block, TextContent) and structured in (value := json.loads(block.text), {"result": value}):
                return True
        except (ValueError, RecursionError):
            continue
    if not blocks:
        return False
    text = "\n".join([*map(as_text, blocks), *(getattr(block, "data", "") for block in blocks)])
    return all(
        str(leaf) in text or json.dumps(leaf, ensure_ascii=False).strip('"') in text for leaf in _leaves(structured)
    )


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _image(block: Content) -> parts.ImageContent | None:
    if isinstance(block, ImageContent):
        data, mime_type = block.data, block.mime_type
    elif isinstance(block, EmbeddedResource):
        data, mime_type = block.resource.blob or "", block.resource.mime_type or ""
    else:
        return None
    try:
        return parts.ImageContent(data, mime_type) if data and mime_type in _IMAGE_TYPES else None
    except ValueError:  # not base64
        return None


def _in_draft_2020(schema: Json) -> Json:
    """Haystack takes only that draft, and servers often write older ones."""
    schema = {key: value for key, value in schema.items() if key != "$schema"}
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", {})
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if str(schema.get("$id")).startswith("#"):
        schema["$anchor"] = schema.pop("$id")[1:]
    return map_subschemas(schema, _in_draft_2020)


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
