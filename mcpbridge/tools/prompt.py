"""Messages that a user picks by name and fills in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, overload

from mcpbridge.core.content import Content, Json, TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.schema.validation import Validator
from mcpbridge.tools.outputs import as_blocks, text_of
from mcpbridge.tools.templated import Templated


@dataclass(init=False)
class PromptMessage:
    content: Content
    role: Literal["user", "assistant"]

    def __init__(self, content: Content | str, role: Literal["user", "assistant"] = "user") -> None:
        self.content = TextContent(content) if isinstance(content, str) else content
        self.role = role


@dataclass
class PromptResult:
    messages: list[PromptMessage]
    description: str | None = None
    meta: Json | None = None


class Prompt(Templated):
    """A function that returns text, a content block, a `PromptMessage`, a list of those, or a `PromptResult`."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, **options)
        schema = self._signature.schema(self.name)
        self._validator = Validator(schema)
        self.arguments: list[Json] = [
            {"name": name, "required": name in schema.get("required", ())}
            | ({"description": each["description"]} if "description" in each else {})
            for name, each in schema["properties"].items()
        ]

    def get(self, arguments: Mapping[str, str] | None = None) -> PromptResult:
        return run_blocking(self.get_async(arguments))

    async def get_async(
        self, arguments: Mapping[str, str] | None = None, context: Context | None = None
    ) -> PromptResult:
        # MCP sends every argument as text, so a list or an object arrives as JSON.
        value = await self._run(self._validator.decode_strings(dict(arguments or {})), context)
        if isinstance(value, PromptResult):
            return value
        items = value if isinstance(value, list) else [value]
        return PromptResult([_message(item) for item in items], self.description or None)


def _message(item: Any) -> PromptMessage:
    return (
        item if isinstance(item, PromptMessage) else PromptMessage((as_blocks(item) or [TextContent(text_of(item))])[0])
    )


@overload
def prompt(function: Callable[..., Any], /) -> Prompt: ...
@overload
def prompt(**options: Any) -> Callable[[Callable[..., Any]], Prompt]: ...
def prompt(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`Prompt` as a decorator: `@prompt` or `@prompt(name=...)`."""
    return partial(Prompt, **options) if function is None else Prompt(function, **options)
