"""What resources and prompts share: a function over text arguments, and completions for those arguments."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any, Self, TypedDict

from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ResourceNotFoundError, ToolArgumentError
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.runtime.threads import call_either
from mcpbridge.core.serialization import Serializable, deserialize_callable, serialize_callable
from mcpbridge.tools.from_function import name_of
from mcpbridge.tools.lifecycle import on_loop_of
from mcpbridge.tools.mappings import state_inputs
from mcpbridge.tools.running import as_failure, as_our_error, is_async, run_function
from mcpbridge.tools.signatures.docstrings import description_of
from mcpbridge.tools.signatures.hints import in_mcp_spelling
from mcpbridge.tools.signatures.signature import Signature

Completer = Iterable[str] | Callable[[str, dict[str, str]], Any]
"""The choices for an argument, or a function of what has been typed and the other arguments that gives them."""


class TemplatedOptions(TypedDict, total=False):
    """The optional arguments that resources and prompts share."""

    name: str | None
    description: str | None
    title: str | None
    completions: Mapping[str, Completer] | None
    icons: list[Any] | None
    meta: Json | None


class Templated(Serializable):
    unknown_fields: Json | None = None
    """For a server's own, the fields of its definition that we have no attribute for."""

    warmed_with: object = None
    """The toolset whose async warm-up has made what the function uses."""

    _signature = Signature([], takes_any=True)

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        title: str | None = None,
        completions: Mapping[str, Completer] | None = None,
        icons: list[Any] | None = None,
        meta: Json | None = None,
    ) -> None:
        self.function = function
        self.name = name or name_of(function)
        self.description = description_of(function) if description is None else description
        self.title, self.icons, self.meta = title, icons, meta
        self.completions = {key: each if callable(each) else list(each) for key, each in (completions or {}).items()}
        self._read_function()

    def _read_function(self) -> None:
        """Learn the parameters, and check the options against them. A server's own resource or prompt does neither."""
        self._signature = signature = Signature.of(self.function)
        signature.refuse_injections(self.name)
        self.icons = in_mcp_spelling(self.icons)
        if unknown := self.completions.keys() - {*signature.parameters, *signature.aliases}:
            raise ValueError(f"{self.name!r} has completions for {min(unknown)!r}, which is not one of its parameters.")

    def required_state(self) -> dict[str, str]:
        """`{State key: parameter}`, for the `FromState` parameters that it cannot run without."""
        return self._signature.required_state()

    def complete(self, argument: str, typed: str, others: Mapping[str, str] | None = None) -> Json:
        """The sync variant of `complete_async`."""
        return run_blocking(self.complete_async(argument, typed, others))

    async def complete_async(self, argument: str, typed: str, others: Mapping[str, str] | None = None) -> Json:
        """Suggest values for an argument that a user is typing.

        Args:
            argument: The argument's name.
            typed: What the user has typed so far.
            others: The arguments that they have filled in already.

        Returns:
            MCP's `completion`: up to 100 `values`, with `total` and `hasMore`.
        """
        names = self._signature.spellings(argument)
        completer = next((self.completions[name] for name in names if name in self.completions), ())
        if callable(completer):
            values = [str(value) for value in await call_either(completer, typed, dict(others or {}))]
        else:
            values = [value for value in completer if value.lower().startswith(typed.lower())]
        return {"values": values[:100], "total": len(values), "hasMore": len(values) > 100}  # 100 is MCP's limit

    def replaced(self, **attributes: Any) -> Self:
        """A copy with other attributes, such as the name or URI that a gateway shows it under."""
        copied = copy(self)
        vars(copied).update(attributes)
        return copied

    async def _run(self, arguments: Mapping[str, Any], context: Context | None) -> Any:
        signature, context = self._signature, context or Context()
        hidden = signature.inputs_from_state.values()
        filled = state_inputs(repr(self.name), signature.inputs_from_state, self.required_state(), context.state)
        try:
            arguments = signature.respelled(arguments, signature.parameters)
            arguments = {name: value for name, value in arguments.items() if name not in hidden} | filled
            given = {*arguments, *signature.context_names, *signature.state_names}
            if missing := [each for name, each in signature.parameters.items() if each.required and name not in given]:
                raise ToolArgumentError(f"{missing[0].shown_name!r} is required.")
            converted = signature.convert(arguments, hidden)
        except ToolArgumentError as error:
            raise ToolArgumentError(f"Invalid arguments for {self.name!r}: {error}") from None
        try:
            work = run_function(self.function, is_async(self.function), signature, converted, context)
            return await on_loop_of([self.warmed_with], work)
        except BaseException as error:
            if isinstance(ours := as_our_error(error), ResourceNotFoundError):
                raise ours  # noqa: B904 - it is the error itself, or has it as its cause
            raise as_failure(repr(self.name), error)  # noqa: B904 - as_failure sets the cause

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Call the function itself, unchecked, as if it had not been decorated."""
        return self.function(*arguments, **named)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _to_data(self) -> Json:
        return {
            "function": serialize_callable(self.function),
            **{key: getattr(self, key) for key in ("name", "description", "title", "icons", "meta")},
            "completions": {
                key: serialize_callable(each) if callable(each) else each for key, each in self.completions.items()
            },
        }

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        completions = {
            key: deserialize_callable(each) if isinstance(each, str) else each
            for key, each in data.get("completions", {}).items()
        }
        return cls(**{**data, "function": deserialize_callable(data["function"]), "completions": completions})
