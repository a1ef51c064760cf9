"""Messages that a user picks by name and fills in."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, Unpack, overload

from mcpbridge.core.adapters import as_ours
from mcpbridge.core.content import Content, Json, TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.schema.validation import Validator
from mcpbridge.tools.from_function import P, R
from mcpbridge.tools.outputs import as_blocks, text_of
from mcpbridge.tools.templated import Templated, TemplatedOptions


@dataclass(init=False)
class PromptMessage:
    """One message of a prompt.

    Args:
        content: Text, or one content block.
        role: Who says it.
    """

    content: Content
    role: Literal["user", "assistant"]
    extra: Json | None = field(default=None, repr=False, compare=False)

    def __init__(self, content: Content | str, role: Literal["user", "assistant"] = "user") -> None:
        self.content = TextContent(content) if isinstance(content, str) else content
        self.role = role


@dataclass
class PromptResult:
    """All that a prompt answered.

    Args:
        messages: The messages, in order.
        description: What they are for.
        meta: MCP's `_meta`.
        extra: Fields from a server that we have no attribute for.
    """

    messages: list[PromptMessage]
    description: str | None = None
    meta: Json | None = None
    _: KW_ONLY
    extra: Json | None = field(default=None, repr=False, compare=False)


class Prompt(Templated):
    """Messages that a user picks by name and fills in.

    Args:
        function: Takes the prompt's arguments. It returns text, a content block, a `PromptMessage`, a list of those, or
            a `PromptResult`.
        name: What a client asks for it by. By default, the function's name.
        description: What a user is told of it. By default, the function's docstring.
        title: A name for people.
        completions: By argument, the values to suggest while a user types. Give a list, or a function that takes the
            text so far and the other arguments, and returns a list.
        icons: MCP's icons.
        meta: MCP's `_meta`.

    Raises:
        ValueError: A parameter has no type, or `completions` names one that does not exist.
    """

    def __init__(self, function: Callable[..., Any], **options: Unpack[TemplatedOptions]) -> None:
        super().__init__(function, **options)

    def _read_function(self) -> None:
        super()._read_function()
        schema = self._signature.schema(self.name)
        self._validator = Validator(schema)
        self.arguments: list[Json] = []
        for name, property_schema in schema["properties"].items():
            argument = {"name": name, "required": name in schema.get("required", ())}
            if "description" in property_schema:
                argument["description"] = property_schema["description"]
            self.arguments.append(argument)

    def get(self, arguments: Mapping[str, str] | None = None) -> PromptResult:
        """Run the function, and return its messages.

        Args:
            arguments: The prompt's arguments. Text is converted to each parameter's type.
            context: The `Context` that the function gets, which only `get_async` takes. A server passes one.

        Raises:
            ToolInvocationError: The arguments do not fit, or the function failed.
        """
        return run_blocking(self.get_async(arguments))

    async def get_async(
        self, arguments: Mapping[str, str] | None = None, context: Context | None = None
    ) -> PromptResult:
        """The async variant of `get`."""
        # MCP sends every argument as text, so a list or an object arrives as JSON.
        shown = self._signature.respelled(arguments or {}, [argument["name"] for argument in self.arguments])
        value = await self._run(self._validator.decode_strings(shown), context)
        if isinstance(value, PromptResult):
            return value
        items = value if isinstance(value, list | tuple) else [value]
        return PromptResult([_message(item) for item in items], self.description or None)


def _message(item: Any) -> PromptMessage:
    item = as_ours(item)
    if isinstance(item, PromptMessage):
        return item
    if isinstance(item, dict) and item.keys() == {"role", "content"} and item["role"] in ("user", "assistant"):
        return PromptMessage(_content(item["content"]), item["role"])
    return PromptMessage(_content(item))


def _content(item: Any) -> Content | str:
    if isinstance(item, dict) and item.keys() == {"type", "text"} and item["type"] == "text":
        item = item["text"]
    blocks = as_blocks(item)
    return blocks[0] if blocks else text_of(item)


class DecoratedPrompt(Prompt, Generic[P, R]):
    """How a type checker sees what `@prompt` returns: a Prompt that is called like its function."""

    if TYPE_CHECKING:

        def __call__(self, /, *arguments: P.args, **named: P.kwargs) -> R: ...


class PromptDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> DecoratedPrompt[P, R]: ...


@overload
def prompt(function: Callable[P, R], **options: Unpack[TemplatedOptions]) -> DecoratedPrompt[P, R]: ...
@overload
def prompt(**options: Unpack[TemplatedOptions]) -> PromptDecorator: ...
def prompt(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`Prompt` as a decorator: `@prompt` or `@prompt(name=...)`. The prompt can still be called.

    Args:
        function: The function.
        options: As for `Prompt`.

    Raises:
        ValueError: A parameter has no type, or `completions` names one that does not exist.
    """
    return partial(Prompt, **options) if function is None else Prompt(function, **options)
