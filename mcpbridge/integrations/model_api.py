"""Tools as a model is offered them: under names and with schemas that its API takes, and the way back from those."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import describe
from mcpbridge.core.names import is_safe_name, safe_name
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.text import shorten, well_formed
from mcpbridge.integrations.python_schemas import python_schema
from mcpbridge.integrations.schemas import with_note
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall
from mcpbridge.tools.helpers import flatten_tools_or_toolsets
from mcpbridge.tools.tool import Tool

logger = get_logger("mcpbridge.integrations")
_PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule, which is the strictest


@dataclass(frozen=True)
class Offer:
    """One tool, as a model sees it."""

    tool: Tool
    name: str
    description: str
    schema: Json
    """With the parameters under their own names."""

    @property
    def renamed_schema(self) -> Json:
        """With the parameters under names that every API takes."""
        properties = {}
        for name, each in self.schema["properties"].items():
            # The likeness of a name in another script is only a digest, which tells a model nothing.
            properties[_shown(name)] = each if _shown(name) == name else with_note(each, f"(name: {name})")
        schema = {**self.schema, "properties": properties}
        if "required" in schema:
            schema["required"] = [_shown(name) for name in schema["required"]]
        return schema

    def call(self, call_id: str, arguments: Any) -> ToolCall:
        """A model's call, under the tool's and the parameters' own names."""
        if isinstance(arguments, dict):
            own_names = {_shown(name): name for name in self.schema["properties"]}
            arguments = {own_names.get(name, name): value for name, value in arguments.items()}
        return ToolCall(call_id, self.tool.name, arguments)


def offers_of(tools: Iterable[Tool]) -> dict[str, Offer]:
    """By the name that a model sees. A tool that cannot be offered is left out with a warning."""
    visible = [tool for tool in tools if tool.is_visible_to("model")]
    taken = {tool.name for tool in visible if is_safe_name(tool.name)}
    offers = {}
    for tool in visible:
        name = safe_name(tool.name)
        if name != tool.name and name in taken:
            leave_out(tool.name, f"it would be called {name!r}, as another tool is")
            continue
        taken.add(name)
        parameters = tool.parameters
        try:
            schema = json.loads(_schema_text(json.dumps(parameters)))
        except Exception as error:  # a server's schema may hold anything
            leave_out(tool.name, f"its schema cannot be read ({describe(error)})")
            continue
        offers[name] = Offer(tool, name, well_formed(tool.description or ""), schema)
    return offers


def call_of(offers: Mapping[str, Offer], call_id: str, name: str, arguments: Any) -> ToolCall:
    """A name that was not offered is left for the invoker, which may know it as an alias."""
    return offers[name].call(call_id, arguments) if name in offers else ToolCall(call_id, name, arguments)


@lru_cache(maxsize=1024)  # so that it is said once, though tools are read at each step of an agent
def leave_out(name: str, reason: str) -> None:
    logger.warning("The tool %r is not offered to the model: %s.", shorten(name), shorten(reason))


@lru_cache(maxsize=4096)
def _schema_text(original: str) -> str:
    """As text, so that each reader gets a copy of its own."""
    return well_formed(json.dumps(python_schema(json.loads(original)), ensure_ascii=False, allow_nan=False))


def _shown(parameter: str) -> str:
    return parameter if _PARAMETER_NAME.fullmatch(parameter) else safe_name(parameter)


class ModelAPI:
    """Built on what `tools=` takes, or on a ToolInvoker. The tools are read at each use, so changes are followed."""

    def __init__(self, tools: Any) -> None:
        self._tools = tools.tools if isinstance(tools, ToolInvoker) else tools

    def _offers(self) -> dict[str, Offer]:
        return offers_of(flatten_tools_or_toolsets(self._tools))


def field(item: Any, name: str) -> Any:
    """A field of an SDK's object, or of the same as plain JSON."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)
