"""The one table through which other libraries' objects are recognized.

An adapter's module is imported only once its library is in use, so no library is needed until then.
"""

import sys
from collections.abc import Awaitable, Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from mcpbridge.core.content import Content, Json

ADAPTERS = {
    "agents.run": "mcpbridge.integrations.control_flow",
    "fastapi": "mcpbridge.integrations.fastapi.adapter",
    "fastmcp": "mcpbridge.integrations.fastmcp.adapter",
    "google.adk": "mcpbridge.integrations.control_flow",
    "haystack": "mcpbridge.integrations.haystack.adapter",
    "langchain_core": "mcpbridge.integrations.langchain.adapter",
    "langgraph": "mcpbridge.integrations.langchain.adapter",
    "mcp": "mcpbridge.integrations.mcp_sdk.adapter",
    "mcp_types": "mcpbridge.integrations.mcp_sdk.adapter",
    "pydantic_ai": "mcpbridge.integrations.control_flow",
    "uncalled_for": "mcpbridge.integrations.fastmcp.adapter",  # where FastMCP's Depends comes from
}
"""By a library's top-level package, our module whose `ADAPTER` knows it.

Where that name is a common one, a module of the library stands for it, and only `adapters_in_use` finds the row.
"""


class Adapter:
    """What we ask about an object that may be another library's. Each default answers "it is nothing special".

    An adapter overrides only what its library has. The types are loose because they belong to higher layers.
    """

    # Tools

    def as_tool_or_toolset(self, candidate: Any) -> Any:
        """Our Tool or Toolset for one of the library's, or None."""
        return None

    def as_server(self, candidate: Any) -> Any:
        """A MemoryServer for one of the library's MCP servers, or None."""
        return None

    def is_tool_type(self, cls: Any) -> bool:
        """Whether it is the library's tool or toolset, which only a program can pass as an argument."""
        return False

    def export(self, tools: Any, **options: Any) -> Any:
        """Our tools in the library's own form."""
        raise NotImplementedError

    # Values

    def as_secret(self, value: Any) -> Any:
        """Our Secret for one of the library's, or None."""
        return None

    def is_block(self, cls: type) -> bool:
        return False

    def as_block(self, value: Any) -> Content:
        """Our content block, where `is_block` is true."""
        raise NotImplementedError

    def is_result(self, cls: type) -> bool:
        """Whether it is the library's whole result of a call."""
        return False

    def as_ours(self, value: Any) -> Any:
        """Our form of the library's result, prompt message, resource contents, annotations or icon, else `value`.

        Resource contents that name no URI get an empty one.
        """
        return value

    def as_error(self, error: BaseException) -> BaseException:
        """Our error for one of the library's that a tool raises for its caller to read, else `error`."""
        return error

    def injection_fix(self, cls: type) -> str | None:
        """What to write instead, for a parameter's type or marker that only the library's own server can fill."""
        return None

    def is_unstructured(self, cls: type) -> bool:
        """Whether a function that returns this type can promise no output schema."""
        return False

    def simplified(self, value: Any) -> Any:
        """`value` with the library's objects, at any depth, as data that is fit for a model."""
        return value

    def stand_in(self, cls: Any) -> Any:
        """A type with a short schema that converts to `cls`."""
        return cls

    def state_view(self, cls: Any) -> Callable[[Any], Any] | None:
        """For the library's State type, what makes our State look like it."""
        return None

    # Agents' runs

    def is_control_flow(self, error: BaseException) -> bool:
        """Whether the library raised it to pause or steer a run, and waits further up to catch it."""
        return False

    def is_chat_message(self, cls: type) -> bool:
        return False

    async def answer_messages(
        self, messages: Any, invoker: Any, run: Callable[[Any, Any], Awaitable[Any]], state: Any
    ) -> list[Any]:
        """Its tool messages for the calls in its chat messages. `run` takes our calls and our State."""
        raise NotImplementedError

    # Components and pipelines

    def ports_of(self, component: Any) -> Any:
        """The Ports that the library has declared for its component, or None."""
        return None

    def equip_invoker(self, invoker: Any, attribute: str) -> None:
        """If the library's pipelines look for that attribute on a step, give the invoker all that they look for."""

    def summary_of(self, docstring: str) -> str:
        """The part of a component's docstring that is for a model."""
        return docstring

    def is_in_pipeline(self, component: Any) -> bool:
        return False

    def map_pipeline(self, pipeline: Any, input_mapping: Any, output_mapping: Any) -> Any:
        """A MappedPipeline over one of the library's pipelines, or None."""
        return None

    def living_parts(self, target: Any) -> list[Any]:
        """What to warm up and close for `target`."""
        return [target]

    # Saving

    def saves(self, cls: type) -> bool:
        """Whether the library has its own saved form for that class."""
        return False

    def dump(self, target: Any) -> Json:
        raise NotImplementedError

    def load(self, cls: type, saved: Json) -> Any:
        raise NotImplementedError


_NO_ADAPTER = Adapter()


def adapter_for(cls: Any) -> Adapter:
    """The adapter of the library that a class, one of its bases or its metaclass comes from."""
    return _adapter_for_class(cls) if isinstance(cls, type) else _NO_ADAPTER


@lru_cache(maxsize=1024)
def _adapter_for_class(cls: type) -> Adapter:
    for base in (*cls.__mro__, type(cls)):
        library = str(base.__module__).partition(".")[0]
        if library in ADAPTERS:
            return adapter_named(library)
    return _NO_ADAPTER


@cache
def adapter_named(library: str) -> Adapter:
    adapter: Adapter = import_module(ADAPTERS[library]).ADAPTER
    return adapter


def as_ours(value: Any) -> Any:
    """`value`, or our form of it if it is another library's result or a part of one."""
    return adapter_for(type(value)).as_ours(value)


def derives_from(cls: Any, library: str, *names: str) -> bool:
    """Whether `cls` is, or derives from, the library's class of one of those names. Nothing is imported."""
    bases = cls.__mro__ if isinstance(cls, type) else ()
    return any(base.__name__ in names and str(base.__module__).partition(".")[0] == library for base in bases)


def adapters_in_use() -> list[Adapter]:
    """Those whose library the program has imported, and whose objects may so lie anywhere inside a value."""
    return [adapter_named(library) for library in ADAPTERS if library in sys.modules]


def is_control_flow(error: BaseException) -> bool:
    """Whether it is no failure, but a framework's way to pause or steer the run that made the call."""
    return any(adapter.is_control_flow(error) for adapter in adapters_in_use())
